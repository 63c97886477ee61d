"""How often snapshots may be taken."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

_SHARE = 0.015  # of the time that passes
_CREDIT = 0.003  # seconds that may be spent at once, so that a short run has a snapshot of every batch


class Budget:
    def __init__(self) -> None:
        self.due_at = 0.0  # the `monotonic()` time from which the next snapshot is affordable

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = monotonic()
        try:
            yield
        finally:
            self.due_at = max(self.due_at, start - _CREDIT / _SHARE) + (monotonic() - start) / _SHARE
