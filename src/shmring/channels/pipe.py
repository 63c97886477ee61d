"""Pipes, and the SimpleQueue that is made of one."""

import time
from multiprocessing import connection
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _core, sharing

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

T = TypeVar("T")


class Connection(_core.PipeEnd, connection.Connection):
    """One end of a `Pipe`. It derives from multiprocessing's class for programs that check its type."""

    def __init__(self) -> None:
        sharing.allow_in_messages(type(self))

    @property
    def closed(self) -> bool:
        """Whether `close()` has been called on this object."""
        return self._closed

    def __getstate__(self) -> tuple[Any, ...]:
        return *sharing.export(self), self._side, self._readable, self._writable

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        file, socket, *settings = state
        sharing.allow_in_messages(type(self))
        self._open(file.take(), socket.take(), *settings)


def Pipe(duplex: bool = True) -> tuple[Connection, Connection]:
    """Return the two ends of a `multiprocessing.Pipe` in shared memory.

    Unless it is `duplex`, the first end only receives and the second only sends."""
    first, second = Connection(), Connection()
    first._connect(second, duplex)
    return first, second


class SimpleQueue(Generic[T]):
    """A `multiprocessing.SimpleQueue` in shared memory. `ctx` is accepted, and has no effect.

    The standard library's pools use `_reader`, `_writer` and `_rlock`, and `wait` uses `_channel`."""

    def __init__(self, *, ctx: "BaseContext | None" = None) -> None:
        self._channel, self._writer = Pipe(duplex=False)
        self._reader: Connection | _Drain = self._channel

    def put(self, obj: T) -> None:
        """Add a snapshot of `obj`, after waiting while a megabyte or more is queued."""
        self._writer.send(obj)

    def get(self) -> T:
        """Wait for the oldest message, and return it. Its arrays are writable, and yours to keep."""
        message: T = self._channel.recv()
        return message

    def empty(self) -> bool:
        """Whether `get` would block."""
        return not self._channel.poll()

    def fileno(self) -> int:
        """A descriptor that is readable exactly while `get` would not block. Only poll it."""
        return self._channel.fileno()

    def close(self) -> None:
        """End this object's use of the queue."""
        self._channel.close()
        self._writer.close()

    @property
    def _rlock(self) -> "_Drain":
        return _Drain(self)


class _Drain:
    """A terminating `multiprocessing.Pool` takes `_rlock` from its workers for good, and then reads tasks for
    as long as its feeding thread lives and `poll` finds one. We have no lock that a killed worker could keep,
    so a worker may get the task first. This stands in for the lock and the reader, and never waits."""

    def __init__(self, queue: SimpleQueue[Any]) -> None:
        self._queue = queue

    def acquire(self) -> None:
        self._queue._reader = self
        self.recv()

    def poll(self) -> bool:
        return True

    def recv(self) -> None:
        self._queue._channel._discard()
        time.sleep(0.001)
