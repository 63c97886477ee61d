import json
import os

import pytest
from support import running

import shmring
from shmring.records import PipeModeDataset, RecordError, read

LINES = b"".join(b"%d\n" % number for number in range(500))


@pytest.fixture(params=["numpy", "torch"])
def loader_class(request):
    if request.param == "torch":
        pytest.importorskip("torch")
    return shmring.DataLoader if request.param == "numpy" else shmring.torch.DataLoader


def decode(record):
    return int(record), getattr(shmring.get_worker_info(), "id", 0)


def check_epoch(loader):
    numbers, workers = (
        [value for part in column for value in part.tolist()] for column in zip(*loader, strict=True)
    )
    assert numbers == list(range(500)) and set(workers) == set(range(loader.num_workers or 1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True},
        {"num_workers": 2, "load_indefinitely": True, "rebatched_worker_size": 5},
    ],
    ids=str,
)
def test_each_record_of_a_file_comes_once_per_epoch(loader_class, options, tmp_path):
    (tmp_path / "lines").write_bytes(LINES)
    loader = loader_class(read(tmp_path / "lines", "TextLine").map(decode), 16, **options)
    check_epoch(loader)
    check_epoch(loader)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_each_record_of_a_channel_comes_once_per_epoch(loader_class, num_workers, tmp_path):
    (tmp_path / "inputdataconfig.json").write_text(json.dumps({"train": {"TrainingInputMode": "Pipe"}}))

    def serve():
        for epoch in range(3):
            os.mkfifo(tmp_path / f"train_{epoch}")
            (tmp_path / f"train_{epoch}").write_bytes(LINES)

    with running(serve):
        dataset = PipeModeDataset("train", "TextLine", tmp_path / "state", tmp_path, tmp_path)
        loader = loader_class(
            dataset.map(decode), 16, num_workers=num_workers, load_indefinitely=num_workers > 0
        )
        for _ in range(3):
            check_epoch(loader)


def test_a_damaged_record_raises_after_all_the_good_ones(loader_class, tmp_path):
    (tmp_path / "cut").write_bytes(bytes.fromhex("0a23d7ce 03000000 61626300") * 5 + b"\x0a\x23")
    got = []
    with pytest.raises(RecordError):
        for batch in loader_class(read(tmp_path / "cut", "RecordIO"), 2, num_workers=2):
            got += batch
    assert got == [b"abc"] * 5


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_file_resumes_inside_an_epoch(loader_class, num_workers, tmp_path):
    (tmp_path / "lines").write_bytes(LINES)
    stream = read(tmp_path / "lines", "TextLine").map(int)
    loader, resumed = (loader_class(stream, 16, num_workers=num_workers) for _ in "ab")
    next(iter(loader))
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert [number for batch in resumed for number in batch.tolist()] == list(range(16, 500))
