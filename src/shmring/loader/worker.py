"""The inside of a loader's worker process."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from ..queue import Queue
from ..workers.errors import pack
from .collate import collate_into
from .fetch import EXHAUSTED, FAILED, Bookmark, Job, Reply

# A worker is sent (START, (seeds, whether to call worker_init_fn, bookmark)) or (FETCH, request). It
# answers each FETCH, in order, with its id and a reply.
START, FETCH = range(2)


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, of how many, its seed for this epoch, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`; elsewhere None."""
    return _info


def become_worker(job: Job, worker: int, seed: int, numpy_seed: Any) -> None:
    """Seeds the global generators and sets the worker info; torch's too, if the program uses it."""
    global _info
    _info = WorkerInfo(worker, job.num_workers, seed, job.dataset)
    random.seed(seed)
    np.random.seed(numpy_seed)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        module = torch.utils.data._utils.worker
        module._worker_info = module.WorkerInfo(
            id=worker, num_workers=job.num_workers, seed=seed, dataset=job.dataset
        )


class _Worker:
    fetch: Callable[[Any], Reply]

    def __init__(self, job: Job, number: int) -> None:
        self.job, self.number = job, number
        self.initialized = False

    def failure(self, error: Exception) -> Reply:
        return FAILED, pack(error, f"DataLoader worker {self.number}"), None

    def start(self, seeds: Any, initialize: bool, place: Bookmark | None) -> None:
        job = self.job
        try:
            job.prepare_worker(job, self.number, seeds)
            if job.worker_init_fn and (initialize or not self.initialized):
                self.initialized = False
                job.worker_init_fn(self.number)
                self.initialized = True
            self.fetch = job.fetcher(place)
        except Exception as error:
            # Every batch that it was to load fails; a stream has no set number of them, so it fails once.
            failures = repeat(self.failure(error), 1) if job.iterable else repeat(self.failure(error))
            self.fetch = lambda _: next(failures, (EXHAUSTED, None, None))

    def serve(self, requests: Queue[Any], replies: Queue[Any]) -> None:
        while True:
            try:
                message = next(requests, None)
                if message is None:
                    return
                if message[0] == START:
                    self.start(*message[1])
                else:
                    replies._emplace_labelled(self.number, partial(self.answer, message[1]))
            except Exception as error:
                replies.put_many((self.number, self.failure(error)))

    def answer(self, request: Any, empty: object) -> Reply:
        return self.fetch(request)


def serve(job: Job, number: int, requests: Queue[Any], replies: Queue[Any]) -> None:
    collate_into(replies._draft)
    _Worker(job, number).serve(requests, replies)
