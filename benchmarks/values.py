"""Messages with less ordinary values: each beside the plain message that it resembles, and beside the peers.

Rows whose library (torch, pyarrow, pandas, polars, PIL, scipy, jax) is missing are left out."""

import argparse
import collections
import dataclasses
import datetime
import enum
import fractions
import pathlib
import sys
import tempfile
import uuid
from functools import partial
from importlib import import_module as load
from importlib.util import find_spec

import numpy as np

from shmring.bench import cli
from shmring.bench.channels import Ours
from shmring.bench.contest import Contender, Row
from shmring.bench.peers import Iceoryx, Standard, ZeroMQ, ZeroQ
from shmring.bench.transfer import Layout, throughput
from shmring.bench.workloads import WORKLOADS, Workload, filled


class Phase(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass(slots=True)
class Info:
    lives: int
    score: float


SMALL = {
    "enum": Phase.TRAIN,
    "date": datetime.date(2024, 2, 29),
    "time": datetime.time(12, 30),
    "set": {1, 2, 3},
    "OrderedDict": collections.OrderedDict(a=1, b=2),
    "slotted dataclass": Info(3, 0.5),
    "function": collections.namedtuple,
    "class": Info,
    "UUID": uuid.UUID(int=7),
    "Path": pathlib.Path("/data/train/7.jpg"),
    "Fraction": fractions.Fraction(1, 3),
}


def step_with(value):
    return Workload(lambda: [WORKLOADS["step"].build()[0] | {"info": value}], 1024, identify=repr)


def column(length=500_000):
    return filled(length, np.float64)


def memmap():
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, np.float64, "w+", shape=column().shape)
    mapped[:] = column()
    return mapped


def tensor_subclass():
    global Image
    Image = type("Image", (load("torch").Tensor,), {})
    return load("torch").from_numpy(filled(2_000_000, np.float64))[:500_000].as_subclass(Image)


def large(make, read=np.asarray):
    """`read` gives the value's data as an array, which the consumer sums."""
    return Workload(
        lambda: [(make(),)], 4, lambda message: [read(message[0])], lambda message: type(message[0])
    )


def arrow_table(length=500_000):
    return load("pyarrow").table({"a": column(length)})


def arrow_backed(length):
    return large(
        lambda: arrow_table(length).to_pandas(types_mapper=load("pandas").ArrowDtype),
        lambda frame: frame["a"].array.__arrow_array__().chunk(0).to_numpy(),
    )


def polars(length):
    return large(lambda: load("polars").DataFrame({"a": column(length)}), lambda frame: frame["a"].to_numpy())


# Each holds 4 MB, unless its name says otherwise.
LARGE = {
    "memmap": ("numpy", large(memmap)),
    "masked": ("numpy", large(lambda: np.ma.masked_less(column(), 9))),
    "recarray": ("numpy", large(lambda: column().view([("a", "f8")]).view(np.recarray))),
    "tensor subclass": ("torch", large(tensor_subclass)),
    "jax": ("jax", large(lambda: load("jax.numpy").asarray(column().view(np.uint32)))),
    "Arrow": ("pyarrow", large(arrow_table, lambda table: table[0].chunk(0).to_numpy())),
    "Arrow-backed pandas": ("pandas pyarrow", arrow_backed(500_000)),
    "Arrow-backed pandas 20 MB": ("pandas pyarrow", arrow_backed(2_500_000)),
    "polars": ("polars pyarrow", polars(500_000)),
    "polars 20 MB": ("polars pyarrow", polars(2_500_000)),
}


def small(make, depth=8):
    return Workload(lambda: [(make(),)], depth, identify=lambda message: type(message[0]))


def words():
    return [f"word number {number}" for number in range(10_000)]


OTHERS = {
    "PIL image": ("PIL", small(lambda: load("PIL.Image").fromarray(filled((480, 640, 3), np.uint8)))),
    "sparse matrix": (
        "scipy",
        large(lambda: load("scipy.sparse").csr_array(filled((500, 500), "f8")), lambda matrix: matrix.data),
    ),
    "string column, objects": ("numpy", small(lambda: np.array(words(), object))),
    "string column, fixed": ("numpy", large(lambda: np.array(words()))),
    "string column, pandas": ("pandas", small(lambda: load("pandas").Series(words()))),
    "BGR to RGB view": ("numpy", large(lambda: filled((480, 640, 3), np.uint8)[:, :, ::-1])),
    "long list, one odd item": ("numpy", small(lambda: [*range(10_000), Phase.TRAIN])),
}


def contender(name, kind, workload):
    return Contender(name, kind.modules, partial(throughput, kind, workload, Layout()))


def rows():
    def beside_plain(name, workload, plain):
        pairs = (Ours.name, workload), ("our plain message", plain)
        return Row(f"cliff, {name}", [contender(label, Ours, one) for label, one in pairs])

    for name, value in SMALL.items():
        yield beside_plain(name, step_with(value), step_with(None))
    for name, (needs, workload) in LARGE.items():
        if all(map(find_spec, needs.split())):
            yield beside_plain(
                name, workload, large(partial(column, 2_500_000 if "20 MB" in name else 500_000))
            )
    for name, (needs, workload) in OTHERS.items():
        if find_spec(needs):
            kinds = Ours, Standard, ZeroQ, ZeroMQ, Iceoryx
            yield Row(f"peers, {name}", [contender(kind.name, kind, workload) for kind in kinds])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    cli.add_options(parser)
    sys.exit(cli.exit_status(cli.run(parser, parser.parse_args(), list(rows()), 0.15)))
