"""Data loaders on the worker pool.

A loader holds a Pipeline, which starts each Epoch. In an epoch, a Source makes tasks, the Scheduler deals
them to workers, a Fetcher in each worker loads them, and the Ledger notes what has been delivered."""

from ..workers import WorkerDied
from .collate import default_collate
from .merge import multiprocess_reader
from .numpy_loader import DataLoader
from .worker_info import get_worker_info

__all__ = ["DataLoader", "WorkerDied", "default_collate", "get_worker_info", "multiprocess_reader"]
