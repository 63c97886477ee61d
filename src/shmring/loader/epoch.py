"""One pass over a dataset: from a scheduler's tasks to batches."""

from collections.abc import Callable
from functools import partial

from ..workers import Task
from .collate import join
from .ledger import Ledger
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
        self.scheduler, self.ledger = scheduler, ledger
        self._skip_rows = ledger.skip_rows  # those of the first piece that went into earlier batches
        self._delivery = 0, 0

    def _pieces(self) -> list[tuple[BatchTask, int, slice]]:
        sizes = [(task, task.rows) for task in self.ledger.taken if task.has_batch]
        return [
            (task, size, slice(0 if at else self._skip_rows, size)) for at, (task, size) in enumerate(sizes)
        ]

    def take(self) -> BatchTask | None:
        config, taken = self.ledger.config, self.ledger.taken
        wanted = config.batch_size or 1
        size = sum(task.rows for task in taken if task.has_batch) - self._skip_rows
        while size < wanted and (task := self.scheduler.take()) is not None:
            if not task.has_batch:
                # Behind pieces that are still needed, a failure counts as delivered only with them.
                is_alone = not any(piece.has_batch for piece in taken)
                self._delivery = len(taken) * is_alone, self._skip_rows
                return task
            size += task.rows
        if size <= 0 or (config.drop_last and size < wanted):
            return None
        pieces, self._delivery = self._pieces(), (len(taken), 0)
        if size > wanted:
            last, last_size, rows = pieces[-1]
            cut = rows.stop - (size - wanted)
            pieces[-1], self._delivery = (last, last_size, slice(rows.start, cut)), (len(taken) - 1, cut)
        return _joined(pieces)

    def deliver(self) -> None:
        self.ledger.deliver(*self._delivery)
        self._skip_rows = self._delivery[1]
