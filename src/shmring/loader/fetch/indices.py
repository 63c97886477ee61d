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
_ALWAYS_WATCHED = 200
_WATCH_INTERVAL = 0.001  # seconds
_ASSUMED_TO_DRAW = 16  # the first batches of a pass without workers


class IndexFetcher(Fetcher):
    """In a worker."""

    _has_changed = False  # since the last snapshot
    _steps, _watch_at = 0, 0.0

    def restore(self, baseline: Baseline, adjust: Callable[[], None] = lambda: None) -> None:
        adjust()
        if not are_equal(self.tracker.owner_state(), baseline.state):
            self.tracker.load_owner(baseline.state)
        self.restore_generators(baseline)

    def open(self, position: WorkerPosition, verify: bool) -> None:
        if snapshot := position.current or position.snapshot:
            self.tracker.load_owner(snapshot.state)
            self._watch.restore(snapshot.generators)
        self._watch.mark()

    def _note(self) -> Note:
        with self._budget.spending():
            snapshot = Snapshot(0, self._watch.freeze(), self.tracker.owner_state())
        return Note(snapshot, problem=self.tracker.problem)

    def _load(self, keys: Any) -> Any:
        spec, dataset = self._spec, self._spec.dataset
        if not spec.is_batched:
            return spec.collate(dataset[keys])
        if getattr(dataset, "__getitems__", None):
            return spec.collate(dataset.__getitems__(keys))
        return spec.collate([dataset[key] for key in keys])

    def fetch(self, keys: Any) -> Any:
        batch = self._load(keys)
        now = monotonic()
        if not self._has_changed:
            self._steps += 1
            if self._steps > _ALWAYS_WATCHED and now < self._watch_at:
                return batch
            self._watch_at = now + _WATCH_INTERVAL
            if not (self.tracker.has_owner or self._watch.has_changed()):
                return Fetched(batch, needs_redo=False)
        self._has_changed = now < self._budget.due_at
        return batch if self._has_changed else Fetched(batch, note=self._note(), needs_redo=False)

    def current(self) -> Snapshot | None:
        if self.is_loading:
            return None
        return Snapshot(0, self._watch.freeze_others(), self.tracker.owner_state())


class InlineIndexFetcher(IndexFetcher):
    """The program draws between batches, so only a snapshot from just before a batch can repeat it."""

    _generators_before: Mapping[str, Frozen | None] = {}
    _draws = False

    def open(self, position: WorkerPosition, verify: bool) -> None:
        snapshot = None if position.current else position.snapshot
        if snapshot is None:
            super().open(position, verify)
        else:
            self.tracker.load_owner(snapshot.state)
            self._generators_before = {"0": snapshot.generators}  # not yet: the sampler is replayed first
        self._generators_before = {**self._generators_before, **position.generators_before}

    def fetch(self, keys: Any) -> Any:
        if self._generators_before:
            self._watch.restore(self._generators_before.get(str(self._steps)))
        self._steps += 1
        now, may_draw = monotonic(), self._draws or self._steps <= _ASSUMED_TO_DRAW
        note = self._note() if now >= self._budget.due_at else None
        is_watched = may_draw or now >= self._watch_at
        if is_watched and note is None and self._watch.has_changed():
            if may_draw:  # a redo cannot repeat what the program has drawn
                note = Note(generators_before=(0, self._watch.freeze()), problem=self.tracker.problem)
            else:
                self._watch.mark()
        self.is_loading = True
        try:
            batch = self._load(keys)
        except Exception:
            self.is_loading = False
            raise
        self.is_loading = False
        if is_watched:
            self._watch_at = now + _WATCH_INTERVAL
            if self._watch.has_changed():
                self._draws = True
                self._watch.mark()
        return batch if note is None else Fetched(batch, note=note)
