"""multiprocessing contexts whose channels are ours."""

from collections.abc import Callable, Iterable
from multiprocessing import context
from multiprocessing import get_context as _standard_context  # a program may put ours in its place
from typing import Any

from .channels import JoinableQueue, Queue
from .channels.pipe import Connection, Pipe, SimpleQueue
from .pool.pool import Pool


class Context(context.BaseContext):
    """A context like multiprocessing's own, but for its queues, pipes and pool."""

    def Pipe(self, duplex: bool = True) -> tuple[Connection, Connection]:
        return Pipe(duplex)

    def Queue(self, maxsize: int = 0) -> Queue[Any]:  # type: ignore[override]
        return Queue(maxsize)

    def JoinableQueue(self, maxsize: int = 0) -> JoinableQueue[Any]:  # type: ignore[override]
        return JoinableQueue(maxsize)

    def SimpleQueue(self) -> SimpleQueue[Any]:  # type: ignore[override]
        return SimpleQueue()

    def Pool(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
    ) -> Pool:
        return Pool(processes, initializer, initargs, maxtasksperchild, self)

    def get_context(self, method: str | None = None) -> "Context":  # type: ignore[override]
        return self if method is None else get_context(method)


class ForkContext(Context, context.ForkContext):
    pass


class SpawnContext(Context, context.SpawnContext):
    pass


class ForkServerContext(Context, context.ForkServerContext):
    pass


_CONTEXTS = {"fork": ForkContext(), "spawn": SpawnContext(), "forkserver": ForkServerContext()}


def get_context(method: str | None = None) -> Context:
    """Return a multiprocessing context whose channels are ours. `method` is its start method."""
    return _CONTEXTS[_standard_context(method).get_start_method()]
