"""What a child process does before it runs its target: signals, exit hooks, and dying with its parent."""

import atexit
import fcntl
import multiprocessing
import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

# Ctrl-C and a scheduler's SIGTERM reach every process of a job. They are the parent's to answer.
JOB_SIGNALS = {signal.SIGINT, signal.SIGTERM}

_forking_thread = threading.local()


def _ignore(number: int, frame: object) -> None:
    """Stands in for SIG_IGN, which subprocesses would inherit."""


def _block_sigterm() -> None:
    _forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _unblock_sigterm() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.mask)


def _restore_sigterm() -> None:
    if signal.getsignal(signal.SIGTERM) is _ignore:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock_sigterm()


def _leave_job_signals_to_parent() -> None:
    for number in JOB_SIGNALS:
        signal.signal(number, _ignore)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, JOB_SIGNALS)
    # `terminate()` must still end the processes that this one forks, however soon it is called.
    os.register_at_fork(
        before=_block_sigterm, after_in_parent=_unblock_sigterm, after_in_child=_restore_sigterm
    )


def _die_with_parent(parent_pipe: Connection) -> None:
    """Has the kernel kill us when the pipe's other end closes. Unlike a watchdog thread, that needs no GIL;
    unlike PR_SET_PDEATHSIG, it follows the parent process and not one of its threads."""
    with parent_pipe:
        descriptor = os.dup(parent_pipe.fileno())  # stays open while the interpreter shuts down
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_ASYNC)
    closed = select.poll()
    closed.register(descriptor, select.POLLHUP)
    if closed.poll(0):
        os._exit(1)


def run_child(
    parent_pipe: Connection,
    start_method: str,
    ignores_signals: bool,
    target: Callable[..., None],
    *arguments: Any,
) -> None:
    signal.set_wakeup_fd(-1)
    if ignores_signals:
        _leave_job_signals_to_parent()
    _die_with_parent(parent_pipe)
    multiprocessing.current_process().daemon = False  # so it may have children; the parent still ends it
    # Older Pythons run no atexit hooks in a forked child. As newer ones do, run the child's own.
    skips_hooks = start_method != "spawn" and sys.version_info < (3, 12, 4)
    if skips_hooks:
        atexit._clear()
    try:
        target(*arguments)
    finally:
        if skips_hooks:
            atexit._run_exitfuncs()
