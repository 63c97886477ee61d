import collections
import dataclasses

import numpy as np
import pytest
from PIL import Image

from shmring import default_collate

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    pair: Pair
    note: str


def test_any_nesting_is_kept():
    batch = default_collate(
        [
            {"list": [at, (at / 2, at > 0)], "record": Record(Pair(np.full(2, at, "u1"), None), f"n{at}")}
            for at in range(2)
        ]
    )
    numbers, (halves, flags) = batch["list"]
    assert (type(batch["list"]), type(batch["list"][1]), type(batch["record"].pair)) == (list, tuple, Pair)
    assert [(a.dtype, a.tolist()) for a in (numbers, halves, flags, batch["record"].pair.left)] == [
        ("i8", [0, 1]),
        ("f8", [0, 0.5]),
        ("?", [False, True]),
        ("u1", [[0, 0], [1, 1]]),
    ]
    assert batch["record"].note == ["n0", "n1"] and batch["record"].pair.right is None


@pytest.mark.parametrize(
    "samples",
    [
        [1, 2.5],
        [np.float16(1), np.float16(2)],
        [np.int32(1), 2],
        [1j, 2j],
        [2**63, 2**63 + 1],
        [np.arange(6).reshape(2, 3).T, np.ones((3, 2), int)],
        [np.ones(3, ">f4"), np.ones(3, "<f4")],
        [np.array(["a"]), np.array(["long"])],
        [np.zeros(2, "M8[s]")] * 2,
        [np.array(1), np.array(2)],
        [np.empty((0, 3))] * 2,
        [Image.new("RGB", (3, 2), "red")] * 2,
    ],
)
def test_leaves_stack_as_in_numpy(samples):
    batch, expected = default_collate(samples), np.array([np.asarray(sample) for sample in samples])
    assert batch.dtype.newbyteorder("=") == expected.dtype and np.array_equal(batch, expected)


def test_masks_and_mapping_types_survive():
    batch = default_collate([collections.OrderedDict(a=np.ma.masked_equal([1, at], 2)) for at in (2, 3)])
    assert type(batch) is collections.OrderedDict and batch["a"].tolist() == [[1, None], [1, 3]]


def test_dicts_are_matched_by_key():
    assert default_collate([{"a": 1, "b": 2}, {"b": 4, "a": 3}])["a"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("odd", "error", "message"),
    [
        (
            [np.ones(4)],
            ValueError,
            r"sample\['x'\]\[0\]: sample 0 .* shape \(3,\), but sample 2 has shape \(4,\)",
        ),
        ([np.ones(3, "f4")], TypeError, r"\['x'\]\[0\].* dtype float64, but sample 2 has dtype float32"),
        (["text"], TypeError, r"\['x'\]\[0\].* type array, but sample 2 has type str"),
        ([None], TypeError, "sample 2 has type NoneType"),
        ([], ValueError, r"\['x'\]: .* length 1, but sample 2 has length 0"),
    ],
)
def test_an_odd_field_is_named(odd, error, message):
    pytest.raises(error, default_collate, [{"x": [np.ones(3)]}] * 2 + [{"x": odd}]).match(message)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([{"a": 1}, {"b": 1}], "sample 1 has fields {'b'}"),
        ([{"a": 1}, {"a": 1, "b": 1}], "fields"),
        ([object()], "pass a collate_fn"),
        ([-1, 2**63], "exactly"),
        ([], "empty"),
    ],
)
def test_what_cannot_be_collated_says_why(samples, message):
    pytest.raises((TypeError, ValueError), default_collate, samples).match(message)


def test_a_sample_that_contains_itself_is_refused():
    sample = []
    sample.append(sample)
    pytest.raises(RecursionError, default_collate, [sample])
