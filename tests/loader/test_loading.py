import dataclasses
import importlib
import threading

import numpy as np
import pytest
import unruly
from sample_datasets import Calling, EpochSampler, Stream, flat, image, lists, random_numbers
from support import MIB, PATIENCE, wait_until

import shmring
from shmring import DataLoader

workers = pytest.mark.parametrize("num_workers", [0, 2])


def test_batches_are_in_order_and_the_users_to_keep(context):
    loader = DataLoader(Calling(100, image), 8, num_workers=2, multiprocessing_context=context)
    batches = list(loader)
    assert len(batches) == len(loader) == 13
    assert flat(labels for _, labels in batches) == list(range(100))
    for images, labels in batches:
        assert images.flags.writeable and (images == labels[:, None, None, None]).all()


@workers
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 2, "sampler": [4, 4, 1]}, [[4, 4], [1]]),
        ({"batch_sampler": [[3], [0, 1, 2]]}, [[3], [0, 1, 2]]),
        ({"batch_size": 3, "collate_fn": lambda samples: np.int64(sum(samples))}, [3, 7]),
        ({"sampler": []}, []),
    ],
)
def test_options_mean_what_they_do_in_torch(num_workers, options, expected):
    loader = DataLoader(np.arange(5), num_workers=num_workers, **options)
    assert lists(loader) == lists(loader) == expected and len(loader) == len(expected)


@workers
def test_getitems_is_preferred_and_shapes_may_change(num_workers):
    class Padded(Calling):
        def __getitems__(self, indices):
            return [np.full(1000 * max(indices), index) for index in indices]

    loader = DataLoader(Padded(6, None), 2, num_workers=num_workers)
    assert [batch.shape for batch in loader] == [(2, 1000), (2, 3000), (2, 5000)]


@pytest.mark.parametrize("persistent", [False, True])
def test_iterable_workers_take_turns_and_drop_last_in_every_epoch(persistent):
    loader = DataLoader(Stream(7, 0, 3), 2, num_workers=3, drop_last=True, persistent_workers=persistent)
    for _ in range(3):
        assert lists(loader) == [[0, 1], [2000, 2001], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"num_workers": -1},
        {"timeout": -1},
        {"timeout": 1},
        {"prefetch_factor": 2},
        {"prefetch_factor": 0, "num_workers": 1},
        {"persistent_workers": True},
        {"early_preload": True},
        {"load_indefinitely": True},
        {"seed": -1},
        {"rebatched_worker_size": 0},
        {"auto_distributed_partitioning": True, "sampler": [0]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    pytest.raises(ValueError, DataLoader, [1], **options).match(next(iter(options)))


def test_a_bad_dataset_is_refused():
    pytest.raises(ValueError, DataLoader, Stream(1), shuffle=True).match("iterable")
    pytest.raises(TypeError, DataLoader, 5).match("int has neither")


@pytest.mark.parametrize("persistent", [False, True])
def test_a_run_repeats_from_its_seed_and_no_numbers_repeat_within_it(persistent):
    def run(seed):
        dataset = Calling(8, lambda index: (index, *random_numbers(index)))
        loader = DataLoader(dataset, 2, True, num_workers=2, seed=seed, persistent_workers=persistent)
        return np.concatenate([np.transpose(batch) for _ in range(3) for batch in loader])

    first = run(1)
    assert np.array_equal(first, run(1)) and not np.array_equal(first[:, 0], run(2)[:, 0])
    assert (
        len(set(first[:, 1:].flat)) == 48 and len({tuple(order) for order in first[:, 0].reshape(3, 8)}) == 3
    )


def test_worker_info_is_frozen_and_holds_the_workers_dataset():
    def describe(index):
        info = shmring.get_worker_info()
        pytest.raises(dataclasses.FrozenInstanceError, setattr, info, "id", 9)
        return info.id, info.num_workers, info.dataset.mark, info.seed

    def mark(worker):
        shmring.get_worker_info().dataset.mark = -worker

    first, second = DataLoader(Calling(2, describe), None, num_workers=2, worker_init_fn=mark)
    assert (first[:3], second[:3]) == ((0, 2, 0), (1, 2, -1)) and first[3] != second[3]
    assert shmring.get_worker_info() is None


def test_out_of_order_loading_passes_a_slow_batch(queue):
    dataset = Calling(9, lambda index: queue.get(timeout=PATIENCE) if index == 0 else index)
    batches = iter(DataLoader(dataset, None, num_workers=2, in_order=False))
    early = [next(batches) for _ in range(5)]
    queue.put(0)
    assert 0 not in early and sorted(early + list(batches)) == list(range(9))


def test_an_abandoned_epoch_leaks_no_batch_into_the_next():
    sampler = EpochSampler(40)
    loader = DataLoader(range(40), 2, sampler=sampler, num_workers=2, persistent_workers=True)
    for epoch in range(5):
        next(iter(loader))
        sampler.set_epoch(epoch + 1)
        assert flat(loader) == list(sampler)


def test_two_passes_can_run_at_once():
    loader = DataLoader(range(6), 2, num_workers=1)
    assert [(a.tolist(), b.tolist()) for a, b in zip(loader, loader, strict=True)][-1] == ([4, 5], [4, 5])


@pytest.mark.parametrize("collate_fn", [None, lambda samples: {"x": shmring.default_collate(samples)}])
def test_memory_in_flight_is_the_prefetched_batches_and_two_more(collate_fn):
    sample = np.ones(MIB, np.uint8)
    batches = iter(DataLoader(Calling(400, lambda _: sample), 4, num_workers=2, collate_fn=collate_fn))
    replies = batches._epoch.pool._replies
    assert max(replies.stats()["committed_bytes"] for _ in batches) < 6 * 4 * MIB + MIB


def logged(queue):
    def load(index):
        queue.put(index)
        return index

    return load


def test_early_preload_starts_at_construction(queue):
    loader = DataLoader(Calling(20, logged(queue)), 2, True, num_workers=2, early_preload=True, seed=3)
    wait_until(lambda: queue.qsize() == 8)
    assert lists(loader) == lists(DataLoader(range(20), 2, True, seed=3)) and queue.qsize() == 20


@pytest.mark.parametrize("order", ["shuffle", "set_epoch", "fixed sampler"])
def test_load_indefinitely_loads_the_next_epoch_meanwhile_and_wastes_little(queue, order):
    def make(dataset, **options):
        return DataLoader(
            dataset,
            2,
            order == "shuffle",
            None if order == "shuffle" else EpochSampler(20),
            seed=1,
            **options,
        )

    loader, plain = make(Calling(20, logged(queue)), num_workers=2, load_indefinitely=True), make(range(20))
    wasted = 8 * (order == "fixed sampler")  # the first guess is that the epoch advances
    for epoch in range(4):
        if order == "set_epoch":
            loader.sampler.set_epoch(epoch)
            plain.sampler.set_epoch(epoch)
        assert lists(loader) == lists(plain)
        wait_until(lambda epoch=epoch: queue.qsize() == 20 * (epoch + 1) + 8 + wasted * (epoch > 0))


@pytest.mark.parametrize("through", ["loader", "sampler", "hidden"])
@pytest.mark.parametrize("option", ["early_preload", "load_indefinitely"])
def test_work_for_the_wrong_epoch_is_never_delivered(through, option):
    class Hidden:
        def __init__(self):
            self.inner = EpochSampler(20)
            self.set_epoch = self.inner.set_epoch

        def __iter__(self):
            return iter(self.inner)

    def make(**options):
        sampler = {"loader": None, "sampler": EpochSampler(20), "hidden": Hidden()}[through]
        return DataLoader(range(20), 3, sampler is None, sampler, seed=1, **options)

    eager, plain = make(num_workers=2, **{option: True}), make()
    for epoch in 4, 5, 5, 0, 9:
        for loader in eager, plain:
            (loader if through == "loader" else loader.sampler).set_epoch(epoch)
        assert lists(eager) == lists(plain)


def test_preloading_follows_the_datasets_own_set_epoch():
    class Changing(EpochSampler):
        def __getitem__(self, index):
            return self.epoch

    loader = DataLoader(Changing(4), 2, num_workers=2, early_preload=True, load_indefinitely=True)
    for epoch in 1, 1, 2:
        loader.dataset.set_epoch(epoch)
        assert flat(loader) == [epoch] * 4


def test_load_indefinitely_ends_each_epoch_of_a_stream():
    loader = DataLoader(Stream(5, 2), 2, num_workers=2, load_indefinitely=True)
    assert [lists(loader) for _ in range(3)] == [[[0, 1], [1000, 1001], [2, 3], [4]]] * 3


@pytest.mark.parametrize("piece", [1, 3, 50])
def test_rebatching_gives_the_same_batches(piece):
    dataset = Calling(23, lambda index: {"image": image(index), "name": f"n{index}"})
    options = {"batch_size": 10, "shuffle": True, "seed": 0}
    rebatched = DataLoader(dataset, num_workers=2, rebatched_worker_size=piece, **options)
    np.testing.assert_equal(list(rebatched), list(DataLoader(dataset, **options)))


@pytest.mark.parametrize(("drop_last", "sizes"), [(True, [128] * 7), (False, [128] * 7 + [104])])
def test_rebatching_merges_the_workers_remainders(drop_last, sizes):
    batches = list(
        DataLoader(Stream(*[100] * 10), 128, num_workers=10, drop_last=drop_last, rebatched_worker_size=30)
    )
    assert list(map(len, batches)) == sizes and len(set(flat(batches))) == sum(sizes)


def test_pieces_that_do_not_fit_together_are_named():
    loader = DataLoader(
        Calling(4, lambda index: {"x": np.ones(1 + index // 2)}), 4, num_workers=1, rebatched_worker_size=2
    )
    pytest.raises(ValueError, list, loader).match(r"\['x'\].*\(1,\).*\(2,\)")


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("batch_size", [1, 2, 4])
@pytest.mark.parametrize("size", [2, 12, 13, 14, 17])
def test_ranks_get_disjoint_shards_and_as_many_batches(monkeypatch, size, batch_size, drop_last):
    monkeypatch.setenv("WORLD_SIZE", "3")
    shards = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        loader = DataLoader(
            range(size), batch_size, True, drop_last=drop_last, auto_distributed_partitioning=True
        )
        shards.append(lists(loader))
        assert len(shards[-1]) == len(shards[0]) == len(loader) and all(shards[-1])
    samples = [sample for shard in shards for batch in shard for sample in batch]
    unit = 3 * batch_size if drop_last else 3 if batch_size == 1 or size < 3 else 1
    assert len(samples) == len(set(samples)) == size - size % unit


def test_workers_do_not_die_with_the_thread_that_started_them():
    made = []
    starter = threading.Thread(target=lambda: made.append(iter(DataLoader(range(50), num_workers=2))))
    starter.start()
    starter.join(PATIENCE)
    assert flat(made[0]) == list(range(50))


def test_a_worker_may_run_a_loader_of_its_own():
    inner = Calling(2, lambda index: int(sum(flat(DataLoader(range(index + 3), num_workers=1)))))
    assert flat(DataLoader(inner, num_workers=1)) == [3, 6]


def test_preloading_sees_through_wrappers():
    class Changing(EpochSampler):
        def __getitem__(self, index):
            return self.epoch, index

    class Wrapper:
        def __init__(self, inner):
            self.inner = inner

        def __iter__(self):
            return iter(self.inner)

        def __len__(self):
            return len(self.inner)

        def __getitem__(self, index):
            return self.inner[index]

    dataset, sampler = Changing(6), EpochSampler(6)
    loader = DataLoader(
        Wrapper(dataset), None, sampler=Wrapper(sampler), num_workers=1, load_indefinitely=True
    )
    for dataset.epoch, sampler.epoch in (0, 0), (0, 5), (1, 6):
        assert list(loader) == [(dataset.epoch, index) for index in sampler]


def test_a_guessed_epoch_that_fails_costs_nothing():
    class TwoEpochs(EpochSampler):
        def __iter__(self):
            return iter([range(6), range(5, -1, -1)][self.epoch])

    loader = DataLoader(range(6), None, sampler=TwoEpochs(6), num_workers=2, load_indefinitely=True)
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert list(loader) == list(loader.sampler)


def test_lists_of_samples_are_not_mistaken_for_fields_when_rebatching():
    loader = DataLoader(np.ones((4, 3)), 4, num_workers=1, collate_fn=tuple, rebatched_worker_size=2)
    pytest.raises(TypeError, list, loader).match("one row per sample")


def test_what_the_samplers_were_made_from_cannot_be_changed():
    pytest.raises(ValueError, setattr, DataLoader([1]), "batch_size", 2)


def test_rebatching_is_accepted_and_idle_without_batches():
    assert list(DataLoader(range(3), None, num_workers=1, rebatched_worker_size=2)) == [0, 1, 2]


@workers
def test_a_sampler_that_rewinds_is_opened_once(num_workers):
    class Rewinds:
        def __iter__(self):
            self.keys = iter(range(5))
            return self

        def __next__(self):
            return next(self.keys)

    assert lists(DataLoader(range(5), 2, sampler=Rewinds(), num_workers=num_workers)) == [[0, 1], [2, 3], [4]]


def test_set_epoch_stops_at_the_outermost_sampler_that_has_it():
    loader = DataLoader(range(6), 2, sampler=unruly.Thirds(6))
    loader.set_epoch(5)
    assert (loader.sampler.epoch, loader.sampler.sampler.epoch) == (5, 2)


@pytest.mark.parametrize("package", ["shmring", "shmring.torch"])
def test_a_subclass_may_use_any_name_of_its_own(package):
    pytest.importorskip(package.split(".")[-1])
    base = importlib.import_module(package).DataLoader

    class Mine(base):
        def __init__(self):
            super().__init__(range(4), 2, num_workers=1)
            self.seed = self.load_indefinitely = self.rebatched_worker_size = self.set_epoch = "mine"

        def early_preload(self):
            return "mine"

    loader = Mine()
    assert lists(loader) == [[0, 1], [2, 3]] and loader.early_preload() == loader.seed == "mine"
    stock = dir(base.__mro__[2]([1])) if package == "shmring.torch" else []
    assert not [name for name in dir(loader) if name[0] == "_" and name[1] != "_" and name not in stock]
