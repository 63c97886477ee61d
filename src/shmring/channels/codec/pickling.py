"""The rules for objects that the codec does not know: they are pickled, with their arrays kept out of it."""

import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import is_plain_array
from . import tensors

# An out-of-band buffer: loading puts the next of `buffers` in its place, and those are our arrays.
_PLACEHOLDER = pickle.PickleBuffer(bytearray())
_HOOKS = {
    *("__new__", "__getattr__", "__getattribute__", "__reduce__", "__reduce_ex__"),
    *("__getstate__", "__setstate__", "__getnewargs__", "__getnewargs_ex__"),
}


def _itself(array: Any) -> Any:
    return array


def _is_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not _PLACEHOLDER


def _reduce_other_dtype(array: NDArray[Any]) -> Any:
    """numpy's own reduction, with the data as a plain array wherever that gives the same result."""
    if array.dtype.kind in "mM" and array.dtype.isnative and array.flags.forc:
        return np.ndarray.view, (array.view(np.int64), array.dtype)
    reduction: Any = array.__reduce_ex__(5)
    rebuild, (data, *arguments), *state = reduction
    if isinstance(data, pickle.PickleBuffer):
        data = np.frombuffer(data.raw(), np.uint8)
    return rebuild, (data, *arguments), *state


def reduce(obj: Any, reducer: Callable[[Any], Any] | None, arrays: list[Any]) -> Any:
    """For an array, or an object that multiprocessing has a reducer for."""
    is_torchs = getattr(reducer, "__module__", None) == "torch.multiprocessing.reductions"
    if is_plain_array(obj) if reducer is None else is_torchs and tensors.describe(obj):
        arrays.append(obj)
        return _itself, (_PLACEHOLDER,)
    if reducer is None:
        return _reduce_other_dtype(obj)
    if is_torchs and str(getattr(obj, "device", "")) == "cpu":
        return tensors.reduce_by_value(obj)
    return reducer(obj)


class Pickler(pickle.Pickler):
    def __init__(self, write: Callable[[bytes], None], reducer_override: Callable[[Any], Any]) -> None:
        vars(self).update(reducer_override=reducer_override)
        super().__init__(SimpleNamespace(write=write), 5, buffer_callback=_is_in_band)


class _Plain:
    pass


def name_of_plain_class(kind: type) -> tuple[str, str] | None:
    """Module and name, if pickle would keep just an instance's `__dict__`, or just a namedtuple's items."""
    layers: list[Any] = [vars(base) for base in kind.__mro__ if base not in (object, tuple)]
    if issubclass(kind, tuple):
        # The last is the generated class, whose __new__ and __getnewargs__ only pass the items on.
        is_plain = bool(layers) and "_fields" in layers[-1] and not kind.__dictoffset__
        if is_plain:
            layers[-1] = {name: None for name in layers[-1] if name not in ("__new__", "__getnewargs__")}
    else:
        is_plain = (kind.__basicsize__, kind.__itemsize__) == (
            _Plain.__basicsize__,
            0,
        ) and kind.__dictoffset__ != 0
    if not is_plain or any(_HOOKS & layer.keys() or layer.get("__slots__") for layer in layers):
        return None
    return (kind.__module__, kind.__qualname__) if type(kind.__module__) is str else None
