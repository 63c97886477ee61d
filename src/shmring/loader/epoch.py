"""One pass over a dataset: from a scheduler's tasks to batches."""

from ..workers import Task
from .collate import join
from .ledger import Ledger
from .messages import BatchTask, Fetched
from .scheduler import Pool, Scheduler, wait_for


class Epoch:
    """`take` returns a task that holds the next batch or the error in its place; `deliver` then counts it.

    `starts` are the workers' Start tasks."""

    def __init__(self, pool: Pool, ledger: Ledger, starts: list[Task]) -> None:
        self.pool, self.ledger, self.starts = pool, ledger, starts
        self.scheduler = Scheduler(pool, ledger)

    def await_starts(self, timeout: float) -> None:
        wait_for(self.pool, self.starts, timeout)
        for track, start in zip(self.ledger.tracks, self.starts, strict=True):
            track.position.baseline = start.reply

    def take(self) -> BatchTask | None:
        return self.scheduler.take()

    def deliver(self) -> None:
        self.ledger.deliver(len(self.ledger.taken), 0)


def _joined(pieces: list[tuple[BatchTask, int, slice]]) -> BatchTask:
    """Each piece comes with its number of samples, and the rows to use."""
    tasks, sizes, rows = zip(*pieces, strict=True)
    batch = BatchTask(None)
    try:
        batch.reply = Fetched(join([task.reply.batch for task in tasks], sizes, rows), 0)
    except Exception as error:
        batch.fail(error)
    return batch


class RebatchedEpoch(Epoch):
    """Map-style: each batch was split into pieces."""

    def take(self) -> BatchTask | None:
        while (task := self.scheduler.take()) is not None:
            if task.ends_batch:
                pieces = self.ledger.taken
                failures = [piece for piece in pieces if piece.error is not None]
                return failures[0] if failures else _joined([(one, one.size, slice(None)) for one in pieces])
        return None


class RebatchedStreamEpoch(Epoch):
    """Iterable: pieces come in any size, so one may be shared between two batches."""

    def __init__(self, pool: Pool, ledger: Ledger, starts: list[Task]) -> None:
        super().__init__(pool, ledger, starts)
        self._skip_rows = ledger.skip_rows  # those of the first piece that went into earlier batches
        self._delivery = 0, 0

    def _pieces(self) -> list[tuple[BatchTask, int, slice]]:
        sizes = [(task, task.reply.size) for task in self.ledger.taken if task.reply is not None]
        return [
            (task, size, slice(0 if at else self._skip_rows, size)) for at, (task, size) in enumerate(sizes)
        ]

    def take(self) -> BatchTask | None:
        config, taken = self.ledger.config, self.ledger.taken
        wanted = config.batch_size or 1
        size = sum(task.reply.size for task in taken if task.reply is not None) - self._skip_rows
        while size < wanted and (task := self.scheduler.take()) is not None:
            if task.reply is None:
                # Behind pieces that are still needed, a failure counts as delivered only with them.
                is_alone = not any(piece.reply for piece in taken)
                self._delivery = len(taken) * is_alone, self._skip_rows
                return task
            size += task.reply.size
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


def make_epoch(pool: Pool, ledger: Ledger, starts: list[Task]) -> Epoch:
    if ledger.config.piece_size is None:
        return Epoch(pool, ledger, starts)
    return (RebatchedStreamEpoch if ledger.config.is_stream else RebatchedEpoch)(pool, ledger, starts)
