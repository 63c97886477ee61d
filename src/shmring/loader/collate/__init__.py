"""Turning samples into batches, and pieces of batches into whole ones."""

from ._collate import COMPILED_TYPES, Collator, collate_into, empty_batch, stack, stack_like_arrays
from .rebatch import join
from .rules import default_collate

__all__ = [
    "COMPILED_TYPES",
    "Collator",
    "collate_into",
    "default_collate",
    "empty_batch",
    "join",
    "stack",
    "stack_like_arrays",
]
