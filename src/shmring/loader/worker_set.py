"""Which workers run an epoch: new ones, persistent ones, or the consumer itself."""

import reprlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..workers import Task, WorkerDied, WorkerPool
from .config import LoaderConfig
from .epoch import Epoch
from .fetch import InlinePool, LoaderWorker, WorkerSpec, has_state
from .ledger import Ledger, Track
from .messages import BatchTask, Report, Start
from .resume.checkpoint import Baseline, Seeds, WorkerPosition
from .resume.generators import borrowed, global_generators
from .scheduler import Pool, TimedOut, wait_for

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = 64


def _describe_keys(tasks: list[Task]) -> str:
    keys = [_brief.repr(task.request) for task in tasks if isinstance(task, BatchTask)]
    return f"; indices in hand: {', then '.join(keys) or 'none'}"


def _delivered_up_to(position: WorkerPosition, is_stream: bool) -> Baseline | None:
    snapshot = position.snapshot
    if snapshot is None or snapshot.state is None:
        return position.baseline if position.baseline and position.baseline.state else None
    if not is_stream:
        return Baseline(snapshot.generators, snapshot.state)
    steps = sum(times for _, times in position.runs) - snapshot.steps
    return Baseline(None, None, snapshot, [max(steps, 1)])  # a state may take effect only with a batch


class WorkerSet:
    """Owns the persistent pool, and knows where its workers stood after the last epoch."""

    def __init__(self) -> None:
        self.first_seeds: Seeds | None = None  # those that persistent workers were started with
        self.baselines: list[Baseline | None] = []  # empty if unknown, as during an epoch
        self._kept: tuple[WorkerPool, WorkerSpec] | None = None
        self._ledger: Ledger | None = None  # of their latest epoch
        self._must_go_back = False  # whether they have loaded ahead of `baselines` in vain
        self._inline: LoaderWorker | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(WorkerSet()) | {"first_seeds": self.first_seeds, "baselines": self.baselines}

    def keeps(self, pool: Pool) -> bool:
        return self._kept is not None and self._kept[0] is pool

    def forget(self) -> bool:
        """Makes the next epoch start persistent workers from scratch. False if there were none."""
        had_workers = self._kept is not None
        if had_workers:
            self._kept, self._ledger, self.baselines = None, None, []
        return had_workers

    def stop(self) -> None:
        if self._kept is not None:
            self._kept[0].stop()
        self._kept = None

    def _new_pool(self, config: LoaderConfig, spec: WorkerSpec, starts: list[Task]) -> WorkerPool:
        describe = (lambda tasks: "") if spec.is_stream else _describe_keys
        handler = partial(LoaderWorker, spec)
        return WorkerPool("DataLoader worker", len(starts), handler, config.context, describe, starts)

    def _new_positions(self, ledger: Ledger) -> list[WorkerPosition]:
        """For persistent workers that stand in for earlier ones."""
        baselines = self.known_baselines(ledger.config)
        if len(baselines) == ledger.config.num_workers and all(baselines):
            return [WorkerPosition(baseline) for baseline in baselines]
        # torch seeds them only once, and they must not repeat their first random numbers.
        salt = None if ledger.seeds.base is not None else hash((ledger.seeds.epoch, ledger.seeds.rank))
        return [WorkerPosition(salt=salt) for _ in ledger.tracks]

    def _reusable_pool(self, spec: WorkerSpec) -> WorkerPool | None:
        if self._kept and not spec.works_like(self._kept[1]):
            self.baselines, self._ledger = [], None
            self.stop()
        return self._kept[0] if self._kept and self._kept[0].is_running else None

    def start(self, ledger: Ledger, positions: list[WorkerPosition] | None, verify: bool = True) -> Epoch:
        """Starts a pass on the workers. Saved `positions` get new ones."""
        config, spec = ledger.config, WorkerSpec.of(ledger.config)
        seeds = first_seeds = ledger.seeds
        pool: Pool | None = None
        if config.keeps_workers:
            pool = self._reusable_pool(spec) if positions is None else None
            if positions is None and (pool is None or self._must_go_back):
                positions = self._new_positions(ledger)
            if ledger.opening.is_first or self.first_seeds is None:
                self.first_seeds = seeds if seeds.base is not None else replace(seeds, base=0)
            first_seeds, self._must_go_back = self.first_seeds, False
        elif not config.num_workers:
            self._inline = ledger.inline = LoaderWorker(spec, previous=self._inline)
            pool = InlinePool(self._inline)
        if positions:
            ledger.tracks = [Track(position) for position in positions]
        starts = [
            Task(Start(seeds, first_seeds, positions[worker] if positions else None, verify), worker)
            for worker in range(len(ledger.tracks))
        ]
        if pool is None:
            pool = self._new_pool(config, spec, starts)
            self._kept = (pool, spec) if config.keeps_workers else None
        else:
            for start in starts:
                pool.submit(start)
        if starts[0].error is not None:  # without workers, opening the dataset fails at once, as in torch
            raise starts[0].error
        return Epoch(pool, ledger, starts)

    def follow(self, ledger: Ledger) -> None:
        """The epoch has begun."""
        self.baselines, self._ledger = [], ledger if ledger.config.keeps_workers else None

    def settle(self, epoch: Epoch) -> None:
        """Waits for the baselines that a checkpoint would need."""
        config = epoch.ledger.config
        is_continued = not config.has_new_workers(epoch.ledger.opening.is_first)
        if not config.num_workers or is_continued or has_state(config):
            epoch.await_starts(config.timeout)

    def known_baselines(self, config: LoaderConfig) -> list[Baseline | None]:
        """Without asking workers. If an epoch broke off, they go on from what they had delivered."""
        if not config.num_workers:
            return [LoaderWorker(WorkerSpec.of(config), previous=self._inline).handle(Report())]
        if self.baselines or self._ledger is None:
            return self.baselines
        return [
            _delivered_up_to(position, config.is_stream) for position in self._ledger.progress(0)[0].workers
        ]

    def ask_baselines(self, config: LoaderConfig, preloaded: Epoch | None) -> list[Baseline | None]:
        """Where the workers will stand once they have answered all that they were sent."""
        if not self.baselines and self._kept and self._kept[0].is_running:
            pool = self._kept[0]
            tasks = preloaded.starts if preloaded else [Task(Report(), worker) for worker in range(pool.size)]
            for task in () if preloaded else tasks:
                pool.submit(task)
            with suppress(WorkerDied, TimedOut):
                wait_for(pool, tasks, config.timeout)
                return [task.reply for task in tasks]
        return self.known_baselines(config)

    def go_back(self, preloaded: Epoch) -> None:
        """Undoes a preloaded epoch."""
        if self.keeps(preloaded.pool) and preloaded.pool.is_running and not preloaded.ledger.opening.is_first:
            self.baselines = self.ask_baselines(preloaded.ledger.config, preloaded)
            self._must_go_back = True
        else:
            preloaded.pool.stop()

    def restore(
        self, config: LoaderConfig, baselines: list[Baseline | None], adjust: Callable[[], None]
    ) -> None:
        """Goes to a point between epochs."""
        self._kept = self._inline = self._ledger = None
        self.baselines = baselines if config.keeps_workers else []
        if not config.num_workers and baselines and baselines[0]:
            self._inline = LoaderWorker(WorkerSpec.of(config))
            with borrowed(global_generators(), {}):
                self._inline.restore(baselines[0], adjust)
