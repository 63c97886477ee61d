"""What a loader asks of a worker, and what it gets back."""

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
class Fetch:
    """The reply is Fetched, or None if a stream has ended."""

    keys: Any  # for a stream, the number of samples


@dataclass
class Redo(Fetch):
    """Load a batch that was delivered before a checkpoint, and drop it."""


@dataclass
class Note:
    """What a checkpoint needs to know of one fetch."""

    snapshot: Snapshot | None = None
    mark: list[int] | None = None
    generators_before: tuple[int, Frozen] | None = None
    problem: str | None = None


@dataclass
class Fetched:
    batch: Any
    size: int  # only of a stream's batch
    note: Note | None = None
    needs_redo: bool = True  # to get from the latest snapshot to the point after this fetch


class BatchTask(Task):
    """A Fetch of a batch, or of one piece of it."""

    __slots__ = "ends_batch", "is_tracked", "number", "piece", "pinned", "sampler_snapshot", "size"

    def __init__(
        self,
        keys: Any,
        number: int = 0,
        sampler_snapshot: Snapshot | None = None,
        piece: int = 0,
        ends_batch: bool = True,
        size: int = 0,
    ) -> None:
        self.request: Fetch | None = Fetch(keys)
        self.worker, self.is_done, self.is_tracked = -1, False, False
        self.reply: Fetched | None = None
        self.error = None
        self.number, self.piece, self.ends_batch = number, piece, ends_batch
        self.size = size  # how many samples a piece or a stream was asked for
        self.sampler_snapshot = sampler_snapshot  # the last one from before it was drawn
        self.pinned: Any = None

    @property
    def is_exhausted(self) -> bool:
        return self.is_done and self.reply is None and self.error is None
