import asyncio
import random
import threading

import numpy as np
import pytest
from support import PATIENCE, running, wait_until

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


def test_close_ends_a_wait_and_the_watching_thread_goes_away():
    queue = shmring.Queue()

    async def main():
        asyncio.get_running_loop().call_later(0.01, queue.close)
        await queue.aget()

    pytest.raises(ValueError, run, main())
    wait_until(lambda: all(thread.name != "queue watcher" for thread in threading.enumerate()))


def test_timeouts_do_not_pile_up_threads(queue):
    async def main():
        for _ in range(100):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(queue.aget(), 0.001)
        return threading.active_count()

    before = threading.active_count()
    assert run(main()) <= before + 1
