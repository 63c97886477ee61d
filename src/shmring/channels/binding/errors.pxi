# Turns the C core's statuses into exceptions.
# Needs: nothing


cdef int raise_for(int status) except -1:
    cdef shmring_failure failure = shmring_take_failure(status)
    message = os.strerror(-status)
    if failure.cause and failure.bytes:
        message = f"not enough {failure.cause.decode()} for {failure.bytes:,} more bytes ({message})"
    elif failure.cause:
        message = failure.cause.decode()
    if status == -ENOMEM:
        raise MemoryError(message)
    raise OSError(-status, message)


cdef inline int check(int status) except -1:
    return raise_for(status) if status < 0 else status


cdef inline char *extend(shmring_buffer *buffer, size_t size) except NULL:
    cdef char *added = shmring_buffer_extend(buffer, size)
    if not added:
        raise MemoryError(f"not enough memory for {buffer.size + size:,} bytes of message")
    return added
