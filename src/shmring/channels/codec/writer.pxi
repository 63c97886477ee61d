# A record's body as it is written: tags, lengths, text and arrays. Large data is only noted.
# Needs: binding/errors, binding/threads, binding/arrays, codec/format

cdef enum:
    NEEDS_PICKLE = 1  # the result of a write that gives up; 0 is success
    FEW_SEEN = 8

cdef struct Payload:
    PyObject *owner  # for a tensor, its TensorMemory
    char *data  # NULL if it is not one run of memory
    size_t size


@cython.no_gc
@cython.internal
cdef class Writer:
    cdef shmring_buffer records  # the sealed ones, then the one being described
    cdef size_t sealed_size
    cdef shmring_buffer payloads
    cdef size_t payload_bytes
    cdef shmring_buffer resize_guards
    cdef shmring_buffer seen  # objects that may come again
    cdef uint32_t *seen_index  # a hash table of their positions plus one, once there are many
    cdef size_t seen_mask

    def __dealloc__(self):
        shmring_buffer_free(&self.resize_guards)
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

    @cython.final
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
        release_all(&self.seen)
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
        if self.resize_guards.size:
            release_all(&self.resize_guards)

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

    cdef inline int add_payload(self, owner, char *data, size_t size) except -1:
        (<Payload *>extend(&self.payloads, sizeof(Payload)))[0] = Payload(<PyObject *>owner, data, size)
        Py_INCREF(owner)
        self.payload_bytes += size
        return 0

    cdef inline int write_data(self, owner, char *data, size_t size) except -1:
        if size >= SMALLEST_BLOCK:
            return self.add_payload(owner, data, size)
        memcpy(extend(&self.records, size), data, size)
        return 0

    @cython.final
    cdef int write_text(self, text, uint8_t mark) except -1:
        if not PyUnicode_IS_COMPACT(text):
            return NEEDS_PICKLE
        cdef uint32_t widest = PyUnicode_MAX_CHAR_VALUE(text)
        cdef size_t length = PyUnicode_GET_LENGTH(text)
        self.write_length(TEXT | mark, length)
        memcpy(extend(&self.records, 4), &widest, 4)
        return self.write_data(text, <char *>PyUnicode_DATA(text), length * PyUnicode_KIND(text))

    cdef inline int write_layout(self, cnp.ndarray array, uint8_t mark, bint is_dense) except -1:
        """A dense array keeps its order of axes, and any other is sent in C order."""
        cdef size_t shape_size = array.ndim * sizeof(Py_ssize_t)
        cdef Order order = C_ORDER
        if is_dense and not cnp.PyArray_IS_C_CONTIGUOUS(array):
            order = F_ORDER if cnp.PyArray_IS_F_CONTIGUOUS(array) else STRIDED
        cdef char *at = self.write_tag(ARRAY | mark, 3 + shape_size)
        at[0] = cnp.PyArray_TYPE(array)
        at[1] = array.ndim
        at[2] = order
        if shape_size:
            memcpy(at + 3, array.shape, shape_size)
        if order == STRIDED:
            memcpy(extend(&self.records, shape_size), array.strides, shape_size)
        return 0

    @cython.final
    cdef int guard_from_resizing(self, cnp.ndarray array) except -1:
        """numpy never moves the data of an array that has a weak reference, even with `refcheck=False`."""
        while isinstance(cnp.get_array_base(array), cnp.ndarray):
            array = cnp.get_array_base(array)
        if cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_OWNDATA):
            hold(&self.resize_guards, PyWeakref_NewRef(array, None))
        return 0

    @cython.final
    cdef int write_array(self, cnp.ndarray array, uint8_t mark, bint keep_axis_order) except -1:
        cdef bint is_contiguous = cnp.PyArray_IS_C_CONTIGUOUS(array) or cnp.PyArray_IS_F_CONTIGUOUS(array)
        cdef size_t size = cnp.PyArray_NBYTES(array)
        if (size >= SMALLEST_BLOCK or not is_contiguous) and has_other_threads():
            self.guard_from_resizing(array)
            if <size_t>cnp.PyArray_NBYTES(array) != size:  # making the guard may have let a thread run
                return NEEDS_PICKLE
        if is_contiguous or (keep_axis_order and is_dense(array)):
            self.write_layout(array, mark, True)
            return self.write_data(array, array.data, size)
        self.write_layout(array, mark, False)
        if size >= SMALLEST_BLOCK:
            return self.add_payload(array, NULL, size)
        return copy_in_c_order(extend(&self.records, size), array, size)
