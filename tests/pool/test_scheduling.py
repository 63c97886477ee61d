"""Who runs what and when, in how much memory, and with how many copies."""

import asyncio
import itertools
import multiprocessing
import os
import queue
import threading
import time
from concurrent import futures
from functools import partial

import jobs
import numpy as np
import pytest
from support import MIB, PATIENCE, context_switches, descriptors, mappings, run_script, wait_until

import shmring


@pytest.fixture
def pool():
    with shmring.Pool(2) as pool:
        yield pool


@pytest.fixture
def executor():
    with shmring.ProcessPoolExecutor(1) as executor:
        yield executor


def test_a_slow_task_holds_up_no_other(pool):
    started, release = shmring.Queue(), shmring.Queue()
    slow = pool.apply_async(jobs.block, [started, release])
    others = [pool.apply_async(abs, [-number]) for number in range(10_000)]
    assert [each.get(PATIENCE) for each in others] == list(range(10_000)) and not slow.ready()
    release.put("done")
    assert slow.get(PATIENCE) == "done"


def settles(read):
    """The value, once it has stopped changing."""
    values = [-1]
    wait_until(lambda: values.append(time.sleep(0.1) or read()) or values[-1] == values[-2])
    return values[-1]


@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
@pytest.mark.parametrize(("size", "most"), [(1, 200_000), (MIB, 20)])
def test_an_endless_imap_runs_only_so_far_ahead(pool, method, size, most):
    drawn = []
    results = getattr(pool, method)(np.ones, (drawn.append(0) or size for _ in itertools.count()))
    assert next(results).size == size and 1 < settles(drawn.__len__) < most
    assert sum(1 for _ in itertools.islice(results, most)) == most


def test_large_inputs_are_not_drawn_far_ahead(pool):
    drawn = []
    inputs = (
        drawn.append(0) or (0 if count < 3000 else PATIENCE, bytes(MIB * (count > 3000)))
        for count in itertools.count()
    )
    results = pool.imap(sleep_for_first, inputs)
    assert len(list(itertools.islice(results, 3000))) == 3000 and settles(drawn.__len__) < 3100


def sleep_for_first(pair):
    time.sleep(pair[0])


def test_an_input_that_reuses_its_buffer_is_copied_in_time(pool):
    def frames():
        frame = np.empty(2 * MIB)
        for number in range(40):
            frame[:] = number
            yield frame

    assert list(pool.imap(np.mean, frames())) == list(range(40))


def test_an_input_may_wait_for_the_results(pool):
    feedback = queue.Queue()
    feedback.put(-5)
    results = pool.imap(abs, iter(feedback.get, 0))
    for expected in range(5, 0, -1):
        assert results.next(PATIENCE) == expected
        feedback.put(1 - expected)
    assert list(results) == [] and list(pool.imap(str, pool.imap(abs, [-1, -2]))) == ["1", "2"]


@pytest.mark.parametrize("is_kept", [True, False])
def test_join_runs_an_imap_that_nobody_reads(pool, is_kept):
    drawn = []
    results = pool.imap(np.ones, (drawn.append(0) or MIB for _ in range(30)))
    if not is_kept:
        del results
        wait_until(lambda: len(drawn) == 30)
    pool.close()
    pool.join()
    assert len(drawn) == 30 and (not is_kept or len(list(results)) == 30)


def test_a_program_may_supply_all_its_input_before_it_reads(pool):
    sizes = queue.Queue(1)
    results = pool.imap(np.ones, iter(sizes.get, None))
    for size in [MIB] * 14 + [None]:
        sizes.put(size, timeout=PATIENCE)
    assert len(list(results)) == 14


class Refilling:
    scratch = np.empty(MIB)

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        self.scratch[:] = self.number
        return np.asarray, (self.scratch,)


def test_an_array_that_a_hook_refills_is_not_taken_for_a_repeated_one(pool):
    assert pool.map(np.mean, list(map(Refilling, range(6))), 1) == list(range(6))


def test_a_repeated_array_of_any_size_leaves_no_mapping(pool):
    arrays = [np.ones(MIB + 1)] * 3
    pool.map(np.sum, arrays, 1)
    before = mappings()
    for _ in range(20):
        assert pool.map(np.sum, arrays, 1) == [MIB + 1] * 3
    assert mappings() < before + 12


def test_many_threads_wait_at_once(pool):
    def ask(thread):
        return [pool.apply(jobs.act, ["slow" if n % 50 == 0 else "", (thread, n)])[1] for n in range(300)]

    shared = pool.imap_unordered(abs, range(20_000))
    with futures.ThreadPoolExecutor(12) as threads:
        readers, askers = (
            [threads.submit(list, shared) for _ in range(3)],
            threads.map(ask, range(9), timeout=PATIENCE),
        )
        assert list(askers) == [[(thread, n) for n in range(300)] for thread in range(9)]
        assert sorted(item for each in readers for item in each.result(PATIENCE)) == list(range(20_000))


def test_a_callback_runs_unasked_on_another_thread_and_may_use_the_pool(pool):
    seen = queue.Queue()
    pool.apply_async(
        abs, [-1], callback=lambda value: seen.put((threading.get_ident(), pool.apply(str, [value])))
    )
    thread, text = seen.get(timeout=PATIENCE)
    assert thread != threading.get_ident() and text == "1"


def test_polling_sees_progress(pool):
    result = pool.map_async(abs, range(100), 10)
    wait_until(result.ready)
    assert (
        result._number_left == 0 and result.get() is result.get() and len(pool._pool) == pool._processes == 2
    )


def test_workers_retire_after_their_tasks(context):
    with shmring.get_context(context.get_start_method()).Pool(1, maxtasksperchild=2) as pool:
        pids = pool.map(jobs.pid_of, range(4), 1)
    assert isinstance(pool, shmring.Pool) and pids[0] == pids[1] != pids[2] == pids[3]


def test_an_executor_retires_spawned_workers_and_starts_them_as_needed():
    with shmring.ProcessPoolExecutor(8, max_tasks_per_child=1) as executor:
        assert not executor._processes
        assert executor.submit(os.getpid).result(PATIENCE) != executor.submit(os.getpid).result(PATIENCE)
        assert len(executor._processes) <= 1


def test_threads_that_submit_at_once_each_get_a_worker():
    started, release = shmring.Queue(), shmring.Queue()
    with shmring.ProcessPoolExecutor(2, shmring.get_context("spawn")) as executor:
        for _ in range(2):
            threading.Thread(target=executor.submit, args=(jobs.block, started, release)).start()
        assert started.get(timeout=PATIENCE) != started.get(timeout=PATIENCE)
        release.put_many([None] * 2)


def nested(number):
    with shmring.Pool(1) as pool:
        return pool.apply(abs, [number]), multiprocessing.current_process().name.split("-")[0]


def test_a_task_may_have_a_pool_of_its_own(pool):
    assert pool.apply(nested, [-1]) == (1, "ForkPoolWorker")


def test_an_idle_pool_sleeps(pool):
    pool.map(abs, range(100))
    thread = pool._scheduler._thread.native_id
    time.sleep(0.05)
    before = context_switches(thread)
    time.sleep(0.4)
    assert context_switches(thread) - before < 5


def test_cancelling_works_until_a_worker_takes_the_task(executor):
    started, release, called = shmring.Queue(), shmring.Queue(), []
    first = executor.submit(jobs.block, started, release)
    rest = [executor.submit(abs, 0), executor.submit(started.put, 1)]
    rest += [executor.submit(os._exit, 1) for _ in range(5000)]  # more than are sent ahead
    started.get(timeout=PATIENCE)
    rest[1].add_done_callback(called.append)
    assert first.running() and not first.cancel() and not rest[0].running()
    assert all(each.cancel() and each.cancel() and each.cancelled() for each in rest[1:]) and called == [
        rest[1]
    ]
    assert futures.wait(rest, 0).done == set(rest[1:])
    release.put(None)
    assert (
        rest[0].result(PATIENCE) == 0 and executor.submit(os.getpid).result(PATIENCE) in executor._processes
    )
    executor.shutdown()
    assert started.empty() and called == [rest[1]]


def test_shutdown_can_cancel_what_waits(executor):
    running, waiting = executor.submit(time.sleep, 0.2), [executor.submit(os._exit, 1) for _ in range(9)]
    called = []
    waiting[0].add_done_callback(called.append)
    wait_until(running.running)
    executor.shutdown(cancel_futures=True)
    assert running.result(0) is None and all(each.cancelled() for each in waiting) and called == waiting[:1]


def test_a_future_that_the_program_sets_wakes_its_waiter(executor):
    future, called = executor.submit(time.sleep, 0.3), []
    future.add_done_callback(called.append)
    threading.Timer(0.01, future.set_exception, [KeyError()]).start()
    pytest.raises(KeyError, future.result)
    executor.shutdown()
    assert called == [future] and isinstance(future, futures.Future)


def test_buffersize_bounds_a_map(executor):
    numbers = itertools.count()
    results = executor.map(abs, numbers, buffersize=3, chunksize=2)
    assert list(itertools.islice(results, 3)) == [0, 1, 2] and next(numbers) == 10
    pytest.raises(ValueError, executor.map, abs, [], buffersize=0)
    pytest.raises(TypeError, executor.map, abs, [], buffersize=1.0)


def test_an_event_loop_can_use_it(executor):
    async def main():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, abs, -number) for number in range(500)))

    assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == list(range(500))


def test_a_program_does_not_exit_before_its_futures_are_done():
    assert (
        run_script("""
        import time, shmring
        shmring.ProcessPoolExecutor(1).submit(time.sleep, 0.2).add_done_callback(lambda _: print("done"))
    """)
        == "done"
    )


def test_results_cross_without_a_copy_and_are_the_callers_to_keep(pool):
    kept = pool.starmap(np.full, [(100_000, number) for number in range(40)])
    wait_until(lambda: pool._scheduler._replies.stats()["handed_over_bytes"] == 40 * 800_000)
    pool.map(np.ones, [100_000] * 40)
    pool.terminate()
    assert [(each.min(), each.max()) for each in kept] == [(number, number) for number in range(40)]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("kind", ["Pool", "executor"])
def test_an_array_for_many_tasks_is_stored_once_and_no_task_sees_anothers_writes(kind, order, context):
    table = np.zeros((1024, 1001), order=order)
    with (
        shmring.Pool(1, context=context)
        if kind == "Pool"
        else shmring.ProcessPoolExecutor(1, context) as pool
    ):
        call = pool.apply if kind == "Pool" else lambda function: pool.submit(function).result()
        assert call(jobs.kept_are_intact)
        before = descriptors()
        results = list(pool.map(partial(jobs.add_in_place, table), range(6), chunksize=1))
        assert [result[:3] for result in results] == [(number, number, order == "F") for number in range(6)]
        assert [result[3] for result in results] == ["Lease"] + ["Thawed"] * 5 and not table.any()
        table += 1
        assert list(pool.map(np.mean, [table] * 3, chunksize=1)) == [1, 1, 1] and call(jobs.kept_are_intact)
        wait_until(lambda: descriptors() <= before)
