"""Going on from saved global generators without setting the program's.

torch draws every shuffle from its global generator, and without workers so do augmentations. If a resumed
program has not restored a generator, the loader draws from a private copy of the saved one. In the run that
was interrupted the program shared that generator, so whatever it draws now is skipped in the copy too."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .generators import States, global_generators, restore, save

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


def _torch_seed(state: Any) -> tuple[int, bool]:
    """The seed that a state comes from, and whether nothing has been drawn since."""
    generator = sys.modules["torch"].Generator()
    restore(generator, state)
    seed = generator.initial_seed()
    return seed, save(generator.manual_seed(seed)) == state


@dataclass
class _Copy:
    state: Any
    last_seen: Any  # the state of the program's generator

    def follow(self, name: str, now: Any, skips_draws: bool, allows_seeding: bool) -> bool:
        """Takes in what the program has done to its generator. False if it has taken that over."""
        before, self.last_seen = self.last_seen, now
        if now == before:
            return True
        if now == self.state:
            return False
        if name == "torch" and _torch_seed(now) != (_torch_seed(before)[0], False):
            was_set = True
        elif (words := _distance(name, before, now)) is not None:
            self.state = _advanced(name, self.state, words * skips_draws)
            return True
        else:
            was_set = name != "torch"  # torch has the same seed as before, so it may have drawn very much
        return (allows_seeding or not was_set) and _distance(name, self.state, now) is None


class PrivateGlobals:
    """Empty, and false, unless a checkpoint was loaded whose generators the program has not restored."""

    def __init__(self, saved: States | None = None, inside_epoch: bool = False) -> None:
        self._copies: dict[str, _Copy] = {}
        self._is_unused, self._inside_epoch = True, inside_epoch
        generators = global_generators()
        for name in generators.keys() & (saved or {}).keys():
            if saved and saved[name] != (now := save(generators[name])):
                self._copies[name] = _Copy(saved[name], now)

    def __bool__(self) -> bool:
        return bool(self._copies)

    def _follow_program(self) -> None:
        # What a program draws before its first batch belongs to starting up. And if it seeds each epoch, it
        # seeds the interrupted one again, which must not undo what that epoch has drawn.
        generators, is_starting = global_generators(), self._is_unused
        for name, copy in list(self._copies.items()):
            if not copy.follow(
                name, save(generators[name]), not is_starting, is_starting and self._inside_epoch
            ):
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
        self._is_unused = False
        copies, self._copies, generators = self._copies, {}, global_generators()
        try:
            for name, copy in copies.items():
                restore(generators[name], copy.state)
            yield
        finally:
            for name, copy in copies.items():
                copy.state = save(generators[name])
                restore(generators[name], copy.last_seen)
            self._copies = copies
