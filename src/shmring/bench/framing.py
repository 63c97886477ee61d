"""Pickle 5 for the peers that carry only bytes, in whichever form is cheapest for the traffic."""

import functools
import pickle
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .channels import Get, Put, Traffic

ALIGNMENT = 64


def split(message: object) -> list[Any]:
    """The pickle, then its arrays' memory, uncopied."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(message, 5, buffer_callback=buffers.append)
    return [head, *[buffer.raw() for buffer in buffers]]


def unsplit(parts: Sequence[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def frame(message: object) -> list[Any]:
    """Pieces to be laid end to end: the number of parts, their sizes, and each part, aligned."""
    parts = split(message)
    pieces = [struct.pack(f"{len(parts) + 1}Q", len(parts), *map(len, parts))]
    for part in parts:
        pieces += bytes(-len(pieces[-1]) % ALIGNMENT), part
    return pieces


def unframe(data: Any) -> Any:
    """The message, with its arrays as views of `data`."""
    view = memoryview(data)
    (count,) = struct.unpack_from("Q", view)
    offset, parts = 8 * (count + 1), []
    for size in struct.unpack_from(f"{count}Q", view, 8):
        offset += -offset % ALIGNMENT
        parts.append(view[offset : offset + size])
        offset += size
    return unsplit(parts)


class Codec:
    """Bytes go as they are, large arrays out of band, and everything else as a plain pickle."""

    def __init__(self, traffic: Traffic) -> None:
        self.raw = type(traffic.messages[0]) is bytes
        self.dumps: Callable[[Any], bytes] = functools.partial(pickle.dumps, protocol=5)
        self.loads: Callable[[Any], Any] = pickle.loads
        if self.raw:
            self.dumps = self.loads = bytes
        elif traffic.large:
            self.dumps, self.loads = lambda message: b"".join(frame(message)), unframe
        self.sizes = {
            sum(map(len, frame(message))) if traffic.large else len(self.dumps(message))
            for message in traffic.messages
        }
        self.largest = max(self.sizes)
        # A spare message's worth, as a ring cannot be filled to the last byte.
        self.ring_bytes = (self.largest + 16) * (traffic.slots + 1)

    def encoding(self, put: Put) -> Put:
        dumps = self.dumps
        return put if self.raw else lambda message: put(dumps(message))

    def decoding(self, get: Get) -> Get:
        loads = self.loads
        return get if self.raw else lambda: loads(get())
