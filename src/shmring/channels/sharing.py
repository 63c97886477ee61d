"""How a channel's descriptors reach another process: with its arguments when it is spawned, or on loan in a
message. The imports inside functions are slow, and a program that attaches by name needs none of them."""

import os
import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from . import _core

if TYPE_CHECKING:
    from .codec.loans import Lent, Loan

_reducing = threading.local()  # has a `loan` while a channel is reduced for a message
# Both ends of a pipe have one file, and a process can inherit each descriptor only once.
_inherited: WeakKeyDictionary[object, dict[int, "_Exported"]] = WeakKeyDictionary()


class Received:
    """A descriptor that has arrived. It is closed unless a channel takes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._is_taken = descriptor, False

    def take(self) -> int:
        was_taken, self._is_taken = self._is_taken, True
        return os.dup(self._descriptor) if was_taken else self._descriptor

    def __del__(self) -> None:
        if not self._is_taken:
            os.close(self._descriptor)


class _Exported:
    """It unpickles as what a function returns."""

    def __init__(self, receive: Any, *arguments: Any) -> None:
        self._reduction = receive, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction


def _inherit(duplicate: Any) -> Received:
    return Received(duplicate.detach())


def _borrow(lent: "Lent", kind: str, must_settle: bool) -> Received:
    from .codec import loans

    descriptor = loans.borrow(lent)
    if descriptor is None:
        raise ConnectionError(
            f"the message holds a {kind}, which can be received only once, while its sender lives; process"
            f" {lent.pid} has exited, cannot be reached, or has already handed it over"
        )
    received = Received(descriptor)
    if must_settle:
        loans.settle(lent.receipt)
    return received


def _reduce_for_message(channel: _core.Channel, loan: "Loan | None" = None) -> Any:
    """Our codec passes the message's loan, and multiprocessing's pickler passes none."""
    _reducing.loan = loan
    try:
        return channel.__reduce_ex__(4)
    finally:
        vars(_reducing).clear()


vars(_reduce_for_message)["takes_loan"] = True


def allow_in_messages(kind: type) -> None:
    """A plain pickle still refuses a channel: it might be stored, or never be loaded."""
    from multiprocessing.reduction import ForkingPickler

    vars(ForkingPickler)["_extra_reducers"].setdefault(kind, _reduce_for_message)


def is_spawning() -> bool:
    from multiprocessing.context import get_spawning_popen

    return get_spawning_popen() is not None


def export(channel: _core.Channel) -> list[Any]:
    """Returns objects that unpickle as the channel's descriptors, each as a `Received`."""
    from multiprocessing import context, reduction

    from .codec.loans import Loan

    hold, descriptors = channel._hold()
    if hasattr(_reducing, "loan") and not is_spawning():
        loan, kind = _reducing.loan, type(channel).__name__
        return [_Exported(_borrow, (loan or Loan()).lend(each, hold), kind, not loan) for each in descriptors]
    context.assert_spawning(channel)
    known = _inherited.setdefault(context.get_spawning_popen(), {})
    for each in descriptors:
        if each not in known:
            known[each] = _Exported(_inherit, reduction.DupFd(each))
    return [known[each] for each in descriptors]
