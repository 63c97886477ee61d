"""Loading from a map-style dataset."""

from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from ..messages import Fetched, Note
from ..resume.checkpoint import Baseline, Snapshot, WorkerPosition
from ..resume.fingerprint import are_equal
from ..resume.frozen import Frozen
from .fetcher import Fetcher

# A dataset that draws no random numbers needs no snapshots, and a resume redoes none of its batches. Finding
# that out takes a microsecond or two, which in a long run of very quick batches is not spent on each.
_ALWAYS_WATCHED = 1000
_WATCH_INTERVAL = 0.0003  # seconds


class IndexFetcher(Fetcher):
    _has_changed = False  # since the last snapshot
    _steps, _watch_at = 0, 0.0
    _generators_before: Mapping[str, Frozen | None] = {}

    def restore(self, baseline: Baseline, adjust: Callable[[], None] = lambda: None) -> None:
        adjust()
        if not are_equal(self.tracker.owner_state(), baseline.state):
            self.tracker.load_owner(baseline.state)
        self.restore_generators(baseline)

    def open(self, position: WorkerPosition, verify: bool) -> None:
        if snapshot := position.current or position.snapshot:
            self.tracker.load_owner(snapshot.state)
            if self._is_inline and not position.current:
                self._generators_before = {"0": snapshot.generators}  # the sampler is replayed first
            else:
                self._watch.restore(snapshot.generators)
        self._generators_before = {**self._generators_before, **position.generators_before}
        self._watch.mark()

    def _note(self) -> Note:
        with self._budget.spending():
            snapshot = Snapshot(0, self._watch.freeze(), self.tracker.owner_state())
        return Note(snapshot, problem=self.tracker.problem)

    def _load(self, keys: Any) -> Any:
        spec, dataset = self._spec, self._spec.dataset
        if not spec.is_batched:
            return spec.collate_fn(dataset[keys])
        if getattr(dataset, "__getitems__", None):
            return spec.collate_fn(dataset.__getitems__(keys))
        return spec.collate_fn([dataset[key] for key in keys])

    def _fetch_inline(self, keys: Any) -> Fetched:
        """The program draws between batches, so only a snapshot from just before one can repeat it."""
        if self._generators_before:
            self._watch.restore(self._generators_before.get(str(self._steps)))
            self._steps += 1
        note = self._note() if monotonic() >= self._budget.due_at else None
        self.is_loading = True
        try:
            fetched = Fetched(self._load(keys), 0, note)
        except Exception:
            self.is_loading = False
            raise
        self.is_loading = False
        return fetched

    def fetch(self, keys: Any) -> Fetched:
        if self._is_inline:
            return self._fetch_inline(keys)
        batch = self._load(keys)
        now = monotonic()
        if not self._has_changed:
            self._steps += 1
            if self._steps > _ALWAYS_WATCHED and now < self._watch_at:
                return Fetched(batch, 0)
            self._watch_at = now + _WATCH_INTERVAL
            if not (self.tracker.has_owner or self._watch.has_changed()):
                return Fetched(batch, 0, needs_redo=False)
        self._has_changed = now < self._budget.due_at
        return Fetched(batch, 0, None if self._has_changed else self._note(), self._has_changed)

    def current(self) -> Snapshot | None:
        return (
            None if self.is_loading else Snapshot(0, self._watch.freeze_others(), self.tracker.owner_state())
        )
