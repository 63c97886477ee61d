"""Who carries out tasks: worker processes, or the consumer itself."""

import os
import reprlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty
from time import monotonic
from typing import Any

from ..queue import Queue
from ..workers.errors import WorkerDied, unpack
from ..workers.processes import CHECK_INTERVAL, Children
from .fetch import FAILED, Bookmark, Job, Reply
from .worker import FETCH, START, serve

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = 64


class Task:
    """One request to one worker, and then its reply."""

    __slots__ = "ends_batch", "number", "outcome", "position", "request", "value", "worker"
    value: Any
    position: Any

    def __init__(self, request: Any, number: int = -1, ends_batch: bool = True) -> None:
        self.request, self.number, self.ends_batch = request, number, ends_batch
        self.worker = 0
        self.outcome: int | None = None

    def fail(self, error: BaseException) -> "Task":
        self.outcome, self.value = FAILED, error
        return self


class InlineCrew:
    size = 1
    running = True
    fetch: Callable[[Any], Reply]

    def __init__(self, job: Job) -> None:
        self.job = job

    def start(self, worker: int, seeds: Any, initialize: bool, place: Bookmark | None) -> None:
        self.fetch = self.job.fetcher(place)

    def submit(self, task: Task) -> None:
        try:
            task.outcome, task.value, task.position = self.fetch(task.request)
        except Exception as error:
            task.fail(error)

    def receive(self, block: bool) -> bool:
        return False

    def stop(self) -> None:
        self.running = False


def _dismiss(requests: list[Queue[Any]]) -> None:
    for queue in requests:
        queue.shutdown(immediate=True)


def _clean(requests: list[Queue[Any]], replies: Queue[Any], idle_queues: dict[int, Queue[Any]]) -> None:
    while not replies.empty():
        with suppress(Exception):
            replies.get_nowait()
    for queue in *requests, replies:
        queue.close()
    idle_queues[os.getpid()] = replies


class WorkerCrew:
    """`idle_queues` passes the reply queue from crew to crew while kept batches hold it open anyway, so that
    keeping a batch from every epoch does not cost descriptors."""

    def __init__(self, job: Job, context: Any, idle_queues: dict[int, Queue[Any]]) -> None:
        self.job, self.size = job, job.num_workers
        self._requests: list[Queue[Any]] = [Queue() for _ in range(self.size)]
        idle = idle_queues.pop(os.getpid(), None)  # one inherited through a fork is shared with others
        self._replies: Queue[Any] = idle if idle is not None and idle._reopen() else Queue()
        self._in_hand: list[deque[Task]] = [deque() for _ in range(self.size)]
        self._next_check = 0.0
        self._children = Children(
            context,
            serve,
            [(job, number, requests, self._replies) for number, requests in enumerate(self._requests)],
            dismiss=partial(_dismiss, self._requests),
            clean=partial(_clean, self._requests, self._replies, idle_queues),
        )

    @property
    def running(self) -> bool:
        return self._children.running

    def start(self, worker: int, seeds: Any, initialize: bool, place: Bookmark | None) -> None:
        self._requests[worker].put((START, (seeds, initialize, place)))

    def submit(self, task: Task) -> None:
        try:
            self._requests[task.worker].put((FETCH, task.request))
        except Exception as error:
            task.fail(error)
        else:
            self._in_hand[task.worker].append(task)

    def receive(self, block: bool) -> bool:
        """Completes one task, of any epoch, if a reply comes soon."""
        if monotonic() > self._next_check:
            self._raise_if_dead()
            self._next_check = monotonic() + CHECK_INTERVAL
        try:
            task = self._in_hand[self._replies.get(block, CHECK_INTERVAL)].popleft()
        except Empty:
            return False
        try:
            task.outcome, task.value, task.position = self._replies.get()
        except Exception as error:
            task.fail(error)
        else:
            if task.outcome == FAILED:
                task.value = unpack(task.value)
        return True

    def _raise_if_dead(self) -> None:
        for worker in range(self.size):
            if self._children.exit_code(worker) is not None:
                self._next_check = float("inf")
                for _ in range(self._replies.qsize() // 2):  # what it finished was not in hand
                    self.receive(False)
                requests = [_brief.repr(task.request) for task in self._in_hand[worker]]
                work = f"; indices in hand: {', then '.join(requests) or 'none'}" * (not self.job.iterable)
                raise WorkerDied(f"DataLoader worker {worker} {self._children.obituary(worker)}{work}")

    def stop(self) -> None:
        self._children.stop()
        for tasks in self._in_hand:
            tasks.clear()


Crew = InlineCrew | WorkerCrew
