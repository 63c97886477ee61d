"""What both loaders are made of: the life of epochs and of their workers."""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

from ..queue import Queue
from .config import Options, positive
from .crews import Crew, InlineCrew, WorkerCrew
from .epoch import Epoch, RebatchedEpoch, RebatchedStreamEpoch, tasks_for
from .fetch import Bookmark, Job, bookmark, is_stateful
from .finisher import Finisher
from .iterator import BatchIterator
from .preload import Preloader
from .resume.checkpoint import OtherIndices, Progress
from .resume.generators import globals_as, restore_generators, save_globals
from .scheduler import Schedule
from .sources.sampling import Order, own_rank
from .wrappers import datasets_in, epoch_of, follows_epoch


class Engine(Options):
    """A face sets the options, calls `_start_up`, and supplies the first few methods."""

    def _open_sampler(
        self, open_it: Callable[[], Iterator[Any]], progress: Progress, anew: bool
    ) -> tuple[Any, Any]:
        """Returns what `open_it` does, and the epoch's seeds. `anew` means workers that count as new."""
        raise NotImplementedError

    def _cannot_resume(self, reason: str) -> None:
        """Raises, or lets the epoch start from its beginning."""
        raise NotImplementedError

    def _finisher(self) -> Finisher | None:
        return None

    def _is_over(self, progress: Progress) -> bool:
        return not progress.started

    def _start_up(self) -> None:
        self._next_epoch, self._has_run = 0, False
        self._progress: Progress | None = None  # of the latest epoch
        self._to_resume: Progress | None = None
        self._rewind: tuple[int, Any] | None = None  # see `_fresh_bookmarks`
        self._kept_crew: Crew | None = None
        self._preloader = Preloader()
        self._idle_queues: dict[int, Queue[Any]] = {}
        self._latest_iterator: weakref.ref[BatchIterator] | None = None
        if self.early_preload:
            self._preloader.start_early(self, self._begin_ahead)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same options and epoch, but none of the processes."""
        processes: dict[str, Any] = {
            "_kept_crew": None,
            "_preloader": Preloader(),
            "_idle_queues": {},
            "_latest_iterator": None,
        }
        return vars(self) | processes

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. Without this, epochs count up from 0."""
        self._next_epoch = positive("epoch", epoch, least=0)
        for sampler in filter(follows_epoch, self._samplers()):
            sampler.set_epoch(epoch)

    def _iterate(self) -> BatchIterator:
        # Workers that are kept serve one pass at a time; as in torch, an older iterator starts again.
        iterator = self._latest_iterator() if self._latest_iterator and self._kept_crew else None
        iterator = BatchIterator(self) if iterator is None else iterator
        self._latest_iterator = weakref.ref(iterator)
        iterator.restart()
        return iterator

    def _start_epoch(self) -> Epoch:
        crew = self._kept_crew
        if crew is not None and not (crew.running and crew.job.works_like(self._job())):
            self._dismiss_crew()
        epoch = self._preloader.claim(self, self._next_epoch if self._kept_crew else None)
        if epoch is None:
            if any(map(follows_epoch, datasets_in(self.dataset))) and not (
                self.persistent_workers and self._has_run
            ):
                self._dismiss_crew()  # their copies of the dataset may be out of date
            epoch = self._resume() or self._begin()
        self._kept_crew = epoch.schedule.crew if self.persistent_workers or self.load_indefinitely else None
        self._progress, self._next_epoch, self._has_run = epoch.progress, epoch.progress.epoch + 1, True
        epoch.schedule.fill(self._window())
        return epoch

    def _dismiss_crew(self) -> None:
        if self._kept_crew is not None:
            self._kept_crew.stop()
        self._kept_crew = None

    def _work_ahead(self, ending: Epoch) -> None:
        self._preloader.follow(self, self._begin_ahead, ending)

    def _begin_ahead(self) -> Epoch:
        epoch = self._begin()
        self._kept_crew = epoch.schedule.crew
        return epoch

    def _boundary(self) -> Progress:
        epochs, generators = list(map(epoch_of, self._samplers())), self._preloader.generators(self)
        return Progress(self._next_epoch, not self._has_run, self._seed, own_rank(), epochs, generators)

    def _fresh_bookmarks(self) -> list[Bookmark]:
        # Some datasets, such as Hugging Face's, go back to a loaded state on every pass until `set_epoch`.
        epoch, state = self._rewind or (None, None)
        return [
            bookmark(state if epoch == epoch_of(self.dataset) else None) for _ in range(self.num_workers or 1)
        ]

    def _begin(self, saved: Progress | None = None) -> Epoch:
        """The next epoch, or the rest of a saved one, with workers but no tasks dealt yet."""
        job, progress = self._job(), replace(self._boundary(), started=True)
        if not self._iterable:
            progress.global_generators = saved.global_generators if saved else save_globals()
        elif saved:
            progress.bookmarks, progress.next_worker = saved.bookmarks, saved.next_worker
        else:
            progress.bookmarks = self._fresh_bookmarks() if is_stateful(job.dataset) else None
        anew = self._kept_crew is None or progress.is_first or not self.persistent_workers
        with globals_as(progress.global_generators) if saved else nullcontext():
            requests, seeds = self._open_sampler(self._open_requests, saved or progress, anew)
            batches: Iterator[Any] = enumerate(requests) if self._iterable else map(progress.draw, requests)
            if saved and not self._iterable:
                batches = chain(progress.replay(batches, saved), batches)
        crew = self._kept_crew or self._hire(job)
        for worker in range(crew.size):
            crew.start(worker, seeds, anew, progress.bookmarks[worker] if progress.bookmarks else None)
        piece_size = self._piece_size()
        tasks = tasks_for(batches, None if job.iterable else piece_size)
        in_order = self.in_order or piece_size is not None
        schedule = Schedule(crew, tasks, self._window(), in_order, self.timeout, progress.next_worker)
        if piece_size and job.iterable:
            return RebatchedStreamEpoch(schedule, progress, self.batch_size or 1, self.drop_last)
        return (RebatchedEpoch if piece_size else Epoch)(schedule, progress)

    def _hire(self, job: Job) -> Crew:
        return (
            WorkerCrew(job, self.multiprocessing_context, self._idle_queues)
            if job.num_workers
            else InlineCrew(job)
        )

    def _resume(self) -> Epoch | None:
        saved, self._to_resume = self._to_resume, None
        if saved is None or not saved.started:
            return None
        if saved.was_left_for(self._next_epoch, self._samplers()):
            self._next_epoch, self._has_run = max(self._next_epoch, saved.epoch + 1), True
            return None
        self._next_epoch = saved.epoch
        saved.restore_epochs(self._samplers())
        restore_generators(self._holders(), saved.generators)
        if self._iterable and (epoch := epoch_of(self.dataset)) is not None and follows_epoch(self.dataset):
            self._rewind = self._rewind or (epoch, copy.deepcopy(self.dataset.state_dict()))
        try:
            return self._begin(saved)
        except OtherIndices as error:
            reason = str(error)
        self._cannot_resume(reason)
        return None

    def _checkpoint(self) -> Progress:
        progress = self._progress
        if self._to_resume is not None:
            return self._to_resume
        if progress is None or self._is_over(progress):
            return self._boundary()
        progress = replace(progress, later_generators=self._preloader.generators(self))
        if progress.bookmarks and not self.num_workers:
            progress.bookmarks = [progress.bookmarks[0] | {"state": self.dataset.state_dict()}]
        return progress

    def state_dict(self) -> dict[str, Any]:
        """The loader's place in the data, as JSON-safe values, for `load_state_dict`."""
        return self._checkpoint().to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from a `state_dict()`, with the samples that had not been delivered."""
        saved = Progress.from_dict(state)
        if obstacle := saved.obstacle(self.dataset, self._iterable, self.num_workers):
            self._cannot_resume(obstacle)
            saved.started = False
        self._preloader.claim(self, None)
        if isinstance(self.sampler, Order) and self.sampler.seed is not None:
            self.sampler.seed = saved.seed or 0
        self._seed, self._next_epoch, self._has_run = saved.seed, saved.epoch, not saved.is_first
        self._to_resume = saved
        saved.restore_epochs(self._samplers())
        restore_generators(self._holders(), saved.later_generators or saved.generators)
