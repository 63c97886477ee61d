"""Pipes, waiting on many, and libraries that take a context, beside multiprocessing's own."""

import importlib
import itertools
import multiprocessing.connection
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from . import LABEL, LIBRARY
from .channels import Channel, Get, Put
from .contest import Contender, Row
from .isolation import Figures, start
from .queue_suite import throughput_row
from .timing import WARM_UP_SHARE, call_times, chunks, steady_rate
from .transfer import Layout
from .waiting_suite import cpu_clocks
from .workloads import PING, WORKLOADS, WrongData, checksum, filled

CHANNELS = 16
PAUSE = 0.001  # seconds between the messages that a waiter is timed on


def _context(library: str) -> Any:
    return importlib.import_module(library).get_context("fork")


def _wait_of(library: str) -> Any:
    return multiprocessing.connection.wait if library != LIBRARY else importlib.import_module(library).wait


class _Piped(Channel):
    def create(self, library: Any) -> Any:
        return library.Pipe(duplex=False)

    def putter(self) -> Put:
        send: Put = self.queue[1].send
        return send

    def getter(self, consumer: int) -> Get:
        receive: Get = self.queue[0].recv
        return receive

    def fill(self, put: Put, count: int) -> None:
        """Left to the warm-up: a pipe has its own bound."""


class _Simple(Channel):
    def create(self, library: Any) -> Any:
        return library.SimpleQueue()


def _both(base: type[Channel]) -> list[type[Channel]]:
    names = (LABEL, LIBRARY), ("multiprocessing", "multiprocessing")
    return [type(name, (base,), {"name": name, "modules": (module,)}) for name, module in names]


def _served(library: str, answer: Callable[[Any], None]) -> Any:
    """One end of a pipe, whose other end another process answers."""
    ours, theirs = _context(library).Pipe()

    def serve() -> None:
        while True:
            answer(theirs)

    start(serve)
    return ours


def _echo(end: Any) -> None:
    end.send(end.recv())


def _expect(expected: object, got: object) -> None:
    if got != expected:
        raise WrongData


def _round_trip(library: str, seconds: float) -> Figures:
    end = _served(library, _echo)
    return call_times(lambda: end.send(PING) or end.recv(), partial(_expect, PING), seconds)


def _bytes_round_trip(library: str, seconds: float) -> Figures:
    end = _served(library, lambda end: end.send_bytes(end.recv_bytes()))
    return call_times(lambda: end.send_bytes(PING) or end.recv_bytes(), partial(_expect, PING), seconds)


def _large_round_trip(library: str, seconds: float) -> Figures:
    end, array = _served(library, _echo), filled(4 << 20, np.uint8)
    return call_times(
        lambda: checksum(end.send(array) or end.recv()), partial(_expect, checksum(array)), seconds
    )


def _waited_round_trip(library: str, seconds: float, wait: Any = None) -> Figures:
    """Each request goes to the next of the workers."""
    ends = [_served(library, _echo) for _ in range(CHANNELS)]
    wait, turns = wait or _wait_of(library), itertools.cycle(ends)

    def trip() -> object:
        next(turns).send(PING)
        return wait(ends)[0].recv()

    return call_times(trip, partial(_expect, PING), seconds)


def _wake_up(library: str, seconds: float) -> Figures:
    """From just before a send until the waiter has the message, and both processes' time for each message."""
    readers, writers = zip(*(_context(library).Pipe(False) for _ in range(CHANNELS)), strict=True)

    def send() -> None:
        for writer in itertools.cycle(writers):
            time.sleep(PAUSE)
            writer.send(time.perf_counter())

    start(send)
    wait, clocks = _wait_of(library), cpu_clocks()
    for duration in seconds * WARM_UP_SHARE, seconds:
        delays: list[float] = []
        before, deadline = sum(map(time.clock_gettime, clocks)), time.monotonic() + duration
        while not delays or time.monotonic() < deadline:
            delays += [-reader.recv() + time.perf_counter() for reader in wait(readers)]
    cpu = (sum(map(time.clock_gettime, clocks)) - before) / len(delays)
    return {"us p50": float(np.median(delays)) * 1e6, "us of CPU": cpu * 1e6}


def _reply_address(library: str, seconds: float) -> Figures:
    """Each request brings a new pipe for its reply."""
    context, requests = _context(library), _served(library, lambda end: end.recv().send(PING))

    def ask() -> object:
        reader, writer = context.Pipe(False)
        requests.send(writer)
        return reader.recv()

    return call_times(ask, partial(_expect, PING), seconds)


def _creation(library: str, seconds: float) -> Figures:
    pipe = _context(library).Pipe
    return call_times(lambda: len(pipe()), partial(_expect, 2), seconds)


def _rate(step: Callable[[], object], seconds: float) -> Figures:
    return {"calls/s": steady_rate(chunks(lambda count: [step() for _ in range(count)]), seconds, 4)}


def _cart_pole(library: str, seconds: float, count: int) -> Figures:
    with mock.patch("multiprocessing.get_context", importlib.import_module(library).get_context):
        make = importlib.import_module("gymnasium").make_vec
        environment = make("CartPole-v1", count, "async", vector_kwargs={"context": "fork"})
    environment.reset(seed=0)
    return _rate(partial(environment.step, np.zeros(count, np.int64)), seconds)


def _executor(library: str, seconds: float, size: int) -> Figures:
    executor = ProcessPoolExecutor(2, _context(library))
    return _rate(lambda: checksum(executor.submit(np.ones, size, np.uint8).result()), seconds)


def rows() -> Iterator[Row]:
    def row(name: str, job: Callable[..., Figures], *needs: str, ours: Any = None, **options: object) -> Row:
        return Row(
            name,
            [
                Contender(LABEL, (LIBRARY, *needs), partial(ours or job, LIBRARY, **options)),
                Contender("multiprocessing", needs, partial(job, "multiprocessing", **options)),
            ],
        )

    yield row("round trip, 64 B", _round_trip)
    yield row("round trip, send_bytes", _bytes_round_trip)
    yield row("round trip, 4 MB", _large_round_trip)
    for workload in "tuple", "step", "image":
        yield throughput_row(f"one way, {workload}", WORKLOADS[workload], Layout(), _both(_Piped))
    yield throughput_row("SimpleQueue, step", WORKLOADS["step"], Layout(), _both(_Simple))
    yield row("wait, wake-up", _wake_up)
    yield row("wait, round trip", _waited_round_trip)
    by_fileno = partial(_waited_round_trip, wait=multiprocessing.connection.wait)
    yield row("wait, by fileno", _waited_round_trip, ours=by_fileno)
    yield row("a new pipe", _creation)
    yield row("a new pipe in each request", _reply_address)
    for count in 2, 4, 8:
        yield row(f"CartPole, {count} workers", _cart_pole, "gymnasium", count=count)
    for label, size in ("8 B", 8), ("4 MB", 4 << 20):
        yield row(f"standard executor, {label}", _executor, size=size)
