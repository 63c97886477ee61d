"""What the two kinds of fetcher share. A fetcher lives for one pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...records.stream import split
from ..config import Framework, LoaderConfig
from ..resume.budget import Budget
from ..resume.checkpoint import Baseline, Snapshot, WorkerPosition
from ..resume.generators import GeneratorWatch
from ..resume.layers import generators_under, state_omits_samples
from ..resume.stateful import StateTracker, is_stateful
from ..sources.records import RecordDecoder


@dataclass(frozen=True, eq=False)
class WorkerSpec:
    """All that a worker needs."""

    framework: Framework
    dataset: Any
    collate_fn: Callable[[Any], Any]
    is_batched: bool
    is_stream: bool
    request_size: int
    drop_last: bool
    num_workers: int
    worker_init_fn: Callable[[int], None] | None
    call_collate: Callable[[Callable[[Any], Any], Any], Any] | None = None  # a worker's way to call it

    def collate(self, samples: Any) -> Any:
        return self.call_collate(self.collate_fn, samples) if self.call_collate else self.collate_fn(samples)

    @classmethod
    def of(cls, config: LoaderConfig) -> "WorkerSpec":
        return cls(
            config.framework,
            RecordDecoder(split(config.dataset)[1]) if config.is_records else config.dataset,
            config.collate_fn,
            config.is_batched,
            config.is_stream,
            config.request_size,
            config.drop_last and not config.piece_size,
            config.num_workers,
            config.worker_init_fn,
        )

    def works_like(self, other: "WorkerSpec") -> bool:
        """Compares what a program may change between epochs."""
        names = "collate_fn", "worker_init_fn", "num_workers"
        return all(getattr(self, name) == getattr(other, name) for name in names)


def _own_generators(dataset: Any, collate_fn: Any) -> dict[str, Any]:
    return generators_under({"collate": collate_fn, "dataset": None if is_stateful(dataset) else dataset})


def has_state(config: LoaderConfig) -> bool:
    return is_stateful(config.dataset) or bool(_own_generators(config.dataset, config.collate_fn))


class Fetcher(ABC):
    def __init__(self, spec: WorkerSpec, budget: Budget, previous: "Fetcher | None") -> None:
        self._spec, self._budget = spec, budget
        self._is_inline = not spec.num_workers
        self._lead_up = Baseline(None, None) if previous is None else previous.lead_up()
        self.tracker = StateTracker(spec.dataset, self._lead_up, state_omits_samples(spec.dataset))
        own = _own_generators(spec.dataset, spec.collate_fn)
        self._watch = GeneratorWatch(own)
        self.has_state = self.tracker.has_owner or bool(own)
        self.is_loading = False  # stays true if a fetch is interrupted

    def lead_up(self) -> Baseline:
        return Baseline(None, None)

    def baseline(self) -> Baseline:
        """Before `open`."""
        with self._budget.spending():
            baseline = replace(
                self._lead_up, generators=self._watch.freeze(), state=self.tracker.owner_state()
            )
        self.tracker.start_from(baseline)
        return baseline

    @abstractmethod
    def restore(self, baseline: Baseline, adjust: Callable[[], None] = lambda: None) -> None:
        """Goes to a point between passes. `adjust` makes the changes that the program made there."""

    def restore_generators(self, baseline: Baseline) -> None:
        self._watch.restore(baseline.generators)
        self.tracker.start_from(baseline)

    @abstractmethod
    def open(self, position: WorkerPosition, verify: bool) -> None:
        """Starts the pass, and goes to the position's snapshot."""

    @abstractmethod
    def fetch(self, keys: Any) -> Any:
        """Returns a batch, Fetched or Exhausted."""

    @abstractmethod
    def current(self) -> Snapshot | None:
        """Without workers: the dataset's position now, if it can say."""

    def release(self, is_over: bool) -> None:  # noqa: B027
        """Lets go of the dataset's iterator, so that its `finally` blocks run."""
