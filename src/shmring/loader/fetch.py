"""Turning a request into a batch. The same code runs in a worker and, with no workers, in the consumer."""

import inspect
import pickle
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

# A reply is (outcome, value, stream position). Plain values, so that it needs no pickling.
BATCH, FAILED, EXHAUSTED = range(3)
Reply = tuple[int, Any, Any]

# How far one worker is through an iterable dataset, as checkpoints store it: the dataset's own state (None
# at its start), how many more samples have been delivered since, and whether it has ended.
Bookmark = dict[str, Any]


def bookmark(state: Any = None, skip: int = 0, ended: bool = False) -> Bookmark:
    return {"state": state, "skip": skip, "ended": ended}


def is_stateful(dataset: Any) -> bool:
    try:
        inspect.signature(dataset.state_dict).bind()  # some libraries' take arguments
    except (AttributeError, TypeError):
        return False
    return hasattr(dataset, "load_state_dict")


def _pickled_state(dataset: Any) -> bytes | None:
    """A failure must cost only the checkpoint, which nobody may ever ask for."""
    try:
        return pickle.dumps(dataset.state_dict())
    except Exception:
        return None


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool
    iterable: bool
    drop_last: bool
    num_workers: int
    worker_init_fn: Callable[[int], None] | None
    prepare_worker: Callable[["Job", int, Any], None]  # called with its id and each epoch's seeds

    def works_like(self, other: "Job") -> bool:
        """Compares what a program may change between epochs."""
        names = "collate_fn", "worker_init_fn", "num_workers"
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def fetcher(self, place: Bookmark | None) -> Callable[[Any], Reply]:
        return _StreamFetcher(self, place or bookmark()) if self.iterable else self._fetch_indices

    def _fetch_indices(self, indices: Any) -> Reply:
        dataset = self.dataset
        if not self.batched:
            samples = dataset[indices]
        elif getattr(dataset, "__getitems__", None):
            samples = dataset.__getitems__(indices)
        else:
            samples = [dataset[index] for index in indices]
        return BATCH, self.collate_fn(samples), None


class _StreamFetcher:
    """Is asked for a number of samples; its position is (samples in this batch, pickled state, ended)."""

    def __init__(self, job: Job, place: Bookmark) -> None:
        self.job = job
        # Without workers, a checkpoint can ask the dataset itself.
        self.reports_state = job.num_workers > 0 and is_stateful(job.dataset)
        if place["state"] is not None and not place["ended"]:  # it might take effect an epoch late
            job.dataset.load_state_dict(place["state"])
        self.samples: Iterator[Any] = iter(() if place["ended"] else job.dataset)
        deque(map(next, repeat(self.samples, place["skip"])), maxlen=0)
        self.skipped: int = place["skip"]

    def __call__(self, wanted: int) -> Reply:
        job = self.job
        wanted, self.skipped = wanted - self.skipped % wanted, 0
        samples = list(map(next, repeat(self.samples, wanted)))  # islice would call iter() again
        ended = len(samples) < wanted
        if ended:
            self.samples = iter(())
            if not samples or job.drop_last:
                return EXHAUSTED, None, None
        position = len(samples), _pickled_state(job.dataset) if self.reports_state else None, ended
        return BATCH, job.collate_fn(samples if job.batched else samples[0]), position


@dataclass(frozen=True)
class RecordDecoder:
    """A record stream as a map-style dataset: the consumer reads the records and sends them as indices."""

    decoders: tuple[Callable[[Any], Any], ...]

    def __getitem__(self, record: Any) -> Any:
        for decoder in self.decoders:
            record = decoder(record)
        return record
