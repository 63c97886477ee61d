"""The numpy loader's rules: what counts as iterable, and how workers are seeded."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .config import LoaderConfig
from .resume.checkpoint import Seeds
from .sources.sampling import Batches
from .worker_info import WorkerInfo, become_worker

_WORKER_STREAM = 1  # tells the workers' seeds from the shuffle's


class NumpyFramework:
    batch_sampler_type: type = Batches

    def is_iterable(self, dataset: Any) -> bool:
        # Their iterable datasets inherit a `__getitem__` that only raises.
        for name in "torch.utils.data", "paddle.io":
            if (module := sys.modules.get(name)) and isinstance(dataset, module.IterableDataset):
                return True
        indexable = hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
        if not indexable and not isinstance(dataset, Iterable):
            raise TypeError(
                f"a dataset needs __getitem__ or __iter__, and {type(dataset).__name__} has neither"
            )
        return isinstance(dataset, Iterable) and not (indexable and hasattr(dataset, "__len__"))

    def collator(self, collate_fn: Callable[[Any], Any], in_worker: bool) -> Callable[[Any], Any]:
        return collate_fn

    def fresh_seeds(self, seed: int | None, epoch: int, rank: int, ranks: int) -> Seeds:
        return Seeds(seed or 0, None, epoch, rank, ranks)

    def open_sampler(
        self, config: LoaderConfig, open_it: Callable[[], None], seeds: Seeds, workers_are_new: bool
    ) -> Seeds:
        open_it()
        return seeds

    def prepare_worker(self, dataset: Any, worker: int, num_workers: int, seeds: Seeds) -> None:
        if num_workers:
            key = _WORKER_STREAM, seeds.epoch, 0, seeds.rank, worker  # the 0 keeps seeded runs as they were
            words = np.random.SeedSequence(seeds.base, spawn_key=key).generate_state(5)
            become_worker(WorkerInfo(worker, num_workers, int(words[0]), dataset), words[1:])

    def pinner(self, config: LoaderConfig) -> None:
        return None

    def cannot_save(self, reason: str) -> None:
        raise TypeError(f"cannot save the loader's place: {reason}")

    def cannot_resume(self, reason: str, outcome: str) -> None:
        raise ValueError(f"cannot resume: {reason}")
