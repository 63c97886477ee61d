"""One pass over a dataset: from a schedule's tasks to batches, keeping its progress true."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from .collate import join
from .crews import Task
from .fetch import BATCH, FAILED, bookmark
from .resume.checkpoint import Progress
from .scheduler import Schedule


def tasks_for(batches: Iterable[tuple[int, Any]], piece_size: int | None) -> Iterator[Task]:
    for number, indices in batches:
        if piece_size is None:
            yield Task(indices, number)
        else:
            indices = list(indices)
            for start in range(0, len(indices) or 1, piece_size):
                yield Task(indices[start : start + piece_size], number, start + piece_size >= len(indices))


class Epoch:
    """`next_batch` returns a finished task, whose value is the batch or the error in its place."""

    def __init__(self, schedule: Schedule, progress: Progress) -> None:
        self.schedule, self.progress = schedule, progress

    def next_batch(self) -> Task | None:
        task = self.schedule.next_task()
        if task is not None:
            self._note_delivered(task)
        return task

    def _note_delivered(self, task: Task) -> None:
        progress = self.progress
        progress.pending.discard(task.number)
        if progress.bookmarks and task.outcome == BATCH:
            _, state, ended = task.position
            progress.bookmarks[task.worker] = bookmark(state and pickle.loads(state), ended=ended)
            progress.next_worker = (task.worker + 1) % len(progress.bookmarks)
            if state is None and self.schedule.crew.job.num_workers:
                progress.bookmarks = None


def _joined(pieces: list[tuple[Task, slice]]) -> Task:
    batch = Task(None)
    try:
        sizes = [task.position[0] if task.position else len(task.request) for task, _ in pieces]
        batch.value = join([task.value for task, _ in pieces], sizes, [rows for _, rows in pieces])
        batch.outcome = BATCH
    except Exception as error:
        batch.fail(error)
    return batch


class RebatchedEpoch(Epoch):
    """Map-style: each batch was split into tasks."""

    def __init__(self, schedule: Schedule, progress: Progress) -> None:
        super().__init__(schedule, progress)
        self._pieces: list[tuple[Task, slice]] = []  # kept here, since a timeout may come in between

    def next_batch(self) -> Task | None:
        while (task := self.schedule.next_task()) is not None:
            self._pieces.append((task, slice(None)))
            if task.ends_batch:
                pieces, self._pieces = self._pieces, []
                self._note_delivered(task)
                failures = [piece for piece, _ in pieces if piece.outcome == FAILED]
                return failures[0] if failures else _joined(pieces)
        return None


class RebatchedStreamEpoch(Epoch):
    """Iterable: pieces come in any size, so one may be shared between two batches."""

    def __init__(self, schedule: Schedule, progress: Progress, batch_size: int, drop_last: bool) -> None:
        super().__init__(schedule, progress)
        self._batch_size, self._drop_last = batch_size, drop_last
        self._pieces: list[tuple[Task, slice]] = []

    def next_batch(self) -> Task | None:
        size = sum(rows.stop - rows.start for _, rows in self._pieces)
        while size < self._batch_size and (task := self.schedule.next_task()) is not None:
            if task.outcome == FAILED:
                return task
            self._pieces.append((task, slice(0, task.position[0])))
            size += task.position[0]
        pieces, self._pieces = self._pieces, []
        if not size or (self._drop_last and size < self._batch_size):
            return None
        last, rows = pieces[-1]
        if size > self._batch_size:
            cut = rows.stop - (size - self._batch_size)
            pieces[-1] = last, slice(rows.start, cut)
            self._pieces.append((last, slice(cut, rows.stop)))
        for task, rows in pieces:
            if rows.stop == task.position[0]:
                self._note_delivered(task)
            elif self.progress.bookmarks:
                self.progress.bookmarks[task.worker]["skip"] += rows.stop - rows.start
                self.progress.next_worker = task.worker
        return _joined(pieces)
