"""Where a reader's bytes come from: a path, a file object, or gzip data in either."""

from __future__ import annotations

import errno
import io
import zlib
from typing import Any

_GZIP_WINDOW_BITS = zlib.MAX_WBITS | 16
_COMPRESSED_READ_SIZE = 1 << 16


class Input:
    """One stream of bytes, read through its descriptor if it has one and through ``read`` if not."""

    name: str

    def descriptor(self) -> int | None:
        """Return a blocking descriptor that the reader may read directly."""
        return None

    def read(self, size: int) -> bytes:
        """Return up to ``size`` bytes as soon as there are any, and none at the end."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever this input opened."""

    def decompressed(self, already_read: bytes) -> Input:
        """Return the contents of this gzip stream, whose first bytes have been taken."""
        return GzipInput(self, already_read)


class PathInput(Input):
    """A file or FIFO, opened when it is first needed."""

    def __init__(self, path: str) -> None:
        self.name = path
        self._file: io.FileIO | None = None

    def open(self) -> io.FileIO:
        """Open the path if that is still to do. A FIFO waits here for its writer."""
        if self._file is None:
            self._file = io.FileIO(self.name)
        return self._file

    def descriptor(self) -> int:
        return self.open().fileno()

    def read(self, size: int) -> bytes:
        return self.open().read(size)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


class FileObjectInput(Input):
    """The caller's binary file object, which stays open."""

    def __init__(self, file: Any) -> None:
        self.name = str(getattr(file, "name", f"<{type(file).__name__}>"))
        self._file = file
        # A buffered read() waits for all that was asked, which would hold records back.
        has_read1 = (
            hasattr(file, "read1") and getattr(type(file), "read1", None) is not io.BufferedIOBase.read1
        )
        self._read = file.read1 if has_read1 else file.read
        self._left_at = self._position()

    def read(self, size: int) -> bytes:
        data = self._read(size)
        if data is None:
            raise BlockingIOError(errno.EAGAIN, f"{self.name} is non-blocking and has no data yet")
        if isinstance(data, str):
            raise TypeError(f"{self.name} gives text: open it in binary mode ('rb')")
        self._left_at = self._position()
        return data if type(data) is bytes else bytes(memoryview(data))

    def was_moved(self) -> bool:
        """Whether someone else has sought or read since the last read here."""
        return self._position() != self._left_at

    def _position(self) -> int | None:
        try:
            return int(self._file.tell())
        except (AttributeError, OSError):  # a pipe, or an object that can only read
            return None


class GzipInput(Input):
    """The contents of one or more gzip members. Damage raises ``zlib.error`` or ``EOFError``."""

    def __init__(self, compressed: Input, already_read: bytes) -> None:
        self.name = compressed.name
        self._compressed = compressed
        self._pending = already_read
        self._member = zlib.decompressobj(_GZIP_WINDOW_BITS)

    def read(self, size: int) -> bytes:
        while True:
            if self._member.eof:
                self._pending = self._pending.lstrip(b"\0")  # gzip allows padding after a member
                if self._pending:
                    self._member = zlib.decompressobj(_GZIP_WINDOW_BITS)
            if not self._member.eof and (data := self._inflate(size)):
                return data
            if not self._pending:
                self._pending = self._compressed.read(_COMPRESSED_READ_SIZE)
                if not self._pending and self._member.eof:
                    return b""
                if not self._pending:
                    raise EOFError("it is truncated")

    def close(self) -> None:
        self._compressed.close()

    def _inflate(self, size: int) -> bytes:
        """Decompress some of what is pending, raising only once no good byte is left before the damage."""
        count = len(self._pending)
        while True:
            member = self._member.copy()  # a failed call discards its output and spoils its state
            try:
                data = member.decompress(self._pending[:count], size)
            except zlib.error:
                if count <= 1:
                    raise
                count //= 2
            else:
                unused = member.unused_data if member.eof else member.unconsumed_tail
                self._member, self._pending = member, unused + self._pending[count:]
                return data
