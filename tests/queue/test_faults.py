"""Kills, stops, signals and exits. tests/c/test_kill.c aims at single instructions."""

import asyncio
import mmap
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from chaos import Chaos, ChaosOnAPipe, ChaosWhileDropping
from support import (
    MIB,
    PATIENCE,
    process_state,
    python_command,
    run_script,
    running,
    unshare,
    wait_until,
    with_mounts,
)

import shmring

NEXT_ID, TAIL_LOCK, HEAD_LOCK = 40, 5760, 6272  # offsets in the header: see the two layout.h in csrc


@pytest.mark.parametrize("named", [False, True])
def test_chaos_tears_repeats_and_leaks_nothing(named, name):
    chaos = Chaos(shmring.Queue(64, name=name if named else None), 3, 3, 20_000_000, seed=named)
    while chaos.kills < 200:
        chaos.strike(0.006)
    received, _ = chaos.finish()
    assert received > 1000 and chaos.most_committed < 24 * MIB


@pytest.mark.parametrize(("kind", "most_memory"), [(ChaosOnAPipe, 24 * MIB), (ChaosWhileDropping, 200 * MIB)])
def test_chaos_on_other_channels(kind, most_memory):
    chaos = kind(3, 3, 20_000_000, seed=2)
    while chaos.kills < 200:
        chaos.strike(0.006)
    received, _ = chaos.finish()
    assert received > 1000 and chaos.most_committed < most_memory


def hold_lock(queue, offset, ready):
    queue.stats()  # joins, taking the newest id
    header = memoryview(mmap.mmap(queue._hold()[1][0], 8192)).cast("I")
    header[offset // 4] = header[NEXT_ID // 4] - 1
    ready.put(None)
    os.kill(os.getpid(), signal.SIGSTOP)


@pytest.mark.parametrize("offset", [TAIL_LOCK, HEAD_LOCK])
def test_a_stopped_lock_holder_stalls_only_its_end_and_only_while_it_lives(queue, offset):
    ready = shmring.Queue()
    queue.put_many("ab")
    with running(hold_lock, queue, offset, ready, exitcode=-signal.SIGKILL) as holder:
        ready.get(timeout=PATIENCE)
        if offset == TAIL_LOCK:
            pytest.raises(shmring.Full, queue.put_nowait, "lost")
            pytest.raises(shmring.Full, queue.put, "lost", timeout=0.3)
            assert queue.get_nowait() == "a"
        else:
            pytest.raises(shmring.Empty, queue.get_nowait)
            pytest.raises(shmring.Empty, queue.get, timeout=0.3)
            queue.put_nowait("c")
        holder.kill()
    queue.put_nowait("z")
    assert queue.get_many(9, False) == list("bz" if offset == TAIL_LOCK else "abcz")


def test_a_process_stopped_in_a_large_copy_delays_nobody(queue):
    def produce():
        array = np.ones(512 * MIB, np.uint8)
        queue.put(array)

    with running(produce) as producer:
        wait_until(lambda: queue.stats()["committed_bytes"] > 4 * MIB)
        os.kill(producer.pid, signal.SIGSTOP)
        wait_until(lambda: process_state(producer.pid) in "TZ")
        queue.put_nowait(np.zeros(MIB))
        messages = queue.get_many(2, False)
        os.kill(producer.pid, signal.SIGCONT)
    messages += queue.get_many(1) if len(messages) == 1 else []
    assert sorted(array.min() for array in messages) == [0, 1]


def test_processes_in_different_pid_namespaces_share_a_queue(name):
    wrapper = unshare("--pid", "--fork", "--kill-child", "--mount-proc")
    code = f"""
        import os, numpy as np, shmring
        assert os.getpid() == 1
        queue = shmring.Queue.attach({name!r})
        me = os.urandom(8)
        for number in range(20_000):
            queue.put((me, number, np.full(number % 3 * 1000, number)), timeout=30)
    """
    queue, counts = shmring.Queue(8, name=name), {}
    producers = [subprocess.Popen([*wrapper, *python_command(code)]) for _ in range(3)]
    for _ in range(60_000):
        producer, number, array = queue.get(timeout=PATIENCE)
        assert number == counts.get(producer, 0) and (array == number).all()
        counts[producer] = number + 1
    assert [producer.wait(PATIENCE) for producer in producers] == [0, 0, 0]


def test_leaving_with_blocked_threads_and_held_arrays_is_silent():
    code = """
        import threading, numpy as np, shmring
        empty, full, busy, tasks = map(shmring.JoinableQueue, [0, 1, 2, 0])
        full.put(0), tasks.put(0), empty.put(np.ones(9000))
        held = empty.get()
        def produce():
            while True:
                busy.put(np.ones(500_000))
        for work in empty.get, lambda: full.put(1), tasks.join, produce, lambda: sum(map(len, busy)):
            threading.Thread(target=work, daemon=True).start()
        while not (empty.stats()["get_waits"] and full.stats()["put_waits"]):
            pass
        print("leaving")
    """
    assert run_script(code) == "leaving"


@pytest.mark.parametrize("call", ["empty.get()", "full.put(1)", "full.join()", "asyncio.run(empty.aget())"])
def test_a_blocked_call_sleeps_and_answers_ctrl_c(call):
    code = f"""
        import asyncio, signal, shmring
        signal.signal(signal.SIGINT, signal.default_int_handler)
        empty, full = shmring.Queue(), shmring.JoinableQueue(1)
        full.put(0)
        try:
            print("blocking", flush=True)
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    with subprocess.Popen(python_command(code), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "blocking\n"
        wait_until(lambda: process_state(process.pid) == "S")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE)[0] == "interrupted\n"


def test_an_unnamed_queue_leaves_nothing_after_kill_9():
    code = """
        import os, shmring
        if not os.fork():
            queue = shmring.Queue()
            queue.put(bytes(10**7))
            os.kill(os.getpid(), 9)
        print(os.wait()[1], os.listdir("/dev/shm"))
    """
    assert run_script(code, *with_mounts("mount -t tmpfs none /dev/shm")) == "9 []"


def test_the_extension_has_no_kill_points():
    assert b"before_commit" not in Path(shmring.channels._core.__file__).read_bytes()


def test_memory_comes_back_from_a_producer_killed_while_committing_it(queue):
    def committed_after_small_traffic():  # not by stats(), which sweeps
        queue.put(1)
        return queue.get() and os.fstat(queue._hold()[1][0]).st_blocks * 512

    with running(queue.put, np.broadcast_to(np.uint8(1), 1024 * MIB), exitcode=-signal.SIGKILL) as producer:
        wait_until(lambda: committed_after_small_traffic() > 64 * MIB)
        producer.kill()
    wait_until(lambda: committed_after_small_traffic() < 3 * MIB)


def test_a_put_that_drops_does_not_wait_for_a_stopped_consumer():
    queue, ready = shmring.Queue(2, overflow="drop_oldest"), shmring.Queue()
    with running(hold_lock, queue, HEAD_LOCK, ready, exitcode=-signal.SIGKILL) as holder:
        ready.get(timeout=PATIENCE)
        for number in range(1000):
            queue.put_nowait(number)
        assert queue.qsize() == 2
        holder.kill()
    assert queue.get_many(10) == [998, 999] and queue.stats()["dropped"] == 998


@pytest.mark.parametrize("offset", [TAIL_LOCK, HEAD_LOCK])
def test_tasks_open_the_lock_of_a_killed_process(queue, offset):
    async def main():
        await queue.aput(1)
        return await queue.aget(), await queue.aget_many(2)

    ready = shmring.Queue()
    queue.put(0)
    with running(hold_lock, queue, offset, ready, exitcode=-signal.SIGKILL) as holder:
        ready.get(timeout=PATIENCE)
        threading.Timer(0.02, holder.kill).start()
        assert asyncio.run(asyncio.wait_for(main(), PATIENCE)) == (0, [1])
