"""Reductions for Arrow-backed tables whose own pickling copies their buffers. Each returns NotImplemented
unless it is sure of the same result."""

import copyreg
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

_SMALLEST = 64 << 10
_POLARS_TYPES = {"Boolean", "String", "Binary", "Date", "Datetime", "Duration", "Float32", "Float64"}
_POLARS_TYPES |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


def _is_compact(data: Any, size: int) -> bool:
    """Arrow sends the whole of a buffer that is sliced."""
    return bool(data.get_total_buffer_size() <= size + size // 2)


def _reduce_pandas_array(array: Any) -> Any:
    chunks = getattr(array, "_pa_array", None)
    if getattr(chunks, "num_chunks", 0) != 1:
        return NotImplemented
    chunk = array._pa_array.chunk(0)
    if (size := chunk.nbytes) < _SMALLEST or not _is_compact(chunk, size):
        return NotImplemented
    # pandas joins the chunks for its state, which copies even a single one. So an empty twin is asked.
    twin = object.__new__(type(array))
    vars(twin).update(vars(array), _pa_array=chunks[:0])  # type: ignore[index]
    state = twin.__getstate__()
    if type(state.get("_pa_array")) is not type(chunk):
        return NotImplemented
    return vars(copyreg)["__newobj__"], (type(array),), state | {"_pa_array": chunk}


@cache
def _has_pyarrow() -> bool:
    return find_spec("pyarrow") is not None


def _is_plain_polars_type(dtype: Any) -> bool:
    name = type(dtype).__name__
    return _is_plain_polars_type(dtype.inner) if name in ("List", "Array") else name in _POLARS_TYPES


def _rebuild_polars(kind: Any, table: Any, names: list[str], sorted_columns: dict[int, bool]) -> Any:
    """Sending `kind` has made the receiver import polars."""
    frame = sys.modules["polars"].from_arrow(table, rechunk=False)
    frame.columns = names
    for number, descending in sorted_columns.items():
        frame.replace_column(number, frame.to_series(number).set_sorted(descending=descending))
    return frame if isinstance(frame, kind) else frame.to_series()


def _reduce_polars(value: Any) -> Any:
    polars, size = sys.modules["polars"], value.estimated_size()
    if size < _SMALLEST or not (_has_pyarrow() and hasattr(polars, "CompatLevel")):
        return NotImplemented
    frame = value.to_frame() if type(value) is polars.Series else value
    if not all(map(_is_plain_polars_type, frame.dtypes)) or "\0" in "".join(frame.columns):
        return NotImplemented
    table = frame.to_arrow(compat_level=polars.CompatLevel.newest())
    # The estimate leaves out the 16 bytes with which each string is located.
    texts = sum(dtype in (polars.String, polars.Binary) for dtype in frame.dtypes)
    if not _is_compact(table, size + 16 * len(frame) * texts):
        return NotImplemented
    flags = enumerate(column.flags for column in frame.get_columns())
    sorted_columns = {
        at: flag["SORTED_DESC"] for at, flag in flags if flag["SORTED_ASC"] or flag["SORTED_DESC"]
    }
    numbered = table.rename_columns(
        list(map(str, range(frame.width)))
    )  # from_arrow would change an empty name
    return _rebuild_polars, (type(value), numbered, frame.columns, sorted_columns)


# By the module and the name of the class.
REDUCERS: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("pandas.arrays", "ArrowExtensionArray"): _reduce_pandas_array,
    ("pandas.arrays", "ArrowStringArray"): _reduce_pandas_array,
    ("pandas.core.arrays.arrow.array", "ArrowExtensionArray"): _reduce_pandas_array,
    ("pandas.core.arrays.string_arrow", "ArrowStringArray"): _reduce_pandas_array,
    ("polars.dataframe.frame", "DataFrame"): _reduce_polars,
    ("polars.series.series", "Series"): _reduce_polars,
}
