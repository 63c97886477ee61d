"""The other queues, each with the fastest settings that we found for it."""

import ctypes
import functools
import importlib
import os
import pickle
import tempfile
from typing import Any, ClassVar

from .channels import AsTensors, Channel, Get, Put, Read, Traffic
from .framing import ALIGNMENT, Codec, frame, split, unsplit
from .isolation import unique_name


class Standard(Channel):
    name = "mp.Queue"
    modules = ("multiprocessing",)

    def create(self, multiprocessing: Any) -> Any:
        return multiprocessing.get_context(self.traffic.start_method).Queue(self.traffic.depth)


class Torch(AsTensors, Standard):
    name = "torch.mp"
    modules = ("torch.multiprocessing",)


class BytesChannel(Channel):
    """A queue that is handed bytes."""

    def __init__(self, traffic: Traffic) -> None:
        self.codec = Codec(traffic)
        super().__init__(traffic)


class FasterFifo(BytesChannel):
    name = "faster-fifo"
    modules = ("faster_fifo",)
    lends = True  # arrays are views of its receive buffer

    def create(self, faster_fifo: Any) -> Any:
        codec = self.codec
        return faster_fifo.Queue(codec.ring_bytes, self.traffic.slots, loads=codec.loads, dumps=codec.dumps)


class HyperQ(BytesChannel):
    name = "hyperq"
    modules = ("hyperq",)

    def create(self, hyperq: Any) -> Any:
        # It pickles by itself, with an older protocol that takes a little more room.
        return hyperq.HyperQ(self.codec.ring_bytes + 64 * self.traffic.slots, name=unique_name())


class BytesHyperQ(BytesChannel):
    name = "hyperq-bytes"
    modules = ("hyperq",)

    def create(self, hyperq: Any) -> Any:
        return hyperq.BytesHyperQ(self.codec.ring_bytes, name=unique_name())

    def putter(self) -> Put:
        return self.codec.encoding(self.queue.put)

    def getter(self, consumer: int) -> Get:
        return self.codec.decoding(self.queue.get)


class ZeroQ(BytesChannel):
    """Polled, because its blocking calls sleep for a millisecond at a time."""

    name = "zeroq"
    modules = ("zeroq",)

    def create(self, zeroq: Any) -> Any:
        self.full, self.empty = zeroq.Full, zeroq.Empty
        power_of_two = max(2, 1 << (self.traffic.slots - 1).bit_length())
        return zeroq.Queue(unique_name(), element_size=self.codec.largest, capacity=power_of_two)

    def putter(self) -> Put:
        put_nowait, dumps, size, full = self.queue.put_nowait, self.codec.dumps, self.codec.largest, self.full

        def put(message: object) -> Any:
            data = dumps(message).ljust(size)  # slots have one size
            while True:
                try:
                    return put_nowait(data)
                except full:
                    os.sched_yield()

        return put

    def getter(self, consumer: int) -> Get:
        get_nowait, loads, empty = self.queue.get_nowait, self.codec.loads, self.empty

        def get() -> Any:
            while True:
                try:
                    return loads(get_nowait())
                except empty:
                    os.sched_yield()

        return get


class DejaQ(Channel):
    """Read in place through its callback, which saves a deep copy."""

    name = "dejaq"
    modules = ("dejaq",)
    lends = True

    def create(self, dejaq: Any) -> Any:
        largest = max(sum(map(len, frame(message))) for message in self.traffic.messages)
        return dejaq.DejaQueue(largest * (self.traffic.slots + 1), name=unique_name())

    def getter(self, consumer: int) -> Get:
        return functools.partial(self.queue.get, callback=lambda message: message)

    def consume(self, get: Get, count: int, read: Read | None) -> None:
        super().consume(functools.partial(get, callback=read) if read else get, count, None)


class ZeroMQ(BytesChannel):
    """PUSH to PULL over Unix sockets, with each large array as a frame that pyzmq does not copy."""

    name = "pyzmq"
    modules: ClassVar[tuple[str, ...]] = ("zmq",)

    def create(self, zmq: Any) -> Any:
        self.context_type = zmq.Context
        self.address = f"ipc://{tempfile.gettempdir()}/{unique_name()}"

    def open(self, kind: str) -> Any:
        socket = self.context_type().socket(getattr(importlib.import_module("zmq"), kind))
        socket.hwm = self.traffic.slots
        return socket

    def putter(self) -> Put:
        socket = self.open("PUSH")
        socket.reconnect_ivl = 1  # milliseconds; the consumer may not have bound yet
        for consumer in range(self.traffic.consumers):
            socket.connect(f"{self.address}-{consumer}")
        if self.traffic.large:
            return lambda message: socket.send_multipart(split(message), copy=False)
        return self.codec.encoding(socket.send)

    def getter(self, consumer: int) -> Get:
        socket = self.open("PULL")
        socket.bind(f"{self.address}-{consumer}")
        return self.receiver(socket)

    def receiver(self, socket: Any) -> Get:
        if self.traffic.large:
            return lambda: unsplit(socket.recv_multipart(copy=False))
        return self.codec.decoding(socket.recv)


class AsyncZeroMQ(ZeroMQ):
    name = "pyzmq asyncio"
    modules = ("zmq.asyncio",)

    def receiver(self, socket: Any) -> Get:
        async def get_large() -> Any:
            return unsplit(await socket.recv_multipart(copy=False))

        async def get_small() -> Any:
            return pickle.loads(await socket.recv())

        return get_large if self.traffic.large else get_small


class Iceoryx(BytesChannel):
    """Polled publish-subscribe without overflow. Arrays are copied once, into the loan, and read in place."""

    name = "iceoryx2"
    modules = ("iceoryx2",)
    lends = True

    def create(self, iceoryx2: Any) -> Any:
        self.iceoryx2 = iceoryx2
        self.config = iceoryx2.config.default()
        self.config.global_cfg.root_path = iceoryx2.Path.new(tempfile.gettempdir())
        self.config.global_cfg.prefix = iceoryx2.FileName.new(unique_name())
        self.node = iceoryx2.NodeBuilder.new().config(self.config).create(iceoryx2.ServiceType.Ipc)
        return (
            self.node.service_builder(iceoryx2.ServiceName.new("bench"))
            .publish_subscribe(iceoryx2.Slice[ctypes.c_uint8])
            .payload_alignment(iceoryx2.Alignment.new(ALIGNMENT))
            .enable_safe_overflow(False)
            .max_publishers(self.traffic.producers)
            .max_subscribers(1)
            .subscriber_max_buffer_size(self.traffic.slots)
            .subscriber_max_borrowed_samples(1)
            .create()
        )

    def loaner(self) -> Any:
        builder = self.queue.publisher_builder().initial_max_slice_len(self.codec.largest)
        return builder.max_loaned_samples(1).create().loan_slice_uninit

    def putter(self) -> Put:
        loan, dumps, large, memory = self.loaner(), self.codec.dumps, self.traffic.large, address_space()

        def put(message: object) -> None:
            pieces = frame(message) if large else (dumps(message),)
            sample = loan(sum(map(len, pieces)))
            address = sample.payload_ptr
            for piece in pieces:
                end = address + len(piece)
                memory[address:end] = piece
                address = end
            sample.assume_init().send()

        return put

    def receiver(self) -> Get:
        """Its call waits for the next sample, and releases the one before."""
        receive, sample = self.queue.subscriber_builder().create().receive, None

        def next_sample() -> Any:
            nonlocal sample
            if sample is not None:
                sample.delete()
            while (sample := receive()) is None:
                os.sched_yield()
            return sample

        return next_sample

    def getter(self, consumer: int) -> Get:
        receive, memory, loads, size = self.receiver(), address_space(), self.codec.loads, self.codec.largest

        def get() -> Any:
            address = receive().payload_ptr
            return loads(memory[address : address + size])  # pickles and frames know where they end

        return get


def address_space() -> memoryview:
    """Slicing this is several times quicker than making a ctypes view of each payload."""
    return memoryview((ctypes.c_char * (1 << 56)).from_address(0)).cast("B")


PEERS: list[type[Channel]] = [Standard, FasterFifo, HyperQ, BytesHyperQ, ZeroQ, DejaQ, ZeroMQ, Iceoryx, Torch]
