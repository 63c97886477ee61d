# Reads a CPU tensor's memory. Holding a tensor does not hold that memory: another thread can move it with
# `share_memory_()`, or with `resize_()`, which runs without the GIL.
# Needs: binding/threads, binding/arrays, codec/classes

cdef enum:
    MOST_TENSOR_DIMENSIONS = 32  # numpy 1 allows no more
    MOST_MOVES = 8

cdef object carrier_of = tensors.carrier_of, is_torchs_reducer = tensors.is_torchs_reducer
cdef object tensor_type = None, strided_layout = None, approved_reducer = None


cdef bint knows_torch() except -1:
    """Whether the program has imported it."""
    global tensor_type, strided_layout
    if tensor_type is None:
        torch = modules.get("torch")
        if torch is not None and hasattr(torch, "strided") and hasattr(torch, "Tensor"):
            strided_layout, tensor_type = torch.strided, torch.Tensor
    return tensor_type is not None


cdef bint is_plain_tensor(obj) except -1:
    """Whether its dtype, layout and values are all there is to it."""
    global approved_reducer
    if not knows_torch() or type(obj) is not tensor_type:
        return False
    reducer = multiprocessing_reducers().get(tensor_type)
    if reducer is not approved_reducer:
        if not is_torchs_reducer(reducer):
            return False
        approved_reducer = reducer
    if not obj.is_cpu or obj.layout is not strided_layout or obj.requires_grad or obj.__dict__:
        return False
    if obj.is_quantized or obj.is_nested or obj.is_conj() or obj.is_neg():
        return False
    return obj.ndim <= MOST_TENSOR_DIMENSIONS and (obj.data_ptr() or not obj.numel())


@cython.final
@cython.no_gc
@cython.internal
cdef class TensorMemory:
    """Where a plain tensor's values lie in its storage. `Tensor.numpy()` would make it unresizable."""

    cdef object storage, dtype_name
    cdef cnp.ndarray layout  # its data pointer is never read through
    cdef size_t offset, span  # in bytes
    cdef bint is_dense

    @staticmethod
    cdef TensorMemory of(tensor):
        cdef Py_ssize_t[MOST_TENSOR_DIMENSIONS] lengths, steps
        cdef TensorMemory self = TensorMemory.__new__(TensorMemory)
        cdef int axis, ndim = 0
        self.storage = tensor.untyped_storage()
        dtype, self.dtype_name = carrier_of(tensor.dtype)
        cdef size_t itemsize = (<cnp.dtype?>dtype).itemsize
        shape, strides = tensor.shape, tensor.stride()
        ndim = min(len(shape), len(strides), MOST_TENSOR_DIMENSIONS)
        self.offset, self.span = <size_t>tensor.storage_offset() * itemsize, itemsize
        for axis in range(ndim):
            lengths[axis] = shape[axis]
            steps[axis] = <Py_ssize_t>strides[axis] * itemsize
            self.span += (lengths[axis] - 1) * steps[axis]
        self.layout = new_array(dtype, ndim, lengths, steps, <char *><PyObject *>self, None, False)
        self.is_dense = is_dense(self.layout)
        return self

    cdef char *locate(self) except NULL:
        cdef size_t address = self.storage.data_ptr()
        if not address or self.offset + self.span > <size_t>self.storage.nbytes():
            raise ValueError("cannot send a tensor whose storage has been freed or shrunk")
        return <char *>address + self.offset

    cdef cnp.ndarray view_at(self, char *start):
        return new_array(self.layout.descr, self.layout.ndim, <Py_ssize_t *>self.layout.shape,
                         <Py_ssize_t *>self.layout.strides, start, None, False)

    cdef int copy_to(self, char *target, size_t size) except -1:
        """Writes the values as they lie if they are dense, and otherwise in C order."""
        cdef char *start
        cdef bint is_exposed = has_other_threads() and (
            is_worth_releasing_gil(size) or not self.is_dense or self.storage.resizable())
        for _ in range(MOST_MOVES):
            start = self.locate()
            if not is_exposed:
                return self.copy_directly(target, start, size)
            if self.copy_guarded(target, start, size) and self.locate() == start:
                return 0
        raise RuntimeError("a tensor's storage kept moving while it was being sent")

    cdef int copy_directly(self, char *target, char *start, size_t size) except -1:
        if not self.is_dense:
            return copy_in_c_order(target, self.view_at(start), size)
        cdef PyThreadState *thread = release_gil_for(size)
        shmring_copy(target, start, size)
        regain_gil(thread)
        return 0

    cdef bint copy_guarded(self, char *target, char *start, size_t size) except -1:
        """Returns False if the memory went away."""
        cdef cnp.ndarray scratch
        if self.is_dense:
            return gather_guarded(target, <const char **>&start, 1, size)
        if self.span < 8 * size + (64 << 10):  # copying the gaps too is quicker than skipping them
            scratch = np.empty(self.span, np.uint8)
            if not gather_guarded(scratch.data, <const char **>&start, 1, self.span):
                return False
            copy_in_c_order(target, self.view_at(scratch.data), size)
            return True
        layout = <object>self.layout
        scratch = tensors.run_addresses(<size_t>start, layout.shape, layout.strides, layout.itemsize)
        return gather_guarded(target, <const char **>scratch.data, len(scratch), size // len(scratch))


cdef bint gather_guarded(char *target, const char **runs, size_t count, size_t size) noexcept:
    cdef PyThreadState *thread = release_gil_for(count * size)
    cdef int status = shmring_guarded_gather(target, runs, count, size)
    regain_gil(thread)
    return status == 0
