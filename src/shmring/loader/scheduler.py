"""Dealing one epoch's tasks to workers, and taking them back in order. The schedule is torch's, since a
batch's random augmentations depend on which worker makes it, and after which others."""

from collections.abc import Iterable
from time import monotonic

from ..workers import Task, WorkerPool
from .fetch import InlinePool
from .ledger import Ledger
from .messages import BatchTask

Pool = WorkerPool | InlinePool


class TimedOut(RuntimeError):
    pass


def _wait_for_reply(pool: Pool, deadline: float, timeout: float) -> None:
    try:
        has_come = pool.receive(True)
    except BaseException:
        pool.stop()  # a worker has died, or a reply may have been lost on its way
        raise
    if not has_come and timeout and monotonic() > deadline:
        raise TimedOut(f"DataLoader timed out after {timeout} seconds")


def wait_for(pool: Pool, tasks: Iterable[Task], timeout: float) -> None:
    deadline = monotonic() + timeout
    for task in tasks:
        while not task.is_done:
            _wait_for_reply(pool, deadline, timeout)


class Scheduler:
    def __init__(self, pool: Pool, ledger: Ledger) -> None:
        self.pool, self._ledger = pool, ledger
        config = ledger.config
        self._window, self._in_order, self._timeout = config.window, config.in_order, config.timeout
        self.all_dealt = False

    def deal(self, task: BatchTask, worker: int = -1) -> None:
        ledger = self._ledger
        turns = ledger.turns
        if worker < 0:
            worker = turns[0] if self._in_order else self._least_loaded()
            turns = turns[1:] + turns[:1]
        # A signal handler may save at any call, so there is none among these.
        task.worker, ledger.turns = worker, turns
        ledger.dealt += (task,)
        if not task.is_done:
            self.pool.submit(task)

    def _least_loaded(self) -> int:
        loads = [0] * self.pool.size
        for task in self._ledger.dealt:
            loads[task.worker] += 1
        return min(self._ledger.turns, key=loads.__getitem__)

    def fill(self, window: int) -> None:
        ledger, waiting = self._ledger, self._ledger.waiting
        while len(ledger.dealt) < window and not self.all_dealt:
            if ledger.turns and (waiting or ledger.source.draw(waiting)):
                self.deal(waiting[0])
                del waiting[0]
            else:
                self.all_dealt = True

    def collect(self) -> None:
        """Takes in the replies that have come, and notices if every worker's stream has ended."""
        while self.pool.receive(False):
            pass
        ended = {task.worker for task in self._ledger.dealt if task.is_exhausted}
        self.all_dealt |= ended.issuperset(self._ledger.turns)

    def _wait_for_any(self) -> BatchTask:
        deadline = monotonic() + self._timeout
        while True:
            for task in self._ledger.dealt:
                if task.is_done:
                    return task
            _wait_for_reply(self.pool, deadline, self._timeout)

    def take(self) -> BatchTask | None:
        """Takes tasks up to the next that has a batch or an error, and returns that."""
        ledger = self._ledger
        while True:
            if not ledger.dealt:
                self.fill(1)
                if not ledger.dealt:
                    return None
            task = ledger.dealt[0] if self._in_order else self._wait_for_any()
            deadline = self._timeout and monotonic() + self._timeout
            while not task.is_done:
                _wait_for_reply(self.pool, deadline, self._timeout)
            ledger.taken.append(task)
            ledger.dealt.remove(task)
            if is_exhausted := not task.has_batch and task.is_exhausted:
                ledger.turns = tuple(filter(task.worker.__ne__, ledger.turns))
            if self._window:
                self.fill(self._window)
            if not is_exhausted:
                return task
