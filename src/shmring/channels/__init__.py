"""Channels between processes. `_core` is the extension: `binding/` wraps the C core, and `codec/` turns
messages into records and back."""

import sys

from ._core import Endpoint as _Endpoint
from ._core import Exchange, wait
from .codec.tensors import AsTensor, carrier_of
from .codec.tensors import rebuild as rebuild_tensor
from .errors import RowSizeWarning, ShutDown, is_shortage
from .queue import JoinableQueue, Queue

# Importing the extension has turned the GIL on, unless the user has forced it off.
if not getattr(sys, "_is_gil_enabled", lambda: True)():
    raise ImportError(f"{__name__.rpartition('.')[0]} needs the GIL: run without PYTHON_GIL=0 and -X gil=0")

# These are for the worker pool, and not for users.
allocate = _Endpoint._draft
call_in_place = _Endpoint._call_in_place
emplace_labelled = _Endpoint._emplace_labelled
skip = _Endpoint._skip

__all__ = [
    "AsTensor",
    "Exchange",
    "JoinableQueue",
    "Queue",
    "RowSizeWarning",
    "ShutDown",
    "allocate",
    "call_in_place",
    "carrier_of",
    "emplace_labelled",
    "is_shortage",
    "rebuild_tensor",
    "skip",
    "wait",
]
