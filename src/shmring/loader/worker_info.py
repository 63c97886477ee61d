"""What code in a worker can learn about that worker."""

import sys
from dataclasses import dataclass
from typing import Any

from .resume.generators import seed_globals


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, of how many, its seed for this epoch, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`; elsewhere None."""
    return _info


def become_worker(info: WorkerInfo, numpy_seed: Any) -> None:
    """Seeds the global generators and sets the worker info; also torch's and Paddle's, if they are in use."""
    global _info
    _info = info
    seed_globals(info.seed, numpy_seed)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    for name in "torch.utils.data._utils.worker", "paddle.io.dataloader.worker":
        if module := sys.modules.get(name):
            vars(module)["_worker_info"] = module.WorkerInfo(**vars(info))
