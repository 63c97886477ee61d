"""The life of a loader's epochs: which one comes next, and whether it is fresh, preloaded or resumed."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from .config import Extras, LoaderConfig, positive
from .epoch import Epoch
from .ledger import Ledger
from .preload import Preloaded, can_preload, would_repeat
from .resume.attributes import ChangedAttributes
from .resume.budget import Budget
from .resume.checkpoint import Checkpoint, Diverged, Opening
from .resume.frozen import freeze
from .resume.generators import borrowed, global_generators
from .resume.layers import Layers
from .resume.private_globals import PrivateGlobals
from .resuming import LengthChanged, Resumption, layout_of, obstacle, restore_opening, warn_of_lost_state
from .sources import Source, make_source
from .sources.sampling import Order, own_rank
from .worker_set import WorkerSet

_RESTART = "the epoch starts again, as it would with torch's loader"
_KEEP_PACE = "the epoch goes on in another order, to keep pace with the other ranks"
_COPIED = (
    *("extras", "seed", "globals", "_epoch", "_is_first"),
    *("_epoch_step", "_saved_preload", "_workers", "_attributes"),
)

_loader_numbers = count()


class Pipeline:
    """Each call takes the loader's options as they are then. A copy has the same epoch, but no processes."""

    def __init__(self, extras: Extras) -> None:
        self.extras, self.seed = extras, extras.seed
        self.globals = PrivateGlobals()
        self._epoch, self._is_first = 0, True  # of the next pass
        self._next: Checkpoint | Preloaded | None = None
        self._epoch_step = 1  # by how much the program advanced the samplers' epoch last time
        self._saved_preload: Opening | None = None  # what had been preloaded when a checkpoint was taken
        self._workers = WorkerSet()
        self._attributes = ChangedAttributes()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._number, self._budget = next(_loader_numbers), Budget()
        self._ledger: Ledger | None = None  # of the latest pass
        self._source: Source | None = None
        self._settled: Opening | None = None  # while an epoch starts: how things stood before
        self._epochs_at_end: list[int | None] | None = None  # the samplers', once the pass has looked ahead
        self._has_deferred = False
        self._epochs: weakref.WeakSet[Epoch] = weakref.WeakSet()
        self.iterator: weakref.ref[Any] | None = None
        self._lock, self._pid = threading.RLock(), os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: getattr(self, name) for name in _COPIED}
        return state | {"_next": self._next if isinstance(self._next, Checkpoint) else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._pid != os.getpid():  # another thread may have held it during the fork
            self._lock, self._pid, self.iterator = threading.RLock(), os.getpid(), None
        with self._lock:
            yield

    @contextmanager
    def _unsettled(self) -> Iterator[None]:
        """Starting an epoch draws seeds and takes a while. A signal handler that saves sees `_settled`."""
        try:
            yield
        finally:
            self._settled = None

    @property
    def resumes_inside_epoch(self) -> bool:
        return isinstance(self._next, Checkpoint)

    def skip_rest_of_epoch(self) -> None:
        if isinstance(self._next, Checkpoint):
            self._epoch = max(self._epoch, self._next.epoch + 1)

    def defers_pass(self, config: LoaderConfig) -> bool:
        """Without workers, a resumed pass starts with its first batch. A state that was loaded for a pass
        that nobody reads might take effect in the next one."""
        if self._has_deferred:
            self.skip_rest_of_epoch()
        self._has_deferred = self.resumes_inside_epoch and not (config.num_workers or self._has_deferred)
        return self._has_deferred

    def set_epoch(self, config: LoaderConfig, epoch: int) -> None:
        self._epoch = positive("epoch", epoch, least=0)
        for sampler in self._layers(config).epoch_samplers:
            sampler.set_epoch(epoch)
        if self._ledger is not None and self._ledger.is_released:
            self._ledger.is_over = True  # the loop broke off, and has moved on

    def _layers(self, config: LoaderConfig) -> Layers:
        sampler = None if config.is_iterable else config.sampler
        return Layers(sampler, config.dataset, config.generator, self._attributes)

    def _new_source(self, config: LoaderConfig, layers: Layers) -> Source:
        return make_source(config, layers, self._budget, self._source)

    def _opening(self, layers: Layers, source: Source | None) -> Opening:
        return Opening(
            self._epoch,
            self._is_first,
            layers.sampler_epochs(),
            layers.dataset_epochs(),
            layers.save_generators(),
            freeze(self.globals.states()),
            source.baseline if source else None,
            layers.save_attributes() if source else None,
        )

    def _drawing(self, layers: Layers | None) -> AbstractContextManager[None]:
        """If the saved run had preloaded this epoch, it has drawn already, and those draws are repeated."""
        saved, self._saved_preload = self._saved_preload, None
        if saved is None or (layers is not None and not would_repeat(saved, layers)):
            return nullcontext()
        return borrowed(global_generators(), saved.global_generators.thaw())

    def _begin(self, config: LoaderConfig, layers: Layers) -> Epoch:
        """A fresh epoch, with workers but no tasks yet."""
        source = self._new_source(config, layers)
        opening = self._opening(layers, source)
        self._settled = self._settled or opening
        seeds = config.framework.fresh_seeds(self.seed, self._epoch, *own_rank())
        are_new = config.has_new_workers(self._is_first)
        seeds = config.framework.open_sampler(config, source.open, seeds, are_new)
        return self._workers.start(Ledger(config, layers, opening, seeds, source), None)

    def preload(self, config: LoaderConfig, step: int = 0) -> None:
        layers = self._layers(config)
        if self._next is None and can_preload(config, layers, self._is_first):
            # The guessed epoch may not exist. If it is asked for after all, the error comes again.
            with suppress(Exception), self._unsettled(), self.globals.in_place():
                self._settled = self._opening(layers, None)
                with self._drawing(None):
                    self._next = Preloaded.load(config, layers, step, partial(self._begin, config, layers))

    def look_ahead(self, ending: Epoch) -> None:
        """Preloads the next epoch, once all of this one's tasks are dealt."""
        ledger = ending.ledger
        with self._locked():
            if ledger is self._ledger and self._epochs_at_end is None:
                self._epochs_at_end = ledger.layers.sampler_epochs()
                advances_itself = self._epochs_at_end != ledger.opening.sampler_epochs
                self.preload(ledger.config, 0 if advances_itself else self._epoch_step)

    def _claim(self, preloaded: Preloaded, config: LoaderConfig, layers: Layers) -> Epoch | None:
        """The preloaded epoch, or as much of it as is right."""
        old = preloaded.epoch.ledger
        has_right_keys = preloaded.has_right_keys(config, layers)
        if has_right_keys:
            preloaded.accept_keys(layers)
            if preloaded.has_right_batches(config, layers, self._epoch):
                return preloaded.epoch
        self._workers.go_back(preloaded.epoch)
        if not has_right_keys:
            return None
        opening = replace(old.opening, epoch=self._epoch, dataset_epochs=layers.dataset_epochs())
        ledger = Ledger(config, layers, opening, replace(old.seeds, epoch=self._epoch), old.source)
        ledger.waiting.extend([*preloaded.spare_tasks, *old.waiting])
        return self._workers.start(ledger, None)

    def _resume(self, saved: Checkpoint, config: LoaderConfig, layers: Layers) -> Epoch | None:
        """None if a fresh epoch is to start instead."""
        new_source = partial(self._new_source, config, layers)
        resumption = Resumption(saved, config, layers, self._workers, new_source, self.globals)
        if self._epoch > saved.epoch or resumption.has_later_epoch():
            self._source = resumption.leave()
            self._epoch, self._is_first = max(self._epoch, saved.epoch + 1), False
            return None
        try:
            return resumption.run()
        except Diverged as error:
            self._next = None
            # Only this rank may have noticed, and all must run equally many batches.
            keeps_pace = own_rank()[1] > 1 and not isinstance(error, LengthChanged)
            config.framework.cannot_resume(str(error), _KEEP_PACE if keeps_pace else _RESTART)
        if keeps_pace:
            return resumption.run(verify=False)
        self._restore_boundary(saved.restarted(), config, layers)
        return None

    def _install(self, epoch: Epoch) -> None:
        ledger = epoch.ledger
        self._epochs.add(epoch)
        self._epoch, self._is_first = ledger.opening.epoch + 1, False
        self._ledger, self._source = ledger, ledger.source
        self._next = self._settled = self._epochs_at_end = None
        self._workers.follow(ledger)

    def start_epoch(self, config: LoaderConfig) -> Epoch:
        with self._locked(), self._unsettled():
            layers, upcoming, epoch = self._layers(config), self._next, None
            self._ledger, self._has_deferred = None, False
            if self._epochs_at_end is not None and not isinstance(upcoming, Checkpoint):
                self._epoch_step = int(layers.sampler_epochs() != self._epochs_at_end)
            if isinstance(upcoming, Checkpoint):
                epoch = self._resume(upcoming, config, layers)
            self._next = upcoming if epoch else None
            with self.globals.in_place():
                if isinstance(upcoming, Preloaded):
                    self._settled = self._opening(layers, None)
                    epoch = self._claim(upcoming, config, layers)
                with nullcontext() if epoch else self._drawing(layers):
                    epoch = epoch or self._begin(config, layers)
                    self._install(epoch)
                    epoch.scheduler.fill(config.window)
            self._workers.settle(epoch)
            return epoch

    def end_epoch(self, epoch: Epoch) -> None:
        """The last batch has been delivered."""
        with self._locked():
            if epoch.ledger is self._ledger and self._workers.keeps(epoch.pool):
                self._workers.baselines = self._workers.ask_baselines(epoch.ledger.config, self._preloaded())
            epoch.ledger.is_over = True

    def release(self, epoch: Epoch) -> None:
        """The pass will not go on."""
        try:
            epoch.ledger.release()
        finally:
            if not self._workers.keeps(epoch.pool):
                epoch.pool.stop()

    def _preloaded(self) -> Epoch | None:
        return self._next.epoch if isinstance(self._next, Preloaded) else None

    def renew_workers(self) -> None:
        """The next pass starts persistent workers as the first did."""
        if self._ledger is not None and self._workers.forget():
            self._is_first = True
            if preloaded := self._preloaded():
                preloaded.pool.stop()
                self._next = None

    def close(self) -> None:
        for epoch in [*self._epochs, self._preloaded()]:
            if epoch is not None:
                epoch.pool.stop()
        self._workers.stop()

    def checkpoint(self, config: LoaderConfig, revoked: int = 0, is_over: bool | None = None) -> Checkpoint:
        """The last `revoked` batches count as undelivered. A trainer knows whether the epoch `is_over`."""
        if isinstance(self._next, Checkpoint):
            return self._next
        ledger, preloaded = self._ledger, self._preloaded()
        progress, baselines, problem = None, [], None
        if ledger is not None and not (ledger.is_over if is_over is None else is_over):
            config, now = ledger.config, self._settled or self._opening(ledger.layers, None)
            progress, problem = ledger.progress(revoked)
        elif self._settled is not None:
            now = self._settled
            baselines = self._workers.known_baselines(config)
        else:
            layers = self._layers(config)
            source = self._new_source(config, layers)
            now, problem = self._opening(layers, source), None if self._is_first else source.problem
            if not (self._is_first and config.num_workers):
                baselines = self._workers.ask_baselines(config, preloaded)
        if problem:
            config.framework.cannot_save(problem)
        return Checkpoint(
            own_rank()[0],
            self.seed,
            layout_of(config),
            now,
            progress,
            self._workers.first_seeds,
            baselines,
            self._next.drawn_from if isinstance(self._next, Preloaded) else self._saved_preload,
            self._number,
            epoch_step=self._epoch_step,
        )

    def _restore_boundary(self, saved: Checkpoint, config: LoaderConfig, layers: Layers) -> None:
        now, layout = saved.now, layout_of(config)
        self._epoch, self._is_first, self._saved_preload = now.epoch, now.is_first, saved.preloaded
        self._source = make_source(config, layers, self._budget, previous=None)
        restore_opening(now, layers, self._source)
        then = saved.layout or layout
        fits = (saved.rank, then.ranks, then.num_workers) == (own_rank()[0], layout.ranks, layout.num_workers)
        warn_of_lost_state([] if fits or now.is_first else saved.baselines)
        adjust = partial(layers.set_epochs, [], now.dataset_epochs)
        self._workers.restore(config, saved.baselines if fits else [], adjust)

    def load(self, config: LoaderConfig, saved: Checkpoint) -> None:
        with self._locked():
            if reason := obstacle(saved, config):
                config.framework.cannot_resume(reason, _RESTART)
                saved = saved.restarted()
            if preloaded := self._preloaded():
                preloaded.pool.stop()
            self._next = self._ledger = self._source = None
            self._has_deferred = False
            has_looked_ahead = saved.preloaded is not None and not saved.now.is_first
            self._epochs_at_end = saved.now.sampler_epochs if has_looked_ahead else None
            layers = self._layers(config)
            for sampler in layers.samplers:
                if isinstance(sampler, Order) and None not in (sampler.seed, saved.seed):
                    sampler.seed = saved.seed
            self.seed, self._epoch_step, self._saved_preload = saved.seed, saved.epoch_step, saved.preloaded
            self._workers.first_seeds = saved.first_seeds and replace(saved.first_seeds, rank=own_rank()[0])
            self.globals = PrivateGlobals(
                saved.now.global_generators.thaw(), saved.progress is not None, saved.loader_number
            )
            if saved.progress is None:
                self._restore_boundary(saved, config, layers)
                return
            opening = saved.progress.opening
            self._next, self._epoch, self._is_first = saved, opening.epoch, opening.is_first
            self._workers.restore(config, [], lambda: None)
            layers.set_epochs(opening.sampler_epochs, opening.dataset_epochs)
            layers.restore_generators(saved.now.generators)
