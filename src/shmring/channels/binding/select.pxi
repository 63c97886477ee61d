# Waiting for any of several channels and descriptors.
# Needs: binding/errors, binding/segment, binding/handle, binding/channel


cdef int select_until(shmring_selection *selection, list channels, double timeout) except -1:
    """`channels` has one item for each watch: a channel that has been entered, or None."""
    cdef int64_t deadline = shmring_deadline_after(timeout)
    cdef int ready = check(shmring_select_now(selection))
    cdef Channel channel
    cdef size_t at
    while True:
        for at in range(selection.count):
            channel = <Channel>channels[at]
            if channel is None:
                continue
            if channel.handle.closed:
                raise channel._closed_error()
            if not channel.handle.memory.id:  # a signal handler has forked
                channel.handle.enter()
            if channel.has_private_input():
                selection.watches[at].revents = ready = 1
            if not ready:
                channel.handle.trim()
        if ready or not timeout or shmring_now() >= deadline:
            return ready
        with nogil:
            ready = shmring_select(selection, deadline)
        check(ready)
        PyErr_CheckSignals()


cdef inline Channel channel_of(obj):
    """A SimpleQueue is read through the connection that it holds."""
    if not isinstance(obj, Channel):
        obj = None if type(obj) is int else getattr(obj, "_channel", None)
    return <Channel>obj if isinstance(obj, Channel) else None


cdef int descriptor_of(obj) except -1:
    if not isinstance(obj, int) and not hasattr(obj, "fileno"):
        raise ValueError(f"cannot wait for {obj!r}: it is no channel or descriptor, and has no fileno()")
    cdef int descriptor = obj if isinstance(obj, int) else obj.fileno()
    if descriptor < 0:
        raise ValueError(f"Invalid file descriptor: {descriptor}")
    return descriptor


def wait(objects, timeout=None):
    """Wait until some of the objects are ready, and return a list of those, in their order.

    They may be queues, connections, process sentinels, sockets, or anything else with a `fileno()`. A channel
    is ready when receiving from it would not block. After `timeout` seconds, the list is empty."""
    cdef double seconds = timeout_of(True, timeout)
    cdef list watched = list(objects), channels = [channel_of(obj) for obj in watched]
    cdef size_t at, entered = 0, count = len(watched)
    cdef shmring_queue **queues = <shmring_queue **>calloc(count + 1, sizeof(void *) + sizeof(pollfd))
    if not queues:
        raise MemoryError
    cdef shmring_selection selection = shmring_selection(count, queues, <pollfd *>(queues + count), False)
    try:
        for at in range(count):
            if channels[at] is None:
                selection.watches[at].fd = descriptor_of(watched[at])
            else:
                queues[at] = (<Channel>channels[at]).enter().inbox
            entered += 1
        select_until(&selection, channels, seconds)
        return [watched[at] for at in range(count) if selection.watches[at].revents]
    finally:
        for at in range(entered):
            if queues[at]:
                (<Channel>channels[at]).handle.leave()
        free(queues)
