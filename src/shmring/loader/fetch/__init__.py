"""Turning requests into batches. The same code runs in a worker and, with no workers, in the consumer."""

from .fetcher import Fetcher, WorkerSpec, has_state
from .worker import InlinePool, LoaderWorker

__all__ = ["Fetcher", "InlinePool", "LoaderWorker", "WorkerSpec", "has_state"]
