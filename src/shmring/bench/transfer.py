"""Throughput and latency of a channel."""

import copy
import mmap
import multiprocessing
import os
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .channels import Channel, Read, Traffic
from .isolation import Figures, start
from .timing import call_times, chunks, steady_rate
from .workloads import PING, Workload, WrongData, checksum, fingerprint, payload_bytes

PROGRESS = struct.Struct("qd")  # a consumer's total, and when it got there
LONGEST_FILL = 2.0  # seconds
CHECK_SHARE = 0.01  # of the consumer's time, spent on comparing whole messages
OUT_OF_BAND_BYTES = 32 << 10  # below this, a peer is quicker with its arrays inside the pickle
MEMCMP_BYTES = 128 << 10  # below this, comparing with the original is quicker than calling numpy for a sum


@dataclass(frozen=True)
class Layout:
    producers: int = 1
    consumers: int = 1
    threads: bool = False  # all in one process
    one_core: bool = False
    keep: int = 0  # how many of its latest messages a consumer holds on to


def pin_to_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def throughput(kind: type[Channel], workload: Workload, layout: Layout, seconds: float) -> Figures:
    """Both ends run flat out until they are killed, while this process watches the consumers' totals."""
    if layout.one_core:
        pin_to_one_core()
    messages = workload.build()
    parts = (
        [list(workload.large_arrays(one)) for one in messages]
        if workload.identify and workload.large_arrays
        else messages
    )
    size = sum(map(payload_bytes, parts)) / len(messages)
    large = workload.large_arrays is not None and size >= OUT_OF_BAND_BYTES
    compute = workload.computation() if workload.computation else None
    channel = kind(
        Traffic(messages, workload.depth, large, layout.producers, layout.consumers, compute=compute)
    )
    read, check = _reader(workload, messages), _checker(messages, workload.identify or fingerprint)
    if layout.keep:
        read, check = _keeping((read, check), layout.keep, kind.lends)
    connected = multiprocessing.get_context("fork").Barrier(layout.producers + layout.consumers)
    filled = multiprocessing.get_context("fork").Event()
    boards = [mmap.mmap(-1, PROGRESS.size) for _ in range(layout.consumers)]

    def produce() -> None:
        put = channel.putter()
        connected.wait()
        if large and workload.depth:  # or a pool might still be growing in the measured time
            channel.fill(put, workload.depth // layout.producers)
        filled.set()
        channel.produce(put)

    def consume(index: int) -> None:
        get = channel.getter(index)
        connected.wait()
        started = time.monotonic()
        filled.wait(LONGEST_FILL)
        if large and workload.depth:  # holds a message while the producer gets as far ahead as it can
            pause = 3 * (time.monotonic() - started) / workload.depth
            channel.consume(get, 1, lambda _: time.sleep(pause))
        checks, check_due = 0, 0.0
        for total, now in chunks(lambda count: channel.consume(get, count, read)):
            boards[index][:] = PROGRESS.pack(total + checks, now)
            if now >= check_due:
                channel.consume(get, 1, check)
                checks += 1
                check_due = now + (time.monotonic() - now) / CHECK_SHARE

    def watch() -> Iterator[tuple[int, float]]:
        while True:
            time.sleep(seconds / 10)
            totals, times = zip(*[PROGRESS.unpack(board[:]) for board in boards], strict=True)
            yield sum(totals), max(times)

    for index in range(layout.consumers):
        start(consume, index, thread=layout.threads)
    for _ in range(layout.producers):
        start(produce, thread=layout.threads)
    # Enough to have touched the memory of every slot, and of the spares that a pool keeps.
    slots = channel.traffic.slots
    rate = steady_rate(watch(), seconds, warm_up_items=slots + min(slots, 8) + layout.keep + 2)
    return {"msg/s": rate, "GB/s": rate * size / 1e9}


def round_trip(kind: type[Channel], seconds: float, work: float = 0) -> Figures:
    """The other side spends `work` seconds on each message."""
    traffic = Traffic([PING], depth=8)
    put, get = _echoed(kind(traffic), kind(traffic), reply=None, work=work)

    def trip() -> object:
        put(PING)
        return get()

    return call_times(trip, _expect_ping, seconds)


def hand_over(kind: type[Channel], replies: type[Channel], workload: Workload, seconds: float) -> Figures:
    """The time that a put takes, when another process has taken the previous message."""
    messages = workload.build()
    put, get = _echoed(kind(Traffic(messages, 2, large=True)), replies(Traffic([PING], 2)), reply=PING)
    return call_times(lambda: put(messages[0]), lambda _: _expect_ping(get()), seconds)


def _echoed(there: Channel, back: Channel, reply: bytes | None, work: float = 0) -> tuple[Any, Any]:
    """A put and a get to a process that answers each message, with `reply` or else with the message."""
    connected = multiprocessing.get_context("fork").Barrier(2)

    def echo() -> None:
        put, get = back.putter(), there.getter(0)
        connected.wait()
        while True:
            message = get()
            if work:
                done = time.perf_counter() + work
                while time.perf_counter() < done:
                    pass
            put(reply or message)

    start(echo)
    ends = there.putter(), back.getter(0)
    connected.wait()
    return ends


def _expect_ping(message: object) -> None:
    if message != PING:
        raise WrongData


def _checker(messages: list[Any], identify: Callable[[Any], object]) -> Read:
    sent = set(map(identify, messages))

    def check(message: object) -> None:
        if identify(message) not in sent:
            raise WrongData

    return check


def _reader(workload: Workload, messages: list[Any]) -> Read | None:
    large_arrays = workload.large_arrays
    if large_arrays is None:
        return None
    arrays = [array for message in messages for array in large_arrays(message)]
    sent = set(map(checksum, arrays))
    is_small = len(arrays) == 1 and arrays[0].nbytes < MEMCMP_BYTES
    equals_original = bytearray(arrays[0].tobytes() if is_small else b"").__eq__

    def read(message: object) -> None:
        for array in large_arrays(message):
            if is_small and equals_original(array) is True:  # NotImplemented for a tensor
                continue
            if checksum(array) not in sent:
                raise WrongData

    return read


def _keeping(readers: tuple[Read | None, Read], count: int, must_copy: bool) -> list[Read]:
    kept: deque[object] = deque(maxlen=count)

    def keeping(read: Read | None) -> Read:
        def read_and_keep(message: object) -> None:
            if read:
                read(message)
            kept.append(copy.deepcopy(message) if must_copy else message)

        return read_and_keep

    return [keeping(read) for read in readers]
