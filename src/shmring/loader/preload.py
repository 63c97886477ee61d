"""Loading an epoch before it is asked for, and telling whether that was the right one."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .config import LoaderConfig
from .epoch import Epoch
from .fetch import WorkerSpec
from .messages import BatchTask
from .resume.checkpoint import Opening
from .resume.frozen import Frozen, freeze
from .resume.generators import global_generators, globals_were_seeded, save_all
from .resume.layers import Layers, epoch_of
from .resume.stateful import is_stateful


def can_preload(config: LoaderConfig, layers: Layers, is_first: bool) -> bool:
    """Only if a wrong guess would be noticed, and could be undone."""
    hides_epoch = None in [*map(epoch_of, layers.epoch_samplers), *layers.dataset_epochs()]
    parts = [*layers.samplers, *(value for held in _attributes(layers.samplers) for value in held.values())]
    has_iterator = any(isinstance(part, Iterator) for part in parts)
    is_used_up = config.is_records or has_iterator or any(map(is_stateful, layers.samplers))
    cannot_go_back = (
        config.is_stream and config.keeps_workers and not (is_first or is_stateful(config.dataset))
    )
    return config.num_workers > 0 and not (hides_epoch or is_used_up or cannot_go_back)


def would_repeat(opening: Opening, layers: Layers) -> bool:
    """Whether an epoch that opened now would have the same keys, but for the timing of its random draws."""
    # Asking an unknown sampler twice might skip keys, so seeding a global generator is no reason to.
    was_seeded = not layers.may_use_globals and globals_were_seeded(opening.global_generators)
    has_same_data = not layers.samplers or layers.dataset_epochs() == opening.dataset_epochs
    return layers.are_at(opening) and has_same_data and not was_seeded


def _attributes(samplers: list[Any]) -> list[dict[str, Any]]:
    return [dict(getattr(sampler, "__dict__", {})) for sampler in samplers]


def _change_attributes(samplers: list[Any], old: list[dict[str, Any]], new: list[dict[str, Any]]) -> None:
    for sampler, before, after in zip(samplers, old, new, strict=True):
        for name in after.keys() & before.keys():
            if before[name] is not after[name]:
                vars(sampler)[name] = after[name]


def _drawn_from(opening: Opening) -> Opening:
    now, before = save_all(global_generators()), opening.global_generators.thaw()
    used = {name: state for name, state in before.items() if state != now[name]}
    return replace(opening, global_generators=freeze(used))


def _copy_of(task: BatchTask) -> BatchTask:
    """A sampler may reuse the list that it has yielded."""
    keys = task.request
    with suppress(Exception):
        keys = copy.deepcopy(keys)
    twin = BatchTask(keys, task.number, task.sampler_snapshot, task.piece, task.ends_batch, task.size)
    if task.error is not None:
        twin.fail(task.error)
    return twin


@dataclass
class Preloaded:
    """The samplers are at the guessed epoch only while keys are drawn, so the program never sees that."""

    epoch: Epoch
    spare_tasks: list[BatchTask]  # for other workers, if only the keys turn out right
    drawn_from: Opening  # with only those global generators that were used
    epochs_after: list[int | None]
    generators_after: Frozen
    attributes_after: list[dict[str, Any]]  # such as a cursor that goes on from pass to pass
    attributes_before: list[dict[str, Any]]

    @classmethod
    def load(cls, config: LoaderConfig, layers: Layers, step: int, begin: Callable[[], Epoch]) -> "Preloaded":
        epochs, generators = layers.sampler_epochs(), layers.save_generators()
        attributes, contents = _attributes(layers.samplers), layers.save_attributes(with_unchanged=True)
        spare_tasks: list[BatchTask] = []
        try:
            for sampler in layers.epoch_samplers if step else ():
                sampler.set_epoch(sampler.epoch + step)
            epoch = begin()
            for count in range(config.window):
                epoch.scheduler.fill(count + 1)
                spare_tasks += map(_copy_of, list(epoch.ledger.dealt)[count:])
            after = layers.sampler_epochs(), layers.save_generators(), _attributes(layers.samplers)
        finally:
            layers.set_epochs(epochs, [])
            layers.restore_generators(generators)
            _change_attributes(layers.samplers, _attributes(layers.samplers), attributes)
            layers.restore_attributes(contents)
        return cls(
            epoch, spare_tasks, _drawn_from(epoch.ledger.opening), *after, _attributes(layers.samplers)
        )

    def has_right_keys(self, config: LoaderConfig, layers: Layers) -> bool:
        ledger = self.epoch.ledger
        return (
            config.sampler is ledger.config.sampler
            and config.num_workers == ledger.config.num_workers
            and would_repeat(self.drawn_from, layers)
        )

    def has_right_batches(self, config: LoaderConfig, layers: Layers, number: int) -> bool:
        ledger = self.epoch.ledger
        return (
            number == ledger.opening.epoch
            and layers.dataset_epochs() == ledger.opening.dataset_epochs
            and WorkerSpec.of(config).works_like(WorkerSpec.of(ledger.config))
            and self.epoch.pool.is_running
        )

    def accept_keys(self, layers: Layers) -> None:
        _change_attributes(self.epoch.ledger.layers.samplers, self.attributes_before, self.attributes_after)
        layers.set_epochs(self.epochs_after, [])
        layers.restore_generators(self.generators_after)
