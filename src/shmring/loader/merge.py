"""`multiprocess_reader`: several readers, each in a process, as one stream."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import index
from queue import Empty
from time import monotonic
from typing import Any, TypeVar

from .._errors import ShutDown
from ..queue import Queue
from ..workers.errors import Packed, WorkerDied, pack, unpack
from ..workers.processes import CHECK_INTERVAL, Children

T = TypeVar("T")


@dataclass
class _Ended:
    reader: int
    failure: Packed | None


def _read(number: int, reader: Callable[[], Iterable[Any]], queue: Queue[Any]) -> None:
    failure = None
    try:
        deque(map(queue.put, reader()), maxlen=0)
    except Exception as error:
        failure = pack(error, f"reader {number}")
    with suppress(ShutDown):
        queue.put(_Ended(number, failure))


def _for_each(queues: list[Queue[Any]], method: Callable[[Queue[Any]], None]) -> None:
    for queue in queues:
        method(queue)


def _raise_if_dead(children: Children, unfinished: dict[int, Queue[Any]]) -> None:
    for number, queue in unfinished.items():
        code = children.exit_code(number)
        # After a clean exit, its last word may still be queued.
        if code or (code == 0 and queue.empty()):
            raise WorkerDied(f"reader {number} {children.obituary(number)}")


def _merge(readers: list[Callable[[], Iterable[T]]], take_turns: bool, queue_size: int) -> Iterator[T]:
    count = len(readers) if take_turns else 1
    queues: list[Queue[Any]] = [Queue(max(1, queue_size // count)) for _ in range(count)]
    unfinished = {number: queues[number % count] for number in range(len(readers))}
    children = Children(
        None,
        _read,
        [(number, readers[number], queue) for number, queue in unfinished.items()],
        dismiss=partial(_for_each, queues, partial(Queue.shutdown, immediate=True)),
        clean=partial(_for_each, queues, Queue.close),
    )
    turns = [queue.get for queue in unfinished.values()]
    next_check = 0.0
    try:
        while turns:
            for get in turns:
                while True:
                    if monotonic() > next_check:
                        _raise_if_dead(children, unfinished)
                        next_check = monotonic() + CHECK_INTERVAL
                    try:
                        sample = get(True, CHECK_INTERVAL)
                        break
                    except Empty:
                        pass
                if type(sample) is not _Ended:
                    yield sample
                elif sample.failure:
                    raise unpack(sample.failure)
                else:
                    del unfinished[sample.reader]
                    turns = [queue.get for queue in unfinished.values()]  # from the next round on
                    if not take_turns:
                        break
    finally:
        children.stop()


def multiprocess_reader(
    readers: Sequence[Callable[[], Iterable[T]]], use_pipe: bool = True, queue_size: int = 1000
) -> Callable[[], Iterator[T]]:
    """Return a generator function that runs each reader in its own process and merges their samples.

    They come round-robin with `use_pipe`, and otherwise in order of arrival. At most `queue_size` wait,
    though taking turns needs room for one from each reader."""
    sources = list(readers)
    if not sources:
        raise ValueError("readers must hold at least one reader")
    for number, source in enumerate(sources):
        if not callable(source):
            raise TypeError(f"reader {number} must be a callable that returns an iterable, not {source!r}")
    if index(queue_size) < 1:
        raise ValueError(f"queue_size must be at least 1, not {queue_size}")

    def reader() -> Iterator[T]:
        yield from _merge(sources, use_pipe, queue_size)

    return reader
