"""Plain put and get, beside every other queue."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from .channels import Channel, Ours
from .computing import IceoryxComputing, IceoryxInPlace, OursComputing, StandardComputing
from .contest import Contender, Row
from .isolation import Figures
from .peers import PEERS, Iceoryx, Torch
from .transfer import Layout, round_trip, throughput
from .workloads import COMPUTED, WORKLOADS, Workload


def channel_row(name: str, kinds: Iterable[type[Channel]], job: Callable[..., Figures], *args: object) -> Row:
    """A row that runs `job(kind, *args, seconds)` for each kind of channel."""
    return Row(name, [Contender(kind.name, kind.modules, partial(job, kind, *args)) for kind in kinds])


def throughput_row(name: str, workload: Workload, layout: Layout, kinds: Sequence[type[Channel]]) -> Row:
    if layout.consumers > 1:  # iceoryx2 would give each message to every consumer
        kinds = [kind for kind in kinds if not issubclass(kind, Iceoryx)]
    return channel_row(name, kinds, throughput, workload, layout)


def workload_row(name: str, workload: Workload, layout: Layout) -> Row:
    return throughput_row(name, workload, layout, [Ours, *PEERS])


def without_torch() -> list[type[Channel]]:
    """The contenders for messages with no arrays, where torch's queue is multiprocessing's."""
    return [Ours, *(kind for kind in PEERS if kind is not Torch)]


def rows(layout: Layout) -> Iterator[Row]:
    for name, workload in WORKLOADS.items():
        if name in ("bytes", "tuple"):
            yield throughput_row(name, workload, layout, without_torch())
        else:
            yield workload_row(name, workload, layout)
    for name, workload in COMPUTED.items():
        yield throughput_row(
            f"emplace, {name}", workload, layout, [OursComputing, StandardComputing, IceoryxComputing]
        )
        yield throughput_row(f"rewritten peer, {name}", workload, layout, [OursComputing, IceoryxInPlace])
    if layout == Layout():
        yield workload_row("step, 4 producers", WORKLOADS["step"], Layout(producers=4))
        yield channel_row("round trip", without_torch(), round_trip)
