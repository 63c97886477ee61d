# Making numpy arrays over memory, and looking at their layout.
# Needs: nothing

cdef enum:
    MOST_DIMENSIONS = 64
    MOST_CHANNELS = 4


cdef inline cnp.ndarray new_array(dtype, int ndim, Py_ssize_t *shape, Py_ssize_t *strides, char *data, base,
                                  bint fortran):
    """Over `data`, which `base` keeps alive; or, if that is NULL, over new memory."""
    cdef int flags = (cnp.NPY_ARRAY_F_CONTIGUOUS if fortran else 0) | (cnp.NPY_ARRAY_WRITEABLE if data else 0)
    Py_INCREF(dtype)
    array = <cnp.ndarray>PyArray_NewFromDescr(<PyTypeObject *>cnp.ndarray, <void *>dtype, ndim, shape,
                                              strides, data, flags, NULL)
    if base is not None:
        cnp.set_array_base(array, base)
    return array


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


cdef int copy_in_c_order(char *target, cnp.ndarray array, size_t size) except -1:
    if <size_t>cnp.PyArray_NBYTES(array) != size:
        raise RuntimeError("an array in the message changed while it was being sent")
    ordered = new_array(array.descr, array.ndim, <Py_ssize_t *>array.shape, NULL, target, None, False)
    cdef int last = array.ndim - 1
    if last < 1 or array.shape[last] > MOST_CHANNELS or size < 8192 or array.strides[last] == array.itemsize:
        return cnp.PyArray_CopyInto(ordered, array)
    # numpy's inner loop would run over the few channels, as of `frame[:, :, ::-1]`.
    for channel in range(array.shape[last]):
        ordered[..., channel] = array[..., channel]
    return 0
