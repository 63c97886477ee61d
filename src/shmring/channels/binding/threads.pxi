# The GIL, and the other threads that it lets run.
# Needs: nothing


cdef inline bint is_worth_releasing_gil(size_t size) noexcept:
    # Getting it back can take a whole switch interval, which a short copy is not worth.
    return size >= 256 << 10


cdef inline PyThreadState *release_gil_for(size_t size) noexcept:
    return PyEval_SaveThread() if is_worth_releasing_gil(size) else NULL


cdef inline void regain_gil(PyThreadState *thread) noexcept:
    if thread:
        PyEval_RestoreThread(thread)


cdef inline bint has_other_threads() noexcept:
    cdef PyThreadState *thread = PyThreadState_Get()
    return thread.prev != NULL or thread.next != NULL
