"""The channels' exceptions and warnings."""

import errno
import os
import queue
import sys
import warnings

MEGABYTE = 1 << 20
_SHORTAGES = errno.ENOMEM, errno.EMFILE, errno.ENFILE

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
    """Whether memory or descriptors ran out. A get that meets such an error leaves its message queued."""
    if type(error) is RuntimeError:  # torch has no class for these
        text = str(error)
        return "std::bad_alloc" in text or any(os.strerror(code) in text for code in _SHORTAGES)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _SHORTAGES)
