# cython: auto_pickle=False, autotestdict=False
"""Collation of regular data: exact built-in types and contiguous arrays that agree. Anything else, errors
included, is the caller's business, so numpy's rules and torch's can share this."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cdef extern from "copy/copy.h":
    void shmring_gather(char *to, const char **pieces, size_t count, size_t size)

cdef extern from "numpy/arrayobject.h":
    void PyArray_ScalarAsCtype(object scalar, void *data)

# The parts of DLPack's C exchange interface, version 1, that are needed to find a tensor's data.
cdef struct ExportedTensor:
    char *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct ExchangeInterface:
    uint32_t major, minor
    void *others[4]
    int (*export)(PyObject *tensor, ExportedTensor *result) noexcept

cdef enum:
    CPU_DEVICE = 1
    MOST_DIMENSIONS = 32

cdef dict EXPORTED_DTYPES = {
    ({"i": 0, "u": 1, "f": 2, "b": 6}[dtype.kind], dtype.itemsize * 8): dtype
    for dtype in map(np.dtype, "?bBhilefd")
}

cnp.import_array()

cdef size_t SMALLEST_SHARED = 8 << 10  # the queue copies smaller arrays anyway
cdef object shared_empty = None
cdef object tensor_type = None
cdef ExchangeInterface *exchange
cdef dict SCALAR_DTYPES = {
    kind: np.dtype(kind) for kind in [bool, int, float, *[np.dtype(code).type for code in "?bBhHiIlLefdFD"]]
}
COMPILED_TYPES = dict, list, tuple, *SCALAR_DTYPES  # and arrays


def collate_into(empty):
    """From now on, this process's batches are made by `empty(shape, dtype)`."""
    global shared_empty
    shared_empty = empty


def stack_like_arrays(kind):
    """Treats torch's tensors as arrays from now on, if this torch can show their data to C."""
    global tensor_type, exchange
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if PyCapsule_IsValid(capsule, b"dlpack_exchange_api"):
        exchange = <ExchangeInterface *>PyCapsule_GetPointer(capsule, b"dlpack_exchange_api")
        tensor_type = kind if exchange.major == 1 and exchange.export else None


def empty_batch(shape, dtype):
    return (shared_empty or np.empty)(shape, dtype)


cdef cnp.ndarray new_batch(tuple column, cnp.dtype dtype, int ndim, cnp.npy_intp *sample_shape, size_t size):
    cdef cnp.npy_intp[65] shape
    shape[0] = len(column)
    if ndim:
        memcpy(shape + 1, sample_shape, ndim * sizeof(cnp.npy_intp))
    if shared_empty is not None and len(column) * size >= SMALLEST_SHARED:
        return shared_empty([shape[axis] for axis in range(ndim + 1)], dtype)
    return cnp.PyArray_EMPTY(ndim + 1, shape, dtype.type_num, 0)


cdef const char **new_pieces(size_t count) except NULL:
    cdef const char **pieces = <const char **>PyMem_Malloc(count * sizeof(char *))
    if not pieces:
        raise MemoryError
    return pieces


cdef void gather(cnp.ndarray batch, const char **pieces, size_t count, size_t size) noexcept:
    cdef size_t at
    if shared_empty is not None:
        shmring_gather(batch.data, pieces, count, size)
    else:  # this thread reads it next, so it should stay in the cache
        for at in range(count):
            memcpy(batch.data + at * size, pieces[at], size)


cdef stack_arrays(tuple column):
    cdef cnp.ndarray array, first = <cnp.ndarray>column[0]
    cdef size_t at, count = len(column), size = cnp.PyArray_NBYTES(first)
    if <object>first.descr.typeobj not in SCALAR_DTYPES or not cnp.PyArray_ISNOTSWAPPED(first):
        return None
    # Made first: allocating can run code that changes the samples, so they are checked afterwards.
    batch = new_batch(column, first.descr, first.ndim, first.shape, size)
    cdef const char **pieces = new_pieces(count)
    try:
        for at in range(count):
            array = <cnp.ndarray>column[at]
            if not (
                array.ndim == batch.ndim - 1
                and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(batch)
                and cnp.PyArray_ISNOTSWAPPED(array)
                and cnp.PyArray_IS_C_CONTIGUOUS(array)
                and cnp.PyArray_CompareLists(array.shape, batch.shape + 1, array.ndim)
            ):
                return None
            pieces[at] = array.data
        gather(batch, pieces, count, size)
    finally:
        PyMem_Free(pieces)
    return batch


cdef bint is_like(ExportedTensor *tensor, ExportedTensor *first, cnp.ndarray batch) noexcept:
    cdef int64_t step = 1
    cdef int axis
    if not tensor.data or tensor.device_type != CPU_DEVICE or tensor.ndim != first.ndim:
        return False
    for axis in reversed(range(tensor.ndim)):
        if tensor.shape[axis] != batch.shape[axis + 1] or tensor.strides[axis] != step:
            return False
        step *= tensor.shape[axis]
    return tensor.code == first.code and tensor.bits == first.bits and tensor.lanes == 1


cdef stack_tensors(tuple column):
    cdef ExportedTensor first, tensor
    cdef size_t at, size, count = len(column)
    if exchange.export(<PyObject *>column[0], &first):
        PyErr_Clear()
        return None
    dtype = EXPORTED_DTYPES.get((first.code, first.bits))
    if dtype is None or first.ndim >= MOST_DIMENSIONS or first.device_type != CPU_DEVICE:
        return None
    size = cnp.PyArray_MultiplyList(<cnp.npy_intp *>first.shape, first.ndim) * (first.bits // 8)
    batch = new_batch(column, dtype, first.ndim, <cnp.npy_intp *>first.shape, size)
    # Lazy negation comes from `.conj().imag`, which is contiguous only if it has one element.
    cdef bint may_be_negated = size * 8 == first.bits
    for sample in column:
        if sample.requires_grad or (may_be_negated and sample.is_neg()):
            return None
    cdef const char **pieces = new_pieces(count)
    try:
        for at in range(count):
            if exchange.export(<PyObject *>column[at], &tensor) or not is_like(&tensor, &first, batch):
                PyErr_Clear()
                return None
            pieces[at] = tensor.data + tensor.byte_offset
        gather(batch, pieces, count, size)
    finally:
        PyMem_Free(pieces)
    return batch


cdef stack_numbers(tuple column, kind, cnp.dtype dtype):
    cdef size_t size = dtype.itemsize
    cdef int overflow
    batch = new_batch(column, dtype, 0, NULL, size)
    cdef char *at = batch.data
    for number in column:
        if kind is int:
            (<int64_t *>at)[0] = PyLong_AsLongLongAndOverflow(number, &overflow)
            if overflow:
                return None
        elif kind is float:
            (<double *>at)[0] = PyFloat_AS_DOUBLE(number)
        elif kind is bool:
            at[0] = number is True
        else:
            PyArray_ScalarAsCtype(number, at)
        at += size
    return batch


cdef inline bint is_uniform(tuple column, kind) noexcept:
    for sample in column:
        if type(sample) is not kind:
            return False
    return True


cdef stack_uniform(tuple column, kind):
    if kind is cnp.ndarray:
        return stack_arrays(column)
    if kind is tensor_type:
        return stack_tensors(column)
    dtype = SCALAR_DTYPES.get(kind)
    return None if dtype is None else stack_numbers(column, kind, dtype)


def stack(samples):
    """Regular arrays or numbers as one array; otherwise None."""
    cdef tuple column = tuple(samples)
    return stack_uniform(column, type(column[0])) if is_uniform(column, type(column[0])) else None


cdef tuple field_of(tuple column, key, bint by_key):
    """None if a sample lacks it."""
    cdef Py_ssize_t at
    cdef tuple field = PyTuple_New(len(column))
    PyObject_GC_UnTrack(<void *>field)  # a key's `__hash__` may let another thread find it half-filled
    for at in range(len(column)):
        sample = column[at]
        if by_key:
            value = (<dict>sample).get(key, column)
            if value is column:
                return None
        else:
            value = sample[<Py_ssize_t>key]
        Py_INCREF(value)
        PyTuple_SET_ITEM(field, at, value)
    PyObject_GC_Track(<void *>field)
    return field


cdef extern from "Python.h":
    void PyObject_GC_Track(void *obj)
    void PyObject_GC_UnTrack(void *obj)
    int Py_EnterRecursiveCall(const char *where) except -1
    void Py_LeaveRecursiveCall()


@cython.final
cdef class Collator:
    """`irregular(column, path)` collates what this cannot. A path is () or (path, key), and a column is a
    list if its samples came from dicts. `convert` is applied to each array that this makes."""

    cdef object irregular, convert
    cdef bint keep_tuples

    def __init__(self, irregular, convert=None, keep_tuples=True):
        self.irregular, self.convert, self.keep_tuples = irregular, convert, keep_tuples

    def __call__(self, samples, path=()):
        return self.collate(tuple(samples), path, type(samples) is list)

    cdef collate_fields(self, tuple column, kind, path):
        first = column[0]
        cdef Py_ssize_t width = len(first)
        for sample in column:
            if len(sample) != width:
                return None
        keys = list(first) if kind is dict else range(width)
        cdef list fields = [field_of(column, key, kind is dict) for key in keys]
        if None in fields:
            return None
        fields = [self.collate(field, (path, key), kind is dict) for key, field in zip(keys, fields)]
        if kind is dict:
            return dict(zip(keys, fields))
        return tuple(fields) if kind is tuple and self.keep_tuples else fields

    cdef collate(self, tuple column, path, bint as_list):
        kind = type(column[0])
        batch = None
        Py_EnterRecursiveCall(" while collating")
        try:
            if is_uniform(column, kind):
                if kind is dict or kind is tuple or kind is list:
                    batch = self.collate_fields(column, kind, path)
                else:
                    batch = stack_uniform(column, kind)
                    if batch is not None and self.convert is not None:
                        batch = self.convert(batch)
            return self.irregular(list(column) if as_list else column, path) if batch is None else batch
        finally:
            Py_LeaveRecursiveCall()
