"""Good data gives the right records, however it is cut into reads."""

import csv
import gzip
import hashlib
import io
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from record_writers import MAGIC, WRITERS, ShortReads, framed, multipart, tfrecord

from shmring.records import RecordError, read

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "records"
BOM = b"\xef\xbb\xbf"

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
read_sizes = st.lists(st.integers(1, 300), min_size=1, max_size=6)
payloads = st.binary(max_size=200)


@pytest.mark.parametrize(
    ("record_format", "data", "expected"),
    [
        ("TFRecord", "0000000000000000 29039807 d8ea82a2", [b""]),
        ("tfrecord", "0300000000000000 b099490e 616263 6e57f121", [b"abc"]),
        ("RecordIO", "0a23d7ce 00000000", [b""]),
        ("RECORDIO", "0a23d7ce 03000000 616263 00", [b"abc"]),
        ("RecordIO", "0a23d7ce 04000020 61626364 0a23d7ce 01000060 65 000000", [b"abcde"]),
        ("TextLine", "efbbbf610d0a0a62", [b"a", b"", b"b"]),
        ("TextLine", "efbbbf", []),
        ("TextLine", "610d62000a", [b"a\rb\0"]),
        *[(record_format, "", []) for record_format in WRITERS],
    ],
)
def test_known_bytes_give_known_records(record_format, data, expected):
    assert list(read(io.BytesIO(bytes.fromhex(data)), record_format)) == expected


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public sample files are absent")
def test_files_from_other_writers_match_their_manifest():
    rows = list(csv.DictReader((SAMPLES / "manifest.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        records = list(read(SAMPLES / row["file"], row["format"][:8]))
        assert len(records) == int(row["records"]), row["file"]
        assert hashlib.sha256(b"".join(records)).hexdigest() == row["payload_sha256"], row["file"]


@seeded
@given(st.sampled_from(["TFRecord", "RecordIO"]), st.lists(payloads), read_sizes)
def test_read_boundaries_do_not_change_records(record_format, records, sizes):
    assert list(read(ShortReads(framed(record_format, records), sizes), record_format)) == records


@seeded
@given(st.lists(st.lists(payloads, min_size=1, max_size=5), max_size=5), read_sizes)
def test_each_dialect_joins_parts_its_own_way(records, sizes):
    data = b"".join(map(multipart, records))
    for dialect, joint in [("sagemaker", b""), ("MXNet", MAGIC)]:
        stream = read(ShortReads(data, sizes), "RecordIO", recordio_dialect=dialect)
        assert list(stream) == [joint.join(parts) for parts in records]


@seeded
@given(
    st.lists(st.text("aé \t\0", max_size=30).map(str.encode)),
    st.sampled_from([b"", BOM]),
    st.sampled_from([b"\n", b"\r\n"]),
    st.booleans(),
    read_sizes,
)
def test_text_reads_the_same_however_it_was_saved(lines, bom, newline, has_final_newline, sizes):
    lines = [*lines, b"last"]
    data = bom + newline.join(lines) + newline * has_final_newline
    assert list(read(ShortReads(data, sizes), "TextLine")) == lines


@seeded
@given(st.sampled_from(list(WRITERS)), st.integers(0, 500), st.integers(0, 3), read_sizes)
def test_gzip_members_may_end_anywhere(record_format, cut, padding, sizes):
    records = [b"%d" % number * number for number in range(20)]
    data = framed(record_format, records)
    members = [gzip.compress(piece) + bytes(padding) for piece in (data[:cut], b"", data[cut:])]
    assert list(read(ShortReads(b"".join(members), sizes), record_format)) == records


@pytest.mark.parametrize("record_format", WRITERS)
@pytest.mark.parametrize("compress", [False, True])
def test_records_around_and_beyond_the_buffer_size(tmp_path, record_format, compress):
    generator = random.Random(0)
    sizes = [*range(0, 14_000, 331), *range(2**17 - 17, 2**17 + 2, 3), 2**18, 5, 2**20 + 1, 0, 2**18 + 1]
    records = [b"<" + generator.randbytes(size).replace(b"\n", b" ") + b">" for size in sizes]
    data = framed(record_format, records)
    path = tmp_path / "any.name"
    path.write_bytes(gzip.compress(data, 1) if compress else data)
    assert list(read(path, record_format)) == records


def test_gzip_that_expands_far_beyond_one_read():
    records = [bytes(1000)] * 3000
    assert list(read(io.BytesIO(gzip.compress(framed("RecordIO", records))), "RecordIO")) == records


@pytest.mark.parametrize("size", [0x8B1F, 0x088B1F])
def test_tfrecord_whose_length_looks_like_gzip_is_plain(size):
    data = tfrecord(bytes(size))
    assert data.startswith(b"\x1f\x8b")
    assert list(read(ShortReads(data, [1, 2, 9, 10**6]), "TFRecord")) == [bytes(size)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_is_refused_by_name(encoding):
    with pytest.raises(RecordError, match="UTF-16 or UTF-32"):
        list(read(ShortReads("\ufeffa\nb\n".encode(encoding), [1]), "TextLine"))


def test_text_with_only_cr_endings_is_refused_by_name():
    with pytest.raises(RecordError, match="CR but no LF"):
        list(read(io.BytesIO(b"a\rb\r"), "TextLine"))
