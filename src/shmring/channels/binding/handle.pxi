# The lifetime of a queue's descriptors and mappings, the leases on its blocks, and its errors.


cdef int raise_for(int status) except -1:
    cdef shortage_t *shortage = shmring_shortage()
    message = os.strerror(-status)
    if status in (-ENOMEM, -ENOSPC, -EFBIG) and shortage.resource:
        message = f"not enough {shortage.resource.decode()} for {shortage.bytes:,} more bytes ({message})"
        shortage.resource = NULL
    if status == -ENOMEM:
        raise MemoryError(message)
    raise OSError(-status, message)


cdef inline int check(int status) except -1:
    return raise_for(status) if status < 0 else status


@cython.final
@cython.no_gc
@cython.internal
cdef class Handle:
    """Outlives `close()` for as long as a call is in progress or an array is held."""

    cdef shmring_queue *queue
    cdef Py_ssize_t users
    cdef bint closed
    cdef uint32_t warned_as  # the participant that last warned of an oversize row
    cdef dict drafts  # leases made for `emplace`, borrowed, by address

    def __dealloc__(self):
        if self.queue:
            shmring_close(self.queue)

    cdef inline void leave(self) noexcept:
        self.users -= 1
        if self.closed and not self.users:
            shmring_detach(self.queue)

    cdef void close(self) noexcept:
        if self.closed:
            return
        self.closed = True
        if self.users:
            shmring_interrupt(self.queue)
            shmring_tidy_if_alone(self.queue)  # a kept array should hold only its own memory
        else:
            shmring_detach(self.queue)

    cdef inline void tidy(self) noexcept:
        if shmring_tidy_is_due(self.queue):
            with nogil:
                shmring_tidy(self.queue)


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(32)
cdef class Lease:
    """The base of a received array: keeps its block until the last view has gone."""

    cdef Handle handle
    cdef shmring_lease block
    cdef object draft_key

    def __dealloc__(self):
        if self.block.data:
            shmring_lease_close(self.handle.queue, &self.block, self.handle.closed)
            self.end()

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.block.data, self.block.size if self.block.data else 0, 0, flags)

    cdef void end(self) noexcept:
        if self.draft_key is not None:
            del self.handle.drafts[self.draft_key]
        self.handle.leave()

    cdef uint64_t surrender(self) noexcept:
        shmring_lease_surrender(self.handle.queue, &self.block)
        self.end()
        return self.block.id


cdef Lease lease_block(Handle handle, uint64_t block):
    """Frees the block if that fails."""
    cdef Lease lease
    try:
        lease = Lease.__new__(Lease)
        check(shmring_lease_open(handle.queue, &lease.block, block))
    except BaseException:
        shmring_free(handle.queue, block)
        raise
    lease.handle = handle
    handle.users += 1
    return lease


cdef Lease lease_draft(Handle handle, size_t size):
    """A block to build an array in, which a message can later take along."""
    cdef uint64_t block
    cdef int fresh
    cdef PyThreadState *thread = release_gil_for(size)
    fresh = shmring_claim(handle.queue, size, 0, &block)
    regain_gil(thread)
    check(fresh)
    lease = lease_block(handle, block)
    if fresh:
        with nogil:
            shmring_segment_prefault(lease.block.data, size)
    key = <uintptr_t>lease.block.data
    handle.drafts[key] = <uintptr_t><PyObject *>lease
    lease.draft_key = key
    return lease


cdef inline PyThreadState *release_gil_for(size_t size) noexcept:
    # Getting it back can take a whole switch interval, which a short copy is not worth.
    return PyEval_SaveThread() if size >= 256 << 10 else NULL


cdef inline void regain_gil(PyThreadState *thread) noexcept:
    if thread:
        PyEval_RestoreThread(thread)


# Python forks with the GIL held, so no other thread is inside a handle. A thread that forks without it
# cannot run Python in the child.
cdef void before_fork() noexcept nogil:
    if PyGILState_Check():
        shmring_before_fork()


cdef void after_fork_in_parent() noexcept nogil:
    if PyGILState_Check():
        shmring_after_fork_in_parent()


cdef void after_fork_in_child() noexcept nogil:
    if PyGILState_Check():
        shmring_after_fork_in_child()


check(-pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child))
