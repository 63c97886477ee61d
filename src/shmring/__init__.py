"""Move numpy arrays and Python objects between processes, fast and safely."""

from importlib import import_module as _import_module
from queue import Empty, Full
from typing import TYPE_CHECKING

from .channels import JoinableQueue, Queue, RowSizeWarning, ShutDown, wait

__version__ = "0.2.0.dev0"

__all__ = [
    "DataLoader",
    "Empty",
    "Full",
    "JoinableQueue",
    "Pipe",
    "Pool",
    "ProcessPoolExecutor",
    "Queue",
    "RowSizeWarning",
    "ShutDown",
    "SimpleQueue",
    "WorkerDied",
    "default_collate",
    "get_context",
    "get_worker_info",
    "multiprocess_reader",
    "wait",
]

if TYPE_CHECKING:
    from .channels.pipe import Pipe, SimpleQueue
    from .context import get_context
    from .loader import DataLoader, default_collate, get_worker_info, multiprocess_reader
    from .pool.executor import ProcessPoolExecutor
    from .pool.pool import Pool
    from .workers import WorkerDied
else:
    _HOMES = {
        "Pipe": ".channels.pipe",
        "SimpleQueue": ".channels.pipe",
        "get_context": ".context",
        "Pool": ".pool.pool",
        "ProcessPoolExecutor": ".pool.executor",
        "WorkerDied": ".workers",
    }

    def __getattr__(name):
        # These load on first use: a program that only needs the queue should start at once.
        if name in ("records", "torch"):
            return _import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(_HOMES.get(name, ".loader"), __name__), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
