# A queue's C handle: waiting on it, and returning the records that a get could not read.
# Needs: binding/errors, binding/segment, codec/decode


cdef inline double timeout_of(block, timeout) except? -1:
    cdef double seconds = INFINITY
    if timeout is not None:
        seconds = PyFloat_AsDouble(timeout)
        if isnan(seconds):
            raise ValueError("timeout must be a number or None, not NaN")
    return seconds if block and seconds > 0 else 0


cdef size_t count_records(shmring_buffer *records) noexcept:
    cdef size_t count = 0, offset = 0
    while offset < records.size:
        offset += (<shmring_record *>(records.data + offset)).size
        count += 1
    return count


@cython.final
@cython.no_gc
@cython.internal
cdef class Handle(Segment):
    cdef shmring_queue *queue
    # Records that could be neither read nor returned, and the participant whose next messages they are.
    cdef shmring_buffer held
    cdef uint32_t holder

    def __dealloc__(self):
        shmring_buffer_free(&self.held)
        if self.queue:
            shmring_close(self.queue)

    cdef Handle opened(self, int status):
        check(status)
        self.memory = self.queue.segment
        self.copy_out, self.max_row_bytes = self.queue.settings.copy_out, self.queue.settings.max_row_bytes
        return self

    cdef void close(self) noexcept:
        if self.closed:
            return
        self.closed = True
        self.forget_inherited_calls()
        if self.calls:
            shmring_interrupt(self.queue)
        self.calls += 1
        if self.holds_records():
            shmring_put_back(self.queue, &self.held, 0, shmring_now() + SHMRING_LOCK_GRACE)
        self.held.size = 0
        self.leave()

    cdef int wait(self, shmring_waiter *waiter, int status, owner) except -1:
        """Returns when the call that ended with `status` is worth repeating, or raises."""
        cdef bint is_ready = False
        if status == -ESHUTDOWN:
            raise ShutDown
        if status != -EAGAIN and status != -EBUSY:
            raise_for(status)
        while not is_ready:
            if not shmring_may_wait(self.queue, waiter, status):
                raise Full if waiter.slots else Empty
            if not self.closed:
                with nogil:
                    is_ready = shmring_wait(self.queue, waiter)
            PyErr_CheckSignals()
            if self.closed:
                raise ValueError(f"Queue {owner!r} is closed")
            if not self.memory.id:  # a signal handler has forked
                self.enter()
            is_ready |= not waiter.slots and self.holds_records()
        return 0

    cdef inline void stop_waiting(self, shmring_waiter *waiter, bint has_failed) noexcept:
        if waiter.has_waited:
            shmring_stop_waiting(self.queue, waiter, has_failed)

    cdef inline bint holds_records(self) noexcept:
        return self.held.size and self.holder == self.memory.id

    cdef uint64_t depth(self) noexcept:
        return shmring_depth(self.queue) + (count_records(&self.held) if self.holds_records() else 0)

    cdef inline int64_t take(self, Decoder decoder, uint64_t most) except? -1:
        """As `shmring_take`."""
        decoder.receiver = self.memory.id
        if self.holds_records():
            return self.take_held(&decoder.records)
        return shmring_take(self.queue, &decoder.records, most)

    cdef int take_held(self, shmring_buffer *records) except -1:
        cdef size_t size = (<shmring_record *>self.held.data).size
        memcpy(extend(records, size), self.held.data, size)
        self.held.size -= size
        memmove(self.held.data, self.held.data + size, self.held.size)
        return 1

    cdef void put_back(self, Decoder decoder) noexcept:
        """Makes the decoder's unread records the next messages again."""
        cdef shmring_buffer *records = &decoder.records
        cdef int status
        if decoder.receiver != self.memory.id:
            return  # this is a child that was forked during the get, and they are the parent's
        records.size -= decoder.offset
        memmove(records.data, records.data + decoder.offset, records.size)
        if self.holds_records():  # those come later
            if shmring_buffer_extend(records, self.held.size):
                memcpy(records.data + records.size - self.held.size, self.held.data, self.held.size)
            else:
                shmring_free_records(self.memory, &self.held, 0)
        self.held.size = 0
        status = shmring_put_back(self.queue, records, 0, shmring_now() + SHMRING_LOCK_GRACE)
        if status == -ESHUTDOWN:  # they would have been dropped
            shmring_free_records(self.memory, records, 0)
            for _ in range(count_records(records)):
                shmring_finish_one(self.queue)
        elif status:
            self.held, records[0] = records[0], self.held
            self.holder = self.memory.id
            shmring_interrupt(self.queue)  # other threads may be waiting
