# Arrays that are built in shared memory, so that a message can take them along without a copy.
# Needs: binding/errors, binding/threads, binding/arrays, binding/segment, codec/format

cdef object numpy_empty = np.empty


cdef inline cnp.dtype as_dtype(description):
    cdef void *dtype
    PyArray_DescrConverter(description, <void *>&dtype)
    result = <cnp.dtype>dtype
    Py_XDECREF(<PyObject *>dtype)
    return result


cdef Lease lease_draft(Segment segment, size_t size, bint is_implicit):
    cdef uint64_t block
    cdef Lease lease = Lease.__new__(Lease)
    # An implicit draft may be kept, so it must leave room in /dev/shm for messages.
    cdef uint32_t flags = SHMRING_BLOCK_OPTIONAL if is_implicit else 0
    cdef PyThreadState *thread = release_gil_for(0 if is_implicit else size)
    cdef int fresh = shmring_claim(segment.memory, size, flags, &block)
    regain_gil(thread)
    check(fresh)
    try:
        lease.open(segment, block)
    except BaseException:
        shmring_free(segment.memory, block)
        raise
    if fresh:
        thread = release_gil_for(0 if is_implicit else size)
        shmring_prefault(lease.block.data, size)
        regain_gil(thread)
    elif is_implicit:
        shmring_prepare_for_writing(lease.block.data, size)
    lease.is_implicit, lease.draft_key = is_implicit, <uintptr_t>lease.block.data
    segment.drafts[lease.draft_key] = <uintptr_t><PyObject *>lease
    return lease


cdef new_draft(Segment segment, shape, dtype, order):
    """`numpy.empty`, in shared memory if the array is large enough to travel in a block."""
    cdef cnp.dtype kind = as_dtype(dtype)
    cdef Py_ssize_t[MOST_DIMENSIONS] lengths
    cdef int axis, ndim = PyArray_IntpFromSequence(shape, lengths, MOST_DIMENSIONS)
    cdef int64_t size = kind.itemsize
    cdef bint fortran = order != "C" and numpy_empty((2, 2), bool, order).flags.fnc
    for axis in range(min(ndim, MOST_DIMENSIONS)):
        if lengths[axis] <= 0 or size > INT64_MAX // lengths[axis]:
            size = 0  # the shape is empty or invalid: np.empty deals with it
        size *= lengths[axis]
    if not size or ndim > MOST_DIMENSIONS or cnp.PyDataType_FLAGS(kind) & HOLDS_POINTERS:
        return numpy_empty(shape, kind, order)
    if size < SMALLEST_BLOCK:
        return new_array(kind, ndim, lengths, NULL, NULL, None, fortran)
    lease = lease_draft(segment, size, False)
    return new_array(kind, ndim, lengths, NULL, lease.block.data, lease, fortran)
