"""Loading from an iterable dataset, and getting back to a position in it.

A stream goes back to its last snapshot and redoes the batches since. One without a state redoes the whole
pass, and fingerprints of its first batch and of a late one show whether that gave the same data."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, repeat
from time import monotonic
from types import GeneratorType
from typing import Any

from ..messages import Exhausted, Fetched, Note
from ..resume import fingerprint
from ..resume.budget import Budget
from ..resume.checkpoint import Baseline, Diverged, Snapshot, WorkerPosition
from ..resume.frozen import Frozen
from ..resume.layers import forget_loaded_state
from ..sources.sampling import take
from .fetcher import Fetcher, WorkerSpec

_SLOW_REPLAY = 10.0  # seconds


def _sizes(position: WorkerPosition) -> Iterator[int]:
    return chain.from_iterable(repeat(size, times) for size, times in position.runs)


class StreamFetcher(Fetcher):
    def __init__(self, spec: WorkerSpec, budget: Budget, previous: Fetcher | None) -> None:
        super().__init__(spec, budget, previous)
        self._samples: Iterator[Any] = iter(())
        self._steps = 0
        self._has_ended = self._is_released = self._was_loaded = False
        self._draws = False  # whether the first batch drew from the generators
        self._has_snapshot = False
        self._generators_before: dict[str, Frozen] = {}
        self._current: Snapshot | None = None
        self._follows_load: bool = isinstance(previous, StreamFetcher) and (
            previous._was_loaded or (previous._follows_load and not previous._steps)
        )

    def lead_up(self) -> Baseline:
        return self.tracker.lead_up(self._steps, self._has_ended)

    def _drop_iterator(self) -> None:
        self._samples = iter(())
        self.tracker.release()

    def _open_at(self, snapshot: Snapshot | None, opening_generators: Frozen | None = None) -> None:
        self._drop_iterator()
        if self._was_loaded or self._follows_load:
            forget_loaded_state(self._spec.dataset)
        self._watch.restore(opening_generators)
        state = snapshot.state if snapshot else None
        self.tracker.load(snapshot)
        self._was_loaded |= state is not None
        self._samples = self.tracker.open(self._spec.dataset, state)
        self._steps, self._has_ended = snapshot.steps if snapshot else 0, False
        self._watch.restore(snapshot.generators if snapshot else None)

    def _take_first(self, size: int) -> list[Any]:
        self._watch.mark()
        try:
            return list(take(self._samples, size))
        finally:
            self._draws |= self._watch.has_changed()

    def _load(self, size: int) -> Fetched | None:
        spec = self._spec
        if self._generators_before:
            self._watch.restore(self._generators_before.get(str(self._steps)))
        self._steps += 1
        if self._has_ended:
            return None
        samples = list(take(self._samples, size)) if self._steps > 1 else self._take_first(size)
        self._has_ended = len(samples) < size
        if self._has_ended and (not samples or spec.drop_last):
            return None
        return Fetched(spec.collate(samples if spec.is_batched else samples[0]), len(samples))

    def _redo(self, size: int) -> Fetched | None:
        with suppress(Exception):  # it was delivered in place of the batch
            return self._load(size)
        return None

    def restore(self, baseline: Baseline, adjust: Callable[[], None] = lambda: None) -> None:
        def step() -> bool:
            self._load(self._spec.request_size)
            return not self._has_ended

        def close() -> None:
            self._drop_iterator()
            forget_loaded_state(self._spec.dataset)

        self.tracker.restore(baseline, self._open_at, step, close, adjust)
        self._steps, self._has_ended, self._was_loaded = 0, False, True
        self.restore_generators(baseline)

    def _redo_up_to(self, position: WorkerPosition, marks: list[list[int]]) -> None:
        expected, warn_at = {mark[0]: mark[1] for mark in marks}, monotonic() + _SLOW_REPLAY
        for size in islice(_sizes(position), self._steps, None):
            mark, fetched = expected.get(self._steps), self._redo(size)
            if mark is not None and mark != fingerprint.of_batch(fetched and fetched.batch):
                raise Diverged(self._describe_divergence())
            if monotonic() > warn_at:
                warn_at = float("inf")
                warnings.warn(
                    f"resuming reads {type(self._spec.dataset).__name__} again up to its position. That is"
                    " not needed if its state_dict() holds the position and the seed of its order",
                    stacklevel=1,
                )

    def _describe_divergence(self) -> str:
        return (
            f"{type(self._spec.dataset).__name__} did not repeat the saved epoch's batches: it needs"
            " state_dict and load_state_dict methods that hold its position and the seed of its order"
        )

    def _goes_on_alike(self, snapshot: Snapshot, position: WorkerPosition, opening: Frozen) -> bool:
        """A generator that shuffles at its top draws again when it resumes, and so gets another order."""
        if snapshot.generators_after is None:
            return True
        self._open_at(snapshot, opening)
        self._redo(next(islice(_sizes(position), snapshot.steps, None), self._spec.request_size))
        return fingerprint.are_equal(self._watch.freeze(), snapshot.generators_after)

    def _go_to(self, snapshot: Snapshot, position: WorkerPosition, opening: Frozen, verify: bool) -> None:
        self._open_at(snapshot, opening)
        self._redo_up_to(position, position.marks[1:] if verify else [])

    def _replay_pass(self, position: WorkerPosition, opening: Frozen, verify: bool) -> None:
        self._drop_iterator()
        if position.baseline and (position.snapshot or position.current):
            self.restore(position.baseline)
        self._open_at(None, opening)
        # A current state is a better check than a late batch, which the program's own draws may have changed.
        self._redo_up_to(position, position.marks[: 1 if position.current else None] if verify else [])
        current = position.current
        if verify and current and not fingerprint.are_equal(self.tracker.state(), current.state):
            raise Diverged(self._describe_divergence())

    def _resume(self, position: WorkerPosition, opening: Frozen, verify: bool) -> None:
        snapshot, latest = position.snapshot, position.current or position.snapshot
        if latest and (self._goes_on_alike(snapshot, position, opening) if snapshot else not self._draws):
            with suppress(Diverged):  # its state was not all of its position
                return self._go_to(latest, position, opening, verify)
        try:
            self._replay_pass(position, opening, verify)
        except Diverged:
            # If even the first batch differs, its randomness is its own, and so is its state to get right.
            if latest is None or self._steps > 1:
                raise
            self._go_to(latest, position, opening, verify)

    def open(self, position: WorkerPosition, verify: bool) -> None:
        snapshot, current = position.snapshot, position.current
        if position.has_ended:
            self._has_ended = True
        elif snapshot or current or position.runs or position.generators_before:
            self._generators_before = position.generators_before
            self._draws = any(taken and taken.generators_after for taken in (snapshot, current))
            self._resume(position, self._watch.freeze(), verify)
        else:
            self._open_at(None)
        if snapshot:
            self.tracker.remember(snapshot)
            self._has_snapshot = True

    def _snapshot(self) -> Snapshot | None:
        state = self.tracker.place(self._steps) if self.tracker.is_stateful else None
        return Snapshot(self._steps, self._watch.freeze(), state) if state else None

    def _fetch_noted(self, size: int, is_due: bool) -> Fetched | None:
        step, note = self._steps, Note()
        # A snapshot from before the batch can be checked by `_goes_on_alike`. It is also the only kind that
        # repeats the batch if the program draws between batches.
        is_before = step > 0 and (self._draws or self._is_inline)
        if self._is_inline and str(step) in self._generators_before:
            self._watch.restore(self._generators_before[str(step)])
        if is_due and is_before:
            with self._budget.spending():
                note.snapshot = self._snapshot()
        elif self._is_inline:
            note.generators_before = step, self._watch.freeze()
        fetched = self._load(size)
        if is_due and fetched:
            with self._budget.spending():
                if not (is_before or self._is_inline or self._has_ended):
                    note.snapshot = self._snapshot()
                if note.snapshot and self._draws:
                    note.snapshot = replace(note.snapshot, generators_after=self._watch.freeze())
                if not step or not note.snapshot:
                    note.mark = [step, fingerprint.of_batch(fetched.batch)]
            if note.snapshot:
                self.tracker.remember(note.snapshot)
        self._has_snapshot |= is_before or not (self._draws or self._is_inline)
        if fetched:
            fetched.note, note.problem = note, self.tracker.problem
        return fetched

    def fetch(self, keys: int) -> Any:
        fetched = self._fetch(keys)
        if fetched is None:
            return Exhausted()
        return fetched.batch if fetched.note is None and fetched.rows == keys else fetched

    def _fetch(self, size: int) -> Fetched | None:
        is_due = not self._has_ended and (not self._has_snapshot or monotonic() >= self._budget.due_at)
        if not self._is_inline:
            return self._fetch_noted(size, True) if is_due else self._load(size)
        # To redo this batch, a resume must know what the program has drawn since the last one.
        logs = self._draws and self.tracker.is_stateful and self.tracker.holds_place
        self.is_loading = True
        try:
            is_noted = is_due or (logs and self._watch.has_changed())
            fetched = self._fetch_noted(size, is_due) if is_noted else self._load(size)
        except Exception:
            self.is_loading = False
            raise
        if logs:
            self._watch.mark()
        self.is_loading = False
        return fetched

    def current(self) -> Snapshot | None:
        if self.is_loading or self._has_ended or not self._steps:
            return None
        if self._is_released:
            return self._current
        state = self.tracker.place(self._steps) if self.tracker.is_stateful else None
        generators = self._watch.freeze_others()
        return (
            Snapshot(self._steps, generators, state, generators if self._draws else None) if state else None
        )

    def release(self, is_over: bool) -> None:
        self._current, self._is_released = None if is_over else self.current(), True
        self._drop_iterator()

    def close(self) -> None:
        """The dataset may hold its generator too, and a worker's exit finalizes no objects."""
        if isinstance(self._samples, GeneratorType):
            self._samples.close()
        self._drop_iterator()
