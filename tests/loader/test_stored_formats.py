import base64
import collections
import fractions
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from sample_datasets import Stream, flat, lists
from stored_loaders import LOADERS

from shmring import DataLoader
from shmring.loader.resume.generators import GeneratorWatch

HERE = Path(__file__).parent
STORED = [
    {"loader": "shuffle", **json.loads((HERE / "checkpoint_v1.json").read_text())},
    *(saved for path in sorted(HERE.glob("checkpoints_v*.json")) for saved in json.loads(path.read_text())),
]


@pytest.mark.parametrize("saved", STORED, ids=lambda saved: f"{saved['state']['version']}, {saved['loader']}")
def test_a_stored_checkpoint_opens_and_can_be_saved_again(saved):
    if "torch" in saved["loader"]:
        pytest.importorskip("torch")
    loader, untouched, after_one = (LOADERS[saved["loader"]]() for _ in range(3))
    loader.load_state_dict(saved["state"])
    untouched.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    batches = iter(loader)
    first = next(batches).tolist()
    after_one.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert [first, *lists(batches)] == [first, *lists(after_one)] == lists(untouched) == saved["rest"]


def test_a_version_1_checkpoint_still_notices_another_order():
    loader = DataLoader(range(21), 3, True)
    loader.load_state_dict(STORED[0]["state"])
    pytest.raises(ValueError, list, loader).match("did not repeat")


class Carrying(Stream):
    def __init__(self, cargo=None):
        super().__init__(4)
        self.cargo = cargo

    def state_dict(self):
        return {"position": self.position, "cargo": self.cargo}

    def load_state_dict(self, state):
        vars(self).update(state)


def carried(cargo, through):
    loader, resumed = DataLoader(Carrying(cargo)), DataLoader(Carrying())
    next(iter(loader))
    resumed.load_state_dict(through(loader.state_dict()))
    assert flat(resumed) == [1, 2, 3]
    return resumed.dataset.cargo


@pytest.mark.parametrize(
    "cargo",
    [
        {1: (2, b"3"), (4, None): {5.5}, "big": 2**80, "not a number": float("inf")},
        random.getstate(),
        np.random.RandomState(0).get_state(),
        [np.arange(6, dtype=">i2").reshape(2, 3).T, np.float32(1), np.array(["a", "bc"]), np.empty((0, 2))],
        [
            collections.deque([1], 5),
            collections.OrderedDict(a=range(3)),
            collections.defaultdict(list, a=[1j]),
        ],
    ],
    ids=lambda cargo: type(cargo).__name__,
)
def test_a_state_of_containers_and_arrays_goes_through_json_whole(cargo):
    assert repr(carried(cargo, lambda state: json.loads(json.dumps(state)))) == repr(cargo)


def test_other_objects_in_a_state_are_left_to_whoever_stores_it():
    third = fractions.Fraction(1, 3)
    assert carried([third], lambda state: pickle.loads(pickle.dumps(state))) == [third]
    pytest.raises(TypeError, carried, third, json.dumps).match("Fraction")


def test_loading_a_state_runs_no_code_of_its_choosing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    text, *parts = DataLoader([1]).state_dict()["rank0"]
    planted = [base64.b64encode(pickle.dumps(MakesFolder())).decode(), []]
    with pytest.raises(pickle.UnpicklingError, match="mkdir"):
        DataLoader([1]).load_state_dict({"version": 2, "rank0": [text, *[planted] * len(parts)]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "draw",
    ["random.random()", "random.gauss(0, 1)", "np.random.rand()", "np.random.randn()", "torch.randn(())"],
)
def test_every_draw_from_a_global_generator_is_seen(draw):
    """This reads the generators' memory, so it depends on how each release of theirs lays that out."""
    names = {"random": random, "np": np, "torch": "torch" in draw and pytest.importorskip("torch")}
    watch = GeneratorWatch({})
    for _ in range(700):  # every other normal number comes from a cache
        watch.mark()
        assert not watch.has_changed()
        eval(draw, names)
        assert watch.has_changed()
