"""Supervision: starting child processes, noticing their death, and making sure that they end."""

import fcntl
import multiprocessing
import os
import signal
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

CHECK_INTERVAL = 0.1  # seconds between looks at the children
_GRACE = 0.5  # seconds that a child has to leave before it is killed

_lifelines: weakref.WeakSet[Connection] = weakref.WeakSet()


def _drop_lifelines() -> None:
    for lifeline in list(_lifelines):
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


def _die_with_parent(lifeline: Connection) -> None:
    """Has the kernel kill us when the pipe's other end closes. Unlike a watchdog thread, that needs no GIL;
    unlike PR_SET_PDEATHSIG, it follows the parent process and not one of its threads."""
    os.set_inheritable(lifeline.fileno(), False)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline.poll():
        os._exit(1)


def _run_child(lifeline: Connection, target: Callable[..., None], *arguments: Any) -> None:
    # Ctrl-C reaches the whole group, and is the parent's to answer. SIG_IGN would pass to subprocesses.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    _die_with_parent(lifeline)
    multiprocessing.current_process().daemon = False  # so it may have children; the parent still ends it
    target(*arguments)


@contextmanager
def _ctrl_c_held_back(start_method: str) -> Iterator[None]:
    """Children inherit the mask, which covers them until they have a handler. A fork server would keep it."""
    if start_method == "spawn":
        resource_tracker.ensure_running()  # starting it resets the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, () if start_method == "forkserver" else {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stop(
    parent: int,
    children: list[tuple[BaseProcess, Connection]],
    dismiss: Callable[[], None],
    clean: Callable[[], None],
) -> None:
    if os.getpid() != parent:
        return
    try:
        dismiss()
        deadline = time.monotonic() + _GRACE
        for process, _ in children:
            process.join(max(0, deadline - time.monotonic()))
    finally:
        for process, lifeline in children:
            process.kill()
            process.join()
            process.close()
            lifeline.close()
        clean()


class Children:
    """Runs `target` once for each tuple of arguments, until `stop()` or garbage collection.

    Stopping calls `dismiss`, which should make them return, and `clean` once they have gone."""

    def __init__(
        self,
        context: Any,
        target: Callable[..., None],
        argument_lists: Sequence[tuple[Any, ...]],
        dismiss: Callable[[], None],
        clean: Callable[[], None],
    ) -> None:
        context = context or multiprocessing.get_context()
        self._parent = os.getpid()
        self._children: list[tuple[BaseProcess, Connection]] = []
        self.stop = weakref.finalize(self, _stop, self._parent, self._children, dismiss, clean)
        self.stop.atexit = False  # multiprocessing ends daemons at exit, all at once
        try:
            for arguments in argument_lists:
                theirs, ours = multiprocessing.Pipe(duplex=False)
                _lifelines.add(ours)
                with theirs, _ctrl_c_held_back(context.get_start_method()):
                    process = context.Process(
                        target=_run_child, args=(theirs, target, *arguments), daemon=True
                    )
                    process.start()
                    self._children.append((process, ours))
        except BaseException:
            self.stop()
            raise

    @property
    def running(self) -> bool:
        return self.stop.alive and os.getpid() == self._parent

    def exit_code(self, index: int) -> int | None:
        return self._children[index][0].exitcode

    def obituary(self, index: int) -> str:
        process = self._children[index][0]
        code = process.exitcode or 0
        if code >= 0:
            return f"(pid {process.pid}) exited unexpectedly with code {code}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        hint = " (out of memory?)" if -code == signal.SIGKILL else ""
        return f"(pid {process.pid}) exited unexpectedly: it was killed by {name}{hint}"
