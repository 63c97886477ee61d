"""Loading an epoch before it is asked for, and telling whether that was the right one."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from .config import LoaderConfig
from .epoch import Epoch
from .fetch import WorkerSpec
from .messages import BatchTask
from .resume.frozen import Frozen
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


def _global_seed(config: LoaderConfig) -> int | None:
    torch = sys.modules.get("torch")
    draws_from_it = torch and config.generator is None and config.framework.uses_global_generator
    return torch.initial_seed() if torch and draws_from_it else None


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
    global_seed: int | None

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
            return cls(epoch, spare_tasks, epochs, *after, _global_seed(config))
        finally:
            layers.set_epochs(epochs, [])
            layers.restore_generators(generators)

    def has_right_keys(self, config: LoaderConfig, layers: Layers) -> bool:
        ledger = self.epoch.ledger
        return (
            config.sampler is ledger.config.sampler
            and config.num_workers == ledger.config.num_workers
            and layers.are_at(ledger.opening)
            and (config.is_stream or layers.dataset_epochs() == ledger.opening.dataset_epochs)
            and _global_seed(config) == self.global_seed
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
