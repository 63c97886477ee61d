"""The queue's calls beyond multiprocessing's, each beside its nearest rival or our own plain calls."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import LIBRARY
from .channels import AsTensors, Awaited, Batched, Channel, Get, Ours, Put, Read, Traffic
from .contest import Row
from .isolation import Figures, unique_name
from .peers import AsyncZeroMQ, FasterFifo, Iceoryx, Torch
from .queue_suite import channel_row, throughput_row
from .timing import call_times
from .transfer import Layout, hand_over
from .workloads import PING, WORKLOADS, array_workload


class Plain(Ours):
    name = "our plain put and get"


class OursBatched(Batched, Ours):
    def getter(self, consumer: int) -> Get:
        get_many: Get = self.queue.get_many
        return get_many


class FasterFifoBatched(Batched, FasterFifo):
    def getter(self, consumer: int) -> Get:
        get_many = self.queue.get_many
        return lambda count: get_many(max_messages_to_get=count)


class OursAwaited(Awaited, Ours):
    def putter(self) -> Put:
        aput: Put = self.queue.aput
        return aput

    def getter(self, consumer: int) -> Get:
        aget: Get = self.queue.aget
        return aget


class ZeroMQAwaited(Awaited, AsyncZeroMQ):
    pass


class OursTensors(AsTensors, Ours):
    modules = (LIBRARY, "torch")


class Named(Ours):
    def create(self, library: Any, *_: Any) -> Any:
        name = unique_name()
        self.created = library.Queue(self.traffic.depth, name=name)
        return library.Queue.attach(name)


class Iterated(Ours):
    def consume(self, get: Get, count: int, read: Read | None) -> None:
        for message in itertools.islice(self.queue, count):
            if read:
                read(message)


# The next two send memory that they have not filled: only the hand-over is timed.
class Emplaced(Ours):
    def putter(self) -> Put:
        emplace, size = self.queue.emplace, self.traffic.messages[0][0].size
        return lambda _: emplace(lambda empty: empty(size, np.uint8))


class Loaned(Iceoryx):
    def putter(self) -> Put:
        loan, size = self.loaner(), self.traffic.messages[0][0].size
        return lambda _: loan(size).assume_init().send()

    def getter(self, consumer: int) -> Get:
        self.codec.loads = len  # there is no pickle to load
        return super().getter(consumer)


def _hand_over(kind: type[Channel], size: int, seconds: float) -> Figures:
    replies = Ours if kind is Emplaced else Iceoryx
    return hand_over(kind, replies, array_workload((size,), np.uint8), seconds)


def _stats_call(kind: type[Channel], seconds: float) -> Figures:
    queue = kind(Traffic([PING], depth=0)).queue
    for message in WORKLOADS["image"].build() * 8:
        queue.put(message)
    return call_times(queue.stats, lambda _: None, seconds)


def rows() -> Iterator[Row]:
    def duel(feature: str, workload: str, *kinds: type[Channel]) -> Row:
        return throughput_row(f"{feature}, {workload}", WORKLOADS[workload], Layout(), kinds)

    yield duel("put_many, vs faster-fifo", "tuple", OursBatched, FasterFifoBatched)
    yield duel("put_many, vs single calls", "tuple", OursBatched, Plain)
    for label, size in ("1 KB", 1 << 10), ("1 MB", 1 << 20), ("64 MB", 64 << 20):
        yield channel_row(f"emplace, {label}", [Emplaced, Loaned], _hand_over, size)
    for workload in "tuple", "image":
        yield duel("asyncio", workload, OursAwaited, ZeroMQAwaited)
    for workload in "step", "tokens", "image", "batch":
        yield duel("tensors", workload, OursTensors, Torch)
    for workload in "tuple", "image":
        yield duel("named", workload, Named, Plain)
    yield duel("iteration", "tuple", Iterated, Plain)
    yield channel_row("stats", [Ours], _stats_call)
