# Numbered requests from one process to many, and their replies.
# Needs: binding/errors, codec/decode, codec/allocator, binding/handle, binding/channel, binding/endpoint


cdef inline void drop_unread(Handle handle, Decoder decoder) noexcept:
    """A record that was put back would get another number, or lose its label."""
    shmring_free_records(handle.memory, &decoder.records, decoder.offset)
    decoder.offset = decoder.records.size


@cython.final
cdef class Exchange:
    """One process's side. The owner makes it with no `board`, and each worker with the owner's.

    A reply is two messages at once, its label and its body, so the label arrives even if the body cannot be
    unpickled. Only one thread at a time may send requests, and only one receive replies."""

    cdef Endpoint requests, replies
    cdef readonly uint64_t board  # a block of the requests' pool
    cdef size_t workers, worker
    cdef readonly uint64_t last_number, last_size  # of the last request that was sent or taken
    cdef readonly uint64_t reply_size

    def __cinit__(self, Endpoint requests not None, Endpoint replies not None, size_t workers, board=None):
        self.requests, self.replies, self.workers = requests, replies, workers
        cdef size_t size = sizeof(shmring_board) + workers * sizeof(shmring_receipt)
        handle = requests.enter()
        try:
            if board is None:
                check(shmring_claim_mapped(handle.memory, size, SHMRING_BLOCK_INTERNAL, &self.board))
                memset(self.shared(), 0, size)
            else:
                self.board = board
                check(shmring_map_blocks(handle.memory, self.board))
        finally:
            handle.leave()

    cdef inline shmring_board *shared(self) except NULL:
        if self.requests.handle.closed:
            raise self.requests._closed_error()
        return <shmring_board *>shmring_block_address(self.requests.handle.memory, self.board)

    # The owner's calls.

    def send(self, request, stand_in):
        """`stand_in`, unless it is None, is asked what to send in place of each very large array."""
        cdef shmring_queue *queue = self.requests.handle.outbox
        cdef uint64_t before = shmring_put_totals(queue).bytes
        self.requests.transmit((request, stand_in), A_REQUEST, INFINITY)
        cdef shmring_totals after = shmring_put_totals(queue)
        self.last_number, self.last_size = after.count, after.bytes - before

    def has_been_taken(self, uint64_t number):
        return shmring_taken_totals(self.requests.handle.inbox).count >= number

    def withdraw(self, uint64_t number):
        """Returns whether no worker will run the request. One still answers it."""
        return shmring_withdraw(self.requests.handle.inbox, self.shared(), number)

    def is_ready(self, size_t worker):
        return self.shared().receipts[worker].is_ready

    def settle(self, size_t worker):
        """Returns the number of a request that a dead worker may have left unanswered, or 0."""
        return shmring_settle_receipt(self.requests.handle.inbox, self.shared(), self.workers, worker)

    def await_reply(self, double timeout):
        """Returns the number of replies that are there, after a short wait if there is none. A signal ends
        the wait, but its handler is not run."""
        cdef shmring_waiter waiter
        cdef Handle handle = self.replies.enter()
        cdef shmring_queue *queue = handle.inbox
        handle.trim()
        if timeout > 0 and not shmring_depth(queue):
            start_waiter(&waiter, timeout, 0)
            if shmring_may_wait(queue, &waiter, -EAGAIN):
                with nogil:
                    shmring_wait(queue, &waiter)
        count = shmring_depth(queue) // 2
        handle.leave()
        return count

    def receive(self, bint may_be_interrupted):
        """Returns a reply's label and its body, whether that is the error of reading it, and None or an error
        that is the caller's own.

        An error in unpickling may be a signal handler's. Then a second attempt ends in another way."""
        decoder = borrow_decoder(self.replies.handle)
        handle = self.replies.enter()
        cdef uint64_t before = shmring_taken_totals(handle.inbox).bytes
        cdef bint has_body
        interruption = None
        try:
            has_body = self.replies.take(handle, decoder, 2, 0) == 2
            label = decoder.decode_next()
            decoder.may_retry = may_be_interrupted
            while True:
                try:
                    has_body = has_body or self.replies.take(handle, decoder, 1, INFINITY)
                    self.reply_size = shmring_taken_totals(handle.inbox).bytes - before
                    return label, decoder.decode_next(), False, interruption
                except BaseException as error:
                    if not decoder.may_retry or decoder.offset == decoder.records.size:
                        if not has_body:
                            self.replies._skip()
                        return label, error, True, None if type(error) is type(interruption) else interruption
                    decoder.may_retry, interruption = False, error
        finally:
            decoder.may_retry = False
            drop_unread(handle, decoder)
            self.replies.end_get(handle, decoder)

    # A worker's calls. The owner may answer too.

    def begin(self, size_t worker):
        self.worker = worker
        shmring_use_receipt(self.requests.handle.inbox, &self.shared().receipts[worker])

    def take(self):
        """Returns the next request, or None if it was withdrawn. If it raises, `last_number` tells whether a
        request was used up."""
        cdef shmring_board *board = self.shared()
        decoder = borrow_decoder(self.requests.handle)
        handle = self.requests.enter()
        try:
            try:
                self.requests.take(handle, decoder, 1, INFINITY)
            except MemoryError:
                shmring_skip(handle.inbox)  # or the request would stay in the way for good
                raise
            finally:
                self.last_number = board.receipts[self.worker].number
            return None if shmring_is_withdrawn(board, self.last_number) else decoder.decode_next()
        finally:
            drop_unread(handle, decoder)
            self.requests.end_get(handle, decoder)

    def call(self, function, argument):
        """`function(argument)`, whose large arrays a reply can take along without a copy."""
        return self.replies._call_in_place(function, argument)

    def reply(self, label, list box not None):
        """Takes the body out of the box, so that nothing else refers to it, unless it cannot be pickled."""
        self.replies.transmit((label, box), A_LABEL_AND_A_BOX, INFINITY)
