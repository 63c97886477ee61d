"""A checkpoint as a `state_dict`: `{"version": 2, "rank0": (JSON, [text, objects], ...)}`.

torch.distributed.checkpoint loads into a fresh loader's state, so the shape may not depend on the position.
It treats a tuple as one value, and keeps each key from one rank only, so each rank has a key of its own."""

import json
import re
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from . import checkpoint, version_1
from .checkpoint import Checkpoint
from .frozen import Frozen

VERSION = 2
_CLASSES: dict[str, Any] = {name: kind for name, kind in vars(checkpoint).items() if is_dataclass(kind)}
_RANK_KEY = re.compile(r"rank\d+")


def to_state(saved: Checkpoint, rank: int) -> dict[str, Any]:
    parts: list[Any] = []
    numbers: dict[int, int] = {}

    def encode(value: Any) -> dict[str, Any]:
        if not isinstance(value, Frozen):
            return (
                {"class": type(value).__name__, **vars(value)} if is_dataclass(value) else value.__index__()
            )
        if id(value) not in numbers:
            numbers[id(value)] = len(parts)
            parts.append([value.text, value.set_aside()])
        return {"part": numbers[id(value)]}

    return {"version": VERSION, f"rank{rank}": (json.dumps(saved, default=encode), *parts)}


def _decode(stored: Any) -> Checkpoint:
    text, *parts = stored
    frozen = [Frozen.from_text(*part) for part in parts]

    def decode(fields: dict[str, Any]) -> Any:
        if "part" in fields:
            return frozen[fields["part"]]
        return _CLASSES[fields.pop("class")](**fields) if "class" in fields else fields

    saved = json.loads(text, object_hook=decode)
    if not isinstance(saved, Checkpoint):
        raise TypeError(f"it holds a {type(saved).__name__}")
    return saved


def from_state(state: Any, rank: int) -> Checkpoint:
    """This rank's checkpoint, or else another's. A trainer may have added keys."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a loader's state is a dict, not {type(state).__name__}")
    version = state.get("version")
    if version not in (None, 1, VERSION):
        raise ValueError(f"this loader state has version {version!r}; this release reads up to {VERSION}")
    keys = sorted(key for key in state if isinstance(key, str) and _RANK_KEY.fullmatch(key))
    if version is None or (version == VERSION and not keys):
        raise ValueError(f"this is not a loader's state_dict(): its keys are {list(state)}")
    try:
        if version == 1:
            return version_1.migrate(state)
        saved = _decode(state[f"rank{rank}" if f"rank{rank}" in keys else keys[0]])
        # Accelerate adds this key. It takes the state, and then the next batch, before the program's step.
        return replace(saved, reads_ahead=True) if "_iterator_finished" in state else saved
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"this loader state is damaged: {error!r}") from error
