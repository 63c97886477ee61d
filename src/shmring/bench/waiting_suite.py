"""The processor time that a message costs when it comes at a steady rate, to consumers that wait for it."""

import ctypes
import multiprocessing
import time
from collections.abc import Iterator

from .channels import Channel, Ours, Traffic
from .contest import Row
from .isolation import Figures, start
from .peers import Standard
from .queue_suite import channel_row
from .timing import WARM_UP_SHARE
from .workloads import PING


def _cpu_clock(pid: int | None) -> int:
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(f"cannot read the processor time of process {pid}")
    return clock.value


def cpu_clocks() -> list[int]:
    """Those of this process and its children."""
    return [
        time.CLOCK_PROCESS_CPUTIME_ID,
        *(_cpu_clock(each.pid) for each in multiprocessing.active_children()),
    ]


def _send_paced(channel: Channel, rate: int, seconds: float) -> int:
    """Returns the number of messages, once all have been taken."""
    put, count, started = channel.putter(), max(int(rate * seconds), 2), time.perf_counter()
    for number in range(1, count + 1):
        put(PING)
        if (ahead := started + number / rate - time.perf_counter()) > 0:
            time.sleep(ahead)
    while channel.queue.qsize():
        time.sleep(0.001)
    return count


def cpu_per_message(kind: type[Channel], rate: int, consumers: int, seconds: float) -> Figures:
    """It counts every thread of every process, and so the producer's pacing too."""
    channel = kind(Traffic([PING], depth=0, consumers=consumers))
    ready = multiprocessing.get_context("fork").Barrier(consumers + 1)

    def consume(index: int) -> None:
        get = channel.getter(index)
        ready.wait()
        while True:
            get()

    for index in range(consumers):
        start(consume, index)
    ready.wait()
    clocks = cpu_clocks()
    _send_paced(channel, rate, seconds * WARM_UP_SHARE)
    before = sum(map(time.clock_gettime, clocks))
    count = _send_paced(channel, rate, seconds)
    return {"us of CPU": (sum(map(time.clock_gettime, clocks)) - before) / count * 1e6}


def rows() -> Iterator[Row]:
    for consumers in 1, 8, 64:
        for rate in 100, 1000, 10_000, 100_000:
            name = f"{consumers} waiting, {rate}/s"
            yield channel_row(name, [Ours, Standard], cpu_per_message, rate, consumers)
