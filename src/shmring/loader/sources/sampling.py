"""The samplers of our own: orders, shards and batches of indices."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from itertools import chain, islice, repeat
from types import GeneratorType
from typing import Any

import numpy as np

_SHUFFLE_STREAM = 0  # tells the shuffle's seed from the workers'
_LISTED_AT_ONCE = 1 << 14
_PLAIN_ITERATORS = GeneratorType, chain  # for which islice is safe, and faster


def _rank_and_world_size() -> tuple[str, str]:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return str(distributed.get_rank()), str(distributed.get_world_size())
    size = os.environ.get("WORLD_SIZE", "1")
    return os.environ.get("RANK", "0" if size == "1" else "unset"), size


def own_rank() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    rank, size = _rank_and_world_size()
    return int(rank) if rank.isdecimal() else 0, int(size) if size.isdecimal() else 1


class Order:
    """One rank's indices, shuffled by seed and epoch if there is a seed. Each pass advances the epoch.

    With `even`, the samples that would give some ranks one more than the others are left out."""

    def __init__(
        self, dataset: Sized, seed: int | None, rank: int = 0, ranks: int = 1, even: bool = False
    ) -> None:
        self.dataset, self.seed, self.rank, self.ranks, self.even = dataset, seed, rank, ranks, even
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _places(self, rank: int) -> range:
        size = len(self.dataset)
        return range(rank, size - size % self.ranks if self.even or size < self.ranks else size, self.ranks)

    def __len__(self) -> int:
        return len(self._places(self.rank))

    def longest_shard(self) -> int:
        return len(self._places(0))

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._runs())  # lazily: a pass that is opened but not used is no epoch

    def _runs(self) -> Iterator[Iterable[int]]:
        places, epoch = self._places(self.rank), self.epoch
        self.epoch += 1
        if self.seed is None:
            yield places
            return
        generator = np.random.default_rng(
            np.random.SeedSequence(self.seed, spawn_key=(_SHUFFLE_STREAM, epoch))
        )
        shard = generator.permutation(len(self.dataset))[places.start : places.stop : places.step]
        for start in range(0, len(shard), _LISTED_AT_ONCE):
            yield shard[start : start + _LISTED_AT_ONCE].tolist()


def take(items: Iterator[Any], count: int) -> Iterator[Any]:
    """`islice`, without calling `__iter__` again: that may rewind, or be missing."""
    return islice(items, count) if type(items) in _PLAIN_ITERATORS else map(next, repeat(items, count))


def in_batches(items: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """If `items` fails, what came before the failure is still delivered."""
    while True:
        batch: list[Any] = []
        try:
            batch.extend(take(items, size))
        except Exception:
            if batch and not drop_last:
                yield batch
            raise
        if len(batch) == size or (batch and not drop_last):
            yield batch
        if len(batch) < size:
            return


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


class Batches:
    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(iter(self.sampler), self.batch_size, self.drop_last)


class _ShardBatches(Batches):
    """As many batches on every rank: one whose shard is a sample short of another batch splits its last."""

    def __len__(self) -> int:
        return count_batches(self.sampler.longest_shard(), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        own = super().__len__()
        for number, batch in enumerate(super().__iter__(), 1):
            if number == own < len(self):
                yield batch[: len(batch) // 2]
                del batch[: len(batch) // 2]
            yield batch


def partition(
    dataset: Sized, seed: int | None, batch_size: int | None, drop_last: bool
) -> tuple[Order, Batches | None]:
    """This rank's sampler and batch sampler."""
    rank, size = _rank_and_world_size()
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise ValueError(f"cannot partition: RANK={rank} does not go with WORLD_SIZE={size}")
    order = Order(dataset, seed, int(rank), int(size), even=drop_last or batch_size in (None, 1))
    return order, None if batch_size is None else _ShardBatches(order, batch_size, drop_last)
