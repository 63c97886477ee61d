"""A channel's next epoch, kept in the files that SageMaker's own reader uses."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import PipeModeDatasetException


@contextmanager
def claim_epoch(state_dir: Path, channel: str) -> Iterator[int]:
    """Give the next epoch's index to one caller at a time, and spend it unless the block raises."""
    state_dir.mkdir(parents=True, exist_ok=True)
    state = state_dir / f".{channel}-pipe_mode-state"
    with open(state_dir / f".{channel}-pipe_mode-lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            index = _load(state)
            yield index
            _store(state, index + 1)
        finally:
            # Closing is not enough: a child forked meanwhile shares the lock.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _load(state: Path) -> int:
    text = state.read_bytes().strip() if state.exists() else b"0"
    if not text.isdigit():
        raise PipeModeDatasetException(f"{state} should hold the next epoch's index, but holds {text[:40]!r}")
    return int(text)


def _store(state: Path, index: int) -> None:
    # A rename leaves the old index or the new one, wherever a kill lands.
    draft = state.with_name(f"{state.name}.new")
    draft.write_bytes(b"%d" % index)
    os.replace(draft, state)
