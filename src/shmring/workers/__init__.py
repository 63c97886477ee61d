"""Worker processes: starting, watching and stopping them, and their requests and replies."""

from .child import JOB_SIGNALS
from .errors import PackedError, WorkerDied, pack, unpack
from .pool import Task, WorkerPool
from .processes import CHECK_INTERVAL, ProcessGroup
from .serving import Allocator, Handler

__all__ = [
    "CHECK_INTERVAL",
    "JOB_SIGNALS",
    "Allocator",
    "Handler",
    "PackedError",
    "ProcessGroup",
    "Task",
    "WorkerDied",
    "WorkerPool",
    "pack",
    "unpack",
]
