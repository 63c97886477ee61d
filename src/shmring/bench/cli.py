"""The command line, and the options that every list of rows shares."""

import argparse
import fnmatch
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from . import (
    features_suite,
    loader_suite,
    pipes_suite,
    pool_suite,
    queue_suite,
    records_suite,
    report,
    waiting_suite,
)
from .contest import Result, Row, measure
from .isolation import MISSING
from .transfer import Layout
from .workloads import array_workload

DEFAULT_SECONDS = {
    "queue": 0.1,
    "features": 0.2,
    "pipes": 0.3,
    "pool": 0.3,
    "waiting": 0.5,
    "loader": 0.5,
    "records": 0.2,
}
OTHER_SUITES = {
    "features": features_suite.rows,
    "pipes": pipes_suite.rows,
    "pool": pool_suite.rows,
    "waiting": waiting_suite.rows,
    "loader": loader_suite.rows,
    "records": records_suite.rows,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog=f"python -m {__package__}", description="Measure this library beside every installed peer."
    )
    parser.add_argument("suite", nargs="?", default="queue", choices=DEFAULT_SECONDS, help="default: queue")
    add_options(parser)
    group = parser.add_argument_group("queue suite")
    group.add_argument("--shape", type=_shape, help="measure one array of this shape, such as 3,224,224")
    group.add_argument("--dtype", type=np.dtype, help="of that array (default: float32)")
    group.add_argument("--producers", type=_positive(int), default=1, metavar="N")
    group.add_argument("--consumers", type=_positive(int), default=1, metavar="N")
    options = parser.parse_args(argv)

    layout = Layout(options.producers, options.consumers)
    if options.dtype is not None and (not options.shape or options.dtype.hasobject):
        parser.error("--dtype needs --shape, and cannot hold objects")
    if options.suite != "queue":
        if options.shape or layout != Layout():
            parser.error("--shape, --producers and --consumers are for the queue suite")
        rows = list(OTHER_SUITES[options.suite]())
    elif options.shape:
        dtype = np.dtype(np.float32) if options.dtype is None else options.dtype
        name = f"{dtype}[{','.join(map(str, options.shape))}]"
        rows = [queue_suite.workload_row(name, array_workload(options.shape, dtype), layout)]
    else:
        rows = list(queue_suite.rows(layout))
    return exit_status(run(parser, options, rows, DEFAULT_SECONDS[options.suite]))


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-w",
        "--workloads",
        nargs="+",
        metavar="NAME",
        help="rows to run: names, comma-separated parts, globs",
    )
    add("-p", "--peers", nargs="*", metavar="NAME", help="peers to run (default: all)")
    add("-s", "--seconds", type=_positive(float), help="measured time in each run")
    add("-r", "--rounds", type=_positive(int), default=3, help="runs of each contender (default: 3)")
    add("--json", type=Path, metavar="PATH", help="also write every figure to this file")
    add("--list", action="store_true", help="name the rows and their peers, and exit")


def run(
    parser: argparse.ArgumentParser, options: argparse.Namespace, rows: list[Row], default_seconds: float
) -> list[Result]:
    """Measure the rows that the options select, and report them."""
    if options.workloads:
        chosen = _select(parser, options.workloads, [row.name for row in rows])
        rows = [row for row in rows if row.name in chosen]
    if options.peers is not None:
        chosen = _select(parser, options.peers, [peer.name for row in rows for peer in row.contenders[1:]])
        for index, row in enumerate(rows):
            ours, *peers = row.contenders
            rows[index] = replace(row, contenders=[ours, *(peer for peer in peers if peer.name in chosen)])
    if options.list:
        for row in rows:
            print(f"{row.name}: {' | '.join(contender.name for contender in row.contenders)}")
        parser.exit()
    if options.json and not options.json.parent.is_dir():
        parser.error(f"no such directory: {options.json.parent}")
    try:
        results = measure(rows, options.seconds or default_seconds, options.rounds)
    except KeyboardInterrupt:
        parser.exit(130, "\ninterrupted\n")
    print(f"\n{report.as_text(results)}")
    if options.json:
        options.json.write_text(json.dumps(report.as_json(results), indent=1) + "\n")
    return results


def exit_status(results: Iterable[Result]) -> int:
    """A peer may fail, but we may not."""
    return int(any(result.cells[0].error not in (None, MISSING) for result in results))


def _select(parser: argparse.ArgumentParser, patterns: list[str], names: list[str]) -> set[str]:
    chosen = set()
    for pattern in patterns:
        exact = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        matches = exact or [name for name in names if pattern in name.split(", ")]
        if not matches:
            parser.error(f"{pattern!r} matches none of: {' | '.join(dict.fromkeys(names))}")
        chosen.update(matches)
    return chosen


def _positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < float("inf"):
            raise ValueError(text)
        return kind(text)

    return positive_number


def _shape(text: str) -> tuple[int, ...]:
    if not all(part.strip().isdecimal() and int(part) for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected positive sizes such as 3,224,224, not {text!r}")
    return tuple(map(int, text.split(",")))
