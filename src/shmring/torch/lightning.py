"""What a loader must do differently when Lightning's Trainer is the caller.

The Trainer reads one batch ahead of a loader that has no length, never asks for the batch after the last, and
when it resumes, makes its iterator before it calls `set_epoch`. It keeps only rank 0's state, and does not
always load that. It tells the loader none of this, so the facts are read from its fit loop, which is found
on the call stack."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed

from ..loader.config import LoaderConfig
from ..loader.frontend import pipeline_of
from ..loader.ledger import REVOCABLE
from ..loader.pipeline import Pipeline
from ..loader.resume.layers import datasets_in, epoch_of, follows_epoch
from ..loader.resume.private_globals import PrivateGlobals
from ..loader.resume.storage import to_state
from ..loader.sources.sampling import own_rank

_PACKAGES = "lightning.pytorch", "pytorch_lightning"
_POSTPONED = "postponed_prefetch_batches"

_private_globals: WeakKeyDictionary[Any, PrivateGlobals] = WeakKeyDictionary()  # by fit loop


def _caller(module: str, *functions: str) -> Any:
    """The `self` of one of these methods of Lightning's, if it is on the stack."""
    modules = [f"{package}.{module}" for package in _PACKAGES if package in sys.modules]
    frame = inspect.currentframe() if modules else None
    while frame is not None:
        if frame.f_code.co_name in functions and frame.f_globals.get("__name__") in modules:
            return frame.f_locals.get("self")
        frame = frame.f_back
    return None


def _load_skipped_state(loop: Any, loader: Any) -> None:
    """The Trainer loads no loader's state from a checkpoint that was taken after an epoch."""
    stateful = [one for one in loop._combined_loader.flattened if hasattr(one, "load_state_dict")]
    states = loop._combined_loader_states_to_load
    for number, one in enumerate(stateful if len(stateful) == len(states) else ()):
        if one is loader and states[number] and "version" in states[number]:
            state, states[number] = states[number], None
            loader.load_state_dict(state)
            pipeline_of(loader).skip_rest_of_epoch()  # `max_steps` may have cut it short


def _read_ahead_after_first_batch(fetcher: Any) -> None:
    """The fetcher reads ahead only from `iter()` on, and that was postponed until the hooks had run."""

    def read_ahead() -> None:
        fetcher._stop_profiler = after_fetch
        after_fetch()
        try:
            fetcher.batches.append(next(fetcher.iterator))
            fetcher.fetched += 1
        except StopIteration:
            fetcher.done = True

    if _allow_reading_ahead(fetcher) and fetcher.length is None:
        after_fetch, fetcher._stop_profiler = fetcher._stop_profiler, read_ahead


def _allow_reading_ahead(fetcher: Any) -> bool:
    postponed = vars(fetcher).pop(_POSTPONED, 0)
    if postponed:
        fetcher.prefetch_batches = postponed
    return bool(postponed)


def _stand_in_for_skipped_hook(loop: Any, dataset: Any) -> None:
    """After a checkpoint on an epoch's last batch, the Trainer starts the next epoch without calling
    `on_train_epoch_start`, which is where programs call a dataset's `set_epoch`."""
    trainer = loop.trainer
    hooks = [owner.on_train_epoch_start for owner in (trainer.lightning_module, *trainer.callbacks)]
    has_own_hook = not all(getattr(hook, "__module__", "").startswith(_PACKAGES) for hook in hooks)
    was_skipped = getattr(loop, "restarted_mid_epoch", False) and has_own_hook
    for layer in datasets_in(dataset) if was_skipped else ():
        if follows_epoch(layer) and epoch_of(layer) == trainer.current_epoch - 1:
            layer.set_epoch(trainer.current_epoch)


def _on_first_next(loop: Any, dataset: Any) -> None:
    _stand_in_for_skipped_hook(loop, dataset)
    _read_ahead_after_first_batch(loop._data_fetcher)


def before_iter(loader: Any) -> Callable[[], None] | None:
    """If the pass has to wait for the Trainer's hooks, returns what to call when it does start."""
    loop = _caller("loops.fit_loop", "setup_data", "advance")
    fetcher = loop and loop._data_fetcher
    if fetcher is None or not any(one is loader for one in loop._combined_loader.flattened):
        return None
    has_begun = _caller("loops.fit_loop", "on_advance_start", "advance") is not None
    if has_begun or loop.trainer.ckpt_path is None:
        _allow_reading_ahead(fetcher)
        if loop in _private_globals and not pipeline_of(loader).globals:  # the Trainer has made a new loader
            pipeline_of(loader).globals = _private_globals[loop]
        return None
    _load_skipped_state(loop, loader)
    _private_globals[loop] = pipeline_of(loader).globals
    if loop.restarting and pipeline_of(loader).resumes_inside_epoch:
        return None
    if getattr(fetcher, "prefetch_batches", 0):
        vars(fetcher)[_POSTPONED], fetcher.prefetch_batches = fetcher.prefetch_batches, 0
    return partial(_on_first_next, loop, loader.dataset)


def _with_all_ranks(state: dict[str, Any]) -> dict[str, Any]:
    """Every rank must call `Trainer.save_checkpoint`, so they can gather their states in it."""
    distributed = torch.distributed
    trainer = _caller("trainer.trainer", "save_checkpoint")
    if trainer is None or trainer.world_size == 1 or not distributed.is_initialized():
        return state
    states: list[Any] = [{}] * distributed.get_world_size()
    distributed.gather_object(state, states if distributed.get_rank() == 0 else None)
    return {key: value for other in (state, *states) for key, value in other.items()}


def _batches_read_ahead(loop: Any) -> int:
    if loop._data_fetcher is not None:
        return len(getattr(loop._data_fetcher, "batches", ()))
    # The fit has ended, and has thrown away what it had read.
    step = inspect.signature(loop.trainer.lightning_module.training_step)
    return int(loop.max_batches == float("inf") and "dataloader_iter" not in step.parameters)


def _reloads_next(loop: Any) -> bool:
    period = loop.trainer.reload_dataloaders_every_n_epochs
    return bool(period and loop.epoch_progress.current.started - loop._last_train_dl_reload_epoch >= period)


def state_dict(pipeline: Pipeline, config: LoaderConfig) -> dict[str, Any] | None:
    """None unless the Trainer is asking."""
    loop = _caller("loops.fit_loop", "on_save_checkpoint")
    if loop is None:
        return None
    batches = loop.epoch_loop.batch_progress
    unfinished = batches.current.ready - batches.current.processed
    if batches.is_last_batch and not unfinished:
        saved = pipeline.checkpoint(config, is_over=True)
        saved = saved.for_new_loader() if _reloads_next(loop) else saved
    else:
        saved = pipeline.checkpoint(config, min(unfinished + _batches_read_ahead(loop), REVOCABLE), False)
    return _with_all_ranks(to_state(saved, own_rank()[0]))
