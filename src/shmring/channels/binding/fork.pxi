# Readies every segment for a fork.
# Needs: binding/errors


# Python forks with the GIL held, so no other thread is changing a lease. A thread that forks without it
# cannot run Python in the child.
cdef void before_fork() noexcept nogil:
    if PyGILState_Check():
        shmring_before_fork()


cdef void after_fork_in_parent() noexcept nogil:
    if PyGILState_Check():
        shmring_after_fork_in_parent()


cdef void after_fork_in_child() noexcept nogil:
    if PyGILState_Check():
        shmring_after_fork_in_child()


def _exit_if_unsafe():
    """No hook can make a fork fail, so the child ends. One that goes straight on to exec never gets here."""
    cdef const char *failure = shmring_fork_failure()
    if failure:
        try:
            os.write(2, b"This forked process ends: it inherited arrays from a queue, and %b.\n" % failure)
        finally:
            os._exit(1)


check(-pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child))
os.register_at_fork(after_in_child=_exit_if_unsafe)
