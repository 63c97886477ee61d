"""How far an epoch has got, and how to get there again.

A map-style epoch is resumed by replaying its sampler from the state that it started in, without loading
anything. A digest of the indices shows whether the replay gave the same ones."""

import base64
import copy
import json
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .fetch import Bookmark

VERSION = 1
_DIGEST_MODULUS = 2**53 - 111  # a prime that any JSON reader holds exactly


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


def epoch_of(holder: Any) -> int | None:
    epoch = getattr(holder, "epoch", None)
    return int(epoch) if isinstance(epoch, int | np.integer) else None


def save_samplers(holders: list[Any]) -> list[dict[str, Any]]:
    """The epoch and the generators that each keeps in its attributes."""
    return [
        {
            "epoch": epoch_of(holder),
            "generators": {
                name: _save(value)
                for name, value in getattr(holder, "__dict__", {}).items()
                if _is_generator(value)
            },
        }
        for holder in holders
    ]


def restore_samplers(holders: list[Any], states: list[dict[str, Any]], epochs: bool = True) -> None:
    for holder, state in zip(holders, states, strict=False):
        if epochs and state["epoch"] is not None and epoch_of(holder) not in (None, state["epoch"]):
            if hasattr(holder, "set_epoch"):
                holder.set_epoch(state["epoch"])
            else:
                holder.epoch = state["epoch"]
        for name, saved in state["generators"].items():
            if _is_generator(getattr(holder, name, None)):
                _restore(getattr(holder, name), saved)


def _fingerprint(request: Any) -> int:
    """Of a batch's length and first index: enough to tell one order from another, at no cost per sample."""
    if isinstance(request, list | tuple | range) or (isinstance(request, np.ndarray) and request.ndim):
        return len(request) + (31 * _fingerprint(request[0]) if len(request) else 0)
    if isinstance(request, int | np.integer):
        return int(request)
    return zlib.crc32(request.encode(errors="replace")) if isinstance(request, str) else 0


@dataclass
class Progress:
    """The fields of a checkpoint. With `started` false, it is the point before an epoch."""

    epoch: int
    seed: int | None
    samplers: list[dict[str, Any]]
    started: bool = False
    global_generators: dict[str, str] = field(default_factory=dict)
    # Map-style: batches drawn from the sampler, their digest, and the numbers of those not yet delivered.
    drawn: int = 0
    digest: int = 0
    pending: set[int] = field(default_factory=set)
    # Iterable: each worker's place, and whose turn it is. None if the dataset cannot say where it is.
    bookmarks: list[Bookmark] | None = field(default_factory=list)
    next_worker: int = 0

    def draw(self, request: Any) -> tuple[int, Any]:
        self.digest = (self.digest * 1_000_003 + _fingerprint(request)) % _DIGEST_MODULUS
        self.pending.add(self.drawn)
        self.drawn += 1
        return self.drawn - 1, request

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy({"version": VERSION, **vars(self), "pending": sorted(self.pending)})

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Progress":
        fields = copy.deepcopy(dict(state))
        version = fields.pop("version", None)
        if version is not None and version != VERSION:
            raise ValueError(
                f"this loader state has version {version!r}; this release reads version {VERSION}"
            )
        if version is None or fields.keys() != cls.__dataclass_fields__.keys():
            raise ValueError(f"this is not a loader's state_dict(): its keys are {list(state)}")
        fields["pending"] = set(fields["pending"])
        return cls(**fields)
