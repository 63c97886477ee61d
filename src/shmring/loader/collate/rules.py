"""The numpy loader's collation rules. Regular data never gets here: `_collate` deals with it."""

from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._collate import Collator, empty_batch
from .nests import Path, combine, fields_of, require_same, spell


def _kind(sample: Any) -> str:
    if isinstance(sample, str | bytes):
        return "str" if isinstance(sample, str) else "bytes"
    if isinstance(sample, Number | np.bool_):
        return "number"
    if isinstance(sample, Mapping):
        return "mapping"
    if type(sample) in (list, tuple):
        return "sequence"
    if hasattr(sample, "__array__") or hasattr(sample, "__array_interface__"):
        return "array"
    return type(sample).__qualname__


def _stack_numbers(column: Sequence[Any], path: Path) -> NDArray[Any]:
    batch = np.array(column)
    all_whole = all(isinstance(number, int | np.integer) for number in column)
    if batch.dtype.hasobject or (all_whole and batch.dtype.kind == "f"):
        raise TypeError(f"cannot collate {spell(path)}: no numpy dtype holds all of its numbers exactly")
    return batch


def _stack_arrays(column: Sequence[Any], path: Path) -> NDArray[Any]:
    masked = any(hasattr(sample, "filled") and np.ma.isMaskedArray(sample) for sample in column)
    arrays = column if masked else [np.asarray(sample) for sample in column]
    require_same(arrays, path, "shape", np.shape, ValueError, "sample")
    is_text = all(array.dtype.kind == arrays[0].dtype.kind in "SU" for array in arrays)
    if not is_text:
        require_same(arrays, path, "dtype", lambda array: array.dtype.newbyteorder("="), TypeError, "sample")
    if masked or is_text:
        return np.ma.stack(arrays) if masked else np.stack(arrays)
    return np.stack(arrays, out=empty_batch((len(arrays), *arrays[0].shape), arrays[0].dtype))


def _collate_irregular(column: Sequence[Any], path: Path) -> Any:
    first = column[0]
    if len(set(map(type, column))) > 1:
        require_same(column, path, "type", _kind, TypeError, "sample")
    kind = _kind(first)
    if kind in ("str", "bytes"):
        return list(column)
    if kind == "number":
        return _stack_numbers(column, path)
    if fields_of(first) is not None:
        return combine(column, path, _collate, "sample")
    if kind == "array":
        return _stack_arrays(column, path)
    if first is None:
        return None
    raise TypeError(f"cannot collate {spell(path)}: it has type {kind}; convert it, or pass a collate_fn")


_collate = Collator(_collate_irregular)


def default_collate(samples: Sequence[Any]) -> Any:
    """Turn a list of samples into a batch with the same nesting.

    Arrays and numbers are stacked along a new first axis, and strings become lists. In a loader's worker,
    the arrays are made directly in shared memory."""
    if not len(samples):
        raise ValueError("cannot collate an empty batch")
    return _collate(samples)
