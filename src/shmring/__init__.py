"""Move numpy arrays and Python objects between processes, fast and safely."""

from queue import Empty, Full

from ._errors import RowSizeWarning, ShutDown
from .queue import JoinableQueue, Queue

__all__ = ["Empty", "Full", "JoinableQueue", "Queue", "RowSizeWarning", "ShutDown"]
