"""The queue's exceptions and warnings."""

import queue
import sys

if sys.version_info >= (3, 13):
    ShutDown = queue.ShutDown
else:

    class ShutDown(Exception):
        """Raised by a put after `shutdown()`, and by a get once the queue is also empty."""


class RowSizeWarning(UserWarning):
    """A message was larger than `max_rowsize`, so it took a slower route."""
