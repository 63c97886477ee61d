"""torch's loader class, with its arguments and attributes, on our pipeline."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
import torch.utils.data as data

from ..loader.config import Extras, LoaderConfig
from ..loader.frontend import Frontend, attach_pipeline, pipeline_of
from ..records.stream import RecordStream
from . import lightning
from .framework import TorchFramework
from .iterator import TorchIterator

T_co = TypeVar("T_co", covariant=True)

_FRAMEWORK = TorchFramework()
_TAKES_IN_ORDER = "in_order" in inspect.signature(data.DataLoader.__init__).parameters  # since torch 2.6
_is_in_iter = ContextVar("is_in_iter", default=False)

data.IterableDataset.register(RecordStream)  # type: ignore[type-abstract]


def config_of(loader: Any, extras: Extras) -> LoaderConfig:
    """From any torch loader's attributes."""
    return LoaderConfig.of(
        loader,
        _FRAMEWORK,
        extras,
        sampler=loader._index_sampler,
        is_batched=loader._auto_collation,
        generator=loader.generator,
        pin_memory=loader.pin_memory,
    )


class DataLoader(Frontend, data.DataLoader[T_co]):
    """`torch.utils.data.DataLoader`, with the same arguments and the same batches, through shared memory.

    The options after `in_order` are the numpy loader's; `seed` stands for a `generator` with that seed.
    """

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
            **({"in_order": in_order} if _TAKES_IN_ORDER else {}),
        )
        vars(self).setdefault("in_order", in_order)
        extras = Extras(
            seed, early_preload, load_indefinitely, rebatched_worker_size, auto_distributed_partitioning
        )
        has_sampler = sampler is not None or batch_sampler is not None
        attach_pipeline(self, extras, _FRAMEWORK.is_iterable(dataset), bool(shuffle), has_sampler)

    def __config__(self) -> LoaderConfig:
        return config_of(self, pipeline_of(self).extras)

    def __iter__(self) -> Any:
        token = _is_in_iter.set(True)
        try:
            return self._get_iterator()
        finally:
            _is_in_iter.reset(token)

    def _get_iterator(self) -> Any:
        if not _is_in_iter.get():  # subclasses call this to give workers a changed dataset
            pipeline_of(self).renew_workers()
        if not self.num_workers and self.timeout:
            raise AssertionError("timeout needs num_workers > 0")
        if self.num_workers and not self.prefetch_factor:
            raise AssertionError("prefetch_factor must be greater than 0 when there are workers")
        if self.pin_memory and self.pin_memory_device:
            warnings.warn("pin_memory_device is deprecated: the current accelerator is used", stacklevel=3)
        on_first_next = lightning.before_iter(self)
        iterator = TorchIterator.start(pipeline_of(self), self.__config__(), on_first_next)
        iterator.reported_length, iterator.yielded = self._IterableDataset_len_called, 0
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """The loader's place in the data, for `load_state_dict`; see the numpy loader's."""
        return lightning.state_dict(pipeline_of(self), self.__config__()) or Frontend.state_dict(self)
