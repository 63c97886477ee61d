"""A message wakes one sleeper, no sleeper is forgotten, and a batch gets its turn."""

import asyncio
import os
import re
import signal
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support import PATIENCE, process_state, running, wait_until

import shmring


def start_sleepers(stack, queue, count, work, counter="get_waits", **options):
    waits = queue.stats()[counter] + count
    processes = [stack.enter_context(running(work, **options)) for _ in range(count)]
    wait_until(
        lambda: queue.stats()[counter] >= waits and all(process_state(p.pid) == "S" for p in processes)
    )
    return processes


def times_woken(processes):
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", status)[1]) for status in statuses)


def test_a_message_wakes_one_sleeper_of_many(queue):
    back = shmring.Queue()
    with ExitStack() as stack:
        consumers = start_sleepers(stack, queue, 24, lambda: [back.put(message) for message in queue])
        before = times_woken(consumers)
        for number in range(500):
            queue.put(number)
            assert back.get(timeout=PATIENCE) == number
        woken = times_woken(consumers) - before
        queue.shutdown()
    assert woken < 4 * 500


def test_one_batch_wakes_as_many_sleepers_as_it_has_messages(queue):
    with ExitStack() as stack:
        start_sleepers(stack, queue, 12, queue.get)
        queue.put_many(range(12))
    assert queue.empty()


def test_taking_a_batch_wakes_as_many_producers():
    queue = shmring.Queue(8)
    queue.put_many(range(8))
    with ExitStack() as stack:
        start_sleepers(stack, queue, 8, lambda: queue.put("late"), "put_waits")
        queue.get_many(8)
    assert queue.get_many(9) == ["late"] * 8


def test_killed_sleepers_cost_the_others_no_message(queue):
    with ExitStack() as stack:
        victims = start_sleepers(stack, queue, 3, queue.get, exitcode=-signal.SIGKILL)
        start_sleepers(stack, queue, 2, queue.get)
        for victim in victims:
            victim.kill()
            victim.join(PATIENCE)
        queue.put_many("ab")
    assert queue.empty()


def test_a_task_that_is_cancelled_leaves_its_message_to_another_process(queue):
    async def give_up():
        waiting = asyncio.create_task(queue.aget())
        await asyncio.sleep(0.02)
        start_sleepers(stack, queue, 1, queue.get)
        queue.put("one")
        waiting.cancel()

    with ExitStack() as stack:
        asyncio.run(give_up())
    assert queue.empty()


def repeat_until_shutdown(call, message):
    with suppress(shmring.ShutDown):
        while True:
            call(message)


@pytest.mark.parametrize("size", [4, 16])
def test_batches_and_single_puts_both_get_their_turn(size):
    queue, seen = shmring.Queue(16), Counter()
    with (
        running(repeat_until_shutdown, queue.put, "single") as single,
        running(repeat_until_shutdown, queue.put_many, ["batch"] * size) as batch,
    ):
        wait_until(lambda: queue.stats()["put_waits"] >= 2)
        for _ in range(400):
            wait_until(lambda: process_state(single.pid) == process_state(batch.pid) == "S")
            seen[queue.get(timeout=PATIENCE)] += 1
        queue.shutdown()
    assert seen["batch"] >= 40 and seen["single"] >= 8


@pytest.mark.parametrize("fate", [None, signal.SIGSTOP, signal.SIGKILL])
def test_a_batch_that_gets_no_further_holds_up_no_put(fate):
    queue = shmring.Queue(4)
    queue.put_many("abcd")
    with ExitStack() as stack:
        [batch] = start_sleepers(stack, queue, 1, lambda: queue.put_many("wxyz"), "put_waits", exitcode=-9)
        [single] = start_sleepers(stack, queue, 1, lambda: queue.put("e"), "put_waits")
        if fate:
            os.kill(batch.pid, fate)
        assert queue.get_nowait() == "a"
        single.join(PATIENCE)
        batch.kill()
    assert queue.get_many(9) == list("bcde")
