"""The pickler for messages that the codec cannot write itself. Their arrays and tensors stay out of it."""

import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

# An out-of-band buffer: loading puts the next of `buffers` in its place, and those are our arrays.
PLACEHOLDER = pickle.PickleBuffer(bytearray())


class Values:
    """Stands for a copy of a plain tensor's values, even if the tensor is shared."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor


def _is_in_band(buffer: pickle.PickleBuffer) -> bool:
    return buffer is not PLACEHOLDER


class Pickler(pickle.Pickler):
    def __init__(self, write: Callable[[bytes], None], reducer_override: Callable[[Any], Any]) -> None:
        vars(self).update(reducer_override=reducer_override)
        super().__init__(SimpleNamespace(write=write), 5, buffer_callback=_is_in_band)
