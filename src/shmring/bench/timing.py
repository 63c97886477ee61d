"""Timing loops that cost next to nothing per item."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from .isolation import Figures

CHUNK_SECONDS = 0.001
FEWEST_ITEMS = 4  # measured, however long they take
WARM_UP_SHARE = 0.3  # of the measured time, spent before it


def chunks(consume: Callable[[int], object]) -> Iterator[tuple[int, float]]:
    """Call `consume(count)` for ever, about a millisecond at a time; yield the total so far and the time."""
    count, total, before = 1, 0, time.monotonic()
    while True:
        consume(count)
        total += count
        now = time.monotonic()
        yield total, now
        if now - before < CHUNK_SECONDS / 2:
            count *= 2
        elif now - before > CHUNK_SECONDS * 2:
            count = max(1, count // 2)
        before = now


def steady_rate(progress: Iterator[tuple[int, float]], seconds: float, warm_up_items: int) -> float:
    """Items per second after a warm-up, from an endless series of totals and their times."""

    def advance(origin: tuple[int, float], items: int, duration: float) -> tuple[int, float]:
        return next((n, t) for n, t in progress if n >= origin[0] + items and t >= origin[1] + duration)

    first = next(point for point in progress if point[0])
    warm = advance(first, warm_up_items, seconds * WARM_UP_SHARE)
    last = advance(warm, FEWEST_ITEMS, seconds)
    return (last[0] - warm[0]) / (last[1] - warm[1])


def call_times(call: Callable[[], object], between: Callable[[object], object], seconds: float) -> Figures:
    """Percentiles of the duration of `call`. `between` is given each result, outside the timing."""
    clock = time.perf_counter_ns
    for duration in seconds * WARM_UP_SHARE, seconds:
        times: list[int] = []
        deadline = clock() + duration * 1e9
        while len(times) < 10 or clock() < deadline:
            started = clock()
            result = call()
            times.append(clock() - started)
            between(result)
    return {f"us p{rank}": float(np.percentile(times, rank)) / 1e3 for rank in (50, 99)}


def milliseconds(call: Callable[[], object]) -> Figures:
    started = time.perf_counter()
    call()
    return {"ms": (time.perf_counter() - started) * 1e3}
