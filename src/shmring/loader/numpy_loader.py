"""The loader that needs only numpy."""

import multiprocessing
import sys
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.context import BaseContext
from typing import Any

import numpy as np

from .collate import default_collate
from .config import positive, refuse
from .fetch import Job, is_stateful
from .pipeline import Engine
from .resume.checkpoint import Progress, lacks_state
from .sources.sampling import Batches, Order, count_batches, own_rank
from .worker import become_worker

_WORKER_STREAM = 1  # tells the workers' seeds from the shuffle's
_FIXED = "dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"


def _is_iterable(dataset: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(dataset, torch.utils.data.IterableDataset):
        return True
    indexable = hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
    if not indexable and not isinstance(dataset, Iterable):
        raise TypeError(f"a dataset needs __getitem__ or __iter__, and {type(dataset).__name__} has neither")
    return isinstance(dataset, Iterable) and not (indexable and hasattr(dataset, "__len__"))


def _unchanged(sample: Any) -> Any:
    return sample


class DataLoader(Engine):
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
        iterable, has_sampler = _is_iterable(dataset), sampler is not None or batch_sampler is not None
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
        if isinstance(multiprocessing_context, str):
            multiprocessing_context = multiprocessing.get_context(multiprocessing_context)
        if not isinstance(multiprocessing_context, BaseContext | None):
            raise TypeError(
                f"multiprocessing_context must be a context or its name, not {multiprocessing_context!r}"
            )
        if seed is None:  # ranks must agree on it
            seed = 0 if auto_distributed_partitioning else int(np.random.randint(2**53))

        self.dataset, self._seed = dataset, positive("seed", seed, least=0)
        self.batch_size = (
            None if batch_size is None or batch_sampler is not None else positive("batch_size", batch_size)
        )
        if sampler is None and not iterable:
            sampler = Order(dataset, self._seed if shuffle else None)
        if self.batch_size is not None and not iterable:
            batch_sampler = Batches(sampler, self.batch_size, drop_last)
        self.sampler, self.batch_sampler, self.drop_last = sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (_unchanged if batch_size is None else default_collate)
        self.timeout, self.worker_init_fn, self.in_order = timeout, worker_init_fn, in_order
        self.multiprocessing_context, self.persistent_workers = multiprocessing_context, persistent_workers
        self.prefetch_factor = None
        if num_workers:
            self.prefetch_factor = (
                2 if prefetch_factor is None else positive("prefetch_factor", prefetch_factor)
            )
        self._iterable = iterable
        self._set_extras(
            bool(shuffle),
            has_sampler,
            early_preload,
            load_indefinitely,
            rebatched_worker_size,
            auto_distributed_partitioning,
        )
        self._start_up()

    @property
    def seed(self) -> int | None:
        """What fixes the shuffle and the workers' generators: given, drawn, or from a checkpoint."""
        return self._seed

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_iterable" in vars(self):
            raise ValueError(f"{name} cannot be changed once the DataLoader has been made")
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        return self._iterate()

    def __len__(self) -> int:
        if not self._iterable:
            return len(self._outer_sampler())
        return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)

    def state_dict(self) -> dict[str, Any]:
        """The loader's place in the data, as JSON-safe values, for `load_state_dict`."""
        progress = self._checkpoint()
        if progress.bookmarks is None or (self._iterable and not is_stateful(self.dataset)):
            raise TypeError(f"cannot save the loader's place: {lacks_state(self.dataset)}")
        return progress.to_dict()

    def _cannot_resume(self, reason: str) -> None:
        raise ValueError(f"cannot resume: {reason}")

    def _open_sampler(
        self, open_it: Callable[[], Iterator[Any]], progress: Progress, anew: bool
    ) -> tuple[Any, Any]:
        # `drawn` keeps a resumed epoch from repeating the random numbers of its first batches.
        return open_it(), (self._seed, progress.epoch, progress.drawn, own_rank())

    @staticmethod
    def _prepare_worker(job: Job, worker: int, seeds: Any) -> None:
        seed, *place = seeds
        words = np.random.SeedSequence(seed, spawn_key=(_WORKER_STREAM, *place, worker)).generate_state(5)
        become_worker(job, worker, int(words[0]), words[1:])
