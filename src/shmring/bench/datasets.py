"""Datasets for the loader suite. Most index into samples built beforehand, so that the loader is measured."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .workloads import Array, fields, filled, tokens

DISTINCT_SAMPLES = 64

Collate = Callable[[Sequence[Any]], Any]


class Repeating:
    def __init__(self, samples: list[Any], length: int) -> None:
        self.samples, self.length = samples, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.samples[index % DISTINCT_SAMPLES]


class Compressed(Repeating):
    """Inflating a sample takes about as long as decoding a JPEG."""

    def __getitem__(self, index: int) -> Any:
        data, label = super().__getitem__(index)
        return np.frombuffer(bytearray(zlib.decompress(data)), np.uint8).reshape(3, 224, 224), label


@dataclass(frozen=True)
class Recipe:
    sample: Callable[[int], Any]
    batch_size: int
    dataset: type[Repeating] = Repeating
    collate: Callable[[Collate, Sequence[Any]], Any] | None = None  # given the loader's default_collate


def stack(samples: Sequence[Any]) -> list[Array]:
    """What any default_collate must give, field by field."""
    return [np.stack(column) for column in zip(*map(fields, samples), strict=True)]


def _with_count(default_collate: Collate, samples: Sequence[Any]) -> list[Any]:
    return [*fields(default_collate(samples)), len(samples)]


def _padded(default_collate: Collate, samples: Sequence[Any]) -> list[Any]:
    padded = np.zeros((len(samples), max(len(ids) for ids, _ in samples)), np.int64)
    for row, (ids, _) in zip(padded, samples, strict=True):
        row[: len(ids)] = ids
    return [padded, [text for _, text in samples]]


def _sentence(index: int) -> tuple[Array, str]:
    words = 16 + index * 197 % 497
    return filled(words, np.int64, index), "word " * words


DATASETS = {
    "images": Recipe(lambda index: (filled((3, 224, 224), np.float16, index), index), 64),
    "tokens": Recipe(lambda index: tokens((512,), index), 32),
    "tabular": Recipe(lambda index: (filled(32, np.float32, index), index), 256),
    "fields": Recipe(lambda index: {f"f{n}": filled(16, np.float32, 20 * index + n) for n in range(20)}, 32),
}
UNTUNED = {
    "decoding": Recipe(
        lambda index: (zlib.compress(filled(3 * 224 * 224, np.uint8, index).tobytes(), 1), index),
        16,
        Compressed,
    ),
    "collate_fn": Recipe(DATASETS["tokens"].sample, 32, collate=_with_count),
    "ragged text": Recipe(_sentence, 24, collate=_padded),
}
