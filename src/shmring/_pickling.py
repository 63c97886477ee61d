"""The fallback for messages that the codec does not know: a pickle, with its arrays kept out of it."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _tensors
from ._core import is_plain_array

# An out-of-band buffer: loading puts the next of `buffers` in its place, and those are our arrays.
_PLACEHOLDER = pickle.PickleBuffer(bytearray())


def _itself(array: Any) -> Any:
    return array


def _is_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not _PLACEHOLDER


def _reduce_other_dtype(array: NDArray[Any]) -> Any:
    """numpy's own reduction, with the data as a plain array wherever that gives the same result."""
    if array.dtype.kind in "mM" and array.dtype.isnative and array.flags.forc:
        return np.ndarray.view, (array.view(np.int64), array.dtype)
    rebuild, (data, *arguments), *state = array.__reduce_ex__(5)
    if isinstance(data, pickle.PickleBuffer):
        data = np.frombuffer(data.raw(), np.uint8)
    return rebuild, (data, *arguments), *state


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        from multiprocessing.reduction import ForkingPickler  # slow to import

        self.reducers: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        self.arrays: list[Any] = []
        self.pieces: list[bytes] = []
        self.write = self.pieces.append
        super().__init__(self, 5, buffer_callback=_is_in_band)

    def keep_out(self, array: Any) -> Any:
        self.arrays.append(array)
        return _itself, (_PLACEHOLDER,)

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is np.ndarray:
            return self.keep_out(obj) if is_plain_array(obj) else _reduce_other_dtype(obj)
        reducer = self.reducers.get(type(obj))
        if reducer is None:
            return NotImplemented
        if getattr(reducer, "__module__", None) == "torch.multiprocessing.reductions":
            if _tensors.describe(obj):
                return self.keep_out(obj)
            if str(getattr(obj, "device", "")) == "cpu":
                return _tensors.reduce_by_value(obj)
        return reducer(obj)


_idle_picklers: list[_Pickler] = []


def dumps(message: Any) -> tuple[bytes, list[Any]]:
    """What `pickle.loads(pickled, buffers=arrays)` turns back into the message."""
    try:
        pickler = _idle_picklers.pop()
    except IndexError:
        pickler = _Pickler()
    try:
        pickler.dump(message)
        result = b"".join(pickler.pieces), pickler.arrays
    finally:
        pickler.arrays = []
        pickler.pieces.clear()
        pickler.memo = {}  # clear_memo() would keep a huge table, and wipe it after every message
    _idle_picklers.append(pickler)
    return result
