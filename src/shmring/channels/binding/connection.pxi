# The calls of a pipe's end. The docstrings of the public ones are repeated in the stub, for editors.
# Needs: binding/errors, codec/decode, binding/handle, binding/channel, binding/select


cdef bytes_of(buffer):
    view = memoryview(buffer)
    if not view.c_contiguous or not view.nbytes:
        return memoryview(view.tobytes())
    return view if view.ndim == 1 and view.itemsize == 1 else view.cast("B")


cdef class PipeEnd(Channel):
    cdef readonly bint _readable, _writable

    cdef inline int check_direction(self, bint is_sending) except -1:
        if self.handle is None or self.handle.closed:
            raise self._closed_error()
        if not (self._writable if is_sending else self._readable):
            raise OSError("connection is read-only" if is_sending else "connection is write-only")
        return 0

    cdef receive_raw(self, target):
        """Returns bytes, or their number if they were copied to `target`. An object arrives as its pickle."""
        decoder = borrow_decoder(self.handle)
        handle = self.enter()
        try:
            self.take(handle, decoder, 1, INFINITY)
            decoder.raw_target = target
            message = decoder.decode_next()
            if decoder.raw_target is None:
                return message
        finally:
            decoder.raw_target = None
            self.end_get(handle, decoder)
        return bytes(import_module("multiprocessing.reduction").ForkingPickler.dumps(message))

    def send(self, obj):
        """Send a snapshot of `obj`, after waiting while the other end is a megabyte behind.

        Raises BrokenPipeError if the other end has been closed, or its last holder has died."""
        self.check_direction(True)
        self.transmit(obj, ONE_OBJECT, INFINITY)

    def recv(self):
        """Wait for an object and return it. Its arrays are writable, and yours to keep.

        Raises EOFError once the other end has gone and all that it sent has been received."""
        self.check_direction(False)
        return self.receive(INFINITY)

    def send_bytes(self, buf, offset=0, size=None):
        """Send `size` bytes of a bytes-like object, from `offset` on, as one message."""
        self.check_direction(True)
        view = bytes_of(buf)
        if offset < 0:
            raise ValueError("offset is negative")
        if len(view) < offset:
            raise ValueError("buffer length < offset")
        if size is not None and size < 0:
            raise ValueError("size is negative")
        if size is not None and offset + size > len(view):
            raise ValueError("buffer length < offset + size")
        if offset or size is not None:
            view = view[offset:None if size is None else offset + size]
        self.transmit(view, RAW_BYTES, INFINITY)

    def recv_bytes(self, maxlength=None):
        """Wait for a message and return its bytes.

        One longer than `maxlength` raises OSError, and the connection can no longer be read."""
        self.check_direction(False)
        if maxlength is not None and maxlength < 0:
            raise ValueError("negative maxlength")
        data = self.receive_raw(True)
        if maxlength is None or len(data) <= maxlength:
            return data
        if self._writable:
            self._readable = False
        else:
            self.close()
        raise OSError("bad message length")

    def recv_bytes_into(self, buf, offset=0):
        """Wait for a message, copy its bytes to `buf` from byte `offset` on, and return their number.

        If they do not fit, BufferTooShort is raised with the message as its argument."""
        self.check_direction(False)
        with memoryview(buf) as whole:
            if offset < 0:
                raise ValueError("negative offset")
            if offset > whole.nbytes:
                raise ValueError("offset too large")
            if whole.readonly or not whole.c_contiguous:
                raise TypeError("the buffer must be writable and contiguous")
            with bytes_of(whole)[offset:] as target:
                data = self.receive_raw(target)
                if type(data) is int:
                    return data
                if len(data) > len(target):
                    raise import_module("multiprocessing").BufferTooShort(data)
                target[:len(data)] = data
                return len(data)

    def poll(self, timeout=0.0):
        """Whether `recv` would not block, after waiting up to `timeout` seconds; None means for ever."""
        self.check_direction(False)
        return self.is_readable() or bool(wait((self,), timeout))

    def close(self):
        """Give up this end. Once all its holders have, the other end gets EOFError and BrokenPipeError."""
        if self.handle is not None:
            self.handle.close()

    def _discard(self):
        """Drops the messages that are there, unread."""
        handle = self.enter()
        for _ in range(shmring_depth(handle.inbox)):
            shmring_skip(handle.inbox)
        handle.leave()

    def _open(self, int descriptor, int socket, unsigned side, bint readable, bint writable):
        """Takes over the descriptors."""
        handle = self.new_handle()
        self.handle = handle.opened(shmring_connection_open(&handle.connection, descriptor, socket, side))
        self._readable, self._writable = readable, writable

    def _connect(self, PipeEnd other not None, bint duplex):
        """Makes a pipe. Unless it is duplex, this end only reads."""
        cdef shmring_connection *ends[2]
        cdef Handle first = self.new_handle(), second = other.new_handle()
        check(shmring_pipe_create(ends))
        first.connection, second.connection = ends[0], ends[1]
        self.handle, other.handle = first.opened(0), second.opened(0)
        self._readable = other._writable = True
        self._writable = other._readable = duplex

    def _closed_error(self):
        return OSError("handle is closed")

    @property
    def _side(self):
        return self.counters().connection.side
