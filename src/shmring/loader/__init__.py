"""Worker pipelines on the queue."""

from ..workers.errors import WorkerDied
from .collate import default_collate
from .merge import multiprocess_reader
from .numpy_loader import DataLoader
from .worker import get_worker_info

__all__ = ["DataLoader", "WorkerDied", "default_collate", "get_worker_info", "multiprocess_reader"]
