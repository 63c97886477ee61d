# What the encoder and the decoder agree on. A value is a tag byte and then, unaligned, what is listed.
# Needs: binding/errors

cdef enum Tag:  # the decoder relies on those up to FLOAT, and then those up to TEXT, coming first
    NONE
    FALSE
    TRUE
    INT32
    INT64
    UINT64
    FLOAT
    BYTES  # length, data
    BYTEARRAY  # length, data
    TEXT  # length, widest code point, data as CPython stores it
    KEY  # a short ASCII string: cache slot (u8), length (u8), data
    TUPLE  # length, values
    LIST  # length, values
    DICT  # length, keys and values in turn
    SCALAR  # type number (u8), data
    ARRAY  # type number (u8), ndim (u8), order (u8), shape, strides if STRIDED, data
    TENSOR  # an ARRAY value, then its dtype's name or None
    INSTANCE  # its class's module and name, then a TUPLE of its items or a DICT of its attributes
    SLOTTED  # its class's module and name, then a DICT of its slots
    MEMBER  # its enum's module and name, then its value
    SET  # length, values
    FROZENSET  # length, values
    ORDERED_DICT  # length, keys and values in turn
    GLOBAL  # its module and its name
    REDUCED  # which parts it has (u8), then the values of those parts
    PICKLE  # a value (the receipt of a loan or None, pickle, arrays)
    RAW  # length, data: a whole message of bytes, which stands for a pickle unless bytes are asked for
    SEEN  # the index of an earlier REMEMBERED value
    REMEMBERED = 128  # added to a tag

cdef enum Part:  # of a reduction, in the order in which they are written. The arguments follow the first.
    HAS_REBUILD = 1  # without it, the first argument is a class whose `__new__` takes the others
    HAS_ITEMS = 2
    HAS_PAIRS = 4
    HAS_STATE = 8
    HAS_SET_STATE = 16

cdef enum Order:
    C_ORDER
    F_ORDER
    STRIDED

cdef enum:
    # Data of this size is in the record's next block instead of the body.
    SMALLEST_BLOCK = 8 << 10
    SMALLEST_SERVED = 64 << 10  # numpy's smaller arrays are not worth making in a block
    LARGEST_BODY = 16 << 10
    LONGEST_KEY = 32

# Lengths below this take one byte; the others take this byte and eight more.
cdef uint8_t LONG_LENGTH = 255

# By type number, as a pickle would restore them: `longlong` comes back as `int64`.
cdef list PLAIN_DTYPES = [None] * (NPY_HALF + 1)
cdef dict SCALAR_TYPE_NUMBERS = {}
cdef str code
for code in "?bBhHiIlLqQefdgFDG":
    PLAIN_DTYPES[np.dtype(code).num] = np.dtype(np.dtype(code).str)
    SCALAR_TYPE_NUMBERS[np.dtype(code).type] = np.dtype(code).num


cdef inline bint has_plain_dtype(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    cdef cnp.dtype dtype = <cnp.dtype>cnp.PyArray_DESCR(array)
    return (
        (number <= cnp.NPY_CLONGDOUBLE or number == NPY_HALF)
        and number >= 0
        and cnp.PyArray_ISNOTSWAPPED(array)
        and not cnp.PyDataType_HASFIELDS(dtype)
        and not PyDataType_METADATA(<void *>dtype)
    )


cdef inline int hold(shmring_buffer *objects, obj) except -1:
    (<PyObject **>extend(objects, sizeof(PyObject *)))[0] = <PyObject *>obj
    Py_INCREF(obj)
    return 0


cdef inline void release_all(shmring_buffer *objects) noexcept:
    cdef size_t at
    for at in range(objects.size // sizeof(PyObject *)):
        Py_XDECREF((<PyObject **>objects.data)[at])
    shmring_buffer_clear(objects)
