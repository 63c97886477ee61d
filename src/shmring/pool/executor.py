"""`concurrent.futures.ProcessPoolExecutor`'s frontend."""

import concurrent.futures
import multiprocessing
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat
from multiprocessing.context import BaseContext
from time import monotonic
from typing import Any, TypeVar

from ..channels.repeats import Repeats
from .futures import Future, broken_pool_error
from .pool import chunks_of, usable_cpus
from .scheduler import Scheduler, schedulers
from .serving import Rules, starmap_chunk

T = TypeVar("T")

_is_exiting = False


def _join_or_terminate(scheduler: Scheduler, is_interrupted: bool) -> None:
    """Ctrl-C ends only the running tasks, and the waiting ones would go on."""
    try:
        if not is_interrupted:
            scheduler.join()
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        if is_interrupted:
            scheduler.terminate()
            scheduler.join()


def _finish_at_exit() -> None:
    """As with the standard class, a program does not exit before its futures are done."""
    global _is_exiting
    _is_exiting = True
    for scheduler in [each for each in list(schedulers) if each.rules.is_executor]:
        scheduler.close()
        _join_or_terminate(scheduler, isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))


vars(threading)["_register_atexit"](_finish_at_exit)


class _ChunkCall:
    """Runs the chunks of one `map`. They go through `submit`, which a subclass may override."""

    def __init__(self, repeats: Repeats | None) -> None:
        self.repeats = repeats

    def __call__(self, function: Callable[..., T], chunk: Iterable[Any]) -> list[T]:
        return starmap_chunk(function, chunk)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ChunkCall, (None,)


def _results(
    futures: deque[concurrent.futures.Future[list[T]]], more: Iterator[Any], deadline: float | None
) -> Iterator[T]:
    """It keeps no reference to a result that it has given."""
    try:
        while futures:
            futures.extend(islice(more, 1))
            chunk = futures[0].result(None if deadline is None else deadline - monotonic())[::-1]
            futures.popleft()
            while chunk:
                yield chunk.pop()
    finally:
        for future in futures:
            future.cancel()


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """A `concurrent.futures.ProcessPoolExecutor` on shared memory.

    A worker that dies fails only the future that it was running, with an error that is both a WorkerDied and
    a BrokenProcessPool. It is replaced, and the executor goes on."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._max_workers = max_workers or usable_cpus()
        self._mp_context = mp_context or multiprocessing.get_context("spawn" if max_tasks_per_child else None)
        self._forks = self._mp_context.get_start_method() == "fork"
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if max_tasks_per_child is not None:
            if not isinstance(max_tasks_per_child, int):
                raise TypeError("max_tasks_per_child must be an integer")
            if max_tasks_per_child <= 0:
                raise ValueError("max_tasks_per_child must be >= 1")
            if self._forks:
                raise ValueError(
                    "max_tasks_per_child is incompatible with the 'fork' multiprocessing start method;"
                    " supply a different mp_context."
                )
        rules = Rules(initializer, initargs, max_tasks_per_child, is_executor=True)
        self._scheduler = Scheduler(self._max_workers, self._mp_context, rules)
        self._dispatcher = self._scheduler.dispatcher
        weakref.finalize(self, self._scheduler.close).atexit = False

    @property
    def _processes(self) -> dict[int, Any]:  # type: ignore[override]
        """The standard class's processes by pid, which programs read."""
        return {process.pid: process for process in self._scheduler.processes.members()}

    @property
    def _pending_work_items(self) -> dict[int, Any]:  # type: ignore[override]
        """Programs read its length."""
        return dict(enumerate(self._dispatcher.unfinished()))

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Have a worker call `fn(*args, **kwargs)`, and return a Future of its result."""
        scheduler, dispatcher = self._scheduler, self._dispatcher
        if dispatcher.failure is not None:
            raise broken_pool_error(dispatcher.failure)
        call, repeats = (starmap_chunk, fn.repeats) if type(fn) is _ChunkCall else (fn, None)
        if _is_exiting or (task := dispatcher.submit((call, args, kwargs), repeats)) is None:
            raise RuntimeError(f"cannot schedule new futures after {'interpreter ' * _is_exiting}shutdown")
        if scheduler.started < scheduler.size:  # as in the standard class, only forked workers start together
            try:
                scheduler.grow(scheduler.size if self._forks else max(len(dispatcher), 1))
            except BaseException:
                dispatcher.cancel(task)
                raise
        return Future(dispatcher, task)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """An iterator over `fn(*items)`, in order. Chunks are submitted all at once, or `buffersize` ahead.

        It raises TimeoutError if a result is not there `timeout` seconds after this call."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else monotonic() + timeout
        # A generator might fill one array again and again.
        is_plain = all(type(each) in (list, tuple, range, repeat) for each in iterables)
        call = _ChunkCall(Repeats() if is_plain and buffersize is None else None)
        futures = (
            self.submit(call, fn, chunk) for chunk in chunks_of(zip(*iterables, strict=False), chunksize)
        )
        return _results(deque(islice(futures, buffersize)), futures, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks, and `wait` for the rest. `cancel_futures` drops those not yet started."""
        self._scheduler.close()
        if cancel_futures and self._scheduler.is_ours:
            for task in reversed(self._dispatcher.unfinished()):  # a worker must not get ahead of us
                self._dispatcher.cancel(task)
        if wait:
            _join_or_terminate(self._scheduler, False)

    def terminate_workers(self) -> None:
        """Cancel the futures that have not started, and send the workers SIGTERM."""
        self.shutdown(wait=False, cancel_futures=True)
        self._scheduler.terminate()

    def kill_workers(self) -> None:
        """Cancel the futures that have not started, and send the workers SIGKILL."""
        self.shutdown(wait=False, cancel_futures=True)
        self._scheduler.terminate(signal.SIGKILL)

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is not None and issubclass(kind, KeyboardInterrupt):
            self.terminate_workers()
        self.shutdown(wait=True)
