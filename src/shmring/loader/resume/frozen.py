"""Copies of a dataset's or sampler's state, as bytes that are safe to load.

The bytes are a pickle that can name nothing but the few constructors below, so a checkpoint that was opened
with `weights_only` cannot run code. Any other object is set aside, and goes into the checkpoint as itself."""

import base64
import collections
import io
import pickle
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _array(data: bytes, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _scalar(array: NDArray[Any]) -> Any:
    return array[()]


def _tensor(data: NDArray[np.uint8], dtype: str, shape: tuple[int, ...]) -> Any:
    torch = import_module("torch")
    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    tensor.reshape(-1).view(torch.uint8).copy_(torch.from_numpy(data))
    return tensor


def _set_aside(index: int) -> Any:
    raise pickle.UnpicklingError("only `thaw` can load this")


# Checkpoints store these names.
_CONSTRUCTORS: dict[str, Any] = {
    constructor.__name__: constructor
    for constructor in (
        *(_array, _scalar, _tensor, _set_aside),
        *(int, float, complex, list, set, dict, range),
        *(collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque),
    )
}
_CONSTRUCTOR_IDS = set(map(id, _CONSTRUCTORS.values()))


def is_dense_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not getattr(torch, "Tensor", None):
        return False
    return value.is_cpu and value.layout is torch.strided and not (value.is_quantized or value.is_nested)


def bytes_of(tensor: Any) -> NDArray[np.uint8]:
    """A copy, since `numpy()` would make the tensor itself unresizable."""
    torch = sys.modules["torch"]
    copy = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    data: NDArray[np.uint8] = copy.view(torch.uint8).numpy()
    return data


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.set_aside: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in _CONSTRUCTOR_IDS or id(kind) in _CONSTRUCTOR_IDS:
            return NotImplemented
        if kind is np.ndarray and value.dtype.kind in "biufcmMSU" and value.itemsize:
            return _array, (value.tobytes(), value.dtype.str, value.shape)
        if isinstance(value, np.number | np.bool_ | np.character | np.datetime64):
            return _scalar, (np.asarray(value),)
        if is_dense_tensor(value) and not value.requires_grad:
            return _tensor, (bytes_of(value), str(value.dtype).removeprefix("torch."), tuple(value.shape))
        self.set_aside.append(value)
        return _set_aside, (len(self.set_aside) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, set_aside: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._constructors = _CONSTRUCTORS | {_set_aside.__name__: lambda index: set_aside[index]}

    def find_class(self, module: str, name: str) -> Any:
        if name not in self._constructors:
            raise pickle.UnpicklingError(f"a loader's state cannot name {module}.{name}")
        return self._constructors[name]


@dataclass(frozen=True)
class Frozen:
    data: bytes
    others: bytes | None = None  # the objects that were set aside, always pickled by this program

    def set_aside(self) -> list[Any]:
        return pickle.loads(self.others) if self.others else []

    def thaw(self) -> Any:
        return _Unpickler(self.data, self.set_aside()).load()

    @cached_property
    def text(self) -> str:
        """Cached, since Accelerate asks for a checkpoint after every batch."""
        return base64.b64encode(self.data).decode()

    @classmethod
    def from_text(cls, text: str, set_aside: list[Any]) -> "Frozen":
        return cls(base64.b64decode(text, validate=True), pickle.dumps(set_aside) if set_aside else None)


def freeze(value: Any) -> Frozen:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return Frozen(file.getvalue(), pickle.dumps(pickler.set_aside) if pickler.set_aside else None)
