# Lets a sender see that a message has gone, even after it has closed the channel.
# Needs: binding/errors, binding/segment


@cython.final
@cython.no_gc
@cython.internal
cdef class Witness:
    cdef shmring_segment *memory
    cdef Segment segment
    cdef object __weakref__

    def __dealloc__(self):
        if self.memory:
            shmring_segment_close(self.memory)

    def peek(self, uint64_t block):
        """The start of a block, or nothing if it is free or nobody has the channel open."""
        cdef char[128] start
        self.segment.drop_unreadable()
        return start[:check(shmring_witness_peek(self.memory, block, start, sizeof(start)))]


cdef witness_of(Segment segment):
    """A channel's loans share one, since it takes a descriptor."""
    cdef Witness witness = None if segment.witness is None else segment.witness()
    if witness is None:
        witness = Witness.__new__(Witness)
        check(shmring_witness_open(&witness.memory, segment.memory))
        witness.segment = segment
        segment.witness = PyWeakref_NewRef(witness, None)
    return witness
