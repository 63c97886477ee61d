"""A pool's workers, and the thread that looks after them.

All workers take from one queue of requests, so a task waits only while every worker is busy. The thread
replaces workers, calls callbacks, and reads the replies that no caller is waiting for."""

import multiprocessing.util
import os
import signal
import threading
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
_MOST_KILLED_STARTS = 20  # of one worker in a row, before the pool gives up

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
        self.size, self.started, self.is_closed = size, 0, False
        self.rules, self._pid = rules, os.getpid()
        self._requests: Queue[Any] = Queue()
        self._replies: Queue[Any] = Queue()
        self._exchange = Exchange(self._requests, self._replies, size)
        self.dispatcher = Dispatcher(self._exchange, self._replies.qsize, size)
        self.processes = ProcessGroup(context, ignores_sigterm=False)
        self._killed_starts = [0] * size
        self._feeding: set[Job] = set()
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
        arguments = self._requests, self._replies, self.size, self._exchange.board, number, self.rules
        self.processes.start(number, serve, *arguments)

    def grow(self, count: int) -> None:
        """Starts workers until there are that many. The thread starts last, so that they fork without it."""
        with self._lock:
            try:
                while self.started < min(count, self.size) and not self._is_ending:
                    self._start(self.started)
                    self.started += 1
            finally:
                self._start_thread()

    def _start_thread(self) -> None:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        self.dispatcher.wake()

    def feed(self, job: Job, requests: Iterable[Request]) -> None:
        """Takes the requests on a thread, since the iterable may wait for what its caller does next."""
        self._feeding.add(job)
        threading.Thread(target=self._feed, args=(job, requests), name="pool feeder", daemon=True).start()

    def _feed(self, job: Job, requests: Iterable[Request]) -> None:
        if self.dispatcher.feed(job, requests):
            self.dispatcher.end(job, END)
        self._feeding.discard(job)
        self.dispatcher.wake()

    def close(self) -> None:
        """The workers exit once all tasks are done. It may be called by the garbage collector."""
        if self.is_ours:
            self.is_closed = True
            self.dispatcher.wake()
            if self._thread.ident is None:
                self._finish()

    def terminate(self, number: int = signal.SIGTERM) -> None:
        """Signals the workers. Those that are still there after a few seconds are killed."""
        if self.is_ours:
            with self._lock:
                self._is_terminated = self._is_ending = True
                self.processes.signal_all(number)
                self.close()

    def join(self) -> None:
        for job in list(self._feeding):
            job.lift_bound()
        if self.is_ours and self._thread.ident not in (None, threading.get_ident()):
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
        is_finished = self.is_closed and not (self._feeding or len(dispatcher) or dispatcher.notices)
        if (is_finished or dispatcher.failure is not None) and not self._is_ending:
            self._is_ending = True
            self._requests.shutdown(immediate=True)
        with self._lock:
            sentinels = self.processes.sentinels()
        if self._is_terminated or (is_finished and not sentinels):
            return False
        watched = [dispatcher.alarm, *sentinels, *[self._replies] * should_listen]
        pause = _BUSY_PAUSE if callers_are_busy and not should_listen else _LONGEST_PAUSE
        ready = wait(watched, pause)
        for sentinel, number in sentinels.items():
            if sentinel in ready or (
                not ready and pause == _LONGEST_PAUSE and self.processes.has_exited(number)
            ):
                self._replace(number)
        return True

    def _call_listeners(self) -> None:
        notices = self.dispatcher.notices
        while notices:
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
            self._killed_starts[number] = 0 if was_ready else self._killed_starts[number] + 1
            if self._killed_starts[number] >= (1 if code is not None and code >= 0 else _MOST_KILLED_STARTS):
                self._exchange.reply(0, [WorkerDied(f"{death}, before it could take a task")])
            elif not self._is_ending:
                self._start(number)

    def _finish(self) -> None:
        self._at_exit.cancel()
        if self.dispatcher.is_stopped:
            return
        try:
            self._requests.shutdown(immediate=True)
            with self._lock:
                self.processes.stop()
            self.dispatcher.tend()
            if self._is_terminated and self.rules.is_executor:
                self.dispatcher.fail_all(WorkerDied("the pool's workers were terminated"))
            self._call_listeners()
        finally:
            self.dispatcher.stop()
            self._replies.shutdown(immediate=True)
            self._requests.close()
            self._replies.close()
