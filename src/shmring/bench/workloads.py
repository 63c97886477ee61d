"""The messages that are sent, and how a consumer reads and checks them."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Workload:
    build: Callable[[], list[Any]]  # the messages, which producers send in rotation
    depth: int  # how many a queue may hold; 0 for no limit
    large_arrays: Callable[[Any], Iterable[Array]] | None = None  # the parts that the consumer reads in full
    identify: Callable[[Any], object] | None = None  # in place of `fingerprint`, for other kinds of value
    # For a producer that computes the one array of each message: `compute(None)`, or `compute(out)` in place.
    computation: Callable[[], Callable[[Array | None], Array]] | None = None


class WrongData(Exception):
    def __init__(self) -> None:
        super().__init__("what arrived is not what was sent")


def filled(shape: int | tuple[int, ...], dtype: DTypeLike, seed: int = 0) -> Array:
    """An array of arbitrary values, quick to make at any size."""
    array = np.empty(shape, dtype)
    flat = array.reshape(-1)
    pattern = np.random.default_rng(seed).integers(1, 100, min(flat.size, 65_521)).astype(dtype)
    for offset in range(0, flat.size, pattern.size):
        flat[offset : offset + pattern.size] = pattern[: flat.size - offset]
    return array


def checksum(array: Any) -> int:
    """Read every byte of an array or tensor, at memory speed."""
    if type(array) is not np.ndarray:
        array = array.numpy()
    try:
        words = np.frombuffer(array, np.uint64)
    except ValueError:  # not C-contiguous, or not a whole number of words
        data = array.ravel("K").view(np.uint8)
        whole = data.size - data.size % 8
        return checksum(data[:whole]) + int(data[whole:].sum())
    return int(np.add.reduce(words))


def fingerprint(message: Any) -> object:
    """A hashable value that is equal for equal messages. A tensor counts as its array."""
    if hasattr(message, "numpy"):
        message = message.numpy()
    if isinstance(message, np.ndarray):
        return message.shape, message.dtype.str, checksum(message)
    return tuple(map(fingerprint, parts)) if (parts := _parts(message)) else message


def payload_bytes(message: Any) -> int:
    if isinstance(message, np.ndarray):
        return message.nbytes
    if isinstance(message, bytes | str):
        return len(message)
    return sum(map(payload_bytes, fields(message))) if _parts(message) else 8


def fields(message: Any) -> Iterable[Any]:
    """The values in a dict, dataclass or sequence."""
    if dataclasses.is_dataclass(message):
        return [getattr(message, field.name) for field in dataclasses.fields(message)]
    values: Iterable[Any] = message.values() if isinstance(message, dict) else message
    return values


def _parts(message: Any) -> list[Any]:
    if isinstance(message, dict):
        return list(message.items())
    is_container = isinstance(message, tuple | list) or dataclasses.is_dataclass(message)
    return list(fields(message)) if is_container else []


def map_arrays(convert: Callable[[Array], object], message: Any) -> Any:
    """Convert the arrays in a flat dict or tuple."""
    if type(message) is dict:
        return {key: convert(value) if type(value) is np.ndarray else value for key, value in message.items()}
    return tuple([convert(value) if type(value) is np.ndarray else value for value in message])


def first_field(message: Any) -> Any:
    return message[:1]


def array_workload(shape: tuple[int, ...], dtype: DTypeLike) -> Workload:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    limits = (4 << 10, 1024), (64 << 10, 64), (4 << 20, 8), (64 << 20, 4)
    depth = next((depth for limit, depth in limits if size < limit), 2)
    # Read at every size, however small: a threshold would show as a cliff in a sweep.
    return Workload(lambda: [(filled(shape, dtype),)], depth, first_field)


def tokens(shape: tuple[int, ...], seed: int = 0) -> dict[str, Array]:
    keys = "input_ids", "attention_mask", "labels"
    return {key: filled(shape, np.int64, 3 * seed + index) for index, key in enumerate(keys)}


def _step() -> dict[str, object]:
    return {"obs": filled(17, np.float32), "action": filled(6, np.float32), "reward": 0.5, "done": False}


PING = bytes(range(64))

WORKLOADS = {
    "bytes": Workload(lambda: [PING], 1024),
    "tuple": Workload(lambda: [(123_456, 0.5, "a short label")], 1024),
    "step": Workload(lambda: [_step()], 1024),
    "frame": Workload(lambda: [(filled((4, 84, 84), np.uint8), 7)], 64, first_field),
    "tokens": Workload(lambda: [tokens((32, 512))], 8, dict.values),
    "image": Workload(lambda: [(filled((3, 224, 224), np.float32), 7)], 8, first_field),
    "batch": Workload(
        lambda: [(filled((64, 3, 224, 224), np.float32), filled(64, np.int64))], 4, first_field
    ),
}


def _computed(make: Callable[[], Callable[[Array | None], Array]], depth: int) -> Workload:
    return Workload(lambda: [(make()(None),)], depth, first_field, computation=make)


def _converting(shape: tuple[int, ...]) -> Callable[[Array | None], Array]:
    pixels = filled(shape, np.uint8)

    def convert(out: Array | None) -> Array:
        if out is None:
            return pixels.astype(np.float32)
        out[...] = pixels
        return out

    return convert


def _inverting() -> Callable[[Array | None], Array]:
    frame = filled((1080, 1920, 3), np.uint8)
    return lambda out: np.invert(frame, out=out)


def _stacking() -> Callable[[Array | None], Array]:
    rows = [filled((3, 224, 224), np.float32, seed) for seed in range(64)]
    return lambda out: np.stack(rows, out=out)


COMPUTED = {
    "astype 600 KB": _computed(lambda: _converting((3, 224, 224)), 8),
    "invert 6 MB": _computed(_inverting, 4),
    "astype 39 MB": _computed(lambda: _converting((64, 3, 224, 224)), 4),
    "stack 39 MB": _computed(_stacking, 4),
}
