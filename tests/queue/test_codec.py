"""What `get` returns is what a protocol-5 pickle round trip returns, except that arrays are writable."""

import collections
import copyreg
import dataclasses
import enum
import multiprocessing
import os
import pickle
import threading
import time
import typing
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import shmring

QUEUES = [shmring.Queue(), shmring.Queue(copy_out=True)]
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    content: object


class Opaque(Box):
    """A class that only pickle can send."""

    def __reduce__(self):
        return Opaque, (self.content,)


@dataclasses.dataclass(frozen=True)
class Frozen:
    content: object


class Doubling(Point):
    def __new__(cls, x, y):
        return super().__new__(cls, 2 * x, y)


@dataclasses.dataclass(slots=True)
class Slotted:
    content: object


class Colour(enum.IntEnum):
    RED = 1


def assert_same(got, expected, pairs):
    """Equal in type and value, and with the same objects shared."""
    assert type(got) is type(expected)
    if isinstance(got, list | dict | np.ndarray | Box | bytearray):
        if id(expected) in pairs or id(got) in pairs:
            assert pairs.get(id(expected)) is got
            return
        pairs[id(expected)], pairs[id(got)] = got, expected
    if isinstance(got, np.ndarray):
        assert (got.dtype, got.dtype.str, got.shape) == (expected.dtype, expected.dtype.str, expected.shape)
        assert (got.dtype.type, got.dtype.metadata) == (expected.dtype.type, expected.dtype.metadata)
        assert got.flags.writeable and got.flags.aligned
        assert got.strides == expected.strides or 1 in got.shape or not got.size
        assert got.flags.f_contiguous == expected.flags.f_contiguous
        assert repr(got.tolist()) == repr(expected.tolist())
    elif isinstance(got, dict):
        assert_same(tuple(got.items()), tuple(expected.items()), pairs)
    elif isinstance(got, list | tuple):
        for ours, theirs in zip(got, expected, strict=True):
            assert_same(ours, theirs, pairs)
    elif isinstance(got, Box):
        assert_same(got.content, expected.content, pairs)
    else:
        assert repr(got) == repr(expected) or got == expected


def check_round_trip(message):
    expected = pickle.loads(pickle.dumps(message, 5))
    for queue in QUEUES:
        queue.put(message)
        assert_same(queue.get_nowait(), expected, {})


dtypes = st.one_of(
    npst.scalar_dtypes(),
    npst.byte_string_dtypes(),
    npst.unicode_string_dtypes(),
    npst.array_dtypes(allow_subarrays=True),
    st.sampled_from([np.dtype(code) for code in "qQgGe"] + [np.dtype("f4", metadata={"unit": "m"})]),
)


@st.composite
def arrays(draw):
    array = draw(npst.arrays(dtypes, npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)))
    if draw(st.booleans()):
        array = np.broadcast_to(array, (draw(st.sampled_from([3, 300, 1100])), *array.shape))
        array = array.copy() if draw(st.booleans()) else array
    if array.ndim:
        array = array.transpose(draw(st.permutations(range(array.ndim))))
        array = array[tuple(slice(None, None, draw(st.sampled_from([1, 1, 1, -1, 2]))) for _ in array.shape)]
    if draw(st.booleans()):
        array.flags.writeable = False
    return array


texts = st.text(st.characters(), max_size=6)
keys = st.one_of(st.none(), st.booleans(), st.integers(), texts, st.binary(max_size=4), st.tuples(texts))
leaves = st.one_of(
    keys,
    st.floats(),
    st.builds(
        lambda piece, times: piece * times,
        texts | st.binary() | st.builds(bytearray, st.binary()),
        st.sampled_from([1, 70, 9000]),
    ),
    npst.scalar_dtypes().flatmap(lambda dtype: npst.arrays(dtype, ())).map(lambda array: array[()]),
    arrays(),
)


def nest(children):
    return st.one_of(
        st.lists(children, max_size=4),
        st.lists(children, max_size=4).map(tuple),
        st.dictionaries(keys, children, max_size=4),
        children.map(lambda child: [child, (child,)]),
    )


@settings(max_examples=400)
@given(arrays(), st.booleans())
def test_arrays_of_every_dtype_and_layout(array, boxed):
    check_round_trip(Opaque(array) if boxed else array)


@settings(max_examples=200)
@given(st.recursive(leaves, nest, max_leaves=8))
def test_nested_built_in_types(message):
    check_round_trip(message)


@given(
    st.recursive(
        leaves,
        lambda inner: (
            nest(inner) | st.builds(Box, inner) | st.builds(Opaque, inner) | st.builds(Point, inner, inner)
        ),
        max_leaves=6,
    )
)
def test_nested_objects(message):
    check_round_trip(message)


@pytest.mark.parametrize(
    "message",
    [
        [0, -1, 2**31 - 1, 2**31, -(2**31) - 1, 2**63 - 1, -(2**63)],
        2**63,
        [float("nan"), -0.0, "\ud800", "é" * 9000, "😀" * 9000, "", b"", ()],
        [Colour.RED, {1, 2}, 1j, collections.OrderedDict(a=1), range(3), len, Box],
        {Frozen(1): Frozen([2])},
        [Doubling(1, 2)],
        [Slotted(1)],
        list(range(100_000)),
        [np.full(3, at) for at in range(1000)],
        [np.full(1100, at) for at in range(3000)],
        {f"key{at}": at for at in range(2000)},
        np.array([None, "text", [1]], object),
        np.ma.masked_array(np.arange(5000), np.arange(5000) % 2),
        np.frombuffer(bytes(range(256)) * 100, np.uint8)[1:-7].view(np.int64),
        np.empty((0, 2**40)),
        np.zeros(3, "V0"),
    ],
    ids=lambda message: type(message).__name__,
)
def test_edges(message):
    if isinstance(message, np.ndarray) and message.dtype.kind == "V":
        QUEUES[0].put(message)
        assert QUEUES[0].get_nowait().shape == (3,)
    else:
        check_round_trip(message)


@pytest.mark.parametrize("size", [*range(8180, 8200), *range(16360, 16400, 3)])
def test_sizes_around_the_thresholds(size):
    check_round_trip(b"x" * size)
    check_round_trip([b"y" * (size // 3), b"z" * (size // 3), np.ones(size // 3, np.uint8), np.arange(size)])


@pytest.mark.parametrize("extra", [None, Opaque(1)])
def test_a_message_may_contain_itself(queue, extra):
    message = ([], {}, extra)
    message[0].append(message)
    message[1]["list"] = message[0]
    queue.put(message)
    got = queue.get_nowait()
    assert got[0][0] is got and got[1]["list"] is got[0]


def test_plain_instances_need_no_pickle_and_may_contain_themselves(queue):
    point = Point(Box(None), Frozen(2))
    point.x.content = point
    queue.put(point)
    got = queue.get_nowait()
    assert got.x.content is got and got.y == Frozen(2) and queue.stats()["pickled"] == 0


@pytest.mark.parametrize("change", ["method", "copyreg", "name"])
def test_a_class_may_change_after_it_was_sent(queue, monkeypatch, change):
    box = Box(1)
    check_round_trip(box)
    if change == "name":
        monkeypatch.setitem(globals(), "Box", Opaque)
        pytest.raises(pickle.PicklingError, queue.put, box)
        return
    if change == "method":
        monkeypatch.setattr(Box, "__getstate__", lambda self: {"content": 2}, raising=False)
    else:
        monkeypatch.setitem(copyreg.dispatch_table, Box, lambda box: (Box, (2,)))
    queue.put(box)
    assert queue.get_nowait() == Box(2)


def test_a_receiver_may_have_a_newer_class(queue, monkeypatch):
    queue.put([Box(1), Point(1, 2)])
    monkeypatch.setattr(
        Box, "__setstate__", lambda self, state: vars(self).update(content=state), raising=False
    )
    monkeypatch.setitem(globals(), "Point", collections.namedtuple("Point", "x y z", defaults=[3]))
    assert queue.get_nowait() == [Box({"content": 1}), (1, 2, 3)]


def test_a_class_may_have_a_long_name(monkeypatch):
    kind = type("Long" * 20, (Box,), {"__module__": __name__})
    monkeypatch.setitem(globals(), kind.__name__, kind)
    check_round_trip([box := kind(1), kind(box)])


def test_shared_parts_are_sent_once(queue):
    message = ("x" * 100_000,)
    for _ in range(90):
        message = (message, message)
    queue.put(message)
    assert queue.stats()["queued_bytes"] < 110_000
    got = queue.get_nowait()
    assert got[0] is got[1]


def test_an_array_inside_an_object_is_not_copied_out(queue):
    queue.put(Box([np.arange(10_000), np.arange(10_000).astype("M8[s]"), np.zeros(10_000, "i4,f4")]))
    kept = queue.get_nowait()
    assert queue.stats()["leased_bytes"] == sum(array.nbytes for array in kept.content)


def test_multiprocessing_reducers_apply(queue):
    reader, writer = multiprocessing.Pipe(duplex=False)
    queue.put(writer)
    queue.get_nowait().send("through the copy")
    assert reader.poll(10) and reader.recv() == "through the copy"


def nested(depth):
    message = []
    for _ in range(depth):
        message = [message]
    return message


def test_deep_nesting_below_the_limit_arrives(queue):
    queue.put(nested(300))
    assert queue.get_nowait() == nested(300)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: (at for at in range(3)), TypeError),
        (lambda: lambda: 0, (pickle.PicklingError, AttributeError)),
        (threading.Lock, TypeError),
        (lambda: nested(200_000), RecursionError),
        (lambda: np.broadcast_to(np.int8(0), 2**45), MemoryError),
    ],
)
def test_what_cannot_be_sent_raises_and_loses_nothing(queue, make, error):
    with pytest.raises(error):
        queue.put([np.ones(100_000), make()])
    queue.put("next")
    assert queue.get_many(9) == ["next"]


class Reentrant:
    def __reduce__(self):
        QUEUES[1].put(Opaque(np.arange(5000)))
        return get_from_other_queue, ()


def get_from_other_queue():
    return QUEUES[1].get_nowait()


def test_pickling_code_may_use_queues_itself(queue):
    queue.put([np.ones(5000), Reentrant(), np.zeros(5000)])
    ones, box, zeros = queue.get_nowait()
    assert (ones.sum(), box.content[-1], zeros.sum()) == (5000, 4999, 0)


class Node:
    pass


@pytest.mark.parametrize("make", [lambda *nodes: nodes, Point])
def test_a_tuple_may_be_a_key_inside_itself(queue, make):
    edge = make(Node(), Node())
    edge[0].weights = {edge: 1.0}
    queue.put(edge)
    got = queue.get_nowait()
    assert got[0].weights[tuple(got)] == 1.0


class Discreet(typing.NamedTuple):
    secret: object

    def __reduce__(self):
        return Discreet, (None,)


def test_a_namedtuples_own_hook_and_a_shared_instance_dict_are_honoured():
    box = Box([1])
    check_round_trip(Discreet("password"))
    check_round_trip((box, vars(box)))


def test_a_large_fortran_pickle_buffer_goes_in_band(queue):
    array = np.arange(90_000.0).reshape(300, 300).T
    queue.put(pickle.PickleBuffer(array))
    assert queue.get_nowait() == array.tobytes("F")


class Row(tuple):
    __slots__ = ()
    _fields = ("x",)


class Cached(tuple):
    __slots__ = ()
    _fields = "x", "cache"

    def __new__(cls, x, cache=None):
        return super().__new__(cls, (x, cache))

    def __getnewargs__(self):
        return (self[0],)


class Backwards(Point):
    __slots__ = ()

    def __iter__(self):
        return iter(self[::-1])


class Annotated(Point):
    pass


@pytest.mark.parametrize(
    "message",
    [Row((1, 2)), Cached(1, "private"), Backwards(1, 2), Annotated(1, 2), os.stat("/"), time.gmtime(0)],
    ids=lambda message: type(message).__name__,
)
def test_tuple_subclasses_arrive_as_through_pickle(message):
    check_round_trip([message])


@pytest.mark.parametrize(
    "table", [copyreg.dispatch_table, ForkingPickler._extra_reducers], ids=["copyreg", "mp"]
)
@pytest.mark.parametrize("value", [np.ones(3), np.ones(9000), np.array(["a"]), np.float32(1)])
@pytest.mark.parametrize("wrap", [Box, Opaque])
def test_a_reducer_for_a_numpy_type_applies_while_it_is_registered(queue, monkeypatch, table, value, wrap):
    check_round_trip(wrap(value))
    with monkeypatch.context() as patch:
        patch.setitem(table, type(value), lambda _: (str, ("reduced",)))
        queue.put(wrap(value))
    assert queue.get_nowait().content == "reduced"
    check_round_trip(wrap(value))
