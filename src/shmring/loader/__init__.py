"""Worker pipelines on the queue."""

from .collate import default_collate
from .errors import WorkerDied
from .merge import multiprocess_reader
from .numpy_loader import DataLoader
from .worker import get_worker_info

__all__ = ["DataLoader", "WorkerDied", "default_collate", "get_worker_info", "multiprocess_reader"]
