"""Move numpy arrays and Python objects between processes, fast and safely."""

from importlib import import_module as _import_module
from queue import Empty, Full
from typing import TYPE_CHECKING

from .channels import JoinableQueue, Queue, RowSizeWarning, ShutDown

__version__ = "0.2.0.dev0"

__all__ = [
    "DataLoader",
    "Empty",
    "Full",
    "JoinableQueue",
    "Queue",
    "RowSizeWarning",
    "ShutDown",
    "WorkerDied",
    "default_collate",
    "get_worker_info",
    "multiprocess_reader",
]

if TYPE_CHECKING:
    from .loader import DataLoader, WorkerDied, default_collate, get_worker_info, multiprocess_reader
else:

    def __getattr__(name):
        # These load on first use: a program that only needs the queue should start at once.
        if name in ("records", "torch"):
            return _import_module(f".{name}", __name__)
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(".loader", __name__), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
