# What the binding uses of the C core, and of CPython and numpy beyond Cython's own declarations.

from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from "memory/buffer.h" nogil:
    struct shmring_buffer:
        char *data
        size_t size
    char *shmring_buffer_extend(shmring_buffer *buffer, size_t more)
    void shmring_buffer_clear(shmring_buffer *buffer)
    void shmring_buffer_free(shmring_buffer *buffer)

cdef extern from "queue/layout.h" nogil:
    enum:
        SHMRING_FORMAT
        SHMRING_BLOCK_ONE_OFF
        SHMRING_RECORD_FALLIBLE
        SHMRING_RECORD_SPILLED
        SHMRING_RECORD_OVERSIZE
    struct shmring_identity:
        uint64_t magic, format, maxsize, max_row_bytes, copy_out
    struct shmring_record:
        uint32_t size, blocks, flags

cdef extern from "os/file.h" nogil:
    struct shortage_t "shmring_shortage":
        const char *resource
        uint64_t bytes
    shortage_t *shmring_shortage()
    int shmring_segment_open(const char *name)
    int shmring_segment_unlink(const char *name, uint64_t inode)
    void shmring_segment_prefault(void *address, uint64_t size)

cdef extern from "os/event.h" nogil:
    int64_t shmring_now()

cdef extern from "queue/queue.h" nogil:
    struct shmring_queue:
        shmring_identity identity
        int fd
        uint64_t inode
        uint32_t id
    struct shmring_stats:
        uint64_t depth, queued_bytes, leased_bytes, committed_bytes, pickled, oversize, put_waits, get_waits
    int shmring_create(shmring_queue **queue, shmring_identity settings, const char *name)
    int shmring_open(shmring_queue **queue, int fd)
    int shmring_join(shmring_queue *queue)
    void shmring_detach(shmring_queue *queue)
    void shmring_close(shmring_queue *queue)
    shmring_stats shmring_read_stats(shmring_queue *queue)
    void shmring_count_slow_messages(shmring_queue *queue, uint64_t pickled, uint64_t oversize)
    void shmring_before_fork()
    void shmring_after_fork_in_parent()
    void shmring_after_fork_in_child()

cdef extern from "memory/pool.h" nogil:
    int shmring_claim(shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id)
    int shmring_claim_mapped(shmring_queue *queue, uint64_t size, uint32_t flags, uint64_t *id)
    char *shmring_block_address(shmring_queue *queue, uint64_t id)
    void shmring_free(shmring_queue *queue, uint64_t id)

cdef extern from "memory/reclaim.h" nogil:
    bint shmring_tidy_is_due(shmring_queue *queue)
    void shmring_tidy(shmring_queue *queue)
    void shmring_tidy_if_alone(shmring_queue *queue)

cdef extern from "memory/lease.h" nogil:
    struct shmring_lease:
        char *data
        uint64_t id, size
        bint forked
    int shmring_lease_open(shmring_queue *queue, shmring_lease *lease, uint64_t id)
    void shmring_lease_close(shmring_queue *queue, shmring_lease *lease, bint for_good)
    void shmring_lease_surrender(shmring_queue *queue, shmring_lease *lease)

cdef extern from "queue/ring.h" nogil:
    uint64_t *shmring_record_blocks(const shmring_record *record)
    uint64_t shmring_depth(shmring_queue *queue)
    int shmring_check_room(shmring_queue *queue, uint64_t count)
    int shmring_put(shmring_queue *queue, const shmring_buffer *records, uint64_t count)
    int64_t shmring_take(shmring_queue *queue, shmring_buffer *records, uint64_t most)
    void shmring_abandon(shmring_queue *queue, const shmring_buffer *records, size_t offset)
    int shmring_close_tail(shmring_queue *queue)
    int shmring_close_head(shmring_queue *queue)
    bint shmring_finish_one(shmring_queue *queue)
    bint shmring_is_finished(shmring_queue *queue)

cdef extern from "queue/wait.h" nogil:
    enum shmring_goal:
        SHMRING_ROOM, SHMRING_MESSAGE, SHMRING_TAIL_LOCK, SHMRING_HEAD_LOCK, SHMRING_ALL_DONE
    bint shmring_wait(shmring_queue *queue, shmring_goal goal, uint64_t count, int64_t deadline)
    void shmring_count_wait(shmring_queue *queue, shmring_goal goal)
    void shmring_interrupt(shmring_queue *queue)

cdef extern from "copy/copy.h" nogil:
    void shmring_copy(char *to, const char *source, size_t size)

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *thread)
    int PyGILState_Check() nogil
    Py_ssize_t reference_count "Py_REFCNT"(PyObject *obj)
    PyTypeObject *type_of "Py_TYPE"(PyObject *obj)
    bint PyUnicode_IS_COMPACT(object text)
    uint32_t PyUnicode_MAX_CHAR_VALUE(object text)
    object PyUnicode_New(Py_ssize_t length, uint32_t widest)

cdef extern from *:
    """
    #define version_tag(type) ((type)->tp_version_tag)
    """
    unsigned int version_tag(PyTypeObject *kind)  # changes when the class does; 0 if it has none

cdef extern from "numpy/arrayobject.h":
    enum:
        NPY_HALF
        HOLDS_POINTERS "(NPY_ITEM_REFCOUNT | NPY_NEEDS_INIT)"
    int PyArray_IntpFromSequence(object shape, Py_ssize_t *lengths, int most) except -1
    int PyArray_DescrConverter(object description, void *result) except 0
    # Steals a reference to `descr`.
    object PyArray_NewFromDescr(PyTypeObject *subtype, void *descr, int ndim, Py_ssize_t *shape,
                                Py_ssize_t *strides, void *data, int flags, PyObject *parent)
    object PyArray_Scalar(void *data, void *descr, PyObject *base)
    void PyArray_ScalarAsCtype(object scalar, void *data)
    PyObject *PyDataType_METADATA(void *descr)
