# Sending and receiving, as a queue and a pipe's end both do it.
# Needs: binding/errors, binding/segment, codec/seal, codec/allocator, codec/decode, binding/handle

cdef double NO_WAIT_AT_ALL = -1  # as a timeout: do not wait even for a lock

cdef enum Source:
    ONE_OBJECT
    MANY_OBJECTS
    RAW_BYTES
    A_BUILDER
    A_LABEL_AND_A_BUILDER
    A_LABEL_AND_A_BOX  # a list that holds the message
    A_REQUEST  # and what stands in for its repeated arrays


cdef inline void start_waiter(shmring_waiter *waiter, double timeout, uint64_t slots) noexcept:
    shmring_waiter_init(waiter, max(timeout, 0), slots)
    waiter.has_no_grace = timeout < 0


cdef class Channel:
    cdef Handle handle
    cdef object postponed_error  # met by get_many behind messages that it had to return first
    cdef uint32_t postponed_by

    def __dealloc__(self):
        if self.handle is not None:
            self.handle.close()

    cdef inline Handle enter(self):
        """Begins a call, which the handle's `leave()` must end."""
        handle = self.handle
        if handle is None or handle.closed:
            raise self._closed_error()
        handle.enter()
        return handle

    cdef inline Handle counters(self):
        """For what stays readable after `close()`."""
        if self.handle is None:
            raise ValueError(f"{self!r} was never opened")
        return self.handle

    cdef int wait_for_room(self, Handle handle, shmring_waiter *waiter, uint64_t count) except -1:
        cdef int status = shmring_check_room(handle.outbox, count)
        waiter.is_watching = True  # encoding may take long
        while status:
            handle.wait(waiter, status, self)
            status = shmring_check_room(handle.outbox, count)
        waiter.is_watching = False
        handle.stop_waiting(waiter, False)
        return 0

    cdef inline int transmit(self, what, Source source, double timeout) except -1:
        cdef bint is_single = source in (ONE_OBJECT, RAW_BYTES, A_BUILDER, A_REQUEST)
        cdef uint64_t count = 1 if is_single else len(<tuple>what)
        cdef shmring_waiter waiter
        cdef int status = -1
        start_waiter(&waiter, timeout, count)
        encoder = borrow_encoder()
        handle = self.enter()
        encoder.sender = handle.memory.id
        try:
            handle.trim()
            # Copying while the queue is still full keeps the consumer fed, but is wasted if we give up.
            if timeout != INFINITY and shmring_check_room(handle.outbox, count):
                self.wait_for_room(handle, &waiter, count)
            if source == ONE_OBJECT:
                encoder.add(handle, what)
            elif source == RAW_BYTES:
                encoder.add_raw(handle, what)
            elif source == A_REQUEST:
                encoder.add_with_stand_ins(handle, (<tuple>what)[0], (<tuple>what)[1])
            elif source == MANY_OBJECTS:
                for message in <tuple>what:
                    encoder.add(handle, message)
            else:
                if source == A_LABEL_AND_A_BUILDER:
                    label, what = what
                    encoder.add(handle, label)
                    encoder.describe(what(self._draft))
                elif source == A_LABEL_AND_A_BOX:
                    label, what = what
                    encoder.add(handle, label)
                    encoder.describe((<list>what)[0])
                    del (<list>what)[0]
                else:
                    encoder.describe(call_in_place(handle, what, self._draft))
                encoder.adopt_drafts(handle)
                encoder.seal(handle)
            while count:
                if handle.connection:
                    status = shmring_send(handle.connection, &encoder.records)
                else:
                    status = shmring_put(handle.outbox, &encoder.records, count)
                if not status:
                    break
                if status > 0:  # the blocks are the pipe's now, but the loans are still ours to end
                    encoder.sealed_size = 0
                    handle.raise_shut_down(True)
                handle.wait(&waiter, status, self)
                encoder.check_sender(handle)
            if encoder.pickled | encoder.oversize | encoder.handed_over_bytes | encoder.copied_bytes:
                shmring_count_routes(handle.outbox, encoder.pickled, encoder.oversize,
                                     encoder.handed_over_bytes, encoder.copied_bytes)
        finally:
            if status:
                encoder.abandon(handle)
            handle.stop_waiting(&waiter, status != 0)
            return_encoder(encoder)
            handle.leave()
        return 0

    cdef inline int64_t take(self, Handle handle, Decoder decoder, uint64_t most, double timeout) except -1:
        if self.postponed_error is not None:
            error, self.postponed_error = self.postponed_error, None
            if self.postponed_by == handle.memory.id:  # it was not inherited through a fork
                raise error
        handle.trim()
        cdef int64_t taken = handle.take(decoder, most)
        if taken > 0:
            return taken
        cdef shmring_waiter waiter
        start_waiter(&waiter, timeout, 0)
        try:
            while taken < 0:
                handle.wait(&waiter, taken, self)
                taken = handle.take(decoder, most)
        finally:
            handle.stop_waiting(&waiter, taken < 0)
        return taken

    cdef inline void end_get(self, Handle handle, Decoder decoder) noexcept:
        if decoder.offset < decoder.records.size:
            handle.put_back(decoder)
        if shmring_is_exact(handle.inbox):
            handle.refresh_doorbell(decoder.has_decoded)
        return_decoder(decoder)
        handle.leave()

    cdef inline receive(self, double timeout):
        decoder = borrow_decoder(self.handle)
        handle = self.enter()
        try:
            self.take(handle, decoder, 1, timeout)
            return decoder.decode_next()
        finally:
            self.end_get(handle, decoder)

    cdef inline bint has_private_input(self) noexcept:
        """Whether the next get has a result that only this object knows of."""
        return self.handle.holds_records() or (
            self.postponed_error is not None and self.postponed_by == self.handle.memory.id)

    cdef inline bint is_readable(self) noexcept:
        return shmring_is_readable(self.handle.inbox) or self.has_private_input()

    def fileno(self):
        """A descriptor that is readable exactly while receiving would not block. Only poll it."""
        cdef int status = -EBUSY
        cdef Handle handle = self.enter()
        try:
            while status == -EBUSY:
                with nogil:
                    status = shmring_listen_exactly(handle.inbox, shmring_now() + SHMRING_LOCK_GRACE)
                PyErr_CheckSignals()
            check(status)
            return handle.inbox.doorbell
        finally:
            handle.leave()

    cdef Handle new_handle(self):
        if self.handle is not None:
            raise RuntimeError(f"{self!r} is already open")
        return Handle.__new__(Handle)

    def _hold(self):
        """Returns an object that keeps the descriptors open, even after `close()`, and a list of them."""
        handle = self.enter()
        try:
            own_doorbell = [] if handle.memory.is_named else [handle.inbox.doorbell]
            return Hold(handle), [handle.memory.fd, *own_doorbell]
        finally:
            handle.leave()

    @property
    def _closed(self):
        return self.handle is None or self.handle.closed
