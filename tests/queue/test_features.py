"""Batches, emplace, shutdown and stats."""

import pickle
import queue as standard
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import MIB, PATIENCE, run_to_end, running, wait_until

import shmring


class FailsToLoad:
    def __reduce__(self):
        return int, ("not a number",)


def test_a_batch_with_one_bad_item_sends_nothing(queue):
    with pytest.raises(TypeError):
        queue.put_many([np.ones(9000), 1, (at for at in "x")])
    assert queue.empty()


def test_a_batch_waits_for_room_for_all_of_it():
    queue = shmring.Queue(3)
    queue.put_many("ab")
    with ThreadPoolExecutor(1) as thread:
        blocked = thread.submit(queue.put_many, "xyz", timeout=PATIENCE)
        assert queue.get() == "a"
        wait_until(lambda: queue.stats()["put_waits"])
        assert queue.get_many(9) == ["b"]
        blocked.result(PATIENCE)
    assert queue.get_many(9) == list("xyz")


def test_a_message_that_fails_to_unpickle_costs_no_other(queue):
    queue.put_many([1, {2}, [np.ones(9000), FailsToLoad()], 3, FailsToLoad(), FailsToLoad(), 4])
    assert queue.get_many(9) == [1, {2}]
    pytest.raises(ValueError, queue.get_many, 9)
    assert queue.get_many(9) == [3]
    pytest.raises(ValueError, queue.get)
    pytest.raises(ValueError, queue.get_many, 9)
    assert queue.get_many(9) == [4]


@pytest.mark.parametrize(("most", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_get_many_needs_a_positive_count(queue, most, error):
    pytest.raises(error, queue.get_many, most)


def filled(empty, value=1):
    array = empty((512, 1024), np.int64)
    array[:] = value
    return array


def send_in_place(queue):
    queue.emplace(lambda empty: {"a": filled(empty).T, "b": SimpleNamespace(b=filled(empty, 2)[:100])})


def test_emplace_hands_its_blocks_over(context, queue):
    run_to_end(send_in_place, queue, context=context)
    assert queue.stats()["committed_bytes"] < 9 * MIB  # a copy would need more
    message = queue.get_nowait()
    assert message["a"].shape == (1024, 512) and (message["a"] == 1).all()
    assert message["b"].b.shape == (100, 1024) and (message["b"].b == 2).all()


@pytest.mark.parametrize(
    "keep", [lambda array: array, lambda array: array[3:], memoryview, lambda array: array.base]
)
def test_an_emplaced_array_that_is_still_referenced_is_copied(queue, keep):
    kept = []

    def build(empty):
        array = filled(empty)
        kept.append(keep(array))
        return array

    queue.emplace(build)
    np.frombuffer(kept[0], np.uint8)[:] = 9
    assert (queue.get_nowait() == 1).all()


def test_views_of_one_emplaced_array_arrive_apart(queue):
    queue.emplace(lambda empty: [array := filled(empty), array[:50], array[::2], array[7:], array])
    whole, *views, again = queue.get_nowait()
    whole[:] = 0
    assert again is whole and all((view == 1).all() for view in views)


def test_emplace_is_safe_across_a_fork_in_build(queue):
    def build(empty):
        array = filled(empty)
        run_to_end(array.fill, 3)
        array[0] = 2
        return array

    queue.emplace(build)
    assert queue.get_nowait().sum() == 513 * 1024


def test_a_failing_build_sends_and_leaks_nothing(queue):
    pytest.raises(ZeroDivisionError, queue.emplace, lambda empty: (filled(empty), 1 / 0))
    pytest.raises(ValueError, queue.emplace, lambda empty: empty((-100, -1000), "f4"))
    pytest.raises(MemoryError, queue.emplace, lambda empty: empty(2**50, "u1"))
    assert queue.empty()


def test_empty_takes_what_numpy_takes(queue):
    queue.emplace(lambda empty: [empty(3), empty([9000], object), empty((), "i2"), empty(9000, "(2,)f4")])
    kinds = [(array.shape, array.dtype.str) for array in queue.get_nowait()]
    assert kinds == [((3,), "<f8"), ((9000,), "|O"), ((), "<i2"), ((9000, 2), "<f4")]


def test_emplace_does_not_build_what_it_cannot_send():
    queue = shmring.Queue(1)
    queue.put(0)
    pytest.raises(shmring.Full, queue.emplace, lambda empty: 1 / 0, block=False)


def test_shutdown_refuses_puts_and_lets_gets_drain(queue):
    queue.put_many("ab")
    queue.shutdown()
    for call in queue.put, queue.put_nowait, queue.put_many:
        pytest.raises(shmring.ShutDown, call, [np.ones(9000)])
    assert list(queue) == ["a", "b"]
    pytest.raises(shmring.ShutDown, queue.get_nowait)
    assert shmring.ShutDown is getattr(standard, "ShutDown", shmring.ShutDown)


def expect_shutdown(queue, method, *args):
    pytest.raises(shmring.ShutDown, getattr(queue, method), *args, timeout=PATIENCE)


def test_shutdown_wakes_waiters_in_every_process(context):
    empty, full = shmring.Queue(), shmring.Queue(1)
    full.put(0)
    with (
        running(expect_shutdown, empty, "get", context=context),
        running(expect_shutdown, full, "put", 1, context=context),
    ):
        wait_until(lambda: empty.stats()["get_waits"] and full.stats()["put_waits"])
        empty.shutdown()
        full.shutdown()


def test_immediate_shutdown_finishes_what_is_queued_but_not_what_is_in_hand():
    queue = shmring.JoinableQueue()
    queue.put_many(np.ones(9000) for _ in range(5))
    queue.get()
    with ThreadPoolExecutor(1) as thread:
        joined = thread.submit(queue.join)
        queue.shutdown(immediate=True)
        queue.shutdown(immediate=True)
        pytest.raises(shmring.ShutDown, queue.get)
        assert queue.empty() and queue.stats()["queued_bytes"] == 0 and not joined.done()
        queue.task_done()
        joined.result(PATIENCE)
    pytest.raises(ValueError, queue.task_done)


def test_stats_count_for_all_processes():
    queue = shmring.Queue(3)
    pytest.raises(shmring.Empty, queue.get, timeout=0.01)
    run_to_end(queue.put_many, [np.ones(MIB, "u1"), np.ones(2 * MIB, "u1"), pickle.PickleBuffer(b"")])
    pytest.raises(shmring.Full, queue.put_nowait, 0)
    held = queue.get()
    stats = queue.stats()
    assert 0 < stats.pop("queued_bytes") - 2 * MIB < 200 and 0 < stats.pop("committed_bytes") - 3 * MIB < MIB
    assert stats == {
        "depth": 2,
        "leased_bytes": held.nbytes,
        "pickled": 1,
        "oversize": 0,
        "dropped": 0,
        "put_waits": 1,
        "get_waits": 1,
        "handed_over_bytes": 0,
        "copied_bytes": 3 * MIB,
    }


@pytest.mark.parametrize("rows", [3, 3000])
def test_empty_takes_an_order(queue, rows):
    queue.emplace(lambda empty: [empty((rows, 4), order=order) for order in ("C", "F", "f", None)])
    assert [array.flags.f_contiguous for array in queue.get_nowait()] == [False, True, True, False]
    pytest.raises(ValueError, queue.emplace, lambda empty: empty((rows, 4), order="X"))
