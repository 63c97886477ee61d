"""Records from paths and file objects."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from typing import Protocol

from ._framing import Reader
from .inputs import FileObjectInput, PathInput
from .options import DEFAULT_MAX_RECORD_BYTES, Options
from .stream import RecordStream

Path = str | os.PathLike[str]


class BinaryFile(Protocol):
    """Anything that reads like a file opened with ``"rb"``."""

    def read(self, size: int, /) -> bytes | None: ...


def read(
    source: Path | Iterable[Path] | BinaryFile,
    record_format: str,
    *,
    recordio_dialect: str = "sagemaker",
    max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES,
    max_corrupted_records_to_skip: int = 0,
) -> RecordStream[bytes]:
    """Return the records in ``source`` as an iterable of ``bytes``, with a ``map(fn)`` method.

    Checksums are always verified, and gzip data is recognised by its content. A bad record raises
    ``RecordError`` after every good one before it.

    Args:
        source: The path of a file or FIFO, several paths, or a binary file object. Each ``iter()``
            starts paths again, and goes on from where a file object stands.
        record_format: ``"RecordIO"``, ``"TFRecord"`` or ``"TextLine"``, in any letter case.
        recordio_dialect: How a multipart RecordIO record is joined: ``"sagemaker"`` with nothing
            between the parts, ``"mxnet"`` with the magic number.
        max_record_bytes: A longer record is an error. 1 GiB by default.
        max_corrupted_records_to_skip: How many TFRecord payloads in a row may fail their checksum
            and be dropped, each with a ``RuntimeWarning``.
    """
    options = Options(record_format, recordio_dialect, max_record_bytes, max_corrupted_records_to_skip)
    if isinstance(source, (str, os.PathLike)):
        return _PathStream([source], options)
    if isinstance(source, io.TextIOBase):
        raise TypeError("source is a text file: open it in binary mode ('rb'), or pass its .buffer")
    if hasattr(source, "read"):
        return _FileObjectStream(source, options)
    if isinstance(source, (bytes, bytearray, memoryview)):
        raise TypeError("source is bytes: wrap data in io.BytesIO, and give a path as str")
    if not isinstance(source, Iterable):
        raise TypeError(f"source must be a path, paths or a binary file object, not {type(source).__name__}")
    return _PathStream(source, options)


class _PathStream(RecordStream[bytes]):
    def __init__(self, paths: Iterable[Path], options: Options) -> None:
        self._paths = [os.fsdecode(path) for path in paths]
        self._options = options
        if not self._paths:
            raise ValueError("source holds no paths: did a pattern match nothing?")

    def _raw(self) -> Iterator[bytes]:
        return self._options.reader(map(PathInput, self._paths))


class _FileObjectStream(RecordStream[bytes]):
    """Carries an unfinished pass into the next, since its reader holds bytes that the file has given up."""

    def __init__(self, file: object, options: Options) -> None:
        self._file = file
        self._options = options
        self._last_pass: tuple[FileObjectInput, Reader] | None = None

    def _raw(self) -> Iterator[bytes]:
        if self._last_pass is not None:
            source, reader = self._last_pass
            if not reader.finished and not source.was_moved():
                return reader
        source = FileObjectInput(self._file)
        reader = self._options.reader([source], closable=False)
        self._last_pass = source, reader
        return reader
