"""What a loader asks of a worker, and what it gets back.

Most requests are a batch's keys, or for a stream a number of samples, and most replies are a batch. Those go
as they are, since a class around each would cost a small batch a few percent of its time."""

from dataclasses import dataclass
from typing import Any

from ..workers import Task
from .resume.checkpoint import Seeds, Snapshot, WorkerPosition
from .resume.frozen import Frozen


@dataclass
class Start:
    """Begin a pass. The reply is the worker's Baseline from just before it, if that is needed."""

    seeds: Seeds
    first_seeds: Seeds  # for a worker that has yet to run `worker_init_fn`
    position: WorkerPosition | None  # None to go on from where it is
    verify: bool = True


@dataclass
class Report:
    """The reply is the Baseline that the next pass would have."""


@dataclass
class Redo:
    """Load a batch that was delivered before a checkpoint, and drop it."""

    keys: Any


@dataclass
class Exhausted:
    """The reply of a worker whose stream has ended."""


@dataclass
class Note:
    """What a checkpoint needs to know of one fetch."""

    snapshot: Snapshot | None = None
    mark: list[int] | None = None
    generators_before: tuple[int, Frozen] | None = None  # with the step, which only a stream gives
    problem: str | None = None


@dataclass
class Fetched:
    """A batch of which there is more to say."""

    batch: Any
    rows: int = 0  # how many samples a stream gave
    note: Note | None = None
    needs_redo: bool = True  # to get from the latest snapshot to the point after this fetch


class BatchTask(Task):
    """Asks for a batch, or for one piece of it. Its request is the keys, and its reply is the batch."""

    __slots__ = (
        *("number", "piece", "ends_batch", "size", "sampler_snapshot"),
        *("has_batch", "rows", "note", "needs_redo", "pinned", "is_tracked"),
    )

    def __init__(
        self,
        keys: Any,
        number: int = 0,
        sampler_snapshot: Snapshot | None = None,
        piece: int = 0,
        ends_batch: bool = True,
        size: int = 0,
    ) -> None:
        self.request, self.worker = keys, -1
        self.number, self.piece, self.ends_batch = number, piece, ends_batch
        self.size = self.rows = size  # how many samples a piece or a stream was asked for, and gave
        self.sampler_snapshot = sampler_snapshot  # the last one from before it was drawn
        self.is_done = self.has_batch = self.is_tracked = False
        self.reply = self.error = None
        self.pinned: Any = None
        self.note: Note | None = None
        self.needs_redo = True

    def finish(self, reply: Any) -> None:
        kind = type(reply)
        if kind is Fetched:
            self.rows, self.note, self.needs_redo = reply.rows or self.size, reply.note, reply.needs_redo
            reply = reply.batch
        self.reply, self.has_batch, self.is_done = reply, kind is not Exhausted, True

    @property
    def is_exhausted(self) -> bool:
        return self.is_done and not self.has_batch and self.error is None
