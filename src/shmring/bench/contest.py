"""Rows of contenders, measured in interleaved rounds and compared by their medians."""

import contextlib
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from .isolation import Figures, Host, Job

OUTCLASSED = 4  # a peer this many times behind the fastest one is not given further rounds


@dataclass(frozen=True)
class Contender:
    name: str
    modules: tuple[str, ...]  # imported before the job runs
    job: Job


@dataclass(frozen=True)
class Row:
    name: str
    contenders: Sequence[Contender]  # ours, then its peers
    patience: float = 10  # seconds that a run may take to set up and warm up before it counts as hung
    once: bool = False  # too slow for more than one round


@dataclass
class Cell:
    contender: str
    rounds: list[Figures] = field(default_factory=list)
    error: str | None = None

    @property
    def medians(self) -> Figures:
        if self.error or not self.rounds:
            return {}
        return {unit: statistics.median(run[unit] for run in self.rounds) for unit in self.rounds[0]}

    @property
    def speed(self) -> float:
        """The first figure, inverted if it is a time rather than a rate; zero if there is none."""
        for unit, value in self.medians.items():
            return value if unit.endswith("/s") else 1 / value
        return 0


@dataclass(frozen=True)
class Result:
    name: str
    cells: list[Cell]  # ours, then its peers

    @property
    def fastest_peer(self) -> Cell | None:
        return max((cell for cell in self.cells[1:] if cell.speed), key=lambda cell: cell.speed, default=None)

    @property
    def ratio(self) -> float | None:
        """Above 1 when ours wins."""
        ours, peer = self.cells[0], self.fastest_peer
        return ours.speed / peer.speed if peer and ours.speed else None


def measure(rows: Sequence[Row], seconds: float, rounds: int) -> list[Result]:
    contenders = [contender for row in rows for contender in row.contenders]
    jobs = [contender.job for contender in contenders]
    with contextlib.ExitStack() as stack:
        hosts = {
            modules: stack.enter_context(contextlib.closing(Host(modules, jobs)))
            for modules in {contender.modules for contender in contenders}
        }
        print("importing", file=sys.stderr, flush=True)
        for host in hosts.values():
            host.await_imports()  # all of them, or a slow import would compete with the first runs
        results = []
        for number, row in enumerate(rows, 1):
            print(f"[{number}/{len(rows)}] {row.name} ", end="", file=sys.stderr, flush=True)
            results.append(_measure_row(row, hosts, seconds, rounds))
            print(file=sys.stderr)
        return results


def _measure_row(row: Row, hosts: dict[tuple[str, ...], Host], seconds: float, rounds: int) -> Result:
    result = Result(row.name, [Cell(contender.name) for contender in row.contenders])
    for _ in range(1 if row.once else rounds):
        for contender, cell in zip(row.contenders, result.cells, strict=True):
            fastest = result.fastest_peer
            is_peer = cell is not result.cells[0]
            if cell.error or (is_peer and fastest and 0 < cell.speed * OUTCLASSED < fastest.speed):
                continue
            outcome = hosts[contender.modules].run(contender.job, seconds, row.patience + 3 * seconds)
            if isinstance(outcome, str):
                cell.error = outcome
            else:
                cell.rounds.append(outcome)
            print("x" if cell.error else ".", end="", file=sys.stderr, flush=True)
    return result
