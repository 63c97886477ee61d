"""Independent writers of each format, and sources that behave like pipes."""

import io
import itertools
import struct
import threading

import google_crc32c

MAGIC = struct.pack("<I", 0xCED7230A)
DEADLINE = 10


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord_header(size):
    length = struct.pack("<Q", size)
    return length + masked_crc(length)


def tfrecord(payload):
    return tfrecord_header(len(payload)) + payload + masked_crc(payload)


def recordio(payload, flag=0):
    return MAGIC + struct.pack("<I", flag << 29 | len(payload)) + payload + bytes(-len(payload) % 4)


def multipart(parts):
    flags = [0] if len(parts) == 1 else [1, *[2] * (len(parts) - 2), 3]
    return b"".join(map(recordio, parts, flags))


WRITERS = {"TFRecord": tfrecord, "RecordIO": recordio, "TextLine": lambda line: line + b"\n"}


def framed(record_format, records):
    return b"".join(map(WRITERS[record_format], records))


class ShortReads:
    """An unseekable source whose reads stop at the given sizes, in rotation."""

    def __init__(self, data, sizes):
        self._data = io.BytesIO(data)
        self._sizes = itertools.cycle(sizes)

    def read(self, size):
        return self._data.read(min(size, next(self._sizes)))


def in_thread(function):
    """Start a call, and return a function that waits a bounded time for its result."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()

    def result():
        thread.join(DEADLINE)
        assert results, "the thread failed or is still blocked"
        return results[0]

    return result
