# A channel's C handle: waiting on it, and returning the records that a get could not read.
# Needs: binding/errors, binding/segment, codec/decode

cdef list closing_handles = []  # closed, but with calls still in progress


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
    cdef shmring_queue *inbox
    cdef shmring_queue *outbox  # the same, unless this is a pipe's end
    cdef shmring_connection *connection  # only for a pipe's end
    # Records that could be neither read nor returned, and the participant whose next messages they are.
    cdef shmring_buffer held
    cdef uint32_t holder
    cdef bint is_listed  # in `closing_handles`

    def __dealloc__(self):
        shmring_buffer_free(&self.held)
        if self.connection:
            shmring_connection_close(self.connection)
        elif self.inbox:
            shmring_close(self.inbox)

    cdef Handle opened(self, int status):
        check(status)
        self.outbox = self.inbox
        if self.connection:
            self.inbox, self.outbox = &self.connection.inbox, &self.connection.outbox
        self.memory = self.inbox.segment
        self.copy_out, self.max_row_bytes = self.inbox.settings.copy_out, self.inbox.settings.max_row_bytes
        return self

    cdef void drop_unreadable(self) noexcept:
        if self.connection:
            shmring_drop_unreadable(self.connection)

    cdef void detach(self) noexcept:
        if self.is_listed:
            self.is_listed = False
            closing_handles.remove(self)
        if self.connection:
            shmring_connection_detach(self.connection)
        else:
            shmring_detach(self.inbox)

    cdef inline shmring_queue *queue_for(self, shmring_waiter *waiter) noexcept:
        return self.outbox if waiter.slots else self.inbox

    cdef int raise_shut_down(self, bint is_sending) except -1:
        if not self.connection:
            raise ShutDown
        raise BrokenPipeError(EPIPE, os.strerror(EPIPE)) if is_sending else EOFError

    cdef void close(self) noexcept:
        if self.closed:
            return
        self.closed = True
        self.forget_inherited_calls()
        if self.calls:
            shmring_interrupt(self.inbox)
            closing_handles.append(self)
            self.is_listed = True
        self.calls += 1
        if self.holds_records():
            shmring_put_back(self.inbox, &self.held, 0, shmring_now() + SHMRING_LOCK_GRACE)
        self.held.size = 0
        self.leave()

    cdef int wait(self, shmring_waiter *waiter, int status, owner) except -1:
        """Returns when the call that ended with `status` is worth repeating, or raises."""
        cdef bint is_ready = False
        if status == -ESHUTDOWN:
            self.raise_shut_down(waiter.slots)
        if status != -EAGAIN and status != -EBUSY:
            raise_for(status)
        while not is_ready:
            if not shmring_may_wait(self.queue_for(waiter), waiter, status):
                raise Full if waiter.slots else Empty
            is_ready = self.wait_once(waiter, owner)
        return 0

    cdef inline bint wait_once(self, shmring_waiter *waiter, owner) except -1:
        cdef bint is_ready = False
        cdef shmring_queue *queue = self.queue_for(waiter)
        if not self.closed:
            with nogil:
                is_ready = shmring_wait(queue, waiter)
        PyErr_CheckSignals()
        if self.closed:
            raise owner._closed_error()
        if not self.memory.id:  # a signal handler has forked
            self.enter()
        return is_ready or (not waiter.slots and self.holds_records())

    cdef inline void stop_waiting(self, shmring_waiter *waiter, bint has_failed) noexcept:
        if waiter.has_waited:
            shmring_stop_waiting(self.queue_for(waiter), waiter, has_failed)

    cdef inline bint holds_records(self) noexcept:
        return self.held.size and self.holder == self.memory.id

    cdef uint64_t depth(self) noexcept:
        cdef uint64_t depth = shmring_depth(self.inbox) + self.inbox.abandoned
        if self.inbox.settings.most_kept:  # the rest is as good as dropped
            depth = min(depth, self.inbox.settings.most_kept)
        return depth + (count_records(&self.held) if self.holds_records() else 0)

    cdef uint64_t maxsize(self) noexcept:
        return self.inbox.settings.maxsize or self.inbox.settings.most_kept

    cdef void refresh_doorbell(self, bint has_taken) noexcept:
        """A get that took nothing only repairs what a killed process left, so it waits for nobody."""
        cdef int64_t deadline = shmring_now() + SHMRING_LOCK_GRACE * has_taken
        if shmring_refresh_doorbell(self.inbox, 0) and has_taken:
            with nogil:
                shmring_refresh_doorbell(self.inbox, deadline)

    cdef inline int64_t take(self, Decoder decoder, uint64_t most) except? -1:
        """As `shmring_take`."""
        decoder.receiver = self.memory.id
        if self.holds_records():
            return self.take_held(&decoder.records)
        return shmring_take(self.inbox, &decoder.records, most)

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
        status = shmring_put_back(self.inbox, records, 0, shmring_now() + SHMRING_LOCK_GRACE)
        if status == -ESHUTDOWN:  # they would have been dropped
            shmring_free_records(self.memory, records, 0)
            for _ in range(count_records(records)):
                shmring_finish_one(self.inbox)
        elif status:
            self.held, records[0] = records[0], self.held
            self.holder = self.memory.id
            shmring_interrupt(self.inbox)  # other threads may be waiting


def _finish_closing():
    """A forked child does not have the threads that would, and must not keep a pipe's end open."""
    cdef Handle handle
    for handle in closing_handles[:]:
        handle.forget_inherited_calls()
        if not handle.calls:
            handle.detach()


os.register_at_fork(after_in_child=_finish_closing)
