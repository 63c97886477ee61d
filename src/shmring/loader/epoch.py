"""One pass over a dataset: from a scheduler's tasks to batches."""

from collections.abc import Callable
from functools import partial
from itertools import chain, repeat

from ..workers import Task
from .collate import join
from .ledger import Ledger, Overlap
from .messages import BatchTask
from .scheduler import Pool, Scheduler, wait_for


class Epoch:
    """`take` returns a task that holds the next batch or the error in its place; `deliver` then counts it.

    `starts` are the workers' Start tasks."""

    def __init__(self, pool: Pool, ledger: Ledger, starts: list[Task]) -> None:
        self.pool, self.ledger, self.starts = pool, ledger, starts
        self.scheduler = Scheduler(pool, ledger)
        self.take: Callable[[], BatchTask | None] = self.scheduler.take
        self.deliver: Callable[[], None] = ledger.deliver
        if ledger.config.piece_size is not None and ledger.config.is_stream:
            rebatcher = _StreamRebatcher(self.scheduler, ledger)
            self.take, self.deliver = rebatcher.take, rebatcher.deliver
        elif ledger.config.piece_size is not None:
            self.take = partial(_take_pieces, self.scheduler, ledger)

    def await_starts(self, timeout: float) -> None:
        wait_for(self.pool, self.starts, timeout)
        for track, start in zip(self.ledger.tracks, self.starts, strict=True):
            track.position.baseline = start.reply


def _joined(pieces: list[tuple[BatchTask, int, slice]]) -> BatchTask:
    """Each piece comes with its number of samples, and the rows to use."""
    tasks, sizes, rows = zip(*pieces, strict=True)
    batch = BatchTask(None)
    try:
        batch.finish(join([task.reply for task in tasks], sizes, rows))
    except Exception as error:
        batch.fail(error)
    return batch


def _take_pieces(scheduler: Scheduler, ledger: Ledger) -> BatchTask | None:
    """Map-style: each batch was split into pieces."""
    while (task := scheduler.take()) is not None:
        if task.ends_batch:
            failures = [piece for piece in ledger.taken if piece.error is not None]
            return (
                failures[0] if failures else _joined([(one, one.size, slice(None)) for one in ledger.taken])
            )
    return None


class _StreamRebatcher:
    """Iterable: pieces come in any size, so one may be shared between two batches."""

    def __init__(self, scheduler: Scheduler, ledger: Ledger) -> None:
        self._scheduler, self._ledger = scheduler, ledger
        self._overlap = self._next_overlap = ledger.overlap
        self._used = 0  # how many of the taken tasks the next delivery finishes

    def _pieces(self) -> list[tuple[BatchTask, int, slice]]:
        tasks = [task for task in self._ledger.taken if task.has_batch]
        starts = chain([self._overlap.rows], repeat(0))
        return [
            (task, task.rows, slice(start, task.rows)) for task, start in zip(tasks, starts, strict=False)
        ]

    def take(self) -> BatchTask | None:
        config, taken = self._ledger.config, self._ledger.taken
        wanted = config.batch_size or 1
        size = sum(task.rows for task in taken if task.has_batch) - self._overlap.rows
        while size < wanted and (task := self._scheduler.take()) is not None:
            if task.has_batch:
                size += task.rows
            elif (errors := sum(piece.error is not None for piece in taken)) > self._overlap.errors:
                # A failure stays pending while the pieces before it do, and a resume skips it.
                is_alone = not any(piece.has_batch for piece in taken)
                self._used = len(taken) if is_alone else 0
                self._next_overlap = Overlap(self._overlap.rows, 0 if is_alone else errors)
                return task
        if size <= 0 or (config.drop_last and size < wanted):
            return None
        pieces, self._used, self._next_overlap = self._pieces(), len(taken), Overlap(0, 0)
        if size > wanted:
            last, last_size, rows = pieces[-1]
            cut = rows.stop - (size - wanted)
            pieces[-1] = last, last_size, slice(rows.start, cut)
            self._used, self._next_overlap = len(taken) - 1, Overlap(cut, 0)
        return _joined(pieces)

    def deliver(self) -> None:
        self._overlap = self._next_overlap
        self._ledger.deliver(self._used, self._overlap)
