# cython: binding=False, auto_pickle=False, autotestdict=False, cdivision=True
# cython: embedsignature=True, embedsignature.format=clinic
"""The calls of a queue that are too hot for a Python frame. It is one extension in several files, since
a vendored extension cannot import a sibling; what it needs from Python modules arrives through `bind`."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.list cimport PyList_GET_ITEM, PyList_New
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.errno cimport EAGAIN, EBUSY, EFBIG, ENOMEM, ENOSPC, ESHUTDOWN
from libc.math cimport INFINITY, isnan
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memset

from .binding.native cimport *

import copyreg
import os
import pickle
import sys
from importlib import import_module
from operator import index
from queue import Empty, Full

import numpy as np

cnp.import_array()

cdef object loads = pickle.loads, PickleBuffer = pickle.PickleBuffer, numpy_empty = np.empty
cdef object ShutDown, pickling, describe_tensor, rebuild_tensor, AsTensor, warn_oversize

include "binding/handle.pxi"
include "codec/format.pxi"
include "codec/foreign.pxi"
include "codec/encode.pxi"
include "codec/seal.pxi"
include "codec/decode.pxi"

FORMAT = SHMRING_FORMAT


def bind(shut_down, pickling_module, tensor_to_fields, tensor_from_array, as_tensor, on_oversize):
    global ShutDown, pickling, describe_tensor, rebuild_tensor, AsTensor, warn_oversize
    ShutDown, pickling, warn_oversize = shut_down, pickling_module, on_oversize
    describe_tensor, rebuild_tensor, AsTensor = tensor_to_fields, tensor_from_array, as_tensor


# One of each is kept warm. A call takes it away, so another thread or a nested call makes its own.
cdef Encoder spare_encoder
cdef Decoder spare_decoder


cdef inline Encoder borrow_encoder():
    global spare_encoder
    cdef Encoder encoder = spare_encoder
    spare_encoder = None
    return encoder if encoder is not None else Encoder.__new__(Encoder)


cdef inline Decoder borrow_decoder(Handle handle):
    global spare_decoder
    cdef Decoder decoder = spare_decoder
    spare_decoder = None
    if decoder is None:
        decoder = Decoder.__new__(Decoder)
    decoder.handle = handle
    return decoder


cdef inline void return_decoder(Decoder decoder) noexcept:
    global spare_decoder
    decoder.reset()
    spare_decoder = decoder


# A locked end is neither full nor empty: even a call that must not block gives a preempted holder this long.
cdef int64_t LOCK_GRACE = 250_000_000

cdef struct Patience:
    double seconds
    int64_t grace
    int64_t deadline  # 0 until the call first has to wait
    int64_t lock_deadline
    bint counted


cdef inline Patience patience_for(block, timeout) except *:
    cdef double seconds = INFINITY
    if timeout is not None:
        seconds = PyFloat_AsDouble(timeout)
        if isnan(seconds):
            raise ValueError("timeout must be a number or None, not NaN")
    return Patience(seconds if block and seconds > 0 else 0, LOCK_GRACE, 0, 0, False)


cdef inline cnp.dtype as_dtype(description):
    cdef void *dtype
    PyArray_DescrConverter(description, <void *>&dtype)
    result = <cnp.dtype>dtype
    Py_XDECREF(<PyObject *>dtype)
    return result


cdef enum Source:
    ONE_OBJECT
    MANY_OBJECTS
    A_BUILDER
    A_LABEL_AND_A_BUILDER


cdef class Endpoint:
    cdef Handle handle
    cdef object postponed_error  # met by get_many behind messages that it had to return first
    cdef uint32_t postponed_by

    cdef inline Handle enter(self):
        """To be paired with `leave()`."""
        handle = self.handle
        if handle is None or handle.closed:
            raise ValueError(f"Queue {self!r} is closed")
        if not handle.queue.id:
            check(shmring_join(handle.queue))
        handle.users += 1
        return handle

    cdef shmring_queue *counters(self) except NULL:
        """What stays readable after `close()`."""
        if self.handle is None:
            raise ValueError(f"Queue {self!r} was never opened")
        return self.handle.queue

    cdef int wait(self, Handle handle, int status, bint putting, uint64_t count,
                  Patience *patience) except -1:
        """Returns when the call that ended with `status` is worth repeating, or raises."""
        cdef shmring_goal goal = SHMRING_ROOM if putting else SHMRING_MESSAGE
        cdef bint ready = False
        if status == -ESHUTDOWN:
            raise ShutDown
        if status != -EAGAIN and status != -EBUSY:
            raise_for(status)
        if not patience.deadline:
            patience.deadline = INT64_MAX
            if patience.seconds < 1e9:
                patience.deadline = shmring_now() + <int64_t>(patience.seconds * 1e9)
        cdef int64_t deadline = patience.deadline
        if status == -EBUSY:
            goal = SHMRING_TAIL_LOCK if putting else SHMRING_HEAD_LOCK
            if not patience.lock_deadline:
                patience.lock_deadline = max(deadline, shmring_now() + patience.grace)
            deadline = patience.lock_deadline
        elif not patience.counted:
            patience.counted = True
            shmring_count_wait(handle.queue, goal)
        while not ready:
            if deadline != INT64_MAX and shmring_now() >= deadline:
                raise Full if putting else Empty
            with nogil:
                ready = shmring_wait(handle.queue, goal, count, deadline)
            PyErr_CheckSignals()
            if handle.closed:
                raise ValueError(f"Queue {self!r} is closed")
            if not ready:
                handle.tidy()
        # A signal handler may have forked.
        return check(shmring_join(handle.queue))

    cdef inline int wait_for_room(self, Handle handle, uint64_t count, Patience *patience) except -1:
        cdef int status = shmring_check_room(handle.queue, count)
        while status:
            self.wait(handle, status, True, count, patience)
            status = shmring_check_room(handle.queue, count)
        return 0

    cdef inline int send(self, what, Source source, Patience patience) except -1:
        global spare_encoder
        cdef uint64_t count = 1 if source in (ONE_OBJECT, A_BUILDER) else len(<tuple>what)
        cdef int status
        encoder = borrow_encoder()
        handle = self.enter()
        encoder.sender = handle.queue.id
        try:
            handle.tidy()
            # Copying while the queue is still full keeps the consumer fed, but is wasted if we give up.
            if patience.seconds != INFINITY:
                self.wait_for_room(handle, count, &patience)
            if source == ONE_OBJECT:
                encoder.add(handle, what)
            elif source == MANY_OBJECTS:
                for message in <tuple>what:
                    encoder.add(handle, message)
            else:
                if source == A_LABEL_AND_A_BUILDER:
                    label, what = what
                    encoder.add(handle, label)
                encoder.describe(what(self._draft))
                encoder.adopt_drafts(handle)
                encoder.seal(handle)
            while count:
                status = shmring_put(handle.queue, &encoder.records, count)
                if not status:
                    break
                self.wait(handle, status, True, count, &patience)
                encoder.check_sender(handle)
            if encoder.pickled or encoder.oversize:
                shmring_count_slow_messages(handle.queue, encoder.pickled, encoder.oversize)
        except BaseException:
            encoder.abandon(handle)
            raise
        finally:
            encoder.reset()
            spare_encoder = encoder
            handle.leave()
        return 0

    cdef inline int64_t take(self, Decoder decoder, uint64_t most, Patience *patience) except -1:
        if self.postponed_error is not None:
            error, self.postponed_error = self.postponed_error, None
            if self.postponed_by == decoder.handle.queue.id:  # not inherited through a fork
                raise error
        decoder.handle.tidy()
        cdef int64_t taken = shmring_take(decoder.handle.queue, &decoder.records, most)
        while taken < 0:
            self.wait(decoder.handle, taken, False, 1, patience)
            taken = shmring_take(decoder.handle.queue, &decoder.records, most)
        return taken

    cdef inline receive(self, Patience patience):
        decoder = borrow_decoder(self.handle)
        handle = self.enter()
        try:
            self.take(decoder, 1, &patience)
            return decoder.decode_next()
        finally:
            return_decoder(decoder)
            handle.leave()

    def put(self, obj, block=True, timeout=None):
        """Add a snapshot of `obj`. Raises Full if there is no room in time."""
        self.send(obj, ONE_OBJECT, patience_for(block, timeout))

    def put_nowait(self, obj):
        """The same as `put(obj, False)`."""
        self.send(obj, ONE_OBJECT, patience_for(False, None))

    def put_many(self, items, block=True, timeout=None):
        """Add all the items, next to each other, or none of them."""
        messages = tuple(items)
        cdef uint64_t maxsize = self.counters().identity.maxsize
        if 0 < maxsize < <uint64_t>len(messages):
            raise ValueError(f"a batch of {len(messages)} can never fit in a queue of maxsize {maxsize}")
        self.send(messages, MANY_OBJECTS, patience_for(block, timeout))

    def emplace(self, build, block=True, timeout=None):
        """Add the message that `build(empty)` returns, where `empty(shape, dtype)` makes an array in shared
        memory. Such an array is sent without a copy, unless something still refers to it."""
        self.send(build, A_BUILDER, patience_for(block, timeout))

    def get(self, block=True, timeout=None):
        """Remove and return the oldest message. Raises Empty if there is none in time."""
        return self.receive(patience_for(block, timeout))

    def get_nowait(self):
        """The same as `get(False)`."""
        return self.receive(patience_for(False, None))

    def get_many(self, max_items, block=True, timeout=None):
        """Wait for one message, and return a list of all that are there, up to `max_items`.

        A message that cannot be unpickled ends the list, and the next call raises its error."""
        if index(max_items) < 1:
            raise ValueError(f"max_items must be at least 1, not {max_items}")
        cdef uint64_t most = min(index(max_items), INT64_MAX)
        cdef Patience patience = patience_for(block, timeout)
        cdef int64_t taken
        cdef list messages = []
        decoder = borrow_decoder(self.handle)
        handle = self.enter()
        try:
            taken = self.take(decoder, most, &patience)
            most = min(most - taken, shmring_depth(handle.queue))
            while True:
                while decoder.offset < decoder.records.size:
                    messages.append(decoder.decode_next())
                decoder.records.size = decoder.offset = 0
                if not most or not handle.queue.id:  # unpickling may have forked
                    break
                taken = shmring_take(handle.queue, &decoder.records, most)
                if taken < 0:
                    break
                most -= taken
        except Exception as error:
            if not messages:
                raise
            self.postponed_error, self.postponed_by = error, handle.queue.id
        finally:
            return_decoder(decoder)
            handle.leave()
        return messages

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.receive(patience_for(True, None))
        except ShutDown:
            raise StopIteration from None

    def qsize(self):
        """The number of messages in the queue."""
        return shmring_depth(self.counters())

    def empty(self):
        """Whether the queue holds no message."""
        return not shmring_depth(self.counters())

    def full(self):
        """Whether the queue holds `maxsize` messages."""
        return 0 < self.counters().identity.maxsize <= shmring_depth(self.counters())

    def stats(self):
        """A dict of counts over all processes: depth, queued_bytes, leased_bytes, committed_bytes, pickled,
        oversize, and the calls that found the queue full (put_waits) or empty (get_waits)."""
        handle = self.enter()
        cdef shmring_stats stats = shmring_read_stats(handle.queue)
        handle.leave()
        return stats

    cdef int insist(self, int (*step)(shmring_queue *) noexcept nogil, bint at_tail) except -1:
        cdef Patience patience = patience_for(True, None)
        cdef int status
        handle = self.enter()
        try:
            status = step(handle.queue)
            while status:
                self.wait(handle, status, at_tail, 1, &patience)
                status = step(handle.queue)
        finally:
            handle.leave()
        return 0

    def shutdown(self, immediate=False):
        """Make every process's puts raise ShutDown, and its gets too once the queue is empty.

        With `immediate`, what is queued is dropped and counts as done."""
        self.insist(shmring_close_tail, True)
        if immediate:
            self.insist(shmring_close_head, False)

    def close(self):
        """End this object's use of the queue. Its messages, and the arrays that it returned, live on."""
        if self.handle is not None:
            self.handle.close()

    def __dealloc__(self):
        if self.handle is not None:
            self.handle.close()

    def _reopen(self):
        """Undoes `close()` if arrays have kept the descriptors open."""
        if self.counters().fd >= 0:
            self.handle.closed = False
        return not self.handle.closed

    def _draft(self, shape, dtype=float):
        cdef cnp.dtype kind = as_dtype(dtype)
        cdef Py_ssize_t[MOST_DIMENSIONS] lengths
        cdef int axis, ndim = PyArray_IntpFromSequence(shape, lengths, MOST_DIMENSIONS)
        cdef int64_t size = kind.itemsize
        for axis in range(min(ndim, MOST_DIMENSIONS)):
            if lengths[axis] <= 0 or size > INT64_MAX // lengths[axis]:
                size = 0  # numpy has the words for it
            size *= lengths[axis]
        if size < SMALLEST_BLOCK or ndim > MOST_DIMENSIONS or cnp.PyDataType_FLAGS(kind) & HOLDS_POINTERS:
            return numpy_empty(shape, kind)
        handle = self.enter()
        try:
            lease = lease_draft(handle, size)
            return new_array(kind, ndim, lengths, NULL, lease.block.data, lease, False)
        finally:
            handle.leave()

    def _emplace_labelled(self, label, build):
        """Two messages at once, so that the reader knows whose it was if the second fails to unpickle."""
        self.send((label, build), A_LABEL_AND_A_BUILDER, patience_for(True, None))

    def _offer(self, obj):
        """`put_nowait`, without waiting even for a lock."""
        self.send(obj, ONE_OBJECT, Patience(0, 0, 0, 0, False))

    def _poll(self):
        """`get_nowait`, without waiting even for a lock."""
        return self.receive(Patience(0, 0, 0, 0, False))

    def _watch(self, bint putting):
        """Waits briefly, taking nothing; returns whether `_offer` or `_poll` is worth repeating."""
        cdef bint ready
        if self.handle is None or self.handle.closed:
            return True
        handle = self.enter()
        cdef shmring_goal goal = SHMRING_ROOM if putting else SHMRING_MESSAGE
        cdef shmring_goal lock = SHMRING_TAIL_LOCK if putting else SHMRING_HEAD_LOCK
        cdef shmring_queue *queue = handle.queue
        with nogil:
            ready = shmring_wait(queue, goal, 1, INT64_MAX) and shmring_wait(queue, lock, 1, INT64_MAX)
        handle.tidy()
        handle.leave()
        return ready

    def _finish_one(self):
        return shmring_finish_one(self.counters())

    def _wait_until_finished(self):
        cdef shmring_queue *queue = self.counters()
        while not shmring_is_finished(queue):
            with nogil:
                shmring_wait(queue, SHMRING_ALL_DONE, 1, INT64_MAX)
            PyErr_CheckSignals()

    cdef Handle new_handle(self):
        if self.handle is not None:
            raise RuntimeError(f"Queue {self!r} is already open")
        cdef Handle handle = Handle.__new__(Handle)
        handle.drafts = {}
        return handle

    def _create(self, uint64_t maxsize, bint copy_out, uint64_t max_row_bytes, bytes name):
        cdef const char *file_name = NULL
        if name is not None:
            file_name = name
        handle = self.new_handle()
        cdef shmring_identity settings = shmring_identity(0, 0, maxsize, max_row_bytes, copy_out)
        check(shmring_create(&handle.queue, settings, file_name))
        self.handle = handle

    def _open(self, int descriptor):
        """Takes over the descriptor."""
        handle = self.new_handle()
        check(shmring_open(&handle.queue, descriptor))
        self.handle = handle

    def _open_named(self, bytes name not None):
        self._open(check(shmring_segment_open(name)))

    def _unlink(self, bytes name not None):
        check(shmring_segment_unlink(name, self.counters().inode))

    @property
    def _descriptor(self):
        self.enter().leave()
        return self.handle.queue.fd

    @property
    def _closed(self):
        return self.handle is None or self.handle.closed
