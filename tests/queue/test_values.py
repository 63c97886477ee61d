"""Less ordinary values arrive as through pickle, and cost the rest of their message nothing."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import importlib.util
import io
import os
import pathlib
import pickle
import pickletools
import random
import re
import uuid

import numpy as np
import pytest
from support import MIB, run_script


class Colour(enum.Enum):
    RED, BLUE, PAIR = 1, "blue", (1, 2)


class Access(enum.IntFlag):
    READ, WRITE = 1, 2


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    content: object = None


class Private(Slotted):
    __slots__ = "__hidden", "unset"

    def __init__(self):
        self.content, self.__hidden = None, 1


class Plain:
    class Nested:
        pass


class Stateful:
    """It looks at its state while it is rebuilt."""

    content = None

    def __getstate__(self):
        return [self.content]

    def __setstate__(self, state):
        [self.content] = state
        self.seen = len(self.content) if isinstance(self.content, list | tuple | dict | set) else None


class Digging:
    """Its reduction refers to the items of a list, which nothing else does."""

    def __init__(self, *items):
        self.content = list(items)

    def __reduce__(self):
        return Digging, tuple(self.content) if type(self.content) is list else ()


class Keyworded:
    def __new__(cls, *, size):
        return super().__new__(cls)

    def __getnewargs_ex__(self):
        return (), {"size": 3}


class WithSetter:
    def __reduce__(self):
        return WithSetter, (), 7, None, None, set_seven


def set_seven(instance, state):
    instance.content = state


class Listed(list):
    pass


def structure(message):
    """Its pickle, which shows types, values and sharing. Strings and numbers do not count as shared."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if type(value) in (set, frozenset) and len(value) > 1 and not all(type(x) is int for x in value):
                return "a set in no set order", len(value)
            return ascii(value).encode().hex() if type(value) in (str, bytes) else None

    stream = io.BytesIO()
    pickler = Pickler(stream, 5)
    pickler.dump(message)
    return [(code.name, argument) for code, argument, _ in pickletools.genops(stream.getvalue())]


def check(queue, message):
    expected = pickle.loads(pickle.dumps(message, 5))
    queue.put(message)
    assert structure(queue.get_nowait()) == structure(expected)


SMALL = [
    *Colour,
    Access.READ | Access.WRITE,
    datetime.date(2024, 2, 29),
    datetime.time(1, 30, fold=1),
    datetime.datetime(2024, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
    {1, 2},
    frozenset({3}),
    collections.OrderedDict(b=1, a=[2]),
    collections.defaultdict(list, a=[1]),
    collections.deque([1, 2], 5),
    collections.Counter("aab"),
    Slotted([1]),
    Private(),
    Plain.Nested(),
    Plain.Nested,
    Stateful(),
    Keyworded(size=1),
    WithSetter(),
    Listed([1, 2]),
    set_seven,
    len,
    functools.partial(max, 1),
    uuid.UUID(int=7),
    pathlib.Path("/a/b.jpg"),
    pathlib.PurePosixPath(""),
    fractions.Fraction(1, 3),
    decimal.Decimal("1.50"),
    re.compile("a+"),
    KeyError("a"),
    range(3),
    1j,
    -(10**5000),
    np.dtype("f4"),
    np.datetime64("2024-01-01"),
    {Slotted(): 1, Plain(): 2},
]


@pytest.mark.parametrize("value", SMALL, ids=lambda value: type(value).__name__)
def test_a_small_value_needs_no_pickle_of_its_message(queue, value):
    expected = pickle.loads(pickle.dumps(value, 5))
    queue.put({"obs": np.ones(3), "info": value})
    got = queue.get_nowait()["info"]
    assert type(got) is type(expected) and queue.stats()["pickled"] == 0
    is_by_value = type(value) in (int, pathlib.PurePosixPath)  # a path's pickle shows its spelling
    assert got == expected if is_by_value else structure(got) == structure(expected)


class Members(set):
    pass


def random_graph(draw):
    def link(holder, target):
        if isinstance(holder, list | collections.deque):
            holder.append(target)
        elif isinstance(holder, dict):
            holder[len(holder)] = target
        elif isinstance(holder, set):
            holder.clear()
            holder.update([target] if isinstance(target, Plain | Slotted | Stateful) else [])
        elif isinstance(holder, Digging):
            holder.content.append(target)
        elif not isinstance(holder, tuple):
            holder.content = target

    kinds = (
        list,
        dict,
        set,
        collections.OrderedDict,
        collections.deque,
        Listed,
        Plain,
        Slotted,
        Stateful,
        Digging,
    )
    kinds += Members, collections.Counter
    nodes = [[]]
    for _ in range(draw.randrange(1, 9)):
        nodes.append(draw.choice(kinds)() if draw.random() < 0.8 else (draw.choice(nodes), 1))
    may_cycle = draw.random() < 0.5
    for _ in range(draw.randrange(16)):
        earlier, later = sorted(draw.sample(range(len(nodes)), 2))
        link(
            *(
                (nodes[earlier], nodes[later])
                if may_cycle and draw.random() < 0.3
                else (nodes[later], nodes[earlier])
            )
        )
    diggers = [node.content for node in nodes if isinstance(node, Digging)]
    return [*diggers, *draw.sample(nodes, min(3, len(nodes)))]


def test_generated_graphs_keep_their_sharing_and_cycles(queue):
    for seed in range(3000):
        message = random_graph(random.Random(seed))
        try:
            pickle.dumps(message, 5)
        except RecursionError:
            pytest.raises(RecursionError, queue.put, message)
        else:
            check(queue, message)
    assert 100 < queue.stats()["pickled"] < 1500


@pytest.mark.parametrize("kind", [collections.Counter, Members])
def test_a_cycle_may_pass_through_a_reducers_arguments(queue, kind):
    node = Plain()
    node.owner = kind([1, node, 2])
    queue.put(node.owner)
    got = queue.get_nowait()
    assert len(got) == 3 and [item.owner is got for item in got if type(item) is Plain] == [True]


def test_a_hook_on_the_instance_applies(queue):
    instance = Plain()
    instance.__getstate__ = lambda: {"content": 1}
    check(queue, instance)


def test_a_reducer_runs_once_even_if_the_message_is_then_pickled(queue):
    class Counted:
        def __reduce__(self):
            calls.append(1)
            return list, (), None, iter("ab")

    calls, message = [], [Counted()]
    message.append(message)
    queue.put(message)
    assert queue.get_nowait()[0] == ["a", "b"] and calls == [1] and queue.stats()["pickled"] == 1


@pytest.mark.parametrize(
    "reduction",
    [
        7,
        "no_such_name",
        (list,),
        (7, ()),
        (list, []),
        (list, (), None, []),
        (dict, (), None, None, iter([7])),
    ],
)
def test_a_malformed_reduction_is_refused_as_by_pickle(queue, reduction):
    class Malformed:
        def __reduce__(self):
            return reduction

    pytest.raises((pickle.PicklingError, TypeError), queue.put, Malformed())
    assert queue.empty()


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", "default")


GRID = np.arange(1 << 17, dtype=float).reshape(512, 256)


def mapped(path):
    array = np.memmap(path, float, "w+", shape=GRID.shape)
    array[:] = GRID
    return array


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "cut", [lambda a: a, lambda a: a.T, lambda a: a[::2, 1:], lambda a: a[:1, :3], lambda a: a[:0]]
)
@pytest.mark.parametrize(
    "make",
    [
        mapped,
        lambda _: GRID.view(Tagged),
        lambda _: np.matrix(GRID),
        lambda _: GRID.astype("M8[s]").view(Tagged),
        lambda _: GRID.view([("a", "f4"), ("b", "i4")]).view(np.recarray),
        lambda _: np.ma.masked_array(GRID, GRID % 3 == 0, fill_value=-1),
        lambda _: np.ma.masked_array(GRID),
    ],
)
def test_an_array_subclass_is_copied_once(queue, tmp_path, make, cut):
    array = cut(make(tmp_path / "file"))
    expected = pickle.loads(pickle.dumps(array, 5))
    queue.put(array)
    got = queue.get_nowait()
    assert (type(got), got.dtype, got.dtype.type) == (type(expected), expected.dtype, expected.dtype.type)
    assert got.tolist() == expected.tolist() and got.flags.f_contiguous == expected.flags.f_contiguous
    assert got.flags.writeable and repr(getattr(got, "__dict__", 0)) == repr(getattr(expected, "__dict__", 0))
    assert array.nbytes < 8192 or queue.stats()["leased_bytes"] >= array.nbytes


class Offering:
    def __init__(self, data):
        self.data = data

    def __reduce_ex__(self, protocol):
        return Offering, (pickle.PickleBuffer(self.data),)


@pytest.mark.parametrize("kind", [bytes, bytearray])
def test_a_large_offered_buffer_goes_out_of_band(queue, kind):
    queue.put([Offering(kind(b"ab")), Offering(kind(b"ab") * MIB)])
    small, large = (one.data for one in queue.get_nowait())
    assert (type(small), small) == (kind, b"ab") and queue.stats()["leased_bytes"] == 2 * MIB
    assert large == b"ab" * MIB and large.readonly == (kind is bytes)


def arrow_table():
    numbers = np.arange(100_000)
    texts = [None if number % 7 == 0 else f"text number {number}" for number in numbers]
    return pytest.importorskip("pyarrow").table({"number": numbers, "text": texts})


def as_pandas(table):
    return table.to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype)


def as_polars(table):
    return pytest.importorskip("polars").from_arrow(table)


@pytest.mark.parametrize(
    "convert", [lambda table: table, as_pandas, as_polars, lambda table: as_polars(table)["text"]]
)
def test_arrow_data_is_copied_once(queue, convert):
    table = convert(arrow_table())
    queue.put(table)
    got = queue.get_nowait()
    assert type(got) is type(table) and got.equals(table) and queue.stats()["leased_bytes"] > MIB


@pytest.mark.parametrize("convert", [as_pandas, as_polars])
def test_a_slice_of_a_frame_is_no_larger_than_its_pickle(queue, convert):
    part = convert(arrow_table())[20_000:30_000]
    queue.put(part)
    assert queue.stats()["queued_bytes"] < 1.6 * len(pickle.dumps(part, 5)) and queue.get_nowait().equals(
        part
    )


@pytest.mark.parametrize("name", ["", "a", "a\0b"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_polars_keeps_names_and_sortedness(queue, name, as_frame):
    series = pytest.importorskip("polars").Series(name, np.arange(20_000)).sort(descending=True)
    value = series.to_frame() if as_frame else series
    queue.put(value)
    got, expected = queue.get_nowait(), pickle.loads(pickle.dumps(value))
    assert (type(got), got.flags, repr(got)) == (type(expected), expected.flags, repr(expected))


def test_a_jax_array_is_copied_once():
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs jax")
    code = """
        import pickle, jax.numpy as jnp, shmring
        queue = shmring.Queue()
        for array in jnp.arange(9000.0), jnp.ones(3, "bfloat16"), jnp.asarray(1.0), jnp.int8(3):
            queue.put(array)
            got, expected = queue.get(), pickle.loads(pickle.dumps(array))
            assert (got.aval, got.committed) == (expected.aval, expected.committed)
            assert (got == expected).all()
        print(queue.stats()["copied_bytes"])
    """
    assert run_script(code) == "36000"


@pytest.mark.parametrize("channels", [2, 3, 4, 5])
def test_reversed_channels(queue, channels):
    frame = np.arange(90 * 80 * channels, dtype=np.uint16).reshape(90, 80, channels)[::-1, :, ::-1]
    queue.put(frame)
    assert np.array_equal(queue.get_nowait(), frame)


def test_built_in_functions_and_large_integers_arrive_as_pickle_gives_them(queue):
    numbers = [2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63) - 1]
    queue.put([len, os.getpid, "a-b".split, dict.fromkeys, numbers])
    length, getpid, split, from_keys, back = queue.get()
    assert (length, getpid, split("-"), from_keys, back) == (
        len,
        os.getpid,
        ["a", "b"],
        dict.fromkeys,
        numbers,
    )
    assert queue.stats()["pickled"] == 0
