"""Going on from saved global generators without setting the program's.

torch draws every shuffle from its global generator, and without workers so do augmentations. If a resumed
program has not restored a generator, the loader draws from a private copy of the saved one. In the run that
was interrupted the program shared that generator, so whatever it draws now is skipped in the copy too."""

import random
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .generators import States, global_generators, restore, save, was_seeded

_MOST_WORDS = 1 << 25  # how far a generator is searched, which takes about 0.2 s
_LARGEST_READ = 1 << 20
_SIGNATURE_WORDS = 4


def _scratch(name: str, state: Any) -> tuple[Any, Callable[[int], bytes]] | None:
    """A generator in that state, and a function that draws some of its 32-bit words."""
    generator: Any
    read: Callable[[int], bytes]
    if name == "random":
        generator = random.Random(0)
        read = lambda words: generator.randbytes(4 * words)  # noqa: E731
    elif name == "numpy" and state["bit_generator"] == "MT19937":
        generator = np.random.RandomState(0)
        read = lambda words: generator.bytes(4 * words)  # noqa: E731
    elif name == "torch":
        torch = sys.modules["torch"]
        generator = torch.Generator()
        read = lambda words: (  # noqa: E731
            torch.empty(words, dtype=torch.int32, device="cpu").random_(generator=generator).numpy().tobytes()
        )
    else:
        return None
    restore(generator, state)
    return generator, read


def _distance(name: str, start: Any, end: Any) -> int | None:
    """How many words were drawn between two states; None if `end` does not follow soon after `start`."""
    source, target = _scratch(name, start), _scratch(name, end)
    if source is None or target is None:
        return None
    signature, words, passed = target[1](_SIGNATURE_WORDS), b"", 0
    while passed < _MOST_WORDS:
        words += source[1](min(passed + 256, _LARGEST_READ))
        if (found := words.find(signature)) >= 0:
            return passed + found // 4
        passed += len(words) // 4 - _SIGNATURE_WORDS
        words = words[-len(signature) :]
    return None


def _advanced(name: str, state: Any, words: int) -> Any:
    scratch = _scratch(name, state)
    if scratch is None:
        return state
    for done in range(0, words, _LARGEST_READ):
        scratch[1](min(words - done, _LARGEST_READ))
    return save(scratch[0])


@dataclass(eq=False)
class _Copy:
    name: str
    state: Any
    last_seen: Any  # the state of the program's generator
    users: set[int]  # the loaders that draw from it
    is_unused: bool = True
    is_released: bool = False

    def _is_behind(self, state: Any) -> bool:
        return _distance(self.name, self.state, state) is not None

    def follow(self, now: Any) -> bool:
        """Skips what the program has drawn. False if it has seeded or restored its generator instead."""
        before, self.last_seen = self.last_seen, now
        if now == before:
            return True
        if was_seeded(self.name, before, now):
            return False
        words = _distance(self.name, before, now)
        if words is None:  # torch's has the same seed as before, so it may just have drawn very much
            return self.name == "torch" and not self._is_behind(now)
        self.state = _advanced(self.name, self.state, words)
        return True

    def follow_start_up(self, now: Any, inside_epoch: bool) -> bool:
        """What a program draws before its first batch was not drawn at this point of the saved run. And if it
        seeds each epoch, it seeds the interrupted one again, which must not undo what that epoch drew."""
        before, state = self.last_seen, self.state
        if now == before:
            return True
        may_follow_state = not was_seeded(self.name, state, now)
        if now == state or (may_follow_state and self._is_behind(now) and not self._is_behind(before)):
            return False
        is_kept = self.follow(now)
        self.state = state
        return is_kept or inside_epoch


_copies: "weakref.WeakSet[_Copy]" = weakref.WeakSet()


def _copy_for(loader_number: int, name: str, saved: Any, now: Any) -> _Copy:
    """Loaders that were saved together share one copy. With one each, they would shuffle alike."""
    for copy in list(_copies):
        if copy.is_unused and (copy.name, copy.state) == (name, saved) and loader_number not in copy.users:
            copy.users.add(loader_number)
            return copy
    copy = _Copy(name, saved, now, {loader_number})
    _copies.add(copy)
    return copy


class PrivateGlobals:
    """Empty, and false, unless a checkpoint was loaded whose generators the program has not restored."""

    def __init__(
        self, saved: States | None = None, inside_epoch: bool = False, loader_number: int = -1
    ) -> None:
        self._copies: dict[str, _Copy] = {}
        self._inside_epoch = inside_epoch
        generators = global_generators()
        for name in generators.keys() & (saved or {}).keys():
            if saved and saved[name] != (now := save(generators[name])):
                self._copies[name] = _copy_for(loader_number, name, saved[name], now)

    def __bool__(self) -> bool:
        return bool(self._copies)

    def _follow_program(self) -> None:
        generators = global_generators()
        for name, copy in list(self._copies.items()):
            if not copy.is_released:
                now = save(generators[name])
                is_kept = (
                    copy.follow_start_up(now, self._inside_epoch) if copy.is_unused else copy.follow(now)
                )
                copy.is_released, copy.is_unused = not is_kept, is_kept and copy.is_unused
            if copy.is_released:
                del self._copies[name]

    def states(self) -> States:
        """The states that the loader would draw from now."""
        self._follow_program()
        return {
            name: self._copies[name].state if name in self._copies else save(generator)
            for name, generator in global_generators().items()
        }

    def leave_epoch(self) -> None:
        self._inside_epoch = False

    def adopt(self, states: States) -> None:
        for name, copy in self._copies.items():
            copy.state = states[name]

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Puts the copies in place of the global generators."""
        self._follow_program()
        copies, self._copies, generators = self._copies, {}, global_generators()
        try:
            for name, copy in copies.items():
                copy.is_unused = False
                restore(generators[name], copy.state)
            yield
        finally:
            for name, copy in copies.items():
                copy.state = save(generators[name])
                restore(generators[name], copy.last_seen)
            self._copies = copies
