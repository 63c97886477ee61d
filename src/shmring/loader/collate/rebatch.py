"""Joining collated pieces into a batch."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .nests import Path, combine, fields_of, require_same, spell


def _is_text(value: Any) -> bool:
    """Whether a list or tuple is strings, one per sample, and not a nest of fields."""
    return type(value) in (list, tuple) and len(value) > 0 and isinstance(value[0], str | bytes)


def join(pieces: Sequence[Any], sizes: Sequence[int], rows: Sequence[slice]) -> Any:
    """The given rows of each piece, as one batch."""

    def merge(parts: list[Any], path: Path) -> Any:
        first = parts[0]
        require_same(parts, path, "type", lambda part: type(part).__name__, TypeError, "piece")
        if first is None:
            return None
        is_text = _is_text(first)
        if not is_text and fields_of(first) is not None:
            return combine(parts, path, merge, "piece")
        if not (is_text or getattr(first, "ndim", 0) > 0) or list(map(len, parts)) != list(sizes):
            raise TypeError(
                f"cannot join {spell(path)} of type {type(first).__name__}: with rebatched_worker_size,"
                " collate_fn must return arrays, tensors or lists of strings with one row per sample"
            )
        if is_text:
            return type(first)(item for part, taken in zip(parts, rows, strict=True) for item in part[taken])
        require_same(parts, path, "sample shape", lambda part: tuple(part.shape[1:]), ValueError, "piece")
        chosen = [part[taken] for part, taken in zip(parts, rows, strict=True)]
        if not isinstance(first, np.ndarray):
            return sys.modules["torch"].cat(chosen)
        library: Any = np if type(first) is np.ndarray else np.ma
        return library.concatenate(chosen)

    return merge(list(pieces), ())
