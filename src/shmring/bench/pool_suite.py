"""Pools and executors with two workers, beside the standard classes, loky, joblib and mpire."""

import concurrent.futures
import importlib
import multiprocessing
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice
from operator import neg
from typing import Any

import numpy as np

from . import LABEL, LIBRARY
from .contest import Contender, Row
from .isolation import Figures
from .timing import call_times, chunks, steady_rate
from .workloads import WrongData, checksum, filled

WORKERS = 2
MANY = 100_000  # items in a map
FUTURES = 2000  # in flight at once


class Calls:
    """A pool, behind the calls of multiprocessing's."""

    name, module = "mp.Pool", "multiprocessing"

    def __init__(self) -> None:
        self.library = importlib.import_module(self.module)
        self.pool = self.start()

    def start(self) -> Any:
        return self.library.get_context("fork").Pool(WORKERS)

    def apply(self, function: Any, argument: Any) -> Any:
        return self.pool.apply(function, (argument,))

    def map(self, function: Any, items: Iterable[Any]) -> Any:
        return self.pool.map(function, items)

    def imap(self, function: Any, items: Iterable[Any]) -> Any:
        return iter(self.pool.imap(function, items))

    def stop(self) -> None:
        self.pool.close()
        self.pool.join()


class OurPool(Calls):
    name, module = LABEL, LIBRARY


class Executor(Calls):
    name, module = "ProcessPoolExecutor", "concurrent.futures"

    def start(self) -> Any:
        return self.library.ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork"))

    def apply(self, function: Any, argument: Any) -> Any:
        return self.pool.submit(function, argument).result()

    def map(self, function: Any, items: Any) -> Any:
        return list(self.pool.map(function, items, chunksize=-(-len(items) // (4 * WORKERS))))

    def stop(self) -> None:
        self.pool.shutdown()


class OurExecutor(Executor):
    name, module = LABEL, LIBRARY


class Loky(Executor):
    name = module = "loky"

    def start(self) -> Any:
        return self.library.ProcessPoolExecutor(WORKERS)


class Mpire(Calls):
    name = module = "mpire"

    def start(self) -> Any:
        return self.library.WorkerPool(WORKERS, keep_alive=True)

    def imap(self, function: Any, items: Iterable[Any]) -> Any:
        return iter(self.pool.imap(function, items, chunk_size=1, max_tasks_active=1000))

    def stop(self) -> None:
        self.pool.terminate()


class Joblib(Calls):
    """It batches tiny tasks by itself, and maps large arguments from a file."""

    name = module = "joblib"

    def start(self) -> Any:
        return self.library.Parallel(WORKERS, return_as="generator").__enter__()

    def apply(self, function: Any, argument: Any) -> Any:
        return self.map(function, [argument])[0]

    def map(self, function: Any, items: Iterable[Any]) -> Any:
        return list(self.imap(function, items))

    def imap(self, function: Any, items: Iterable[Any]) -> Any:
        return iter(self.pool((function, (item,), {}) for item in items))

    def stop(self) -> None:
        self.pool.__exit__(None, None, None)


def _expect(expected: object, got: object) -> None:
    if got != expected:
        raise WrongData


def _apply(kind: type[Calls], seconds: float) -> Figures:
    return call_times(partial(kind().apply, neg, 1), partial(_expect, -1), seconds)


def _apply_large(kind: type[Calls], seconds: float) -> Figures:
    pool, array = kind(), filled(8 << 20, np.uint8)
    return call_times(
        lambda: checksum(pool.apply(np.invert, array)), partial(_expect, checksum(~array)), seconds
    )


def _imap(kind: type[Calls], seconds: float) -> Figures:
    results = kind().imap(neg, count())
    return {"tasks/s": steady_rate(chunks(lambda size: sum(islice(results, size))), seconds, 100)}


def _image(seed: int) -> Any:
    return np.full((3, 224, 224), seed, np.float32)


def _imap_images(kind: type[Calls], seconds: float) -> Figures:
    results = map(checksum, kind().imap(_image, count()))
    return {"tasks/s": steady_rate(chunks(lambda size: sum(islice(results, size))), seconds, 100)}


def _map(kind: type[Calls], seconds: float) -> Figures:
    items = list(range(MANY))
    return call_times(partial(kind().map, neg, items), partial(_expect, list(map(neg, items))), seconds)


def _row_sum(table: Any, row: int) -> int:
    return checksum(np.asarray(table[row]))


def _map_one_array(kind: type[Calls], seconds: float) -> Figures:
    """The array changes between calls, as weights do."""
    pool, table = kind(), filled((16, 4 << 20), np.uint8)

    def check_and_change(sums: object) -> None:
        _expect([checksum(row) for row in table], sums)
        table[:, 0] += 1

    return call_times(lambda: pool.map(partial(_row_sum, table.view()), range(16)), check_and_change, seconds)


def _futures(order: Callable[[Any], Any], kind: type[Calls], seconds: float) -> Figures:
    submit = kind().pool.submit

    def run() -> int:
        return sum(future.result() for future in order([submit(neg, 1) for _ in range(FUTURES)]))

    return {"us a task": call_times(run, partial(_expect, -FUTURES), seconds)["us p50"] / FUTURES}


def _start_up(kind: type[Calls], seconds: float) -> Figures:
    """The first pool of a program that has imported the library."""
    started = time.perf_counter()
    pool = kind()
    _expect([0, -1], pool.map(neg, [0, 1]))
    pool.stop()
    return {"ms": (time.perf_counter() - started) * 1e3}


def rows() -> Iterator[Row]:
    def row(name: str, job: Callable[..., Figures], *kinds: type[Calls]) -> Row:
        def modules(kind: type[Calls]) -> tuple[str, ...]:
            ours = (f"{LIBRARY}.context", f"{LIBRARY}.pool.executor")
            return (
                ours
                if kind.module == LIBRARY
                else (kind.module, "multiprocessing.pool", "concurrent.futures.process")
            )

        return Row(
            name, [Contender(kind.name, modules(kind), partial(job, kind)) for kind in kinds], patience=40
        )

    pools, executors = (OurPool, Calls, Mpire, Joblib), (OurExecutor, Executor, Loky)
    yield row("apply", _apply, *pools, Loky)
    yield row("apply, 8 MB in and out", _apply_large, *pools, Loky)
    yield row("imap, tiny tasks", _imap, *pools)
    yield row("imap, images", _imap_images, *pools)
    yield row("map, tiny tasks", _map, *pools, Loky)
    yield row("map, one 64 MB array", _map_one_array, *pools, Loky)
    yield row("start-up, Pool", _start_up, *pools)
    yield row("submit and result", _apply, *executors)
    yield row("submit, 8 MB in and out", _apply_large, *executors)
    yield row("many futures", partial(_futures, iter), *executors)
    yield row("many futures, as_completed", partial(_futures, concurrent.futures.as_completed), *executors)
    yield row("start-up, executor", _start_up, *executors)
