"""Datasets for the loader tests, importable by spawned workers."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np

import shmring


class Calling:
    """Map-style: sample i is `function(i)`."""

    def __init__(self, size, function):
        self.size, self.function = size, function

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


class Stream:
    """Each worker gives `sizes[id]` numbers of its own, and can say where it is."""

    def __init__(self, *sizes):
        self.sizes, self.position = sizes, 0

    def __iter__(self):
        worker = getattr(shmring.get_worker_info(), "id", 0)
        while self.position < self.sizes[worker]:
            self.position += 1
            yield 1000 * worker + self.position - 1
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class EpochSampler:
    """Like torch's DistributedSampler: the order follows `set_epoch`."""

    def __init__(self, size):
        self.size, self.epoch = size, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(self.size), self.size))


class Drawing:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        order = list(range(20))
        self.generator.shuffle(order)
        return iter(order)


def image(index):
    return np.full((3, 32, 32), index, np.float32), index


def random_numbers(index):
    return random.random(), np.random.random()


def lists(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return [sample for batch in batches for sample in batch.tolist()]


def child_pids():
    """A thread that ends meanwhile hands its children to another, so the list is then read again."""
    while True:
        with suppress(FileNotFoundError, ProcessLookupError):
            tasks = Path("/proc/self/task").iterdir()
            return {pid for task in tasks for pid in (task / "children").read_text().split()}
