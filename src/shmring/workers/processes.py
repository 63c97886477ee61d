"""Supervision: starting child processes, noticing their death, and making sure that they end.

A ProcessGroup belongs to the process that made it. A copy inherited through a fork does nothing."""

import multiprocessing
import multiprocessing.connection
import multiprocessing.popen_fork  # a fork during another thread's import leaves that module locked
import multiprocessing.process
import multiprocessing.util
import os
import select
import signal
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.context import BaseContext
from typing import Any

from .child import JOB_SIGNALS, run_child

CHECK_INTERVAL = 0.1  # seconds between looks at the children
_GRACE = 5.0  # seconds that a child has to finish before it is killed
_FORK_SERVER_GONE = 255  # the exit code that multiprocessing then gives all of its children

_parent_pipes: set[multiprocessing.connection.Connection] = set()
_processes: set[Any] = set()
_groups: "weakref.WeakSet[ProcessGroup]" = weakref.WeakSet()


def _unlist(process: Any) -> None:
    """`Process.close` would refuse a child that someone else has reaped."""
    _processes.discard(process)
    vars(multiprocessing.process)["_children"].discard(process)


def _disown_children() -> None:
    while _parent_pipes:
        _parent_pipes.pop().close()
    for process in list(_processes):
        _unlist(process)
    for group in list(_groups):
        group.is_running = False


os.register_at_fork(after_in_child=_disown_children)


@contextmanager
def _job_signals_held_back(start_method: str) -> Iterator[None]:
    """Children inherit the mask, which covers them until they have handlers. A fork server would keep it."""
    if start_method == "spawn":
        resource_tracker.ensure_running()  # starting it resets the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, () if start_method == "forkserver" else JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _kill(pid: int, number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


class _Child:
    """Anyone may reap it first: another thread, a SIGCHLD handler, or the kernel if SIGCHLD is ignored."""

    def __init__(
        self, context: Any, ignores_signals: bool, target: Callable[..., None], arguments: tuple[Any, ...]
    ) -> None:
        self._start_method = context.get_start_method()
        self._has_exited = False
        their_end, self._pipe = multiprocessing.Pipe(duplex=False)
        _parent_pipes.add(self._pipe)
        self.process = context.Process(
            target=run_child,
            args=(their_end, self._start_method, ignores_signals, target, *arguments),
            daemon=True,
        )
        try:
            with their_end, _job_signals_held_back(self._start_method):
                self.process.start()
                _processes.add(self.process)
                if ignores_signals:  # programs terminate whatever `active_children()` lists
                    self.process._popen.terminate = partial(_kill, self.process.pid)
        except BaseException:
            self.release()
            raise

    def _pipe_closes_within(self, seconds: float) -> bool:
        closed = select.poll()
        closed.register(self._pipe, select.POLLERR)
        return bool(closed.poll(seconds * 1000))

    def _look(self) -> bool:
        if self._start_method == "forkserver":
            code = self.process.exitcode
            return code is not None and (code != _FORK_SERVER_GONE or self._pipe_closes_within(0))
        try:
            os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return True
        return self.process.exitcode is not None

    def has_exited(self) -> bool:
        self._has_exited = self._has_exited or self._look()
        return self._has_exited

    def wait(self, deadline: float) -> None:
        pause = 0.00005
        while not self.has_exited() and time.monotonic() < deadline:
            # The pipe closes just before the exit, unless some other process has inherited the child's end.
            if self._pipe_closes_within(0.01) and not self.has_exited():
                time.sleep(pause)
                pause = min(1.5 * pause, 0.01)

    def kill(self, number: int = signal.SIGKILL) -> None:
        if not self.has_exited():
            _kill(self.process.pid, number)

    def release(self) -> None:
        _unlist(self.process)
        _parent_pipes.discard(self._pipe)
        self._pipe.close()

    @property
    def exit_code(self) -> int | None:
        code: int | None = self.process.exitcode
        return code

    def describe_exit(self) -> str:
        code, exited = self.exit_code, f"(pid {self.process.pid}) exited unexpectedly"
        if code is None:
            return f"{exited}; the program ignores or handles SIGCHLD, so the cause is unknown"
        if code >= 0:
            return f"{exited} with code {code}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return f"{exited}: it was killed by {name}{' (out of memory?)' * (-code == signal.SIGKILL)}"


def _end(children: list[_Child]) -> None:
    for child in children:
        child.kill()
    deadline = time.monotonic() + _GRACE  # even SIGKILL waits for a stuck disk
    for child in children:
        child.wait(deadline)
        child.release()


def _stop(
    group: "weakref.ref[ProcessGroup]",
    children: dict[int, _Child],
    ask_to_stop: Callable[[], None],
    clean_up: Callable[[], None],
) -> None:
    if (alive := group()) is not None:
        alive.is_running = False
    try:
        ask_to_stop()
        deadline = time.monotonic() + _GRACE
        for child in children.values():
            child.wait(deadline)
    finally:
        _end(list(children.values()))
        children.clear()
        clean_up()


class ProcessGroup:
    """Numbered children, which live until `stop()`, garbage collection or the program's exit.

    Stopping calls `ask_to_stop`, which should make them return, and `clean_up` once they have gone.
    Unless they ignore the job's signals, their target must unblock those."""

    def __init__(
        self,
        context: BaseContext | None,
        ask_to_stop: Callable[[], None] = lambda: None,
        clean_up: Callable[[], None] = lambda: None,
        ignores_signals: bool = True,
    ) -> None:
        self._context = context or multiprocessing.get_context()
        self._ignores_signals = ignores_signals
        self.is_running = True  # false once stopped, and in any process but the one that made it
        _groups.add(self)
        self._children: dict[int, _Child] = {}
        # Unlike atexit, this also runs when the owner is itself a multiprocessing child.
        self._finalizer = multiprocessing.util.Finalize(
            self, _stop, (weakref.ref(self), self._children, ask_to_stop, clean_up), exitpriority=20
        )

    def start(self, number: int, target: Callable[..., None], *arguments: Any) -> None:
        """Runs `target` as child `number`, which must be free."""
        self._children[number] = _Child(self._context, self._ignores_signals, target, arguments)

    def remove(self, number: int) -> None:
        """Frees the number of a child that has exited."""
        self._children.pop(number).release()

    def members(self) -> list[Any]:
        return [child.process for child in self._children.copy().values()]

    def sentinels(self) -> dict[int, int]:
        """The children's numbers, by a descriptor that is readable when the child is about to exit."""
        return {child.process.sentinel: number for number, child in self._children.items()}

    def await_exit(self, number: int) -> None:
        """For a child whose sentinel is readable. One that has only closed it is killed."""
        child = self._children[number]
        child.wait(time.monotonic() + _GRACE)
        child.kill()
        child.wait(time.monotonic() + _GRACE)

    def await_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for child in self._children.values():
            child.wait(deadline)

    def signal_all(self, number: int) -> None:
        for child in self._children.values():
            child.kill(number)

    def stop(self) -> None:
        self._finalizer()

    def has_exited(self, number: int) -> bool:
        return self._children[number].has_exited()

    def exit_code(self, number: int) -> int | None:
        """None while it runs, and if the program has reaped it."""
        return self._children[number].exit_code

    def describe_exit(self, number: int) -> str:
        return self._children[number].describe_exit()
