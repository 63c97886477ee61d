"""Paths, file objects and FIFOs; passes, decoders, threads and signals."""

import gzip
import io
import os
import pickle
import signal
import threading
import zlib
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from record_writers import WRITERS, ShortReads, framed, in_thread, tfrecord

from shmring.records import RecordError, read

pytestmark = pytest.mark.timeout(30)


@pytest.fixture
def numbers(tmp_path):
    path = tmp_path / "numbers"
    path.write_bytes(b"1\n2\n3\n")
    return path


@pytest.fixture
def fifo(tmp_path):
    """A FIFO's path and its writing end."""
    os.mkfifo(tmp_path / "fifo")
    with open(tmp_path / "fifo", "r+b", buffering=0) as writer:  # read-write opens without a reader
        yield tmp_path / "fifo", writer


@contextmanager
def repeated_signal(handler):
    """Keep signalling the main thread, so that a signal lands inside its blocked read."""
    previous = signal.signal(signal.SIGUSR1, lambda *_: handler())
    stop = threading.Event()

    def send():
        while not stop.wait(0.02):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    sender = in_thread(send)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, lambda *_: None)
        stop.set()
        sender()
        signal.signal(signal.SIGUSR1, previous)


def descriptors_on(path):
    return sum(os.path.realpath(entry.path) == str(path) for entry in os.scandir("/proc/self/fd"))


def test_every_pass_starts_the_paths_again(tmp_path):
    (tmp_path / "a").write_bytes(b"no final newline")
    (tmp_path / "b").write_bytes(b"")
    (tmp_path / "c").write_bytes(gzip.compress(b"\xef\xbb\xbfcompressed\r\n"))
    stream = read((tmp_path / name for name in "abc"), "TextLine")
    assert list(stream) == list(stream) == [b"no final newline", b"compressed"]


def test_missing_file_raises_after_the_files_before_it(numbers):
    records = []
    with pytest.raises(FileNotFoundError, match="absent"):
        records.extend(read([numbers, numbers.with_name("absent")], "TextLine"))
    assert records == [b"1", b"2", b"3"]


@pytest.mark.filterwarnings("error")
def test_file_is_closed_however_the_pass_ends(numbers):
    exhausted, closed, dropped = (iter(read(numbers, "TextLine")) for _ in range(3))
    assert next(exhausted) == next(closed) == next(dropped) == b"1"
    assert descriptors_on(numbers) == 3

    list(exhausted)
    closed.close()
    del dropped
    failed = iter(read(numbers, "RecordIO"))
    with pytest.raises(RecordError):
        next(failed)

    assert descriptors_on(numbers) == 0
    assert next(exhausted, None) is None
    with pytest.raises(ValueError, match="closed"):
        next(closed)


@pytest.mark.parametrize("wrap", [io.BytesIO, lambda data: ShortReads(gzip.compress(data), [99])])
def test_file_object_loses_nothing_between_passes(wrap):
    stream = read(wrap(b"1\n2\n3\n"), "TextLine")
    assert next(iter(stream)) == b"1"
    assert list(stream) == [b"2", b"3"]
    assert list(stream) == []


def test_file_object_is_read_from_where_it_stands(numbers):
    with numbers.open("rb") as file:
        file.readline()
        stream = read(file, "TextLine")
        assert next(iter(stream)) == b"2"
        file.seek(0)
        assert list(stream) == [b"1", b"2", b"3"]
        assert not file.closed


def test_file_object_that_returns_too_much_is_refused():
    with pytest.raises(RecordError, match="returned"):
        list(read(SimpleNamespace(read=lambda size: bytes(size + 1)), "TextLine"))


def test_map_chains_and_leaves_its_stream_alone(numbers):
    stream = read(numbers, "TextLine")
    mapped = pickle.loads(pickle.dumps(stream.map(int).map(hex)))
    assert list(mapped) == list(mapped) == ["0x1", "0x2", "0x3"]
    assert mapped._decoders == (int, hex)
    assert list(mapped._raw()) == list(stream) == [b"1", b"2", b"3"]


def test_decoder_cannot_end_a_pass_silently(numbers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(read(numbers, "TextLine").map(lambda _: next(iter(()))))


@pytest.mark.parametrize(
    ("source", "options", "error", "cause"),
    [
        ("x", {"record_format": "csv"}, ValueError, "record_format"),
        ("x", {"recordio_dialect": "other"}, ValueError, "recordio_dialect"),
        ("x", {"max_record_bytes": -1}, ValueError, "max_record_bytes"),
        ("x", {"max_record_bytes": 1.5}, TypeError, "max_record_bytes"),
        ("x", {"max_corrupted_records_to_skip": 1}, ValueError, "needs TFRecord"),
        ([], {}, ValueError, "no paths"),
        (b"data", {}, TypeError, "BytesIO"),
        (io.StringIO(), {}, TypeError, "binary mode"),
        (3, {}, TypeError, "not int"),
    ],
)
def test_bad_arguments_are_refused_at_once(source, options, error, cause):
    with pytest.raises(error, match=cause):
        read(source, **{"record_format": "RecordIO", **options})


@pytest.mark.parametrize("record_format", WRITERS)
@pytest.mark.parametrize("route", ["path", "file object", "gzip"])
def test_record_is_yielded_as_soon_as_it_arrives(fifo, record_format, route):
    path, writer = fifo
    compressor = zlib.compressobj(wbits=31)
    with path.open("rb") as file:
        records = iter(read(file if route == "file object" else path, record_format))
        for record in [b"", b"second"]:
            waiting = in_thread(lambda: next(records))
            data = framed(record_format, [record])
            if route == "gzip":
                data = compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)
            writer.write(data)
            assert waiting() == record


def test_ctrl_c_interrupts_a_blocked_read_and_loses_nothing(fifo):
    path, writer = fifo
    data = tfrecord(b"interrupted")
    writer.write(data[:15])
    records = iter(read(path, "TFRecord"))
    # Not a real SIGINT, which a shell makes background jobs ignore.
    with repeated_signal(lambda: signal.default_int_handler(2, None)), pytest.raises(KeyboardInterrupt):
        next(records)
    writer.write(data[15:])
    assert next(records) == b"interrupted"


def test_read_goes_on_after_a_handler_returns(fifo):
    path, writer = fifo
    remaining = io.BytesIO(b"abc\n")
    with repeated_signal(lambda: writer.write(remaining.read(1))):
        assert next(iter(read(path, "TextLine"))) == b"abc"


def test_file_object_can_be_retried_after_a_timeout_but_not_after_ctrl_c():
    file = Mock(spec=["read"])
    file.read.side_effect = [b"a", TimeoutError, b"b\n", KeyboardInterrupt, b"rest of a lost line\n"]
    records = iter(read(file, "TextLine"))
    with pytest.raises(TimeoutError):
        next(records)
    assert next(records) == b"ab"
    with pytest.raises(KeyboardInterrupt):
        next(records)
    with pytest.raises(ValueError, match="interrupted"):
        next(records)


def test_reentrant_call_raises():
    records = iter(read(SimpleNamespace(read=lambda size: next(records)), "TextLine"))
    with pytest.raises(RuntimeError, match="reentrant"):
        next(records)


def test_threads_sharing_an_iterator_get_each_record_once(tmp_path):
    expected = [b"%06d" % number * (number % 200 + 1) for number in range(20_000)]
    (tmp_path / "data").write_bytes(framed("TFRecord", expected))
    records = iter(read(tmp_path / "data", "TFRecord"))
    shares = [in_thread(lambda: list(records)) for _ in range(4)]
    assert sorted(record for share in shares for record in share()) == expected


def test_close_during_a_blocked_read_takes_effect_when_it_returns(fifo):
    path, writer = fifo
    data = tfrecord(bytes(1000))
    writer.write(data[:100])
    records = iter(read(path, "TFRecord"))
    remaining = io.BytesIO(data[100:])

    def close_then_write():
        records.close()
        writer.write(remaining.read())

    with repeated_signal(close_then_write), pytest.raises(ValueError, match="closed"):
        next(records)
    assert descriptors_on(path) == 1  # the writer's
