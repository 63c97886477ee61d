"""What the tests share. Every wait in here is bounded."""

import multiprocessing
import os
import select
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PATIENCE = 30
START_METHODS = ["fork", "spawn", "forkserver"]
FORK = multiprocessing.get_context("fork")
MIB = 1 << 20


@contextmanager
def running(target, *args, context=FORK, exitcode=0):
    """A process that must have ended, with `exitcode`, soon after the block."""
    process = context.Process(target=target, args=args)
    process.start()
    try:
        yield process
        process.join(PATIENCE)
        assert process.exitcode == exitcode
    finally:
        process.kill()
        process.join(PATIENCE)
        process.close()


def run_to_end(target, *args, **options):
    with running(target, *args, **options):
        pass


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)


def python_command(code):
    helpers = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n"
    return [sys.executable, "-c", helpers + textwrap.dedent(code)]


def run_script(code, *wrapper):
    """Runs Python code, which must succeed in silence on stderr; returns its output."""
    done = subprocess.run(
        [*wrapper, *python_command(code)], capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def unshare(*options):
    """The command that makes new namespaces; skips the test where that is not allowed."""
    command = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*command, "true"], timeout=PATIENCE).returncode:
        pytest.skip("cannot make namespaces here")
    return command


def with_mounts(script):
    return [*unshare("--mount"), "sh", "-c", f'{script} && exec "$@"', "sh"]


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def mappings():
    return len(Path("/proc/self/maps").read_text().splitlines())


def process_state(pid):
    """One letter, as in `ps`; None once the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def wait_until_asleep(pid):
    wait_until(lambda: process_state(pid) == "S")
    time.sleep(0.05)
    wait_until(lambda: process_state(pid) == "S")


def is_readable(channel, timeout=0):
    """By the kernel's account of its descriptor."""
    return bool(select.select([channel], [], [], timeout)[0])


def context_switches(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return sum(int(line.split()[1]) for line in status.splitlines() if "ctxt_switches" in line)
