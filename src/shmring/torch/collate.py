"""torch's collation rules, at the speed of the compiled collator and into the queue's memory."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as theirs

from ..channels import AsTensor, carrier_of, rebuild_tensor
from ..loader.collate import COMPILED_TYPES, Collator, empty_batch, stack, stack_like_arrays

stack_like_arrays(torch.Tensor)


def _stack_tensors(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """What torch does in a worker, with the queue's memory in place of a new segment."""
    first, array = batch[0], stack(batch)
    if array is not None:
        return torch.from_numpy(array)
    if first.is_nested or first.layout is not torch.strided:
        return theirs.collate_tensor_fn(batch)  # type: ignore[no-untyped-call, unused-ignore]
    if type(first) is not torch.Tensor or not first.is_cpu or first.is_quantized or first.requires_grad:
        return torch.stack(tuple(batch))
    carrier, name = carrier_of(first.dtype)
    return torch.stack(
        tuple(batch), out=rebuild_tensor(empty_batch((len(batch), *first.shape), carrier), name)
    )


def _stack_arrays(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    array = stack(batch) if collate_fn_map.get(torch.Tensor) is _stack_tensors else None
    if array is None:
        return theirs.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)
    return torch.from_numpy(array)


_REPLACEMENTS: dict[Any, Any] = {
    theirs.collate_tensor_fn: _stack_tensors,
    theirs.collate_numpy_array_fn: _stack_arrays,
}
_COMPILED_RULES: dict[Any, tuple[Any, ...]] = {
    torch.Tensor: (theirs.collate_tensor_fn, _stack_tensors),
    np.ndarray: (theirs.collate_numpy_array_fn, _stack_arrays),
    (np.bool_, np.number, np.object_): (theirs.collate_numpy_scalar_fn,),
    float: (theirs.collate_float_fn,),
    int: (theirs.collate_int_fn,),
}


def use_shared_memory() -> None:
    """For a worker: makes torch's own `default_collate` write into the queue, also inside a collate_fn."""
    rules = theirs.default_collate_fn_map
    rules.update({kind: _REPLACEMENTS[rule] for kind, rule in rules.items() if rule in _REPLACEMENTS})


def _by_their_rules(column: Sequence[Any], path: Any) -> Any:
    return theirs.collate(column, collate_fn_map=theirs.default_collate_fn_map)


_compiled = Collator(_by_their_rules, torch.from_numpy, keep_tuples=False)
_compiled_to_send = Collator(_by_their_rules, methodcaller("view", AsTensor), keep_tuples=False)
_checked_rules: dict[Any, Any] = {}


def _compiled_rules_hold(rules: dict[Any, Any]) -> bool:
    """Whether the program has left alone the rules for the types that the compiled collator knows."""
    return all(rules.get(kind) in allowed for kind, allowed in _COMPILED_RULES.items()) and not any(
        issubclass(known, kind) for kind in rules.keys() - _COMPILED_RULES.keys() for known in COMPILED_TYPES
    )


def default_collate(samples: Any, compiled: Collator = _compiled) -> Any:
    global _checked_rules
    rules = theirs.default_collate_fn_map
    if type(samples) is not list or not samples:  # `__getitems__` may return anything
        return _by_their_rules(samples, ())
    if rules != _checked_rules:
        if not _compiled_rules_hold(rules):
            return _by_their_rules(samples, ())
        _checked_rules = dict(rules)
    return compiled(samples)


def collate_to_send(samples: Any) -> Any:
    """For a worker's whole batch, which nothing sees before the queue does."""
    return default_collate(samples, _compiled_to_send)
