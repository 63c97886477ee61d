# cython: auto_pickle=False, autotestdict=False, cdivision=True
"""The bookkeeping that runs for every batch. It calls none of the program's code, so it cannot fail or
change a key."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsUnsignedLongLongMask
from cpython.object cimport Py_TYPE, PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcmp, memcpy

import numpy as np

cnp.import_array()

cdef list NUMPY_INTEGERS = [np.dtype(code).type for code in "lLiIhHbBqQ"]

cdef enum:
    DEEPEST = 8
    SAMPLED_BYTES = 64  # from each end of a string, which may be a whole record


cdef struct Digest:
    uint64_t value
    bint is_complete


cdef inline void add_word(Digest *digest, uint64_t word) noexcept:
    digest.value = (digest.value ^ word) * 0x9E3779B97F4A7C15ULL + 1
    digest.value ^= digest.value >> 32


cdef void add_memory(Digest *digest, const char *data, size_t size) noexcept:
    cdef uint64_t word
    cdef size_t at = 0
    add_word(digest, size)
    while at < size:
        word = 0
        memcpy(&word, data + at, min(sizeof(word), size - at))
        add_word(digest, word)
        at += 8


cdef void add_string(Digest *digest, const char *data, size_t size) noexcept:
    if size <= 4 * SAMPLED_BYTES:
        add_memory(digest, data, size)
    else:
        add_word(digest, size)
        add_memory(digest, data, SAMPLED_BYTES)
        add_memory(digest, data + size // 2, SAMPLED_BYTES)
        add_memory(digest, data + size - SAMPLED_BYTES, SAMPLED_BYTES)


cdef bint is_numpy_integer(kind) noexcept:
    for known in NUMPY_INTEGERS:
        if kind is known:  # `in` would call a metaclass's __eq__
            return True
    return False


cdef bint is_plain_array(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISINTEGER(array) and cnp.PyArray_IS_C_CONTIGUOUS(array)


cdef int add(Digest *digest, value, int depth) except -1:
    cdef double number
    kind = type(value)
    if kind is int or kind is bool:
        add_word(digest, PyLong_AsUnsignedLongLongMask(value))
    elif (kind is list or kind is tuple) and depth:
        add_word(digest, len(value))
        for item in value:
            if type(item) is int:
                add_word(digest, PyLong_AsUnsignedLongLongMask(item))
            else:
                add(digest, item, depth - 1)
    elif kind is dict and depth:
        for key, item in (<dict>value).items():
            add(digest, key, depth - 1)
            add(digest, item, depth - 1)
    elif kind is str:
        add_string(digest, <char *>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value) * PyUnicode_KIND(value))
    elif kind is bytes:
        add_string(digest, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
    elif kind is float:
        number = PyFloat_AS_DOUBLE(value)
        add_memory(digest, <char *>&number, sizeof(number))
    elif is_numpy_integer(kind):
        add_word(digest, PyLong_AsUnsignedLongLongMask(value))
    elif kind is cnp.ndarray and is_plain_array(value):
        add_memory(digest, (<cnp.ndarray>value).data, cnp.PyArray_NBYTES(value))
    elif value is not None:
        digest.is_complete = False
    return 0


def fold_keys(uint64_t digest, keys):
    """Returns the digest with the keys added, and whether they were all of types that it knows.

    Checkpoints store the result, so it must never change."""
    cdef Digest result = Digest(digest, True)
    add(&result, keys, DEEPEST)
    return result.value, result.is_complete


cdef inline const char *fields_of(item) noexcept:
    return <char *><PyObject *>item + sizeof(PyObject)  # behind the reference count


cdef inline Py_ssize_t size_of_fields(item) noexcept:
    return Py_TYPE(item).tp_basicsize - sizeof(PyObject)


def copy_fields(list objects not None):
    """The C fields of each object, as bytes."""
    return [PyBytes_FromStringAndSize(fields_of(item), size_of_fields(item)) for item in objects]


def have_fields(list objects not None, list copies not None):
    """Whether `copy_fields(objects) == copies`."""
    if len(objects) != len(copies):
        return False
    for item, copy in zip(objects, copies):
        if len(<bytes?>copy) != size_of_fields(item) or memcmp(<char *>copy, fields_of(item), len(copy)):
            return False
    return True


def holds_bytes(tensor, bytes expected not None):
    """Whether a contiguous CPU tensor holds these bytes. Converting it takes twice as long."""
    cdef uintptr_t address = tensor.data_ptr()
    return tensor.nbytes == len(expected) and not memcmp(<char *>address, <char *>expected, len(expected))
