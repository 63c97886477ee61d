"""The queue's public classes: arguments, names and travel between processes."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from operator import index
from queue import Empty, Full
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, cast

from . import _core, sharing
from .errors import MEGABYTE, ShutDown

T = TypeVar("T")
R = TypeVar("R")
Q = TypeVar("Q", bound="Queue[Any]")

_NO_LIMIT = 1 << 60
_LONGEST_NAME = 255
_LONGEST_TURN = 0.001  # seconds for which aput and aget may keep other tasks from running


def _row_bytes(max_rowsize: float | None) -> int:
    if max_rowsize is None:
        return 0
    if not max_rowsize > 0:
        raise ValueError(f"max_rowsize must be a positive number of MB or None, not {max_rowsize!r}")
    return math.ceil(min(max_rowsize * MEGABYTE, _NO_LIMIT))


def _drops_oldest(overflow: str, maxsize: int) -> bool:
    if overflow not in ("block", "drop_oldest"):
        raise ValueError(f"overflow must be 'block' or 'drop_oldest', not {overflow!r}")
    if overflow == "drop_oldest" and not maxsize:
        raise ValueError("overflow='drop_oldest' needs a maxsize, which says how many messages to keep")
    return overflow == "drop_oldest"


@contextmanager
def _file_name(name: str) -> Iterator[bytes]:
    """Checks a queue's name, and adds it to any OSError."""
    if not isinstance(name, str):
        raise TypeError(f"a queue's name must be a str, not {type(name).__name__}")
    encoded = os.fsencode(name.removeprefix("/"))
    if encoded in (b"", b".", b"..") or b"/" in encoded or b"\0" in encoded or len(encoded) > _LONGEST_NAME:
        raise ValueError(
            f"invalid queue name {name!r}: use a file name of 1 to {_LONGEST_NAME} bytes, with no '/'"
        )
    try:
        yield encoded
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


class _Attribute(Generic[R]):
    """A property that a subclass may assign over, as subclasses of multiprocessing's queue do."""

    def __init__(self, read: Callable[[Any], R]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> R:
        return cast(R, self) if instance is None else self._read(instance)


if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    from ._core import Endpoint as _Endpoint
else:

    class _Endpoint(_core.Endpoint, Generic[T]):
        pass


class Queue(_Endpoint[T]):
    """A `multiprocessing.Queue` in shared memory.

    `maxsize` bounds the number of messages; 0 or less means no bound. With `overflow="drop_oldest"`, a put
    to a full queue drops the oldest message instead of waiting. With `copy_out`, received arrays are private
    copies instead of shared memory. A message over `max_rowsize` MB takes a slower route whose memory is not
    kept, with a RowSizeWarning. A queue with a `name` lives until `unlink()`; see `attach`.
    `ctx` is accepted as by multiprocessing's class, and has no effect: a queue works under any start method.
    """

    _name: str | None = None
    _turn_ends = 0.0

    def __init__(
        self,
        maxsize: int = 0,
        copy_out: bool = False,
        max_rowsize: float | None = None,
        *,
        name: str | None = None,
        overflow: Literal["block", "drop_oldest"] = "block",
        ctx: "BaseContext | None" = None,
    ) -> None:
        bound = 0 if maxsize <= 0 else min(index(maxsize), _NO_LIMIT)
        settings = bound, _drops_oldest(overflow, bound), copy_out, _row_bytes(max_rowsize)
        if name is None:
            sharing.allow_in_messages(type(self))
            self._create(*settings, None)
        else:
            with _file_name(name) as file_name:
                self._create(*settings, file_name)
            self._name = name

    @_Attribute
    def name(self) -> str | None:
        """The name that the queue was made or attached with, or None."""
        return self._name

    @_Attribute
    def maxsize(self) -> int:
        """The most messages that it holds, or 0 if there is no bound."""
        return self._bound

    @_Attribute
    def closed(self) -> bool:
        """Whether `close()` has been called on this object."""
        return self._closed

    @_Attribute
    def _reader(self) -> "_Reader[T]":
        return _Reader(self)

    def __repr__(self) -> str:
        name = "" if self._name is None else f" name={self._name!r}"
        state = "closed" if self._closed else f"qsize={_core.Endpoint.qsize(self)}"
        return f"<{type(self).__name__}{name} maxsize={self._bound} {state} at {id(self):#x}>"

    @classmethod
    def attach(cls: type[Q], name: str) -> Q:
        """Open the queue that some process of this user made with `Queue(name=name)`."""
        queue = cls.__new__(cls)
        queue._attach(name)
        return queue

    def _attach(self, name: str) -> None:
        with _file_name(name) as file_name:
            self._open_named(file_name)
        self._name = name

    def unlink(self) -> None:
        """Remove the queue's name. Whoever has it open can go on using it."""
        if self._name is None:
            raise ValueError("only a named queue can be unlinked; an unnamed one ends with its last user")
        with _file_name(self._name) as file_name:
            self._unlink(file_name)

    async def aput(self, obj: T) -> None:
        """`put` for asyncio. If it is cancelled, nothing was sent."""
        if monotonic() < self._turn_ends:
            try:
                return self._offer(obj)
            except Full:
                pass
        return await self._retry(partial(self._offer, obj), putting=True)

    async def aget(self) -> T:
        """`get` for asyncio. If it is cancelled, nothing was taken."""
        if monotonic() < self._turn_ends:
            try:
                return self._poll()
            except Empty:
                pass
        return await self._retry(self._poll, putting=False)

    async def aget_many(self, max_items: int, linger: float = 0) -> list[T]:
        """`get_many` for asyncio. If it is cancelled, what it had gathered is back in the queue."""
        with closing(_core.Batch(self, max_items, linger)) as batch:
            return await self._retry(batch.attempt, putting=False, time_left=batch.time_left)

    def __aiter__(self: Q) -> Q:
        return self

    async def __anext__(self) -> T:
        try:
            return await self.aget()
        except ShutDown:
            raise StopAsyncIteration from None

    async def _retry(
        self, attempt: Callable[[], R], putting: bool, time_left: Callable[[], float] = lambda: math.inf
    ) -> R:
        from .event_loop import retry  # asyncio is slow to import

        result = await retry(self, attempt, putting, time_left)
        self._turn_ends = monotonic() + _LONGEST_TURN
        return result

    def join_thread(self) -> None:
        """Does nothing, after `close()`: there is no feeder thread, and a put that returned is complete."""
        if not self._closed:
            raise AssertionError(f"Queue {self!r} not closed")

    def cancel_join_thread(self) -> None:
        """Does nothing: a process never waits for the queue when it exits."""

    def __enter__(self: Q) -> Q:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[list[Any], dict[str, Any]]:
        by_name = self._name is not None and not sharing.is_spawning()
        return [] if by_name else sharing.export(self), vars(self)

    def __setstate__(self, state: tuple[list[sharing.Received], dict[str, Any]]) -> None:
        descriptors, attributes = state
        vars(self).update(attributes)
        if descriptors:
            sharing.allow_in_messages(type(self))
            self._open(*[descriptor.take() for descriptor in descriptors])
        else:
            self._attach(attributes["_name"])


class _Reader(Generic[T]):
    """Programs wait on `queue._reader`, since multiprocessing's queue has no `fileno`."""

    def __init__(self, queue: Queue[T]) -> None:
        self._queue, self.fileno, self.recv, self.close = queue, queue.fileno, queue.get, queue.close

    def poll(self, timeout: float | None = 0.0) -> bool:
        return bool(_core.wait([self._queue], timeout))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Reader) and other._queue is self._queue

    def __hash__(self) -> int:
        return id(self._queue)


class JoinableQueue(Queue[T]):
    """A Queue whose `join()` waits until `task_done()` has been called for every message."""

    def task_done(self) -> None:
        """Count one message as dealt with."""
        if not self._finish_one():
            raise ValueError("task_done() called too many times")

    def join(self) -> None:
        """Wait until every message that was put has been dealt with."""
        self._wait_until_finished()
