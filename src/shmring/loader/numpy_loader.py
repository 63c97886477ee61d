"""The loader that needs only numpy."""

from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np

from .collate import default_collate
from .config import Extras, LoaderConfig, as_context, positive, refuse
from .frontend import Frontend, attach_pipeline, has_pipeline, pipeline_of
from .iterator import BatchIterator, length_of
from .numpy_framework import NumpyFramework
from .sources.sampling import Batches, Order

_FRAMEWORK = NumpyFramework()
_FIXED = "dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"


def _unchanged(sample: Any) -> Any:
    return sample


class _Seed:
    """What fixes the shuffle and the workers' generators: given, drawn, or from a checkpoint."""

    def __get__(self, loader: Frontend | None, kind: type) -> Any:
        # Unlike a property, this gives way to a subclass's own attribute.
        return self if loader is None else pipeline_of(loader).seed


class DataLoader(Frontend):
    """Yields batches of numpy arrays from a dataset, loaded by worker processes through shared memory.

    The arguments up to `in_order` mean what they do in torch. `seed` fixes the shuffle and the workers'
    random generators. `early_preload` starts loading now, and `load_indefinitely` starts each epoch while
    the one before ends. With `rebatched_worker_size`, workers make pieces of that many samples, which are
    joined into batches. `auto_distributed_partitioning` gives each rank its own part of the dataset.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        *,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | BaseContext | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        in_order: bool = True,
        seed: int | None = None,
        early_preload: bool = False,
        load_indefinitely: bool = False,
        rebatched_worker_size: int | None = None,
        auto_distributed_partitioning: bool = False,
    ) -> None:
        iterable = _FRAMEWORK.is_iterable(dataset)
        has_sampler = sampler is not None or batch_sampler is not None
        self.num_workers = positive("num_workers", num_workers, least=0)
        refuse(not timeout >= 0, f"timeout must not be negative, but is {timeout}")
        refuse(iterable and (shuffle or has_sampler), "an iterable dataset takes no shuffle or sampler")
        refuse(sampler is not None and shuffle, "sampler conflicts with shuffle")
        refuse(
            batch_sampler is not None and (batch_size != 1 or shuffle or sampler is not None or drop_last),
            "batch_sampler conflicts with batch_size, shuffle, sampler and drop_last",
        )
        refuse(batch_size is None and drop_last, "drop_last needs batches, but batch_size is None")
        for name, given in [
            ("timeout", timeout),
            ("multiprocessing_context", multiprocessing_context),
            ("prefetch_factor", prefetch_factor is not None),
            ("persistent_workers", persistent_workers),
        ]:
            refuse(given and not num_workers, f"{name} needs num_workers > 0")
        if seed is None:  # ranks must agree on it
            seed = 0 if auto_distributed_partitioning else int(np.random.randint(2**53))

        self.dataset, seed = dataset, positive("seed", seed, least=0)
        self.batch_size = (
            None if batch_size is None or batch_sampler is not None else positive("batch_size", batch_size)
        )
        if sampler is None and not iterable:
            sampler = Order(dataset, seed if shuffle else None)
        if self.batch_size is not None and not iterable:
            batch_sampler = Batches(sampler, self.batch_size, drop_last)
        self.sampler, self.batch_sampler, self.drop_last = sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (_unchanged if batch_size is None else default_collate)
        self.timeout, self.worker_init_fn, self.in_order = timeout, worker_init_fn, in_order
        self.multiprocessing_context = as_context(multiprocessing_context)
        self.persistent_workers = persistent_workers
        self.prefetch_factor = None
        if num_workers:
            self.prefetch_factor = (
                2 if prefetch_factor is None else positive("prefetch_factor", prefetch_factor)
            )
        extras = Extras(
            seed, early_preload, load_indefinitely, rebatched_worker_size, auto_distributed_partitioning
        )
        attach_pipeline(self, extras, iterable, bool(shuffle), has_sampler)

    seed = _Seed()

    def __config__(self) -> LoaderConfig:
        return LoaderConfig.of(self, _FRAMEWORK, pipeline_of(self).extras)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and has_pipeline(self):
            raise ValueError(f"{name} cannot be changed once the DataLoader has been made")
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator.start(pipeline_of(self), self.__config__())

    def __len__(self) -> int:
        return length_of(self.__config__())
