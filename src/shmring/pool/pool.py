"""`multiprocessing.Pool`'s frontend."""

import multiprocessing
import multiprocessing.pool
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from multiprocessing.context import BaseContext
from operator import index
from typing import TYPE_CHECKING, Any, TypeVar

from ..channels.repeats import Repeats
from ._dispatch import Job
from .results import AsyncResult, IMapIterator, MapResult
from .scheduler import Scheduler
from .serving import Request, Rules, map_chunk, starmap_chunk

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
Callback = Callable[[T], object] | None

_NOT_RUNNING = "Pool not running"


def usable_cpus() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def chunks_of(iterable: Iterable[T], size: int) -> Iterator[tuple[T, ...]]:
    items = iter(iterable)
    while chunk := tuple(islice(items, size)):
        yield chunk


def _calls(function: Callable[..., Any], iterable: Iterable[Any]) -> Iterator[Request]:
    for item in iterable:
        yield function, (item,), None


def _chunk_calls(mapper: Callable[..., Any], function: object, chunks: Iterable[Any]) -> Iterator[Request]:
    return ((mapper, (function, chunk), None) for chunk in chunks)


class Pool(multiprocessing.pool.Pool):
    """A `multiprocessing.Pool` on shared memory.

    A worker that dies fails only the task or chunk that it was running, with WorkerDied, and is replaced. If
    the initializer fails, every task raises its error."""

    _state = "INIT"

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
        context: BaseContext | None = None,
    ) -> None:
        self._processes = usable_cpus() if processes is None else processes
        if self._processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None and (not isinstance(maxtasksperchild, int) or maxtasksperchild <= 0):
            raise ValueError("maxtasksperchild must be a positive int or None")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        rules = Rules(initializer, initargs, maxtasksperchild, is_executor=False)
        self._scheduler = Scheduler(index(self._processes), context, rules)
        self._dispatcher = self._scheduler.dispatcher
        weakref.finalize(self, self._scheduler.close).atexit = False
        try:
            self._scheduler.grow(self._processes)
        except BaseException:
            self.terminate()
            raise
        self._state = "RUN"

    @property
    def _pool(self) -> list[Any]:
        """The standard class's list of its processes, which programs read."""
        return self._scheduler.processes.members()

    @property
    def _cache(self) -> dict[int, Any]:
        """Programs read its length."""
        return dict(enumerate(self._dispatcher.unfinished()))

    def _check_running(self) -> None:
        if self._dispatcher.is_closed or self._dispatcher.is_stopped:
            raise ValueError(_NOT_RUNNING)

    def _feed(self, job: Job, requests: Iterable[Request], on_thread: bool = True) -> None:
        if not self._scheduler.feed(job, requests, on_thread):
            raise ValueError(_NOT_RUNNING)

    def apply(self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}) -> T:
        """Call `func(*args, **kwds)` in a worker, and return its result."""
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback[T] = None,
        error_callback: Callback[BaseException] = None,
    ) -> AsyncResult[T]:
        """`apply`, without waiting. The callbacks are called on the pool's thread, and should be quick."""
        if (task := self._dispatcher.submit((func, args, kwds))) is None:
            raise ValueError(_NOT_RUNNING)
        return AsyncResult(self, self._dispatcher, task, callback, error_callback)

    def map(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None) -> list[T]:
        """Return `func(item)` for every item. Each worker is given `chunksize` items at a time."""
        return self._start_map(map_chunk, func, iterable, chunksize).get()

    def starmap(
        self, func: Callable[..., T], iterable: Iterable[Iterable[Any]], chunksize: int | None = None
    ) -> list[T]:
        """`map`, with `func(*item)`."""
        return self._start_map(starmap_chunk, func, iterable, chunksize).get()

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback[list[T]] = None,
        error_callback: Callback[BaseException] = None,
    ) -> MapResult[T]:
        """`map`, without waiting."""
        return self._start_map(map_chunk, func, iterable, chunksize, callback, error_callback)

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback[list[T]] = None,
        error_callback: Callback[BaseException] = None,
    ) -> MapResult[T]:
        """`starmap`, without waiting."""
        return self._start_map(starmap_chunk, func, iterable, chunksize, callback, error_callback)

    def _start_map(
        self,
        mapper: Callable[..., Any],
        function: Callable[..., T],
        items: Any,
        size: int | None,
        *callbacks: Any,
    ) -> MapResult[T]:
        self._check_running()
        if not hasattr(items, "__len__"):
            items = list(items)
        if not (length := len(items)):
            size, callbacks = 1, ()  # the standard class calls none
        elif size is None:
            size = -(-length // (4 * self._processes))
        elif size < 1:
            raise ValueError(f"Chunksize must be 1+, not {size!r}")
        # Any other iterable might fill one array again and again.
        is_plain = type(items) in (list, tuple, range)
        job = Job(is_ordered=True, is_bounded=False, stand_in=Repeats() if is_plain else None)
        chunks = (
            (items[at : at + size] for at in range(0, length, size)) if is_plain else chunks_of(items, size)
        )
        self._feed(job, _chunk_calls(mapper, function, chunks), on_thread=not is_plain)
        return MapResult(self, self._dispatcher, job, length, size, *callbacks)

    def imap(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = 1) -> Any:
        """An iterator over `func(item)` for every item. It runs ahead of its reader by a bounded amount."""
        return self._start_imap(func, iterable, chunksize, is_ordered=True)

    def imap_unordered(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = 1
    ) -> Any:
        """`imap`, with the results in the order in which they are ready."""
        return self._start_imap(func, iterable, chunksize, is_ordered=False)

    def _start_imap(
        self, function: Callable[..., T], items: Iterable[Any], size: Any, is_ordered: bool
    ) -> Any:
        self._check_running()
        if size < 1:
            raise ValueError(f"Chunksize must be 1+, not {size!r}")
        job = Job(is_ordered, is_bounded=True)
        results: IMapIterator[Any] = IMapIterator(self, self._dispatcher, job)
        if size == 1:
            self._feed(job, _calls(function, items))
            return results
        self._feed(job, _chunk_calls(map_chunk, function, chunks_of(items, size)))
        return (item for item in chain.from_iterable(results))  # an error ends it, as in the standard class

    def close(self) -> None:
        """Take no more tasks. The workers exit when all are done."""
        if self._state == "RUN":
            self._state = "CLOSE"
            self._scheduler.close()

    def terminate(self) -> None:
        """End the workers now. Waiting for an unfinished result then raises, instead of hanging."""
        self._state = "TERMINATE"
        self._scheduler.terminate()
        self._scheduler.join()

    def join(self) -> None:
        """Wait for the workers to exit, after `close()` or `terminate()`."""
        if self._state == "RUN":
            raise ValueError("Pool is still running")
        self._scheduler.join()

    def __enter__(self) -> "Self":
        self._check_running()
        return self
