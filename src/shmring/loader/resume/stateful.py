"""Asking a dataset or sampler, and its iterator, for their state, in torchdata's order of calls."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from .checkpoint import UNTIL_END, Baseline, Snapshot
from .fingerprint import are_equal
from .frozen import Frozen, freeze


def is_stateful(value: Any) -> bool:
    try:
        inspect.signature(value.state_dict).bind()  # some libraries' take arguments
        return callable(value.load_state_dict)
    except Exception:  # a `__getattr__` may raise anything
        return False


class StateTracker:
    """Follows one pass. `owner` is the dataset or sampler, and `baseline` is where it stood before.

    A state that `is_partial` is never taken for a position, so the pass is replayed instead."""

    def __init__(self, owner: Any, baseline: Baseline | None = None, is_partial: bool = False) -> None:
        self._is_partial = is_partial
        self._owner = owner if is_stateful(owner) else None
        self._iterator: Any = None
        self.has_owner = self.is_stateful = self._owner is not None
        self.problem: str | None = None  # why the last attempt to get the state failed
        self.start_from(baseline)

    def start_from(self, baseline: Baseline | None) -> None:
        self._baseline = baseline
        self._snapshots: deque[Snapshot] = deque(maxlen=2)
        self._loaded: Snapshot | None = None
        self._last_asked: tuple[int, Frozen | None] = 0, None
        self.has_compared = False  # two states from different steps
        self.holds_place = not self._is_partial  # as far as we know: some states say nothing of the position

    def load_owner(self, state: Frozen | None) -> None:
        self._iterator = None
        if self._owner is not None and state is not None and "owner" in (parts := state.thaw()):
            self._owner.load_state_dict(parts["owner"])

    def load(self, snapshot: Snapshot | None) -> None:
        """Before `open`."""
        self.load_owner(snapshot.state if snapshot else None)
        self._loaded = snapshot

    def open(self, iterable: Any, state: Frozen | None = None) -> Iterator[Any]:
        """After `load` of the same state."""
        iterator: Any = iter(iterable)
        self._iterator = iterator if iterator is not self._owner and is_stateful(iterator) else None
        self.is_stateful = self.has_owner or self._iterator is not None
        if self._iterator is not None and state is not None and "iterator" in (parts := state.thaw()):
            iterator.load_state_dict(parts["iterator"])
        return iterator  # type: ignore[no-any-return]

    def release(self) -> None:
        self._iterator = None

    @property
    def has_iterator(self) -> bool:
        return self._iterator is not None

    def _ask(self, **parts: Any) -> Frozen | None:
        """A failure must cost only the checkpoint, which nobody may ever ask for."""
        asked = {name: part for name, part in parts.items() if part is not None}
        try:
            state = freeze({name: part.state_dict() for name, part in asked.items()}) if asked else None
        except Exception as error:
            names = " or ".join(type(part).__name__ for part in asked.values())
            self.problem = f"the state_dict() of {names} failed or cannot be pickled: {error!r}"
            return None
        self.problem = None
        return state

    def owner_state(self) -> Frozen | None:
        return self._ask(owner=self._owner)

    def state(self) -> Frozen | None:
        return self._ask(owner=self._owner, iterator=self._iterator)

    def place(self, steps: int) -> Frozen | None:
        """The state inside the pass; None if it has not changed with the batches, and so is no position."""
        if self._is_partial:
            return None
        if self._loaded is not None and self._loaded.steps == steps:
            return self._loaded.state  # it may not take effect before the next batch
        state = self.state()
        last_steps, last_state = self._last_asked
        if steps != last_steps:
            self.has_compared = last_state is not None
            self.holds_place, self._last_asked = state not in (None, last_state), (steps, state)
        is_as_before = not self._snapshots and self._baseline is not None and state == self._baseline.state
        return state if self.holds_place and not is_as_before else None

    def remember(self, snapshot: Snapshot) -> None:
        self._snapshots.append(snapshot)

    def lead_up(self, steps: int, has_ended: bool) -> Baseline:
        """How to bring a copy to this point, with no state or generators yet."""
        before = self._baseline or Baseline(None, None)
        if not (self.has_owner and self.holds_place):
            return Baseline(None, None)
        if not steps and not has_ended:
            return Baseline(None, None, before.origin, before.lead_up)
        for snapshot in reversed(self._snapshots):
            if snapshot.steps < steps or has_ended:
                return Baseline(None, None, snapshot, [UNTIL_END if has_ended else steps - snapshot.steps])
        origin = before.origin or Snapshot(0, before.generators, before.state)
        return Baseline(None, None, origin, [*before.lead_up, UNTIL_END if has_ended else steps])

    def restore(
        self,
        baseline: Baseline,
        open_pass: Callable[[Snapshot | None], None],
        step: Callable[[], bool],
        close_pass: Callable[[], None],
        adjust: Callable[[], None],
    ) -> None:
        """Brings the owner to a point between passes. `step` says whether there was another batch, and
        `adjust` makes the changes that the program made after the last pass."""
        if self.has_owner:
            for number, steps in enumerate(baseline.lead_up):
                with suppress(Exception):  # the comparison below shows whether that mattered
                    open_pass(None if number else baseline.origin)
                    all(step() for _ in (count() if steps == UNTIL_END else range(steps)))
            adjust()
            # The state may be from before or after a generator's `finally` block.
            has_arrived = baseline.state is None or are_equal(self.owner_state(), baseline.state)
            close_pass()
            if not has_arrived and not are_equal(self.owner_state(), baseline.state):
                self.load_owner(baseline.state)
        adjust()
        self.start_from(baseline)
