"""The pickler for objects that the codec does not know. Their arrays and tensors stay out of the pickle."""

import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

# An out-of-band buffer: loading puts the next of `buffers` in its place, and those are our arrays.
PLACEHOLDER = pickle.PickleBuffer(bytearray())


def itself(value: Any) -> Any:
    return value


class Values:
    """Stands for a copy of a plain tensor's values, even if the tensor is shared."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor


def _is_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not PLACEHOLDER


def reduce_other_dtype(array: NDArray[Any]) -> Any:
    """numpy's own reduction, with the data as a plain array wherever that gives the same result."""
    if array.dtype.kind in "mM" and array.dtype.isnative and array.flags.forc:
        return np.ndarray.view, (array.view(np.int64), array.dtype)
    reduction: Any = array.__reduce_ex__(5)
    rebuild, (data, *arguments), *state = reduction
    if isinstance(data, pickle.PickleBuffer):
        data = np.frombuffer(data.raw(), np.uint8)
    return rebuild, (data, *arguments), *state


class Pickler(pickle.Pickler):
    def __init__(self, write: Callable[[bytes], None], reducer_override: Callable[[Any], Any]) -> None:
        vars(self).update(reducer_override=reducer_override)
        super().__init__(SimpleNamespace(write=write), 5, buffer_callback=_is_in_band)
