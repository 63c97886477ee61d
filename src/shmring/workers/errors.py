"""How a worker's failure reaches the consumer."""

import pickle
import traceback
from types import MemberDescriptorType
from typing import Any, NamedTuple

_HEAP_TYPE = 1 << 9


class WorkerDied(RuntimeError):
    """A worker process was killed, or exited without finishing its work."""


class WorkerTraceback(Exception):
    """The cause of a worker's exception: where it was raised."""


class PackedError(NamedTuple):
    pickled: bytes | None  # None if the exception cannot be pickled
    summary: str
    traceback: str


def _built_in_base(kind: type[BaseException]) -> Any:
    return next(
        base for base in kind.__mro__ if issubclass(base, BaseException) and not base.__flags__ & _HEAP_TYPE
    )


def _rebuild(kind: type[BaseException], arguments: tuple[Any, ...], fields: dict[str, Any]) -> BaseException:
    # Not by its own constructor, which need not take what it stored in `args`.
    base = _built_in_base(kind)
    error: BaseException = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    for name, value in fields.items():
        object.__setattr__(error, name, value)
    return error


class _ByFields:
    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> Any:
        error, kind = self.error, type(self.error)
        _, arguments, *state = _built_in_base(kind).__reduce__(error)
        fields = {
            name: getattr(error, name)
            for base in kind.__mro__
            if base.__flags__ & _HEAP_TYPE
            for name, slot in vars(base).items()
            if isinstance(slot, MemberDescriptorType) and hasattr(error, name)
        }
        return _rebuild, (kind, arguments, fields | ((state[0] or {}) if state else {}))


def pack(error: BaseException, where: str) -> PackedError:
    kind = type(error)
    pickles_itself = kind.__reduce__ is not _built_in_base(kind).__reduce__
    try:
        pickled = pickle.dumps(error if pickles_itself else _ByFields(error))
    except Exception:
        pickled = None
    summary = "".join(traceback.format_exception_only(error)).strip()
    trace = "".join(traceback.format_exception(error))
    return PackedError(pickled, f"{summary} (in {where})", f"in {where}:\n{trace}")


def unpack(packed: PackedError) -> BaseException:
    pickled, summary, trace = packed
    try:
        error: BaseException = pickle.loads(pickled or b"")
    except Exception:
        error = RuntimeError(summary)
    error.__cause__ = WorkerTraceback(trace.rstrip())
    return error
