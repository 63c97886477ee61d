"""Loading an epoch before it is asked for, and telling whether that was the right one."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from .config import LoaderConfig
from .epoch import Epoch
from .fetch import WorkerSpec
from .messages import BatchTask
from .resume.checkpoint import Opening
from .resume.frozen import Frozen
from .resume.generators import globals_were_seeded
from .resume.layers import Layers, epoch_of
from .resume.stateful import is_stateful


def can_preload(config: LoaderConfig, layers: Layers, is_first: bool) -> bool:
    """Only if a wrong guess would be noticed, and could be undone."""
    hides_epoch = None in [*map(epoch_of, layers.epoch_samplers), *layers.dataset_epochs()]
    is_used_up = config.is_records or any(
        isinstance(one, Iterator) or is_stateful(one) for one in layers.samplers
    )
    cannot_go_back = (
        config.is_stream and config.keeps_workers and not (is_first or is_stateful(config.dataset))
    )
    return config.num_workers > 0 and not (hides_epoch or is_used_up or cannot_go_back)


def would_repeat(opening: Opening, config: LoaderConfig, layers: Layers) -> bool:
    """Whether an epoch that opened now would have the same keys, but for the timing of its random draws."""
    uses_globals = layers.may_use_globals or (config.framework.uses_global_generator and not config.generator)
    return layers.are_at(opening) and not (uses_globals and globals_were_seeded(opening.global_generators))


def _copy_of(task: BatchTask) -> BatchTask:
    """A sampler may reuse the list that it has yielded."""
    keys = task.request and task.request.keys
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
    epochs_before: list[int | None]
    epochs_after: list[int | None]
    generators_after: Frozen

    @classmethod
    def load(cls, config: LoaderConfig, layers: Layers, step: int, begin: Callable[[], Epoch]) -> "Preloaded":
        epochs, generators = layers.sampler_epochs(), layers.save_generators()
        try:
            for sampler in layers.epoch_samplers if step else ():
                sampler.set_epoch(sampler.epoch + step)
            epoch = begin()
            spare_tasks: list[BatchTask] = []
            for count in range(config.window):
                epoch.scheduler.fill(count + 1)
                spare_tasks += map(_copy_of, list(epoch.ledger.dealt)[count:])
            after = layers.sampler_epochs(), layers.save_generators()
            return cls(epoch, spare_tasks, epochs, *after)
        finally:
            layers.set_epochs(epochs, [])
            layers.restore_generators(generators)

    def has_right_keys(self, config: LoaderConfig, layers: Layers) -> bool:
        ledger = self.epoch.ledger
        return (
            config.sampler is ledger.config.sampler
            and config.num_workers == ledger.config.num_workers
            and would_repeat(ledger.opening, config, layers)
            and (config.is_stream or layers.dataset_epochs() == ledger.opening.dataset_epochs)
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
        layers.set_epochs(self.epochs_after, [])
        layers.restore_generators(self.generators_after)
