"""A record stream as a map-style dataset: the consumer reads the records and sends them as keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...records.stream import Decoders, split
from ..resume.frozen import Frozen
from .indices import IndexSource
from .sampling import in_batches


@dataclass(frozen=True)
class RecordDecoder:
    decoders: Decoders

    def __getitem__(self, record: Any) -> Any:
        for decoder in self.decoders:
            record = decoder(record)
        return record


class RecordSource(IndexSource):
    def _iterate(self, state: Frozen | None) -> Iterator[Any]:
        open_records, _ = split(self._config.dataset)
        size = self._config.batch_size
        return open_records() if size is None else in_batches(open_records(), size, self._config.drop_last)
