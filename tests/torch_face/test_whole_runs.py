"""Generated programs, ill-mannered ones included, see the same under our loader as under torch's."""

import itertools
import random

import numpy as np
import pytest
import unruly

torch = pytest.importorskip("torch")
from torch.utils import data  # noqa: E402

from shmring.torch import DataLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
unruly.count_streams_as_torchs()


class EagerSampler(unruly.Sized):
    """Draws when it is opened, and again for every key."""

    def __iter__(self):
        return (index * int(torch.randint(2, ())) for index in torch.randperm(self.size).tolist())


def weighted(size):
    return data.WeightedRandomSampler([1] * size, size)


def tensor_keys(size):
    return torch.arange(size).flip(0)


def one_shot(size):
    return iter(range(size))


def with_noise(index):
    return index, unruly.noise()


def pipe(size):
    return data.datapipes.iter.IterableWrapper(range(size)).shuffle().sharding_filter().map(with_noise)


def seed_again(worker):
    np.random.seed(data.get_worker_info().seed % 1000 + worker)


def collate_with_noise(samples):
    return [np.array(samples), unruly.noise()]


def generate(dice):
    workers = dice.choice([0, 0, 1, 2, 3])
    options = {"num_workers": workers, "batch_size": dice.choice([None, 1, 2, 3])}
    options["drop_last"] = options["batch_size"] is not None and dice.random() < 0.5
    options["collate_fn"] = dice.choice([None, None, collate_with_noise])
    if workers:
        options["persistent_workers"] = dice.random() < 0.5
        options["prefetch_factor"] = dice.randint(1, 3)
        options["worker_init_fn"] = dice.choice([None, seed_again])
    if dice.random() < 0.5:
        dataset, sampler = dice.choice([pipe, *unruly.STREAMS]), None
    else:
        dataset = dice.choice(unruly.MAP_STYLE)
        sampler = dice.choice(
            [None, "shuffle", EagerSampler, weighted, tensor_keys, one_shot, *unruly.SAMPLERS]
        )
    loops = ["whole", "whole", "break", "peek", "unread", "zip", "saving"]
    if sampler is None and dataset not in unruly.MAP_STYLE and workers > 1 and options["persistent_workers"]:
        # How far torch has prefetched from uneven streams at a break is a race, and its workers remember.
        loops = ["whole", "saving"]
    return dice.randint(2, 12), dataset, sampler, options, dice.random() < 0.5, dice.choices(loops, k=3)


def stop_torchs_workers(*iterators):
    """After an error they are in a cycle, and collecting that takes 5 s for each worker."""
    for batches in iterators:
        getattr(batches, "_shutdown_workers", bool)()


def run_loop(loader, loop):
    passes = [iter(loader) for _ in range(1 + (loop == "zip"))]
    for batches in itertools.islice(
        itertools.cycle(passes), {"break": 2, "peek": 1, "unread": 0}.get(loop, 60)
    ):
        batch = unruly.outcome(batches)
        if batch is None:
            break
        if loop == "saving" and isinstance(loader, DataLoader):
            loader.state_dict()
        yield batch, unruly.noise()
    if not loader.persistent_workers:
        stop_torchs_workers(*passes)


def run(loader_class, size, dataset, sampler, options, own_generator, loops):
    torch.manual_seed(7), random.seed(7), np.random.seed(7)
    order = {"shuffle": True} if sampler == "shuffle" else {"sampler": sampler and sampler(size)}
    generator = torch.Generator().manual_seed(3) if own_generator else None
    loader, seen = loader_class(dataset(size), generator=generator, **order, **options), []
    for epoch, loop in enumerate(loops):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        seen += [loop, *run_loop(loader, "whole" if (loop, dataset) == ("zip", pipe) else loop)]
    stop_torchs_workers(loader._iterator)
    return seen, unruly.noise(), generator and generator.get_state().tolist()


@pytest.mark.parametrize("seed", range(120))
def test_whole_runs(seed):
    program = generate(random.Random(seed))
    assert run(DataLoader, *program) == run(data.DataLoader, *program), program


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(method):
    options = {"batch_size": 2, "num_workers": 1, "multiprocessing_context": method}
    program = 9, unruly.Augmented, "shuffle", options, False, ["whole"]
    assert run(DataLoader, *program) == run(data.DataLoader, *program)
