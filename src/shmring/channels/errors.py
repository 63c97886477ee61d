"""The channels' exceptions and warnings."""

import errno
import queue
import sys
import warnings

MEGABYTE = 1 << 20

if sys.version_info >= (3, 13):
    ShutDown = queue.ShutDown
else:

    class ShutDown(Exception):
        """Raised by a put after `shutdown()`, and by a get once the queue is also empty."""


class RowSizeWarning(UserWarning):
    """A message was larger than `max_rowsize`, so it took a slower route."""


def warn_oversize(size: int, limit: int) -> None:
    warnings.warn(
        f"a message of {size / MEGABYTE:g} MB exceeds max_rowsize={limit / MEGABYTE:g} MB;"
        " such messages are copied through one-off memory, which is slower",
        RowSizeWarning,
        stacklevel=2,
    )


def is_shortage(error: BaseException) -> bool:
    """Whether memory or descriptors ran out. A get that raises such an error has left its message queued."""
    codes = errno.ENOMEM, errno.EMFILE, errno.ENFILE
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in codes)
