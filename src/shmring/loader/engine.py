"""What both loaders are made of: the life of epochs and of their workers."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain, islice, repeat
from operator import index
from typing import Any

from ..queue import Queue
from ..records.stream import RecordStream
from .checkpoint import Progress, epoch_of, globals_as, restore_samplers, save_globals, save_samplers
from .crews import Crew, InlineCrew, WorkerCrew
from .epoch import Epoch, Finisher, RebatchedEpoch, RebatchedStreamEpoch, tasks_for
from .fetch import Job, RecordDecoder, bookmark, is_stateful
from .iterator import BatchIterator
from .ordering import Schedule
from .preload import Preload, epoch_keepers
from .sampling import Order, in_batches, layers_of, partition


def positive(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return index(value)


class Engine:
    """A face sets the options as attributes, calls `_set_up`, and supplies the methods under "Rules"."""

    dataset: Any
    batch_size: int | None
    sampler: Any
    batch_sampler: Any
    num_workers: int
    collate_fn: Any
    drop_last: bool
    timeout: float
    worker_init_fn: Any
    multiprocessing_context: Any
    prefetch_factor: int | None
    persistent_workers: bool
    in_order: bool
    seed: int | None

    # Rules.

    _prepare_worker: Callable[[Job, int, Any], None]

    def _open_sampler(
        self, open_it: Callable[[], Iterator[Any]], progress: Progress, anew: bool
    ) -> tuple[Any, Any]:
        """Returns what `open_it` does, and the epoch's seeds. `anew` means workers that count as new."""
        raise NotImplementedError

    def _cannot_resume(self, reason: str) -> None:
        """Raises, or lets the epoch start from its beginning."""
        raise NotImplementedError

    def _collator(self) -> Any:
        return self.collate_fn

    def _finisher(self) -> Finisher | None:
        return None

    def _is_over(self, progress: Progress) -> bool:
        return not progress.started

    # Set-up.

    def _set_up(
        self,
        iterable: bool,
        shuffle: bool,
        has_sampler: bool,
        early_preload: bool,
        load_indefinitely: bool,
        rebatched_worker_size: int | None,
        auto_distributed_partitioning: bool,
    ) -> None:
        self.early_preload, self.load_indefinitely = early_preload, load_indefinitely
        self.rebatched_worker_size = rebatched_worker_size
        self.auto_distributed_partitioning = auto_distributed_partitioning
        if (early_preload or load_indefinitely) and not self.num_workers:
            raise ValueError("early_preload and load_indefinitely need num_workers > 0")
        if rebatched_worker_size is not None:
            positive("rebatched_worker_size", rebatched_worker_size)
            if self.batch_size is None and self.batch_sampler is None:
                raise ValueError("rebatched_worker_size needs batches, but batch_size is None")
        if auto_distributed_partitioning:
            if iterable or has_sampler:
                raise ValueError(
                    "auto_distributed_partitioning needs a map-style dataset and no sampler of yours"
                )
            seed = (self.seed or 0) if shuffle else None
            samplers = partition(self.dataset, seed, self.batch_size, self.drop_last)
            vars(self).update(zip(("sampler", "batch_sampler"), samplers, strict=True))  # torch guards these
        self._iterable = iterable
        self._next_epoch = 0
        self._progress: Progress | None = None  # of the latest epoch
        self._to_resume: Progress | None = None
        self._sampler_step = 1  # by how much the program advances the samplers' epoch between epochs
        self._sampler_epoch_at_end: int | None = None
        self._forget_processes()
        if early_preload:
            self._preload_next(0, self._window())

    def _forget_processes(self) -> None:
        self._crew: Crew | None = None  # kept between epochs
        self._preload: Preload | None = None
        self._idle_queues: list[Queue[Any]] = []
        self._latest_iterator: weakref.ref[BatchIterator] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same place in the data, but none of the processes."""
        return vars(self) | {"_crew": None, "_preload": None, "_idle_queues": [], "_latest_iterator": None}

    # Epochs.

    def _index_sampler_or_none(self) -> Any:
        if self._iterable:
            return None
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _holders(self) -> list[Any]:
        """Whatever may keep an epoch or a generator that decides the order."""
        return [self, *layers_of(self._index_sampler_or_none())]

    def _piece_size(self) -> int | None:
        return self.rebatched_worker_size if self.num_workers else None

    def _window(self) -> int:
        return self.num_workers * (self.prefetch_factor or 0)

    def _job(self) -> Job:
        dataset, records = self.dataset, isinstance(self.dataset, RecordStream)
        return Job(
            dataset=RecordDecoder(dataset._decoders) if records else dataset,
            collate_fn=self._collator(),
            batched=self.batch_size is not None or self.batch_sampler is not None,
            iterable=self._iterable and not records,
            drop_last=self.drop_last and not self._piece_size(),
            num_workers=self.num_workers,
            worker_init_fn=self.worker_init_fn,
            prepare_worker=type(self)._prepare_worker,
        )

    def _open_requests(self) -> Iterator[Any]:
        if isinstance(self.dataset, RecordStream):
            records = self.dataset._raw()
            return (
                records if self.batch_size is None else in_batches(records, self.batch_size, self.drop_last)
            )
        if self._iterable:
            return repeat(self._piece_size() or self.batch_size or 1)
        sampler: Iterable[Any] = self._index_sampler_or_none()
        return iter(sampler)

    def _kept_crew(self) -> Crew | None:
        """The workers of an earlier epoch or a preload, if they still fit the options."""
        crew = self._crew
        if crew is not None and not (
            crew.running
            and (crew.job.collate_fn, crew.job.worker_init_fn, crew.job.num_workers)
            == (self._collator(), self.worker_init_fn, self.num_workers)
        ):
            self._dismiss_crew()
        return self._crew

    def _dismiss_crew(self) -> None:
        if self._crew is not None:
            self._crew.stop()
        self._crew = None

    def _boundary(self) -> Progress:
        return Progress(self._next_epoch, self.seed, save_samplers(self._holders()))

    def _begin(self, saved: Progress | None = None) -> Epoch:
        """The next epoch, or the rest of a saved one, with workers but no tasks dealt yet."""
        job, crew = self._job(), self._kept_crew()
        progress = replace(self._boundary(), started=True)
        if not self._iterable:
            progress.global_generators = saved.global_generators if saved else save_globals()
        elif job.iterable and is_stateful(job.dataset):
            progress.bookmarks = (saved and saved.bookmarks) or [
                bookmark() for _ in range(job.num_workers or 1)
            ]
            progress.next_worker = saved.next_worker if saved else 0
        else:
            progress.bookmarks = None
        anew = crew is None or not self.persistent_workers or self._progress is None
        with globals_as(progress.global_generators) if saved else nullcontext():
            requests, seeds = self._open_sampler(self._open_requests, saved or progress, anew)
            batches: Iterator[tuple[int, Any]] = (
                enumerate(requests) if self._iterable else map(progress.draw, requests)
            )
            if saved and not self._iterable:
                batches = chain(self._replay(batches, progress, saved), batches)
        if crew is None:
            crew = (
                WorkerCrew(job, self.multiprocessing_context, self._idle_queues)
                if job.num_workers
                else InlineCrew(job)
            )
        for worker in range(crew.size):
            crew.start(worker, seeds, anew, progress.bookmarks[worker] if progress.bookmarks else None)
        piece_size = self._piece_size()
        tasks = tasks_for(batches, None if job.iterable else piece_size)
        in_order = self.in_order or piece_size is not None
        schedule = Schedule(crew, tasks, self._window(), in_order, self.timeout, progress.next_worker)
        if piece_size and job.iterable:
            return RebatchedStreamEpoch(schedule, progress, self.batch_size or 1, self.drop_last)
        return (RebatchedEpoch if piece_size else Epoch)(schedule, progress)

    def _replay(self, batches: Iterator[tuple[int, Any]], progress: Progress, saved: Progress) -> list[Any]:
        """Draws what had been drawn, and returns what had not been delivered."""
        if not saved.drawn:  # a sampler takes its seed with its first index
            return list(islice(batches, 1))
        undelivered = []
        for number, request in islice(batches, saved.drawn):
            if number in saved.pending:
                undelivered.append((number, request))
            else:
                progress.pending.discard(number)
        if (progress.drawn, progress.digest) != (saved.drawn, saved.digest):
            raise _OtherIndices
        return undelivered

    def _begin_resumed(self, saved: Progress) -> Epoch:
        if saved.started:
            restore_samplers(self._holders(), saved.samplers)
            self._next_epoch = saved.epoch
            try:
                return self._begin(saved)
            except _OtherIndices:
                pass
            self._cannot_resume(
                "the sampler did not repeat the saved epoch's indices: the dataset, the batch size or the"
                " sampler has changed, or its order depends on more than its `epoch` and random generators"
            )
        return self._begin()

    def _start_epoch(self) -> Epoch:
        saved, self._to_resume = self._to_resume, None
        self._learn_sampler_step()
        epoch = self._claim_preload() or (self._begin_resumed(saved) if saved else self._begin())
        self._crew = epoch.schedule.crew if self.persistent_workers or self.load_indefinitely else None
        self._progress, self._next_epoch = epoch.progress, epoch.progress.epoch + 1
        epoch.schedule.fill(self._window())
        return epoch

    def _iterate(self) -> BatchIterator:
        # Workers that are kept serve one pass at a time; as in torch, an older iterator starts again.
        iterator = self._latest_iterator() if self._latest_iterator and self._crew else None
        iterator = BatchIterator(self) if iterator is None else iterator
        self._latest_iterator = weakref.ref(iterator)
        iterator.restart()
        return iterator

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is. Without this, epochs count up from 0."""
        self._next_epoch = positive("epoch", epoch, least=0)
        for sampler in self._holders()[1:]:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    # Preloading.

    def _innermost_epoch(self) -> int | None:
        return epoch_of(self._holders()[-1])

    def _learn_sampler_step(self) -> None:
        before, now = self._sampler_epoch_at_end, self._innermost_epoch()
        if before is not None and now is not None:
            self._sampler_step = int(now != before)
        self._sampler_epoch_at_end = None

    def _preload_next(self, step: int, window: int) -> None:
        if self._preload is None:
            keepers = epoch_keepers(self._holders()[1:])
            if keepers is None or epoch_keepers([self.dataset]) is None:
                return
            self._preload = Preload(keepers, step, self.dataset, self._begin)
            self._crew = self._preload.epoch.schedule.crew
        self._preload.fill(window)

    def _work_ahead(self, epoch: Epoch) -> None:
        """Gives the next epoch the room that this one no longer needs."""
        self._sampler_epoch_at_end = self._innermost_epoch()
        advances_itself = self._sampler_epoch_at_end != epoch.progress.samplers[-1]["epoch"]
        self._preload_next(
            0 if advances_itself else self._sampler_step, self._window() - len(epoch.schedule.dealt)
        )

    def _claim_preload(self, wanted: bool = True) -> Epoch | None:
        preload, self._preload = self._preload, None
        if preload and wanted and self._kept_crew() and preload.was_right(self._next_epoch):
            return preload.adopt()
        if preload:
            preload.drop(self._holders())
        kept_on_request = self.persistent_workers and self._progress is not None
        if hasattr(self.dataset, "set_epoch") and not kept_on_request:
            self._dismiss_crew()  # their copies of the dataset are out of date
        return None

    # Checkpoints.

    def _checkpoint(self) -> Progress:
        progress = self._progress
        if self._to_resume is not None:
            return self._to_resume
        if progress is None or self._is_over(progress):
            boundary = self._boundary()
            if self._preload:  # it has used the generators already
                for now, then in zip(boundary.samplers, self._preload.epoch.progress.samplers, strict=True):
                    now["generators"] = then["generators"]
            return boundary
        if progress.bookmarks and not self.num_workers:
            return replace(progress, bookmarks=[progress.bookmarks[0] | {"state": self.dataset.state_dict()}])
        return progress

    def state_dict(self) -> dict[str, Any]:
        """The loader's place in the data, as JSON-safe values, for `load_state_dict`."""
        return self._checkpoint().to_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from a `state_dict()`, with the samples that had not been delivered."""
        saved = Progress.from_dict(state)
        if saved.started and (obstacle := self._obstacle_to(saved)):
            self._cannot_resume(obstacle)
            saved.started = False
        self._claim_preload(wanted=False)
        if isinstance(self.sampler, Order) and self.sampler.seed is not None:
            self.sampler.seed = saved.seed or 0
        self.seed, self._next_epoch, self._to_resume = saved.seed, saved.epoch, saved
        restore_samplers(self._holders(), saved.samplers)

    def _obstacle_to(self, saved: Progress) -> str | None:
        if saved.bookmarks is None or (self._iterable and not is_stateful(self.dataset)):
            return (
                f"{type(self.dataset).__name__} is iterable and has no state_dict and load_state_dict methods"
            )
        if bool(saved.bookmarks) != self._iterable:
            return "the state is from another kind of dataset (map-style or iterable)"
        if self._iterable and len(saved.bookmarks) != (self.num_workers or 1):
            return f"the state is from {len(saved.bookmarks)} workers, but num_workers={self.num_workers}"
        return None


class _OtherIndices(Exception):
    pass
