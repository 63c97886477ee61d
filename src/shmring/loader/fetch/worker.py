"""A loader's worker: it sets itself up, and hands each pass to a fetcher."""

import random
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import TracebackType
from typing import Any

from ...workers import Allocator, Task
from ..collate import collate_into
from ..messages import Exhausted, Redo, Report, Start
from ..resume.budget import Budget
from ..resume.checkpoint import Baseline, Seeds, WorkerPosition
from ..resume.generators import seed_globals
from .fetcher import Fetcher, WorkerSpec
from .indices import IndexFetcher, InlineIndexFetcher
from .stream import StreamFetcher


def _add_salt(salt: int) -> None:
    seed = zlib.crc32(f"{random.getrandbits(64)} {salt}".encode())
    seed_globals(seed, [seed])  # with a plain int, numpy would repeat torch's numbers


class LoaderWorker:
    """Without workers there is one for each pass, which takes over from the `previous` one."""

    def __init__(
        self,
        spec: WorkerSpec,
        number: int = 0,
        allocator: Allocator | None = None,
        previous: "LoaderWorker | None" = None,
    ) -> None:
        if allocator is not None:
            collate_into(allocator.empty)
            spec = replace(spec, call_collate=allocator.call)
        self._spec, self._number = spec, number
        self._budget: Budget = previous._budget if previous else Budget()
        self.fetcher: Fetcher | None = previous.fetcher if previous else None
        self._is_set_up = False
        self._failure: tuple[Exception, TracebackType | None] | None = None
        self._has_reported_failure = False

    def _next_fetcher(self) -> Fetcher:
        spec = self._spec
        if spec.is_stream:
            return StreamFetcher(spec, self._budget, self.fetcher)
        return (IndexFetcher if spec.num_workers else InlineIndexFetcher)(spec, self._budget, self.fetcher)

    def _prepare(self, seeds: Seeds) -> None:
        self._spec.framework.prepare_worker(self._spec.dataset, self._number, self._spec.num_workers, seeds)

    def _start(self, request: Start) -> Baseline | None:
        spec, position = self._spec, request.position or WorkerPosition()
        is_new = spec.num_workers > 0 and not self._is_set_up
        if is_new:
            self._prepare(request.first_seeds)
            if spec.worker_init_fn:
                spec.worker_init_fn(self._number)
            self._is_set_up = True
        fetcher, baseline = self._next_fetcher(), position.baseline
        if baseline is None:
            is_needed = fetcher.has_state or (not is_new and (spec.num_workers > 0 or spec.is_stream))
            baseline = fetcher.baseline() if is_needed and not position.has_ended else None
        elif position.snapshot or position.current:
            fetcher.restore_generators(baseline)
        else:
            if self.fetcher is not None and spec.num_workers:
                self.fetcher.release(is_over=True)  # its `finally` blocks must not undo what is loaded
            fetcher.restore(baseline)
        if not is_new or request.seeds != request.first_seeds:
            self._prepare(request.seeds)
        if position.salt is not None and spec.num_workers:
            _add_salt(position.salt)
        self.fetcher = fetcher
        fetcher.open(position, request.verify)
        return baseline

    def _fail(self) -> Exhausted:
        """Every batch that it was to load fails; a stream has no set number of them, so it fails once."""
        if self._spec.is_stream and self._has_reported_failure:
            return Exhausted()
        self._has_reported_failure = True
        error, traceback = self._failure or (RuntimeError("the worker could not start its pass"), None)
        raise error.with_traceback(traceback)

    def handle(self, request: Any) -> Any:
        kind = type(request)
        if kind is not Start and kind is not Redo and kind is not Report:
            return self._fail() if self._failure or self.fetcher is None else self.fetcher.fetch(request)
        if kind is Redo:
            with suppress(Exception):  # it was delivered in place of the batch
                self.handle(request.keys)
            return None
        if kind is Report:
            return self._next_fetcher().baseline()
        self._failure, self._has_reported_failure = None, False
        try:
            return self._start(request)
        except Exception as error:
            if self._spec.num_workers:
                self._failure = error, error.__traceback__
            raise

    def restore(self, baseline: Baseline, adjust: Callable[[], None]) -> None:
        """Without workers: brings the dataset to a point between passes."""
        self.fetcher = self._next_fetcher()
        self.fetcher.restore(baseline, adjust)

    def close(self) -> None:
        if isinstance(self.fetcher, StreamFetcher):
            self.fetcher.close()
        self.fetcher = None


class InlinePool:
    """Stands in for a WorkerPool when there are no workers."""

    size = 1
    is_running = True

    def __init__(self, worker: LoaderWorker) -> None:
        self.worker = worker

    def submit(self, task: Task) -> None:
        try:
            task.finish(self.worker.handle(task.request))
        except Exception as error:
            task.fail(error)

    def receive(self, block: bool) -> bool:
        return False

    def stop(self) -> None:
        pass
