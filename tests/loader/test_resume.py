import copy
import datetime
import json
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import unruly
from sample_datasets import Calling, Drawing, EpochSampler, Stream, flat, lists
from support import PATIENCE, run_script

from shmring import DataLoader, WorkerDied
from shmring.loader.resume import budget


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
    resumed.load_state_dict(through_json(resumed))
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


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_stream_without_state_is_read_again_and_must_repeat_itself(num_workers):
    loader, same, other = (
        DataLoader(iter(range(start, 9)), 2, num_workers=num_workers) for start in (0, 0, 1)
    )
    state = started(loader)
    same.load_state_dict(state)
    other.load_state_dict(state)
    assert flat(same) == list(range(2, 9))
    pytest.raises(ValueError, list, other).match("state_dict and load_state_dict")


def started(loader):
    next(iter(loader))
    return loader.state_dict()


@pytest.mark.parametrize(
    ("state", "loader", "message"),
    [
        (lambda: {}, lambda: DataLoader([1]), "not a loader's state_dict"),
        (lambda: started(DataLoader([1])) | {"version": 3}, lambda: DataLoader([1]), "version 3"),
        (lambda: {"version": 2, "rank0": ["{"]}, lambda: DataLoader([1]), "damaged"),
        (lambda: {"version": 1}, lambda: DataLoader([1]), "damaged"),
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


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("state_dict", [lambda self: 1 / 0, lambda self: {"lock": threading.Lock()}])
def test_an_unusable_dataset_state_costs_only_the_checkpoint(state_dict, num_workers):
    loader = DataLoader(type("Odd", (Stream,), {"state_dict": state_dict})(4), 2, num_workers=num_workers)
    assert flat(islice(loader, 2)) == [0, 1, 2, 3]
    pytest.raises(TypeError, loader.state_dict).match(r"state_dict\(\) of Odd failed")


@pytest.mark.timeout(300)
def test_generated_loops_resume_exactly_from_every_step():
    def run(loader, count):
        program = Path(__file__).parent.parent / "resume_everywhere.py"
        done = subprocess.run([sys.executable, program, loader, "0", count], capture_output=True, timeout=280)
        return done.returncode, done.stderr.decode(), int(done.stdout or 0) > 200

    # Every combination of options runs with numpy; a process that has imported torch forks too slowly.
    counts = {"numpy": "60", "torch": "20"} if find_spec("torch") else {"numpy": "60"}
    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, counts, counts.values())) == [(0, "", True)] * len(counts)


def test_an_error_among_a_rebatched_streams_pieces_comes_once():
    def make():
        return DataLoader(unruly.Stumbles(9), 5, num_workers=1, rebatched_worker_size=2, seed=0)

    loader, states, whole = make(), [], []
    for batch in iter(partial(unruly.outcome, iter(loader)), None):
        whole.append(batch)
        states.append(through_json(loader))
    assert whole.count("KeyError") == 1
    for done, state in enumerate(states, 1):
        resumed = make()
        resumed.load_state_dict(state)
        assert list(iter(partial(unruly.outcome, iter(resumed)), None)) == whole[done:]


def test_a_dataset_state_that_other_workers_cannot_take_is_reported():
    other = DataLoader(unruly.Counting(6), num_workers=1)
    other.load_state_dict(started(DataLoader(unruly.Counting(6), num_workers=2)))
    with pytest.warns(UserWarning, match="state is not restored"):
        assert len(list(other)) == 5


class Same:
    """A key whose contents only pickle can see."""

    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


KEYS = {
    "int": int,
    "float": float,
    "str": str,
    "long bytes": lambda at: b"x" * 999 + bytes([at]),
    "tuple": lambda at: ("same", at),
    "dict": lambda at: {"at": np.int32(at)},
    "array": lambda at: np.array([0, at]),
    "object array": lambda at: np.array([None, str(at)]),
    "set": lambda at: frozenset({"a", "b", at}),
    "slice": lambda at: slice(0, at),
    "path": lambda at: Path(str(at)),
    "date": lambda at: datetime.date(2020, 1, 1 + at),
    "slots": Same,
    "tensor": lambda at: pytest.importorskip("torch").tensor([at]),
}


@pytest.mark.parametrize("kind", KEYS)
def test_another_order_is_noticed_for_any_kind_of_key(kind):
    def make(order):
        return DataLoader(Calling(9, lambda _: 0), 2, sampler=list(map(KEYS[kind], order)))

    loader, same, other = make(range(8)), make(range(8)), make([0, 1, 2, 7, 4, 5, 6, 3])
    list(islice(loader, 3))
    same.load_state_dict(through_json(loader))
    other.load_state_dict(through_json(loader))
    assert len(list(same)) == 1
    pytest.raises(ValueError, list, other).match("did not repeat")


def test_keys_compare_equal_in_a_process_with_another_hash_seed(monkeypatch, tmp_path):
    code = f"""
        import json, pathlib, shmring, unruly
        loader = shmring.DataLoader(unruly.Plain(6), 2, sampler=unruly.OddKeys(6))
        saved = pathlib.Path({str(tmp_path / "state")!r})
        if saved.exists():
            loader.load_state_dict(json.loads(saved.read_text()))
            print(len(list(loader)))
        else:
            next(iter(loader))
            saved.write_text(json.dumps(loader.state_dict()))
    """
    for seed, output in ("1", ""), ("2", "2"):
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        assert run_script(code) == output


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_sampler_that_saves_its_place_is_not_walked_again(monkeypatch, num_workers):
    monkeypatch.setattr(budget, "_SHARE", 1e9)
    walked = []

    class Walking(unruly.ResumesLate):
        def __iter__(self):
            return (walked.append(key) or key for key in super().__iter__())

    loader, resumed = (DataLoader(range(200), 2, sampler=Walking(200), num_workers=num_workers) for _ in "ab")
    head = flat(islice(loader, 80))
    resumed.load_state_dict(through_json(loader))
    walked.clear()
    assert flat(resumed) == walked and sorted(head + walked) == list(range(200))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_slow_state_is_asked_for_rarely(monkeypatch, queue, num_workers):
    class Large(Stream):
        def state_dict(self):
            queue.put(None)
            clock[0] += 1000  # as if that took so long
            return super().state_dict()

    clock = [time.monotonic()]
    monkeypatch.setattr(budget, "monotonic", lambda: clock[0])
    loader, resumed = (DataLoader(Large(500), 2, num_workers=num_workers) for _ in "ab")
    head = flat(islice(loader, 200))
    assert queue.qsize() <= 3
    resumed.load_state_dict(through_json(loader))
    assert head + flat(resumed) == list(range(500))


@pytest.mark.parametrize("dataset", [unruly.Counting, unruly.ShuffleBuffer])
def test_ctrl_c_in_the_middle_of_a_batch_leaves_an_exact_checkpoint(dataset):
    def collate(samples):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return samples

    def make(collate_fn):
        random.seed(0), np.random.seed(0), "torch" in sys.modules and sys.modules["torch"].manual_seed(0)
        return DataLoader(dataset(12), 2, collate_fn=collate_fn)

    whole, calls, seen = list(make(list)), count(), []
    loader = make(collate)
    with pytest.raises(KeyboardInterrupt):
        seen.extend(loader)
    state, resumed = through_json(loader), make(list)
    resumed.load_state_dict(state)
    assert seen + list(resumed) == whole


@pytest.mark.parametrize("kind", ["map-style", "stream"])
def test_another_ranks_state_gives_none_of_its_samples_or_random_numbers(monkeypatch, kind):
    class Shard(unruly.ShuffleBuffer):
        def share(self):
            return list(range(int(os.environ["RANK"]), 12, 2))

    def on_rank(rank):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        if kind == "stream":
            return DataLoader(Shard(0), None, num_workers=1, seed=0)
        return DataLoader(unruly.Augmented(12), None, True, num_workers=1, auto_distributed_partitioning=True)

    state, theirs = started(on_rank(0)), list(on_rank(0))
    whole, resumed = list(on_rank(1)), on_rank(1)
    resumed.load_state_dict(state)
    samples, numbers = zip(*resumed, strict=True)
    assert list(samples) == [sample for sample, _ in whole[1:]]
    assert not set(numbers) & {number for _, number in theirs + whole[:1]}


@pytest.mark.parametrize("change", ["world size", "batch size", "number of batches"])
def test_all_ranks_refuse_alike(monkeypatch, change):
    def on_rank(rank, ranks=2, batch_size=2, size=24):
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        monkeypatch.setenv("RANK", str(rank))
        return DataLoader(range(size), batch_size, auto_distributed_partitioning=True)

    state = started(on_rank(0))
    changed = {"world size": {"ranks": 3}, "batch size": {"batch_size": 3}}.get(change, {"size": 40})
    for rank in 0, 1:
        loader = on_rank(rank, **changed)
        with pytest.raises(ValueError, match=change):
            loader.load_state_dict(state)
            list(loader)


def test_a_samplers_own_list_is_not_restored_over_other_data():
    loader, grown = (DataLoader(range(size), sampler=unruly.ShufflesInPlace(size)) for size in (5, 8))
    list(loader)
    grown.load_state_dict(through_json(loader))
    assert sorted(flat(grown)) == list(range(8))


def test_a_sampler_state_that_holds_no_position_is_not_taken_for_one(monkeypatch):
    monkeypatch.setattr(budget, "_SHARE", 1e-12)  # a single snapshot, whose next keys match by chance
    loader, resumed = (
        DataLoader(range(5), None, sampler=unruly.CountsPasses(5), num_workers=2, prefetch_factor=1)
        for _ in "ab"
    )
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(through_json(loader))
    assert list(resumed) == list(batches)
