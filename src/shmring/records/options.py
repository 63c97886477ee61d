"""The parsing options that files and channels share, checked once."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from numbers import Integral

from ._framing import Format, Reader
from .errors import RecordError
from .inputs import Input

DEFAULT_MAX_RECORD_BYTES = 1 << 30

_FORMATS = {"recordio": Format.RECORDIO, "tfrecord": Format.TFRECORD, "textline": Format.TEXT_LINE}
_DIALECTS = {"sagemaker": Format.RECORDIO, "mxnet": Format.RECORDIO_MXNET}
_BEYOND_ANY_STREAM = sys.maxsize // 4  # leaves the parser's sums room not to overflow


def checked_count(name: str, value: object) -> int:
    """Return an argument that must be a whole number, zero or more."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < 0:
        raise ValueError(f"{name} must not be negative, got {value}")
    return min(int(value), _BEYOND_ANY_STREAM)


class Options:
    """How to split bytes into records."""

    def __init__(
        self,
        record_format: str,
        recordio_dialect: str,
        max_record_bytes: int,
        max_corrupted_records_to_skip: int,
    ) -> None:
        framing = _FORMATS.get(str(record_format).lower())
        if framing is None:
            raise ValueError(
                f"record_format must be 'RecordIO', 'TFRecord' or 'TextLine', not {record_format!r}"
            )
        dialect = _DIALECTS.get(str(recordio_dialect).lower())
        if dialect is None:
            raise ValueError(f"recordio_dialect must be 'sagemaker' or 'mxnet', not {recordio_dialect!r}")
        self._format = int(dialect if framing == Format.RECORDIO else framing)
        self._limit = checked_count("max_record_bytes", max_record_bytes)
        self._max_skips = checked_count("max_corrupted_records_to_skip", max_corrupted_records_to_skip)
        if self._max_skips and framing != Format.TFRECORD:
            raise ValueError(
                f"max_corrupted_records_to_skip needs TFRecord: {record_format} has no checksums"
            )

    def reader(self, inputs: Iterable[Input], *, closable: bool = True) -> Reader:
        """Return an iterator over the records of each input in turn."""
        return Reader(inputs, self._format, self._limit, self._max_skips, RecordError, closable)
