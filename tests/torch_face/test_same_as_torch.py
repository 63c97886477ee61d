"""The same batches as torch's loader, bit for bit, with the global generator left in the same state."""

import collections
import inspect
import itertools
import threading
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from sample_datasets import Calling
from support import MIB, run_script

import shmring

torch = pytest.importorskip("torch")
from torch.utils import data  # noqa: E402
from torch.utils.data._utils.collate import default_collate_fn_map  # noqa: E402

from shmring.loader.config import Extras  # noqa: E402
from shmring.loader.pipeline import Pipeline  # noqa: E402
from shmring.torch import DataLoader  # noqa: E402
from shmring.torch.iterator import TorchIterator  # noqa: E402
from shmring.torch.loader import config_of  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
Pair = collections.namedtuple("Pair", "left right")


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
    # Older releases of torch fail on numpy 2's bool, which we collate.
    *(np.dtype(code).type for code in "?" * (torch.__version__ >= "2.13") + "bBhiIlqefdF"),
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


def pretend_accelerator(monkeypatch, is_available):
    stand_in = SimpleNamespace(
        is_available=lambda: is_available, current_device_index=lambda: 0, set_device_index=lambda _: None
    )
    monkeypatch.setattr(torch, "accelerator", stand_in, raising=False)


def test_pin_memory_warns_without_an_accelerator(monkeypatch):
    pretend_accelerator(monkeypatch, False)
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert len(list(DataLoader(range(3), pin_memory=True))) == 3


class Pinnable:
    def __init__(self, samples):
        self.samples = samples

    def pin_memory(self):
        is_on_thread = threading.current_thread().name.startswith("pin_memory")
        return 1 / (self.samples[0] - 3), is_on_thread and torch.get_num_threads() == 1


def test_pin_memory_methods_run_ahead_on_one_thread_and_keep_the_order(monkeypatch):
    pretend_accelerator(monkeypatch, True)
    batches, results = iter(DataLoader(range(20), num_workers=2, collate_fn=Pinnable, pin_memory=True)), []
    for number in range(20):
        time.sleep(0.01)  # a training step
        if number == 3:
            pytest.raises(ZeroDivisionError, next, batches)
        else:
            results.append(next(batches))
    values, on_thread = zip(*results, strict=True)
    assert list(values) == [1 / (number - 3) for number in range(20) if number != 3] and all(on_thread)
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


@pytest.mark.parametrize("num_workers", [0, 1])
def test_the_profiler_sees_each_batch(num_workers):
    def events(kind):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            list(kind(range(4), 2, num_workers=num_workers))
        return [event.name for event in profile.events() if "DataLoader" in event.name]

    assert events(DataLoader) == events(data.DataLoader) != []


@pytest.mark.parametrize("asks_length", [False, True])
def test_a_stream_that_outruns_its_length_warns(asks_length):
    class Unsharded(data.IterableDataset):
        def __len__(self):
            return 3

        def __iter__(self):
            return iter(range(3))

    def count_warnings(kind):
        loader = kind(Unsharded(), num_workers=2)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert sum(1 for _ in loader if not asks_length or len(loader)) == 6
            assert sum(1 for _ in loader) == 6
        return sum("was reported to be 3" in str(warning.message) for warning in caught)

    assert count_warnings(DataLoader) == count_warnings(data.DataLoader) == 3 * asks_length


def test_an_old_torch_is_refused_by_name():
    code = """
        import pytest, torch
        torch.__version__ = type(torch.__version__)("2.4.1+cpu")
        pytest.raises(ImportError, __import__, "shmring.torch").match("needs torch 2.5 or later.*2.4.1")
        print("refused")
    """
    assert run_script(code) == "refused"


def test_a_pipeline_can_be_made_from_a_stock_loader():
    stock = data.DataLoader(range(9), 2, True, num_workers=2, generator=torch.Generator().manual_seed(1))
    ours = list(TorchIterator.start(Pipeline(Extras()), config_of(stock, Extras())))
    stock.generator.manual_seed(1)
    assert_identical(ours, list(stock))


def test_ranks_keep_pace_when_only_one_can_notice_another_order(monkeypatch):
    def on_rank(rank, order):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        return DataLoader(range(8), sampler=order)

    saver = on_rank(0, [0, 2, 4, 6])
    next(iter(saver))
    state, counts = saver.state_dict(), []
    with pytest.warns(UserWarning, match="keep pace"):
        for rank in 0, 1:
            loader = on_rank(rank, [6 + rank, 4 + rank, 2 + rank, rank])
            loader.load_state_dict(state)
            counts.append(len(list(loader)))
    assert counts == [3, 3]


def test_another_batch_size_starts_the_epoch_again():
    loader, other = DataLoader(range(9), 2), DataLoader(range(9), 3)
    next(iter(loader))
    with pytest.warns(UserWarning, match="starts again.*batch size"):
        other.load_state_dict(loader.state_dict())
    assert len(list(other)) == 3


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("taken", [2, 99])
def test_two_loaders_that_share_the_global_generator_resume_together(num_workers, taken):
    def make():
        torch.manual_seed(0)
        return [DataLoader(range(12), 3, True, num_workers=num_workers) for _ in "ab"]

    def pairs(iterables):
        return list(itertools.zip_longest(*iterables))

    loaders = make()
    passes = list(map(iter, loaders))
    list(itertools.islice(itertools.zip_longest(*passes), taken))
    states = [loader.state_dict() for loader in loaders]
    whole = pairs(passes) + pairs(loaders)
    resumed = make()
    for loader, state in zip(resumed, states, strict=True):
        loader.load_state_dict(state)
    assert_identical((pairs(resumed) if taken < 99 else []) + pairs(resumed), whole)


class Endless(DataLoader):
    """As in YOLO: one iterator, made in the constructor and made again to show workers a changed dataset."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.iterator = super().__iter__()


def test_an_iterator_that_was_made_before_loading_goes_on_from_the_state():
    loader, resumed = (Endless(range(9), 2, True, num_workers=1) for _ in "ab")
    next(loader.iterator)
    resumed.load_state_dict(loader.state_dict())
    assert_identical(list(resumed.iterator), list(loader.iterator))


def test_get_iterator_starts_new_workers_as_torchs_does():
    loader = Endless([1], num_workers=1, persistent_workers=True)
    loader.dataset[0] = 2
    assert (next(iter(loader)), next(loader._get_iterator())) == (1, 2)


@pytest.mark.parametrize("label", [1, collections.OrderedDict(pickled=1)])
def test_a_collated_batch_is_handed_over_without_a_copy(label):
    sample = np.ones(MIB, np.uint8), label
    batches = iter(DataLoader([sample] * 80, 4, num_workers=1, prefetch_factor=1))
    replies = batches._epoch.pool._replies
    sizes = [(type(batch[0]), replies.stats()["committed_bytes"]) for batch in batches]
    assert all(kind is torch.Tensor and size < 3 * 4 * MIB + MIB for kind, size in sizes)
