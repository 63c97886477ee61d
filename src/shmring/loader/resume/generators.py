"""Saving and restoring the random generators of `random`, numpy, torch and Paddle, as plain values."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.random

from ._inspect import copy_fields, have_fields, holds_bytes
from .frozen import Frozen, freeze

# The objects behind the functions of `random` and `numpy.random`.
_PYTHON: Any = vars(random)["_inst"]
_NUMPY: Any = np.random.mtrand._rand
_SEEDED_FIRST_WORD = 1 << 31  # of a Mersenne Twister that was seeded from an array

States = dict[str, Any]  # by the name of a library, or of an attribute


def is_generator(value: Any) -> bool:
    torch = sys.modules.get("torch")
    kinds = random.Random, np.random.RandomState, np.random.Generator, *([torch.Generator] if torch else [])
    return issubclass(type(value), kinds) and not issubclass(type(value), random.SystemRandom)


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def save(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return _with_lists(generator.bit_generator.state)
    if not hasattr(generator, "manual_seed"):
        return _with_lists(generator.get_state(legacy=False))
    state = generator.get_state()
    return state.numpy().tobytes() if hasattr(state, "numpy") else state.__getstate__()  # torch, or Paddle


def restore(generator: Any, state: Any) -> None:
    if hasattr(generator, "getstate"):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif not hasattr(generator, "manual_seed"):
        generator.set_state(state)
    elif isinstance(state, bytes):
        generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(state, np.uint8).copy()))
    else:
        kind: Any = type(generator.get_state())
        paddle_state = kind.__new__(kind)
        paddle_state.__setstate__(state)
        generator.set_state(paddle_state)


def global_generators() -> dict[str, Any]:
    """Those of the libraries that the program has imported."""
    generators: dict[str, Any] = {"random": random, "numpy": np.random}
    if torch := sys.modules.get("torch"):
        generators["torch"] = torch.default_generator
    if paddle := sys.modules.get("paddle"):
        generators["paddle"] = paddle.base.core.default_cpu_generator()
    return generators


def generators_in(holders: list[Any]) -> dict[str, Any]:
    """Those in the attributes of some objects, named as in "2.generator" for the third object's."""
    return {
        f"{number}.{name}": value
        for number, holder in enumerate(holders)
        for name, value in list(getattr(holder, "__dict__", {}).items())
        if is_generator(value)
    }


def save_all(generators: dict[str, Any]) -> States:
    return {name: save(generator) for name, generator in generators.items()}


def restore_all(generators: dict[str, Any], states: States) -> None:
    for name in generators.keys() & states.keys():
        restore(generators[name], states[name])


@contextmanager
def borrowed(generators: dict[str, Any], states: States) -> Iterator[None]:
    """Sets the generators to `states`, and afterwards undoes that and all that was drawn."""
    before = save_all(generators)
    try:
        restore_all(generators, states)
        yield
    finally:
        restore_all(generators, before)


def _torch_seed(state: Any) -> tuple[int, bool]:
    """The seed that a state comes from, and whether nothing has been drawn since."""
    generator = sys.modules["torch"].Generator()
    restore(generator, state)
    seed = generator.initial_seed()
    return seed, save(generator.manual_seed(seed)) == state


def was_seeded(name: str, before: Any, now: Any) -> bool:
    """Whether `now` is known to come from seeding. Only torch keeps its seed once it has drawn."""
    if name == "torch":
        return _torch_seed(now) != (_torch_seed(before)[0], False)
    if name == "random":
        return bool(now[1][0] == _SEEDED_FIRST_WORD)
    if name == "numpy" and now["bit_generator"] == "MT19937":
        first = now["state"]["key"][0]
        return bool(first == _SEEDED_FIRST_WORD or now == save(np.random.RandomState(first)))
    return False


def globals_were_seeded(since: Frozen) -> bool:
    before, now = since.thaw(), save_all(global_generators())
    changed = [name for name in before.keys() & now.keys() if before[name] != now[name]]
    return any(was_seeded(name, before[name], now[name]) for name in changed)


def seed_globals(seed: int, numpy_seed: Any) -> None:
    random.seed(seed)
    np.random.seed(numpy_seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    if paddle := sys.modules.get("paddle"):
        paddle.seed(seed)


class GeneratorWatch:
    """Tells whether the global generators, or some others, have been drawn from since the last `mark`.

    Saving their states takes as long as loading a small batch. Python's and numpy's keep their state
    in the object, and comparing that memory takes a hundredth of the time."""

    def __init__(self, others: dict[str, Any]) -> None:
        self._others, self.generators = others, global_generators() | others
        self._torch = self.generators.get("torch")
        self._slow = [
            one for name, one in self.generators.items() if name not in ("random", "numpy", "torch")
        ]
        self.mark()

    def mark(self) -> None:
        self._objects = [_PYTHON, _NUMPY, _NUMPY._bit_generator]
        self._fields, self._states = copy_fields(self._objects), list(map(save, self._slow))
        self._torch_state = save(self._torch) if self._torch else b""
        self._spare_normal = _PYTHON.gauss_next
        self._frozen: Frozen | None = None

    def has_changed(self) -> bool:
        if not have_fields(self._objects, self._fields) or _PYTHON.gauss_next is not self._spare_normal:
            return True
        if self._torch is not None and not holds_bytes(self._torch.get_state(), self._torch_state):
            return True
        return bool(self._slow) and list(map(save, self._slow)) != self._states

    def freeze(self) -> Frozen:
        """Their states now. This also marks them."""
        if self._frozen is None or self.has_changed():
            self.mark()
            self._frozen = freeze(save_all(self.generators))
        return self._frozen

    def freeze_others(self) -> Frozen:
        return freeze(save_all(self._others))

    def restore(self, frozen: Frozen | None) -> None:
        if frozen is not None:
            restore_all(self.generators, frozen.thaw())
