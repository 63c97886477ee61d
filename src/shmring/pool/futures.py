"""The executor's futures and errors."""

import concurrent.futures
from _thread import RLock
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING
from concurrent.futures.process import BrokenProcessPool, _RemoteTraceback
from typing import Any, TypeVar

from ..workers import WorkerDied, unpack
from ._dispatch import Dispatcher, Task
from .results import error_of
from .serving import FailedStart

T = TypeVar("T")


class BrokenWorker(WorkerDied, BrokenProcessPool):
    """A worker of an executor died, or could not start."""


def broken_pool_error(reason: object) -> BaseException:
    if type(reason) is WorkerDied:
        return BrokenWorker(*reason.args)
    cause = unpack(reason.error) if type(reason) is FailedStart else reason
    error = BrokenProcessPool(f"the pool's workers could not start: {cause!r}")
    error.__cause__ = cause if isinstance(cause, BaseException) else None
    return error


class _Condition(RLock):  # type: ignore[misc]
    """A future's lock. Nobody waits on it, since `result` and `exception` wait for the task."""

    def notify_all(self) -> None:
        pass

    def wait(self, timeout: float | None = None) -> None:
        pass


class Future(concurrent.futures.Future[T]):
    """A real Future that costs little until it is looked at.

    The base class, `wait` and `as_completed` all take `_condition` before they read the state. So that is
    when the state catches up with the task, and the scheduler is asked to keep it up to date."""

    _state, _result, _exception = PENDING, None, None
    _is_set_by_caller = False

    def __init__(self, dispatcher: Dispatcher, task: Task) -> None:
        self._dispatcher, self._task, self._lock = dispatcher, task, _Condition()
        self._waiters = []
        self._done_callbacks: list[Any] = []

    @property
    def _condition(self) -> _Condition:  # type: ignore[override]
        if self._state == PENDING and not self._dispatcher.watch(self._task, self._call_back):
            self._catch_up()
        return self._lock

    def _catch_up(self) -> None:
        task = self._task
        with self._lock:
            if self._state != PENDING:
                return
            if task.is_cancelled:
                self._state, news = CANCELLED_AND_NOTIFIED, "add_cancelled"
            elif not task.has_failed:
                self._result, self._state, news = task.value, FINISHED, "add_result"
            else:
                is_ours = type(task.value) in (WorkerDied, FailedStart)
                self._exception = (
                    broken_pool_error(task.value) if is_ours else error_of(task, _RemoteTraceback)
                )
                self._state, news = FINISHED, "add_exception"
            for waiter in self._waiters:
                getattr(waiter, news)(self)

    def _call_back(self) -> None:
        self._catch_up()
        if self._done_callbacks and not self._is_set_by_caller:
            super()._invoke_callbacks()  # type: ignore[misc]

    def _invoke_callbacks(self) -> None:
        """For a caller that has cancelled or set the future. As in the base class, it calls the callbacks."""
        self._is_set_by_caller = True
        self._dispatcher.finish(self._task)
        super()._invoke_callbacks()  # type: ignore[misc]

    def cancel(self) -> bool:
        """Cancel the call unless a worker has taken it. Returns whether it is cancelled."""
        with self._lock:
            if self._state != PENDING or not self._dispatcher.cancel(self._task):
                return self.cancelled()
            self._is_set_by_caller = True
            self._catch_up()
        self._invoke_callbacks()
        return True

    def running(self) -> bool:
        """Whether a worker has taken the call, and it is not done."""
        return self._dispatcher.has_started(self._task) and not self.done()

    def result(self, timeout: float | None = None) -> T:
        """Wait for the call, and return its result or raise its error, CancelledError or TimeoutError."""
        task = self._task
        if self._dispatcher.wait(task, timeout) and self._state == PENDING and not task.has_failed:
            value: T = task.value
            return value
        try:
            return super().result(0)
        finally:
            del self, task  # the error's traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait for the call, and return its error or None."""
        self._dispatcher.wait(self._task, timeout)
        return super().exception(0)
