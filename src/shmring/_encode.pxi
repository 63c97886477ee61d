# Objects to records, in two steps. `describe` walks a message and writes its body, only noting the large
# data; if it meets something foreign, it starts again with a pickle. `seal` then fills the blocks.

cdef enum:
    FOREIGN = 1  # a walk's result; 0 is success
    DEEPEST = 100  # deeper nesting is left to pickle, which knows the recursion limit
    SHORTEST_REMEMBERED = 64  # shorter strings cost less to repeat than to look up
    FEW_SEEN = 8

cdef struct Payload:
    PyObject *owner
    char *data  # NULL for an array that is not one run of memory
    size_t size

cdef bint PICKLE_KEEPS_AXIS_ORDER = not pickle.loads(
    pickle.dumps(np.empty((2, 2, 2)).swapaxes(0, 1), 5)).flags.c_contiguous


cdef bint is_dense(cnp.ndarray array) noexcept:
    """Whether some order of its axes is contiguous."""
    cdef Py_ssize_t step = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    while step < cnp.PyArray_NBYTES(array):
        for axis in range(array.ndim):
            if array.strides[axis] == step and array.shape[axis] > 1:
                step *= array.shape[axis]
                break
        else:
            return False
    return True


cdef cnp.ndarray view_of_tensor(tensor, size_t address, dtype, shape, strides):
    cdef Py_ssize_t[MOST_DIMENSIONS] lengths, steps
    cdef int axis, ndim = len(shape)
    for axis in range(min(ndim, MOST_DIMENSIONS)):
        lengths[axis] = shape[axis]
        steps[axis] = strides[axis] * (<cnp.dtype?>dtype).itemsize
    # An empty tensor has no address; numpy then makes an array of its own.
    return new_array(dtype, ndim, lengths, steps, <char *>address, tensor if address else None, False)


@cython.final
@cython.no_gc
@cython.internal
cdef class Encoder:
    cdef shmring_buffer records  # the sealed ones, then the one being described
    cdef size_t sealed_size
    cdef shmring_buffer payloads
    cdef size_t payload_bytes
    cdef uint32_t flags
    cdef uint64_t pickled, oversize
    cdef shmring_buffer seen  # objects that may come again
    cdef uint32_t *seen_index  # a hash table of their positions plus one, once there are many
    cdef size_t seen_mask

    def __dealloc__(self):
        shmring_buffer_free(&self.records)
        shmring_buffer_free(&self.payloads)
        shmring_buffer_free(&self.seen)

    cdef inline uint32_t *index_slot(self, PyObject *obj) noexcept:
        cdef size_t at = (<uint64_t>obj >> 4) * 0x9E3779B97F4A7C15ULL >> 24
        cdef uint32_t *slot
        while True:
            slot = &self.seen_index[at & self.seen_mask]
            if not slot[0] or (<PyObject **>self.seen.data)[slot[0] - 1] == obj:
                return slot
            at += 1

    cdef int grow_index(self, size_t count) except -1:
        cdef size_t at
        free(self.seen_index)
        self.seen_mask = self.seen_mask * 4 | 255
        self.seen_index = <uint32_t *>calloc(self.seen_mask + 1, sizeof(uint32_t))
        if not self.seen_index:
            raise MemoryError
        for at in range(count):
            self.index_slot((<PyObject **>self.seen.data)[at])[0] = at + 1
        return 0

    cdef inline Py_ssize_t recall(self, obj) except -2:
        """The position of an object met before; otherwise -1, and it is remembered."""
        cdef size_t at, count = self.seen.size // sizeof(PyObject *)
        cdef uint32_t *slot
        if count < FEW_SEEN:
            for at in range(count):
                if (<PyObject **>self.seen.data)[at] == <PyObject *>obj:
                    return at
        else:
            if 2 * count > self.seen_mask:
                self.grow_index(count)
            slot = self.index_slot(<PyObject *>obj)
            if slot[0]:
                return slot[0] - 1
            slot[0] = count + 1
        hold(&self.seen, obj)
        return -1

    cdef inline void forget_objects(self) noexcept:
        let_go(&self.seen)
        if self.seen_mask:
            free(self.seen_index)
            self.seen_index = NULL
            self.seen_mask = 0

    cdef inline void forget_payloads(self) noexcept:
        cdef size_t at
        if self.payloads.size:
            for at in range(self.payloads.size // sizeof(Payload)):
                Py_XDECREF((<Payload *>self.payloads.data)[at].owner)
            shmring_buffer_clear(&self.payloads)
            self.payload_bytes = 0

    cdef inline char *write_tag(self, uint8_t tag, size_t following) except NULL:
        cdef char *at = extend(&self.records, 1 + following)
        at[0] = tag
        return at + 1

    cdef inline int write_fixed(self, uint8_t tag, void *value, size_t size) except -1:
        memcpy(self.write_tag(tag, size), value, size)
        return 0

    cdef inline int write_length(self, uint8_t tag, uint64_t length) except -1:
        if length < LONG_LENGTH:
            self.write_tag(tag, 1)[0] = length
        else:
            self.write_tag(tag, 0)
            self.write_fixed(LONG_LENGTH, &length, 8)
        return 0

    cdef inline int write_data(self, owner, char *data, size_t size) except -1:
        if size < SMALLEST_BLOCK:
            memcpy(extend(&self.records, size), data, size)
        else:
            (<Payload *>extend(&self.payloads, sizeof(Payload)))[0] = Payload(<PyObject *>owner, data, size)
            Py_INCREF(owner)
            self.payload_bytes += size
        return 0

    cdef inline int write_int(self, number) except -1:
        cdef int overflow
        cdef int64_t wide = PyLong_AsLongLongAndOverflow(number, &overflow)
        cdef int32_t narrow = <int32_t>wide
        if overflow:
            return FOREIGN
        return self.write_fixed(INT32, &narrow, 4) if narrow == wide else self.write_fixed(INT64, &wide, 8)

    cdef int write_text(self, text, uint8_t mark) except -1:
        if not PyUnicode_IS_COMPACT(text):
            return FOREIGN
        cdef uint32_t widest = PyUnicode_MAX_CHAR_VALUE(text)
        cdef size_t length = PyUnicode_GET_LENGTH(text)
        self.write_length(TEXT | mark, length)
        memcpy(extend(&self.records, 4), &widest, 4)
        return self.write_data(text, <char *>PyUnicode_DATA(text), length * PyUnicode_KIND(text))

    cdef inline int write_key(self, PyObject *key, int depth) except -1:
        if (type_of(key) != <PyTypeObject *>str or not PyUnicode_IS_COMPACT(<object>key)
                or PyUnicode_MAX_CHAR_VALUE(<object>key) > 127
                or PyUnicode_GET_LENGTH(<object>key) > LONGEST_KEY):
            return self.write(key, depth)
        cdef size_t length = PyUnicode_GET_LENGTH(<object>key)
        cdef char *at = self.write_tag(KEY, 2 + length)
        at[0] = <uint8_t>hash(<object>key)
        at[1] = length
        memcpy(at + 2, PyUnicode_DATA(<object>key), length)
        return 0

    cdef int write_array(self, cnp.ndarray array, uint8_t mark, bint keep_axis_order) except -1:
        if not has_plain_dtype(array):
            return FOREIGN
        cdef size_t size = cnp.PyArray_NBYTES(array), shape_size = array.ndim * sizeof(Py_ssize_t)
        cdef char *data = array.data
        cdef Order order = C_ORDER
        if cnp.PyArray_IS_C_CONTIGUOUS(array):
            pass
        elif cnp.PyArray_IS_F_CONTIGUOUS(array):
            order = F_ORDER
        elif keep_axis_order and is_dense(array):
            order = STRIDED
        elif size < SMALLEST_BLOCK:
            return self.write_array(cnp.PyArray_NewCopy(array, cnp.NPY_CORDER), mark, False)
        else:
            data = NULL
        cdef char *at = self.write_tag(ARRAY | mark, 3 + shape_size)
        at[0] = cnp.PyArray_TYPE(array)
        at[1] = array.ndim
        at[2] = order
        if shape_size:
            memcpy(at + 3, array.shape, shape_size)
        if order == STRIDED:
            memcpy(extend(&self.records, shape_size), array.strides, shape_size)
        return self.write_data(array, data, size)

    cdef int write_items(self, items, uint8_t tag, int depth) except -1:
        # Looking at a tensor runs Python code, and so may another thread: lengths are checked as we go.
        cdef Py_ssize_t at, length = PySequence_Fast_GET_SIZE(items)
        self.write_length(tag, length)
        for at in range(length):
            if PySequence_Fast_GET_SIZE(items) != length:
                return FOREIGN
            if self.write(PySequence_Fast_GET_ITEM(items, at), depth):
                return FOREIGN
        return 0

    cdef int write_dict(self, dict items, uint8_t mark, int depth) except -1:
        cdef Py_ssize_t position = 0, left = len(items)
        cdef PyObject *key
        cdef PyObject *value
        cdef bint shared
        self.write_length(DICT | mark, left)
        while left and PyDict_Next(items, &position, &key, &value):
            shared = reference_count(value) > 1
            held = <object>value
            if self.write_key(key, depth) or self.write_object(held, shared, depth):
                return FOREIGN
            left -= 1
        return FOREIGN if left else 0

    cdef int write_rare(self, obj, uint8_t mark) except -1:
        if type(obj) is bytearray:
            view = memoryview(obj)  # keeps it from being resized
            self.write_length(BYTEARRAY | mark, len(view))
            return self.write_data(view, PyByteArray_AS_STRING(obj), len(view))
        description = describe_tensor(obj)
        if description is None:
            return FOREIGN
        address, dtype, shape, strides, dtype_name = description
        self.flags |= SHMRING_RECORD_FALLIBLE
        self.write_tag(TENSOR | mark, 0)
        self.write_array(view_of_tensor(obj, address, dtype, shape, strides), 0, True)
        return self.write_object(dtype_name, False, 0)

    cdef inline int write(self, PyObject *obj, int depth) except -1:
        # An object with one reference cannot appear twice.
        cdef bint shared = reference_count(obj) > 1
        held = <object>obj
        return self.write_object(held, shared, depth)

    cdef inline int write_object(self, obj, bint shared, int depth) except -1:
        cdef double real
        if type(obj) is int:
            return self.write_int(obj)
        if type(obj) is float:
            real = PyFloat_AS_DOUBLE(obj)
            return self.write_fixed(FLOAT, &real, 8)
        if obj is None or obj is True or obj is False:
            self.write_tag(NONE if obj is None else TRUE if obj is True else FALSE, 0)
            return 0
        return self.write_compound(obj, shared, depth)

    cdef int write_compound(self, obj, bint shared, int depth) except -1:
        cdef uint8_t mark = 0
        cdef Py_ssize_t position
        cdef char *at
        if type(obj) is str:
            shared = shared and PyUnicode_GET_LENGTH(obj) >= SHORTEST_REMEMBERED and depth
        elif type(obj) is bytes:
            shared = shared and PyBytes_GET_SIZE(obj) >= SHORTEST_REMEMBERED and depth
        if shared:
            position = self.recall(obj)
            if position >= 0:
                return self.write_length(SEEN, position)
            mark = REMEMBERED
        if type(obj) is str:
            return self.write_text(obj, mark)
        if type(obj) is bytes:
            self.write_length(BYTES | mark, PyBytes_GET_SIZE(obj))
            return self.write_data(obj, PyBytes_AS_STRING(obj), PyBytes_GET_SIZE(obj))
        if type(obj) is cnp.ndarray:
            return self.write_array(<cnp.ndarray>obj, mark, PICKLE_KEEPS_AXIS_ORDER)
        if depth == DEEPEST:
            return FOREIGN
        if type(obj) is tuple or type(obj) is list:
            return self.write_items(obj, (TUPLE if type(obj) is tuple else LIST) | mark, depth + 1)
        if type(obj) is dict:
            return self.write_dict(<dict>obj, mark, depth + 1)
        number = SCALAR_TYPE_NUMBERS.get(type(obj))
        if number is None:
            return self.write_rare(obj, mark)
        cdef long double[2] value
        PyArray_ScalarAsCtype(obj, value)
        at = self.write_tag(SCALAR | mark, 1 + (<cnp.dtype>PLAIN_DTYPES[number]).itemsize)
        at[0] = <uint8_t>number
        memcpy(at + 1, value, (<cnp.dtype>PLAIN_DTYPES[number]).itemsize)
        return 0

    cdef inline int describe(self, message) except -1:
        self.flags = 0
        extend(&self.records, sizeof(shmring_record))
        if self.write_object(message, True, 0):
            self.describe_pickled(message)
        self.forget_objects()
        return 0

    cdef int describe_pickled(self, message) except -1:
        self.forget_objects()
        self.forget_payloads()
        self.records.size = self.sealed_size + sizeof(shmring_record)
        self.flags = SHMRING_RECORD_FALLIBLE
        self.pickled += 1
        self.write_tag(PICKLE, 0)
        if self.write_object(dumps(message), False, 0):
            raise RuntimeError("an array in the message changed while it was being sent")
        return 0

    cdef int adopt_drafts(self, Handle handle) except -1:
        """Lets go of arrays that lie at the start of a draft, and holds the draft itself instead."""
        cdef size_t at
        cdef Payload *payload
        for at in range(self.payloads.size // sizeof(Payload)):
            payload = <Payload *>self.payloads.data + at
            draft = handle.drafts.get(<uintptr_t>payload.data)
            if draft is not None:
                array = payload.owner
                payload.owner = <PyObject *><uintptr_t>draft
                Py_XINCREF(payload.owner)
                Py_XDECREF(array)
        return 0

    cdef int check_row_size(self, Handle handle) except -1:
        cdef uint64_t size = self.records.size - self.sealed_size + self.payload_bytes
        if size > handle.queue.identity.max_row_bytes:
            self.flags |= SHMRING_RECORD_OVERSIZE
            self.oversize += 1
            if handle.warned_as != handle.queue.id:
                warn_oversize(size, handle.queue.identity.max_row_bytes)
                handle.warned_as = handle.queue.id
        return 0

    cdef int fill_block(self, Handle handle, char *data, size_t size, uint64_t *block) except -1:
        cdef uint32_t flags = SHMRING_BLOCK_ONE_OFF if self.flags & SHMRING_RECORD_OVERSIZE else 0
        cdef PyThreadState *thread = release_gil_for(size)
        cdef int status = shmring_claim_mapped(handle.queue, size, flags, block)
        if status >= 0 and data:
            shmring_copy(shmring_block_address(handle.queue, block[0]), data, size)
        regain_gil(thread)
        return check(status)

    cdef int store(self, Handle handle, Payload *payload, uint64_t *block) except -1:
        cdef cnp.ndarray array
        if (type_of(payload.owner) == <PyTypeObject *>Lease and reference_count(payload.owner) == 1
                and not (<Lease>payload.owner).block.forked and not self.flags & SHMRING_RECORD_OVERSIZE):
            block[0] = (<Lease>payload.owner).surrender()
            return 0
        self.fill_block(handle, payload.data, payload.size, block)
        if not payload.data:
            try:
                array = <cnp.ndarray>payload.owner
                if <size_t>cnp.PyArray_NBYTES(array) != payload.size:
                    raise RuntimeError("an array in the message changed while it was being sent")
                target = new_array(array.descr, array.ndim, <Py_ssize_t *>array.shape, NULL,
                                   shmring_block_address(handle.queue, block[0]), None, False)
                if cnp.PyArray_CopyInto(target, array) < 0:
                    return -1
            except BaseException:
                shmring_free(handle.queue, block[0])
                raise
        return 0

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

    cdef int seal_with_blocks(self, Handle handle) except -1:
        cdef size_t at, count = self.payloads.size // sizeof(Payload)
        cdef size_t body_start = self.sealed_size + sizeof(shmring_record)
        cdef uint64_t block
        cdef shmring_record *record
        cdef Payload *payload
        if self.records.size - body_start > LARGEST_BODY:
            extend(&self.records, 16 + 8 * count)  # nothing may fail between the block and its record
            self.records.size -= 16 + 8 * count
            self.fill_block(handle, self.records.data + body_start, self.records.size - body_start, &block)
            self.records.size = body_start
            self.flags |= SHMRING_RECORD_SPILLED
        record = self.begin_sealing(count + 1)
        if self.flags & SHMRING_RECORD_SPILLED:
            self.add_block(record, block)
        for at in range(count):
            payload = <Payload *>self.payloads.data + at
            self.store(handle, payload, &block)
            self.add_block(record, block)
            Py_CLEAR(payload.owner)  # a later payload in the same draft may now be its last user
        self.forget_payloads()
        return 0

    cdef inline int seal(self, Handle handle) except -1:
        if handle.queue.identity.max_row_bytes:
            self.check_row_size(handle)
        if self.payloads.size or self.records.size - self.sealed_size > LARGEST_BODY:
            return self.seal_with_blocks(handle)
        self.begin_sealing(0)
        return 0

    cdef inline int add(self, Handle handle, message) except -1:
        self.describe(message)
        return self.seal(handle)

    cdef void abandon(self, Handle handle) noexcept:
        self.records.size = self.sealed_size
        shmring_abandon(handle.queue, &self.records, 0)
        self.forget_objects()
        self.forget_payloads()

    cdef inline void reset(self) noexcept:
        shmring_buffer_clear(&self.records)
        self.sealed_size = self.pickled = self.oversize = 0
