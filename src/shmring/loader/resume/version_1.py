"""Opening the checkpoints of release 0.1.0. They hold no worker's generators, so those are seeded anew."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .checkpoint import Checkpoint, Opening, Progress, SamplerPosition, Snapshot, WorkerPosition
from .frozen import Frozen, freeze

_DIGEST_MODULUS = 2**53 - 111


def _fingerprint(keys: Any) -> int:
    if isinstance(keys, int):
        return keys
    if isinstance(keys, list | tuple | range) or getattr(keys, "ndim", 0) > 0:
        return len(keys) + (31 * _fingerprint(keys[0]) if len(keys) else 0)
    if hasattr(keys, "item"):  # a numpy scalar or a tensor
        return _fingerprint(keys.item())
    return zlib.crc32(keys.encode(errors="replace")) if isinstance(keys, str) else 0


def fold_keys(digest: int, keys: Any) -> int:
    return (digest * 1_000_003 + _fingerprint(keys)) % _DIGEST_MODULUS


def _generator_state(text: str) -> Any:
    if text.startswith("["):
        version, words, spare = json.loads(text)
        return version, tuple(words), spare
    return json.loads(text) if text.startswith("{") else base64.b64decode(text)


def _attribute_generators(holders: list[dict[str, str]]) -> Frozen:
    return freeze(
        {
            f"{number}.{name}": _generator_state(text)
            for number, holder in enumerate(holders)
            for name, text in holder.items()
        }
    )


def _stream_progress(state: Mapping[str, Any], opening: Opening) -> Progress:
    bookmarks, first = state["bookmarks"] or [], state["next_worker"]  # None if the dataset had no state
    workers = [WorkerPosition(salt=1, has_ended=bookmark["ended"]) for bookmark in bookmarks]
    for position, bookmark in zip(workers, bookmarks, strict=True):
        if bookmark["state"] is not None:
            position.snapshot = Snapshot(0, None, freeze({"owner": bookmark["state"]}))
    turns = [(first + turn) % len(workers) for turn in range(len(workers))]
    return Progress(opening, None, None, workers, [], turns, bookmarks[first]["skip"] if bookmarks else 0)


def migrate(state: Mapping[str, Any]) -> Checkpoint:
    global_generators = {name: _generator_state(text) for name, text in state["global_generators"].items()}
    opening = Opening(
        state["epoch"],
        state["is_first"],
        state["sampler_epochs"],
        [],
        _attribute_generators(state["generators"]),
        freeze(global_generators),
    )
    if not state["started"]:
        return Checkpoint(state["rank"], state["seed"], None, opening)
    if state["bookmarks"] != []:
        progress = _stream_progress(state, opening)
    elif state["drawn"]:
        sampler = SamplerPosition(state["drawn"], None, version_1_digest=state["digest"])
        progress = Progress(opening, None, sampler, [], [[batch, 0, -1] for batch in state["pending"]], [])
    else:  # a sampler takes its seed with its first batch, which the replay must therefore draw
        progress = Progress(opening, None, SamplerPosition(1, None), [], [[0, 0, -1]], [])
    now = replace(
        opening, generators=_attribute_generators(state["later_generators"]), global_generators=freeze({})
    )
    return Checkpoint(state["rank"], state["seed"], None, now, progress)
