"""The project as others get it: vendored, as a wheel, and through its docs."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy
import pytest

import shmring
import shmring.records

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


def run(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=110,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_in_the_docs_runs(code, tmp_path):
    for module in re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE) + ["torch"] * (
        "shmring.torch" in code
    ):
        if not find_spec(module):
            pytest.skip(f"needs {module}")
    (tmp_path / "example.py").write_text(code)
    run("example.py", cwd=tmp_path)


def test_the_jpeg_example_loads_a_folder(tmp_path):
    image = pytest.importorskip("PIL.Image")
    for number, name in enumerate(["a.jpg", "b.JPG", "deeper/c.jpeg"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.new("L" if number else "RGB", (30 + number, 50)).save(tmp_path / name, "JPEG")
    assert "(3, 224, 224, 3) uint8" in run(ROOT / "examples/jpeg_folder.py", tmp_path, cwd=tmp_path)


def test_the_actors_learn_although_one_is_killed(tmp_path):
    died, result = run(ROOT / "examples/actor_learner.py", cwd=tmp_path).splitlines()
    assert "died" in died and float(result.split()[-1]) > 0.6


def test_the_viewer_skips_frames_but_shows_the_last(tmp_path):
    *shown, result = run(ROOT / "examples/camera_viewer.py", cwd=tmp_path).splitlines()
    assert "frame 199" in shown[-1] and f"status 0; {200 - len(shown)} frames" in result


def test_every_public_name_has_a_docstring():
    for module in shmring, shmring.records:
        for name in module.__all__:
            value = getattr(module, name)
            members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
            assert value.__doc__, name
            undocumented = {member for member, method in members if member[0] != "_" and not method.__doc__}
            assert undocumented <= {"Process"}  # a hook of the standard Pool


def test_the_queue_is_generic_and_typed():
    queue = shmring.JoinableQueue[int](1)
    assert type(queue) is shmring.JoinableQueue and Path(shmring.__file__).with_name("py.typed").exists()


def test_the_source_never_spells_the_packages_name():
    for path in (ROOT / "src/shmring").rglob("*.p[xy]*"):
        if path.suffix != ".pyc":
            assert not re.search(r"\bshmring\b", path.read_text()), path


VENDORED_USE = """
import multiprocessing, numpy as np, shmring
from host._vendor import shmring as vendored

if __name__ == "__main__":
    ours, installed = vendored.Queue(), shmring.Queue()
    spawn = multiprocessing.get_context("spawn")
    producer = spawn.Process(target=vendored.Queue.put, args=(ours, {1: np.ones(9000)}))
    producer.start()
    installed.put(ours.get(timeout=60))
    loader = vendored.DataLoader(np.ones((8, 9000)), 4, num_workers=1, multiprocessing_context="spawn")
    batches = list(loader) + list(shmring.DataLoader(np.ones((4, 9000)), 4, num_workers=1))
    print(installed.get()[1].sum(), np.sum(batches), type(batches[0].base).__module__)
"""


@pytest.mark.skipif(
    not find_spec("Cython") or numpy.__version__ < "2", reason="needs Cython and numpy 2 to build"
)
def test_a_vendored_copy_runs_beside_the_installed_one(tmp_path):
    """The steps in docs/vendoring.md."""
    package = tmp_path / "host/_vendor/shmring"
    shutil.copytree(ROOT / "src/shmring", package, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copytree(ROOT / "csrc", package / "csrc")
    for folder in package.parents[:2]:
        (folder / "__init__.py").touch()
    setup = (ROOT / "setup.py").read_text()
    for old, new in [
        ('"shmring"', '"host._vendor.shmring"'),
        ('"src/shmring"', '"host/_vendor/shmring"'),
        ('"csrc"', '"host/_vendor/shmring/csrc"'),
        ('"-O3"', '"-O0"'),  # only to be quick
    ]:
        setup = setup.replace(old, new)
    (tmp_path / "setup.py").write_text(setup)
    run("setup.py", "build_ext", "--inplace", "-j2", cwd=tmp_path)
    (tmp_path / "use.py").write_text(VENDORED_USE)
    assert run("use.py", cwd=tmp_path) == "9000.0 108000.0 host._vendor.shmring.channels._core\n"
