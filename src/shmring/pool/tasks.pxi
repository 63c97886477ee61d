# A task, and a job of many tasks with the bound on its memory. The dispatcher changes their state.

cdef enum:
    # A job holds this much in results that nobody has asked for, and expects as much again.
    MOST_BYTES_HELD = 32 << 20
    BYTES_PER_RESULT = 256  # beside its message
    MOST_UNFINISHED = 1024


cdef class Task:
    """A request, and then its result or its error."""

    cdef public object value
    cdef readonly bint is_done, has_failed, is_cancelled
    cdef object request, stand_in
    cdef object listener  # called by the scheduler's thread
    cdef list sleepers  # the locks of threads that wait for it
    cdef Job job
    cdef uint64_t number, size, position


@cython.final
cdef class Job(Task):
    """The tasks of one `map` or `imap`. It is done when they all are, and has the first error among them."""

    cdef dict results  # by position; each is a Task, made when it is first needed
    cdef bint is_ordered, is_bounded, is_abandoned, is_complete, has_reader
    cdef readonly uint64_t added, finished
    cdef uint64_t taken, unsent, held_bytes, extra_bytes, recent_size
    cdef object gate  # the lock that the feeding thread sleeps on, while it does
    cdef uint64_t least_unfinished

    def __init__(self, bint is_ordered, bint is_bounded, stand_in=None):
        self.results, self.is_ordered, self.is_bounded, self.stand_in = {}, is_ordered, is_bounded, stand_in

    cpdef Task result(self, uint64_t position):
        result = self.results.get(position)
        return self.results.setdefault(position, Task.__new__(Task)) if result is None else result

    def lift_bound(self, bint is_abandoned=False):
        """Lets the job run to its end unread. If it is abandoned, nobody will read it."""
        self.is_bounded = False
        if is_abandoned:
            self.is_abandoned = True
            self.results.clear()
        self.open_gate()

    cdef bint has_room(self, uint64_t divisor) noexcept:
        """The last item must have been copied, since the iterable may reuse it. Few tasks are unfinished
        at first, while nothing is known of their results' size. `divisor` lowers the limit on them."""
        cdef uint64_t most = min(MOST_BYTES_HELD // (self.recent_size + 1), self.finished)
        most = max(min(most, <uint64_t>MOST_UNFINISHED) // divisor, self.least_unfinished)
        if self.unsent or self.added - self.finished >= most:
            return False
        return (not self.is_bounded or self.held_bytes < MOST_BYTES_HELD + self.extra_bytes
                or self.added - self.taken < 2 * self.least_unfinished)

    cdef void open_gate(self, bint force=False) noexcept:
        # Waking a thread costs as much as many tiny tasks, so it sleeps until there is room for a run.
        if self.gate is not None and (force or self.has_room(2)):
            gate, self.gate = self.gate, None
            gate.release()
