"""Time the queue beside its peers on inputs that nothing was tuned to.

python benchmarks/sweep.py --json sweep.json      # everything
python benchmarks/sweep.py -w size threads        # some cases; --list names them
"""

import argparse
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from shmring.bench import cli
from shmring.bench.channels import Channel, Ours, Traffic
from shmring.bench.contest import Result, Row
from shmring.bench.isolation import Figures
from shmring.bench.peers import BytesHyperQ, DejaQ, FasterFifo, HyperQ, Iceoryx, Standard, ZeroMQ
from shmring.bench.queue_suite import channel_row, throughput_row, without_torch
from shmring.bench.timing import milliseconds
from shmring.bench.transfer import Layout, pin_to_one_core, round_trip
from shmring.bench.workloads import (
    PING,
    WORKLOADS,
    Array,
    Workload,
    WrongData,
    array_workload,
    filled,
    first_field,
)

SECONDS = 0.1
HUGE = 64 << 20  # from here on, the peers that make several copies take too much time and memory
WORST_SHOWN = 10


@dataclass
class Sample:
    pixels: Array
    label: int
    path: str


@dataclass
class Event:
    number: int
    value: float
    source: str


class Transition(NamedTuple):
    observation: Array
    action: int
    reward: float


class CopyingOut(Ours):
    def create(self, library: Any, *_: Any) -> Any:
        return library.Queue(self.traffic.depth, copy_out=True)


def random_sizes(count: int, smallest: int, largest: int) -> list[Any]:
    sizes = np.random.default_rng(0).permutation(np.geomspace(smallest, largest, count).astype(int))
    return [(filled(int(size), np.uint8),) for size in sizes]


def ragged_text() -> list[Any]:
    lengths = np.random.default_rng(0).integers(64, 512, 50).tolist()
    return [
        (filled((32, words), np.int64), ["word " * (words - row) for row in range(32)]) for words in lengths
    ]


def one(build: Callable[[], object], depth: int, large_arrays: Any = None) -> Workload:
    return Workload(lambda: [build()], depth, large_arrays)


MESSAGES = {
    "mixed sizes": Workload(lambda: random_sizes(16, 8, 4 << 20), 8, first_field),
    "changing sizes": Workload(lambda: random_sizes(500, 16 << 10, 1 << 20), 8, first_field),
    "strided": one(lambda: (filled((3, 224, 448), np.float32)[:, :, ::2],), 8, first_field),
    "cropped": one(lambda: (filled((3, 256, 256), np.float32)[:, 16:240, 16:240],), 8, first_field),
    "Fortran": one(lambda: (filled((224, 224, 3), np.float32).T,), 8, first_field),
    "long string, ASCII": one(lambda: "shared " * 150_000, 8),
    "long string, Unicode": one(lambda: "共有メモリ " * 60_000, 8),
    "long list, ints": one(lambda: list(range(10_000)), 8),
    "long list, floats": one(lambda: [number / 7 for number in range(10_000)], 8),
    "long list, strings": one(lambda: [f"word {number}" for number in range(10_000)], 8),
    "dataclass, small": one(lambda: Event(123_456, 0.5, "a short label"), 1024),
    "dataclass, image": one(
        lambda: Sample(filled((3, 224, 224), np.float32), 7, "a.jpg"), 8, lambda sample: [sample.pixels]
    ),
    "namedtuple": one(lambda: Transition(filled(17, np.float32), 3, 0.5), 1024),
    "set": one(lambda: frozenset(range(100)), 1024),
    "1000 small arrays": one(lambda: list(filled((1000, 16), np.float32)), 8),
    "ragged text": Workload(ragged_text, 8, first_field),
}


def put_ping(channel: Channel) -> None:
    channel.putter()(PING)


def spawn_start_up(kind: type[Channel], seconds: float) -> Figures:
    """From making the queue to the first message of a spawned producer."""
    alive = []  # or the timing would include closing the queue

    def first_message() -> None:
        alive.append(channel := kind(Traffic([PING], depth=8, start_method="spawn")))
        multiprocessing.get_context("spawn").Process(target=put_ping, args=(channel,)).start()
        if channel.getter(0)() != PING:
            raise WrongData

    return milliseconds(first_message)


def round_trip_on_one_core(kind: type[Channel], seconds: float) -> Figures:
    pin_to_one_core()
    return round_trip(kind, seconds)


def size_rows() -> Iterator[Row]:
    for power in range(3, 31):
        size = 1 << power
        label = f"{size >> power // 10 * 10} {['B', 'KB', 'MB', 'GB'][power // 10]}"
        kinds = [Ours, DejaQ, ZeroMQ, Iceoryx] if size >= HUGE else without_torch()
        row = throughput_row(f"size, {label}", array_workload((size,), np.uint8), Layout(), kinds)
        yield replace(row, patience=row.patience + size / 20e6, once=size > HUGE)


def rows() -> Iterator[Row]:
    every = without_torch()
    yield from size_rows()
    for name, workload in MESSAGES.items():
        yield throughput_row(name, workload, Layout(), every)
    for name in "tuple", "image":
        yield throughput_row(f"maxsize 1, {name}", replace(WORKLOADS[name], depth=1), Layout(), every)
    for name in "tuple", "step":  # small ones: nothing holds back a producer that outruns its consumer
        yield throughput_row(f"unbounded, {name}", replace(WORKLOADS[name], depth=0), Layout(), every)
    for name in "frame", "image":
        # A consumer that keeps a message makes the peers that only lend theirs copy too.
        yield throughput_row(f"copy_out, {name}", WORKLOADS[name], Layout(keep=1), [CopyingOut, *every[1:]])

    cores = len(os.sched_getaffinity(0))
    crowd = Layout(producers=2 * cores, consumers=min(2 * cores, 8))
    release_the_gil = [kind for kind in every if kind not in (HyperQ, BytesHyperQ, Iceoryx)]
    for name in "step", "image":
        yield throughput_row(f"threads, {name}", WORKLOADS[name], Layout(threads=True), release_the_gil)
        yield throughput_row(f"more processes than cores, {name}", WORKLOADS[name], crowd, every)
        yield throughput_row(f"one core, {name}", WORKLOADS[name], Layout(one_core=True), every)
    yield throughput_row("maxsize 8, tuple", replace(WORKLOADS["tuple"], depth=8), Layout(), every)
    yield throughput_row("two consumers, step", WORKLOADS["step"], Layout(consumers=2), every)
    yield channel_row("round trip, 20 us of work", every, partial(round_trip, work=20e-6))
    yield channel_row("one core, round trip", every, round_trip_on_one_core)
    for name, workload in (
        ("tokens", WORKLOADS["tokens"]),
        ("4 images", array_workload((4, 3, 224, 224), "f4")),
    ):
        yield throughput_row(f"keep last 100, {name}", workload, Layout(keep=100), every)
    yield channel_row("spawn start-up", [Ours, Standard, FasterFifo, DejaQ], spawn_start_up)
    for name in "step", "image":
        for count in 1, 2, 4, 8, 15:
            yield throughput_row(f"producers, {name}, {count}", WORKLOADS[name], Layout(count), every)


def print_verdict(results: list[Result]) -> None:
    ratios = sorted((result.ratio, result.name) for result in results if result.ratio)
    if ratios:
        print("\nWorst cells:")
        for ratio, name in ratios[:WORST_SHOWN]:
            print(f"  {ratio:5.2f}x  {name}")
        mean = statistics.geometric_mean(ratio for ratio, _ in ratios)
        losses = sum(ratio < 1 for ratio, _ in ratios)
        print(f"Geometric mean: {mean:.2f}x the fastest peer; behind in {losses} of {len(ratios)} cells.")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    cli.add_options(parser)
    results = cli.run(parser, parser.parse_args(), list(rows()), SECONDS)
    print_verdict(results)
    return cli.exit_status(results)


if __name__ == "__main__":
    sys.exit(main())
