# Lets numpy allocate large arrays as drafts while a function runs (NEP 49), so that unchanged code needs no
# copy. When such an array dies it lets go of its lease, which a message can then take along.
# Needs: binding/segment, codec/format, codec/drafts

cdef enum:
    # Served arrays are committed at once, and the function may keep them. So together they get this much, or
    # several times the largest message that was built.
    LEAST_BUDGET = 64 << 20
    MESSAGES_IN_BUDGET = 4
    CALLS_ON_TRIAL = 16  # setting the handler adds a sixth to a call, so it stops if it is never of use
    PAGE_ALIGNMENT = 4096

cdef object heap_capsule = <object>PyDataMem_DefaultHandler
cdef PyDataMem_Handler *heap_handler = <PyDataMem_Handler *>PyCapsule_GetPointer(heap_capsule, "mem_handler")
cdef PyDataMemAllocator heap = heap_handler.allocator
cdef dict served = {}  # leases, by address


# numpy may call these four without the GIL, from any thread, and long after the function has returned.

cdef void *serve_malloc(void *scope, size_t size) noexcept nogil:
    cdef void *data = NULL
    if size >= SMALLEST_SERVED:
        with gil:
            data = (<Scope>scope).serve(size)
    return data if data else heap.malloc(heap.ctx, size)


cdef void *serve_calloc(void *scope, size_t count, size_t size) noexcept nogil:
    return heap.calloc(heap.ctx, count, size)  # only the heap's zeros are lazy


cdef void *serve_realloc(void *scope, void *data, size_t size) noexcept nogil:
    cdef size_t old_size = served_size(data)
    if not old_size:
        return heap.realloc(heap.ctx, data, size)
    cdef void *moved = heap.realloc(heap.ctx, NULL, size)
    if moved:
        memcpy(moved, data, min(size, old_size))
        serve_free(scope, data, old_size)
    return moved


cdef void serve_free(void *scope, void *data, size_t size) noexcept nogil:
    if served_size(data):
        with gil:
            end_serving(data)
    else:
        heap.free(heap.ctx, data, size)


cdef inline size_t served_size(void *data) noexcept nogil:
    """0 for the heap's memory, which is seldom aligned to a page."""
    cdef PyObject *lease
    if <uintptr_t>data % PAGE_ALIGNMENT:
        return 0
    with gil:
        lease = PyDict_GetItem(served, <uintptr_t>data)  # this call leaves a pending exception alone
        return (<Lease>lease).block.size if lease else 0


cdef void end_serving(void *data) noexcept:
    cdef PyObject *kind
    cdef PyObject *error
    cdef PyObject *trace
    PyErr_Fetch(&kind, &error, &trace)
    cdef Lease lease = served.pop(<uintptr_t>data)
    lease.segment.served_bytes -= lease.block.size
    lease = None
    PyErr_Restore(kind, error, trace)


cdef void release_scope(object capsule) noexcept:
    Py_XDECREF(<PyObject *>PyCapsule_GetContext(capsule))


@cython.final
@cython.no_gc
@cython.internal
cdef class Scope:
    """One handler for numpy. Its arrays keep it alive, and so do copies of the context that it was set in."""

    cdef PyDataMem_Handler handler
    cdef Segment segment  # None while no function runs
    cdef PyThreadState *thread
    cdef uint32_t participant

    cdef void *serve(self, size_t size) noexcept:
        """Returns NULL if the heap should. It keeps the GIL, as numpy's own malloc does."""
        cdef Segment segment = self.segment
        if segment is None or self.thread != PyThreadState_Get() or self.participant != segment.memory.id:
            return NULL
        cdef size_t budget = max(<size_t>LEAST_BUDGET, MESSAGES_IN_BUDGET * segment.largest_built)
        if size > budget or segment.served_bytes + size > budget or 0 < segment.max_row_bytes < size:
            return NULL
        try:
            lease = lease_draft(segment, size, True)
            served[lease.draft_key] = lease
        except Exception:
            return NULL
        segment.served_bytes += size
        segment.sends_large_arrays = True
        return lease.block.data


cdef new_handler():
    cdef Scope scope = Scope.__new__(Scope)
    memcpy(scope.handler.name, b"queue_allocator", 16)
    scope.handler.version = 1
    scope.handler.allocator = PyDataMemAllocator(
        <void *>scope, serve_malloc, serve_calloc, serve_realloc, serve_free)
    capsule = PyCapsule_New(&scope.handler, "mem_handler", release_scope)
    PyCapsule_SetContext(capsule, <void *>scope)
    Py_INCREF(scope)
    return capsule


# One handler is kept for reuse. A call takes it away, so another thread or a nested call makes its own.
cdef object spare_handler = None


cdef call_in_place(Segment segment, function, argument):
    """Returns `function(argument)`. If the program has given numpy an allocator of its own, that stays."""
    global spare_handler
    if not segment.sends_large_arrays:
        if segment.calls_on_trial == CALLS_ON_TRIAL:
            return function(argument)
        segment.calls_on_trial += 1
    handler, spare_handler = spare_handler or new_handler(), None
    cdef Scope scope = <Scope>PyCapsule_GetContext(handler)
    previous = PyDataMem_SetHandler(handler)
    try:
        if previous is heap_capsule or PyCapsule_GetDestructor(previous) == release_scope:
            scope.segment, scope.thread, scope.participant = segment, PyThreadState_Get(), segment.memory.id
        else:
            PyDataMem_SetHandler(previous)
        return function(argument)
    finally:
        scope.segment, spare_handler = None, handler
        PyDataMem_SetHandler(previous)
