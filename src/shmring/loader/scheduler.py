"""Dealing one epoch's tasks to workers, and taking them back in order. The schedule is torch's, since a
batch's random augmentations depend on which worker makes it, and after which others."""

from collections import deque
from collections.abc import Iterator
from time import monotonic

from .crews import Crew, Task
from .fetch import EXHAUSTED


class TimedOut(RuntimeError):
    pass


class Schedule:
    def __init__(
        self,
        crew: Crew,
        tasks: Iterator[Task],
        window: int,
        in_order: bool,
        timeout: float,
        first_worker: int,
    ) -> None:
        self.crew, self.window = crew, window
        self.dealt: deque[Task] = deque()
        self.all_dealt = False
        self._tasks, self._in_order, self._timeout = tasks, in_order, timeout
        self._turns = deque(range(crew.size))  # the workers that have more to give
        self._turns.rotate(-first_worker)
        self._loads = [0] * crew.size

    def fill(self, window: int) -> None:
        while len(self.dealt) < window and not self.all_dealt:
            try:
                task = next(self._tasks, None)
            except Exception as error:  # the sampler's: it takes the place of the batch
                task = Task(None).fail(error)
            if task is None:
                self.all_dealt = True
                return
            task.worker = self._turns[0] if self._in_order else min(self._turns, key=self._loads.__getitem__)
            self._turns.rotate(-1)
            self._loads[task.worker] += 1
            if task.outcome is None:
                self.crew.submit(task)
            self.dealt.append(task)

    def _retire(self, worker: int) -> None:
        if worker in self._turns:
            self._turns.remove(worker)
            self.all_dealt = not self._turns

    def collect(self) -> None:
        """Takes in all the replies that have come, without waiting."""
        while self.crew.receive(False):
            pass
        for task in self.dealt:
            if task.outcome == EXHAUSTED:
                self._retire(task.worker)

    def _wait(self) -> Task:
        deadline = self._timeout and monotonic() + self._timeout
        while True:
            for task in self.dealt:
                if task.outcome is not None:
                    self.dealt.remove(task)
                    return task
                if self._in_order:
                    break
            if not self.crew.receive(True) and deadline and monotonic() > deadline:
                raise TimedOut(f"DataLoader timed out after {self._timeout} seconds")

    def next_task(self) -> Task | None:
        """The next that has a batch or a failure."""
        while True:
            if not self.dealt:
                self.fill(1)
                if not self.dealt:
                    return None
            task = self._wait()
            self._loads[task.worker] -= 1
            if task.outcome == EXHAUSTED:
                self._retire(task.worker)
            self.fill(self.window)
            if task.outcome != EXHAUSTED:
                return task
