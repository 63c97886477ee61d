"""torch's rules for a loader: which seeds are drawn and when, and how a worker is set up."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.utils.data as data
from torch.utils.data import _utils, dataloader, graph_settings

from ..loader.config import LoaderConfig, Pinner
from ..loader.resume.checkpoint import Seeds
from ..loader.worker_info import WorkerInfo, become_worker
from .collate import collate_to_send, default_collate, use_shared_memory
from .pinning import make_pinner


def _draw_seed(config: LoaderConfig) -> int:
    return int(torch.empty((), dtype=torch.int64).random_(generator=config.generator).item())


def _share_pipe_seed(config: LoaderConfig) -> int | None:
    if not isinstance(config.dataset, data.IterDataPipe):
        return None
    seed = [_draw_seed(config)]
    if dataloader._get_distributed_settings()[0] > 1:  # type: ignore[no-untyped-call]
        torch.distributed.broadcast_object_list(seed)
    return seed[0]


class TorchFramework:
    batch_sampler_type: type = data.BatchSampler

    def is_iterable(self, dataset: Any) -> bool:
        return isinstance(dataset, data.IterableDataset)

    def collator(self, collate_fn: Callable[[Any], Any], in_worker: bool) -> Callable[[Any], Any]:
        if collate_fn is not data.default_collate:
            return collate_fn
        return collate_to_send if in_worker else default_collate

    def fresh_seeds(self, seed: int | None, epoch: int, rank: int, ranks: int) -> Seeds:
        # DataPipes are sharded by the process group alone, and not by the environment.
        ranks, rank = dataloader._get_distributed_settings()  # type: ignore[no-untyped-call]
        return Seeds(None, None, epoch, rank, ranks)

    def open_sampler(
        self, config: LoaderConfig, open_it: Callable[[], None], seeds: Seeds, workers_are_new: bool
    ) -> Seeds:
        """Draws from the generator in torch's order. With new workers, torch opens a sampler twice."""
        seeds = replace(seeds, pipe=_share_pipe_seed(config))
        open_it()
        if workers_are_new:
            seeds = replace(seeds, base=_draw_seed(config))
            if config.num_workers and not config.is_iterable:
                open_it()
            if config.num_workers:
                _share_pipe_seed(config)
        return seeds

    def prepare_worker(self, dataset: Any, worker: int, num_workers: int, seeds: Seeds) -> None:
        if num_workers and seeds.base is not None:
            numpy_seed = _utils.worker._generate_state(seeds.base, worker)  # type: ignore[no-untyped-call]
            become_worker(WorkerInfo(worker, num_workers, seeds.base + worker, dataset), numpy_seed)
            use_shared_memory()
        if seeds.pipe is not None:
            graph_settings.apply_random_seed(dataset, torch.Generator().manual_seed(seeds.pipe))
        if seeds.base is not None and isinstance(dataset, data.IterDataPipe | data.MapDataPipe):
            shards = (num_workers or 1) * seeds.ranks
            graph_settings.apply_sharding(dataset, shards, worker * seeds.ranks + seeds.rank)

    def pinner(self, config: LoaderConfig) -> Pinner | None:
        return make_pinner(on_thread=config.num_workers > 0) if config.pin_memory else None

    # Trainers checkpoint any loader that can, and a program that torch's loader runs must still run.

    def cannot_save(self, reason: str) -> None:
        warnings.warn(f"the loader's checkpoint does without a state: {reason}", stacklevel=4)

    def cannot_resume(self, reason: str, outcome: str) -> None:
        warnings.warn(f"{outcome}: {reason}", stacklevel=4)
