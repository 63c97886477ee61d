"""A loader's options, and what follows from them alone."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from operator import index
from typing import Any

from ..records.stream import RecordStream
from .fetch import Job, RecordDecoder
from .sources.sampling import in_batches, partition
from .wrappers import datasets_in, samplers_in


def positive(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return index(value)


def refuse(conflict: object, message: str) -> None:
    if conflict:
        raise ValueError(message)


class Options:
    """A face checks and sets those that torch has."""

    dataset: Any
    batch_size: int | None
    sampler: Any
    batch_sampler: Any
    num_workers: int
    collate_fn: Any
    drop_last: bool
    timeout: float
    worker_init_fn: Any
    multiprocessing_context: Any
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool
    _seed: int | None
    _iterable: bool
    _prepare_worker: Callable[[Job, int, Any], None]

    def _set_extras(
        self,
        shuffle: bool,
        has_sampler: bool,
        early_preload: bool,
        load_indefinitely: bool,
        rebatched_worker_size: int | None,
        auto_distributed_partitioning: bool,
    ) -> None:
        self.early_preload, self.load_indefinitely = early_preload, load_indefinitely
        self.rebatched_worker_size = rebatched_worker_size
        self.auto_distributed_partitioning = auto_distributed_partitioning
        preloads = early_preload or load_indefinitely
        refuse(preloads and not self.num_workers, "early_preload and load_indefinitely need num_workers > 0")
        if rebatched_worker_size is not None:
            positive("rebatched_worker_size", rebatched_worker_size)
            refuse(not self._is_batched(), "rebatched_worker_size needs batches, but batch_size is None")
        if auto_distributed_partitioning:
            refuse(
                self._iterable or has_sampler,
                "auto_distributed_partitioning needs a map-style dataset and no sampler of yours",
            )
            seed = (self._seed or 0) if shuffle else None
            samplers = partition(self.dataset, seed, self.batch_size, self.drop_last)
            vars(self).update(zip(("sampler", "batch_sampler"), samplers, strict=True))  # torch guards these

    def _is_batched(self) -> bool:
        return self.batch_size is not None or self.batch_sampler is not None

    def _outer_sampler(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _samplers(self) -> list[Any]:
        return [] if self._iterable else samplers_in(self._outer_sampler(), datasets_in(self.dataset))

    def _holders(self) -> list[Any]:
        """Whatever may keep an epoch or a generator that decides the order."""
        return [self, *self._samplers()]

    def _piece_size(self) -> int | None:
        return self.rebatched_worker_size if self.num_workers else None

    def _window(self) -> int:
        return self.num_workers * (self.prefetch_factor or 0)

    def _collator(self) -> Any:
        return self.collate_fn

    def _job(self) -> Job:
        dataset, records = self.dataset, isinstance(self.dataset, RecordStream)
        return Job(
            dataset=RecordDecoder(dataset._decoders) if records else dataset,
            collate_fn=self._collator(),
            batched=self._is_batched(),
            iterable=self._iterable and not records,
            drop_last=self.drop_last and not self._piece_size(),
            num_workers=self.num_workers,
            worker_init_fn=self.worker_init_fn,
            prepare_worker=type(self)._prepare_worker,
        )

    def _open_requests(self) -> Iterator[Any]:
        size = self.batch_size
        if isinstance(self.dataset, RecordStream):
            records = self.dataset._raw()
            return records if size is None else in_batches(records, size, self.drop_last)
        requests: Iterable[Any] = (
            repeat(self._piece_size() or size or 1) if self._iterable else self._outer_sampler()
        )
        return iter(requests)
