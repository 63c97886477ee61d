# Walks a message and writes it. Objects of other kinds are asked for their reductions.
# On meeting what only pickle can send, the walk starts again with a pickle of the whole message, so that
# shared objects stay shared.
# Needs: binding/errors, codec/format, codec/classes, codec/tensors, codec/reducing, codec/pickler,
#     codec/writer

cdef enum:
    DEEPEST = 100  # deeper nesting is left to pickle, which knows the recursion limit
    VERY_LARGE = 4 << 20  # smaller arrays are quicker to copy than to map
    SHORTEST_REMEMBERED = 64  # shorter strings cost less to repeat than to look up

cdef object AsTensor = tensors.AsTensor, UNSET = object(), LARGEST_UINT64 = UINT64_MAX
cdef bint PICKLE_KEEPS_AXIS_ORDER = not pickle.loads(
    pickle.dumps(np.empty((2, 2, 2)).swapaxes(0, 1), 5)).flags.c_contiguous


@cython.no_gc
@cython.internal
cdef class Describer(Writer):
    cdef list loans  # of all the records
    cdef object stand_in  # if set, it may give an object to send in place of a very large array
    cdef bint is_beside_pickle  # the pickler has already chosen to send these arrays and tensors by value
    cdef uint32_t flags
    cdef uint64_t pickled
    # An object with one reference cannot appear twice, unless a reducer digs it out. So the first walk stops
    # before any reducer runs, and a second one remembers everything.
    cdef Py_ssize_t unshared_refcount
    cdef bint wants_second_walk
    cdef list reduced  # pairs of an object and its reduction
    # Whether reading will pass parts of the message to a constructor, `__setstate__` or `__hash__`. In a
    # cycle that code could meet a half-built container, so a message with both is left to pickle.
    cdef bint runs_user_code, has_cycle
    cdef PyObject *path[DEEPEST + 1]  # the objects that are being written, by depth

    def __cinit__(self):
        self.loans, self.reduced = [], []

    @cython.final
    cdef int write_call(self, tuple name, tuple arguments, uint8_t mark, int depth) except -1:
        self.runs_user_code = True
        self.write_tag(REDUCED | mark, 1)[0] = HAS_REBUILD
        self.write_name(GLOBAL, name)
        return self.write_items(arguments, TUPLE, depth)

    @cython.final
    cdef int write_large_int(self, number) except -1:
        if not 0 < number <= LARGEST_UINT64:
            return self.write_call(("builtins", "int"), (hex(number), 16), 0, 0)
        cdef uint64_t natural = number
        return self.write_fixed(UINT64, &natural, 8)

    cdef inline int write_int(self, number) except -1:
        cdef int overflow
        cdef int64_t wide = PyLong_AsLongLongAndOverflow(number, &overflow)
        cdef int32_t narrow = <int32_t>wide
        if overflow:
            return self.write_large_int(number)
        return self.write_fixed(INT32, &narrow, 4) if narrow == wide else self.write_fixed(INT64, &wide, 8)

    cdef inline int write_key(self, PyObject *key, int depth) except -1:
        if (type_of(key) != <PyTypeObject *>str or not PyUnicode_IS_COMPACT(<object>key)
                or PyUnicode_MAX_CHAR_VALUE(<object>key) > 127
                or PyUnicode_GET_LENGTH(<object>key) > LONGEST_KEY):
            self.runs_user_code |= type_of(key) != <PyTypeObject *>str and type_of(key) != <PyTypeObject *>int
            return self.write(key, depth)
        cdef size_t length = PyUnicode_GET_LENGTH(<object>key)
        cdef char *at = self.write_tag(KEY, 2 + length)
        at[0] = <uint8_t>hash(<object>key)
        at[1] = length
        memcpy(at + 2, PyUnicode_DATA(<object>key), length)
        return 0

    @cython.final
    cdef int write_items(self, items, uint8_t tag, int depth) except -1:
        # Looking at a tensor runs Python code, and so may another thread: lengths are checked as we go.
        cdef Py_ssize_t at, length = PySequence_Fast_GET_SIZE(items)
        self.write_length(tag, length)
        for at in range(length):
            if PySequence_Fast_GET_SIZE(items) != length:
                return NEEDS_PICKLE
            if self.write(PySequence_Fast_GET_ITEM(items, at), depth):
                return NEEDS_PICKLE
        return 0

    @cython.final
    cdef int write_dict(self, dict items, uint8_t mark, int depth) except -1:
        cdef Py_ssize_t position = 0, left = len(items)
        cdef PyObject *key
        cdef PyObject *value
        cdef bint shared
        self.write_length(DICT | mark, left)
        while left and PyDict_Next(items, &position, &key, &value):
            shared = reference_count(value) > self.unshared_refcount
            held = <object>value
            if self.write_key(key, depth) or self.write_object(held, shared, depth):
                return NEEDS_PICKLE
            left -= 1
        return NEEDS_PICKLE if left else 0

    @cython.final
    cdef int write_name(self, uint8_t tag, tuple name) except -1:
        self.flags |= SHMRING_RECORD_FALLIBLE
        self.write_tag(tag, 0)
        for text in name:  # never remembered: the reader can only count the object after its name
            if len(text) < SHORTEST_REMEMBERED:
                self.write_key(<PyObject *>text, 0)
            else:
                self.write_object(text, False, 0)
        return 0

    @cython.final
    cdef int write_instance(self, obj, tuple name, uint8_t mark, int depth) except -1:
        if isinstance(obj, tuple):
            self.write_name(INSTANCE | mark, name)
            return self.write_items(obj, TUPLE, depth)
        fields = obj.__dict__
        if (type(fields) is not dict or reference_count(<PyObject *>fields) > 2  # it may come again
                or "__getstate__" in <dict>fields or "__reduce_ex__" in <dict>fields):
            return self.write_reduced(obj, mark, depth)
        self.write_name(INSTANCE | mark, name)
        return self.write_dict(fields, 0, depth)

    @cython.final
    cdef int write_ordered_dict(self, items, uint8_t mark, int depth) except -1:
        cdef list pairs = list(items.items())
        self.runs_user_code = True
        self.write_length(ORDERED_DICT | mark, len(pairs))
        for key, value in pairs:
            if self.write_key(<PyObject *>key, depth) or self.write_object(value, True, depth):
                return NEEDS_PICKLE
        return 0

    @cython.final
    cdef int write_slotted(self, obj, Facts facts, uint8_t mark, int depth) except -1:
        cdef dict fields = {}
        for name in facts.slots:
            value = getattr(obj, name, UNSET)
            if value is not UNSET:
                fields[name] = value
        self.runs_user_code = True
        self.write_name(SLOTTED | mark, facts.name)
        return self.write_dict(fields, 0, depth)

    @cython.final
    cdef int write_tensor(self, tensor, uint8_t mark) except -1:
        memory = TensorMemory.of(tensor)
        if not self.is_beside_pickle and memory.storage.is_shared():
            return NEEDS_PICKLE
        cdef size_t size = cnp.PyArray_NBYTES(memory.layout)
        self.flags |= SHMRING_RECORD_FALLIBLE
        self.write_tag(TENSOR | mark, 0)
        self.write_layout(memory.layout, 0, memory.is_dense)
        if size >= SMALLEST_BLOCK:
            self.add_payload(memory, memory.locate() if memory.is_dense else NULL, size)
        elif size:
            memory.copy_to(extend(&self.records, size), size)
        return self.write_object(memory.dtype_name, False, 0)

    @cython.final
    cdef int write_rare(self, obj, uint8_t mark, int depth) except -1:
        if type(obj) is set or type(obj) is frozenset:
            self.runs_user_code = True
            return self.write_items(list(obj), (SET if type(obj) is set else FROZENSET) | mark, depth + 1)
        if type(obj) is OrderedDict and not obj.__dict__ and not has_reducer(OrderedDict):
            return self.write_ordered_dict(obj, mark, depth + 1)
        if type(obj) is AsTensor:
            self.flags |= SHMRING_RECORD_FALLIBLE
            self.write_tag(TENSOR | mark, 0)
            if not has_plain_dtype(<cnp.ndarray>obj) or self.write_array(<cnp.ndarray>obj, 0, True):
                return NEEDS_PICKLE
            self.write_tag(NONE, 0)
            return 0
        if (type(obj) is tensor_type) if self.is_beside_pickle else is_plain_tensor(obj):
            return self.write_tensor(obj, mark)
        if is_sent_by_name(obj):
            name = cached_global_name(obj)
            return NEEDS_PICKLE if name is None else self.write_name(GLOBAL | mark, name)
        facts = facts_of(type(obj))
        if is_written_natively(type(obj), facts):
            if facts.is_plain:
                return self.write_instance(obj, facts.name, mark, depth + 1)
            if facts.slots is not None:
                return self.write_slotted(obj, facts, mark, depth + 1)
            if facts.is_datetime:
                return self.write_call(facts.name, obj.__reduce_ex__(5)[1], mark, depth + 1)
            value = obj._value_
            if (type(value) is int or type(value) is str) and type(obj)._value2member_map_.get(value) is obj:
                self.write_name(MEMBER | mark, facts.name)
                return self.write_object(value, False, depth + 1)
        if type(obj) is bytearray:
            view = memoryview(obj)  # keeps it from being resized
            self.write_length(BYTEARRAY | mark, len(view))
            return self.write_data(view, PyByteArray_AS_STRING(obj), len(view))
        return self.write_reduced(obj, mark, depth + 1)

    @cython.final
    cdef int write_reduced(self, obj, uint8_t mark, int depth) except -1:
        if self.unshared_refcount:
            self.wants_second_walk = True
            return NEEDS_PICKLE
        reduction = reduction_of(obj)
        if reduction is None:
            return NEEDS_PICKLE
        reduction = checked_parts(obj, reduction)
        self.reduced.append((obj, reduction))
        if type(reduction) is Parts:
            return self.write_parts(<Parts>reduction, mark, depth)
        name = global_name(obj, reduction)
        return NEEDS_PICKLE if name is None else self.write_name(GLOBAL | mark, name)

    @cython.final
    cdef int write_parts(self, Parts parts, uint8_t mark, int depth) except -1:
        cdef uint8_t present = HAS_REBUILD * (parts.rebuild is not new_object)
        present |= HAS_ITEMS * bool(parts.items) | HAS_PAIRS * bool(parts.pairs)
        if parts.state is not None:
            present |= HAS_STATE | HAS_SET_STATE * (parts.set_state is not None)
        self.flags |= SHMRING_RECORD_FALLIBLE
        self.runs_user_code = True
        self.write_tag(REDUCED | mark, 1)[0] = present
        if present & HAS_REBUILD and self.write_object(parts.rebuild, True, depth):
            return NEEDS_PICKLE
        self.write_length(TUPLE, len(parts.arguments))
        for argument in parts.arguments:
            if self.write_argument(argument, depth):
                return NEEDS_PICKLE
        if present & HAS_ITEMS and self.write_items(parts.items, LIST, depth):
            return NEEDS_PICKLE
        if present & HAS_PAIRS:
            self.write_length(LIST, len(parts.pairs))
            for pair in parts.pairs:
                if type(pair) is not tuple or len(<tuple>pair) != 2 or self.write_items(pair, TUPLE, depth):
                    return NEEDS_PICKLE
        if present & HAS_STATE and self.write_object(parts.state, True, depth):
            return NEEDS_PICKLE
        return present & HAS_SET_STATE and self.write_object(parts.set_state, True, depth)

    @cython.final
    cdef int write_argument(self, argument, int depth) except -1:
        if type(argument) is not PickleBuffer:
            return self.write_object(argument, True, depth)
        view = memoryview(argument)
        if not view.contiguous or depth >= DEEPEST:
            return NEEDS_PICKLE
        if view.nbytes < SMALLEST_BLOCK:
            return self.write_object((bytes if view.readonly else bytearray)(argument.raw()), False, depth)
        self.path[depth] = <PyObject *>argument
        return self.write_parts(checked_parts(argument, reductions.reduce_buffer(argument)), 0, depth + 1)

    @cython.final
    cdef int write_stood_in_for(self, cnp.ndarray array, uint8_t mark, int depth) except -1:
        """A pickling hook might fill one array anew each time, so there is no stand-in once one has run."""
        cdef bint is_certain = not self.is_beside_pickle and depth < DEEPEST and not any([
            reductions.may_refill(obj) for obj, _ in self.reduced])
        other = self.stand_in(array) if is_certain else None
        if other is None:
            return self.write_array(array, mark, PICKLE_KEEPS_AXIS_ORDER)
        self.path[depth] = <PyObject *>array
        return self.write_reduced(other, mark, depth + 1)

    cdef inline int write(self, PyObject *obj, int depth) except -1:
        cdef bint shared = reference_count(obj) > self.unshared_refcount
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

    @cython.final
    cdef int write_compound(self, obj, bint shared, int depth) except -1:
        cdef uint8_t mark = 0
        cdef Py_ssize_t position
        cdef int level
        cdef char *at
        if type(obj) is str:
            shared = shared and PyUnicode_GET_LENGTH(obj) >= SHORTEST_REMEMBERED and depth
        elif type(obj) is bytes:
            shared = shared and PyBytes_GET_SIZE(obj) >= SHORTEST_REMEMBERED and depth
        if shared:
            position = self.recall(obj)
            if position >= 0:
                for level in range(depth):
                    self.has_cycle |= self.path[level] == <PyObject *>obj
                self.flags |= SHMRING_RECORD_REPEATS
                return self.write_length(SEEN, position)
            mark = REMEMBERED
        if type(obj) is str:
            return self.write_text(obj, mark)
        if type(obj) is bytes:
            self.write_length(BYTES | mark, PyBytes_GET_SIZE(obj))
            return self.write_data(obj, PyBytes_AS_STRING(obj), PyBytes_GET_SIZE(obj))
        if type(obj) is cnp.ndarray and has_plain_dtype(<cnp.ndarray>obj):
            if not numpy_type_has_reducer(cnp.ndarray) or self.is_beside_pickle:
                if self.stand_in is not None and cnp.PyArray_NBYTES(<cnp.ndarray>obj) >= VERY_LARGE:
                    return self.write_stood_in_for(<cnp.ndarray>obj, mark, depth)
                return self.write_array(<cnp.ndarray>obj, mark, PICKLE_KEEPS_AXIS_ORDER)
        if depth >= DEEPEST:
            return NEEDS_PICKLE
        self.path[depth] = <PyObject *>obj
        if type(obj) is tuple or type(obj) is list:
            return self.write_items(obj, (TUPLE if type(obj) is tuple else LIST) | mark, depth + 1)
        if type(obj) is dict:
            return self.write_dict(<dict>obj, mark, depth + 1)
        number = SCALAR_TYPE_NUMBERS.get(type(obj))
        if number is None:
            return self.write_rare(obj, mark, depth)
        if numpy_type_has_reducer(type(obj)):
            return NEEDS_PICKLE
        cdef long double[2] value
        PyArray_ScalarAsCtype(obj, value)
        at = self.write_tag(SCALAR | mark, 1 + (<cnp.dtype>PLAIN_DTYPES[number]).itemsize)
        at[0] = <uint8_t>number
        memcpy(at + 1, value, (<cnp.dtype>PLAIN_DTYPES[number]).itemsize)
        return 0

    cdef inline int walk(self, message, Py_ssize_t unshared_refcount) except -1:
        self.unshared_refcount = unshared_refcount
        self.flags = self.is_beside_pickle = self.wants_second_walk = self.runs_user_code = self.has_cycle = 0
        return self.write_object(message, True, 0) or (self.has_cycle and self.runs_user_code)

    cdef inline int describe(self, message) except -1:
        extend(&self.records, sizeof(shmring_record))
        if self.walk(message, 1):
            self.describe_again(message)
        self.forget_objects()
        return 0

    cdef inline void start_again(self) noexcept:
        self.forget_objects()
        self.forget_payloads()
        self.records.size = self.sealed_size + sizeof(shmring_record)

    @cython.final
    cdef int describe_again(self, message) except -1:
        try:
            if self.wants_second_walk:
                self.start_again()
                if not self.walk(message, 0):
                    return 0
            self.start_again()
            return self.describe_pickled(message)
        finally:
            del self.reduced[:]

    @cython.final
    cdef int describe_pickled(self, message) except -1:
        self.flags = SHMRING_RECORD_FALLIBLE
        self.pickled += 1
        self.write_tag(PICKLE, 0)
        parts = dump(message, self.reduced, self.loans)
        if parts[0] is not None:  # the block's life will tell the sender when the message has gone
            self.flags |= SHMRING_RECORD_SPILLED
        self.is_beside_pickle, self.unshared_refcount = True, 1
        if self.write_object(parts, False, 0):
            raise RuntimeError("an array in the message changed while it was being sent")
        return 0
