"""The methods that both loaders add to torch's.

A loader has one private attribute of ours, so that a subclass may use any other name."""

import copy
from abc import abstractmethod
from typing import Any, TypeVar

from .config import Extras, LoaderConfig, positive, refuse
from .iterator import BatchIterator
from .pipeline import Pipeline
from .resume.storage import from_state, to_state
from .sources.sampling import own_rank, partition

Loader = TypeVar("Loader", bound="Frontend")

_PIPELINE = "__pipeline__"


def pipeline_of(loader: "Frontend") -> Pipeline:
    pipeline: Pipeline = vars(loader)[_PIPELINE]
    return pipeline


def has_pipeline(loader: "Frontend") -> bool:
    return _PIPELINE in vars(loader)


def attach_pipeline(loader: Any, extras: Extras, is_iterable: bool, shuffle: bool, has_sampler: bool) -> None:
    """Checks the extra options, once the others are set."""
    preloads = extras.early_preload or extras.load_indefinitely
    refuse(preloads and not loader.num_workers, "early_preload and load_indefinitely need num_workers > 0")
    if extras.rebatched_worker_size is not None:
        positive("rebatched_worker_size", extras.rebatched_worker_size)
    if extras.auto_distributed_partitioning:
        refuse(
            is_iterable or has_sampler,
            "auto_distributed_partitioning needs a map-style dataset and no sampler of yours",
        )
        seed = (extras.seed or 0) if shuffle else None
        samplers = partition(loader.dataset, seed, loader.batch_size, loader.drop_last)
        vars(loader).update(zip(("sampler", "batch_sampler"), samplers, strict=True))  # torch guards these
    # Lightning reads these to rebuild a loader. We never do, so a subclass may have its own.
    for name, value in vars(extras).items():
        if not hasattr(type(loader), name):
            vars(loader).setdefault(name, value)
    pipeline = vars(loader)[_PIPELINE] = Pipeline(extras)
    if extras.early_preload:
        pipeline.preload(loader.__config__())


class Frontend:
    @abstractmethod
    def __config__(self) -> LoaderConfig:
        """The options as they are now."""

    def set_epoch(self, epoch: int) -> None:
        """Say which epoch the next pass is, and tell the sampler. Without this, epochs count up from 0."""
        pipeline_of(self).set_epoch(self.__config__(), epoch)

    def state_dict(self) -> dict[str, Any]:
        """The loader's place in the data, for `load_state_dict`.

        It can be saved as JSON or read back with `weights_only`, unless the state of the dataset or sampler
        holds objects of other classes than Python's containers, arrays and tensors."""
        return to_state(pipeline_of(self).checkpoint(self.__config__()), own_rank()[0])

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict()`: the next pass is the rest of its epoch, with the same batches.

        Raises:
            ValueError: It is no loader's state, or is from a later release. The numpy loader also raises
                this, here or when the pass starts, if the epoch cannot be repeated; torch's warns.
        """
        pipeline, saved = pipeline_of(self), from_state(state, own_rank()[0])
        BatchIterator.rewind_if_unread(pipeline)
        pipeline.load(self.__config__(), saved)

    def close(self) -> None:
        """Stop all of this loader's workers. A pass that they served raises; a new pass starts new ones."""
        pipeline_of(self).close()

    def __enter__(self: Loader) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same options and epoch, but none of the processes."""
        return vars(self) | {_PIPELINE: copy.deepcopy(pipeline_of(self))}
