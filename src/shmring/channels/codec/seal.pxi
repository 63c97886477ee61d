# From a described message to a finished record: its large data goes into blocks, or already is in one.


@cython.final
@cython.no_gc
@cython.internal
cdef class Encoder(Describer):
    cdef uint64_t oversize
    cdef uint32_t sender

    cdef inline int check_sender(self, Handle handle) except -1:
        """A reducer, a builder or a signal handler may fork, and the child come back into the call."""
        if handle.queue.id != self.sender:
            raise RuntimeError("the process forked during this put, which is the parent's to finish")
        return 0

    cdef int adopt_drafts(self, Handle handle) except -1:
        """Lets go of arrays that lie at the start of a draft, and holds the draft itself instead."""
        cdef size_t at
        cdef Payload *payload
        for at in range(self.payloads.size // sizeof(Payload)):
            payload = <Payload *>self.payloads.data + at
            draft = handle.drafts.get(<uintptr_t>payload.data)
            if draft is not None:
                array = payload.owner
                payload.owner = <PyObject *><uintptr_t>draft
                Py_XINCREF(payload.owner)
                Py_XDECREF(array)
        return 0

    cdef int check_row_size(self, Handle handle) except -1:
        cdef uint64_t size = self.records.size - self.sealed_size + self.payload_bytes
        if size > handle.queue.identity.max_row_bytes:
            self.flags |= SHMRING_RECORD_OVERSIZE
            self.oversize += 1
            if handle.warned_as != handle.queue.id:
                warn_oversize(size, handle.queue.identity.max_row_bytes)
                handle.warned_as = handle.queue.id
        return 0

    cdef int fill_block(self, Handle handle, char *data, size_t size, uint64_t *block) except -1:
        cdef uint32_t flags = SHMRING_BLOCK_ONE_OFF if self.flags & SHMRING_RECORD_OVERSIZE else 0
        cdef PyThreadState *thread = release_gil_for(size)
        cdef int status = shmring_claim_mapped(handle.queue, size, flags, block)
        if status >= 0 and data:
            shmring_copy(shmring_block_address(handle.queue, block[0]), data, size)
        regain_gil(thread)
        return check(status)

    cdef int store(self, Handle handle, Payload *payload, uint64_t *block) except -1:
        cdef cnp.ndarray array
        if (type_of(payload.owner) == <PyTypeObject *>Lease and reference_count(payload.owner) == 1
                and not (<Lease>payload.owner).block.forked and not self.flags & SHMRING_RECORD_OVERSIZE):
            block[0] = (<Lease>payload.owner).surrender()
            return 0
        self.fill_block(handle, payload.data, payload.size, block)
        if not payload.data:
            try:
                array = <cnp.ndarray>payload.owner
                if <size_t>cnp.PyArray_NBYTES(array) != payload.size:
                    raise RuntimeError("an array in the message changed while it was being sent")
                target = new_array(array.descr, array.ndim, <Py_ssize_t *>array.shape, NULL,
                                   shmring_block_address(handle.queue, block[0]), None, False)
                if cnp.PyArray_CopyInto(target, array) < 0:
                    return -1
            except BaseException:
                shmring_free(handle.queue, block[0])
                raise
        return 0

    cdef inline shmring_record *begin_sealing(self, size_t blocks) except NULL:
        """Leaves a record that names no block yet, and room for `blocks` ids behind it."""
        cdef size_t padding = -self.records.size % 8
        memset(extend(&self.records, 8 + 8 * blocks), 0, 8)
        self.records.size -= 8 - padding + 8 * blocks
        cdef shmring_record *record = <shmring_record *>(self.records.data + self.sealed_size)
        record.size = self.records.size - self.sealed_size
        record.blocks = 0
        record.flags = self.flags
        self.sealed_size = self.records.size
        return record

    cdef inline void add_block(self, shmring_record *record, uint64_t block) noexcept:
        (<uint64_t *>(self.records.data + self.records.size))[0] = block
        record.size += 8
        record.blocks += 1
        self.records.size += 8
        self.sealed_size += 8

    cdef int seal_with_blocks(self, Handle handle) except -1:
        cdef size_t at, count = self.payloads.size // sizeof(Payload)
        cdef size_t body_start = self.sealed_size + sizeof(shmring_record)
        cdef uint64_t block
        cdef shmring_record *record
        cdef Payload *payload
        if self.records.size - body_start > LARGEST_BODY:
            extend(&self.records, 16 + 8 * count)  # nothing may fail between the block and its record
            self.records.size -= 16 + 8 * count
            self.fill_block(handle, self.records.data + body_start, self.records.size - body_start, &block)
            self.records.size = body_start
            self.flags |= SHMRING_RECORD_SPILLED
        record = self.begin_sealing(count + 1)
        if self.flags & SHMRING_RECORD_SPILLED:
            self.add_block(record, block)
        for at in range(count):
            payload = <Payload *>self.payloads.data + at
            self.store(handle, payload, &block)
            self.add_block(record, block)
            Py_CLEAR(payload.owner)  # a later payload in the same draft may now be its last user
        self.forget_payloads()
        return 0

    cdef inline int seal(self, Handle handle) except -1:
        if handle.queue.identity.max_row_bytes:
            self.check_row_size(handle)
        self.check_sender(handle)
        if self.payloads.size or self.records.size - self.sealed_size > LARGEST_BODY:
            return self.seal_with_blocks(handle)
        self.begin_sealing(0)
        return 0

    cdef inline int add(self, Handle handle, message) except -1:
        self.describe(message)
        return self.seal(handle)

    cdef void abandon(self, Handle handle) noexcept:
        self.records.size = self.sealed_size
        shmring_abandon(handle.queue, &self.records, 0)
        self.forget_objects()
        self.forget_payloads()

    cdef inline void reset(self) noexcept:
        shmring_buffer_clear(&self.records)
        self.sealed_size = self.pickled = self.oversize = 0
