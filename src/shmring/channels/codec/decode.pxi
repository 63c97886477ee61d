# Records to objects. Records come from this codec, in a file that only this user can write.

# Messages tend to repeat their dict keys: these need no allocating and no hashing.
cdef list RECENT_KEYS = [""] * 256


@cython.final
@cython.no_gc
@cython.internal
cdef class Decoder:
    cdef shmring_buffer records
    cdef size_t offset  # of the next record to decode
    cdef Handle handle
    cdef const char *at
    cdef uint64_t *next_block
    cdef bint copy_out
    cdef shmring_buffer seen

    def __dealloc__(self):
        shmring_buffer_free(&self.records)
        shmring_buffer_free(&self.seen)

    cdef inline uint8_t read_byte(self) noexcept:
        self.at += 1
        return self.at[-1]

    cdef inline void read_into(self, void *target, size_t size) noexcept:
        memcpy(target, self.at, size)
        self.at += size

    cdef inline Py_ssize_t read_length(self) noexcept:
        cdef uint64_t length = self.read_byte()
        if length == LONG_LENGTH:
            self.read_into(&length, 8)
        return length

    cdef inline Lease read_block(self):
        self.next_block += 1
        return lease_block(self.handle, self.next_block[-1])

    cdef int copy_block(self, void *target, size_t size) except -1:
        lease = self.read_block()
        cdef PyThreadState *thread = release_gil_for(size)
        memcpy(target, lease.block.data, size)
        regain_gil(thread)
        return 0

    cdef inline int read_data(self, void *target, size_t size) except -1:
        if size >= SMALLEST_BLOCK:
            return self.copy_block(target, size)
        self.read_into(target, size)
        return 0

    cdef inline read_text(self):
        cdef Py_ssize_t length = self.read_length()
        cdef uint32_t widest
        self.read_into(&widest, 4)
        text = PyUnicode_New(length, widest)
        self.read_data(PyUnicode_DATA(text), length * PyUnicode_KIND(text))
        return text

    cdef inline read_key(self):
        cdef uint8_t slot = self.read_byte(), length = self.read_byte()
        key = <object>PyList_GET_ITEM(RECENT_KEYS, slot)
        if PyUnicode_GET_LENGTH(key) != length or memcmp(PyUnicode_DATA(key), self.at, length):
            key = PyUnicode_New(length, 127)
            memcpy(PyUnicode_DATA(key), self.at, length)
            RECENT_KEYS[slot] = key
        self.at += length
        return key

    cdef read_scalar(self):
        cdef long double[2] value
        cdef cnp.dtype dtype = <cnp.dtype>PyList_GET_ITEM(PLAIN_DTYPES, self.read_byte())
        self.read_into(value, dtype.itemsize)
        return PyArray_Scalar(value, <void *>dtype, NULL)

    cdef read_array(self):
        cdef Py_ssize_t[MOST_DIMENSIONS] shape, steps
        cdef Py_ssize_t *strides = NULL
        cdef cnp.dtype dtype = <cnp.dtype>PyList_GET_ITEM(PLAIN_DTYPES, self.read_byte())
        cdef int axis, ndim = self.read_byte(), order = self.read_byte()
        cdef size_t size = dtype.itemsize
        for axis in range(ndim):
            self.read_into(&shape[axis], sizeof(Py_ssize_t))
            size *= shape[axis]
        if order == STRIDED:
            strides = steps
            self.read_into(steps, ndim * sizeof(Py_ssize_t))
        if size >= SMALLEST_BLOCK and not self.copy_out:
            lease = self.read_block()
            return new_array(dtype, ndim, shape, strides, lease.block.data, lease, order == F_ORDER)
        array = new_array(dtype, ndim, shape, strides, NULL, None, order == F_ORDER)
        self.read_data(array.data, size)
        return array

    cdef read_container(self, uint8_t tag, bint remembered):
        # Remembered while still empty, since it may contain itself.
        cdef Py_ssize_t at, length = self.read_length()
        container = PyTuple_New(length) if tag == TUPLE else PyList_New(length) if tag == LIST else {}
        if remembered:
            hold(&self.seen, container)
        for at in range(length):
            item = self.read()
            if tag == DICT:
                (<dict>container)[item] = self.read()
            else:
                Py_INCREF(item)
                PySequence_Fast_ITEMS(container)[at] = <PyObject *>item
        return container

    cdef read_instance(self, bint remembered):
        module = self.read()
        kind = find_class(module, self.read())
        cdef bint is_tuple = self.read_byte() == TUPLE
        cdef Py_ssize_t at, length = self.read_length()
        instance = tuple.__new__(kind, (None,) * length) if is_tuple else kind.__new__(kind)
        if remembered:
            hold(&self.seen, instance)
        # Another program may have another version of the class; it then gets what pickle would give it.
        cdef bint sets_state = not is_tuple and name_if_plain(kind) is None and hasattr(kind, "__setstate__")
        cdef dict fields = None if is_tuple else {} if sets_state else instance.__dict__
        for at in range(length):
            item = self.read()
            if is_tuple:
                Py_INCREF(item)
                Py_XDECREF(PySequence_Fast_ITEMS(instance)[at])
                PySequence_Fast_ITEMS(instance)[at] = <PyObject *>item
            else:
                fields[item] = self.read()
        if sets_state:
            instance.__setstate__(fields)
        return kind(*instance) if is_tuple and len(kind._fields) != length else instance

    cdef read_compound(self, uint8_t tag):
        cdef bint remembered = tag & REMEMBERED
        cdef Py_ssize_t length
        tag &= REMEMBERED - 1
        if tag == TUPLE or tag == LIST or tag == DICT:
            return self.read_container(tag, remembered)
        if tag == INSTANCE:
            return self.read_instance(remembered)
        if tag == TEXT:
            value = self.read_text()
        elif tag == BYTES:
            length = self.read_length()
            value = PyBytes_FromStringAndSize(NULL, length)
            self.read_data(PyBytes_AS_STRING(value), length)
        elif tag == BYTEARRAY:
            length = self.read_length()
            value = PyByteArray_FromStringAndSize(NULL, length)
            self.read_data(PyByteArray_AS_STRING(value), length)
        elif tag == ARRAY:
            value = self.read_array()
        elif tag == SCALAR:
            value = self.read_scalar()
        elif tag == TENSOR:
            array = self.read()
            value = rebuild_tensor(array, self.read())
        elif tag == PICKLE:
            pickled, arrays = self.read()
            value = loads(pickled, buffers=arrays) if arrays else loads(pickled)
        else:
            value = <object>(<PyObject **>self.seen.data)[self.read_length()]
        if remembered:
            hold(&self.seen, value)
        return value

    cdef inline read(self):
        cdef uint8_t tag = self.read_byte()
        cdef int32_t narrow
        cdef int64_t wide
        cdef double real
        if tag == INT32:
            self.read_into(&narrow, 4)
            return narrow
        if tag == FLOAT:
            self.read_into(&real, 8)
            return real
        if tag == KEY:
            return self.read_key()
        if tag == INT64:
            self.read_into(&wide, 8)
            return wide
        if tag <= TRUE:
            return None if tag == NONE else True if tag == TRUE else False
        return self.read_compound(tag)

    cdef inline decode_next(self):
        cdef shmring_record *record = <shmring_record *>(self.records.data + self.offset)
        self.offset += record.size
        self.at = <char *>(record + 1)
        self.next_block = shmring_record_blocks(record)
        self.copy_out = self.handle.queue.identity.copy_out or record.flags & SHMRING_RECORD_OVERSIZE
        try:
            if record.flags & SHMRING_RECORD_SPILLED:
                body = self.read_block()
                self.at = body.block.data
            return self.read()
        finally:
            let_go(&self.seen)
            while self.next_block < shmring_record_blocks(record) + record.blocks:  # left by a failure
                shmring_free(self.handle.queue, self.next_block[0])
                self.next_block += 1

    cdef inline void reset(self) noexcept:
        if self.offset < self.records.size:
            shmring_abandon(self.handle.queue, &self.records, self.offset)
        shmring_buffer_clear(&self.records)
        self.offset = 0
        self.handle = None
