# A channel's shared memory as the codec sees it, and the leases on its blocks.
# Needs: binding/errors


@cython.no_gc
@cython.internal
cdef class Segment:
    """A channel's handle derives from this and owns the memory. It lives for as long as any lease does."""

    cdef shmring_segment *memory
    cdef Py_ssize_t calls  # in progress; they put off detaching
    cdef uint32_t generation  # of the process that made those calls
    cdef bint closed
    cdef bint copy_out
    cdef uint64_t max_row_bytes
    cdef uint32_t warned_as  # the participant that last warned of an oversize row
    cdef dict drafts  # leases made for `emplace`, borrowed, by address
    cdef object witness  # a weak reference, for codec/witness
    # For codec/allocator.
    cdef size_t served_bytes, largest_built, calls_on_trial
    cdef bint sends_large_arrays

    def __cinit__(self):
        self.drafts = {}
        self.generation = shmring_lineage.generation

    cdef inline void forget_inherited_calls(self) noexcept:
        """The threads that made them do not exist in a forked child."""
        if self.generation != shmring_lineage.generation:
            self.generation, self.calls = shmring_lineage.generation, 0

    cdef inline int enter(self) except -1:
        """Begins a call, which `leave()` must end."""
        if not self.memory.id or self.generation != shmring_lineage.generation:
            self.forget_inherited_calls()
            check(shmring_join(self.memory))
        self.calls += 1
        return 0

    cdef inline void leave(self) noexcept:
        self.calls -= self.calls > 0  # a call that has forked may have been forgotten
        if self.closed and not self.calls:
            self.detach()

    cdef void detach(self) noexcept:
        """The channel gives up its descriptors."""

    cdef void drop_unreadable(self) noexcept:
        """The channel frees the messages whose only reader has gone."""

    cdef inline void trim(self) noexcept:
        if shmring_trim_is_due(self.memory):
            with nogil:
                shmring_trim(self.memory)


@cython.final
@cython.no_gc
@cython.internal
cdef class Hold:
    """Counts as a call in progress while it lives, so that closing a channel leaves its descriptors open."""

    cdef Segment segment
    cdef uint32_t generation

    def __cinit__(self, Segment segment not None):
        segment.enter()
        self.segment, self.generation = segment, shmring_lineage.generation

    def __dealloc__(self):
        if self.segment is not None:
            self.segment.forget_inherited_calls()
            self.segment.calls += self.generation != shmring_lineage.generation
            self.segment.leave()


@cython.final
@cython.no_gc
@cython.internal
@cython.freelist(32)
cdef class Lease:
    """The base of a received array. It keeps the block until the last view has gone."""

    cdef Segment segment
    cdef shmring_lease block
    cdef object draft_key
    cdef bint is_implicit  # a draft that numpy asked for, and not the user

    def __dealloc__(self):
        if self.block.data:
            shmring_lease_close(self.segment.memory, &self.block)
            self.forget_draft()

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.block.data, self.block.size if self.block.data else 0, 0, flags)

    cdef inline int open(self, Segment segment, uint64_t block) except -1:
        """If this fails, the block stays with the caller."""
        self.segment = segment
        return check(shmring_lease_open(segment.memory, &self.block, block))

    cdef inline void forget_draft(self) noexcept:
        if self.draft_key is not None:
            self.segment.drafts.pop(self.draft_key, None)


cdef inline bint try_detach(PyObject *lease, uint64_t *block) noexcept:
    """Ends a lease and gives the caller its block, if the caller has the only reference to that memory."""
    cdef shmring_segment *memory = (<Lease>lease).segment.memory
    if reference_count(lease) != 1 or not shmring_lease_is_exclusive(memory, &(<Lease>lease).block):
        return False
    block[0] = (<Lease>lease).block.id
    shmring_lease_detach(memory, &(<Lease>lease).block)
    (<Lease>lease).forget_draft()
    return True
