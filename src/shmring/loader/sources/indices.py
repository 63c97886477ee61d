"""Tasks from a sampler's keys, and the sampler's position.

A sampler that has a state is asked for it. Any other is replayed from the start of the epoch, without loading
anything. Either way, a digest of the keys shows whether the replay gave the same ones."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from time import monotonic
from typing import Any

from ..config import LoaderConfig
from ..messages import BatchTask
from ..resume import fingerprint, version_1
from ..resume._inspect import fold_keys
from ..resume.budget import Budget
from ..resume.checkpoint import Baseline, Diverged, SamplerPosition, Snapshot
from ..resume.frozen import Frozen
from ..resume.generators import GeneratorWatch, borrowed, global_generators
from ..resume.layers import Layers
from ..resume.stateful import StateTracker, is_stateful

_FINGERPRINTED = 16  # the last batches of other than built-in keys, which are looked at only when saving


class _Opener:
    def __init__(self, open_it: Callable[[], Iterator[Any]]) -> None:
        self._open = open_it

    def __iter__(self) -> Iterator[Any]:
        return self._open()


class _WithSampler:
    """Stands in for a plain batch sampler in its own `__iter__`, which would hide its sampler's iterator."""

    def __init__(self, batch_sampler: Any, sampler: _Opener) -> None:
        self._batch_sampler, self.sampler = batch_sampler, sampler

    batch_size = property(lambda self: self._batch_sampler.batch_size)
    drop_last = property(lambda self: self._batch_sampler.drop_last)


class IndexSource:
    def __init__(
        self, config: LoaderConfig, layers: Layers, budget: Budget, previous: "IndexSource | None"
    ) -> None:
        self._config, self._layers, self._budget = config, layers, budget
        self._is_plain = type(config.sampler) is config.framework.batch_sampler_type
        owner = next(filter(is_stateful, layers.samplers), None)
        self._tracker = StateTracker(owner)
        # A wrapper has a position of its own, which the state of the sampler inside it does not cover.
        self._is_outermost = any(owner is layer for layer in layers.samplers[: 1 + self._is_plain])
        self._keys: Iterator[Any] = iter(())
        self._drawn, self._digest = 0, 0
        self._has_ended = self.is_drawing = self._may_have_rewound = self._is_released = False
        self._uncovered: deque[Any] = deque(maxlen=_FINGERPRINTED)
        self._first_generators: Frozen | None = None
        self._snapshot: Snapshot | None = None
        self._current: Snapshot | None = None
        self.baseline: Baseline | None = None
        if owner is not None:
            lead_up = Baseline(None, None) if previous is None else previous._lead_up()
            self.baseline = replace(lead_up, state=self._tracker.owner_state())
            self._tracker.start_from(self.baseline)

    @property
    def problem(self) -> str | None:
        return self._tracker.problem

    def _lead_up(self) -> Baseline:
        return self._tracker.lead_up(self._drawn, self._has_ended)

    def _iterate(self, state: Frozen | None) -> Iterator[Any]:
        sampler, tracker = self._config.sampler, self._tracker
        if not self._is_plain:
            return tracker.open(sampler, state)
        opener = _Opener(lambda: tracker.open(sampler.sampler, state))
        return type(sampler).__iter__(_WithSampler(sampler, opener))  # type: ignore[no-any-return]

    def open(self, snapshot: Snapshot | None = None) -> None:
        if snapshot is not None:
            self._keys = iter(())
            self._tracker.load(snapshot)
        self._keys = self._iterate(snapshot.state if snapshot else None)
        if snapshot is not None:
            self._watch.restore(snapshot.generators)

    @cached_property
    def _watch(self) -> GeneratorWatch:
        return GeneratorWatch(self._layers.generators())

    def _take_snapshot(self) -> Snapshot | None:
        state = self._tracker.place(self._drawn)
        return Snapshot(self._drawn, self._watch.freeze(), state, digest=self._digest) if state else None

    def _snapshot_if_due(self) -> Snapshot | None:
        if not self._drawn or self._may_have_rewound or monotonic() < self._budget.due_at:
            return None
        with self._budget.spending():
            return self._take_snapshot()

    def draw(self, tasks: deque[BatchTask]) -> bool:
        """Appends the next batch's tasks. A failure of the sampler takes the place of a batch."""
        if self._has_ended:
            return False
        snapshot = self._snapshot_if_due() if self._tracker.is_stateful else None
        number, piece_size, failure = self._drawn, self._config.piece_size, None
        if not number and not self._config.num_workers:
            self._first_generators = self._watch.freeze()
        self.is_drawing = True
        try:
            keys = next(self._keys)
            pieces = None if piece_size is None else list(keys)
        except StopIteration:
            self._has_ended, self.is_drawing = True, False
            return False
        except Exception as error:
            keys, pieces, failure = None, None, error
        if snapshot is not None:  # kept only now: one taken after the last batch might be a rewound state
            self._tracker.remember(snapshot)
            self._snapshot = snapshot if self._is_outermost or self._tracker.has_iterator else None
        if piece_size is None or pieces is None:
            tasks.append(BatchTask(keys, number, self._snapshot))
            if failure is not None:
                tasks[-1].fail(failure)
        else:
            for piece, start in enumerate(range(0, len(pieces) or 1, piece_size)):
                part, is_last = pieces[start : start + piece_size], start + piece_size >= len(pieces)
                tasks.append(BatchTask(part, number, self._snapshot, piece, is_last, len(part)))
        digest, is_covered = fold_keys(self._digest, keys)
        if not is_covered:
            self._uncovered.append((number, keys.copy() if type(keys) is list else keys))
        if self._is_plain and self._tracker.is_stateful:
            self._may_have_rewound = keys is None or len(keys) < self._config.sampler.batch_size
        self._drawn, self._digest, self.is_drawing, failure = number + 1, digest, False, None
        return True

    def _ask_current(self) -> Snapshot | None:
        """The sampler's state now, if that is known to be its position."""
        is_unsure = self.is_drawing or self._has_ended or self._may_have_rewound or self._snapshot is None
        if is_unsure:
            return None
        return self._current if self._is_released else self._take_snapshot()

    def release(self, is_over: bool) -> None:
        """Lets go of the iterator, so that its `finally` blocks run."""
        self._current = None if is_over or self._config.num_workers else self._ask_current()
        self._keys, self._is_released = iter(()), True
        self._tracker.release()

    @cached_property
    def _length(self) -> int | None:
        # Some samplers count their batches by drawing them.
        with suppress(Exception), borrowed(global_generators() | self._layers.generators(), {}):
            return len(self._config.sampler)
        return None

    def _fingerprints(self, first: int) -> list[int]:
        return [
            fingerprint.of_keys(keys)
            for number, keys in list(self._uncovered)
            if first <= number < self._drawn
        ]

    def position(self, first_needed: BatchTask | None, has_peers: bool) -> SamplerPosition:
        """`first_needed` is the oldest task that a resume has to draw again."""
        current = self._ask_current() if first_needed is None else None
        snapshot = self._snapshot if first_needed is None else first_needed.sampler_snapshot
        if snapshot is not None and not (self._tracker.has_compared or self.is_drawing):
            self._tracker.place(self._drawn)  # a few keys may match by chance, so the digest is not enough
        return SamplerPosition(
            self._drawn,
            self._digest,
            self._fingerprints(0),
            snapshot if self._tracker.holds_place else None,
            current,
            self._length if has_peers else None,
            self._has_ended,
            self._first_generators,
        )

    def restore(self, baseline: Baseline | None, adjust: Callable[[], None]) -> None:
        """Goes to a point between passes."""

        def step() -> bool:
            return next(self._keys, self) is not self

        def close() -> None:
            self._keys = iter(())
            self._tracker.release()

        self._tracker.restore(baseline or Baseline(None, None), self.open, step, close, adjust)
        self.baseline = baseline

    def replay(self, saved: SamplerPosition, start: Snapshot | None, verify: bool) -> Iterator[BatchTask]:
        """After `open`: draws up to a saved position, from a snapshot or from the start. Raises Diverged."""
        self._first_generators = saved.first_generators
        if start is not None:
            self.open(start)
            self._drawn, self._digest, self._snapshot = start.steps, start.digest, saved.snapshot
            if saved.snapshot is not None:
                self._tracker.remember(saved.snapshot)
        elif saved.drawn:
            self._watch.restore(saved.first_generators)
        tasks: deque[BatchTask] = deque()
        first, old_digest = self._drawn, 0
        while self._drawn < saved.drawn and self.draw(tasks):
            if saved.version_1_digest is not None:
                keys: list[Any] = [task.request for task in tasks]
                whole = [key for part in keys for key in part] if self._config.piece_size else keys[0]
                old_digest = version_1.fold_keys(old_digest, whole)
            while tasks:
                yield tasks.popleft()
        found = self._fingerprints(first)
        is_same = (
            self._drawn == saved.drawn
            and saved.digest in (None, self._digest)
            and saved.version_1_digest in (None, old_digest)
            and all(map(int.__eq__, reversed(found), reversed(saved.fingerprints)))
        )
        if saved.has_ended and self.draw(tasks):  # ending may draw random numbers too
            is_same = False
            yield from tasks
        if verify and not is_same:
            raise Diverged(
                "the sampler did not repeat the saved epoch's keys: the dataset, the batch size or the"
                " sampler has changed, or its order depends on more than its state, epoch and generators"
            )

    def has_length(self, saved: SamplerPosition) -> bool:
        return saved.length is None or self._length in (None, saved.length)
