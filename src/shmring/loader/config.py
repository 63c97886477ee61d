"""A loader's options, and the part of a loader that differs between numpy and torch."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from operator import index
from typing import Any, Protocol

from ..records.stream import RecordStream
from .resume.checkpoint import Seeds


def positive(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return index(value)


def refuse(conflict: object, message: str) -> None:
    if conflict:
        raise ValueError(message)


def as_context(context: str | BaseContext | None) -> BaseContext | None:
    if not isinstance(context, str | BaseContext | None):
        raise TypeError(f"multiprocessing_context must be a context or its name, not {context!r}")
    return multiprocessing.get_context(context) if isinstance(context, str) else context


class Pinner(Protocol):
    """Moves batches to pinned memory."""

    def start(self, batch: Any) -> Callable[[], Any]:
        """Returns a function that waits for the pinned batch."""

    def close(self) -> None: ...


class Framework(Protocol):
    """Seeds, worker set-up, collation and pinning: numpy's or torch's. It has no state."""

    batch_sampler_type: type  # which does nothing but group its `sampler`'s keys

    def is_iterable(self, dataset: Any) -> bool: ...

    def collator(self, collate_fn: Any, in_worker: bool) -> Callable[[Any], Any]: ...

    def fresh_seeds(self, seed: int | None, epoch: int, rank: int, ranks: int) -> Seeds:
        """An epoch's seeds, before anything is drawn."""

    def open_sampler(
        self, config: "LoaderConfig", open_it: Callable[[], None], seeds: Seeds, workers_are_new: bool
    ) -> Seeds:
        """Calls `open_it`, and returns `seeds` with whatever it has drawn."""

    def prepare_worker(self, dataset: Any, worker: int, num_workers: int, seeds: Seeds) -> None:
        """Runs before each pass: in each worker, or in the consumer if `num_workers` is 0."""

    def pinner(self, config: "LoaderConfig") -> Pinner | None: ...

    def cannot_save(self, reason: str) -> None:
        """Raises, or lets the checkpoint do without the state that failed."""

    def cannot_resume(self, reason: str, outcome: str) -> None:
        """Raises, or lets the loader go on to the `outcome`."""


@dataclass(frozen=True)
class Extras:
    """The options that torch's loader does not have. They cannot change."""

    seed: int | None = None
    early_preload: bool = False
    load_indefinitely: bool = False
    rebatched_worker_size: int | None = None
    auto_distributed_partitioning: bool = False


@dataclass(frozen=True)
class LoaderConfig:
    """The options of one pass. As in torch, a program may change some of them between passes."""

    framework: Framework
    dataset: Any
    is_iterable: bool
    sampler: Any  # the batch sampler, if there is one
    is_batched: bool
    batch_size: int | None
    drop_last: bool
    num_workers: int
    window: int  # how many tasks are in flight
    piece_size: int | None
    collate_fn: Callable[[Any], Any]
    worker_init_fn: Callable[[int], None] | None
    context: BaseContext | None
    timeout: float
    persistent_workers: bool
    in_order: bool
    load_indefinitely: bool
    generator: Any
    pin_memory: bool

    @classmethod
    def of(cls, loader: Any, framework: Framework, extras: Extras, **overrides: Any) -> "LoaderConfig":
        """Reads the attributes that torch's loader has, so `loader` may be a stock one."""
        is_batched = loader.batch_size is not None or loader.batch_sampler is not None
        piece_size = extras.rebatched_worker_size if is_batched and loader.num_workers else None
        options = {
            "is_iterable": framework.is_iterable(loader.dataset),
            "sampler": loader.sampler if loader.batch_sampler is None else loader.batch_sampler,
            "is_batched": is_batched,
            "window": loader.num_workers * (loader.prefetch_factor or 0),
            "piece_size": piece_size and index(piece_size),
            "collate_fn": framework.collator(loader.collate_fn, loader.num_workers > 0),
            "context": as_context(loader.multiprocessing_context),
            "in_order": getattr(loader, "in_order", True) or piece_size is not None,
            "load_indefinitely": extras.load_indefinitely and loader.num_workers > 0,
            "generator": None,
            "pin_memory": False,
        }
        for name in _SAME_NAMES:
            options[name] = getattr(loader, name)
        return cls(framework, **(options | overrides))

    @property
    def is_records(self) -> bool:
        return isinstance(self.dataset, RecordStream)

    @property
    def is_stream(self) -> bool:
        """Whether each worker iterates its own copy of the dataset."""
        return self.is_iterable and not self.is_records

    @property
    def keeps_workers(self) -> bool:
        return self.persistent_workers and self.num_workers > 0

    @property
    def request_size(self) -> int:
        """How many samples a stream's worker is asked for at once."""
        return self.piece_size or self.batch_size or 1

    def has_new_workers(self, is_first_epoch: bool) -> bool:
        return is_first_epoch or not self.keeps_workers


_SAME_NAMES = (
    *("dataset", "batch_size", "drop_last", "num_workers"),
    *("worker_init_fn", "timeout", "persistent_workers"),
)
