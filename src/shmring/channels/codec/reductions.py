"""Reductions that give what a value's own would, but leave its large data in arrays that travel in blocks."""

import functools
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PICKLING_HOOKS = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"
# The unpickling hooks of these packages only wrap the arrays that they are given.
_READ_ONLY_PACKAGES = {
    "PIL",
    "builtins",
    "collections",
    "copyreg",
    "jax",
    "numpy",
    "pandas",
    "polars",
    "pyarrow",
    "scipy",
    "torch",
    "types",
}
_CHANNELS = __name__.rsplit(".", 2)[0]


def may_write(hook: object) -> bool:
    """Whether a function or class might change an array while a message is rebuilt."""
    module = getattr(hook, "__module__", None)  # a built-in method has none
    return isinstance(module, str) and not (
        module.partition(".")[0] in _READ_ONLY_PACKAGES or module.startswith(f"{_CHANNELS}.")
    )


def may_refill(obj: object) -> bool:
    """Whether reducing it might change an array."""
    return type(obj) is not functools.partial and may_write(type(obj))


def itself(value: Any) -> Any:
    return value


def _bytes_of(array: NDArray[Any]) -> NDArray[Any]:
    """In Fortran order if it lies so, and otherwise in C order, as pickle has it."""
    return array.ravel("A").view(np.uint8)


def reduce_other_dtype(array: NDArray[Any]) -> Any:
    """numpy's own reduction, with the data as a plain array wherever that gives the same result."""
    if array.dtype.kind in "mM" and array.dtype.isnative and array.flags.forc:
        return np.ndarray.view, (array.view(np.int64), array.dtype)
    reduction: Any = array.__reduce_ex__(5)
    rebuild, (data, *arguments), *state = reduction
    if isinstance(data, pickle.PickleBuffer):
        data = np.frombuffer(data.raw(), np.uint8)
    return rebuild, (data, *arguments), *state


def _pickles_like(kind: type, base: type) -> bool:
    return all(getattr(kind, hook, None) is getattr(base, hook, None) for hook in _PICKLING_HOOKS)


def _rebuild_array(kind: Any, shape: tuple[int, ...], dtype: Any, order: Any, data: NDArray[Any]) -> Any:
    return np.ndarray.__new__(kind, shape, dtype, data, order=order)


def _rebuild_masked(kind: Any, data: NDArray[Any], mask: NDArray[Any], fill_value: Any) -> Any:
    array = kind.__new__(kind, data, mask=mask, dtype=data.dtype)
    array.fill_value = fill_value
    return array


def reduce_array_subclass(array: Any) -> Any:
    """Returns NotImplemented unless the class leaves pickling to numpy."""
    kind, plain = type(array), np.ndarray.view(array, np.ndarray)
    dtype, order = array.dtype, "F" if plain.flags.fnc else "C"
    if dtype.hasobject or not dtype.isnative or dtype.kind == "T" or not plain.nbytes:
        return NotImplemented
    if _pickles_like(kind, np.ndarray):
        sent_dtype = dtype.str if dtype.isbuiltin == 1 else dtype  # a string is quicker to send
        return _rebuild_array, (kind, plain.shape, sent_dtype, order, _bytes_of(plain))
    masked = sys.modules.get("numpy.ma")
    if (
        masked
        and _pickles_like(kind, masked.MaskedArray)
        and array._baseclass is np.ndarray
        and not dtype.names
    ):
        parts = (np.asarray(part, order=order).view() for part in (plain, masked.getmaskarray(array)))  # type: ignore[call-overload]
        fill_value = array._fill_value
        return _rebuild_masked, (kind, *parts, None if fill_value is None else fill_value.copy())
    return NotImplemented


def reduce_tensor_subclass(tensor: Any) -> Any:
    """For a subclass or a tensor with attributes, of which torch would send the whole storage."""
    torch, kind = sys.modules["torch"], type(tensor)
    base = torch.Tensor
    if kind.__reduce_ex__ is not base.__reduce_ex__ or kind.__torch_dispatch__ is not base.__torch_dispatch__:
        return NotImplemented
    with torch._C.DisableTorchFunctionSubclass():
        if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
            return NotImplemented
        plain = base.detach(tensor).requires_grad_(tensor.requires_grad)
    return torch._tensor._rebuild_from_type_v2, (itself, kind, (plain,), torch._utils._get_obj_state(tensor))


def reduce_path(path: Any) -> Any:
    """Before Python 3.12, a path is rebuilt from its parts, which takes twice as long."""
    return type(path), (str(path),)


def reduce_jax_array(array: Any) -> Any:
    """Its own reduction goes through `bytes`."""
    if array.weak_type or array.dtype.isbuiltin != 1:
        return NotImplemented
    return _on_jax_device, (np.asarray(array).view(),)


def _on_jax_device(values: NDArray[Any]) -> Any:
    return import_module("jax").device_put(values)


def as_buffer(data: NDArray[Any], is_read_only: bool) -> memoryview:
    return data.data.toreadonly() if is_read_only else data.data


def reduce_buffer(buffer: pickle.PickleBuffer) -> Any:
    """A large buffer that a reducer offers goes out of band (PEP 574), and arrives as a memoryview."""
    raw = buffer.raw()
    return as_buffer, (np.frombuffer(raw, np.uint8), raw.readonly)


# By the module and the name of the class.
REDUCERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("pathlib", "PosixPath"): reduce_path,
    ("pathlib", "PurePosixPath"): reduce_path,
    ("jaxlib._jax", "ArrayImpl"): reduce_jax_array,
}
