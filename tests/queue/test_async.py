import asyncio
import gc
import math
import operator
import os
import random
import signal
import threading
import time

import numpy as np
import pytest
from support import PATIENCE, descriptors, run_script, running, wait_until

import shmring


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def echo(requests, replies):
    async def serve():
        with pytest.raises(shmring.ShutDown):
            while True:
                await replies.aput(await requests.aget())

    run(serve())


def test_many_tasks_talk_to_another_process(context):
    requests, replies = shmring.Queue(2), shmring.Queue(2)

    async def main():
        puts = [requests.aput(np.full(5000, number)) for number in range(300)]
        results = await asyncio.gather(*puts, *(replies.aget() for _ in puts))
        return sorted(array[-1] for array in results[300:])

    with running(echo, requests, replies, context=context):
        assert run(main()) == list(range(300))
        requests.shutdown()


def test_cancelling_loses_and_repeats_nothing():
    queue, draw = shmring.Queue(1), random.Random(0)

    async def persist(call):
        while True:
            try:
                return await asyncio.wait_for(call(), draw.choice([0, 1e-5, 1e-4, 1e-3]))
            except asyncio.TimeoutError:
                pass

    async def produce():
        for number in range(500):
            await persist(lambda number=number: queue.aput(number))

    async def consume():
        return [await persist(queue.aget) for _ in range(500)]

    with running(lambda: run(produce())):
        assert run(consume()) == list(range(500))
    assert queue.empty()


def test_waiting_neither_polls_nor_blocks_the_loop(queue):
    async def main():
        waiter = asyncio.ensure_future(queue.aget())
        await asyncio.sleep(0.35)
        queue.put(queue.stats()["get_waits"])
        return await waiter

    assert run(main()) == 1


def test_a_busy_queue_does_not_starve_other_tasks(queue):
    async def spin():
        while True:
            await queue.aput(1)
            await queue.aget()

    async def main():
        spinner = asyncio.ensure_future(spin())
        await asyncio.sleep(0.01)
        return spinner.cancel()

    assert run(main())


@pytest.mark.parametrize(
    "call", [lambda queue: queue.aget(), lambda queue: queue.aget_many(3, linger=PATIENCE)]
)
def test_close_ends_a_wait(call):
    queue = shmring.Queue()

    async def main():
        threading.Timer(0.01, queue.close).start()
        await call(queue)

    pytest.raises(ValueError, run, main())


@pytest.mark.parametrize("is_named", [False, True])
def test_waiting_needs_no_thread_and_leaves_no_descriptor(is_named, name):
    queue = shmring.Queue(1, name=name if is_named else None)

    async def time_out(call):
        for _ in range(50):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call(), 0.001)
        return threading.active_count(), descriptors()

    async def main():
        before = await time_out(queue.aget)
        queue.put(1)
        assert all(map(operator.le, await time_out(lambda: queue.aput(2)), before))
        return before[0]

    threads = threading.active_count()
    with queue:
        assert run(main()) <= threads


@pytest.mark.parametrize("is_named", [False, True])
def test_room_and_messages_wake_a_task_without_its_timer(is_named, name, monkeypatch):
    monkeypatch.setattr("shmring.channels.event_loop._LONGEST_SLEEP", 10 * PATIENCE)
    queue = shmring.Queue(2, name=name if is_named else None)

    async def produce():
        for number in range(2000):
            await queue.aput(number)
        queue.shutdown()

    async def consume():
        return [number async for number in queue]

    with running(lambda: run(produce())), queue:
        assert run(consume()) == list(range(2000))


def test_a_task_waits_beside_the_programs_own_reader(queue):
    async def main():
        loop, seen = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(queue, seen.set)
        loop.call_later(0.01, queue.put, 1)
        assert await queue.aget() == 1
        seen.clear()
        queue.put(2)
        return await seen.wait()

    assert run(main())


def test_an_abandoned_loop_leaves_no_descriptor(queue):
    before, loop = descriptors(), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    loop.run_until_complete(asyncio.wait([loop.create_task(queue.aget())], timeout=0.01))
    loop.close()
    gc.collect()
    assert descriptors() <= before


def test_aget_works_under_gevent():
    pytest.importorskip("gevent")
    assert (
        run_script("""
        from gevent import monkey
        monkey.patch_all()
        import asyncio, gevent, shmring
        queue = shmring.Queue()
        gevent.spawn_later(0.05, queue.put, "hello")
        print(asyncio.run(asyncio.wait_for(queue.aget(), 20)))
    """)
        == "hello"
    )


BATCH_CALLS = [
    lambda queue, count, linger: queue.get_many(count, linger=linger),
    lambda queue, count, linger: run(queue.aget_many(count, linger=linger)),
]


@pytest.mark.parametrize("get_many", BATCH_CALLS)
def test_lingering_ends_with_a_full_batch_the_time_or_a_shutdown(get_many):
    queue, resume = shmring.Queue(2), shmring.Queue()

    def produce():
        for number in range(7):
            queue.put(range(number))
            time.sleep(0.005)
        resume.get(timeout=PATIENCE)
        queue.put("last")
        time.sleep(0.02)
        queue.shutdown()

    with running(produce):
        assert get_many(queue, 5, math.inf) == list(map(range, range(5)))
        wait_until(queue.full)
        assert get_many(queue, 5, 0.05) == [range(5), range(6)]
        resume.put(None)
        assert get_many(queue, 5, math.inf) == ["last"]
    pytest.raises(shmring.ShutDown, get_many, queue, 5, 1)
    for count, linger in (0, 0), (1, -1), (1, math.nan):
        pytest.raises(ValueError, get_many, queue, count, linger)


def test_a_cancelled_batch_goes_back_in_order(queue):
    queue.put_many([np.full(5000, 0), [1], range(2, 3)])
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(queue.aget_many(5, linger=PATIENCE), 0.02))
    queue.put([3])
    assert queue.qsize() == 4 and [message[0] for message in run(queue.aget_many(5))] == [0, 1, 2, 3]


def test_an_interrupted_batch_goes_back_in_order(queue):
    queue.put_many(range(3))
    with running(lambda: pytest.raises(KeyboardInterrupt, queue.get_many, 5, linger=PATIENCE)) as consumer:
        wait_until(queue.empty)
        os.kill(consumer.pid, signal.SIGINT)
    assert queue.get_many(5) == [0, 1, 2]


def test_tasks_share_out_batches_in_order(queue):
    async def main():
        batches = asyncio.gather(*(queue.aget_many(3, linger=PATIENCE) for _ in range(3)))
        for number in range(9):
            await asyncio.sleep(0.001)
            queue.put(number)
        return await batches

    assert run(main()) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
