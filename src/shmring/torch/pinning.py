"""Pinning copies into torch's own pinned memory, which torch guards until copies from it have ended."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

_THREAD_NAME = "pin_memory"


def _set_up_thread(set_device: Callable[[int], None], device: int) -> None:
    torch.set_num_threads(1)  # for this thread: a copy on every core would slow the training step
    set_device(device)


class TorchPinner:
    """With workers, batches are pinned on a thread as soon as they arrive."""

    def __init__(self, thread: ThreadPoolExecutor | None) -> None:
        self._thread = thread

    def start(self, batch: Any) -> Callable[[], Any]:
        if self._thread is None:
            return partial(pin_memory, batch)
        return self._thread.submit(pin_memory, batch).result

    def close(self) -> None:
        if self._thread is not None:
            # The garbage collector may call this on that very thread.
            is_own_thread = threading.current_thread().name.startswith(_THREAD_NAME)
            self._thread.shutdown(wait=not is_own_thread, cancel_futures=True)


def make_pinner(on_thread: bool) -> TorchPinner | None:
    accelerator: Any = getattr(torch, "accelerator", None)  # since torch 2.6
    if not (accelerator or torch.cuda).is_available():
        warnings.warn("'pin_memory' argument is set as true but no accelerator is found", stacklevel=7)
        return None
    if not on_thread:
        return TorchPinner(None)
    if hasattr(accelerator, "set_device_index"):
        device = accelerator.set_device_index, accelerator.current_device_index()
    else:
        device = torch.cuda.set_device, torch.cuda.current_device()
    return TorchPinner(ThreadPoolExecutor(1, _THREAD_NAME, _set_up_thread, device))
