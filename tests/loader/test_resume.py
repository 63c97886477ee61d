import copy
import json
import os
import random
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from sample_datasets import Calling, EpochSampler, Stream, flat, lists
from support import PATIENCE

from shmring import DataLoader, WorkerDied


class Drawing:
    def __init__(self, generator):
        self.generator = generator

    def __iter__(self):
        order = list(range(20))
        self.generator.shuffle(order)
        return iter(order)


def through_json(loader):
    return json.loads(json.dumps(loader.state_dict()))


ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "set_epoch": lambda: {"sampler": EpochSampler(20)},
    "own generator": lambda: {"sampler": Drawing(np.random.default_rng())},
    "own Random": lambda: {"sampler": Drawing(random.Random())},
    "preloading": lambda: {"sampler": Drawing(np.random.RandomState()), "load_indefinitely": True},
    "rebatched": lambda: {"shuffle": True, "rebatched_worker_size": 2},
}


@pytest.mark.parametrize("taken", [0, 3, 7, 99])
@pytest.mark.parametrize("order", ORDERS)
def test_a_resumed_run_goes_on_as_the_first_did(order, taken):
    loader, resumed = (DataLoader(range(20), 3, num_workers=2, **ORDERS[order]()) for _ in range(2))
    list(loader)
    loader.set_epoch(1)
    batches = iter(loader)
    list(islice(batches, taken))
    resumed.load_state_dict(through_json(loader))
    assert resumed.state_dict() == loader.state_dict()
    if taken < 99:
        assert lists(resumed) == lists(batches)
    assert lists(resumed) == lists(loader)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("generator", [random, np.random])
def test_skipped_samples_are_not_loaded_however_often_it_resumes(queue, num_workers, generator):
    state, delivered = None, []
    for _ in range(4):
        dataset = Calling(20, lambda index: queue.put(index) or index)
        loader = DataLoader(dataset, 2, sampler=Drawing(generator), num_workers=num_workers)
        if state:
            loader.load_state_dict(state)
        fresh = flat(islice(loader, 3))
        assert not set(queue.get_many(99)) & set(delivered)
        delivered += fresh
        state = through_json(loader)
    assert sorted(delivered) == list(range(20))


def test_batches_delivered_out_of_order_are_not_repeated(queue):
    dataset = Calling(9, lambda index: queue.get(timeout=PATIENCE) if index == 0 else index)
    loader, resumed = DataLoader(dataset, None, num_workers=2, in_order=False), DataLoader(range(9), None)
    batches = iter(loader)
    early = list(islice(batches, 3))
    resumed.load_state_dict(through_json(loader))
    queue.put(0)
    assert sorted(early + list(resumed)) == list(range(9))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 3},
        {"num_workers": 3, "drop_last": True},
        {"num_workers": 3, "rebatched_worker_size": 3},
        {"num_workers": 3, "rebatched_worker_size": 9},
    ],
    ids=str,
)
def test_a_stateful_stream_resumes_after_any_batch(options):
    def make():
        return DataLoader(Stream(13, 5, 9), 4, **options)

    whole, state = lists(make()), make().state_dict()
    for done in range(len(whole) + 1):
        rest, step = make(), make()
        for loader in rest, step:
            loader.load_state_dict(state)
        assert lists(rest) == whole[done:] and lists(rest) == whole
        next(iter(step), None)
        state = through_json(step)


def test_a_stream_without_state_says_so():
    pytest.raises(TypeError, DataLoader(iter(range(3))).state_dict).match("state_dict and load_state_dict")


def started(loader):
    next(iter(loader))
    return loader.state_dict()


@pytest.mark.parametrize(
    ("state", "loader", "message"),
    [
        (lambda: {}, lambda: DataLoader([1]), "not a loader's state_dict"),
        (lambda: started(DataLoader([1])) | {"version": 2}, lambda: DataLoader([1]), "version 2"),
        (lambda: started(DataLoader(range(9), 2)), lambda: DataLoader(range(9), 3), "batch size"),
        (lambda: started(DataLoader(range(9), 2)), lambda: DataLoader(Stream(9), 2), "another kind"),
        (
            lambda: started(DataLoader(Stream(9))),
            lambda: DataLoader(Stream(9, 9), num_workers=2),
            "num_workers=2",
        ),
    ],
)
def test_a_state_that_does_not_fit_is_refused(state, loader, message):
    loader = loader()
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(state())
        list(loader)


def test_a_checkpoint_of_version_1_opens():
    saved = json.loads(Path(__file__).with_name("checkpoint_v1.json").read_text())
    loader = DataLoader(range(20), 3, True)
    loader.load_state_dict(saved["state"])
    assert lists(loader) == saved["rest"]


def test_a_copy_of_a_loader_has_workers_of_its_own():
    loader = DataLoader(range(6), 2, True, num_workers=1, persistent_workers=True)
    list(loader)
    assert lists(copy.deepcopy(loader)) == lists(loader)


def test_one_ranks_state_resumes_every_rank(monkeypatch):
    def on_rank(rank):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        return DataLoader(range(20), 2, True, auto_distributed_partitioning=True)

    state, whole = started(on_rank(0)), lists(on_rank(1))
    resumed = on_rank(1)
    resumed.load_state_dict(state)
    assert lists(resumed) == whole[1:]


@pytest.mark.parametrize("through", ["loader", "sampler"])
@pytest.mark.parametrize(("epoch", "length"), [(0, 4), (1, 5)])
def test_set_epoch_can_move_on_from_an_epoch_that_was_cut_short(through, epoch, length):
    resumed = DataLoader(range(10), 2, True)
    resumed.load_state_dict(started(DataLoader(range(10), 2, True)))
    (resumed if through == "loader" else resumed.sampler).set_epoch(epoch)
    assert len(list(resumed)) == length


def test_a_worker_that_had_ended_is_whole_again_in_the_next_epoch():
    class AppliesLate(Stream):
        loaded = 0

        def load_state_dict(self, state):
            self.loaded = state["position"]

        def __iter__(self):
            self.position, self.loaded = self.loaded, 0
            yield from super().__iter__()
            self.position = 99

    loader, resumed = (DataLoader(AppliesLate(1, 6), 2, num_workers=2, persistent_workers=True) for _ in "ab")
    resumed.load_state_dict(started(loader))
    assert [len(flat(resumed)) for _ in range(2)] == [6, 7]


def test_a_checkpoint_after_a_workers_death_misses_nothing():
    dataset = Calling(12, lambda index: os._exit(1) if index == 10 else index)
    loader, resumed, seen = (
        DataLoader(dataset, 2, num_workers=2, load_indefinitely=True),
        DataLoader(range(12), 2),
        [],
    )
    with pytest.raises(WorkerDied):
        for batch in loader:
            seen += batch.tolist()
            time.sleep(0.11)  # so that the death is noticed while batches are waiting
    resumed.load_state_dict(loader.state_dict())
    assert seen + flat(resumed) == list(range(12))


@pytest.mark.parametrize("state_dict", [lambda self, needed: {}, lambda self: {"lock": threading.Lock()}])
def test_an_unusable_dataset_state_costs_only_the_checkpoint(state_dict):
    loader = DataLoader(type("Odd", (Stream,), {"state_dict": state_dict})(4), 2, num_workers=1)
    assert flat(islice(loader, 2)) == [0, 1, 2, 3]
    pytest.raises(TypeError, loader.state_dict).match("Odd is iterable")
