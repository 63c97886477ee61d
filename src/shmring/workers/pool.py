"""Workers that answer requests. Each has a queue of requests, and all share one queue of replies."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from math import inf
from multiprocessing.context import BaseContext
from queue import Empty
from time import monotonic
from typing import Any

from ..channels import Queue, is_shortage, skip
from .errors import WorkerDied, unpack
from .processes import CHECK_INTERVAL, ProcessGroup
from .serving import Allocator, Handler, serve


class Task:
    """One request to one worker. Once it is done, it holds the reply or an error."""

    __slots__ = "error", "is_done", "reply", "request", "worker"

    def __init__(self, request: Any, worker: int = 0) -> None:
        self.request, self.worker = request, worker
        self.is_done = False
        self.reply: Any = None
        self.error: BaseException | None = None

    def finish(self, reply: Any) -> None:
        self.reply, self.is_done = reply, True

    def fail(self, error: BaseException) -> None:
        self.error, self.is_done = error, True


def _ask_to_stop(requests: dict[int, Queue[Any]]) -> None:
    for queue in requests.values():
        queue.shutdown(immediate=True)


def _clean_up(requests: dict[int, Queue[Any]], replies: Queue[Any]) -> None:
    for queue in requests.values():
        queue.close()
    with replies:
        replies.shutdown(immediate=True)  # or a kept reply would keep the unread ones in memory


class WorkerPool:
    """Owns `size` processes and their queues, until `stop()` or garbage collection.

    Each worker calls `make_handler` with its number, and answers its requests in order. `describe` says, for
    an error message, what some unfinished tasks were. `first_tasks` has one task for each worker, which it
    can work on while the others start."""

    def __init__(
        self,
        name: str,
        size: int,
        make_handler: Callable[[int, Allocator], Handler],
        context: BaseContext | None = None,
        describe: Callable[[list[Task]], str] = lambda tasks: "",
        first_tasks: Sequence[Task] = (),
    ) -> None:
        self.size = size
        self._name, self._make_handler, self._describe = name, make_handler, describe
        self._requests: dict[int, Queue[Any]] = {}
        self._replies: Queue[Any] = Queue()
        self._in_flight: dict[int, Task] = {}
        self._ids = count(1)
        self._next_check = 0.0
        self._processes = ProcessGroup(
            context,
            partial(_ask_to_stop, self._requests),
            partial(_clean_up, self._requests, self._replies),
        )
        try:
            for worker in range(size):
                self._start(worker)
                if first_tasks:
                    self.submit(first_tasks[worker])
        except BaseException:
            self.stop()
            raise

    def _start(self, worker: int) -> None:
        requests = self._requests[worker] = Queue()
        name = f"{self._name} {worker}"
        self._processes.start(worker, serve, name, worker, self._make_handler, requests, self._replies)

    @property
    def is_running(self) -> bool:
        """False once stopped, and in any process but the one that made it."""
        return self._processes.is_running

    def submit(self, task: Task) -> None:
        task_id = next(self._ids)
        try:
            self._requests[task.worker].put_many((task_id, task.request))
        except Exception as error:
            task.fail(error)
        else:
            self._in_flight[task_id] = task

    def receive(self, block: bool) -> bool:
        """Completes one task if a reply is there or, with `block`, comes soon. Raises WorkerDied."""
        if monotonic() > self._next_check:
            self._raise_if_dead()
            self._next_check = monotonic() + CHECK_INTERVAL
        try:
            task_id, *body = self._replies.get_many(2, block, CHECK_INTERVAL)
        except Empty:
            return False
        task = self._in_flight.pop(abs(task_id), None) or Task(None)
        try:
            reply = body[0] if body else self._replies.get()  # which raises the error of unpickling it
        except Exception as error:
            if is_shortage(error):
                skip(self._replies)  # the task fails, so its reply must not stay queued
            task.fail(error)
            return True
        if task_id < 0:
            task.fail(unpack(reply))
        else:
            task.finish(reply)
        return True

    def _unfinished(self, worker: int) -> dict[int, Task]:
        self._next_check = inf
        for _ in range(self._replies.qsize() // 2):  # some of its tasks may have been answered
            self.receive(False)
        self._next_check = 0.0
        return {task_id: task for task_id, task in self._in_flight.items() if task.worker == worker}

    def _raise_if_dead(self) -> None:
        for worker in range(self.size):
            if self._processes.has_exited(worker):
                work = self._describe(list(self._unfinished(worker).values()))
                raise WorkerDied(f"{self._name} {worker} {self._processes.describe_exit(worker)}{work}")

    def stop(self) -> None:
        """Each worker finishes the request that it is on, and drops the rest."""
        self._processes.stop()
        self._in_flight.clear()
