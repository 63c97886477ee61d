"""Very large arrays that recur in a series of requests, stored once instead of copied into each."""

import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from .codec import loans

_MOST_STORED = 32  # each takes a descriptor


def _thaw(lent: loans.Lent, shape: tuple[int, ...], dtype: np.dtype[Any], order: Any) -> NDArray[Any]:
    descriptor = loans.borrow(lent)
    if descriptor is None:
        raise ConnectionError(f"process {lent.pid} holds one of this task's arrays, and cannot be reached")
    try:
        memory: Any = _core.Thawed(descriptor, os.fstat(descriptor).st_size)
        return np.ndarray(shape, dtype, memory, order=order)
    finally:
        os.close(descriptor)


def _release(loan: loans.Loan, descriptor: int) -> None:
    loan.cancel()
    os.close(descriptor)


def _release_all() -> None:
    """A worker that is forked during a map must not keep the files for life."""
    for stored in list(_stored):
        stored.release()


_stored: "weakref.WeakSet[_Stored]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_release_all)


class _Stored:
    """It unpickles as an array whose writes nobody else sees."""

    def __init__(self, array: NDArray[Any]) -> None:
        loan, descriptor = loans.Loan(), _core.freeze(array)
        self.release = weakref.finalize(self, _release, loan, descriptor)
        self.release.atexit = False
        _stored.add(self)
        order = "C" if array.flags.c_contiguous else "F"
        self._arguments = loan.lend(descriptor, None), array.shape, array.dtype, order

    def __reduce__(self) -> tuple[Any, ...]:
        return _thaw, self._arguments


class Repeats:
    """For requests between which the arrays do not change. It must live until they are answered."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Any], object, _Stored | None]] = {}
        self._stored: list[_Stored] = []

    def __call__(self, array: NDArray[Any], request: object) -> _Stored | None:
        """Returns what to send in place of the array, from the second request on that holds it."""
        known, first_request, stored = self._seen.get(id(array), (None, None, None))
        if known is None or known() is not array:
            self._seen[id(array)] = weakref.ref(array), request, None
            return None
        if (
            stored is None
            and request != first_request
            and array.flags.forc
            and len(self._stored) < _MOST_STORED
        ):
            with suppress(OSError, MemoryError):  # it is copied instead
                stored = _Stored(array)
                self._stored.append(stored)
                self._seen[id(array)] = known, first_request, stored
        return stored
