"""Turning requests into batches. The same code runs in a worker and, with no workers, in the consumer."""

from .fetcher import WorkerSpec
from .worker import InlinePool, LoaderWorker

__all__ = ["InlinePool", "LoaderWorker", "WorkerSpec"]
