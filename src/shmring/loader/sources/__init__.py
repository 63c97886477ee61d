"""Where an epoch's tasks come from: a sampler's keys, a record stream, or the workers' own iterators."""

from ..config import LoaderConfig
from ..resume.budget import Budget
from ..resume.layers import Layers
from .indices import IndexSource
from .records import RecordSource
from .stream import StreamSource

__all__ = ["IndexSource", "Source", "make_source"]

Source = IndexSource | StreamSource


def make_source(config: LoaderConfig, layers: Layers, budget: Budget, previous: Source | None) -> Source:
    if config.is_stream:
        return StreamSource(config)
    kind = RecordSource if config.is_records else IndexSource
    return kind(config, layers, budget, previous if isinstance(previous, IndexSource) else None)
