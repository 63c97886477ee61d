"""Taking up an interrupted epoch: the sampler is replayed, and each worker goes back to its position."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..workers import Task
from .config import LoaderConfig
from .epoch import Epoch
from .ledger import Ledger, Overlap
from .messages import Redo
from .resume.checkpoint import (
    Baseline,
    Checkpoint,
    Diverged,
    Layout,
    Opening,
    Progress,
    Snapshot,
    WorkerPosition,
)
from .resume.generators import borrowed, global_generators, restore_all, save_all
from .resume.layers import Layers
from .resume.private_globals import PrivateGlobals
from .resume.stateful import is_stateful
from .sources import IndexSource, Source
from .sources.sampling import own_rank
from .worker_set import WorkerSet


class LengthChanged(Diverged):
    """Unlike the order, this is a fact that all ranks share."""


def layout_of(config: LoaderConfig) -> Layout:
    batch_size = None if config.batch_size is None else int(config.batch_size)
    return Layout(own_rank()[1], config.num_workers, batch_size, config.piece_size)


def obstacle(saved: Checkpoint, config: LoaderConfig) -> str | None:
    """Why this loader cannot go on inside the saved epoch."""
    progress, now = saved.progress, layout_of(config)
    if progress is None:
        return None
    then = saved.layout or now
    if (progress.sampler is None) != config.is_stream:
        return "the state is from another kind of dataset (map-style or iterable)"
    if then.ranks != now.ranks:
        return f"the state is from a world size of {then.ranks}, but it is now {now.ranks}"
    if not config.is_stream:
        changed = then.batch_size != now.batch_size
        return (
            f"the state is from a batch size of {then.batch_size}, not {now.batch_size}" if changed else None
        )
    if not progress.workers:
        return "the state does not hold the dataset's position"
    if len(progress.workers) != (now.num_workers or 1):
        return f"the state is from {len(progress.workers)} workers, but num_workers={now.num_workers}"
    if then.piece_size != now.piece_size or (progress.skip_rows and now.piece_size is None):
        return f"the state is from another rebatched_worker_size than {now.piece_size}"
    return None


def warn_of_lost_state(states: Iterable[Snapshot | Baseline | None]) -> None:
    if any(saved is not None and saved.state is not None for saved in states):
        warnings.warn(
            "the dataset's state is not restored: it is from another rank, world size or number of workers",
            stacklevel=4,
        )


def restore_opening(opening: Opening, layers: Layers, source: Source) -> None:
    def adjust() -> None:
        layers.restore_attributes(opening.attributes)
        layers.set_epochs(opening.sampler_epochs, opening.dataset_epochs)
        layers.restore_generators(opening.generators)

    if isinstance(source, IndexSource):
        with borrowed(global_generators(), {}):
            source.restore(opening.sampler, adjust)
    else:
        adjust()


class Resumption:
    def __init__(
        self,
        saved: Checkpoint,
        config: LoaderConfig,
        layers: Layers,
        workers: WorkerSet,
        new_source: Callable[[], Source],
        private: PrivateGlobals,
    ) -> None:
        assert saved.progress is not None
        self._saved, self._config, self._layers = saved, config, layers
        self._progress: Progress = saved.progress
        self._workers, self._new_source, self._private = workers, new_source, private
        self._rank, self._ranks = own_rank()
        self._is_own = saved.rank == self._rank
        then, now = saved.layout, layout_of(config)
        self._is_dealt_alike = config.is_stream or (
            then is not None and (then.num_workers, then.piece_size) == (now.num_workers, now.piece_size)
        )
        self._draws_lazily = False  # whether the sampler drew from the global generators after its first key

    def _positions(self) -> list[WorkerPosition]:
        """Another rank's state has that rank's random numbers, and perhaps its samples."""
        progress = self._progress
        if self._is_own and self._is_dealt_alike:
            return progress.workers
        if progress.sampler is None:
            return [WorkerPosition(runs=position.runs) for position in progress.workers]
        warn_of_lost_state(one.current or one.snapshot or one.baseline for one in progress.workers)
        salt = hash((progress.opening.epoch, progress.sampler.drawn, self._rank))
        return [WorkerPosition(salt=salt) for _ in range(self._config.num_workers or 1)]

    def _open(self) -> Ledger:
        config, progress, opening = self._config, self._progress, self._progress.opening
        source = self._new_source()
        restore_opening(opening, self._layers, source)
        seeds = progress.seeds
        fresh = config.framework.fresh_seeds(self._saved.seed, opening.epoch, self._rank, self._ranks)
        if seeds is None or not config.is_stream:
            then = replace(config, num_workers=(self._saved.layout or config).num_workers)
            is_new = config.has_new_workers(opening.is_first)
            drawn = config.framework.open_sampler(then, source.open, fresh, is_new)
            seeds = drawn if seeds is None or (seeds.base is None and is_new) else seeds
        return Ledger(config, self._layers, opening, replace(seeds, rank=fresh.rank), source)

    def _replay_sampler(self, epoch: Epoch, start: Snapshot | None, verify: bool, reloads: bool) -> None:
        progress, ledger = self._progress, epoch.ledger
        assert isinstance(ledger.source, IndexSource) and progress.sampler is not None
        pending = {number for number, _, _ in progress.pending}
        workers = {(number, piece): worker for number, piece, worker in progress.pending}
        redo = {
            (number, piece): worker
            for worker, track in enumerate(ledger.tracks)
            for number, piece in track.position.redo
        }
        after_first = None
        try:
            for task in ledger.source.replay(progress.sampler, start, verify):
                key = task.number, task.piece
                if task.number >= progress.sampler.drawn:
                    ledger.waiting.append(task)
                elif task.number in pending:
                    worker = workers.get(key, -1) if self._is_dealt_alike else -1
                    if worker < 0 and self._is_dealt_alike:
                        ledger.waiting.append(task)
                    else:
                        epoch.scheduler.deal(task, worker)
                elif key in redo or reloads:
                    if task.error is None:
                        epoch.pool.submit(Task(Redo(task.request), redo.get(key, 0)))
                    ledger.tracks[redo.get(key, 0)].insist_on(task)
                    task.request = None
                after_first = after_first or save_all(global_generators())
        except Diverged:
            self._draws_lazily = after_first not in (None, save_all(global_generators()))
            raise
        finally:
            if not ledger.source.has_length(progress.sampler):
                raise LengthChanged(f"the number of batches is no longer {progress.sampler.length}")

    def _attempt(self, start: Snapshot | None, verify: bool, reloads: bool = False) -> Epoch:
        progress = self._progress
        with borrowed(global_generators(), progress.opening.global_generators.thaw()):
            ledger, positions = self._open(), self._positions()
            ledger.overlap = Overlap(progress.skip_rows, progress.skip_errors)
            if self._is_dealt_alike:
                ledger.turns = tuple(progress.turns)
            if reloads:
                positions = [WorkerPosition(positions[0].baseline)]
            epoch = self._workers.start(ledger, positions, verify)
            try:
                if progress.sampler is not None:
                    self._replay_sampler(epoch, start, verify and self._is_own, reloads)
                else:
                    for _, _, worker in progress.pending:
                        ledger.source.draw(ledger.waiting)
                        if worker >= 0:
                            epoch.scheduler.deal(ledger.waiting.pop(), worker)
                epoch.await_starts(0)
                for task in epoch.starts:
                    if task.error is not None:
                        raise task.error
            except BaseException:
                epoch.pool.stop()
                raise
            reads_ahead = self._saved.reads_ahead and not self._config.num_workers
            if reads_ahead:
                restore_all(global_generators(), self._saved.now.global_generators.thaw())
                epoch.scheduler.fill(1)
            if progress.was_interrupted or reads_ahead:
                self._private.adopt(save_all(global_generators()))
        # Version 1 does not say whether the sampler had ended, and so whether it had made its last draws.
        if self._saved.layout is not None and not (progress.was_interrupted or reads_ahead):
            self._layers.set_epochs(self._saved.now.sampler_epochs, [])
            self._layers.restore_generators(self._saved.now.generators)
        return epoch

    def _attempts(self, verify: bool) -> Iterator[Callable[[], Epoch]]:
        sampler = self._progress.sampler
        if start := sampler and (sampler.current or sampler.snapshot):
            yield partial(self._attempt, start, verify)
        yield partial(self._attempt, None, verify)
        # Without workers, the sampler and the dataset may have taken turns with one generator.
        if self._draws_lazily and self._is_dealt_alike and not self._config.num_workers:
            yield partial(self._attempt, None, verify, reloads=True)

    def run(self, verify: bool = True) -> Epoch:
        """Raises Diverged. After any other error, it can be tried again."""
        layers, reason = self._layers, ""
        epochs, generators = (layers.sampler_epochs(), layers.dataset_epochs()), layers.save_generators()
        attributes = layers.save_attributes(with_unchanged=True)
        for attempt in self._attempts(verify):
            try:
                return attempt()
            except BaseException as error:
                layers.restore_attributes(attributes)
                layers.set_epochs(*epochs)
                layers.restore_generators(generators)
                if type(error) is not Diverged:
                    raise
                reason = str(error)
        raise Diverged(reason)

    def has_later_epoch(self) -> bool:
        """Whether the program has told a sampler or dataset to move on."""
        opening, layers = self._progress.opening, self._layers
        pairs = [
            *zip(layers.sampler_epochs(), opening.sampler_epochs, strict=False),
            *zip(layers.dataset_epochs(), opening.dataset_epochs, strict=False),
        ]
        return any(now is not None and then is not None and now > then for now, then in pairs)

    def leave(self) -> Source | None:
        """Skips the rest of the epoch. The next one starts from what this one left in samplers and workers.

        A last batch is redone, since they may apply a loaded state only when they are next asked for one."""
        config, layers, progress = self._config, self._layers, self._progress
        epochs = zip(layers.sampler_epochs(), progress.opening.sampler_epochs, strict=False)
        changed = [None if now == then else now for now, then in epochs]
        dataset_epochs, generators, source = layers.dataset_epochs(), layers.save_generators(), None
        self._saved = replace(self._saved, reads_ahead=False)
        if progress.sampler is not None:
            self._progress = replace(progress, sampler=replace(progress.sampler, current=None))
        else:
            self._progress = replace(
                progress, workers=[replace(one, current=None) for one in progress.workers]
            )
        is_inline_state = not config.num_workers and is_stateful(config.dataset)
        with suppress(Diverged):
            if not config.is_iterable or config.keeps_workers or is_inline_state:
                epoch = self.run()
                with borrowed(global_generators(), {}):
                    epoch.scheduler.fill(config.window)
                epoch.ledger.release()
                source = epoch.ledger.source
        layers.set_epochs(changed, dataset_epochs)
        layers.restore_generators(generators)
        self._private.leave_epoch()
        return source
