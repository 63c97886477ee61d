"""What a sampler without a `state_dict` carries from pass to pass in plain attributes: a counter, or a
list that it shuffles in place."""

from typing import Any

import numpy as np

from ._inspect import fold_keys
from .frozen import Frozen, freeze

_Attributes = dict[str, tuple[dict[str, Any], str]]  # by "sampler number.name": its `__dict__` and the name


def _digest(value: Any) -> int | None:
    """None for anything but numbers, and filled containers of them. An empty one may be a cache."""
    kind = type(value)
    if kind in (int, bool, float) or (kind in (list, dict) and value) or (kind is np.ndarray and value.size):
        digest, is_complete = fold_keys(0, value)
        return digest if is_complete else None
    return None


def _attributes(samplers: list[Any]) -> _Attributes:
    tables = [(number, getattr(sampler, "__dict__", {})) for number, sampler in enumerate(samplers)]
    return {f"{number}.{name}": (table, name) for number, table in tables for name in list(table)}


class ChangedAttributes:
    """Saves only those that have changed, and restores them only in a sampler that began with the same value.
    One that began with another has other data, or belongs to another rank."""

    def __init__(self) -> None:
        self._first_digests: dict[str, int] | None = None

    def _first(self, attributes: _Attributes) -> dict[str, int]:
        if self._first_digests is None:
            digests = {
                key: _digest(table[name]) for key, (table, name) in attributes.items() if name != "epoch"
            }
            self._first_digests = {key: digest for key, digest in digests.items() if digest is not None}
        return self._first_digests

    def save(self, samplers: list[Any], with_unchanged: bool = False) -> Frozen | None:
        attributes, saved = _attributes(samplers), {}
        for key, first in self._first(attributes).items():
            table, name = attributes.get(key, ({}, ""))
            digest, is_plain = fold_keys(0, table.get(name))
            if name in table and is_plain and (with_unchanged or digest != first):
                saved[key] = first, table[name]
        return freeze(saved) if saved else None

    def restore(self, samplers: list[Any], saved: Frozen | None) -> None:
        attributes = _attributes(samplers)
        firsts = self._first(attributes)
        for key, (first, value) in (saved.thaw() if saved else {}).items():
            if firsts.get(key) == first and key in attributes:
                table, name = attributes[key]
                if fold_keys(0, table[name]) != fold_keys(0, value):  # others may refer to the same list
                    table[name] = value
