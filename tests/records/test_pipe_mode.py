"""Pipe Mode channels, fed through real FIFOs by a writer process."""

import json
import multiprocessing
import pickle
import signal
import subprocess
import sys

import pytest
from record_writers import DEADLINE, WRITERS, framed, in_thread

from shmring.records import PipeModeDataset, PipeModeDatasetException

pytestmark = pytest.mark.timeout(30)

# Like the service: an epoch's FIFO appears once the one before is written or abandoned.
SERVICE = """
import contextlib, os, pickle, sys
for path, data in pickle.load(sys.stdin.buffer):
    os.mkfifo(path)
    with contextlib.suppress(BrokenPipeError), open(path, "wb") as fifo:
        fifo.write(data)
"""
MORE_THAN_A_PIPE_HOLDS = [bytes(1000)] * 2000


@pytest.fixture
def dataset(tmp_path):
    modes = {"train": "Pipe", "eval": "pipe", "files": "File"}
    config = {channel: {"TrainingInputMode": mode} for channel, mode in modes.items()}
    (tmp_path / "inputdataconfig.json").write_text(json.dumps(config))

    def make(channel="train", record_format="RecordIO", pipe_timeout=DEADLINE, **options):
        directories = tmp_path / "state", tmp_path, tmp_path
        return PipeModeDataset(channel, record_format, *directories, pipe_timeout=pipe_timeout, **options)

    return make


@pytest.fixture
def state_file(tmp_path):
    return tmp_path / "state" / ".train-pipe_mode-state"


@pytest.fixture
def serve(tmp_path):
    services = []

    def start(epochs, channel="train", record_format="RecordIO", first=0):
        plan = [
            (f"{tmp_path}/{channel}_{index}", framed(record_format, records))
            for index, records in enumerate(epochs, first)
        ]
        services.append(subprocess.Popen([sys.executable, "-c", SERVICE], stdin=subprocess.PIPE))
        with services[-1].stdin as pipe:
            pickle.dump(plan, pipe)

    yield start
    for service in services:
        service.kill()
        service.wait(DEADLINE)


@pytest.mark.parametrize("record_format", WRITERS)
def test_each_iteration_reads_the_next_epoch(dataset, serve, state_file, record_format):
    epochs = [[b"a", b"b"], [], MORE_THAN_A_PIPE_HOLDS]
    serve(epochs, record_format=record_format)
    train = dataset(record_format=record_format)
    assert [list(train) for _ in epochs] == epochs
    assert state_file.read_bytes() == b"3"


def test_channels_are_independent(dataset, serve):
    serve([[b"1", b"2"], [b"3"]])
    serve([[b"4"], [b"5"]], channel="eval")
    train = iter(dataset().map(int))
    assert next(train) == 1
    assert list(dataset("eval")) + list(dataset("eval")) == [b"4", b"5"]
    assert list(train) == [2]
    assert list(dataset()) == [b"3"]


def test_index_left_by_another_reader_is_honoured(dataset, serve, state_file):
    state_file.parent.mkdir()
    state_file.write_text("9")
    serve([[b"nine"]], first=9)
    assert list(pickle.loads(pickle.dumps(dataset()))) == [b"nine"]
    assert state_file.read_text() == "10"


def test_early_close_abandons_only_that_epoch(dataset, serve):
    serve([MORE_THAN_A_PIPE_HOLDS] * 3 + [[b"last"]])
    train = dataset()
    closed = iter(train)
    next(closed)
    closed.close()
    next(iter(train))
    forgotten = iter(train)

    assert list(train) == [b"last"]
    with pytest.raises(ValueError, match="newer pass"):
        next(forgotten)


def test_forked_worker_does_not_hold_an_abandoned_epoch_open(dataset, serve):
    serve([MORE_THAN_A_PIPE_HOLDS, [b"next"]])
    records = iter(dataset())
    worker = multiprocessing.get_context("fork").Process(target=signal.pause)
    worker.start()
    try:
        records.close()
        assert list(dataset()) == [b"next"]
    finally:
        worker.kill()
        worker.join(DEADLINE)


def test_concurrent_processes_never_share_an_epoch(dataset, serve):
    epochs = [[b"%d" % index] for index in range(6)]
    serve(epochs)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert sorted(pool.map_async(list, [dataset()] * 6, chunksize=1).get(DEADLINE)) == epochs


def test_kill_while_waiting_spends_no_epoch_and_frees_the_lock(dataset, serve):
    def die_while_waiting():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        iter(dataset())

    victim = multiprocessing.get_context("fork").Process(target=die_while_waiting)
    victim.start()
    victim.join(DEADLINE)
    assert victim.exitcode == -signal.SIGALRM
    serve([[b"first"]])
    assert list(dataset()) == [b"first"]


def test_wait_is_bounded_and_a_late_fifo_is_still_read(dataset, serve):
    with pytest.raises(PipeModeDatasetException, match="train_0 did not appear"):
        iter(dataset(pipe_timeout=0.05))
    waiting = in_thread(lambda: list(dataset()))
    serve([[b"late"]])
    assert waiting() == [b"late"]


def test_metrics_cover_each_interval_and_the_whole_epoch(dataset, serve, capsys):
    records = [bytes(size) for size in (1, 2, 4, 8, 16)]
    serve([records, records])
    assert list(dataset()) == records
    assert capsys.readouterr().out == ""

    assert list(dataset(benchmark=True, benchmark_records_interval=2)) == records
    printed = {}
    for line in capsys.readouterr().out.splitlines():
        label, value = line.removeprefix("PipeModeDatasetOp::Dataset::Iterator ").split(": ")
        printed.setdefault(label, []).append(float(value))
    assert printed["records"] == [2, 4]
    assert printed["records read_bytes"] == [3, 12]
    assert printed["total read_bytes"] == [31]
    assert printed["total read_time_ms"][0] >= sum(printed["records read_time_ns"]) // 1e6
    assert printed["total read_GB/s"][0] > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"channel": "absent"}, "'absent' is not in"),
        ({"channel": "files"}, "TrainingInputMode 'File'"),
        ({"record_format": "csv"}, "record_format"),
        ({"max_corrupted_records_to_skip": 1}, "needs TFRecord"),
        ({"benchmark_records_interval": -1}, "benchmark_records_interval"),
        ({"pipe_timeout": float("nan")}, "pipe_timeout"),
    ],
)
def test_bad_configuration_is_refused_at_construction(dataset, options, cause):
    with pytest.raises(PipeModeDatasetException, match=cause):
        dataset(**options)


def test_unreadable_index_is_reported_and_not_reset(dataset, state_file):
    state_file.parent.mkdir()
    state_file.write_text("")
    with pytest.raises(PipeModeDatasetException, match="pipe_mode-state should hold"):
        iter(dataset())
