# The queue's calls. The docstrings of the public ones are repeated in the stub, for editors.
# Needs: binding/errors, binding/segment, codec/drafts, codec/allocator, codec/decode, binding/handle,
#     binding/channel, binding/batches


cdef class Endpoint(Channel):
    cdef object on_close  # a WeakSet of callbacks, once a task has waited in an event loop

    def put(self, obj, block=True, timeout=None):
        """Add a snapshot of `obj`, which is in the queue when this returns and outlives its sender.

        If the queue is full, wait for room: up to `timeout` seconds, for ever if that is None, and not at
        all unless `block`. Raises Full if none comes, ShutDown after `shutdown()`, and pickle's own error
        for what cannot be sent. Nothing was sent if it raises."""
        self.transmit(obj, ONE_OBJECT, timeout_of(block, timeout))

    def put_nowait(self, obj):
        """The same as `put(obj, False)`."""
        self.transmit(obj, ONE_OBJECT, 0)

    def put_many(self, items, block=True, timeout=None):
        """Add all the items, next to each other, or none of them. It waits and raises as `put` does."""
        # Another thread could find a tuple that is still being filled from an iterator.
        messages = tuple(items if type(items) in (tuple, list) else list(items))
        cdef uint64_t maxsize = self.counters().inbox.settings.maxsize
        if 0 < maxsize < <uint64_t>len(messages):
            raise ValueError(f"a batch of {len(messages)} can never fit in a queue of maxsize {maxsize}")
        self.transmit(messages, MANY_OBJECTS, timeout_of(block, timeout))

    def emplace(self, build, block=True, timeout=None):
        """Add the message that `build(empty)` returns. It waits and raises as `put` does.

        The large arrays that numpy makes meanwhile lie in shared memory, and so do those from
        `empty(shape, dtype, order)`. They are sent without a copy, unless something still refers to them."""
        self.transmit(build, A_BUILDER, timeout_of(block, timeout))

    def get(self, block=True, timeout=None):
        """Remove and return the oldest message. Its arrays are writable, and yours to keep.

        If the queue is empty, wait for a message: up to `timeout` seconds, for ever if that is None, and not
        at all unless `block`. Raises Empty if none comes, and ShutDown once the queue is shut down and empty.
        After a MemoryError the message is still queued."""
        return self.receive(timeout_of(block, timeout))

    def get_nowait(self):
        """The same as `get(False)`."""
        return self.receive(0)

    def get_many(self, max_items, block=True, timeout=None, linger=0):
        """Wait for one message as `get` does, and return a list of all that are there, up to `max_items`.

        With `linger`, wait up to that many seconds after the first message for a full list. A message that
        cannot be unpickled ends the list, and the next call raises its error."""
        cdef uint64_t left = batch_size(max_items)
        cdef double seconds = timeout_of(block, timeout), lingering = linger_time(linger)
        decoder = borrow_decoder(self.handle)
        handle = self.enter()
        try:
            left -= self.take(handle, decoder, left, seconds)
            if lingering and block:
                left = gather(self, handle, decoder, left, lingering)
            return decode_batch(self, handle, decoder, left)
        finally:
            self.end_get(handle, decoder)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.receive(INFINITY)
        except ShutDown:
            raise StopIteration from None

    def qsize(self):
        """The number of messages in the queue."""
        return self.counters().depth()

    def empty(self):
        """Whether the queue holds no message."""
        return not self.counters().depth()

    def full(self):
        """Whether the queue holds `maxsize` messages."""
        return 0 < self.counters().maxsize() <= self.counters().depth()

    def stats(self):
        """A dict of counts over all processes: depth, queued_bytes, leased_bytes, committed_bytes, pickled,
        oversize, dropped, handed_over_bytes, copied_bytes, and the calls that found the queue full
        (put_waits) or empty (get_waits)."""
        handle = self.enter()
        cdef shmring_stats stats = shmring_read_stats(handle.inbox)
        stats.depth = handle.depth()
        handle.leave()
        return stats

    cdef int retry_until_done(self, int (*step)(shmring_queue *) noexcept nogil, bint at_tail) except -1:
        cdef shmring_waiter waiter
        start_waiter(&waiter, INFINITY, at_tail)
        handle = self.enter()
        cdef int status = step(handle.inbox)
        try:
            while status:
                handle.wait(&waiter, status, self)
                status = step(handle.inbox)
        finally:
            handle.leave()
        return 0

    def shutdown(self, immediate=False):
        """Make every process's puts raise ShutDown, and its gets too once the queue is empty.

        With `immediate`, what is queued is dropped and counts as done."""
        self.retry_until_done(shmring_close_tail, True)
        if immediate:
            self.retry_until_done(shmring_close_head, False)

    def close(self):
        """End this object's use of the queue. Its messages, and the arrays that it returned, live on."""
        if self.handle is not None:
            self.handle.close()
        for callback in list(self.on_close or ()):
            callback()

    def _draft(self, shape, dtype=float, order="C"):
        handle = self.enter()
        try:
            return new_draft(handle, shape, dtype, order)
        finally:
            handle.leave()

    def _call_in_place(self, function, argument):
        """`function(argument)`, whose large arrays a builder that calls this can hand over."""
        handle = self.enter()
        try:
            return call_in_place(handle, function, argument)
        finally:
            handle.leave()

    def _emplace_labelled(self, label, build):
        """Two messages at once, so that the reader knows whose it was if the second fails to unpickle."""
        self.transmit((label, build), A_LABEL_AND_A_BUILDER, INFINITY)

    def _skip(self):
        """Drops the next message unread."""
        handle = self.counters()
        if not handle.holds_records():
            self.retry_until_done(shmring_skip, False)
            return
        decoder = borrow_decoder(handle)
        handle.take(decoder, 1)
        shmring_free_records(handle.memory, &decoder.records, 0)
        return_decoder(decoder)

    def _offer(self, obj):
        """`put_nowait`, without waiting even for a lock."""
        self.transmit(obj, ONE_OBJECT, NO_WAIT_AT_ALL)

    def _poll(self):
        """`get_nowait`, without waiting even for a lock."""
        return self.receive(NO_WAIT_AT_ALL)

    def _listen(self, bint putting):
        """Whether `_offer` or `_poll` is worth repeating: True; False until `_doorbell` is ready for
        writing or reading; or None if a lock is in the way."""
        handle = self.enter()
        try:
            handle.trim()
            status = (shmring_listen_for_room if putting else shmring_listen)(handle.inbox, 0)
            if status == -EBUSY:
                return None
            if not check(status) and (putting or not self.is_readable()):
                return False
            return shmring_head_is_open(handle.inbox) or None
        finally:
            handle.leave()

    def _finish_one(self):
        return shmring_finish_one(self.counters().inbox)

    def _wait_until_finished(self):
        cdef shmring_queue *queue = self.counters().inbox
        while not shmring_is_finished(queue):
            with nogil:
                shmring_wait_until_finished(queue)
            PyErr_CheckSignals()

    def _create(self, uint64_t maxsize, bint drops_oldest, bint copy_out, uint64_t max_row_bytes, bytes name):
        cdef const char *file_name = NULL
        if name is not None:
            file_name = name
        handle = self.new_handle()
        cdef shmring_settings settings = shmring_settings(
            0 if drops_oldest else maxsize, 0, maxsize if drops_oldest else 0, max_row_bytes, copy_out)
        self.handle = handle.opened(shmring_create(&handle.inbox, settings, file_name))

    def _open(self, int descriptor, int doorbell=-1):
        """Takes over the descriptors."""
        handle = self.new_handle()
        self.handle = handle.opened(shmring_open(&handle.inbox, descriptor, doorbell))

    def _open_named(self, bytes name not None):
        self._open(check(shmring_file_open(name)))

    def _unlink(self, bytes name not None):
        check(shmring_unlink(self.counters().inbox, name))

    def _closed_error(self):
        return ValueError(f"Queue {self!r} is closed")

    @property
    def _on_close(self):
        if self.on_close is None:
            self.on_close = import_module("weakref").WeakSet()
        return self.on_close

    @property
    def _doorbell(self):
        return self.counters().inbox.doorbell

    @property
    def _bound(self):
        return 0 if self.handle is None else self.handle.maxsize()
