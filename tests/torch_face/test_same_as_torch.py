"""The same batches as torch's loader, bit for bit, with the global generator left in the same state."""

import collections
import inspect
import itertools
import random
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sample_datasets import Calling

import shmring

torch = pytest.importorskip("torch")
from torch.utils import data  # noqa: E402
from torch.utils.data._utils.collate import default_collate_fn_map  # noqa: E402

from shmring.torch import DataLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
Pair = collections.namedtuple("Pair", "left right")


def augmented(index):
    return {"index": index, "torch": torch.rand(3), "others": (random.random(), np.random.rand(2))}


class Stream(data.IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        info = data.get_worker_info()
        return (augmented(index) for index in range(self.size + (5 * (info.id % 2) if info else 0)))


class EagerSampler:
    """Draws when it is opened, and again for every index."""

    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return (index ^ int(torch.randint(2, ())) for index in torch.randperm(self.size).tolist())


def seed_again(worker):
    np.random.seed(data.get_worker_info().seed % 1000 + worker)


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.requires_grad) == (
            theirs.dtype,
            theirs.shape,
            theirs.requires_grad,
        )
        assert ours.stride() == theirs.stride() or 1 in ours.shape or not ours.numel()
        assert ours.tolist() == theirs.tolist()
    elif isinstance(ours, dict):
        assert_identical(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for left, right in zip(ours, theirs, strict=True):
            assert_identical(left, right)
    else:
        assert np.array_equal(ours, theirs)


@st.composite
def runs(draw):
    size, workers = draw(st.integers(1, 14)), draw(st.integers(0, 3))
    options = {"num_workers": workers, "batch_size": draw(st.sampled_from([None, 1, 2, 3]))}
    options["drop_last"] = options["batch_size"] is not None and draw(st.booleans())
    if workers:
        options["persistent_workers"] = draw(st.booleans())
        options["prefetch_factor"] = draw(st.integers(1, 3))
        options["worker_init_fn"] = draw(st.sampled_from([None, seed_again]))
    kind = draw(st.sampled_from(["plain", "shuffle", "eager", "weighted", "stream", "pipe"]))
    limits = draw(st.lists(st.sampled_from([99, 99, 2]), min_size=2, max_size=3))
    return size, kind, options, draw(st.booleans()), limits


def record_run(loader_class, size, kind, options, own_generator, limits):
    torch.manual_seed(7), random.seed(7), np.random.seed(7)
    dataset = Stream(size) if kind == "stream" else Calling(size, augmented)
    if kind == "pipe":
        dataset = data.datapipes.iter.IterableWrapper(range(size)).shuffle().sharding_filter().map(augmented)
    samplers = {"eager": EagerSampler(size), "weighted": data.WeightedRandomSampler([1] * size, size)}
    generator = torch.Generator().manual_seed(3) if own_generator else None
    shuffle = True if kind == "shuffle" else None
    loader = loader_class(
        dataset, shuffle=shuffle, sampler=samplers.get(kind), generator=generator, **options
    )
    events = []
    for limit in limits:
        events += [(batch, torch.rand(1)) for _, batch in zip(range(limit), loader, strict=False)]
    return events, torch.get_rng_state(), generator and generator.get_state()


@settings(max_examples=80)
@given(runs())
def test_whole_runs(run):
    assert_identical(record_run(DataLoader, *run), record_run(data.DataLoader, *run))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(method):
    run = 9, "shuffle", {"batch_size": 2, "num_workers": 1, "multiprocessing_context": method}, False, [99]
    assert_identical(record_run(DataLoader, *run), record_run(data.DataLoader, *run))


LEAVES = [
    int,
    float,
    bool,
    str,
    bytes,
    lambda at: at / 2 if at else 0,
    lambda at: 1 if at else 0.5,
    lambda at: at or True,
    lambda at: 2**63 + at,
    lambda at: None,
    lambda at: np.ones(1 + at),
    lambda at: np.ones(2, "f4" if at else "f8"),
    lambda at: np.array(["text"]),
    lambda at: np.arange(24.0).reshape(2, 3, 4).transpose(2, 0, 1),
    lambda at: torch.ones(2, dtype=torch.int8 if at else torch.float16),
    lambda at: torch.ones(2, dtype=torch.float16 if at else torch.int8),
    lambda at: torch.ones(1 + at),
    lambda at: torch.full((40, 40, 3), at).permute(2, 0, 1),
    lambda at: torch.full((9, 4), at).T,
    lambda at: torch.tensor(at),
    lambda at: torch.empty(0, 2),
    lambda at: {"a": 1, **({"b": 2} if at else {})},
    lambda at: [0] * at,
    *(np.dtype(code).type for code in "?bBhiIlqefdF"),
    *(lambda at, code=code: np.full((at * 0 + 700, 2), at, code) for code in "?BHlefD"),
    *(
        lambda at, dtype=dtype: torch.full((3000,), at, dtype=dtype)
        for dtype in (torch.bfloat16, torch.bool, torch.int32)
    ),
]
NESTS = [
    lambda leaf: leaf,
    lambda leaf: (leaf, [leaf]),
    lambda leaf: {"k": Pair(leaf, 1), "o": collections.OrderedDict(a=leaf), "d": leaf},
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("num_workers", [0, 1])
def test_collation_rules(num_workers):
    samples = [nest(leaf(at)) for leaf in LEAVES for nest in NESTS for at in range(3)]
    ours, theirs = (iter(kind(samples, 3, num_workers=num_workers)) for kind in (DataLoader, data.DataLoader))
    for _ in range(len(theirs)):
        try:
            expected = next(theirs)
        except Exception as error:
            pytest.raises(type(error), next, ours)
        else:
            assert_identical(next(ours), expected)


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("kind", [complex, float, tuple, np.ndarray, torch.Tensor])
def test_the_collate_map_can_be_extended(monkeypatch, kind, num_workers):
    samples = [
        {"a": (1.5,), "b": np.ones(2), "c": torch.ones(1), **({"d": 1j} if kind is complex else {})}
    ] * 2
    list(DataLoader([1]))
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, collate_fn_map: "mine")
    assert_identical(list(DataLoader(samples, 2, num_workers=num_workers)), list(data.DataLoader(samples, 2)))


@pytest.mark.parametrize(
    "sample",
    [
        torch.tensor(1j).conj().imag,
        torch.full((2,), 1j).conj(),
        torch.ones(2, requires_grad=True),
        torch.eye(2).to_sparse(),
    ],
)
def test_tensors_that_are_more_than_their_data(sample):
    if sample.is_sparse:
        pytest.raises(RuntimeError, list, DataLoader([sample] * 2, 2))
    else:
        assert_identical(list(DataLoader([sample] * 2, 2)), list(data.DataLoader([sample] * 2, 2)))


def test_it_is_a_subclass_with_the_same_signature_and_attributes():
    theirs, ours = (
        list(inspect.signature(kind).parameters.values()) for kind in (data.DataLoader, DataLoader)
    )
    assert [(p.name, p.kind, p.default) for p in ours[: len(theirs)]] == [
        (p.name, p.kind, p.default) for p in theirs
    ]
    loader = DataLoader(range(5), 2)
    assert (
        isinstance(loader, data.DataLoader) and vars(data.DataLoader(range(5))).keys() <= vars(loader).keys()
    )
    assert len(loader) == len(iter(loader)) == 3 and loader.collate_fn is data.default_collate
    pytest.raises(ValueError, setattr, loader, "batch_size", 3)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": -1},
        {"batch_size": 0},
        {"timeout": 1},
        {"prefetch_factor": 0, "num_workers": 1},
        {"multiprocessing_context": 5, "num_workers": 1},
        {"timeout": 0.05, "num_workers": 1, "collate_fn": lambda _: time.sleep(1)},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_errors_have_torchs_types(options):
    with pytest.raises(Exception) as theirs:
        list(data.DataLoader([1], **options))
    with pytest.raises(theirs.type):
        list(DataLoader([1], **options))


@pytest.mark.parametrize("sample", [torch.ones(5000), np.ones(5000), torch.ones(2)])
def test_torchs_default_collate_makes_no_segment_inside_a_collate_fn(sample):
    def collate(samples):
        batch = data.default_collate(samples)
        return batch, batch.is_shared()

    (batch, shared), *_ = DataLoader([sample] * 4, 2, num_workers=1, collate_fn=collate)
    assert not shared and batch.add_(1).min() == 2


def test_the_extra_options_keep_torchs_batches():
    dataset = Calling(20, lambda index: (torch.full((900,), index), f"n{index}"))
    theirs = data.DataLoader(dataset, 6, True, num_workers=1, generator=torch.Generator().manual_seed(4))
    extras = {"seed": 4, "early_preload": True, "load_indefinitely": True, "rebatched_worker_size": 4}
    ours = DataLoader(dataset, 6, True, num_workers=2, **extras)
    for _ in range(3):
        assert_identical(list(ours), list(theirs))


def test_a_worker_init_fn_set_after_preloading_still_runs():
    loader = DataLoader(Calling(2, lambda _: np.random.rand()), None, num_workers=1, early_preload=True)
    loader.worker_init_fn = np.random.seed
    assert next(iter(loader)) == np.random.RandomState(0).rand()


def test_pin_memory_warns_without_an_accelerator(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert len(list(DataLoader(range(3), pin_memory=True))) == 3


class Pinnable:
    def __init__(self, samples):
        self.samples = samples

    def pin_memory(self):
        return 1 / (self.samples[0] - 3), threading.current_thread().name.startswith("pin_memory")


def test_pin_memory_methods_run_ahead_on_a_thread_and_keep_the_order(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    batches, results = iter(DataLoader(range(20), num_workers=2, collate_fn=Pinnable, pin_memory=True)), []
    for number in range(20):
        time.sleep(0.01)  # a training step
        if number == 3:
            pytest.raises(ZeroDivisionError, next, batches)
        else:
            results.append(next(batches))
    values, on_thread = zip(*results, strict=True)
    assert list(values) == [1 / (number - 3) for number in range(20) if number != 3] and any(on_thread)
    assert next(batches, None) is None and not any(
        "pin_memory" in thread.name for thread in threading.enumerate()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pinned_batches_reach_the_gpu_intact_behind_a_busy_stream():
    dataset, stream = Calling(64, lambda index: torch.full((100_000,), index)), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        copies = [
            batch.cuda(non_blocking=True) for batch in DataLoader(dataset, num_workers=2, pin_memory=True)
        ]
    stream.synchronize()
    assert all((copy == index).all() for index, copy in enumerate(copies))


@pytest.mark.parametrize("own_generator", [False, True])
def test_a_shuffled_epoch_resumes_without_touching_the_global_generator(own_generator):
    def make(seed):
        torch.manual_seed(seed)
        return DataLoader(range(20), 3, True, num_workers=2, seed=seed if own_generator else None)

    loader = make(1)
    batches = iter(loader)
    next(batches)
    resumed, before = make(2), torch.get_rng_state()
    resumed.load_state_dict(loader.state_dict())
    assert_identical(list(resumed), list(batches))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("taken", [2, 99])
def test_persistent_workers_resume_in_a_later_epoch(taken):
    loader, resumed = (
        DataLoader(range(20), 3, True, num_workers=1, persistent_workers=True, seed=1) for _ in "ab"
    )
    list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, taken))
    resumed.load_state_dict(loader.state_dict())
    assert_identical(list(resumed), list(batches) or list(loader))


def test_reseeding_the_generator_drops_preloaded_work():
    ours = DataLoader(range(20), 3, True, num_workers=1, generator=torch.Generator(), load_indefinitely=True)
    theirs = data.DataLoader(range(20), 3, True, generator=torch.Generator())
    for epoch in range(3):
        ours.generator.manual_seed(epoch)
        theirs.generator.manual_seed(epoch)
        assert_identical(list(ours), list(theirs))


def test_both_loaders_partition_alike():
    options = {"batch_size": None, "shuffle": True, "num_workers": 1, "auto_distributed_partitioning": True}
    ours, numpys = DataLoader(range(9), **options), shmring.DataLoader(range(9), **options)
    assert [list(ours) for _ in range(2)] == [list(numpys) for _ in range(2)]
