# Records to objects. Records come from this codec, in a file that only this user can write.
# Needs: binding/errors, binding/threads, binding/arrays, binding/segment, codec/format, codec/classes,
#     codec/reducing, codec/pickler, codec/backups

# Messages tend to repeat their dict keys: these need no allocating and no hashing.
cdef list RECENT_KEYS = [""] * 256
cdef object rebuild_tensor = tensors.rebuild, sys_exc_info = sys.exc_info
cdef str STILL_QUEUED = "not enough memory to receive a message; it is still queued"


cdef inline void replace_item(container, Py_ssize_t at, item) noexcept:
    cdef PyObject *old = PySequence_Fast_ITEMS(container)[at]
    Py_INCREF(item)
    PySequence_Fast_ITEMS(container)[at] = <PyObject *>item
    Py_XDECREF(old)


@cython.final
@cython.no_gc
@cython.internal
cdef class Decoder:
    cdef shmring_buffer records
    cdef size_t offset  # of the next record to decode
    cdef Segment segment
    cdef uint32_t receiver  # the participant that took the records
    cdef const char *at
    cdef uint64_t *next_block
    cdef bint copy_out, has_decoded
    cdef bint may_retry  # any error leaves the record whole, as a shortage does
    cdef object raw_target  # asks for a RAW message as bytes, and may be a view to copy them to
    cdef uint8_t last_quiet_tag  # reading a value up to this tag lets no other thread run
    cdef uint8_t tag_mask  # nothing is remembered in a record that repeats nothing
    cdef shmring_buffer seen
    cdef shmring_buffer leases  # of the record being read, so that a failure frees none of its blocks
    cdef shmring_buffer backups  # of the first of those: see codec/backups

    def __dealloc__(self):
        shmring_buffer_free(&self.records)
        shmring_buffer_free(&self.seen)
        shmring_buffer_free(&self.leases)
        shmring_buffer_free(&self.backups)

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
        if self.segment.memory.id != self.receiver:
            raise RuntimeError("the process forked during this get, which is the parent's to finish")
        cdef Lease lease = Lease.__new__(Lease)
        hold(&self.leases, lease)
        lease.open(self.segment, self.next_block[0])
        self.next_block += 1
        return lease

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

    cdef read_text(self):
        cdef Py_ssize_t length = self.read_length()
        cdef uint32_t widest
        self.read_into(&widest, 4)
        text = PyUnicode_New(length, widest)
        self.read_data(PyUnicode_DATA(text), length * PyUnicode_KIND(text))
        return text

    cdef read_bytes(self):
        cdef Py_ssize_t length = self.read_length()
        data = PyBytes_FromStringAndSize(NULL, length)
        self.read_data(PyBytes_AS_STRING(data), length)
        return data

    cdef read_raw(self):
        """If the bytes go into `raw_target`, it returns their number."""
        target, self.raw_target = self.raw_target, None
        if target is None:
            return loads(self.read_bytes())
        cdef const char *start = self.at
        cdef Py_ssize_t length = self.read_length()
        if type(target) is not memoryview or len(target) < length:
            self.at = start
            return self.read_bytes()
        self.read_data(PyMemoryView_GET_BUFFER(target).buf, length)
        return length

    cdef read_bytearray(self):
        cdef Py_ssize_t length = self.read_length()
        data = PyByteArray_FromStringAndSize(NULL, length)
        self.read_data(PyByteArray_AS_STRING(data), length)
        return data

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

    # A container is remembered while still unfilled, since it may contain itself. Other threads can find it
    # meanwhile, through the garbage collector, so they must never see an unset item.

    cdef read_tuple(self, bint remembered):
        cdef Py_ssize_t at, length = self.read_length()
        cdef bint is_hidden = False
        items = PyTuple_New(length)
        if remembered:
            for at in range(length):
                replace_item(items, at, None)
            hold(&self.seen, items)
        for at in range(length):
            if not is_hidden and <uint8_t>self.at[0] > self.last_quiet_tag:
                PyObject_GC_UnTrack(<void *>items)
                is_hidden = True
            replace_item(items, at, self.read())
        if is_hidden:
            PyObject_GC_Track(<void *>items)
        return items

    cdef read_list(self):
        cdef Py_ssize_t at, length = self.read_length()
        items = PyList_New(length)
        PyObject_GC_UnTrack(<void *>items)
        for at in range(length):
            item = self.read()
            Py_INCREF(item)
            PyList_SET_ITEM(items, at, item)
        PyObject_GC_Track(<void *>items)
        return items

    cdef read_remembered_list(self):
        cdef list items = []
        hold(&self.seen, items)
        for _ in range(self.read_length()):
            items.append(self.read())
        return items

    cdef read_dict(self, bint remembered):
        cdef dict items = {}
        if remembered:
            hold(&self.seen, items)
        for _ in range(self.read_length()):
            key = self.read()
            items[key] = self.read()
        return items

    # Another program may have another version of a class. It then gets what pickle would give it.

    cdef read_namedtuple(self, kind, bint remembered):
        cdef Py_ssize_t at, length = self.read_length()
        instance = tuple.__new__(kind, (None,) * length)
        if remembered:
            hold(&self.seen, instance)
        for at in range(length):
            replace_item(instance, at, self.read())
        if facts_of(kind).is_plain and len(kind._fields) == length:
            return instance
        return kind.__new__(kind, *instance)

    cdef inline read_global(self):
        module = self.read()
        return find_global(module, self.read())

    cdef read_slotted(self):
        kind = self.read_global()
        instance = kind.__new__(kind)
        self.read_byte()
        if facts_of(kind).slots is None:
            apply_state(instance, (None, self.read_dict(False)))
            return instance
        for _ in range(self.read_length()):
            name = self.read()
            setattr(instance, name, self.read())
        return instance

    cdef read_member(self):
        kind = self.read_global()
        value = self.read()
        member = kind._value2member_map_.get(value) if facts_of(kind).is_enum else None
        return kind(value) if member is None else member

    cdef read_set(self):
        cdef set items = set()
        for _ in range(self.read_length()):
            items.add(self.read())
        return items

    cdef read_ordered_dict(self):
        items = OrderedDict()
        for _ in range(self.read_length()):
            key = self.read()
            items[key] = self.read()
        return items

    cdef inline int prepare_for_hook(self, hook) except -1:
        if self.backups.size < self.leases.size and may_write(hook):
            back_up(self.segment, &self.leases, &self.backups)
        return 0

    cdef read_reduced(self):
        cdef uint8_t present = self.read_byte()
        rebuild = self.read() if present & HAS_REBUILD else None
        cdef tuple arguments = self.read()
        if rebuild is None:
            rebuild = arguments[0].__new__
        self.prepare_for_hook(rebuild)
        instance = rebuild(*arguments)
        if present & HAS_ITEMS:
            items = self.read()
            self.prepare_for_hook(type(instance))
            add_items(instance, items)
        if present & HAS_PAIRS:
            items = self.read()
            self.prepare_for_hook(type(instance))
            for key, value in <list>items:
                instance[key] = value
        if present & HAS_STATE:
            state = self.read()
            if present & HAS_SET_STATE:
                set_state = self.read()
                self.prepare_for_hook(set_state)
                set_state(instance, state)
            else:
                if self.leases.size:
                    self.prepare_for_hook(getattr(type(instance), "__setstate__", None))
                apply_state(instance, state)
        return instance

    cdef read_instance(self, bint remembered):
        kind = self.read_global()
        if self.read_byte() == TUPLE:
            return self.read_namedtuple(kind, remembered)
        instance = kind.__new__(kind)
        if remembered:
            hold(&self.seen, instance)
        if not facts_of(kind).is_plain:
            apply_state(instance, self.read_dict(False))
            return instance
        cdef dict fields = instance.__dict__
        for _ in range(self.read_length()):
            key = self.read()
            fields[key] = self.read()
        return instance

    cdef read_remembered(self, uint8_t tag):
        if tag == TUPLE:
            return self.read_tuple(True)
        if tag == LIST:
            return self.read_remembered_list()
        if tag == DICT:
            return self.read_dict(True)
        if tag == INSTANCE:
            return self.read_instance(True)
        # No other value is part of a cycle, so nothing looks at its place until it has been read.
        cdef size_t position = self.seen.size // sizeof(PyObject *)
        (<PyObject **>extend(&self.seen, sizeof(PyObject *)))[0] = NULL
        value = self.read_value(tag)
        Py_INCREF(value)
        (<PyObject **>self.seen.data)[position] = <PyObject *>value
        return value

    cdef read_rare(self, uint8_t tag):
        if tag & REMEMBERED:
            return self.read_remembered(tag - REMEMBERED)
        if tag == INSTANCE:
            return self.read_instance(False)
        cdef uint64_t natural
        if tag == UINT64:
            self.read_into(&natural, 8)
            return natural
        if tag == GLOBAL:
            return self.read_global()
        if tag == REDUCED:
            return self.read_reduced()
        if tag == SLOTTED:
            return self.read_slotted()
        if tag == MEMBER:
            return self.read_member()
        if tag == SET:
            return self.read_set()
        if tag == FROZENSET:
            return frozenset(self.read_list())
        if tag == ORDERED_DICT:
            return self.read_ordered_dict()
        if tag == BYTEARRAY:
            return self.read_bytearray()
        if tag == SCALAR:
            return self.read_scalar()
        if tag == TENSOR:
            array = self.read()
            return rebuild_tensor(array, self.read())
        if tag == PICKLE:
            receipt, pickled, arrays = self.read()
            back_up(self.segment, &self.leases, &self.backups)
            return load(receipt, pickled, arrays)
        if tag == RAW:
            return self.read_raw()
        return <object>(<PyObject **>self.seen.data)[self.read_length()]

    cdef inline read_value(self, uint8_t tag):
        cdef int32_t narrow
        cdef int64_t wide
        cdef double real
        if tag == INT32:
            self.read_into(&narrow, 4)
            return narrow
        elif tag == FLOAT:
            self.read_into(&real, 8)
            return real
        elif tag == KEY:
            return self.read_key()
        elif tag == INT64:
            self.read_into(&wide, 8)
            return wide
        elif tag in (NONE, FALSE, TRUE):
            return None if tag == NONE else True if tag == TRUE else False
        elif tag == TEXT:
            return self.read_text()
        elif tag == BYTES:
            return self.read_bytes()
        elif tag == TUPLE:
            return self.read_tuple(False)
        elif tag == LIST:
            return self.read_list()
        elif tag == DICT:
            return self.read_dict(False)
        elif tag == ARRAY:
            return self.read_array()
        return self.read_rare(tag)

    cdef inline read(self):
        return self.read_value(self.read_byte() & self.tag_mask)

    cdef inline decode_next(self):
        """If it raises a shortage, the record is whole and still next. Any other error uses the record up."""
        cdef shmring_record *record = <shmring_record *>(self.records.data + self.offset)
        cdef bint is_read = False
        self.has_decoded = True
        self.at = <char *>(record + 1)
        self.next_block = shmring_record_blocks(record)
        self.copy_out = self.segment.copy_out or record.flags & SHMRING_RECORD_OVERSIZE
        self.last_quiet_tag = FLOAT if record.blocks else TEXT
        self.tag_mask = 255 if record.flags & SHMRING_RECORD_REPEATS else REMEMBERED - 1
        try:  # an `except` clause would cost time even when nothing is raised
            if record.flags & SHMRING_RECORD_SPILLED:
                self.at = self.read_block().block.data
            message = self.read()
            is_read = True
        finally:
            if not is_read:
                self.fail(record, sys_exc_info()[1])
        self.offset += record.size
        if self.seen.size:
            release_all(&self.seen)
        if record.blocks:
            release_all(&self.leases)
            free_backups(self.segment, &self.backups)
        return message

    cdef int fail(self, shmring_record *record, error) except -1:
        cdef uint64_t *blocks = shmring_record_blocks(record)
        cdef size_t at, opened = self.next_block - blocks, recovered = 0
        cdef bint is_kept = False, should_keep = False
        try:
            release_all(&self.seen)
            should_keep = self.segment.memory.id == self.receiver and (
                self.may_retry or isinstance(error, MemoryError) or is_shortage(error))
            if should_keep:
                clear_frames(error)
                while recovered < opened and self.recover_block(recovered, &blocks[recovered]):
                    recovered += 1
                is_kept = recovered == opened
        finally:
            release_all(&self.leases)
            free_backups(self.segment, &self.backups)
            if not is_kept:
                self.offset += record.size
                for at in range(record.blocks):
                    if not recovered <= at < opened:
                        shmring_free(self.segment.memory, blocks[at])
        if self.may_retry:
            return 0
        if should_keep and not is_kept:
            raise RuntimeError("a message was lost: memory ran out both for reading it and for keeping it")
        if is_kept and type(error) is MemoryError and not error.args:
            error.args = (STILL_QUEUED,)
        elif is_kept and type(error) is RuntimeError:
            raise MemoryError(STILL_QUEUED) from error
        return 0

    cdef bint recover_block(self, size_t number, uint64_t *block) noexcept:
        """Takes a block back from its lease. If something still refers to it, the record gets a copy."""
        cdef PyObject *lease = (<PyObject **>self.leases.data)[number]
        cdef uint64_t *backup = <uint64_t *>self.backups.data + number
        if number < self.backups.size // 8 and backup[0] != NOT_NEEDED:
            if backup[0] == NOT_MADE:
                return False
            block[0], backup[0] = backup[0], NOT_NEEDED
            return True
        return try_detach(lease, block) or shmring_claim_copy(
            self.segment.memory, (<Lease>lease).block.data, (<Lease>lease).block.size, 0, 0, block) >= 0


cdef void clear_frames(error) noexcept:
    """The frames of a traceback may hold a message's arrays."""
    try:
        trace = error.__traceback__
        while trace is not None:
            trace.tb_frame.clear()
            trace = trace.tb_next
    except Exception:
        pass  # the arrays are copied instead


# One decoder is kept warm. A call takes it away, so another thread or a nested call makes its own.
cdef Decoder spare_decoder


cdef inline Decoder borrow_decoder(Segment segment):
    global spare_decoder
    cdef Decoder decoder = spare_decoder
    spare_decoder = None
    if decoder is None:
        decoder = Decoder.__new__(Decoder)
    decoder.segment = segment
    return decoder


cdef inline void return_decoder(Decoder decoder) noexcept:
    """The caller has dealt with any records that are left."""
    global spare_decoder
    shmring_buffer_clear(&decoder.records)
    decoder.offset = decoder.has_decoded = 0
    decoder.segment = None
    spare_decoder = decoder
