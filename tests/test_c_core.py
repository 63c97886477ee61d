"""Builds and runs the tests in tests/c and the model in tests/model."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
WARNINGS = ["-Wall", "-Wextra", "-Werror"]
CORE = ["os", "memory", "queue", "copy"]
KILL_TESTS = ["test_kill", "test_kill_doorbells", "test_kill_receipts"]
PROGRAMS = {"test_core": CORE, "test_records": ["records"], **dict.fromkeys(KILL_TESTS, CORE)}
KILL_POINTS = sorted(
    {
        name
        for path in ROOT.glob("csrc/*/*.[ch]")
        for name in re.findall(r'KILL_POINT\("(\w+)"\)', path.read_text())
    }
)


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, program, *flags, compiler="gcc"):
    folders = [ROOT / "csrc" / name for name in PROGRAMS[program]]
    sources = [ROOT / f"tests/c/{program}.c", *(path for name in folders for path in name.glob("*.c"))]
    run(
        compiler,
        "-std=gnu11",
        "-O1",
        "-g",
        "-pthread",
        *WARNINGS,
        *flags,
        f"-I{ROOT}/csrc",
        *sources,
        "-o",
        folder / program,
    )
    return folder / program


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


@pytest.mark.parametrize("program", ["test_core", "test_records"])
def test_under_address_and_undefined_behaviour_sanitizers(program, tmp_path):
    run(
        "setarch", "-R", build(tmp_path, program, "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    )


def test_under_thread_sanitizer(tmp_path):
    # It does not model fences; the only ones order wake-ups, which the model covers.
    assert run("setarch", "-R", build(tmp_path, "test_core", "-fsanitize=thread", "-Wno-tsan")) == "ok\n"


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize("program", ["test_core", "test_records"])
def test_on_arm64(program, tmp_path):
    run("qemu-aarch64", build(tmp_path, program, "-static", compiler="aarch64-linux-gnu-gcc"))


@pytest.fixture(scope="module")
def kill_tests(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kill")
    return [build(folder, program, "-DSHMRING_KILL_POINTS", "-O0", "-g0") for program in KILL_TESTS]


@pytest.mark.parametrize("point", KILL_POINTS)
@pytest.mark.parametrize("fate", ["kill", "stop"])
def test_the_queue_survives_a_fault_at_every_point(kill_tests, fate, point):
    assert sum(int(run(program, fate, point)) for program in kill_tests) > 0


def search(folder, model, *defines):
    run("spin", *defines, "-a", ROOT / f"tests/model/{model}.pml", cwd=folder)
    run("gcc", "-O1", "-DSAFETY", "-DCOLLAPSE", "-w", "pan.c", "-o", "pan", cwd=folder)
    return run("./pan", "-m200000", "-w24", cwd=folder)


def check_model(folder, size, *defines):
    names = "PRODUCERS", "CONSUMERS", "EACH", "KILLS", "MAXSIZE", "ONE_EACH"
    return search(
        folder, "queue", *defines, *(f"-D{name}={value}" for name, value in zip(names, size, strict=True))
    )


def is_clean(report):
    return "errors: 0" in report and "too small" not in report and "not completed" not in report


RIVAL_PRODUCERS, TWO_SLEEPERS = (3, 0, 1, 1, 3, 0), (1, 2, 2, 1, 2, 1)


@needs("spin")
@pytest.mark.parametrize(
    "size",
    [(2, 1, 2, 2, 1, 0), (1, 2, 3, 2, 2, 0), (1, 3, 1, 1, 1, 0), RIVAL_PRODUCERS, TWO_SLEEPERS],
    ids=str,
)
def test_the_model_has_no_loss_duplication_or_deadlock(size, tmp_path):
    assert is_clean(check_model(tmp_path, size))


@needs("spin")
@pytest.mark.parametrize(
    ("bug", "size", "finding"),
    [
        ("SLEEP_WITHOUT_LOOKING_AGAIN", TWO_SLEEPERS, "invalid end state"),
        ("LEAVE_WITHOUT_ARMING", TWO_SLEEPERS, "invalid end state"),
        ("WAKE_UP_NOT_PASSED_ON", TWO_SLEEPERS, "invalid end state"),
        ("TAKEOVER_WITHOUT_COMPARING", RIVAL_PRODUCERS, "assertion violated"),
        ("PLACE_WRITTEN_IN_PLACE", (2, 1, 1, 1, 1, 0), "assertion violated"),
    ],
)
def test_the_model_finds_a_planted_bug(bug, size, finding, tmp_path):
    assert f"pan:1: {finding}" in check_model(tmp_path, size, f"-DBUG_{bug}")


@needs("spin")
def test_the_doorbell_is_exact_in_its_model(tmp_path):
    assert is_clean(search(tmp_path, "doorbell"))


@needs("spin")
@pytest.mark.parametrize("bug", ["COMMIT_WHILE_ARMED", "RING_AFTER_UNLOCKING", "SILENCE_WHILE_RUNG"])
def test_the_doorbells_model_finds_a_planted_bug(bug, tmp_path):
    assert "pan:1: assertion violated" in search(tmp_path, "doorbell", f"-DBUG_{bug}")
