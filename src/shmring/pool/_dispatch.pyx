# cython: binding=False, auto_pickle=False, autotestdict=False
"""Tasks on their way to the workers, and their results on the way back.

A thread that waits for a result reads the replies itself, which spares it a hand-over from another thread.
One thread reads at a time, and the others sleep until their task is done or it is their turn. The
scheduler's thread reads when nobody else does.

There is no lock. Compiled code keeps the GIL, and no signal handler runs in it, except where it pickles,
unpickles or frees a user's object. So Ctrl-C cannot leave a task half-way between two states."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from posix cimport unistd

import os
from _thread import allocate_lock
from collections import deque
from threading import main_thread
from time import monotonic

include "tasks.pxi"

cdef enum:
    # Beyond two tasks for each worker, this much is sent ahead. The rest waits here, and is not yet copied.
    MOST_TASKS_AHEAD = 4096
    MOST_BYTES_AHEAD = 32 << 20
    LONGEST_LOCK_WAIT = 3600  # seconds


cdef inline bint has_passed(double deadline) except -1:
    return deadline != INFINITY and monotonic() > deadline


@cython.final
cdef class Dispatcher:
    cdef object exchange, send, receive, await_reply
    cdef long main_thread  # only there do signal handlers run
    cdef uint64_t least_ahead, bytes_ahead
    cdef dict sent  # by number
    cdef object backlog
    cdef Task sending
    cdef long sender, reader  # the threads that are at it, or 0
    cdef readonly set jobs  # those that may get more tasks
    cdef dict sleepers  # their locks, in order
    cdef public bint is_closed  # it takes no new task
    cdef public bint is_halted  # it sends no request either
    cdef public bint is_stopped  # it reads no reply either
    cdef readonly object failure  # of every task from now on

    # For the scheduler's thread.
    cdef readonly object notices  # listeners to call
    cdef readonly int alarm  # an eventfd that wakes it
    cdef bint is_alarmed, is_listening, wants_alarm, callers_have_read
    cdef uint64_t watched  # unfinished tasks that have a listener

    def __cinit__(self):
        self.alarm = -1

    def __init__(self, exchange, uint64_t workers):
        self.exchange, self.send, self.receive = exchange, exchange.send, exchange.receive
        self.await_reply, self.least_ahead = exchange.await_reply, 2 * workers
        self.main_thread = <long><unsigned long>main_thread().ident
        self.sent, self.sleepers, self.backlog, self.notices = {}, {}, deque(), deque()
        self.jobs = set()
        self.alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def __dealloc__(self):
        if self.alarm >= 0:
            unistd.close(self.alarm)

    def __len__(self):
        """The number of unfinished tasks."""
        return len(self.sent) + len(self.backlog)

    def is_finished(self):
        """Whether it is closed, and has nothing left to do."""
        return self.is_closed and not (self.jobs or self.sent or self.backlog or self.notices)

    def is_reentered(self):
        """Whether this is a signal handler or a finalizer, on a thread that is half-way through a message."""
        return PyThread_get_thread_ident() in (self.reader, self.sender)

    # Finishing.

    cdef int complete(self, Task task, value, bint has_failed, uint64_t size) except -1:
        if task.is_done:
            return 0
        task.value, task.has_failed, task.is_done, task.request = value, has_failed, True, None
        if task.listener is not None:
            self.notices.append(task.listener)
            task.listener = None
            self.watched -= 1
            self.wake()
        if task.sleepers is not None:
            for lock in task.sleepers:
                self.wake_sleeper(lock)
        return 0 if task.job is None else self.add_result(task.job, task, size + BYTES_PER_RESULT)

    cdef int add_result(self, Job job, Task task, uint64_t size) except -1:
        cdef Task result
        job.finished += 1
        job.recent_size = max(size, job.recent_size - job.recent_size // 16)
        if task.has_failed and not job.has_failed:
            job.value, job.has_failed = task.value, True
        if not job.is_abandoned:
            job.held_bytes += size
            result = job.result(task.position if job.is_ordered else job.finished - 1)
            result.size = size
            self.complete(result, task.value, task.has_failed, 0)
        job.open_gate()
        return self.complete_job(job)

    cdef int complete_job(self, Job job) except -1:
        if job.is_complete and job.finished == job.added:
            job.stand_in = None
            self.complete(job, job.value, job.has_failed, 0)
        return 0

    cdef int nudge_reader(self) except -1:
        """Sends an empty reply, since the reading thread's task may have been finished without one."""
        if self.reader and not self.is_stopped:
            self.exchange.reply(0, [None])
        return 0

    def finish(self, Task task not None, value=None, bint has_failed=False):
        if not task.is_done:
            self.complete(task, value, has_failed, 0)
            self.nudge_reader()

    def fail_all(self, error):
        """Fails every unfinished task, and every later one."""
        if self.failure is None:
            self.failure = error
        for task in [*self.sent.values(), *self.backlog]:
            self.complete(task, error, True, 0)
        self.sent.clear()
        self.wake()  # it clears the backlog away
        self.nudge_reader()

    def cancel(self, Task task not None):
        """Returns whether it was in time. The task is then done."""
        if task.is_done or task is self.sending or self.is_stopped:
            return False
        if task.number and not self.exchange.withdraw(task.number):
            return False
        task.is_cancelled = True
        self.finish(task, None, True)
        return True

    def has_started(self, Task task not None):
        return task.number != 0 and self.exchange.has_been_taken(task.number)

    def unfinished(self):
        return [task for task in [*self.sent.values(), *self.backlog] if not (<Task>task).is_done]

    # Sending.

    cdef inline bint has_room(self) noexcept:
        cdef uint64_t count = len(self.sent)
        return count < self.least_ahead or (count < MOST_TASKS_AHEAD and self.bytes_ahead < MOST_BYTES_AHEAD)

    cdef int try_to_send(self, Task task) except -1:
        """The task is listed first, since another thread could read its reply as soon as it is sent."""
        task.number = self.exchange.last_number + 1
        self.sent[task.number] = task
        try:
            self.send(task.request, task.stand_in)
        except BaseException:
            self.sent.pop(task.number, None)
            task.number = 0
            raise
        if task.number in self.sent:
            task.size = self.exchange.last_size
            self.bytes_ahead += task.size
        return 0

    cdef send_one(self, Task task):
        """Returns None or an error that is the caller's own. An error in pickling may be a signal handler's,
        and then a second attempt ends in another way."""
        first_error = None
        while self.failure is None and not self.is_halted:
            try:
                self.try_to_send(task)
                return first_error
            except Exception as error:
                if first_error is None and self.sender == self.main_thread:
                    first_error = error
                elif not self.is_halted:
                    self.finish(task, error, True)
                    return None if type(error) is type(first_error) else first_error
        if self.failure is not None:
            self.finish(task, self.failure, True)

    cdef int send_backlog(self, double deadline=INFINITY) except -1:
        cdef Task task
        while self.backlog and self.has_room() and not self.sender and not self.is_halted:
            task = self.sending = self.backlog[0]
            self.sender = PyThread_get_thread_ident()
            try:
                interruption = None if task.is_done else self.send_one(task)
                if task.number or task.is_done:
                    self.backlog.popleft()
            except BaseException:
                self.wake()
                raise
            finally:
                self.sending, self.sender = None, 0
            if task.job is not None:
                task.job.unsent -= 1
                task.job.open_gate()
            task.request = None
            if interruption is not None or has_passed(deadline):
                self.wake()  # the scheduler's thread sends the rest
                if interruption is not None:
                    raise interruption
                break
        return 0

    cdef int enqueue(self, Task task) except -1:
        self.backlog.append(task)
        if not self.has_room() and not self.reader:
            self.callers_have_read = True
            self.read(0, INFINITY)
            self.leave_turn()
        return self.send_backlog()

    def submit(self, request, stand_in=None):
        """Returns None if it is closed."""
        cdef Task task = Task.__new__(Task)
        task.request, task.stand_in = request, stand_in
        if self.is_closed or self.is_stopped:
            return None
        self.enqueue(task)
        return task

    def begin(self, Job job not None):
        """Returns False if it is closed. Otherwise it stays open for the job's tasks, until `end`."""
        if self.is_closed or self.is_stopped:
            return False
        self.jobs.add(job)
        return True

    cpdef add(self, Job job, request):
        """A request that is an exception fails with it."""
        cdef Task task = Task.__new__(Task)
        task.request, task.stand_in, task.job, task.position = request, job.stand_in, job, job.added
        job.added += 1
        if isinstance(request, BaseException):
            self.finish(task, request, True)
        else:
            job.unsent += 1
            self.enqueue(task)

    def feed(self, Job job not None, requests):
        """For a thread of the job's own. It stops early if the dispatcher does."""
        try:
            for request in requests:
                self.add(job, request)
                if not self.wait_for_room(job):
                    break
                if self.failure is not None:
                    self.add(job, request)  # it fails, which tells the reader that the rest is missing
                    break
        except BaseException as error:
            self.add(job, error)

    cdef bint wait_for_room(self, Job job) except -1:
        job.least_unfinished = self.least_ahead + 1
        while not self.is_stopped and not job.has_room(1):
            gate = allocate_lock()
            gate.acquire()
            if not self.is_stopped and not job.has_room(1):
                job.gate = gate
                # A program may wait for the input to be used up before it reads, so the bound slowly gives.
                if not gate.acquire(True, 1 if job.is_bounded and not job.has_reader else -1):
                    job.gate = None
                    if job.held_bytes >= MOST_BYTES_HELD + job.extra_bytes:
                        job.extra_bytes += MOST_BYTES_HELD
        return not self.is_stopped

    def end(self, Job job not None, marker):
        """No task follows. The marker is the result after the last."""
        self.jobs.discard(job)
        if self.is_closed:
            self.wake()
        if self.is_stopped or job.is_complete:
            return
        job.is_complete = True
        self.complete(job.result(job.added), marker, False, 0)
        self.complete_job(job)
        self.nudge_reader()

    # Reading.

    cdef int read_one(self) except -1:
        label, body, is_unreadable, interruption = self.receive(self.reader == self.main_thread)
        cdef int64_t number = label
        cdef Task task = self.sent.pop(abs(number), None)
        if is_unreadable and not isinstance(body, Exception):
            body, interruption = RuntimeError(f"{body!r} came while the result was being unpickled"), body
        if task is not None:
            self.bytes_ahead -= task.size
            self.complete(task, body, number < 0 or is_unreadable, self.exchange.reply_size)
            task.stand_in = None
        elif not number and body is not None:
            self.fail_all(body)
        if interruption is not None and self.reader == self.main_thread:
            raise interruption
        return 0

    cdef Py_ssize_t read(self, double timeout, double deadline) except -1:
        """Takes one turn at reading, and returns the number of replies. It waits a little for the first."""
        cdef Py_ssize_t count = 0
        self.reader = PyThread_get_thread_ident()
        try:
            if not self.is_stopped:
                count = self.await_reply(timeout)
            for _ in range(count):
                self.read_one()
                if self.is_stopped or has_passed(deadline):
                    break
        except Exception:
            if not self.is_stopped:  # in which case the queue has been closed
                raise
        finally:
            self.reader = 0
        self.send_backlog(deadline)
        return count

    cdef int leave_turn(self) except -1:
        if self.reader:
            return 0
        if self.sleepers:
            self.wake_sleeper(next(iter(self.sleepers), None))
        if self.wants_alarm or (self.watched and not self.is_listening):
            self.wake()
        return 0

    cdef int wake_sleeper(self, lock) except -1:
        if self.sleepers.pop(lock, None) is not None:
            lock.release()
        return 0

    cdef int sleep(self, Task task, double seconds) except -1:
        lock = allocate_lock()
        lock.acquire()
        if task.sleepers is None:
            task.sleepers = []
        if task.is_done or not self.reader:  # allocating may have run the collector, and so other threads
            return 0
        task.sleepers.append(lock)
        self.sleepers[lock] = True
        try:
            lock.acquire(True, min(seconds, <double>LONGEST_LOCK_WAIT))
        finally:
            task.sleepers.remove(lock)
            self.sleepers.pop(lock, None)
        return 0

    cpdef bint wait(self, Task task, timeout=None) except -1:
        """Returns whether the task is done. Once the dispatcher has stopped, it does not wait."""
        if task.is_done:
            return True
        cdef double left = INFINITY if timeout is None else timeout
        cdef double deadline = INFINITY if timeout is None else monotonic() + left
        if self.is_reentered() and left > 0:
            raise RuntimeError("cannot wait for a pool while the same thread pickles or unpickles for it")
        try:
            while not task.is_done and not self.is_stopped:
                if self.reader:
                    self.sleep(task, max(left, 0))
                else:
                    self.callers_have_read = True
                    if not self.read(left, deadline):
                        self.leave_turn()
                PyErr_CheckSignals()  # with no turn held, so that a handler may use the pool
                left = INFINITY if timeout is None else deadline - monotonic()
                if not left > 0:
                    break
        finally:
            self.leave_turn()
        return task.is_done

    def next_result(self, Job job not None, timeout):
        """Removes and returns a job's next result, or None if it is not done. The end's marker stays."""
        cdef Task result
        job.has_reader, job.extra_bytes = True, 0
        while True:
            position = job.taken
            result = job.result(position)
            if not result.is_done and not self.wait(result, timeout):
                return None
            if job.is_complete and position == job.added:
                return result
            if position == job.taken:  # no other thread has taken it meanwhile
                del job.results[position]
                job.taken += 1
                job.held_bytes -= result.size
                job.open_gate()
                return result

    # The scheduler's thread.

    cpdef int wake(self) except -1:
        cdef uint64_t one = 1
        if not self.is_alarmed and self.alarm >= 0:
            self.is_alarmed = unistd.write(self.alarm, &one, 8) == 8
        return 0

    def watch(self, Task task not None, listener):
        """Has the scheduler's thread call a task's first listener when it is done. False if it is done."""
        if task.is_done:
            return False
        if task.listener is None:
            task.listener = listener
            self.watched += 1
            if not self.is_listening:
                self.wake()
        return True

    def tend(self):
        """Reads the replies if no caller does. Returns whether callers have lately, and whether to wake at
        the next reply. While they read, waking for each would only compete with them."""
        cdef uint64_t count
        cdef bint callers_are_busy = self.callers_have_read
        self.is_alarmed = self.is_listening = True  # this thread needs no waking now
        self.callers_have_read = self.wants_alarm = False
        try:
            if not self.reader:
                self.read(0, INFINITY)
        finally:
            self.leave_turn()
            unistd.read(self.alarm, &count, 8)
            self.is_alarmed = False
        self.is_listening = not self.reader and (self.watched != 0 or not callers_are_busy)
        self.wants_alarm = self.reader != 0 and not callers_are_busy
        return callers_are_busy, self.is_listening

    def stop(self):
        """Unfinished tasks stay so, and all who wait are woken, but for the one who reads."""
        self.is_stopped = self.is_halted = True
        self.sent.clear()
        for lock in list(self.sleepers):
            self.wake_sleeper(lock)
        for job in self.jobs:
            (<Job>job).open_gate(True)
        if self.sending is None:
            self.backlog.clear()
        unistd.close(self.alarm)
        self.alarm = -1
