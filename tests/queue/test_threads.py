"""Nothing that another thread does during a put or a get crashes the interpreter."""

import textwrap

import pytest
from support import run_script


def race(set_up, meddle, work, rounds):
    """Repeats `work` while a thread repeats `meddle`. A message may be refused, but some must arrive."""
    code = f"""
import gc, os, sys, threading, numpy as np, shmring
from contextlib import suppress
sys.setswitchinterval(1e-5)
queue, arrived = shmring.Queue(), 0
{textwrap.dedent(set_up)}
def meddle():
    while True:
        with suppress(ValueError, RuntimeError, BufferError):
            {meddle}
threading.Thread(target=meddle, daemon=True).start()
for number in range({rounds}):
    with suppress(ValueError, RuntimeError):
        {work}
        arrived += 1
print(arrived > 0, flush=True)
os._exit(0)
"""
    assert run_script(code) == "True"


def test_walking_every_object():
    set_up = """
        from collections import namedtuple
        Pair = namedtuple("Pair", "a b")
        blob = lambda: bytes(300_000)
        cycle = ([blob()], blob())
        cycle[0].append(cycle)
        message = [blob(), (blob(), [blob()]), Pair(blob(), blob()), {1: blob()}, cycle]
        gc.freeze()
    """
    walk = "[sys.getsizeof(x) for o in gc.get_objects() if type(o) in (list, Pair) for x in o]"
    race(set_up, walk, "queue.put_many(iter([message] * 2)), queue.get(), queue.get_many(2)", 300)


@pytest.mark.parametrize("message", ["array", "array, {2}"], ids=["native", "pickled"])
def test_resizing_an_array_unchecked(message):
    meddle = "[array.resize(size, refcheck=False) for size in (9, 1 << 20)]"
    race("array = np.ones(1 << 20)", meddle, f"queue.put(({message})), queue.get()", 300)


def test_emptying_containers():
    set_up = "items, table, data = [], {}, bytearray()"
    fill = "items.extend(np.ones((3, 50_000))), table.update(enumerate(items)), data.extend(bytes(400_000))"
    meddle = f"items.clear(), table.clear(), data.clear(), {fill}"
    race(set_up, meddle, "queue.put([items, table, data]), queue.get()", 1000)


@pytest.mark.parametrize(
    ("move", "view"),
    [
        ("tensor.share_memory_()", "tensor"),
        ("tensor.share_memory_()", "tensor[::2]"),
        ("[tensor.untyped_storage().resize_(size) for size in (48 << 20, 40 << 20)]", "tensor"),
    ],
)
def test_moving_a_tensors_storage(move, view):
    pytest.importorskip("torch")
    set_up = """
        import torch
        torch.set_num_threads(1)
        tensor, go = None, threading.Semaphore(0)
    """
    work = (
        f"tensor = torch.full((10 << 20,), number + 1.0); view = {view}; go.release(); queue.put(view); "
        "got = queue.get(); assert got.min() == got.max() == number + 1"
    )
    race(set_up, f"go.acquire(), {move}", work, 12)
