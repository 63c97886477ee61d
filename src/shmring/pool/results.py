"""What a Pool's calls return. Each keeps its pool alive."""

import multiprocessing
import multiprocessing.pool
from collections.abc import Callable
from itertools import chain
from typing import Any, Generic, TypeVar

from ..workers import PackedError, WorkerDied, unpack
from ._dispatch import Dispatcher, Job, Task
from .scheduler import END
from .serving import FailedStart

T = TypeVar("T")

_RemoteTraceback = vars(multiprocessing.pool)["RemoteTraceback"]  # its stub leaves it out


def error_of(task: Task, trace_class: Any = _RemoteTraceback) -> BaseException:
    """A worker's error is rebuilt when it is first needed, with the standard library's kind of cause."""
    packed = task.value.error if type(task.value) is FailedStart else task.value
    if type(packed) is PackedError:
        rebuilt = unpack(packed)
        rebuilt.__cause__ = trace_class(f'\n"""\n{packed.traceback}"""')
        task.value = rebuilt
    error: BaseException = task.value
    return error


def _unfinished(timeout: float | None) -> Exception:
    if timeout is None:
        return WorkerDied("the pool was terminated before this task was done")
    return multiprocessing.TimeoutError()


class AsyncResult(multiprocessing.pool.AsyncResult[T]):
    """The result of `apply_async`."""

    def __init__(
        self,
        pool: object,
        dispatcher: Dispatcher,
        task: Task,
        callback: Callable[[T], object] | None = None,
        error_callback: Callable[[BaseException], object] | None = None,
    ) -> None:
        self._pool, self._dispatcher = pool, dispatcher
        self._task = self._ready = task
        if callback or error_callback:
            self._callback, self._error_callback = callback, error_callback
            self._ready = Task()
            if not dispatcher.watch(task, self._call_back):
                dispatcher.notices.append(self._call_back)
                dispatcher.wake()

    def _result(self) -> T:
        value: T = self._task.value
        return value

    def _call_back(self) -> None:
        try:
            if not self._task.has_failed:
                if self._callback:
                    self._callback(self._result())
            elif self._error_callback:
                self._error_callback(error_of(self._task))
        finally:
            self._dispatcher.finish(self._ready)

    def ready(self) -> bool:
        """Whether the call and its callback have completed."""
        return self._ready.is_done

    def successful(self) -> bool:
        """Whether the call returned. Raises ValueError if it is not ready."""
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return not self._task.has_failed

    def wait(self, timeout: float | None = None) -> None:
        """Wait until it is ready, or for `timeout` seconds."""
        self._dispatcher.wait(self._ready, timeout)

    def get(self, timeout: float | None = None) -> T:
        """Return the result, or raise the call's error, or multiprocessing.TimeoutError."""
        if not self._dispatcher.wait(self._ready, timeout):
            raise _unfinished(timeout)
        if self._task.has_failed:
            raise error_of(self._task)
        return self._result()


class MapResult(AsyncResult[list[T]], multiprocessing.pool.MapResult[T]):
    """The result of `map_async` and `starmap_async`."""

    def __init__(
        self, pool: object, dispatcher: Dispatcher, job: Job, length: int, size: int, *callbacks: Any
    ) -> None:
        self._job, self._length, self._chunksize = job, length, size
        super().__init__(pool, dispatcher, job, *callbacks)

    @property
    def _number_left(self) -> int:
        """The chunks still to come. Progress bars read it."""
        return -(-self._length // self._chunksize) - self._job.finished

    def _result(self) -> list[T]:
        job = self._job
        if job.value is None:
            job.value = list(chain.from_iterable(job.result(at).value for at in range(job.added)))
        results: list[T] = job.value
        return results


class IMapIterator(multiprocessing.pool.IMapIterator, Generic[T]):  # type: ignore[type-arg]
    """The result of `imap` and `imap_unordered`."""

    def __init__(self, pool: object, dispatcher: Dispatcher, job: Job) -> None:
        self._pool, self._dispatcher, self._job = pool, dispatcher, job

    def next(self, timeout: float | None = None) -> T:
        """Return the next result, or raise its task's error, or multiprocessing.TimeoutError."""
        result = self._dispatcher.next_result(self._job, timeout)
        if result is None:
            raise _unfinished(timeout)
        if result.has_failed:
            if isinstance(error := error_of(result), StopIteration):
                raise RuntimeError("a task raised StopIteration, which would have ended the loop") from error
            raise error
        if result.value is END:
            raise StopIteration
        value: T = result.value
        return value

    __next__ = next

    def __del__(self) -> None:
        self._job.lift_bound(is_abandoned=True)
