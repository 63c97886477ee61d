"""Against the real libraries; each test skips if its library is missing."""

from itertools import islice

import numpy as np
import pytest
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


@pytest.fixture
def fit(tmp_path):
    lightning = pytest.importorskip("lightning")
    from lightning_model import Recorder, trainer

    def fit(make_loader, resume_at=None):
        lightning.seed_everything(resume_at or 0, workers=True, verbose=False)
        model = Recorder(make_loader)
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1
        )
        checkpoint = resume_at and tmp_path / f"step={resume_at}.ckpt"
        trainer(max_epochs=3, callbacks=[saver]).fit(model, ckpt_path=checkpoint)
        return [sample for samples in model.seen.values() for sample in samples]

    return fit


@pytest.mark.parametrize("step", [2, 4, 7])
@pytest.mark.parametrize("order", ["seed", "set_epoch"])
def test_a_resumed_lightning_fit_sees_what_was_left(fit, order, step):
    def make():
        if order == "seed":
            return DataLoader(range(12), 3, True, num_workers=2, seed=5, load_indefinitely=True)
        return DataLoader(
            range(12), 3, sampler=torch.utils.data.DistributedSampler(range(12), 1, 0), num_workers=2
        )

    whole = fit(make)
    assert np.array_equal(np.sort(np.reshape(whole, (3, 12))), [range(12)] * 3) and whole[:12] != whole[12:24]
    assert fit(make, resume_at=step) == whole[3 * step :]


def test_lightning_can_checkpoint_a_stream_without_state(fit):
    class Plain(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(6))

    assert fit(lambda: DataLoader(Plain(), 2, num_workers=1)) == list(range(6)) * 3
    with pytest.warns(UserWarning, match="starts again"):
        assert fit(lambda: DataLoader(Plain(), 2, num_workers=1), resume_at=4)[-6:] == list(range(6))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_a_resumed_hugging_face_stream_is_whole_in_later_epochs(options):
    table = pytest.importorskip("datasets").Dataset.from_dict({"x": range(12)})
    loader, resumed = (DataLoader(table.to_iterable_dataset(), 4, **options) for _ in range(2))
    next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert [len(list(resumed)) for _ in range(3)] == [2, 3, 3]
