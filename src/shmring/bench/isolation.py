"""Run jobs so that a crash, a hang or a leak in one cannot touch the next.

A host process imports one set of modules, once. It forks each run as a process group with its own scratch
directory, and afterwards kills the group and removes what it made. So jobs never tidy up after themselves.
"""

import contextlib
import ctypes
import importlib
import itertools
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

Figures = dict[str, float]  # by unit; the first one decides who wins
Outcome = Figures | str  # or why there are none
Job = Callable[[float], Figures]  # given the seconds to measure for

MISSING = "not installed"
IMPORT_SECONDS = 120
PR_SET_CHILD_SUBREAPER = 36
# What peers name after their pid in /dev/shm, and cannot remove once they are killed.
PEERS_LEFTOVERS = "torch_{}_*", "sem.loky-{}-*", "joblib_memmapping_folder_{}_*"

_serial = itertools.count()
_report: Callable[[Outcome], None]  # set in a run's processes; the first outcome reported ends the run


def unique_name() -> str:
    """A name for shared memory that is removed when the current run ends."""
    return f"{Path(tempfile.gettempdir()).name}_{next(_serial)}"


def start(work: Callable[..., object], *args: object, thread: bool = False) -> None:
    """Start a process or thread of the current run. If `work` raises, the run fails with that error."""
    worker: Any = threading.Thread if thread else multiprocessing.get_context("fork").Process
    worker(target=_reporting_errors, args=(work, *args)).start()


class Host:
    """A process that has imported `modules` and runs any of `jobs` on request."""

    def __init__(self, modules: Sequence[str], jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._pipe, far_end = multiprocessing.Pipe()

        def serve() -> None:
            self._pipe.close()
            _serve(far_end, modules, jobs)

        self._pid = _fork_group(serve)
        far_end.close()
        self._import_error: str | None = "still importing"

    def await_imports(self) -> None:
        self._import_error = _receive(self._pipe, IMPORT_SECONDS)

    def run(self, job: Job, seconds: float, timeout: float) -> Outcome:
        if self._import_error:
            return self._import_error
        self._pipe.send((self._jobs.index(job), seconds, timeout))
        outcome: Outcome = _receive(self._pipe, timeout + 60)
        return outcome

    def close(self) -> None:
        if not self._import_error:  # it may be in a run, which it has to clear away
            with contextlib.suppress(OSError):
                self._pipe.send(None)
            _receive(self._pipe, 30)
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._pipe.close()


def _serve(pipe: Connection, modules: Sequence[str], jobs: Sequence[Job]) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that a killed group can be waited for
    silence = os.open(os.devnull, os.O_WRONLY)  # peers log to both streams
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    try:
        for module in modules:
            importlib.import_module(module)
    except Exception as error:
        pipe.send(MISSING if isinstance(error, ModuleNotFoundError) else _describe(error))
        return
    pipe.send(None)
    while request := pipe.recv():
        index, seconds, timeout = request
        pipe.send(_run(jobs[index], seconds, timeout, cancel=pipe))


def _run(job: Job, seconds: float, timeout: float, cancel: Connection) -> Outcome:
    global _report
    scratch = Path(tempfile.mkdtemp(prefix="bench"))
    outcomes, writer = multiprocessing.Pipe(duplex=False)
    _report = writer.send

    def lead() -> None:
        cancel.close()
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
        # Named semaphores are normally removed by a resource tracker, which is killed with the group.
        vars(multiprocessing.current_process())["_config"]["semprefix"] = f"/{scratch.name}"
        _reporting_errors(lambda: _report(job(seconds)))

    group = _fork_group(lead)
    writer.close()
    try:
        outcome: Outcome = _receive(outcomes, 0) if wait([outcomes, cancel], timeout) else "timed out"
        return outcome
    finally:
        by_pid = [pattern.format(pid) for pid in _kill_group(group) for pattern in PEERS_LEFTOVERS]
        for pattern in [f"*{scratch.name}*", *by_pid]:
            for leftover in Path("/dev/shm").glob(pattern):
                if leftover.is_dir():
                    shutil.rmtree(leftover, ignore_errors=True)
                else:
                    leftover.unlink(missing_ok=True)
        shutil.rmtree(scratch, ignore_errors=True)
        outcomes.close()


def _fork_group(work: Callable[[], None]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            work()
        finally:
            os._exit(0)
    with contextlib.suppress(ProcessLookupError):
        os.setpgid(pid, pid)  # here too, so that the group exists whichever side runs first
    return pid


def _kill_group(group: int) -> list[int]:
    """Return the members' pids once all are gone."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    pids = []
    with contextlib.suppress(ChildProcessError):
        while True:
            pids.append(os.waitpid(-group, 0)[0])
    return pids


def _receive(pipe: Connection, timeout: float) -> Any:
    try:
        return pipe.recv() if pipe.poll(timeout) else "timed out"
    except (EOFError, OSError):
        return "crashed"


def _reporting_errors(work: Callable[..., object], *args: object) -> None:
    try:
        work(*args)
    except BaseException as error:  # Rust extensions panic with one that is no Exception
        _report(_describe(error))


def _describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
