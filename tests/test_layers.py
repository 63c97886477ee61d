"""Imports and includes point one way, as docs/design.md lists them."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
C_DIR, PACKAGE = ROOT / "csrc", ROOT / "src/shmring"
EXTENSION = PACKAGE / "channels"

C_LAYERS = {"os": set(), "memory": {"os"}, "queue": {"os", "memory"}, "copy": set(), "records": set()}
PYTHON_LAYERS = ["channels", "workers", "pool", "context", "records", "loader", "torch", "__init__", "bench"]
IMPORT = re.compile(r"^ *from (\.+)([\w.]*) c?import (\([^)]*\)|.*)", re.MULTILINE)
DEFINITION = re.compile(r"^cdef (?:class (\w+)|[^=(\n]*?(\w+)\()", re.MULTILINE)


def c_graph():
    """A header and its source file count as one module."""
    graph = {}
    for path in C_DIR.glob("*/*.[ch]"):
        module = f"{path.parent.name}/{path.stem}"
        included = set(re.findall(r'#include "(.*)\.h"', path.read_text()))
        graph[module] = graph.get(module, set()) | included - {module}
    return graph


def module_at(path):
    candidates = path.with_suffix(".py"), path.with_suffix(".pyx"), path / "__init__.py"
    return next((candidate for candidate in candidates if candidate.exists()), None)


def imports_of(path):
    """It counts imports inside functions, and those for type checkers, too."""
    text = path.read_text()
    text += "".join((path.parent / part).read_text() for part in re.findall(r'^include "(.*)"', text, re.M))
    for dots, dotted, names in IMPORT.findall(text):
        base = path.parents[len(dots) - 1].joinpath(*dotted.split("."))
        for name in re.findall(r"(?:^|[(,])\s*(\w+)", names):
            yield module_at(base / name) or module_at(base)


def python_graph():
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyx")]
    return {path: set(filter(None, imports_of(path))) for path in paths}


def needs_of(part):
    listed = re.search(r"^# Needs: (.*(?:\n#     .*)*)", (EXTENSION / f"{part}.pxi").read_text(), re.M)[1]
    return set(re.findall(r"\w+/\w+", listed))


PARTS = re.findall(r'^include "(.*)\.pxi"', (EXTENSION / "_core.pyx").read_text(), re.M)


@pytest.mark.parametrize("make_graph", [c_graph, python_graph])
def test_there_is_no_cycle(make_graph):
    graph = make_graph()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) < sum(map(len, graph.values()))


def test_c_includes_only_lower_layers():
    for module, included in c_graph().items():
        layer = module.split("/")[0]
        assert {other.split("/")[0] for other in included} <= {layer, *C_LAYERS[layer]}, module


def test_python_imports_only_lower_layers():
    def layer_of(path):
        return PYTHON_LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))

    for path, imported in python_graph().items():
        assert [other for other in imported if layer_of(other) > layer_of(path)] == [], path


def code_of(part):
    return re.sub(r'#.*|"""[^"]*"""|"[^"\n]*"', "", (EXTENSION / f"{part}.pxi").read_text())


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_the_extension_uses_only_the_earlier_parts_that_it_lists(part):
    assert needs_of(part) <= set(PARTS[: PARTS.index(part)])
    used = set(re.findall(r"(?<![.\w])\w+", re.sub(r"(?m)^ +cdef .*\(self.*", "", code_of(part))))
    for other in set(PARTS) - needs_of(part) - {part}:
        defined = {kind or function for kind, function in DEFINITION.findall(code_of(other))}
        assert not used & defined, other


def test_the_codec_knows_no_queue():
    queue_names = set(re.findall(r"\bshmring_\w+", (EXTENSION / "binding/c_queue.pxd").read_text()))
    queue_names -= set(re.findall(r"\bshmring_\w+", (EXTENSION / "binding/c_memory.pxd").read_text()))
    assert "shmring_put" in queue_names
    for part in PARTS[: PARTS.index("binding/handle")]:
        assert not queue_names & set(re.findall(r"\w+", code_of(part))), part


@pytest.mark.parametrize("kind", ["Channel", "Endpoint", "PipeEnd"])
def test_editors_show_the_extensions_own_docstrings(kind):
    from shmring.channels import _core

    stub, real = ast.parse((EXTENSION / "_core.pyi").read_text()), getattr(_core, kind)
    [methods] = [node.body for node in stub.body if getattr(node, "name", None) == kind]
    shown = {node.name: ast.get_docstring(node) for node in methods if isinstance(node, ast.FunctionDef)}
    for name in filter(lambda name: name[0] != "_", vars(real)):
        assert shown[name].split() == getattr(real, name).__doc__.split(), name
