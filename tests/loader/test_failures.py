import gc
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from sample_datasets import Calling, Stream, child_pids, image
from support import PATIENCE, descriptors, process_state, python_command, run_script, wait_until

import shmring
import shmring.workers.processes
from shmring import DataLoader


class Corrupt(OSError):
    __slots__ = ("line",)

    def __init__(self, path, line, *, hint):
        super().__init__(5, f"{path} is corrupt at line {line}")
        self.path, self.line, self.hint = path, line, hint


class FailsToLoad:
    def __reduce__(self):
        return int, ("not a number",)


def failing_at(position, make):
    def load(index):
        value = make() if index == position else index
        if isinstance(value, Exception):
            raise value
        return value

    return Calling(5, load)


def outcomes(loader):
    batches, results = iter(loader), []
    while len(results) < 20:
        try:
            results.append(next(batches))
        except StopIteration:
            break
        except Exception as error:
            results.append(error)
    return results


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize(
    "error",
    [
        Corrupt("a.jpg", 7, hint="h"),
        KeyError("k"),
        FileNotFoundError(2, "gone", "f"),
        json.JSONDecodeError("m", "doc", 1),
        UnicodeDecodeError("utf-8", b"x", 0, 1, "why"),
        subprocess.CalledProcessError(3, ["ls"]),
        shmring.ShutDown("mine"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_arrives_whole_at_its_position_and_loading_goes_on(num_workers, error):
    results = outcomes(DataLoader(failing_at(2, lambda: error), None, num_workers=num_workers))
    got = results.pop(2)
    assert results == [0, 1, 3, 4]
    assert (type(got), str(got), got.args, vars(got)) == (type(error), str(error), error.args, vars(error))
    assert getattr(got, "line", None) == getattr(error, "line", None)
    assert not num_workers or (
        "DataLoader worker 0" in str(got.__cause__) and "raise value" in str(got.__cause__)
    )


@pytest.mark.parametrize(
    ("make", "kind", "text"),
    [
        (lambda: type("Local", (Exception,), {})("odd"), RuntimeError, "Local: odd"),
        (lambda: ValueError(threading.Lock()), RuntimeError, "ValueError"),
        (threading.Lock, TypeError, "pickle"),
        (FailsToLoad, ValueError, "not a number"),
        (StopIteration, RuntimeError, "StopIteration"),
    ],
)
def test_awkward_failures_cost_one_batch(make, kind, text):
    results = outcomes(DataLoader(failing_at(1, make), None, num_workers=2))
    got = results.pop(1)
    assert type(got) is kind and text in str(got) and results == [0, 2, 3, 4]


@pytest.mark.parametrize("index", [threading.Lock(), FailsToLoad()])
def test_an_index_that_cannot_travel_costs_one_batch(index):
    first, error, last = outcomes(DataLoader(range(3), None, sampler=[0, index, 2], num_workers=1))
    assert (first, last) == (0, 2) and isinstance(error, TypeError | ValueError)


def test_a_failing_sampler_raises_after_its_good_indices():
    *batches, error = outcomes(
        DataLoader(range(9), 2, sampler=(1 // at for at in (1, 1, 1, 0)), num_workers=2)
    )
    assert [batch.tolist() for batch in batches] == [[1, 1], [1]] and isinstance(error, ZeroDivisionError)


def test_a_failing_piece_costs_one_batch():
    loader = DataLoader(failing_at(0, KeyError), 3, num_workers=2, rebatched_worker_size=1)
    error, batch = outcomes(loader)
    assert isinstance(error, KeyError) and batch.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("dataset", "expected"), [(range(4), ["error", 1, "error", 3]), (Stream(2, 2), ["error", 1000, 1001])]
)
def test_a_failing_worker_init_fn_is_reported(dataset, expected):
    results = outcomes(DataLoader(dataset, None, num_workers=2, worker_init_fn=lambda worker: 1 / worker))
    assert ["error" if isinstance(result, ZeroDivisionError) else result for result in results] == expected


def test_a_dataset_that_cannot_be_pickled_fails_at_once():
    with pytest.raises(TypeError, match="pickle"):
        iter(DataLoader([threading.Lock()], num_workers=2, multiprocessing_context="spawn"))


def die_at_six(index):
    return os.kill(os.getpid(), signal.SIGKILL) if index == 6 else index


@pytest.mark.parametrize("in_order", [True, False])
def test_a_killed_worker_is_named_with_its_signal_and_indices(context, in_order):
    options = {"multiprocessing_context": context, "in_order": in_order, "persistent_workers": True}
    loader = DataLoader(Calling(10**9, die_at_six), 2, num_workers=2, **options)
    for _ in range(2):
        with pytest.raises(shmring.WorkerDied, match=r"worker 1 \(pid \d+\).*SIGKILL.*in hand: \[6, 7\]"):
            for _ in loader:
                pass


def test_a_worker_that_exits_is_reported():
    pytest.raises(shmring.WorkerDied, list, DataLoader(Calling(2, os._exit), num_workers=1)).match("code 0")


def test_a_timeout_loses_nothing(queue):
    batches = iter(
        DataLoader(Calling(1, lambda _: queue.get(timeout=PATIENCE)), None, num_workers=1, timeout=0.05)
    )
    pytest.raises(RuntimeError, next, batches).match("timed out after 0.05")
    queue.put("late")
    assert outcomes(batches)[-1] == "late"


STUCK = """
    import operator, os, signal, shmring
    signal.signal(signal.SIGINT, signal.default_int_handler)
    class Stuck:
        def __len__(self):
            return 9
        def __getitem__(self, index):
            os.write(1, b"%d\\n" % os.getpid())
            return sum(range(10**12))  # never lets go of the GIL
    batches = iter(shmring.DataLoader(Stuck(), num_workers=2, multiprocessing_context="fork"))
    next(batches)
"""


@pytest.mark.parametrize("ctrl_c", [False, True])
def test_stuck_workers_end_with_their_parent(ctrl_c):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(STUCK), start_new_session=True, **pipes) as parent:
        try:
            pids = [int(parent.stdout.readline()) for _ in range(2)]
            os.killpg(parent.pid, signal.SIGINT) if ctrl_c else parent.kill()
            assert parent.communicate(timeout=PATIENCE)[1].count("Traceback") == ctrl_c
            wait_until(lambda: all(process_state(pid) in (None, "Z") for pid in pids))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


def test_leaving_with_live_workers_is_silent():
    code = """
        import time, shmring
        loader = shmring.DataLoader([0, 999, 999], None, num_workers=2, collate_fn=time.sleep)
        batches = iter(loader)
        print(next(batches))
    """
    assert run_script(code) == "None"


def test_breaking_ends_a_stuck_worker(monkeypatch):
    monkeypatch.setattr(shmring.workers.processes, "_GRACE", 0.2)
    before = child_pids()
    for _ in DataLoader([0, 999], None, num_workers=2, collate_fn=time.sleep):
        break
    assert child_pids() <= before


def test_abandoned_iterators_leave_nothing_even_if_a_batch_of_each_is_kept():
    code = """
        import gc, threading, shmring
        from sample_datasets import Calling, child_pids, image
        from support import descriptors, mappings
        gc.disable()
        loader = shmring.DataLoader(Calling(99, image), 4, num_workers=1, multiprocessing_context="fork")
        next(iter(loader))
        before, mapped = descriptors(), mappings()
        kept = [next(iter(loader))[0] for _ in range(100)]
        print(descriptors() - before, all(images[3].min() == 3 for images in kept))
        del kept
        for _ in range(1000):
            next(iter(loader))
        print(descriptors() - before, mappings() - mapped < 20, child_pids(), threading.active_count())
    """
    assert run_script(code).splitlines() == ["1 True", "0 True set() 1"]


@pytest.mark.parametrize("option", ["persistent_workers", "load_indefinitely", "early_preload"])
def test_kept_workers_end_with_their_loader(option):
    gc.collect()
    before = child_pids(), descriptors()
    gc.disable()
    try:
        loader = DataLoader(Calling(9, image), 2, num_workers=2, **{option: True})
        if option != "early_preload":
            assert len(list(loader)) == 5
        assert len(child_pids() - before[0]) == 2
        del loader
        assert (child_pids(), descriptors()) == before
    finally:
        gc.enable()
