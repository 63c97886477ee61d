"""What it costs that a loader can be checkpointed, and what a checkpoint and a resume cost."""

import random
import statistics
import time
from collections import deque
from itertools import islice

import numpy as np

import shmring

ROUNDS, BATCH_SIZE = 9, 32


class Tokens:
    """A stream with a shuffle buffer of so many texts, which it does not offer to save."""

    def __init__(self, texts, batches):
        self.buffer, self.samples, self.position = (
            [list(range(256)) for _ in range(texts)],
            batches * BATCH_SIZE,
            0,
        )

    def __iter__(self):
        while self.position < self.samples:
            self.position += 1
            yield np.array(self.buffer[self.position % len(self.buffer)])


class SavedTokens(Tokens):
    def state_dict(self):
        return {"buffer": self.buffer, "position": self.position}

    def load_state_dict(self, state):
        vars(self).update(state)


class Noise:
    def __len__(self):
        return 2000 * BATCH_SIZE

    def __getitem__(self, index):
        return random.random() + np.random.rand()


def seconds(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def run_epoch(loader):
    deque(loader, maxlen=0)


def time_with_state_over_without(texts, num_workers):
    def epoch(kind):
        return seconds(run_epoch, shmring.DataLoader(kind(texts, 6000), BATCH_SIZE, num_workers=num_workers))

    without, with_state = zip(*((epoch(Tokens), epoch(SavedTokens)) for _ in range(ROUNDS)), strict=True)
    return f"{statistics.median(with_state) / statistics.median(without):.3f}x of {min(without):.1f} s"


def state_dict_ms(dataset):
    loader = shmring.DataLoader(dataset, BATCH_SIZE, num_workers=2)
    return f"{statistics.median(seconds(loader.state_dict) for _ in islice(loader, 500)) * 1e3:.2f} ms"


def private_generators_ms():
    loader, resumed = (shmring.DataLoader(Noise(), BATCH_SIZE) for _ in range(2))
    state = loader.state_dict()
    plain = seconds(run_epoch, loader)
    resumed.load_state_dict(state)
    return f"{(seconds(run_epoch, resumed) - plain) / len(loader) * 1e3:.2f} ms a batch"


if __name__ == "__main__":
    for texts in 1, 2000, 20000:
        for workers in 0, 2:
            name = f"a state of {texts} texts, {workers} workers"
            print(f"{name:44}", time_with_state_over_without(texts, workers), flush=True)
    print(f"{'state_dict(), map-style':44}", state_dict_ms(Noise()))
    print(f"{'state_dict(), a state of 2000 texts':44}", state_dict_ms(SavedTokens(2000, 6000)))
    print(f"{'private generators, no workers':44}", private_generators_ms())
