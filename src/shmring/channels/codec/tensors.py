"""Dense CPU tensors as plain memory. torch is imported only to rebuild one, as unpickling would."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Fields = tuple[Any, int, np.dtype[Any], tuple[int, ...], tuple[int, ...], str | None]

_MOST_DIMENSIONS = 32  # in numpy 1


@cache
def carrier_of(dtype: Any) -> tuple[np.dtype[Any], str | None]:
    """The numpy dtype that holds a torch dtype's bits, and the torch dtype's name if the two differ."""
    name = str(dtype).removeprefix("torch.")
    # Not np.dtype(name): other libraries register names such as bfloat16.
    for code in "?bBhHiIlLefdFD":
        if np.dtype(code).name == name:
            return np.dtype(code), None
    return np.dtype(f"i{dtype.itemsize}"), name


def describe(obj: Any) -> Fields | None:
    """Storage, address, carrier, shape, strides and dtype name, if those are all there is to `obj`.

    `Tensor.numpy()` would do, but it makes the sender's tensor unresizable."""
    torch = sys.modules.get("torch")
    if torch is None or type(obj) is not getattr(torch, "Tensor", None):
        return None
    if not obj.is_cpu or obj.layout is not torch.strided or obj.requires_grad or obj.__dict__:
        return None
    if obj.is_quantized or obj.is_nested or obj.is_conj() or obj.is_neg():
        return None
    address, shape = obj.data_ptr(), obj.shape
    if len(shape) > _MOST_DIMENSIONS or (not address and obj.numel()):
        return None
    carrier, name = carrier_of(obj.dtype)
    return obj.untyped_storage(), address, carrier, shape, obj.stride(), name


def rebuild(array: NDArray[Any], dtype_name: str | None) -> Any:
    torch = sys.modules.get("torch") or __import__("torch")
    tensor = torch.from_numpy(array)
    return tensor if dtype_name is None else tensor.view(getattr(torch, dtype_name))


class AsTensor(np.ndarray[Any, Any]):
    """An array that arrives as a tensor. Making a tensor only to send it costs ten times as much."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return rebuild, (self.view(np.ndarray), None)


def with_grad(tensor: Any) -> Any:
    return tensor.requires_grad_()


def reduce_by_value(obj: Any) -> Any:
    """For an object in CPU memory that `describe` refuses, in place of the reducer that would alias it."""
    if type(obj) is sys.modules["torch"].Tensor and obj.requires_grad and not obj.__dict__:
        return with_grad, (obj.detach(),)
    return NotImplemented
