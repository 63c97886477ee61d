"""What replaces torch's reducers for CPU memory, which would move the sender's tensors to shared memory.

Memory that the program has shared stays shared. A copy of its values travels too, and stands in if the sender
has gone. All other memory travels by value. This module is imported only when torch is in use."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.multiprocessing.reductions

from ..errors import is_shortage
from .loans import Lent, Loan, borrow
from .pickling import Values
from .reductions import itself, reduce_tensor_subclass

_theirs: Any = torch.multiprocessing.reductions
_Storage: Any = torch.UntypedStorage


class _ByDescriptor(NamedTuple):
    key: tuple[int, int]
    size: int
    lent: Lent

    def open(self) -> Any:
        descriptor = borrow(self.lent)
        if descriptor is None:
            return None
        try:
            return _Storage._new_shared_fd_cpu(descriptor, self.size)
        finally:
            os.close(descriptor)


class _ByName(NamedTuple):
    """For torch's "file_system" strategy."""

    key: bytes
    size: int
    manager: bytes

    def open(self) -> Any:
        try:
            return _Storage._new_shared_filename_cpu(self.manager, self.key, self.size)
        except RuntimeError as error:
            if is_shortage(error):
                raise
            return None  # its last user has gone


_Handle = _ByDescriptor | _ByName


def _lend(storage: Any, loan: Loan) -> _Handle | None:
    """Returns None for a storage that torch cannot share either, such as a mapped file."""
    if not storage.is_shared() or not storage.nbytes():
        return None
    try:
        descriptor = storage._get_shared_fd()
    except RuntimeError:
        manager, name, size = storage._share_filename_cpu_()
        loan.keep(storage)
        handle: _Handle = _ByName(name, size, manager)
    else:
        if descriptor < 0:
            return None
        handle = _ByDescriptor(_theirs.fd_id(descriptor), storage.nbytes(), loan.lend(descriptor, storage))
    _theirs.shared_cache[handle.key] = _theirs.StorageWeakRef(storage)
    return handle


def _open(handle: _Handle) -> Any:
    storage = _theirs.storage_from_cache(_Storage, handle.key)
    if storage is None and (storage := handle.open()) is not None:
        _theirs.shared_cache[handle.key] = _theirs.StorageWeakRef(storage)
    return storage


def _tensor_over(storage: Any, dtype: torch.dtype, *layout: Any) -> Any:
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, *layout)


def _rebuild_shared_tensor(handle: _Handle, layout: tuple[Any, ...], values: Any) -> Any:
    storage = _open(handle)
    if storage is not None:
        return _tensor_over(storage, values.dtype, *layout)
    return values if values.shape == layout[1] else values.expand(layout[1])


def _rebuild_storage(handle: _Handle | None, values: Any) -> Any:
    if not values.numel():
        return _Storage()  # torch resizes it, if it was freed under its tensor
    storage = None if handle is None else _open(handle)
    return values.untyped_storage() if storage is None else storage


def _with_grad(tensor: Any) -> Any:
    return tensor.requires_grad_()


def reduce_shared_tensor(tensor: Any, loan: Loan) -> Any:
    """For a plain tensor."""
    handle = _lend(tensor.untyped_storage(), loan)
    if handle is None:
        return itself, (Values(tensor),)
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    unexpanded = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return _rebuild_shared_tensor, (handle, layout, Values(unexpanded))


def reduce_other(obj: Any, reducer: Callable[[Any], Any], loan: Loan) -> Any:
    """For all else that torch has a reducer for. Pickle takes tensors apart into plain ones and storages."""
    if not isinstance(obj, torch.Tensor | torch.UntypedStorage) or obj.device.type != "cpu":
        return reducer(obj)
    if isinstance(obj, torch.UntypedStorage):
        return _rebuild_storage, (_lend(obj, loan), Values(_tensor_over(obj, torch.uint8)))
    if type(obj) is torch.Tensor and obj.requires_grad and not vars(obj):
        return _with_grad, (obj.detach(),)
    return reduce_tensor_subclass(obj) if vars(obj) else NotImplemented
