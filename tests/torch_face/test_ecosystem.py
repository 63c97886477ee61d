"""Against the real libraries; each test skips if its library is missing."""

import json
from itertools import islice

import pytest
import unruly
from sample_datasets import flat

import shmring

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")
DataLoader = shmring.torch.DataLoader


@pytest.mark.parametrize("kind", [DataLoader, shmring.DataLoader])
def test_a_hugging_face_stream_is_sharded_and_resumes(kind):
    datasets = pytest.importorskip("datasets")

    def make():
        return kind(datasets.Dataset.from_dict({"x": range(40)}).to_iterable_dataset(4), 3, num_workers=2)

    loader, resumed = make(), make()
    seen = flat(batch["x"] for batch in islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(seen + flat(batch["x"] for batch in resumed)) == list(range(40))


def test_a_hugging_face_table_is_read_through_getitems():
    table = pytest.importorskip("datasets").Dataset.from_dict({"x": range(10)}).with_format("torch")
    assert flat(batch["x"] for batch in DataLoader(table, 4, num_workers=2)) == list(range(10))


def test_webdataset_shards_by_worker(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    for shard in range(4):
        with webdataset.TarWriter(str(tmp_path / f"{shard}.tar")) as writer:
            for number in range(5 * shard, 5 * shard + 5):
                writer.write({"__key__": str(number), "cls": number})
    dataset = webdataset.WebDataset(str(tmp_path / "{0..3}.tar"), shardshuffle=False).decode()
    assert sorted(flat(batch["cls"] for batch in DataLoader(dataset, 3, num_workers=2))) == list(range(20))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_resumed_hugging_face_stream_is_whole_in_later_epochs(options):
    table = pytest.importorskip("datasets").Dataset.from_dict({"x": range(12)})
    loader, resumed = (DataLoader(table.to_iterable_dataset(), 4, **options) for _ in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert [len(list(resumed)) for _ in range(3)] == [2, 3, 3]


def test_a_shuffled_hugging_face_stream_resumes_exactly_while_it_empties_its_buffer():
    table = pytest.importorskip("datasets").Dataset.from_dict({"x": range(12)})
    loader, resumed = (DataLoader(table.to_iterable_dataset().shuffle(0, buffer_size=99), 2) for _ in "ab")
    batches = iter(loader)
    list(islice(batches, 4))
    resumed.load_state_dict(loader.state_dict())
    assert flat(batch["x"] for batch in resumed) == flat(batch["x"] for batch in batches)


def outcomes(batches):
    return [[field.tolist() for field in batch] for batch in batches]


class TensorState(unruly.StreamGoesOn, torch.utils.data.IterableDataset):
    saved, weights = ("at", "passes", "weights"), torch.ones(2, dtype=torch.bfloat16)


@pytest.mark.parametrize("taken", [2, 99])
@pytest.mark.parametrize("dataset", [unruly.Augmented, TensorState])
@pytest.mark.parametrize("way", ["weights_only", "distributed checkpoint"])
def test_torchs_own_ways_of_saving(tmp_path, way, dataset, taken):
    loader, resumed = (DataLoader(dataset(9), 2, num_workers=2, persistent_workers=True) for _ in "ab")
    batches = iter(loader)
    list(islice(batches, taken))
    if way == "weights_only":
        torch.save(loader.state_dict(), tmp_path / "state")
        resumed.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    else:
        checkpoint = pytest.importorskip("torch.distributed.checkpoint")
        checkpoint.save({"loader": loader}, checkpoint_id=tmp_path)
        checkpoint.load({"loader": resumed}, checkpoint_id=tmp_path)
    rest = outcomes(batches)
    assert (outcomes(resumed) if taken < 99 else []) == rest and outcomes(resumed) == outcomes(loader)


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("taken", [3, 99])
@pytest.mark.parametrize("kind", ["StatefulDistributedSampler", "RandomSampler", "BatchSampler"])
def test_torchdatas_samplers(kind, taken, num_workers):
    samplers = pytest.importorskip("torchdata.stateful_dataloader.sampler")

    def make():
        if kind == "BatchSampler":
            order = {"batch_sampler": samplers.BatchSampler(samplers.RandomSampler(range(15)), 2, False)}
        else:
            ranks = {"num_replicas": 1, "rank": 0} if "Distributed" in kind else {}
            order = {"batch_size": 2, "sampler": getattr(samplers, kind)(range(15), **ranks)}
        return DataLoader(range(15), num_workers=num_workers, **order)

    loader, resumed = make(), make()
    batches = iter(loader)
    list(islice(batches, taken))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert taken == 99 or flat(resumed) == flat(batches)
    resumed.set_epoch(1), loader.set_epoch(1)
    assert flat(resumed) == flat(loader)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
@pytest.mark.parametrize("kind", [DataLoader, shmring.DataLoader])
def test_a_shuffled_hugging_face_stream_loses_no_sample_of_its_buffer(kind, options):
    table = pytest.importorskip("datasets").Dataset.from_dict({"x": range(40)})

    def make():
        return kind(table.to_iterable_dataset(4).shuffle(0, buffer_size=5).map(dict), 2, **options)

    def run(loader, epoch):
        loader.dataset.set_epoch(epoch)
        return flat(batch["x"] for batch in loader)

    loader, resumed = make(), make()
    run(loader, 0)
    loader.dataset.set_epoch(1)
    batches = iter(loader)
    head = flat(batch["x"] for batch in islice(batches, 5))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = run(resumed, 1)
    assert rest == flat(batch["x"] for batch in batches) and sorted(head + rest) == list(range(40))
    assert run(resumed, 2) == run(loader, 2)
