"""The data loaders beside torch's, and multiprocess_reader beside the same merge over multiprocessing."""

import importlib
import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from . import LABEL, LIBRARY
from .contest import Contender, Row
from .datasets import DATASETS, DISTINCT_SAMPLES, UNTUNED, Recipe, Repeating, stack
from .isolation import Figures, start
from .timing import chunks, milliseconds, steady_rate
from .workloads import WrongData, checksum, fields, fingerprint, map_arrays

TORCH = "torch.utils.data"
TORCH_FACE = f"{LIBRARY}.torch"
WORKERS = 2
READER_DEPTH = 1000
LARGE_BYTES = 8 << 10  # smaller arrays are read anyway, by being copied out

Reader = Callable[[], Iterable[Any]]


@dataclass(frozen=True)
class Setup:
    recipe: Recipe
    workers: int = WORKERS
    tensors: bool = False  # whether samples hold tensors rather than arrays
    start_method: str = "fork"

    def dataset(self, batches: int) -> Repeating:
        samples = [self.recipe.sample(index) for index in range(DISTINCT_SAMPLES)]
        if self.tensors:
            samples = [map_arrays(importlib.import_module("torch").from_numpy, sample) for sample in samples]
        return self.recipe.dataset(samples, batches * self.recipe.batch_size)

    def loader(self, module: str, dataset: Repeating) -> Any:
        options: dict[str, Any] = {"batch_size": self.recipe.batch_size, "num_workers": self.workers}
        if self.workers:
            options["multiprocessing_context"] = multiprocessing.get_context(self.start_method)
        if self.recipe.collate:
            default_collate = importlib.import_module(module).default_collate
            options["collate_fn"] = partial(self.recipe.collate, default_collate)
        return importlib.import_module(module).DataLoader(dataset, **options)

    def check_first(self, batch: object, dataset: Repeating) -> None:
        samples = [dataset[index] for index in range(self.recipe.batch_size)]
        expected = self.recipe.collate(stack, samples) if self.recipe.collate else stack(samples)
        if fingerprint(list(fields(batch))) != fingerprint(expected):
            raise WrongData


def _progress(items: Iterator[Any]) -> Iterator[tuple[int, float]]:
    return chunks(lambda count: deque(itertools.islice(items, count), maxlen=0))


def _batches(module: str, setup: Setup) -> Iterator[Any]:
    """Batches without end, the first of them checked."""
    dataset = setup.dataset(batches=100_000)
    batches = itertools.chain.from_iterable(itertools.repeat(setup.loader(module, dataset)))
    setup.check_first(next(batches), dataset)
    return batches


def _read_large_arrays(batch: Any) -> None:
    for field in fields(batch):
        if getattr(field, "nbytes", 0) >= LARGE_BYTES:
            checksum(field)


def _throughput(module: str, setup: Setup, seconds: float) -> Figures:
    batches = map(_read_large_arrays, _batches(module, setup))
    rate = steady_rate(_progress(batches), seconds, warm_up_items=4 * WORKERS)
    return {"samples/s": rate * setup.recipe.batch_size}


def _consumer_cpu(module: str, setup: Setup, seconds: float) -> Figures:
    """All threads of a consumer that only takes batches and drops them."""
    progress = _progress(_batches(module, setup))
    rate = steady_rate(progress, seconds, warm_up_items=4 * WORKERS)
    first, started = next(progress)[0], time.process_time()
    last = next(total for total, _ in progress if total > first + rate * seconds)
    return {"us/batch": (time.process_time() - started) / (last - first) * 1e6}


def _start_up(module: str, setup: Setup, seconds: float) -> Figures:
    dataset = setup.dataset(batches=100)
    setup.loader(module, dataset)  # whatever is imported on first use, is imported outside the timing
    alive: list[Any] = []  # or the timing would include stopping the workers

    def first_batch() -> None:
        alive.append(iter(setup.loader(module, dataset)))
        alive.append(next(alive[0]))

    figures = milliseconds(first_batch)
    setup.check_first(alive[1], dataset)
    return figures


def _loader_row(name: str, job: Callable[[str, Setup, float], Figures], setup: Setup, ours: str) -> Row:
    contenders = [
        Contender(LABEL, (ours,), partial(job, ours, setup)),
        Contender("torch", (TORCH,), partial(job, TORCH, setup)),
    ]
    return Row(name, contenders, patience=60)


def _our_merge(readers: list[Reader], use_pipe: bool) -> Iterator[Any]:
    merged: Reader = importlib.import_module(LIBRARY).multiprocess_reader(readers, use_pipe, READER_DEPTH)
    return iter(merged())


def _standard_merge(readers: list[Reader], use_pipe: bool) -> Iterator[Any]:
    def forward(reader: Reader, send: Callable[[Any], None]) -> None:
        for sample in reader():
            send(sample)

    context = multiprocessing.get_context("fork")
    queue = context.Queue(READER_DEPTH)
    receivers = []
    for reader in readers:
        near, far = context.Pipe(duplex=False)
        start(forward, reader, far.send if use_pipe else queue.put)
        receivers.append(near.recv if use_pipe else queue.get)
    return (receive() for receive in itertools.cycle(receivers))


def _merge_rate(
    merge: Callable[..., Iterator[Any]], recipe: Recipe, use_pipe: bool, seconds: float
) -> Figures:
    sample = recipe.sample(0)
    samples = merge([partial(itertools.repeat, sample)] * WORKERS, use_pipe)
    if fingerprint(next(samples)) != fingerprint(sample):
        raise WrongData
    return {"samples/s": steady_rate(_progress(samples), seconds, warm_up_items=READER_DEPTH)}


def rows() -> Iterator[Row]:
    setups = {name: Setup(recipe) for name, recipe in DATASETS.items()}
    for name, setup in setups.items():
        yield _loader_row(f"numpy, {name}", _throughput, setup, LIBRARY)
    for name, setup in setups.items():
        yield _loader_row(f"torch, {name}, arrays", _throughput, setup, TORCH_FACE)
        yield _loader_row(f"torch, {name}, tensors", _throughput, replace(setup, tensors=True), TORCH_FACE)
    for name, setup in setups.items():
        yield _loader_row(f"consumer CPU, {name}", _consumer_cpu, setup, LIBRARY)
    for name in "tokens", "tabular", "fields":
        yield _loader_row(f"no workers, {name}", _throughput, replace(setups[name], workers=0), LIBRARY)
    for name, recipe in UNTUNED.items():
        yield _loader_row(name, _throughput, Setup(recipe), LIBRARY)
    for method in "fork", "spawn":
        setup = replace(setups["tabular"], start_method=method)
        yield _loader_row(f"start-up, {method}", _start_up, setup, LIBRARY)
    for (peer, use_pipe), name in itertools.product(
        [("Pipe", True), ("Queue", False)], ["tabular", "tokens"]
    ):
        ours = Contender(LABEL, (LIBRARY,), partial(_merge_rate, _our_merge, DATASETS[name], use_pipe))
        theirs = Contender(f"mp.{peer}", (), partial(_merge_rate, _standard_merge, DATASETS[name], use_pipe))
        yield Row(f"reader, use_pipe={use_pipe}, {name}", [ours, theirs])
