"""Saving and restoring random generators of `random`, numpy and torch, as strings."""

import base64
import json
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def _is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    kinds = random.Random, np.random.RandomState, np.random.Generator, *([torch.Generator] if torch else [])
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def _save(generator: Any) -> str:
    if hasattr(generator, "manual_seed"):
        return base64.b64encode(generator.get_state().numpy()).decode()
    if hasattr(generator, "getstate"):
        return json.dumps(generator.getstate())
    state = (
        generator.get_state(legacy=False)
        if hasattr(generator, "get_state")
        else generator.bit_generator.state
    )
    return json.dumps(state, default=np.ndarray.tolist)


def _restore(generator: Any, saved: str) -> None:
    if hasattr(generator, "manual_seed"):
        generator.set_state(
            sys.modules["torch"].from_numpy(np.frombuffer(base64.b64decode(saved), "u1").copy())
        )
    elif hasattr(generator, "getstate"):
        version, words, spare = json.loads(saved)
        generator.setstate((version, tuple(words), spare))
    elif hasattr(generator, "get_state"):
        generator.set_state(json.loads(saved))
    else:
        generator.bit_generator.state = json.loads(saved)


def _global_generators() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    return {"random": random, "numpy": np.random, **({"torch": torch.default_generator} if torch else {})}


def save_globals() -> dict[str, str]:
    return {name: _save(generator) for name, generator in _global_generators().items()}


@contextmanager
def globals_as(saved: dict[str, str]) -> Iterator[None]:
    """They belong to the program, so they are only borrowed."""
    generators, present = _global_generators(), save_globals()
    try:
        for name in generators.keys() & saved.keys():
            _restore(generators[name], saved[name])
        yield
    finally:
        for name, generator in generators.items():
            _restore(generator, present[name])


def save_generators(holders: list[Any]) -> list[dict[str, str]]:
    """Those that each keeps in its attributes."""
    return [
        {
            name: _save(value)
            for name, value in getattr(holder, "__dict__", {}).items()
            if _is_generator(value)
        }
        for holder in holders
    ]


def restore_generators(holders: list[Any], states: list[dict[str, str]]) -> None:
    for holder, generators in zip(holders, states, strict=False):
        for name, saved in generators.items():
            if _is_generator(getattr(holder, name, None)):
                _restore(getattr(holder, name), saved)
