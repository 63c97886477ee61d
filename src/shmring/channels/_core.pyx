# cython: binding=False, auto_pickle=False, autotestdict=False, cdivision=True
# cython: embedsignature=True, embedsignature.format=clinic
"""The calls of a channel that are too hot for a Python frame.

It is one extension so that the compiler can inline across its parts. Each part names the earlier parts that
it needs."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_Contains, PyDict_GetItem, PyDict_Next
from cpython.exc cimport PyErr_CheckSignals, PyErr_Fetch, PyErr_Restore
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_AsDouble
from cpython.function cimport PyFunction_Check
from cpython.iterator cimport PyIter_Check
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport (
    PyCapsule_GetContext,
    PyCapsule_GetDestructor,
    PyCapsule_GetPointer,
    PyCapsule_New,
    PyCapsule_SetContext,
)
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New
from cpython.type cimport PyType_IsSubtype
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from cpython.weakref cimport PyWeakref_NewRef
from libc.errno cimport EAGAIN, EBUSY, ENOMEM, EPIPE, ESHUTDOWN
from libc.math cimport INFINITY, isnan
from libc.stdint cimport INT64_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memmove, memset

from .binding.c_memory cimport *
from .binding.c_python cimport *

import collections
import copyreg
import datetime
import os
import pickle
import sys
from functools import partial
from importlib import import_module
from operator import attrgetter, index
from queue import Empty, Full

import numpy as np

from .codec import classes, pickling, reductions, tables, tensors
from .errors import ShutDown, is_shortage, warn_oversize

cnp.import_array()

# Shared memory as Python objects. Every kind of channel uses these.
include "binding/errors.pxi"
include "binding/threads.pxi"
include "binding/arrays.pxi"
include "binding/segment.pxi"
include "binding/fork.pxi"

# Messages to records and back. The codec knows segments, and no channel.
include "codec/format.pxi"
include "codec/classes.pxi"
include "codec/tensors.pxi"
include "codec/reducing.pxi"
include "codec/pickler.pxi"
include "codec/writer.pxi"
include "codec/encode.pxi"
include "codec/witness.pxi"
include "codec/seal.pxi"
include "codec/drafts.pxi"
include "codec/allocator.pxi"
include "codec/frozen.pxi"
include "codec/backups.pxi"
include "codec/decode.pxi"

# Queues and pipes.
from .binding.c_queue cimport *

include "binding/handle.pxi"
include "binding/channel.pxi"
include "binding/batches.pxi"
include "binding/endpoint.pxi"
include "binding/select.pxi"
include "binding/connection.pxi"
include "binding/exchange.pxi"
