# Copies of a record's blocks, made before foreign code sees their arrays. That code may write to one, and if
# memory then runs short, the record must go back as it was sent.
# Needs: binding/errors, binding/threads, binding/segment

cdef object may_write = reductions.may_write
cdef uint64_t NOT_NEEDED = UINT64_MAX, NOT_MADE = UINT64_MAX - 1  # in place of a block


cdef int back_up(Segment segment, shmring_buffer *leases, shmring_buffer *backups) except -1:
    """Adds an entry for each lease that has none. Without room for a copy the get goes on, since it may well
    succeed."""
    cdef PyObject *lease
    cdef shmring_lease *source
    cdef uint64_t *backup
    cdef PyThreadState *thread
    while backups.size < leases.size:
        lease = (<PyObject **>leases.data)[backups.size // 8]
        source, backup = &(<Lease>lease).block, <uint64_t *>extend(backups, 8)
        backup[0] = NOT_NEEDED
        if reference_count(lease) == 1:  # no array lies in it
            continue
        thread = release_gil_for(source.size)
        if shmring_claim_mapped(segment.memory, source.size, 0, backup) < 0:
            backup[0] = NOT_MADE
        else:
            shmring_copy(shmring_block_address(segment.memory, backup[0]), source.data, source.size)
        regain_gil(thread)
    return 0


cdef inline void free_backups(Segment segment, shmring_buffer *backups) noexcept:
    cdef size_t at
    for at in range(backups.size // 8):
        if (<uint64_t *>backups.data)[at] < NOT_MADE:
            shmring_free(segment.memory, (<uint64_t *>backups.data)[at])
    shmring_buffer_clear(backups)
