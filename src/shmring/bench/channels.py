"""One interface over every queue, and our own queue behind it."""

import asyncio
import importlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from . import LABEL, LIBRARY
from .workloads import map_arrays

Put = Callable[[Any], Any]
Get = Callable[..., Any]
Read = Callable[[Any], object]


@dataclass(frozen=True)
class Traffic:
    """What a channel is about to carry, so that it can size itself."""

    messages: list[Any]
    depth: int
    large: bool = False  # whether the arrays are worth sending outside the pickle
    producers: int = 1
    consumers: int = 1
    start_method: str = "fork"
    compute: Callable[[Any], Any] | None = None  # see Workload.computation

    @property
    def slots(self) -> int:
        """The depth, for a queue that cannot be unbounded."""
        return self.depth or 8192


class Channel:
    """Made before the fork. Each producer then calls `putter` once, and each consumer `getter`."""

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]
    lends: ClassVar[bool] = False  # whether received arrays are overwritten by later messages

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.queue = self.create(*map(importlib.import_module, self.modules))

    create: Callable[..., Any]  # given the imported modules

    def putter(self) -> Put:
        put: Put = self.queue.put
        return put

    def getter(self, consumer: int) -> Get:
        get: Get = self.queue.get
        return get

    def fill(self, put: Put, count: int) -> None:
        for message in itertools.islice(itertools.cycle(self.traffic.messages), count):
            put(message)

    def produce(self, put: Put) -> None:
        for message in itertools.cycle(self.traffic.messages):
            put(message)

    def consume(self, get: Get, count: int, read: Read | None) -> None:
        if read:
            for _ in itertools.repeat(None, count):
                read(get())
        else:
            for _ in itertools.repeat(None, count):
                get()


class Ours(Channel):
    name = LABEL
    modules: ClassVar[tuple[str, ...]] = (LIBRARY,)

    def create(self, library: Any, *_: Any) -> Any:
        return library.Queue(self.traffic.depth)


class AsTensors(Channel):
    """Mixin that sends each array as a tensor."""

    def putter(self) -> Put:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)  # as in a loader's worker: a threaded copy fights the consumer for cores
        # New tensors each time: torch copies one only the first time that it is sent, and then aliases it.
        put, wrap = super().putter(), torch.from_numpy
        return lambda message: put(map_arrays(wrap, message))


class Awaited(Channel):
    """Mixin for a put and a get that are awaited."""

    loop: asyncio.AbstractEventLoop | None = None

    def fill(self, put: Put, count: int) -> None:
        """Left to the warm-up: a socket stays with the first loop that uses it."""

    def produce(self, put: Put) -> None:
        async def produce() -> None:
            for message in itertools.cycle(self.traffic.messages):
                await put(message)

        asyncio.run(produce())

    def consume(self, get: Get, count: int, read: Read | None) -> None:
        async def consume() -> None:
            for _ in itertools.repeat(None, count):
                message = await get()
                if read:
                    read(message)

        self.loop = self.loop or asyncio.new_event_loop()
        self.loop.run_until_complete(consume())


class Batched(Channel):
    """Mixin that moves a hundred messages in a call. Its get is given the most that it may return."""

    def produce(self, put: Put) -> None:
        put_many, batch = self.queue.put_many, self.traffic.messages * 100
        while True:
            put_many(batch)

    def consume(self, get: Get, count: int, read: Read | None) -> None:
        while count:
            messages = get(min(count, 100))
            count -= len(messages)
            if read:
                for message in messages:
                    read(message)
