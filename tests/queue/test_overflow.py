import asyncio
import random
from collections import deque

import numpy as np
import pytest
from support import MIB, PATIENCE, is_readable, run_to_end, running

import shmring


@pytest.mark.parametrize("maxsize", [1, 5])
def test_it_behaves_as_a_bounded_deque(maxsize):
    queue, model, draw = shmring.JoinableQueue(maxsize, overflow="drop_oldest"), deque(), random.Random(0)
    dropped = 0
    for number in range(1500):
        items = [(number, at, bytes(draw.choice([1, 9000]))) for at in range(draw.choice([0, 0, 1, 1, 7]))]
        if len(items) == 1:
            queue.put_nowait(*items)
        elif items:
            queue.put_many(items)
        elif model:
            assert queue.get_many(2) == [model.popleft() for _ in range(min(2, len(model)))]
        model.extend(items)
        while len(model) > maxsize:
            model.popleft()
            dropped += 1
        assert (queue.qsize(), queue.full(), is_readable(queue)) == (
            len(model),
            len(model) == maxsize,
            bool(model),
        )
    assert (queue.stats()["dropped"], queue.stats()["put_waits"], queue.maxsize) == (dropped, 0, maxsize)


def test_what_is_dropped_is_freed_and_counts_as_done():
    queue = shmring.JoinableQueue(2, overflow="drop_oldest")
    for number in range(100):
        queue.emplace(lambda _, number=number: np.full(MIB, number, np.uint8))
    asyncio.run(asyncio.wait_for(queue.aput(None), PATIENCE))
    assert queue.stats()["committed_bytes"] < 5 * MIB
    assert queue.get()[0] == 99 and queue.get() is None
    queue.task_done()
    queue.task_done()
    pytest.raises(ValueError, queue.task_done)
    run_to_end(queue.join)


def test_every_message_is_received_or_counted_and_the_last_one_arrives():
    queue, received = shmring.Queue(3, overflow="drop_oldest"), []

    def produce():
        for number in range(50_000):
            queue.put(number)
        queue.shutdown()

    with running(produce):
        received += queue
    assert received == sorted(set(received)) and received[-3:] == [49_997, 49_998, 49_999]
    assert len(received) + queue.stats()["dropped"] == 50_000


def test_an_attached_queue_drops_too(name):
    with shmring.Queue(1, name=name, overflow="drop_oldest") as queue, shmring.Queue.attach(name) as other:
        other.put_many("ab")
        assert (queue.get(), other.maxsize) == ("b", 1)


def test_bad_settings_are_named():
    pytest.raises(ValueError, shmring.Queue, overflow="drop_oldest").match("needs a maxsize")
    pytest.raises(ValueError, shmring.Queue, 1, overflow="drop").match("'block' or 'drop_oldest', not 'drop'")
