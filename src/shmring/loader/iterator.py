"""What a `for` loop over a loader holds. Dropping it ends the workers, unless they are persistent."""

import os
import threading
import weakref
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, TypeVar

from ..workers import WorkerDied
from .config import LoaderConfig, Pinner
from .epoch import Epoch
from .messages import BatchTask
from .pipeline import Pipeline
from .scheduler import TimedOut
from .sources.sampling import count_batches

Iterator = TypeVar("Iterator", bound="BatchIterator")


class _State(Enum):
    WAITING = auto()  # for the first `next`, which starts the epoch
    RUNNING = auto()
    INTERRUPTED = auto()
    FINISHED = auto()


def length_of(config: LoaderConfig) -> int:
    if not config.is_iterable:
        return len(config.sampler)
    return count_batches(len(config.dataset), config.batch_size or 1, config.drop_last)


_iterators: "weakref.WeakSet[BatchIterator]" = weakref.WeakSet()


def _renew_locks() -> None:
    for iterator in _iterators:  # another thread may have held one during the fork
        iterator._lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_locks)


class BatchIterator:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._epoch: Epoch | None = None
        self._pinner: Pinner | None = None
        self._lock, self._pid = threading.RLock(), os.getpid()
        _iterators.add(self)

    @classmethod
    def start(
        cls: type[Iterator],
        pipeline: Pipeline,
        config: LoaderConfig,
        on_first_next: Callable[[], None] | None = None,
    ) -> Iterator:
        """With `on_first_next`, the epoch starts only when a batch is asked for, after that call."""
        # Persistent workers serve one pass at a time; as in torch, an older iterator starts again.
        older = pipeline.iterator() if pipeline.iterator and config.keeps_workers else None
        iterator = older if isinstance(older, cls) and older._pid == os.getpid() else cls(pipeline)
        pipeline.iterator = weakref.ref(iterator)
        with iterator._lock:
            iterator._release()
            iterator._config, iterator._state = config, _State.WAITING
            iterator._on_first_next = on_first_next
            if on_first_next is None and not pipeline.defers_pass(config):
                iterator._start_epoch()
        return iterator

    @staticmethod
    def rewind_if_unread(pipeline: Pipeline) -> None:
        """Before a state is loaded. Some subclasses make one endless iterator in their constructor."""
        iterator = pipeline.iterator() if pipeline.iterator else None
        if iterator is not None and iterator._epoch is not None and iterator._epoch.ledger.is_unread:
            iterator._release()
            iterator._state = _State.WAITING

    _config: LoaderConfig
    _state: _State
    _on_first_next: Callable[[], None] | None

    def _start_epoch(self) -> Epoch:
        self._state = _State.FINISHED  # if starting fails
        self._pinner = self._config.framework.pinner(self._config)
        epoch = self._epoch = self._pipeline.start_epoch(self._config)
        self._state = _State.RUNNING
        self._looks_ahead = self._config.load_indefinitely or self._pinner is not None
        may_draw = not self._config.num_workers or epoch.ledger.layers.may_use_globals
        self._private_globals = self._pipeline.globals if may_draw and self._pipeline.globals else None
        return epoch

    def _release(self) -> None:
        epoch, pinner, self._epoch, self._pinner = self._epoch, self._pinner, None, None
        if self._pid == os.getpid():
            if epoch is not None:
                self._pipeline.release(epoch)
            if pinner is not None:
                pinner.close()

    def __del__(self) -> None:
        self._release()

    def __iter__(self: Iterator) -> Iterator:
        return self

    def __len__(self) -> int:
        return length_of(self._config)

    def __getstate__(self) -> None:
        raise NotImplementedError("a DataLoader's iterator cannot be pickled: save the loader's state_dict()")

    def __next__(self) -> Any:
        with self._lock:
            epoch = self._epoch or self._start_or_stop()
            task = self._take(epoch)
            if task is None:
                self._state = _State.FINISHED
                self._release()
                raise StopIteration
            if task.has_batch:
                batch = task.reply if self._pinner is None else self._pinned(self._pinner, task, epoch)
                epoch.deliver()
                return batch
            error = task.error
            epoch.deliver()
        try:
            if isinstance(error, StopIteration):  # it must not pass for the end of the epoch
                raise RuntimeError("loading a batch raised StopIteration") from error
            raise error or AssertionError
        finally:
            del error, task  # no cycle through the traceback

    def _pinned(self, pinner: Pinner, task: BatchTask, epoch: Epoch) -> Any:
        try:
            return (task.pinned or pinner.start(task.reply))()
        except Exception:
            epoch.deliver()
            raise

    def _start_or_stop(self) -> Epoch:
        if self._state is _State.WAITING:
            on_first_next, self._on_first_next = self._on_first_next, None
            if on_first_next is not None:
                on_first_next()
            return self._start_epoch()
        was_interrupted, self._state = self._state is _State.INTERRUPTED, _State.FINISHED
        if was_interrupted:
            raise RuntimeError("this pass over the DataLoader was interrupted: start a new one")
        raise StopIteration

    def _look_ahead(self, epoch: Epoch) -> None:
        epoch.scheduler.collect()
        if self._pinner is not None and self._config.piece_size is None:
            for task in epoch.ledger.dealt:
                if task.has_batch and task.pinned is None:
                    task.pinned, task.reply = self._pinner.start(task.reply), None
        if self._config.load_indefinitely and epoch.scheduler.all_dealt:
            self._pipeline.look_ahead(epoch)

    def _stopped(self) -> RuntimeError:
        cause = "it was closed" if self._pid == os.getpid() else "it belongs to the process that began it"
        return RuntimeError(f"this pass over the DataLoader cannot go on, since {cause}: start a new one")

    def _take(self, epoch: Epoch) -> BatchTask | None:
        if not epoch.pool.is_running:
            raise self._stopped()
        try:
            if self._looks_ahead:  # first, since a failure here must not lose a batch that was taken
                self._look_ahead(epoch)
            if self._private_globals:
                with self._private_globals.in_place():
                    task = epoch.take()
            else:
                task = epoch.take()
            if task is None:
                if self._config.load_indefinitely:
                    self._pipeline.look_ahead(epoch)
                self._pipeline.end_epoch(epoch)
            return task
        except TimedOut:
            raise
        except BaseException as error:
            if isinstance(error, ValueError | KeyError) and not epoch.pool.is_running:
                raise self._stopped() from None  # `close()` took its queues away in the meantime
            # A reply may have been lost on its way, so these workers cannot be trusted again.
            self._state = _State.FINISHED if isinstance(error, WorkerDied) else _State.INTERRUPTED
            epoch.pool.stop()
            self._release()
            raise
