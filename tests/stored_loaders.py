"""The loaders whose checkpoints are in loader/checkpoints_v*.json. Each release wrote its own, in the
second epoch, and they must never be written again."""

import random

import numpy as np
from sample_datasets import Calling, Drawing, EpochSampler, Stream

import shmring


class Named:
    def __getitem__(self, key):
        return int(key[0])


def torch_loader(**options):
    return shmring.torch.DataLoader(range(20), 3, True, **options)


LOADERS = {
    "shuffle": lambda: shmring.DataLoader(range(20), 3, True, num_workers=2),
    "set_epoch": lambda: shmring.DataLoader(range(20), 3, sampler=EpochSampler(20)),
    "own generator": lambda: shmring.DataLoader(range(20), 3, sampler=Drawing(np.random.default_rng())),
    "global generator": lambda: shmring.DataLoader(range(20), 3, sampler=Drawing(random), num_workers=1),
    "text keys": lambda: shmring.DataLoader(Named(), 2, sampler=[(str(at), at) for at in range(9)]),
    "rebatched": lambda: shmring.DataLoader(range(20), 3, True, num_workers=2, rebatched_worker_size=2),
    "stream": lambda: shmring.DataLoader(Stream(13), 4),
    "stream, workers": lambda: shmring.DataLoader(Stream(13, 3, 9), 4, num_workers=3),
    "stream, rebatched": lambda: shmring.DataLoader(Stream(13, 5), 4, num_workers=2, rebatched_worker_size=3),
    "augmented": lambda: shmring.DataLoader(Calling(9, lambda _: random.random()), 2, num_workers=2),
    "torch": lambda: torch_loader(num_workers=2),
    "torch, persistent": lambda: torch_loader(num_workers=1, persistent_workers=True, seed=1),
}
