"""Dense CPU tensors as plain memory. torch is imported only to rebuild one, as unpickling would."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


@cache
def carrier_of(dtype: Any) -> tuple[np.dtype[Any], str | None]:
    """The numpy dtype that holds a torch dtype's bits, and the torch dtype's name if the two differ."""
    name = str(dtype).removeprefix("torch.")
    # np.dtype(name) will not do, since other libraries register names such as bfloat16.
    for code in "?bBhHiIlLefdFD":
        if np.dtype(code).name == name:
            return np.dtype(code), None
    return np.dtype(f"i{dtype.itemsize}"), name


def is_torchs_reducer(reducer: object) -> bool:
    return getattr(reducer, "__module__", None) == "torch.multiprocessing.reductions"


def run_addresses(
    start: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> NDArray[Any]:
    """Where each contiguous run of a strided array begins, in C order."""
    axes, run = list(zip(shape, strides, strict=True)), itemsize
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]
    addresses = np.array([start], np.uintp)
    for length, stride in axes:
        addresses = np.add.outer(addresses, np.arange(length, dtype=np.uintp) * np.uintp(stride)).ravel()
    return addresses


def rebuild(array: NDArray[Any], dtype_name: str | None) -> Any:
    torch = sys.modules.get("torch") or __import__("torch")
    tensor = torch.from_numpy(array)
    return tensor if dtype_name is None else tensor.view(getattr(torch, dtype_name))


def rebuild_in_newer_dtype(storage: Any, *arguments: Any) -> Any:
    """Stands in for torch's `_rebuild_tensor_v3`, which is given an untyped storage and fails unless a typed
    one arrives, as it does from `torch.load`."""
    torch = sys.modules["torch"]
    if isinstance(storage, torch.UntypedStorage):
        storage = torch.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)
    return torch._utils._rebuild_tensor_v3(storage, *arguments)


class AsTensor(np.ndarray[Any, Any]):
    """An array that arrives as a tensor. Making a tensor only to send it costs ten times as much."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return rebuild, (self.view(np.ndarray), None)
