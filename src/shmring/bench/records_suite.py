"""Reading record files from the page cache."""

import importlib
import struct
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import LABEL, LIBRARY
from .contest import Contender, Row
from .isolation import Figures
from .timing import chunks, steady_rate
from .workloads import WrongData, filled

RECORDS = f"{LIBRARY}.records"
SIZES = {"100 B": 100, "4 KB": 4_000, "110 KB": 110_000}
FILE_BYTES = 64 << 20
MOST_RECORDS = 100_000
TENSORFLOW_BATCH = 256

Source = Callable[[str], Iterable[Any]]


def _masked_crc32c(data: bytes) -> bytes:
    table = list(range(256))
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    crc = 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _framed(record_format: str, payload: bytes) -> bytes:
    if record_format == "TFRecord":
        length = struct.pack("<Q", len(payload))
        return length + _masked_crc32c(length) + payload + _masked_crc32c(payload)
    if record_format == "RecordIO":
        return struct.pack("<II", 0xCED7230A, len(payload)) + payload + bytes(-len(payload) % 4)
    return payload + b"\n"


def _ours(record_format: str, path: str) -> Any:
    return importlib.import_module(RECORDS).read(path, record_format)


def _tfrecord(path: str) -> Any:
    return importlib.import_module("tfrecord.reader").tfrecord_iterator(path)


def _tensorflow(path: str) -> Iterator[bytes]:
    dataset = importlib.import_module("tensorflow").data.TFRecordDataset(path)
    for batch in dataset.batch(TENSORFLOW_BATCH).as_numpy_iterator():  # far quicker than one by one
        yield from batch


def _lines(path: str) -> Iterable[bytes]:
    return open(path, "rb")  # closed when it is dropped; a generator around it would slow it down


def _blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        yield from iter(partial(file.read, 120_000), b"")


def _read_rate(source: Source, record_format: str, size: int, seconds: float) -> Figures:
    payload = (filled(size, np.uint8) % 26 + ord("a")).tobytes()
    count = min(MOST_RECORDS, FILE_BYTES // size)
    path = Path(tempfile.gettempdir(), "records")
    path.write_bytes(_framed(record_format, payload) * count)
    if source is not _blocks:
        expected = payload + b"\n" if source is _lines else payload
        if [bytes(record) == expected for record in source(str(path))] != [True] * count:
            raise WrongData

    def read_file(times: int) -> None:
        for _ in range(times):
            deque(source(str(path)), maxlen=0)

    rate = count * steady_rate(chunks(read_file), seconds, warm_up_items=0)
    return {"records/s": rate, "GB/s": rate * size / 1e9}


def rows() -> Iterator[Row]:
    Peer = tuple[str, tuple[str, ...], Source]
    ceiling: list[Peer] = [("bare read()", (), _blocks)]
    readers: list[Peer] = [
        ("tfrecord", ("tfrecord",), _tfrecord),
        ("TensorFlow", ("tensorflow",), _tensorflow),
    ]
    contests: list[tuple[str, str, list[Peer]]] = [
        ("TFRecord", "TFRecord", readers),
        ("TextLine", "TextLine", [("for line in file", (), _lines)]),
        ("ceiling, TFRecord", "TFRecord", ceiling),
        ("ceiling, RecordIO", "RecordIO", ceiling),
    ]
    for title, record_format, peers in contests:
        sources: list[Peer] = [(LABEL, (RECORDS,), partial(_ours, record_format)), *peers]
        for label, size in SIZES.items():
            contenders = [
                Contender(name, modules, partial(_read_rate, source, record_format, size))
                for name, modules, source in sources
            ]
            yield Row(f"{title}, {label}", contenders, patience=30)
