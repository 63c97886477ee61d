"""Two ranks under the real torchrun, with gloo on loopback."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytest.importorskip("torch")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    needs = {
        "accelerated": ["accelerate"],
        "accelerate resumed": ["accelerate", "torchdata"],
        "lightning": ["lightning"],
        "lightning resumed": ["lightning"],
    }
    optional = [part for part, modules in needs.items() if all(map(find_spec, modules))]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    command = [
        sys.executable,
        *launch,
        Path(__file__).with_name("ranks.py"),
        folder,
        "partitioned",
        "weights",
        "checkpointed",
        *optional,
    ]
    paths = os.pathsep.join([str(Path(__file__).parent.parent), *sys.path])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": paths}
    subprocess.run(command, check=True, timeout=110, cwd=folder, env=environment)
    reports = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    return lambda part: (
        [report[part] for report in reports] if part in reports[0] else pytest.skip("not installed")
    )


def test_partitioning_shares_one_shuffle_per_epoch(ranks):
    first, second = ranks("partitioned")
    assert len(first) == 2
    for face in first:
        assert first[face][0] != first[face][1]
        for ours, theirs in zip(first[face], second[face], strict=True):
            assert len(ours) == len(theirs) == 3
            assert sorted(sample for batch in ours + theirs for sample in batch) == list(range(17))


def test_ddp_trains_to_the_same_weights(ranks):
    (ours, theirs), other_rank = ranks("weights")
    assert ours == theirs == other_rank[0]


def test_accelerate_keeps_its_sharding_on_our_loader(ranks):
    first, second = ranks("accelerated")[0]
    assert first != second and sorted(first) == sorted(second) == list(range(17))


def test_lightning_rebuilds_the_loader_with_its_own_sampler(ranks):
    first, second = ranks("lightning")
    assert first["0"] != first["1"]
    assert [sorted(first[epoch] + second[epoch]) for epoch in "01"] == [list(range(16))] * 2


@pytest.mark.parametrize("part", ["checkpointed", "accelerate resumed", "lightning resumed"])
def test_every_rank_resumes_with_its_own_samples_and_augmentations(ranks, part):
    (first, first_resumed), (second, second_resumed) = ranks(part)
    assert first == first_resumed != second == second_resumed
