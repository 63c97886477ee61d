# What the extension uses of CPython, numpy and libc beyond Cython's own declarations.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport uint32_t, uint64_t

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)

cdef extern from "Python.h":
    ctypedef struct PyThreadState:
        PyThreadState *prev
        PyThreadState *next
    PyThreadState *PyThreadState_Get()
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *thread)
    int PyGILState_Check() nogil
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *obj)
    PyTypeObject *type_of "Py_TYPE"(PyObject *obj)
    void PyObject_GC_Track(void *obj)
    void PyObject_GC_UnTrack(void *obj)
    bint PyUnicode_IS_COMPACT(object text)
    uint32_t PyUnicode_MAX_CHAR_VALUE(object text)
    object PyUnicode_New(Py_ssize_t length, uint32_t widest)

cdef extern from *:
    """
    #define version_tag(type) ((type)->tp_version_tag)
    """
    unsigned int version_tag(PyTypeObject *kind)  # changes when the class does; 0 if it has none

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define watch_dict(table) 1
    #define dict_version(table) (((PyDictObject *)(table))->ma_version_tag)
    #else
    static uint64_t dict_changes;
    static int count_change(PyDict_WatchEvent event, PyObject *table, PyObject *key, PyObject *value)
    {
        dict_changes++;
        return 0;
    }
    static int watch_dict(PyObject *table)
    {
        static int watcher = -1;
        if (watcher < 0 && (watcher = PyDict_AddWatcher(count_change)) < 0)
            PyErr_Clear();
        return watcher >= 0 && PyDict_Watch(watcher, table) == 0;
    }
    #define dict_version(table) dict_changes
    #endif
    """
    bint watch_dict(dict table)  # false if the interpreter has no watcher left
    uint64_t dict_version(dict table)  # grows when a watched dict changes

cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_HALF
        HOLDS_POINTERS "(NPY_ITEM_REFCOUNT | NPY_NEEDS_INIT)"
    int PyArray_IntpFromSequence(object shape, Py_ssize_t *lengths, int most) except -1
    int PyArray_DescrConverter(object description, void *result) except 0
    # It steals a reference to `descr`.
    object PyArray_NewFromDescr(PyTypeObject *subtype, void *descr, int ndim, Py_ssize_t *shape,
                                Py_ssize_t *strides, void *data, int flags, PyObject *parent)
    object PyArray_Scalar(void *data, void *descr, PyObject *base)
    void PyArray_ScalarAsCtype(object scalar, void *data)
    PyObject *PyDataType_METADATA(void *descr)

    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *ctx, size_t size) noexcept nogil
        void *(*calloc)(void *ctx, size_t count, size_t size) noexcept nogil
        void *(*realloc)(void *ctx, void *data, size_t size) noexcept nogil
        void (*free)(void *ctx, void *data, size_t size) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator
    PyObject *PyDataMem_DefaultHandler
    object PyDataMem_SetHandler(object handler)  # returns the previous one
