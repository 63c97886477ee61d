"""`multiprocess_reader`: several readers, each in a process, as one stream."""

import multiprocessing
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.context import BaseContext
from operator import index
from queue import Empty
from time import monotonic
from typing import Any, TypeVar

from ..channels import Queue, ShutDown
from ..workers import CHECK_INTERVAL, PackedError, ProcessGroup, WorkerDied, pack, unpack
from .config import as_context

T = TypeVar("T")
Reader = Callable[[], Iterable[T]]


@dataclass
class _Ended:
    reader: int
    failure: PackedError | None


def _read(number: int, reader: Reader[Any], queue: Queue[Any]) -> None:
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


def _start(
    readers: list[Reader[Any]], queue_count: int, queue_size: int, context: BaseContext | None
) -> tuple[ProcessGroup, dict[int, Queue[Any]]]:
    """Returns the processes, and each reader's queue."""
    queues: list[Queue[Any]] = [Queue(max(1, queue_size // queue_count)) for _ in range(queue_count)]
    processes = ProcessGroup(
        context,
        ask_to_stop=partial(_for_each, queues, partial(Queue.shutdown, immediate=True)),
        clean_up=partial(_for_each, queues, Queue.close),
    )
    queue_of = {number: queues[number % queue_count] for number in range(len(readers))}
    try:
        for number, queue in queue_of.items():
            processes.start(number, _read, number, readers[number], queue)
    except BaseException as error:
        processes.stop()
        # Readers are usually closures, which only a fork can pass on. Python 3.14 no longer forks by default.
        is_unpicklable = isinstance(error, pickle.PicklingError | AttributeError | TypeError)
        if not (is_unpicklable and context is None and multiprocessing.get_start_method() == "forkserver"):
            raise
        return _start(readers, queue_count, queue_size, multiprocessing.get_context("fork"))
    return processes, queue_of


def _raise_if_dead(processes: ProcessGroup, unfinished: dict[int, Queue[Any]]) -> None:
    for number, queue in unfinished.items():
        # After a clean exit, its last message may still be queued.
        if processes.has_exited(number) and (processes.exit_code(number) or queue.empty()):
            raise WorkerDied(f"reader {number} {processes.describe_exit(number)}")


def _merge(processes: ProcessGroup, unfinished: dict[int, Queue[Any]], take_turns: bool) -> Iterator[Any]:
    turns = [queue.get for queue in unfinished.values()]
    next_check = 0.0
    try:
        while turns:
            for get in turns:
                while True:
                    if monotonic() > next_check:
                        _raise_if_dead(processes, unfinished)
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
        processes.stop()


def multiprocess_reader(
    readers: Sequence[Reader[T]],
    use_pipe: bool = True,
    queue_size: int = 1000,
    multiprocessing_context: str | BaseContext | None = None,
) -> Callable[[], Iterator[T]]:
    """Return a generator function that runs each reader in its own process and merges their samples.

    Args:
        readers: Callables that each return an iterable.
        use_pipe: Whether samples come round-robin. Otherwise they come in order of arrival.
        queue_size: The most samples that wait, though taking turns needs room for one from each reader.
        multiprocessing_context: A context or start method. The default is the program's; if that is
            forkserver, as on Python 3.14, and a reader cannot be pickled, the readers are forked.

    The generator raises what a reader raises, or WorkerDied if a reader's process is killed.
    """
    sources, context = list(readers), as_context(multiprocessing_context)
    if not sources:
        raise ValueError("readers must hold at least one reader")
    for number, source in enumerate(sources):
        if not callable(source):
            raise TypeError(f"reader {number} must be a callable that returns an iterable, not {source!r}")
    if index(queue_size) < 1:
        raise ValueError(f"queue_size must be at least 1, not {queue_size}")

    def reader() -> Iterator[T]:
        yield from _merge(*_start(sources, len(sources) if use_pipe else 1, queue_size, context), use_pipe)

    return reader
