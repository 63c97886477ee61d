"""An epoch's tasks on their way to the consumer, and from them, the position that a checkpoint stores.

A task is `waiting` once drawn, `dealt` once a worker has it, `taken` while its batch is being put together,
and then delivered. The ledger holds no process and no delivered batch, so it may outlive its pass."""

from collections import deque
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from .config import LoaderConfig
from .fetch import Fetcher, LoaderWorker
from .messages import BatchTask, Note
from .resume.checkpoint import Opening, Progress, Seeds, WorkerPosition
from .resume.layers import Layers
from .sources import IndexSource, Source
from .sources.sampling import own_rank

REVOCABLE = 2  # how many delivered batches a checkpoint can count as undelivered


class Overlap(NamedTuple):
    """What has been delivered of a rebatched stream's tasks that are still pending."""

    rows: int  # of the first one
    errors: int


_NO_OVERLAP = Overlap(0, 0)


class Track:
    """Keeps one worker's position up to date."""

    __slots__ = "_insisted", "position", "problem", "redo"

    def __init__(self, position: WorkerPosition) -> None:
        self.position = replace(
            position,
            runs=[list(run) for run in position.runs],
            generators_before=dict(position.generators_before),
            current=None,
        )
        self.redo: list[BatchTask] = []
        self._insisted = 0
        self.problem: str | None = None

    def copy(self) -> "Track":
        twin = Track(self.position)
        twin.redo, twin._insisted, twin.problem = list(self.redo), self._insisted, self.problem
        return twin

    def insist_on(self, task: BatchTask) -> None:
        """For a task whose reply, and so perhaps its snapshot, we do not have. That the worker has not
        changed since its last snapshot then says nothing about the tasks up to this one."""
        self._insisted = len(self.redo) + 1
        self.redo += [task]

    def note(self, note: Note, is_stream: bool, ahead: int = 0) -> None:
        """`ahead` counts the tasks between those that were added and the note's."""
        position = self.position
        if note.snapshot is not None:
            position.snapshot, self.problem = note.snapshot, note.problem
            self.redo, self._insisted = [], 0
            first = position.generators_before.get("0")
            position.generators_before = {"0": first} if first and is_stream else {}
            position.marks = position.marks[:1]
        if note.mark is not None:
            position.marks, self.problem = [*position.marks[:1], note.mark], note.problem
        if note.generators_before is not None:
            step, generators = note.generators_before
            position.generators_before[str(step if is_stream else len(self.redo) + ahead)] = generators

    def add(self, task: BatchTask, is_stream: bool, is_for_good: bool) -> None:
        # A signal handler may save at any call, so there is none between counting a task and marking it.
        if task.note is not None:
            self.note(task.note, is_stream)
        if is_stream:
            runs = self.position.runs
            if not runs or runs[-1][0] != task.size:
                runs += [[task.size, 0]]
            runs[-1][1] += 1
        elif not task.has_batch:
            self.insist_on(task)
        elif task.needs_redo:
            self.redo += [task]
        elif self.redo:
            del self.redo[self._insisted :]
        task.is_tracked = is_for_good


class Ledger:
    def __init__(
        self, config: LoaderConfig, layers: Layers, opening: Opening, seeds: Seeds, source: Source
    ) -> None:
        self.config, self.layers, self.source = config, layers, source
        self.opening, self.seeds = opening, seeds
        self.tracks = [Track(WorkerPosition()) for _ in range(config.num_workers or 1)]
        self.inline: LoaderWorker | None = None
        self.waiting: deque[BatchTask] = deque()
        self.dealt: deque[BatchTask] = deque()
        self.taken: list[BatchTask] = []
        self.turns = tuple(range(len(self.tracks)))  # the workers that have more to give, next one first
        self.overlap = _NO_OVERLAP  # as of the last delivery that cannot be revoked
        self._deliveries: deque[tuple[list[BatchTask], Overlap]] = deque()
        self._is_stream = config.is_stream
        self.is_over = self.is_released = False

    def deliver(self, count: int | None = None, overlap: Overlap = _NO_OVERLAP) -> None:
        """Notes that the taken tasks, or the first `count` of them, have gone to the consumer."""
        tasks, rest = (self.taken, []) if count is None else (self.taken[:count], self.taken[count:])
        self._deliveries.append((tasks, overlap))
        self.taken = rest
        for task in tasks:
            _empty(task)
        if len(self._deliveries) > REVOCABLE:
            tasks, self.overlap = self._deliveries[0]
            for task in tasks:
                self.tracks[task.worker].add(task, self._is_stream, True)
            del self._deliveries[0]

    @property
    def is_unread(self) -> bool:
        return not self._deliveries

    def release(self) -> None:
        """The pass will not go on."""
        if not self.is_released:
            self.is_released = True
            self.source.release(self.is_over)
            if self.inline is not None and self.inline.fetcher is not None:
                self.inline.fetcher.release(self.is_over)
            for task in chain(self.waiting, self.dealt, self.taken):
                _empty(task)

    def progress(self, revoked: int) -> tuple[Progress, str | None]:
        """The position, as if the last `revoked` batches had not been delivered; and what it lacks."""
        tracks, deliveries = [track.copy() for track in self.tracks], list(self._deliveries)
        kept = max(0, len(deliveries) - revoked)
        overlap = deliveries[kept - 1][1] if kept else self.overlap
        delivered = dict.fromkeys(task for tasks, _ in deliveries[:kept] for task in tasks)
        for task in delivered:
            if not task.is_tracked:
                tracks[task.worker].add(task, self._is_stream, is_for_good=False)
        # A signal handler may find a task in two places.
        others = chain(*(tasks for tasks, _ in deliveries[kept:]), self.taken, self.dealt, self.waiting)
        pending = [task for task in dict.fromkeys(others) if task not in delivered]
        fetcher = self.inline.fetcher if self.inline else None
        if fetcher is not None:
            self._ask_inline(fetcher, tracks[0], pending)
        for track in tracks:
            track.position.redo = [[task.number, task.piece] for task in dict.fromkeys(track.redo)]
        sampler = None
        if isinstance(self.source, IndexSource):
            needed = chain(pending, *(track.redo for track in tracks))
            sampler = self.source.position(min(needed, key=_number, default=None), own_rank()[1] > 1)
        progress = Progress(
            self.opening,
            self.seeds,
            sampler,
            [track.position for track in tracks],
            [[task.number, task.piece, task.worker] for task in pending],
            list(self.turns),
            overlap.rows,
            overlap.errors,
            self.source.is_drawing or (fetcher is not None and fetcher.is_loading),
        )
        problems = [self.source.problem, *(track.problem for track in tracks)]
        return progress, next(filter(None, problems), fetcher.tracker.problem if fetcher else None)

    def _ask_inline(self, fetcher: Fetcher, track: Track, pending: list[BatchTask]) -> None:
        if not pending:
            track.position.current = fetcher.current()
            if track.position.current and not self._is_stream:
                track.redo, track.position.snapshot, track.position.generators_before = [], None, {}
        for number, task in enumerate(pending):
            # What was noted before a batch was loaded holds whether or not it is delivered.
            if note := task.note:
                before = note.generators_before
                if number and note.snapshot and note.snapshot.generators:
                    before = note.snapshot.steps, note.snapshot.generators
                snapshot = None if number else note.snapshot
                note = Note(snapshot, generators_before=before, problem=note.problem)
                track.note(note, self._is_stream, number)


def _number(task: BatchTask) -> int:
    return task.number


def _empty(task: BatchTask) -> None:
    task.request = task.reply = task.pinned = None
    if task.error is not None:
        task.error = _FAILED  # the real one holds its traceback's frames


_FAILED = RuntimeError("loading this batch failed")
