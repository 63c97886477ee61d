"""The base class of everything that yields records, and what the loader knows about them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, cast

Item = TypeVar("Item", covariant=True)
Decoded = TypeVar("Decoded")
Decoders = tuple[Callable[[Any], Any], ...]


class RecordStream(ABC, Generic[Item]):
    """Records in order. Each ``iter()`` starts a pass over them.

    Reading and decoding are kept apart so that a loader can read in one process, as a FIFO
    requires, and decode in many.
    """

    _decoders: Decoders = ()

    @abstractmethod
    def _raw(self) -> Iterator[bytes]:
        """Start one pass over the undecoded records."""

    def __iter__(self) -> Iterator[Item]:
        records = self._raw()
        return cast("Iterator[Item]", _decode(records, self._decoders) if self._decoders else records)

    def map(self, fn: Callable[[Item], Decoded]) -> RecordStream[Decoded]:
        """Return a stream of ``fn(record)``. Under a ``DataLoader``, ``fn`` runs in the workers."""
        if not callable(fn):
            raise TypeError(f"map needs a function, not {type(fn).__name__}")
        return _MappedStream(self, fn)


def split(stream: RecordStream[Any]) -> tuple[Callable[[], Iterator[bytes]], Decoders]:
    """For a loader: the function that starts a pass over the undecoded records, and the decoders."""
    return stream._raw, stream._decoders


class _MappedStream(RecordStream[Any]):
    def __init__(self, parent: RecordStream[Any], fn: Callable[[Any], Any]) -> None:
        self._parent = parent
        self._decoders = (*parent._decoders, fn)

    def _raw(self) -> Iterator[bytes]:
        return self._parent._raw()


def _decode(records: Iterator[Any], decoders: Decoders) -> Iterator[Any]:
    # The built-in map would take a decoder's StopIteration for the end of the data.
    for record in records:
        for decoder in decoders:
            record = decoder(record)
        yield record
