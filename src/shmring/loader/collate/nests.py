"""Taking samples and batches apart by field, and putting them together again."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

Path = tuple[Any, ...]  # () or (path, key)


def spell(path: Path) -> str:
    return f"{spell(path[0])}[{path[1]!r}]" if path else "sample"


def require_same(
    column: Sequence[Any],
    path: Path,
    what: str,
    of: Callable[[Any], object],
    error: type[Exception],
    unit: str,
) -> None:
    expected = of(column[0])
    for position, item in enumerate(column):
        if of(item) != expected:
            raise error(
                f"cannot collate {spell(path)}: {unit} 0 of the batch has {what} {expected},"
                f" but {unit} {position} has {what} {of(item)}"
            )


def fields_of(nest: Any) -> Mapping[Any, Any] | None:
    """None for a leaf."""
    if isinstance(nest, Mapping):
        return nest
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return dict(zip(nest._fields, nest, strict=True))
    if isinstance(nest, list | tuple):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def _rebuild(model: Any, fields: dict[Any, Any]) -> Any:
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return type(model)(*fields.values())
    if isinstance(model, list | tuple):
        return type(model)(fields.values())
    if isinstance(model, Mapping) and not isinstance(model, MutableMapping):
        return fields
    # A copy, since a constructor may check for, or derive from, a single sample's values.
    nest = copy.copy(model)
    for key, value in fields.items():
        if isinstance(nest, MutableMapping):
            nest[key] = value
        else:
            object.__setattr__(nest, key, value)
    return nest


def combine(nests: Sequence[Any], path: Path, merge: Callable[[list[Any], Path], Any], unit: str) -> Any:
    """A nest like the first, whose every field is `merge` of that field in all of them."""
    tables: list[Any] = [fields_of(nest) for nest in nests]
    if isinstance(nests[0], list | tuple):
        require_same(tables, path, "length", len, ValueError, unit)
    require_same(tables, path, "fields", set, ValueError, unit)
    return _rebuild(
        nests[0], {key: merge([table[key] for table in tables], (path, key)) for key in tables[0]}
    )
