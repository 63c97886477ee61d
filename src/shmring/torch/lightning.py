"""What a loader must do differently when Lightning's Trainer is the caller.

The Trainer reads one batch ahead of a loader that has no length, never asks for the batch after the last, and
when it resumes, makes its iterator before it calls `set_epoch`. It also keeps only rank 0's state. It tells
the loader none of this, so the facts are read from its fit loop, which is found on the call stack."""

import inspect
import sys
from typing import Any

import torch.distributed

from ..loader.config import LoaderConfig
from ..loader.ledger import REVOCABLE
from ..loader.pipeline import Pipeline
from ..loader.resume.storage import to_state
from ..loader.sources.sampling import own_rank

_PACKAGES = "lightning.pytorch", "pytorch_lightning"


def _caller(module: str, *functions: str) -> Any:
    """The `self` of one of these methods of Lightning's, if it is on the stack."""
    modules = [f"{package}.{module}" for package in _PACKAGES if package in sys.modules]
    frame = inspect.currentframe() if modules else None
    while frame is not None:
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__") in modules:
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def starts_lazily() -> bool:
    loop = _caller("loops.fit_loop", "setup_data")
    return loop is not None and bool(loop.restarting)


def _with_all_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """Every rank must call `Trainer.save_checkpoint`, so they can gather their states in it."""
    distributed = torch.distributed
    trainer = _caller("trainer.trainer", "save_checkpoint")
    if trainer is None or trainer.world_size == 1 or not distributed.is_initialized():
        return state
    states: list[Any] = [{}] * distributed.get_world_size()
    distributed.gather_object(state, states if distributed.get_rank() == 0 else None)
    return {key: value for other in (state, *states) for key, value in other.items()}


def state_dict(pipeline: Pipeline, config: LoaderConfig) -> dict[str, Any] | None:
    """None unless the Trainer is asking."""
    loop = _caller("loops.fit_loop", "on_save_checkpoint")
    if loop is None:
        return None
    batches, epochs = loop.epoch_loop.batch_progress, loop.epoch_progress.current
    unfinished = batches.current.ready - batches.current.processed
    is_over = not unfinished and (batches.is_last_batch or epochs.processed == epochs.ready)
    read_ahead = len(getattr(loop._data_fetcher, "batches", ()))
    saved = pipeline.checkpoint(config, 0 if is_over else min(unfinished + read_ahead, REVOCABLE), is_over)
    return _with_all_ranks(to_state(saved, own_rank()[0]))
