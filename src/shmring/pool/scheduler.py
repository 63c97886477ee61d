"""A pool's workers, and the thread that looks after them.

All workers take from one queue of requests, so a task waits only while every worker is busy. The thread
replaces workers, calls callbacks, and reads the replies that no caller is waiting for."""

import multiprocessing.util
import os
import signal
import threading
import time
import traceback
import weakref
from collections.abc import Iterable
from multiprocessing.context import BaseContext
from typing import Any

from ..channels import Exchange, Queue, wait
from ..workers import ProcessGroup, WorkerDied
from ._dispatch import Dispatcher, Job
from .serving import Request, Rules, serve

END = object()  # the result after a job's last

_BUSY_PAUSE = 0.002  # seconds between looks at the replies, while callers read them
_LONGEST_PAUSE = 1.0  # a task's child may inherit its worker's sentinel, which then hides the worker's death
_RETRY_PAUSE = 0.25  # after the system has refused a new process
_MOST_FAILED_STARTS = 20  # of one worker in a row, before the pool gives up
_IDLE_EXIT_TIME = 0.2  # seconds for idle workers to exit by themselves, which flushes their output

schedulers: "weakref.WeakSet[Scheduler]" = weakref.WeakSet()


def _disown_all() -> None:
    """A forked child must not read its parent's replies."""
    for scheduler in schedulers:
        scheduler.dispatcher.is_stopped = True
    schedulers.clear()


os.register_at_fork(after_in_child=_disown_all)


class Scheduler:
    """It lives until `close()` and the last task, `terminate()`, or the program's exit."""

    def __init__(self, size: int, context: BaseContext | None, rules: Rules) -> None:
        self.size, self.started = size, 0
        self.rules, self._pid = rules, os.getpid()
        self._requests: Queue[Any] = Queue()
        self._replies: Queue[Any] = Queue()
        self._exchange = Exchange(self._requests, self._replies, size)
        self.dispatcher = Dispatcher(self._exchange, size)
        self.processes = ProcessGroup(context, ignores_signals=False)
        self._failed_starts, self._has_worked = [0] * size, [False] * size
        self._missing: dict[int, float] = {}  # when to try again to start them
        self._next_look = 0.0
        self._has_ended, self._first_to_finish = threading.Event(), threading.Lock()
        self._is_ending = self._is_terminated = False
        self._lock = threading.RLock()  # for starting and ending processes
        self._thread = threading.Thread(target=self._run, name="pool scheduler", daemon=True)
        self._at_exit = multiprocessing.util.Finalize(None, self._end_now, exitpriority=25)
        schedulers.add(self)

    @property
    def is_ours(self) -> bool:
        """False in a process that has inherited it."""
        return self._pid == os.getpid()

    def _start(self, number: int) -> None:
        is_last_try = not self._has_worked[number] or self._failed_starts[number] == _MOST_FAILED_STARTS - 1
        shared = self._requests, self._replies, self.size, self._exchange.board, self.rules
        self.processes.start(number, serve, *shared, number, is_last_try)

    def grow(self, count: int) -> None:
        """Starts workers until there are that many. The thread starts last, so that they fork without it."""
        with self._lock:
            try:
                while self.started < min(count, self.size) and not self._is_ending:
                    self._start(self.started)
                    self.started += 1
            finally:
                if self._thread.ident is None and not self._first_to_finish.locked():
                    self._thread.start()
                self.dispatcher.wake()

    def feed(self, job: Job, requests: Iterable[Request], on_thread: bool) -> bool:
        """Returns False if the pool is closed. An iterable that might wait for its caller needs a thread."""
        dispatcher = self.dispatcher
        feeder = threading.Thread(target=self._feed, args=(job, requests), name="pool feeder", daemon=True)
        try:
            if not dispatcher.begin(job):
                return False
            if on_thread:
                feeder.start()
            else:
                for request in requests:
                    dispatcher.add(job, request)
        finally:
            if feeder.ident is None:
                dispatcher.end(job, END)
        return True

    def _feed(self, job: Job, requests: Iterable[Request]) -> None:
        self.dispatcher.feed(job, requests)
        self.dispatcher.end(job, END)

    def close(self) -> None:
        """The workers exit once all tasks are done. It may be called by the garbage collector."""
        if self.is_ours:
            self.dispatcher.is_closed = True
            self.dispatcher.wake()
            if self._thread.ident is None and (self.dispatcher.is_finished() or self._is_terminated):
                self._finish()

    def terminate(self, number: int = signal.SIGTERM) -> None:
        """Signals the workers. Those that are still there after a few seconds are killed."""
        if self.is_ours:
            with self._lock:
                self._is_terminated = self._is_ending = self.dispatcher.is_halted = True
                if len(self.dispatcher) or number != signal.SIGTERM:
                    self.processes.signal_all(number)
                self.close()

    def join(self) -> None:
        """Waits for the pool to end, unless the pool would in turn be waiting for this thread."""
        for job in list(self.dispatcher.jobs):
            job.lift_bound()
        if (
            self.is_ours
            and self._thread is not threading.current_thread()
            and not self.dispatcher.is_reentered()
        ):
            self._has_ended.wait()  # an interrupted `Thread.join` would count as done for good
            if self._thread.ident is not None:
                self._thread.join()

    def _end_now(self) -> None:
        self.terminate()
        self.join()

    # The rest runs on the thread.

    def _run(self) -> None:
        try:
            while self._take_turn():
                pass
        except BaseException as error:
            self.dispatcher.fail_all(error)
            self.terminate()
        finally:
            self._finish()

    def _take_turn(self) -> bool:
        dispatcher = self.dispatcher
        callers_are_busy, should_listen = dispatcher.tend()
        self._call_listeners()
        is_finished = dispatcher.is_finished()
        if (is_finished or dispatcher.failure is not None) and not self._is_ending:
            self._is_ending = True
            self._requests.shutdown(immediate=True)
        with self._lock:
            self._start_missing()
            sentinels = self.processes.sentinels()
        if self._is_terminated or (is_finished and not sentinels):
            return False
        watched = [dispatcher.alarm, *sentinels, *[self._replies] * should_listen]
        pause = _RETRY_PAUSE if self._missing and not self._is_ending else _LONGEST_PAUSE
        if callers_are_busy and not should_listen:
            pause = _BUSY_PAUSE
        ready = wait(watched, 0 if dispatcher.notices else pause)
        if must_look := time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LONGEST_PAUSE
        for sentinel, number in sentinels.items():
            if sentinel in ready or (must_look and self.processes.has_exited(number)):
                self._replace(number)
        return True

    def _call_listeners(self) -> None:
        """Only those that are due now, since they may make more for ever."""
        notices = self.dispatcher.notices
        for _ in range(len(notices)):
            try:
                notices.popleft()()
            except BaseException:
                traceback.print_exc()

    def _replace(self, number: int) -> None:
        """A dead worker's task fails by a reply of ours, which comes behind any reply of its own."""
        self.processes.await_exit(number)
        with self._lock:
            if self._is_terminated:
                return
            was_ready, code = self._exchange.is_ready(number), self.processes.exit_code(number)
            death = f"a pool's worker {self.processes.describe_exit(number)}"
            self.processes.remove(number)
            if lost := self._exchange.settle(number):
                self._exchange.reply(-lost, [WorkerDied(death)])
            self._has_worked[number] |= was_ready
            self._failed_starts[number] = 0 if was_ready else self._failed_starts[number] + 1
            cannot_start = not self._has_worked[number] and code is not None and code >= 0
            if cannot_start or self._failed_starts[number] >= _MOST_FAILED_STARTS:
                self._exchange.reply(0, [WorkerDied(f"{death}, before it could take a task")])
            else:
                self._missing[number] = 0

    def _start_missing(self) -> None:
        for number, due in list(self._missing.items()):
            if self._is_ending or time.monotonic() < due:
                continue
            try:
                self._start(number)
                del self._missing[number]
            except (OSError, MemoryError):
                self._missing[number] = time.monotonic() + _RETRY_PAUSE
                self._failed_starts[number] += 1
                if self._failed_starts[number] >= _MOST_FAILED_STARTS:
                    raise

    def _finish(self) -> None:
        if not self._first_to_finish.acquire(blocking=False):
            return
        self._at_exit.cancel()
        try:
            self._requests.shutdown(immediate=True)
            with self._lock:
                if self.processes.is_running:
                    self.processes.await_all(_IDLE_EXIT_TIME)
                    self.processes.signal_all(signal.SIGTERM)
                self.processes.stop()
            self.dispatcher.tend()
            if self._is_terminated and self.rules.is_executor:
                self.dispatcher.fail_all(WorkerDied("the pool's workers were terminated"))
            while self.dispatcher.notices:
                self._call_listeners()
        finally:
            self.dispatcher.stop()
            self._replies.shutdown(immediate=True)
            self._requests.close()
            self._replies.close()
            self._has_ended.set()
