# cython: auto_pickle=False, autotestdict=False
"""The record iterator: does the reading and allocating that the C parser asks for."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.ref cimport PyObject, Py_CLEAR
from libc.errno cimport EINTR, errno
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy
from posix.uio cimport iovec, readv

import os
import threading
import warnings
import zlib


cdef extern from "Python.h":
    # Raw references: bytes can be resized only while they have a single owner.
    PyObject *new_bytes "PyBytes_FromStringAndSize"(const char *, Py_ssize_t) except NULL
    int _PyBytes_Resize(PyObject **, Py_ssize_t) except -1


cdef extern from "records/parser.h":
    enum shmring_format:
        SHMRING_TFRECORD
        SHMRING_RECORDIO
        SHMRING_RECORDIO_MXNET
        SHMRING_TEXT_LINE

    enum shmring_parse_status:
        SHMRING_RECORD
        SHMRING_ASSEMBLED
        SHMRING_NEED_INPUT
        SHMRING_NEED_ROOM
        SHMRING_END
        SHMRING_GZIP
        SHMRING_BAD_PAYLOAD_CHECKSUM
        SHMRING_BAD_LENGTH_CHECKSUM
        SHMRING_BAD_MAGIC
        SHMRING_BAD_PART_ORDER
        SHMRING_TRUNCATED
        SHMRING_TOO_LONG
        SHMRING_WIDE_TEXT
        SHMRING_CR_TEXT

    struct shmring_parser:
        shmring_format format
        size_t limit
        uint8_t *buffer
        size_t end
        const uint8_t *record
        size_t size
        uint8_t *room
        size_t room_size
        size_t room_wanted
        uint64_t records_before
        uint64_t record_offset

    void shmring_parser_init(shmring_parser *, shmring_format, size_t limit, uint8_t *buffer, size_t size)
    shmring_parse_status shmring_parser_next(shmring_parser *)
    void shmring_parser_advance(shmring_parser *)
    void shmring_parser_targets(shmring_parser *, iovec *targets)
    void shmring_parser_received(shmring_parser *, size_t count)


cpdef enum Format:
    TFRECORD = SHMRING_TFRECORD
    RECORDIO = SHMRING_RECORDIO
    RECORDIO_MXNET = SHMRING_RECORDIO_MXNET
    TEXT_LINE = SHMRING_TEXT_LINE

cdef enum:
    BUFFER_SIZE = 1 << 17  # few system calls, yet still in the L2 cache when it is parsed

cdef enum State:
    READING
    EXHAUSTED  # by the end of the last input, or by a bad record
    CLOSED

cdef dict REASONS = {
    SHMRING_BAD_PAYLOAD_CHECKSUM: "the payload's checksum is wrong",
    SHMRING_BAD_LENGTH_CHECKSUM: "the length's checksum is wrong: the data is damaged or not TFRecord",
    SHMRING_BAD_MAGIC: "the magic number is wrong: the data is damaged or not RecordIO",
    SHMRING_BAD_PART_ORDER: "its parts are out of order, or one has an unknown flag",
    SHMRING_TRUNCATED: "it is truncated: the data ends inside it",
    SHMRING_TOO_LONG: "it is longer than max_record_bytes={limit}",
    SHMRING_WIDE_TEXT: "the text has a UTF-16 or UTF-32 byte order mark: save it as UTF-8",
    SHMRING_CR_TEXT: "the text has CR but no LF: save it with LF or CRLF line endings",
}


@cython.final
cdef class Reader:
    """One pass over the records of some inputs. Threads may share it; each record goes to one of them."""

    cdef shmring_parser parser
    cdef PyObject *room
    cdef list inputs  # those not finished, with the current one last
    cdef State state
    cdef size_t max_skips, skips
    cdef uint64_t skips_end  # how many records came before the end of the latest run of skips
    cdef object error_type
    cdef bint closable
    # The GIL guards the parser, except while a call that may release it holds `lock` and sets `busy`.
    cdef object lock
    cdef bint busy
    cdef object __weakref__

    def __cinit__(self, inputs, int record_format, size_t limit, size_t max_skips, error_type, bint closable):
        self.inputs = list(inputs)[::-1]
        self.state = READING if self.inputs else EXHAUSTED
        self.max_skips = max_skips
        self.error_type = error_type
        self.closable = closable
        self.lock = threading.RLock()
        cdef uint8_t *buffer = <uint8_t *>PyMem_Malloc(BUFFER_SIZE)
        if buffer == NULL:
            raise MemoryError()
        shmring_parser_init(&self.parser, <shmring_format>record_format, limit, buffer, BUFFER_SIZE)

    def __del__(self):
        self.close()

    def __dealloc__(self):
        Py_CLEAR(self.room)
        PyMem_Free(self.parser.buffer)

    def __iter__(self):
        return self

    def __next__(self):
        if self.state == READING and not self.busy and shmring_parser_next(&self.parser) == SHMRING_RECORD:
            return self.copy_record()
        return self.next_exclusively()

    def close(self):
        """Abandon the pass and close its file. A file object stays open and keeps its place."""
        if self.closable and self.state == READING:
            self.state = CLOSED
            if not self.busy:  # or else the call in progress does it, once its read returns
                self.release()

    @property
    def finished(self):
        """Whether this pass will yield nothing more."""
        return self.state != READING

    cdef inline copy_record(self):
        return PyBytes_FromStringAndSize(<const char *>self.parser.record, self.parser.size)

    cdef next_exclusively(self):
        with self.lock:
            if self.busy:
                raise RuntimeError("reentrant call: this thread is already reading from this iterator")
            self.busy = True
            try:
                return self.serve_parser()
            finally:
                self.busy = False
                if self.state != READING:
                    self.release()

    cdef serve_parser(self):
        cdef shmring_parse_status status
        while self.state == READING:
            status = shmring_parser_next(&self.parser)
            if status == SHMRING_RECORD:
                return self.copy_record()
            elif status == SHMRING_ASSEMBLED:
                return self.take_room()
            elif status == SHMRING_NEED_INPUT:
                self.read_input()
            elif status == SHMRING_NEED_ROOM:
                self.resize_room(self.parser.room_wanted)
            elif status == SHMRING_END:
                self.finish_input()
            elif status == SHMRING_GZIP:
                self.inputs[-1] = self.inputs[-1].decompressed(self.parser.buffer[:self.parser.end])
                self.restart_parser()
            elif status == SHMRING_BAD_PAYLOAD_CHECKSUM and self.max_skips:
                self.skip_record()
            else:
                raise self.fail(REASONS[status].format(limit=self.parser.limit))
        if self.state == CLOSED:
            raise ValueError("this pass over the records was closed, interrupted or replaced by a newer pass")
        raise StopIteration

    cdef int read_input(self) except -1:
        cdef iovec[2] targets
        cdef Py_ssize_t count
        PyErr_CheckSignals()
        descriptor = self.inputs[-1].descriptor()
        shmring_parser_targets(&self.parser, targets)
        count = self.read_object(targets) if descriptor is None else self.read_descriptor(descriptor, targets)
        if count >= 0:
            shmring_parser_received(&self.parser, count)
        return 0

    cdef Py_ssize_t read_descriptor(self, int descriptor, iovec *targets) except -2:
        """Return the number of bytes read, or -1 if a signal came first."""
        cdef Py_ssize_t count
        cdef int error
        with nogil:
            count = readv(descriptor, targets, 2)
            error = errno
        if count < 0 and error != EINTR:
            raise OSError(error, os.strerror(error), self.inputs[-1].name)
        return count

    cdef Py_ssize_t read_object(self, iovec *targets) except -2:
        # Copying, where readinto would not, keeps this memory out of reach of foreign code.
        cdef size_t wanted = targets[0].iov_len + targets[1].iov_len
        cdef bytes data
        try:
            data = self.inputs[-1].read(wanted)
        except (EOFError, zlib.error) as error:
            raise self.fail(f"the compressed data is damaged: {error}") from error
        except OSError:
            raise  # nothing was read, so the caller may try again
        except BaseException:
            self.state = CLOSED  # Ctrl-C may have come just after the read, and taken its bytes
            raise
        cdef size_t count = len(data), first = min(count, targets[0].iov_len)
        if count > wanted:
            raise self.fail(f"read({wanted}) returned {count} bytes")
        memcpy(targets[0].iov_base, PyBytes_AS_STRING(data), first)
        memcpy(targets[1].iov_base, PyBytes_AS_STRING(data) + first, count - first)
        return count

    cdef int resize_room(self, size_t size) except -1:
        try:
            if self.room == NULL:
                self.room = new_bytes(NULL, size)
            else:
                _PyBytes_Resize(&self.room, size)
        except (MemoryError, OverflowError):
            self.state = CLOSED  # a failed resize frees what was assembled
            raise MemoryError(f"{self.inputs[-1].name}: no memory for a record of {size} bytes") from None
        self.parser.room = <uint8_t *>PyBytes_AS_STRING(<object>self.room)
        self.parser.room_size = size
        return 0

    cdef take_room(self):
        self.resize_room(self.parser.size)
        record = <object>self.room
        self.advance()
        return record

    cdef void advance(self) noexcept:
        Py_CLEAR(self.room)
        shmring_parser_advance(&self.parser)

    cdef int skip_record(self) except -1:
        reason = REASONS[SHMRING_BAD_PAYLOAD_CHECKSUM]
        self.skips = self.skips + 1 if self.skips_end == self.parser.records_before else 1
        if self.skips > self.max_skips:
            raise self.fail(f"{reason}, after max_corrupted_records_to_skip={self.max_skips} others in a row")
        warnings.warn(f"skipping {self.error(reason)}", RuntimeWarning)
        self.advance()
        self.skips_end = self.parser.records_before
        return 0

    cdef int finish_input(self) except -1:
        ended = self.inputs.pop()
        self.restart_parser()
        if not self.inputs:
            self.state = EXHAUSTED
        ended.close()
        return 0

    cdef void restart_parser(self) noexcept:
        self.skips = self.skips_end = 0
        shmring_parser_init(
            &self.parser, self.parser.format, self.parser.limit, self.parser.buffer, BUFFER_SIZE
        )

    cdef error(self, reason):
        return self.error_type(
            reason, self.inputs[-1].name, self.parser.record_offset, self.parser.records_before + 1
        )

    cdef fail(self, reason):
        """End the pass, and return the error to raise."""
        self.state = EXHAUSTED
        return self.error(reason)

    cdef int release(self) except -1:
        Py_CLEAR(self.room)
        unfinished, self.inputs = self.inputs, []
        if unfinished:
            unfinished[-1].close()
        return 0
