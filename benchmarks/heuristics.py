"""What each waiting heuristic is worth: one benchmark row, with it and without it.

It builds a copy of the checkout for each, with one piece of the C source replaced."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
QUEUE, WAITING, SWEEP = ["-m", "shmring.bench"], ["-m", "shmring.bench", "waiting"], ["benchmarks/sweep.py"]
PIPES = [*QUEUE, "pipes"]
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9

# The file in csrc/queue, the text, what replaces it, and the row that should suffer.
HEURISTICS = {
    "spinning": ("pace.c", "? LONG_SPIN : SHORT_SPIN", "? 0 : 0", QUEUE, "round trip"),
    "spinning only on credit": (
        "pace.c",
        "expects_message) > 0 ?",
        "expects_message) | 1 ?",
        WAITING,
        "1 waiting, 10000/s",
    ),
    "credit for a request": (
        "pace.c",
        "credit += CREDIT_PER_REQUEST",
        "",
        SWEEP,
        "round trip, 20 us of work",
    ),
    "credit for bytes": ("pace.c", " + moved / BYTES_PER_NANOSECOND_OF_CREDIT", "", SWEEP, "size, 2 MB"),
    "a late first look": ("pace.c", "if (seen < 2)", "if (1)", QUEUE, "bytes"),
    "an earlier one in a small queue": (
        "pace.c",
        "return is_small ?",
        "return 0 ?",
        SWEEP,
        "maxsize 8, tuple",
    ),
    "yielding to the other end": (
        "wait.c",
        "other->cpu) == cpu",
        "other->cpu) == -2",
        SWEEP,
        "one core, round trip",
    ),
    "giving way to other work": (
        "pace.c",
        "if (spun < YIELD_AFTER ||",
        "if (1 ||",
        PIPES,
        "CartPole, 8 workers",
    ),
    "longer sleeps among many": ("wait.c", "RELAXED(event->sleepers) * ", "", WAITING, "64 waiting, 100/s"),
}


def build(folder, file, old, new):
    """The Cython module is compiled once, and linked again with each changed core."""
    shutil.copytree(ROOT / "src", folder / "src")
    shutil.copytree(ROOT / "csrc", folder / "csrc")
    path = folder / "csrc/queue" / file
    assert path.read_text().count(old) == 1, old
    path.write_text(path.read_text().replace(old, new))
    tag = sysconfig.get_config_var("EXT_SUFFIX")
    [module] = ROOT.glob(f"build/temp.*{sys.version_info[0]}{sys.version_info[1]}/**/channels/_core.o")
    sources = [
        path for layer in ("os", "memory", "queue", "copy") for path in folder.glob(f"csrc/{layer}/*.c")
    ]
    flags = ["-shared", "-fPIC", "-O3", "-fno-plt", "-fvisibility=hidden", "-w", f"-I{folder}/csrc"]
    subprocess.run(
        ["cc", *flags, module, *sources, "-o", folder / f"src/shmring/channels/_core{tag}"], check=True
    )


def speed(folder, command, row, report):
    options = ["-w", row, "-r", "1", "-s", "0.3" if command is WAITING else "0.1", "--json", report, "-p"]
    environment = os.environ | {"PYTHONPATH": str(folder / "src")}
    subprocess.run(
        [sys.executable, *command, *options], cwd=ROOT, env=environment, capture_output=True, check=True
    )
    [cell] = json.loads(report.read_text())["rows"][0]["cells"].values()
    unit, value = next(iter(cell["medians"].items()))
    return value if unit.endswith("/s") else 1 / value


if __name__ == "__main__":
    subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=ROOT, check=True)
    for name, (*change, command, row) in HEURISTICS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            build(folder, *change)
            ratios = [
                speed(ROOT, command, row, folder / "report") / speed(folder, command, row, folder / "report")
                for _ in range(ROUNDS)
            ]
        print(f"{name:40} {row:28} {statistics.median(ratios):5.2f}x as good with it", flush=True)
