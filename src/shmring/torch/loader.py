"""The torch face of the loader: torch's arguments, seeds and pinning on the one engine."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import torch
import torch.utils.data as data
from torch.utils.data import _utils, dataloader, graph_settings

from ..loader.fetch import Job
from ..loader.finisher import Finisher
from ..loader.pipeline import Engine
from ..loader.resume.checkpoint import Progress
from ..loader.worker import become_worker
from ..loader.wrappers import follows_epoch
from ..records.stream import RecordStream
from .collate import default_collate, use_shared_memory

T_co = TypeVar("T_co", covariant=True)

data.IterableDataset.register(RecordStream)  # type: ignore[type-abstract]


def _seed_pipe(pipe: Any, seed: int) -> None:
    graph_settings.apply_random_seed(pipe, torch.Generator().manual_seed(seed))


def _is_pipe(dataset: Any) -> bool:
    return isinstance(dataset, data.IterDataPipe | data.MapDataPipe)


class DataLoader(Engine, data.DataLoader[T_co]):
    """`torch.utils.data.DataLoader`, with the same arguments and the same batches, through shared memory.

    The options after `in_order` are the numpy loader's; `seed` stands for a `generator` with that seed.
    """

    multiprocessing_context = data.DataLoader.multiprocessing_context

    def __init__(
        self,
        dataset: data.Dataset[T_co] | RecordStream[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        early_preload: bool = False,
        load_indefinitely: bool = False,
        rebatched_worker_size: int | None = None,
        auto_distributed_partitioning: bool = False,
    ) -> None:
        if generator is None and seed is not None:
            generator = torch.Generator().manual_seed(seed)
        data.DataLoader.__init__(
            self,
            dataset,  # type: ignore[arg-type]
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        vars(self).setdefault("seed", seed)  # a subclass may have its own
        self._seed, self._iterable = seed, isinstance(dataset, data.IterableDataset)
        self._set_extras(
            bool(shuffle),
            sampler is not None or batch_sampler is not None,
            early_preload,
            load_indefinitely,
            rebatched_worker_size,
            auto_distributed_partitioning,
        )
        self._start_up()

    def __iter__(self) -> Any:
        return self._get_iterator()

    def _get_iterator(self) -> Any:
        if not self.num_workers and self.timeout:
            raise AssertionError("timeout needs num_workers > 0")
        if self.num_workers and not self.prefetch_factor:
            raise AssertionError("prefetch_factor must be greater than 0 when there are workers")
        return self._iterate()

    def _collator(self) -> Any:
        return default_collate if self.collate_fn is data.default_collate else self.collate_fn

    def _cannot_resume(self, reason: str) -> None:
        # Trainers checkpoint any loader that can; a program that torch's loader runs must still run.
        warnings.warn(f"the epoch starts again, as it would with torch's loader: {reason}", stacklevel=3)

    def _is_over(self, progress: Progress) -> bool:
        # Trainers count batches and never ask for the one after the last. They tell a sampler that has an
        # epoch of the next one; for the others, this has to be assumed.
        if not (self._iterable or progress.pending or any(map(follows_epoch, self._samplers()))):
            with suppress(TypeError):  # it has no length
                return not progress.started or progress.drawn == len(self)
        return not progress.started

    def _share_pipe_seed(self) -> int | None:
        if not isinstance(self.dataset, data.IterDataPipe):
            return None
        seed = torch.empty((), dtype=torch.int64).random_(generator=self.generator).item()
        if dataloader._get_distributed_settings()[0] > 1:  # type: ignore[no-untyped-call]
            torch.distributed.broadcast_object_list(shared := [seed])
            seed = shared[0]
        _seed_pipe(self.dataset, int(seed))
        return int(seed)

    def _open_sampler(
        self, open_it: Callable[[], Iterator[Any]], progress: Progress, anew: bool
    ) -> tuple[Any, Any]:
        """Draws from the generator in torch's order. With workers, torch opens a sampler twice."""
        pipe_seed = self._share_pipe_seed()
        requests, base_seed = open_it(), None
        if progress.is_first or not self.persistent_workers:
            base_seed = torch.empty((), dtype=torch.int64).random_(generator=self.generator).item()
            if self.num_workers and not self._iterable:
                requests = open_it()
            if self.num_workers and pipe_seed is not None:
                self._share_pipe_seed()
        elif anew:  # torch would still have its first workers, and draw nothing
            base_seed = (
                hash(((self.generator or torch.default_generator).initial_seed(), progress.epoch)) % 2**62
            )
        ranks, rank = dataloader._get_distributed_settings()  # type: ignore[no-untyped-call]
        if _is_pipe(self.dataset) and not self.num_workers:
            graph_settings.apply_sharding(self.dataset, ranks, rank)
        return requests, (base_seed, pipe_seed, ranks, rank)

    @staticmethod
    def _prepare_worker(job: Job, worker: int, seeds: Any) -> None:
        base_seed, pipe_seed, ranks, rank = seeds
        if base_seed is not None:
            numpy_seed = _utils.worker._generate_state(base_seed, worker)  # type: ignore[no-untyped-call]
            become_worker(job, worker, base_seed + worker, numpy_seed)
            use_shared_memory()
        if pipe_seed is not None:
            _seed_pipe(job.dataset, pipe_seed)
        if base_seed is not None and _is_pipe(job.dataset):
            graph_settings.apply_sharding(job.dataset, job.num_workers * ranks, worker * ranks + rank)

    def _finisher(self) -> Finisher | None:
        """Pinning copies into torch's own pinned memory, which torch guards until copies from it end."""
        if not self.pin_memory:
            return None
        if self.pin_memory_device:
            warnings.warn("pin_memory_device is deprecated: the current accelerator is used", stacklevel=5)
        if not torch.accelerator.is_available():
            warnings.warn("'pin_memory' argument is set as true but no accelerator is found", stacklevel=5)
            return None
        device = torch.accelerator.current_device_index()
        thread = ThreadPoolExecutor(1, "pin_memory", torch.accelerator.set_device_index, (device,))
        return Finisher(_utils.pin_memory.pin_memory, thread)
