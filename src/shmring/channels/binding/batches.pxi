# Receiving many messages in one call. Records are gathered before any is decoded, so that a call that is
# interrupted or cancelled meanwhile can put them all back.
# Needs: binding/segment, codec/decode, binding/handle, binding/channel


cdef inline uint64_t batch_size(max_items) except 0:
    if index(max_items) < 1:
        raise ValueError(f"max_items must be at least 1, not {max_items}")
    return min(index(max_items), INT64_MAX)


cdef inline double linger_time(linger) except -1:
    cdef double seconds = PyFloat_AsDouble(linger)
    if not seconds >= 0:
        raise ValueError(f"linger must be 0 or more seconds, not {linger}")
    return seconds


cdef int64_t take_more(Handle handle, Decoder decoder, uint64_t *left) except? -1:
    """Takes what is there. Returns -EAGAIN or -EBUSY if it is worth waiting for the rest, and otherwise 0."""
    cdef int64_t taken = 0
    while left[0] and taken >= 0 and decoder.receiver == handle.memory.id:  # a signal handler may have forked
        taken = handle.take(decoder, left[0])
        left[0] -= max(taken, 0)
    return taken if taken == -EAGAIN or taken == -EBUSY else 0


cdef int64_t gather(Channel channel, Handle handle, Decoder decoder, uint64_t left, double seconds) except -1:
    """Returns how many of the `left` messages did not come in time."""
    cdef shmring_waiter waiter
    start_waiter(&waiter, seconds, 0)
    waiter.has_no_grace = True
    cdef int64_t status = take_more(handle, decoder, &left)
    try:
        while status and shmring_may_wait(handle.inbox, &waiter, status):
            handle.wait_once(&waiter, channel)
            status = take_more(handle, decoder, &left)
    finally:
        handle.stop_waiting(&waiter, left != 0)
    return left


cdef inline list decode_batch(Channel channel, Handle handle, Decoder decoder, uint64_t left):
    """Decodes the records in hand, and up to `left` more that are there already."""
    cdef int64_t taken
    cdef Py_ssize_t count = 0
    cdef list messages = []
    left = min(left, shmring_depth(handle.inbox))
    try:
        while True:
            while decoder.offset < decoder.records.size:
                messages.append(None)  # this may fail, so it comes while the record can be put back
                messages[count] = decoder.decode_next()
                count += 1
            decoder.records.size = decoder.offset = 0
            if not left or decoder.receiver != handle.memory.id:  # unpickling may have forked
                break
            taken = handle.take(decoder, left)
            if taken < 0:
                break
            left -= taken
    except Exception as error:
        if not count:
            raise
        if len(messages) > count:
            messages.pop()
        if not (isinstance(error, MemoryError) or is_shortage(error)):
            channel.postponed_error, channel.postponed_by = error, handle.memory.id
    return messages


@cython.final
cdef class Batch:
    """A `get_many` in steps that do not wait, for an event loop. It must be closed."""

    cdef Channel channel
    cdef Decoder decoder
    cdef Hold channel_hold
    cdef uint64_t left
    cdef double linger
    cdef int64_t deadline

    def __cinit__(self, Channel channel not None, max_items, linger):
        self.channel, self.left, self.linger = channel, batch_size(max_items), linger_time(linger)
        self.channel_hold = channel._hold()[0]
        self.decoder = borrow_decoder(channel.handle)
        self.deadline = INT64_MAX

    def attempt(self):
        """Returns the messages, or raises Empty while it is too early."""
        handle = self.channel.enter()
        try:
            if not self.decoder.records.size:
                self.left -= self.channel.take(handle, self.decoder, self.left, NO_WAIT_AT_ALL)
                self.deadline = shmring_deadline_after(self.linger)
            if self.linger and take_more(handle, self.decoder, &self.left) and shmring_now() < self.deadline:
                raise Empty
            return decode_batch(self.channel, handle, self.decoder, self.left)
        finally:
            handle.leave()

    def time_left(self):
        return (self.deadline - shmring_now()) / 1e9

    def close(self):
        if self.decoder is not None:
            self.channel.handle.calls += 1
            self.channel.end_get(self.channel.handle, self.decoder)
        self.decoder = self.channel_hold = None
