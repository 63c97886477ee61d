"""Bad data raises, says where, and comes after every good record."""

import gzip
import io
import pickle
import tracemalloc
import zlib

import pytest
from record_writers import WRITERS, ShortReads, framed, multipart, recordio, tfrecord, tfrecord_header

from shmring.records import RecordError, read

GOOD = [b"one", b"two"]
BAD_PAYLOAD = tfrecord(b"abc").replace(b"abc", b"abd")


def read_until_error(source, record_format, **options):
    records = []
    with pytest.raises(RecordError) as caught:
        records.extend(read(source, record_format, **options))
    return records, caught.value


@pytest.mark.parametrize(
    ("record_format", "damage", "cause"),
    [
        ("TFRecord", BAD_PAYLOAD, "payload's checksum"),
        ("TFRecord", b"\1" + tfrecord(b"abc")[1:], "length's checksum"),
        ("TFRecord", tfrecord_header(2**30 + 1), "max_record_bytes=1073741824"),
        ("TFRecord", tfrecord_header(2**64 - 1), "max_record_bytes"),
        ("RecordIO", b"not RecordIO", "magic number"),
        ("RecordIO", recordio(b"a", 2), "out of order"),
        ("RecordIO", recordio(b"a", 3), "out of order"),
        ("RecordIO", recordio(b"a", 1) + recordio(b"b", 1), "out of order"),
        ("RecordIO", recordio(b"a", 1) + recordio(b"b", 7), "unknown flag"),
    ],
)
def test_error_gives_source_offset_and_number(tmp_path, record_format, damage, cause):
    good = framed(record_format, GOOD)
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_bytes(good)
    second.write_bytes(good + damage + good)

    records, error = read_until_error([first, second], record_format)

    assert records == GOOD * 2
    assert (error.source, error.offset, error.record_number) == (str(second), len(good), 3)
    assert str(error).startswith(f"{second}: record 3 at byte {len(good)}: ")
    assert cause in error.reason


@pytest.mark.parametrize(
    ("record_format", "last", "skips"),
    [
        ("TFRecord", tfrecord(b"hello"), 0),
        ("TFRecord", BAD_PAYLOAD, 9),
        ("RecordIO", multipart([b"a"] * 3), 0),
    ],
)
def test_every_truncation_is_reported(record_format, last, skips):
    for cut in range(1, len(last)):
        data = io.BytesIO(framed(record_format, GOOD) + last[:cut])
        records, error = read_until_error(data, record_format, max_corrupted_records_to_skip=skips)
        assert records == GOOD
        assert "truncated" in error.reason


def test_every_flipped_bit_in_a_tfrecord_is_caught():
    for bit in range(8 * len(tfrecord(b"payload"))):
        data = bytearray(tfrecord(b"payload"))
        data[bit // 8] ^= 1 << bit % 8
        assert read_until_error(io.BytesIO(data), "TFRecord")[0] == []


def test_skipping_counts_only_consecutive_bad_payloads():
    data = BAD_PAYLOAD * 2 + tfrecord(b"one") + BAD_PAYLOAD * 2 + tfrecord(b"two") + BAD_PAYLOAD * 3
    with pytest.warns(RuntimeWarning, match="skipping <BytesIO>: record") as warnings:
        records, error = read_until_error(io.BytesIO(data), "TFRecord", max_corrupted_records_to_skip=2)
    assert (records, len(warnings), error.record_number) == (GOOD, 6, 9)


@pytest.mark.parametrize("record_format", WRITERS)
@pytest.mark.parametrize("read_size", [1, 1000])
def test_limit_admits_a_record_of_exactly_its_size(record_format, read_size):
    source = ShortReads(framed(record_format, [b"12345", b"123456"]), [read_size])
    records, error = read_until_error(source, record_format, max_record_bytes=5)
    assert records == [b"12345"]
    assert "max_record_bytes=5" in error.reason


def test_memory_follows_neither_the_stream_nor_a_refused_length():
    data = io.BytesIO(gzip.compress(tfrecord(bytes(100_000)) * 200 + tfrecord_header(2**31), 1))
    tracemalloc.start()
    try:
        with pytest.raises(RecordError, match="record 201"):
            sum(map(len, read(data, "TFRecord")))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_record_too_large_for_memory_raises():
    with pytest.raises(MemoryError, match="no memory for a record"):
        list(read(io.BytesIO(tfrecord_header(2**60)), "TFRecord", max_record_bytes=2**70))


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-3], lambda data: data[:-8] + bytes(8), lambda data: data + b"junk"],
    ids=["truncated", "checksum", "trailing junk"],
)
def test_damaged_gzip_raises_after_the_good_records(spoil):
    records, error = read_until_error(io.BytesIO(spoil(gzip.compress(b"one\ntwo\n"))), "TextLine")
    assert records == GOOD
    assert "compressed data is damaged" in error.reason


def test_line_cut_short_by_truncated_gzip_is_not_a_record():
    compressor = zlib.compressobj(wbits=31)
    data = compressor.compress(b"one\ntwo\nthr") + compressor.flush(zlib.Z_SYNC_FLUSH)
    assert read_until_error(io.BytesIO(data), "TextLine")[0] == GOOD


def test_error_survives_pickling():
    _, error = read_until_error(io.BytesIO(tfrecord(b"") + BAD_PAYLOAD), "TFRecord")
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), vars(copy), str(copy)) == (RecordError, vars(error), str(error))
