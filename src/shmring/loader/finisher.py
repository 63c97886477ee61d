"""A slow last step for each batch, such as pinning, kept out of the training loop's way."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from .crews import Task
from .fetch import BATCH
from .scheduler import Schedule


class Finisher:
    """Applies the step on a thread to batches that have arrived early."""

    def __init__(self, finish: Callable[[Any], Any], thread: Executor) -> None:
        self._finish, self.thread = finish, thread
        self._started: dict[Task, Future[Any]] = {}

    def look_ahead(self, schedule: Schedule) -> None:
        for task in schedule.dealt:
            if task.outcome == BATCH and task not in self._started:
                self._started[task] = self.thread.submit(self._finish, task.value)
                task.value = None

    def result(self, task: Task) -> Any:
        return self._started.pop(task).result() if task in self._started else self._finish(task.value)
