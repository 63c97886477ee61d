"""The benchmark reports what it measured, whatever a peer does. Nothing here asserts a speed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pytest

from shmring.bench import report
from shmring.bench.contest import Cell, Result, measure
from shmring.bench.isolation import unique_name
from shmring.bench.peers import Standard
from shmring.bench.queue_suite import throughput_row
from shmring.bench.transfer import Layout
from shmring.bench.workloads import WORKLOADS, fields


def bench(*arguments):
    command = [sys.executable, "-m", "shmring.bench", "--seconds", "0.02", "--rounds", "2", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def measure_beside(peer, workload="image", patience=10):
    """Return the peer's cell, having checked that the contenders on both sides of it were measured."""
    row = throughput_row(workload, WORKLOADS[workload], Layout(), [Standard, peer, Standard])
    [result] = measure([replace(row, patience=patience)], seconds=0.01, rounds=1)
    before, cell, after = result.cells
    assert before.speed and after.speed
    assert result.fastest_peer is after
    assert cell.error in report.as_text([result])
    return cell


def test_table_and_json_give_rates_latencies_and_ratios(tmp_path):
    run = bench("-w", "tuple", "round trip", "--peers", "mp.Queue", "--json", tmp_path / "out.json")

    assert run.returncode == 0, run.stdout + run.stderr
    assert "[2/2] round trip" in run.stderr
    for heading in "shmring", "mp.Queue", "msg/s", "GB/s", "us p50", "us p99":
        assert heading in run.stdout
    rate, trip = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert f"{rate['ratio']:.2f}x" in run.stdout
    assert list(trip["cells"]) == ["shmring", "mp.Queue"]
    assert len(trip["cells"]["shmring"]["rounds"]) == 2


def test_custom_array_with_several_producers_and_consumers():
    run = bench("--shape", "33,101", "--dtype", "int16", "--producers", "2", "--consumers", "2", "--peers")

    assert run.returncode == 0, run.stdout + run.stderr
    assert "int16[33,101]" in run.stdout


def test_the_waiting_suite_gives_cpu_per_message():
    run = bench("waiting", "-w", "8 waiting, 1000/s")

    assert run.returncode == 0, run.stdout + run.stderr
    assert "us of CPU" in run.stdout and "mp.Queue" in run.stdout


def test_the_pipes_suite_compares_with_multiprocessing():
    run = bench(
        "pipes", "--rounds", "1", "-w", "round trip*", "one way, step", "Simple*", "wait*", "a new*", "*8 B"
    )

    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.count("x  multiprocessing") == 11


def test_the_pool_suite_runs_every_row():
    run = bench("pool", "--rounds", "1", "--peers")

    assert run.returncode == 0 and "failed" not in run.stdout, run.stdout + run.stderr
    assert "many futures, as_completed" in run.stdout


@pytest.mark.parametrize("arguments", ["-w nothing", "--shape 3,0", "--producers 0", "loader --shape 3"])
def test_bad_options_are_refused(arguments):
    run = bench(*arguments.split())

    assert run.returncode == 2
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize(("unit", "ratio", "fastest"), [("msg/s", 0.25, "high"), ("us p50", 2, "low")])
def test_ratio_is_of_medians_and_against_the_fastest_peer(unit, ratio, fastest):
    figures = {"ours": [1, 2, 90], "low": [4, 4, 4], "high": [8, 8, 1]}
    result = Result("row", [Cell(name, [{unit: value} for value in runs]) for name, runs in figures.items()])

    assert (result.ratio, result.fastest_peer.contender) == (ratio, fastest)


def test_missing_peer_costs_one_cell():
    class Missing(Standard):
        modules = ("a_peer_that_is_not_installed",)

    assert measure_beside(Missing).error == "not installed"


def test_crashing_peer_costs_one_cell():
    class Crashing(Standard):
        def create(self, _):
            os.kill(os.getpid(), signal.SIGKILL)

    assert measure_beside(Crashing).error == "crashed"


def test_hanging_peer_costs_one_cell_and_leaves_nothing_behind(tmp_path):
    class Hanging(Standard):
        def produce(self, put):
            litter = [f"/dev/shm/{unique_name()}", tempfile.mkstemp()[1], f"/proc/{os.getpid()}"]
            Path(litter[0]).touch()
            (tmp_path / "litter").write_text("\n".join(litter))
            time.sleep(60)

    assert measure_beside(Hanging, patience=2).error == "timed out"
    assert not any(map(os.path.exists, (tmp_path / "litter").read_text().splitlines()))


@pytest.mark.parametrize("workload", ["step", "frame", "tokens"])
def test_corrupting_peer_costs_one_cell(workload):
    class Corrupting(Standard):
        def produce(self, put):
            array = next(iter(fields(self.traffic.messages[0])))
            array.reshape(-1)[-1] += 1
            super().produce(put)

    assert "WrongData" in measure_beside(Corrupting, workload).error
