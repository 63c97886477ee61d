import sys
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, Protocol, TypeVar, final, type_check_only
from weakref import WeakSet

from numpy.typing import DTypeLike, NDArray
from typing_extensions import Buffer, Self, disjoint_base

_T = TypeVar("_T")

@type_check_only
class EmptyFunction(Protocol):
    def __call__(
        self, shape: int | Iterable[int], dtype: DTypeLike = ..., order: Literal["C", "F"] = "C"
    ) -> NDArray[Any]: ...

@disjoint_base
class Channel:
    def fileno(self) -> int:
        """A descriptor that is readable exactly while receiving would not block. Only poll it."""
    def _hold(self) -> tuple[object, list[int]]: ...
    @property
    def _closed(self) -> bool: ...

@disjoint_base
class Endpoint(Channel, Generic[_T]):
    def put(self, obj: _T, block: bool = True, timeout: float | None = None) -> None:
        """Add a snapshot of `obj`, which is in the queue when this returns and outlives its sender.

        If the queue is full, wait for room: up to `timeout` seconds, for ever if that is None, and not at
        all unless `block`. Raises Full if none comes, ShutDown after `shutdown()`, and pickle's own error
        for what cannot be sent. Nothing was sent if it raises."""
    def put_nowait(self, obj: _T) -> None:
        """The same as `put(obj, False)`."""
    def put_many(self, items: Iterable[_T], block: bool = True, timeout: float | None = None) -> None:
        """Add all the items, next to each other, or none of them. It waits and raises as `put` does."""
    def emplace(
        self, build: Callable[[EmptyFunction], _T], block: bool = True, timeout: float | None = None
    ) -> None:
        """Add the message that `build(empty)` returns. It waits and raises as `put` does.

        The large arrays that numpy makes meanwhile lie in shared memory, and so do those from
        `empty(shape, dtype, order)`. They are sent without a copy, unless something still refers to them."""
    def get(self, block: bool = True, timeout: float | None = None) -> _T:
        """Remove and return the oldest message. Its arrays are writable, and yours to keep.

        If the queue is empty, wait for a message: up to `timeout` seconds, for ever if that is None, and not
        at all unless `block`. Raises Empty if none comes, and ShutDown once the queue is shut down and empty.
        After a MemoryError the message is still queued."""
    def get_nowait(self) -> _T:
        """The same as `get(False)`."""
    def get_many(
        self, max_items: int, block: bool = True, timeout: float | None = None, linger: float = 0
    ) -> list[_T]:
        """Wait for one message as `get` does, and return a list of all that are there, up to `max_items`.

        With `linger`, wait up to that many seconds after the first message for a full list. A message that
        cannot be unpickled ends the list, and the next call raises its error."""
    def __iter__(self) -> Self: ...
    def __next__(self) -> _T: ...
    def qsize(self) -> int:
        """The number of messages in the queue."""
    def empty(self) -> bool:
        """Whether the queue holds no message."""
    def full(self) -> bool:
        """Whether the queue holds `maxsize` messages."""
    def stats(self) -> dict[str, int]:
        """A dict of counts over all processes: depth, queued_bytes, leased_bytes, committed_bytes, pickled,
        oversize, dropped, handed_over_bytes, copied_bytes, and the calls that found the queue full
        (put_waits) or empty (get_waits)."""
    def shutdown(self, immediate: bool = False) -> None:
        """Make every process's puts raise ShutDown, and its gets too once the queue is empty.

        With `immediate`, what is queued is dropped and counts as done."""
    def close(self) -> None:
        """End this object's use of the queue. Its messages, and the arrays that it returned, live on."""
    def _skip(self) -> None: ...
    def _draft(
        self, shape: int | Iterable[int], dtype: DTypeLike = ..., order: Literal["C", "F"] = "C"
    ) -> NDArray[Any]: ...
    def _call_in_place(self, function: Callable[[Any], Any], argument: Any) -> Any: ...
    def _emplace_labelled(self, label: _T, build: Callable[[EmptyFunction], _T]) -> None: ...
    def _offer(self, obj: _T) -> None: ...
    def _poll(self) -> _T: ...
    def _listen(self, putting: bool) -> bool | None: ...
    def _finish_one(self) -> bool: ...
    def _wait_until_finished(self) -> None: ...
    def _create(
        self, maxsize: int, drops_oldest: bool, copy_out: bool, max_row_bytes: int, name: bytes | None
    ) -> None: ...
    def _open(self, descriptor: int, doorbell: int = -1) -> None: ...
    def _open_named(self, name: bytes) -> None: ...
    def _unlink(self, name: bytes) -> None: ...
    @property
    def _on_close(self) -> WeakSet[Callable[[], None]]: ...
    @property
    def _doorbell(self) -> int: ...
    @property
    def _bound(self) -> int: ...

@final
class Batch(Generic[_T]):
    def __new__(cls, channel: Endpoint[_T], max_items: int, linger: float) -> Self: ...
    def attempt(self) -> list[_T]: ...
    def time_left(self) -> float: ...
    def close(self) -> None: ...

@disjoint_base
class PipeEnd(Channel):
    def send(self, obj: Any) -> None:
        """Send a snapshot of `obj`, after waiting while the other end is a megabyte behind.

        Raises BrokenPipeError if the other end has been closed, or its last holder has died."""
    def recv(self) -> Any:
        """Wait for an object and return it. Its arrays are writable, and yours to keep.

        Raises EOFError once the other end has gone and all that it sent has been received."""
    def send_bytes(self, buf: Buffer, offset: int = 0, size: int | None = None) -> None:
        """Send `size` bytes of a bytes-like object, from `offset` on, as one message."""
    def recv_bytes(self, maxlength: int | None = None) -> bytes:
        """Wait for a message and return its bytes.

        One longer than `maxlength` raises OSError, and the connection can no longer be read."""
    def recv_bytes_into(self, buf: Buffer, offset: int = 0) -> int:
        """Wait for a message, copy its bytes to `buf` from byte `offset` on, and return their number.

        If they do not fit, BufferTooShort is raised with the message as its argument."""
    def poll(self, timeout: float | None = 0.0) -> bool:
        """Whether `recv` would not block, after waiting up to `timeout` seconds; None means for ever."""
    def close(self) -> None:
        """Give up this end. Once all its holders have, the other end gets EOFError and BrokenPipeError."""
    def _discard(self) -> None: ...
    def _open(self, descriptor: int, socket: int, side: int, readable: bool, writable: bool) -> None: ...
    def _connect(self, other: PipeEnd, duplex: bool) -> None: ...
    @property
    def _side(self) -> int: ...
    @property
    def _readable(self) -> bool: ...
    @property
    def _writable(self) -> bool: ...

@final
class Exchange:
    def __new__(
        cls, requests: Endpoint[Any], replies: Endpoint[Any], workers: int, board: int | None = None
    ) -> Self: ...
    @property
    def board(self) -> int: ...
    @property
    def last_number(self) -> int: ...
    @property
    def last_size(self) -> int: ...
    @property
    def reply_size(self) -> int: ...
    def send(self, request: object, stand_in: object) -> None: ...
    def has_been_taken(self, number: int) -> bool: ...
    def withdraw(self, number: int) -> bool: ...
    def is_ready(self, worker: int) -> bool: ...
    def settle(self, worker: int) -> int: ...
    def await_reply(self, timeout: float) -> int: ...
    def receive(self, may_be_interrupted: bool) -> tuple[int, Any, bool, BaseException | None]: ...
    def begin(self, worker: int) -> None: ...
    def take(self) -> Any: ...
    def call(self, function: Callable[[Any], Any], argument: Any) -> Any: ...
    def reply(self, label: int, box: list[Any]) -> None: ...

@final
class Thawed:
    def __new__(cls, descriptor: int, size: int) -> Self: ...
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...

def freeze(array: NDArray[Any]) -> int: ...
def wait(objects: Iterable[_T], timeout: float | None = None) -> list[_T]:
    """Wait until some of the objects are ready, and return a list of those, in their order.

    They may be queues, connections, process sentinels, sockets, or anything else with a `fileno()`. A channel
    is ready when receiving from it would not block. After `timeout` seconds, the list is empty."""
