"""What a `for` loop over a loader holds. Dropping it ends the workers, unless the loader keeps them."""

from typing import TYPE_CHECKING, Any

from ..workers.errors import WorkerDied
from .crews import Task
from .epoch import Epoch
from .fetch import FAILED
from .finisher import Finisher
from .scheduler import TimedOut

if TYPE_CHECKING:
    from .pipeline import Engine


class BatchIterator:
    def __init__(self, loader: "Engine") -> None:
        self._loader = loader
        self._epoch: Epoch | None = None
        self._finisher: Finisher | None = None

    def restart(self) -> None:
        self._release()
        self._interrupted = False
        self._finisher = self._loader._finisher()
        # A trainer that resumes may tell the sampler its epoch only after it has made the iterator.
        self._waiting_to_start = self._loader._to_resume is not None
        if not self._waiting_to_start:
            self._epoch = self._loader._start_epoch()

    def _release(self) -> None:
        self._epoch = None
        if self._finisher is not None:
            self._finisher.thread.shutdown(cancel_futures=True)
            self._finisher = None

    def __iter__(self) -> "BatchIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __next__(self) -> Any:
        epoch = self._epoch or self._start_or_stop()
        task = self._advance(epoch)
        if task is None:
            epoch.progress.started = False
            if self._loader._kept_crew is not epoch.schedule.crew:
                epoch.schedule.crew.stop()
            self._release()
            raise StopIteration
        if task.outcome != FAILED:
            return task.value if self._finisher is None else self._finisher.result(task)
        try:
            if isinstance(task.value, StopIteration):  # it must not pass for the end of the epoch
                raise RuntimeError("loading a batch raised StopIteration") from task.value
            raise task.value
        finally:
            task.value = None  # no cycle through the traceback

    def _start_or_stop(self) -> Epoch:
        if self._interrupted:
            self._interrupted = False
            raise RuntimeError("this pass over the DataLoader was interrupted: start a new one")
        if not self._waiting_to_start:
            raise StopIteration
        self._waiting_to_start = False
        self._epoch = self._loader._start_epoch()
        return self._epoch

    def _advance(self, epoch: Epoch) -> Task | None:
        loader, schedule = self._loader, epoch.schedule
        try:
            # Before the batch is taken: a failure here must not lose one that counts as delivered.
            if loader.load_indefinitely or self._finisher:
                schedule.collect()
                if self._finisher and type(epoch) is Epoch:
                    self._finisher.look_ahead(schedule)
                if loader.load_indefinitely and schedule.all_dealt:
                    loader._work_ahead(epoch)
            task = epoch.next_batch()
            if task is None and loader.load_indefinitely:
                loader._work_ahead(epoch)
            return task
        except TimedOut:
            raise
        except BaseException as error:
            # A reply may have been lost on its way, so these workers cannot be trusted again.
            self._interrupted = not isinstance(error, WorkerDied)
            self._release()
            schedule.crew.stop()
            raise
