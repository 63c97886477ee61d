# From a described message to a finished record: its large data goes into blocks, or already is in one.
# Needs: binding/errors, binding/threads, binding/arrays, binding/segment, codec/format, codec/tensors,
#     codec/writer, codec/encode, codec/witness


cdef inline bint is_worth_taking_along(Lease draft, size_t size) noexcept:
    """A small slice of a temporary array must not make its receiver hold all of it."""
    return not draft.is_implicit or 2 * size >= draft.block.size


@cython.final
@cython.no_gc
@cython.internal
cdef class Encoder(Describer):
    cdef uint64_t oversize, handed_over_bytes, copied_bytes
    cdef uint32_t sender

    cdef inline int check_sender(self, Segment segment) except -1:
        """A reducer, a builder or a signal handler may fork, and the child come back into the call."""
        if segment.memory.id != self.sender:
            raise RuntimeError("the process forked during this put, which is the parent's to finish")
        return 0

    cdef int adopt_drafts(self, Segment segment) except -1:
        """Lets go of arrays that lie at the start of a draft, and holds the draft itself instead."""
        cdef size_t at
        cdef Payload *payload
        segment.largest_built = max(segment.largest_built, self.payload_bytes)
        for at in range(self.payloads.size // sizeof(Payload)):
            payload = <Payload *>self.payloads.data + at
            draft = segment.drafts.get(<uintptr_t>payload.data)
            if draft is not None and is_worth_taking_along(<Lease><PyObject *><uintptr_t>draft, payload.size):
                array = payload.owner
                payload.owner = <PyObject *><uintptr_t>draft
                Py_XINCREF(payload.owner)
                Py_XDECREF(array)
        return 0

    cdef int check_row_size(self, Segment segment) except -1:
        cdef uint64_t size = self.records.size - self.sealed_size + self.payload_bytes
        if size > segment.max_row_bytes:
            self.flags |= SHMRING_RECORD_OVERSIZE
            self.oversize += 1
            if segment.warned_as != segment.memory.id:
                warn_oversize(size, segment.max_row_bytes)
                segment.warned_as = segment.memory.id
        return 0

    cdef int fill_block(self, Segment segment, char *data, size_t size, uint64_t *block) except -1:
        """If `data` is NULL, the block is left unfilled."""
        cdef uint32_t flags = SHMRING_BLOCK_ONE_OFF if self.flags & SHMRING_RECORD_OVERSIZE else 0
        cdef PyThreadState *thread = release_gil_for(size)
        cdef int status = shmring_claim_mapped(segment.memory, size, flags, block)
        if status >= 0 and data:
            shmring_copy(shmring_block_address(segment.memory, block[0]), data, size)
        regain_gil(thread)
        return check(status)

    cdef int store(self, Segment segment, Payload *payload, uint64_t *block) except -1:
        if (type_of(payload.owner) == <PyTypeObject *>Lease and not self.flags & SHMRING_RECORD_OVERSIZE
                and try_detach(payload.owner, block)):
            self.handed_over_bytes += payload.size
            return 0
        self.copied_bytes += payload.size
        segment.sends_large_arrays |= payload.size >= SMALLEST_SERVED
        cdef bint is_tensor = type_of(payload.owner) == <PyTypeObject *>TensorMemory
        if payload.data and not is_tensor:
            return self.fill_block(segment, payload.data, payload.size, block)
        self.fill_block(segment, NULL, payload.size, block)
        cdef char *target = shmring_block_address(segment.memory, block[0])
        try:
            if is_tensor:
                return (<TensorMemory>payload.owner).copy_to(target, payload.size)
            return copy_in_c_order(target, <cnp.ndarray>payload.owner, payload.size)
        except BaseException:
            shmring_free(segment.memory, block[0])
            raise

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

    cdef int seal_with_blocks(self, Segment segment) except -1:
        cdef size_t at, count = self.payloads.size // sizeof(Payload)
        cdef size_t body_start = self.sealed_size + sizeof(shmring_record)
        cdef uint64_t block
        cdef shmring_record *record
        cdef Payload *payload
        cdef bint has_loan = self.flags & SHMRING_RECORD_SPILLED
        if has_loan or self.records.size - body_start > LARGEST_BODY:
            extend(&self.records, 16 + 8 * count)  # nothing may fail between the block and its record
            self.records.size -= 16 + 8 * count
            self.fill_block(segment, self.records.data + body_start, self.records.size - body_start, &block)
            self.records.size = body_start
            self.flags |= SHMRING_RECORD_SPILLED
        record = self.begin_sealing(count + 1)
        if self.flags & SHMRING_RECORD_SPILLED:
            self.add_block(record, block)
        if has_loan:
            self.loans[len(self.loans) - 1].peek_message = partial(witness_of(segment).peek, block)
        for at in range(count):
            payload = <Payload *>self.payloads.data + at
            self.store(segment, payload, &block)
            self.add_block(record, block)
            Py_CLEAR(payload.owner)  # a later payload in the same draft may now be its last user
        self.forget_payloads()
        return 0

    cdef inline int seal(self, Segment segment) except -1:
        if segment.max_row_bytes:
            self.check_row_size(segment)
        self.check_sender(segment)
        if (self.payloads.size or self.records.size - self.sealed_size > LARGEST_BODY
                or self.flags & SHMRING_RECORD_SPILLED):
            return self.seal_with_blocks(segment)
        self.begin_sealing(0)
        return 0

    cdef inline int add(self, Segment segment, message) except -1:
        self.describe(message)
        return self.seal(segment)

    cdef inline int add_with_stand_ins(self, Segment segment, message, stand_in) except -1:
        if stand_in is None:
            return self.add(segment, message)
        self.stand_in = partial(stand_in, request=object())
        try:
            return self.add(segment, message)
        finally:
            self.stand_in = None

    cdef int add_raw(self, Segment segment, view) except -1:
        """`view` is a contiguous memoryview of bytes."""
        cdef Py_buffer *buffer = PyMemoryView_GET_BUFFER(view)
        extend(&self.records, sizeof(shmring_record))
        self.flags = SHMRING_RECORD_FALLIBLE
        self.write_length(RAW, buffer.len)
        self.write_data(view, <char *>buffer.buf, buffer.len)
        return self.seal(segment)

    cdef void abandon(self, Segment segment) noexcept:
        self.records.size = self.sealed_size
        shmring_free_records(segment.memory, &self.records, 0)
        self.forget_objects()
        self.forget_payloads()
        for loan in self.loans:
            loan.cancel()

    cdef inline void reset(self) noexcept:
        if self.pickled:
            del self.loans[:]
        shmring_buffer_clear(&self.records)
        self.sealed_size = self.pickled = self.oversize = self.handed_over_bytes = self.copied_bytes = 0


# One encoder is kept warm. A call takes it away, so another thread or a nested call makes its own.
cdef Encoder spare_encoder


cdef inline Encoder borrow_encoder():
    global spare_encoder
    cdef Encoder encoder = spare_encoder
    spare_encoder = None
    return encoder if encoder is not None else Encoder.__new__(Encoder)


cdef inline void return_encoder(Encoder encoder) noexcept:
    global spare_encoder
    encoder.reset()
    spare_encoder = encoder
