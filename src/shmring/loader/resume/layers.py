"""The only code that looks inside samplers and datasets: for the epochs and random generators that decide an
order, also where one wraps another."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from .attributes import ChangedAttributes
from .checkpoint import Opening
from .fingerprint import are_equal
from .frozen import Frozen, freeze
from .generators import generators_in, is_generator, restore_all, save_all
from .stateful import is_stateful

_MOST_OBJECTS, _DEEPEST, _LONGEST_LIST = 1000, 6, 64
_LEAVES = {type(None), bool, int, float, str, bytes, dict, np.ndarray}
_DATASET_NAMES = "dataset", "datasets"
_SAMPLER_NAMES = "batch_sampler", "sampler"
# Samplers from these modules are done with the global generators once they have given a key.
_KNOWN_MODULES = "builtins", "torch.utils.data.sampler", "torch.utils.data.distributed", ".sources.sampling"


def _attribute(holder: Any, name: str) -> Any:
    with suppress(Exception):  # a property or a `__getattr__` may raise anything
        return getattr(holder, name)


def epoch_of(holder: Any) -> int | None:
    epoch = _attribute(holder, "epoch")
    return int(epoch) if isinstance(epoch, int | np.integer) else None


def follows_epoch(holder: Any) -> bool:
    return callable(_attribute(holder, "set_epoch"))


def _wrapped(layer: Any, names: tuple[str, ...]) -> Iterator[Any]:
    for name, value in list((_attribute(layer, "__dict__") or {}).items()):
        for inner in value if name == "datasets" and isinstance(value, list | tuple) else [value]:
            if inner is not None and (name in names or follows_epoch(type(inner))):
                yield inner


def _layers(outer: Any, names: tuple[str, ...], known: list[Any], outermost: bool = False) -> list[Any]:
    """Outermost first. With `outermost`, only those with a `set_epoch` that no other such one wraps."""
    layers, seen = [outer], {id(outer), *map(id, known)}
    for layer in layers:
        for inner in () if outermost and follows_epoch(layer) else _wrapped(layer, names):
            if id(inner) not in seen:
                seen.add(id(inner))
                layers.append(inner)
    return list(filter(follows_epoch, layers)) if outermost else layers


def datasets_in(dataset: Any) -> list[Any]:
    return _layers(dataset, _DATASET_NAMES, [])


def generators_under(roots: dict[str, Any]) -> dict[str, Any]:
    """Those of a dataset, its transforms or a collator, by path. The search is short, and calls no method."""
    found, seen = {}, set()
    paths = [(name, root, 0) for name, root in roots.items()]
    for path, value, depth in islice(paths, _MOST_OBJECTS):
        if id(value) in seen or issubclass(type(value), type | ModuleType):
            continue
        seen.add(id(value))
        if is_generator(value):
            found[path] = value
        elif depth < _DEEPEST:
            parts = _parts(value)
            paths += ((f"{path}.{key}", part, depth + 1) for key, part in parts if type(part) not in _LEAVES)
    return found


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if type(value) in (list, tuple):
        # A list of samples is left alone: looking at an object copies its page in a forked worker.
        holds_objects = 0 < len(value) <= _LONGEST_LIST and type(value[0]) not in _LEAVES | {list, tuple}
        return list(enumerate(value)) if holds_objects else []
    try:
        return list(object.__getattribute__(value, "__dict__").items())
    except Exception:
        return []


def _hugging_face_streams(dataset: Any) -> list[Any]:
    kind = getattr(sys.modules.get("datasets"), "IterableDataset", None)
    return [one for one in datasets_in(dataset) if isinstance(one, kind)] if isinstance(kind, type) else []


def state_omits_samples(dataset: Any) -> bool:
    """Hugging Face leaves a shuffle buffer out of a stream's state, so loading that would skip samples."""
    steps = [vars(stream).get("_ex_iterable") for stream in _hugging_face_streams(dataset)]
    for step in steps:
        parts = getattr(step, "__dict__", {})
        steps += [parts["ex_iterable"]] if "ex_iterable" in parts else parts.get("ex_iterables", [])
    return any(type(step).__name__ == "BufferShuffledExamplesIterable" for step in steps)


def forget_loaded_state(dataset: Any) -> None:
    """A Hugging Face stream would go back to a loaded state in every later pass, until `set_epoch`."""
    for stream in _hugging_face_streams(dataset):
        if "_starting_state_dict" in vars(stream):
            stream.load_state_dict({})


def _set_epochs(layers: list[Any], epochs: list[int | None]) -> None:
    for layer, epoch in zip(layers, epochs, strict=False):
        if epoch is not None and epoch_of(layer) not in (None, epoch):
            if follows_epoch(layer):
                layer.set_epoch(epoch)
            else:
                with suppress(AttributeError):  # it is derived from something else
                    layer.epoch = epoch


def _is_known(sampler: Any) -> bool:
    return type(sampler).__module__.endswith(_KNOWN_MODULES)


class _Holder:
    def __init__(self, generator: Any) -> None:
        self.generator = generator


class Layers:
    """A loader's samplers and datasets. `sampler` is None for an iterable dataset."""

    def __init__(self, sampler: Any, dataset: Any, generator: Any, attributes: ChangedAttributes) -> None:
        self._attributes = attributes
        self._sampler, self._known = sampler, datasets_in(dataset)
        self.samplers = [] if sampler is None else _layers(sampler, _SAMPLER_NAMES, self._known)
        self.epoch_datasets = list(filter(follows_epoch, self._known))
        self._holders = [_Holder(generator), *self.samplers]

    @property
    def may_use_globals(self) -> bool:
        return not all(map(_is_known, self.samplers))

    def _opaque_samplers(self) -> list[Any]:
        return [None if _is_known(sampler) or is_stateful(sampler) else sampler for sampler in self.samplers]

    def save_attributes(self, with_unchanged: bool = False) -> Frozen | None:
        return self._attributes.save(self._opaque_samplers(), with_unchanged)

    def restore_attributes(self, saved: Frozen | None) -> None:
        self._attributes.restore(self._opaque_samplers(), saved)

    @property
    def epoch_samplers(self) -> list[Any]:
        """Those to tell of an epoch. It is up to them to tell the samplers inside them."""
        return _layers(self._sampler, _SAMPLER_NAMES, self._known, outermost=True)

    def sampler_epochs(self) -> list[int | None]:
        return list(map(epoch_of, self.samplers))

    def dataset_epochs(self) -> list[int | None]:
        return list(map(epoch_of, self.epoch_datasets))

    def set_epochs(self, samplers: list[int | None], datasets: list[int | None]) -> None:
        _set_epochs(self.samplers, samplers)
        _set_epochs(self.epoch_datasets, datasets)

    def generators(self) -> dict[str, Any]:
        return generators_in(self._holders)

    def save_generators(self) -> Frozen:
        return freeze(save_all(self.generators()))

    def are_at(self, opening: Opening) -> bool:
        """Whether the samplers would give the order of that epoch."""
        has_epochs = self.sampler_epochs() == opening.sampler_epochs
        return has_epochs and are_equal(self.save_generators(), opening.generators)

    def restore_generators(self, saved: Frozen) -> None:
        restore_all(self.generators(), saved.thaw())
