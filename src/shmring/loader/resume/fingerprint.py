"""Numbers that are equal for equal values in any process, to tell whether a replay gave the same data.

`hash` and pickles differ between processes, and keys need not define `==`."""

import zlib
from itertools import islice
from typing import Any

import numpy as np

from .frozen import Frozen, bytes_of, is_dense_tensor

_DEEPEST = 12
_EVERYTHING = 1 << 40


class _Walk:
    """Looks at `limit` values at most, and at as many elements of each array."""

    def __init__(self, limit: int, reduces: bool) -> None:
        self._limit, self._left, self._reduces = limit, limit, reduces

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind is dict:
            return value.items()
        if isinstance(value, np.ndarray | np.generic):
            start = np.asarray(value).flat[: self._limit]
            return value.shape, start.tolist() if value.dtype.hasobject else start.tobytes()
        if is_dense_tensor(value):
            return tuple(value.shape), bytes_of(value.reshape(-1)[: self._limit]).tobytes()
        if not self._reduces or isinstance(value, type):
            return ()
        reduction = value.__reduce_ex__(4)
        if isinstance(reduction, str):
            return (reduction,)
        # Behind the arguments and the state come iterators over a list's or a dict's items.
        return *reduction[1:3], *(list(islice(items or (), self._limit)) for items in reduction[3:5])

    def of(self, value: Any, depth: int = _DEEPEST) -> int:
        kind = type(value)
        self._left -= 1
        try:
            if kind in (bytes, bytearray):
                return zlib.crc32(value)
            if value is None or kind in (bool, int, float, complex, str):
                return zlib.crc32(ascii(value).encode())
            if kind in (set, frozenset):  # their order differs between processes
                return sum(_Walk(self._limit, self._reduces).of(item, depth - 1) for item in value) % 2**32
            result = 0
            for part in self._parts(value) if depth > 0 else ():
                if self._left <= 0:
                    break
                result = zlib.crc32(self.of(part, depth - 1).to_bytes(4, "little"), result)
            return result
        except Exception:  # it cannot be pickled, so it cannot be compared either
            return 0


def of_keys(keys: Any) -> int:
    """Asks objects for their contents as pickle would."""
    return _Walk(1 << 14, reduces=True).of(keys)


def of_batch(batch: Any) -> int:
    """Looks only at built-in containers, arrays and tensors, since it runs whether or not anyone saves."""
    return _Walk(1 << 10, reduces=False).of(batch)


def are_equal(first: Frozen | None, second: Frozen | None) -> bool:
    if first is None or second is None or first == second:
        return first == second
    return _Walk(_EVERYTHING, True).of(first.thaw()) == _Walk(_EVERYTHING, True).of(second.thaw())
