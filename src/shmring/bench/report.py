"""Results as tables and as JSON."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import LABEL
from .contest import Cell, Result
from .isolation import MISSING


def as_text(results: Sequence[Result]) -> str:
    crowded = [result for result in results if len(result.cells) > 2]
    sections = [_every_contender(crowded) if crowded else "", _summary(results), _failures(results)]
    return "\n\n".join(section for section in sections if section)


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    rows = [
        {
            "name": result.name,
            "ratio": result.ratio,
            "fastest_peer": result.fastest_peer.contender if result.fastest_peer else None,
            "cells": {
                cell.contender: {"medians": cell.medians, "rounds": cell.rounds, "error": cell.error}
                for cell in result.cells
            },
        }
        for result in results
    ]
    return {"machine": _machine(), "rows": rows}


def _machine() -> dict[str, object]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def _summary(results: Sequence[Result]) -> str:
    lines = [["", "", LABEL, "peer", "ratio", "fastest peer"]]
    for result in results:
        peer = result.fastest_peer
        first, *rest = _lines(result, [result.cells[0], peer])
        lines += [[*first, f"{result.ratio:.2f}x" if result.ratio else "-", peer.contender if peer else "-"]]
        lines += [[*line, "", ""] for line in rest]
    return _table(lines, text_columns={0, 1, 5})


def _every_contender(results: Sequence[Result]) -> str:
    cells = [cell for result in results for cell in result.cells]
    names = list(dict.fromkeys(cell.contender for cell in cells if cell.error != MISSING))
    lines = [["", "", *names]]
    for result in results:
        by_name = {cell.contender: cell for cell in result.cells}
        lines += _lines(result, [by_name.get(name) for name in names])
    return _table(lines, text_columns={0, 1})


def _failures(results: Sequence[Result]) -> str:
    notes = []
    for result in results:
        for cell in result.cells:
            if cell.error == MISSING:
                subject = f"what {result.name!r} needs" if cell is result.cells[0] else cell.contender
                notes.append(f"{subject}: {MISSING}")
            elif cell.error:
                notes.append(f"{cell.contender} on {result.name}: {cell.error}")
    return "\n".join(dict.fromkeys(notes))


def _lines(result: Result, cells: Sequence[Cell | None]) -> list[list[str]]:
    """One line for each unit."""
    units = dict.fromkeys(unit for cell in result.cells for unit in cell.medians) or [""]
    return [
        ["" if index else result.name, unit, *(_figure(cell, unit) for cell in cells)]
        for index, unit in enumerate(units)
    ]


def _figure(cell: Cell | None, unit: str) -> str:
    if cell is None or cell.error == MISSING:
        return "-"
    if cell.error:
        return "failed"
    value = float(f"{cell.medians[unit]:.3g}")
    for scale, suffix in (1e6, " M"), (1e3, " k"):
        if value >= scale:
            return f"{value / scale:g}{suffix}"
    return f"{value:g}" if value >= 0.01 else f"{value:.4f}"


def _table(lines: list[list[str]], text_columns: set[int]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{'<' if index in text_columns else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)
