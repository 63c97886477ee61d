"""`fileno()` and `wait`."""

import multiprocessing.connection
import os
import random
import resource
import selectors
import signal
import socket
import threading
import time

import pytest
from support import (
    PATIENCE,
    context_switches,
    is_readable,
    run_script,
    run_to_end,
    running,
    unshare,
    wait_until_asleep,
    with_mounts,
)

import shmring


@pytest.fixture(params=["unnamed", "named", "pipe"])
def channel(request, name):
    """What to watch, how to send and how to receive."""
    if request.param == "pipe":
        reader, writer = shmring.Pipe()
        yield reader, writer.send, reader.recv
    elif request.param == "named":
        with shmring.Queue(name=name) as queue, shmring.Queue.attach(name) as other:
            yield queue, other.put, other.get
    else:
        with shmring.Queue() as queue:
            yield queue, queue.put, queue.get


@pytest.mark.parametrize("before_asking", [0, 3])
def test_the_descriptor_is_readable_exactly_while_a_message_is_there(channel, before_asking):
    watched, send, receive = channel
    draw, depth = random.Random(0), before_asking
    for _ in range(before_asking):
        send(None)
    for _ in range(300):
        assert is_readable(watched) == bool(shmring.wait([watched], draw.choice([0, 1e-4]))) == bool(depth)
        call, change = (receive, -1) if depth and draw.random() < 0.6 else (lambda: send(None), 1)
        (run_to_end if draw.random() < 0.1 else lambda call: call())(call)
        depth += change


def test_a_lone_consumer_is_never_woken_in_vain_nor_left_asleep(channel):
    watched, send, receive = channel

    def produce():
        for number in range(10_000):
            send(number)
            for _ in range(number % 200):
                pass

    with running(produce), selectors.DefaultSelector() as selector:
        selector.register(watched, selectors.EVENT_READ)
        for number in range(10_000):
            assert selector.select(PATIENCE) and shmring.wait([watched], 0) and receive() == number
    assert not is_readable(watched)


def test_shutting_down_makes_it_readable_for_good(queue):
    assert not is_readable(queue)
    run_to_end(queue.shutdown)
    pytest.raises(shmring.ShutDown, queue.get)
    assert is_readable(queue) and shmring.wait([queue], 0) == [queue]


class Short:
    def __reduce__(self):
        return bytearray, (1 << 60,)


def test_a_message_that_was_put_back_still_shows(channel):
    watched, send, receive = channel
    watched.fileno()
    send(Short())
    pytest.raises(MemoryError, receive)
    assert is_readable(watched)


def test_wait_sees_an_error_that_get_many_has_postponed(queue):
    class Broken:
        def __reduce__(self):
            return int, ("x",)

    queue.put_many([1, Broken()])
    assert queue.get_many(2) == [1] and shmring.wait([queue], 0) == [queue]
    pytest.raises(ValueError, queue.get)


@pytest.mark.parametrize("wait", [shmring.wait, multiprocessing.connection.wait])
def test_wait_takes_every_kind_of_object(wait, queue):
    (ours, theirs), (real, other), simple = shmring.Pipe(), multiprocessing.Pipe(), shmring.SimpleQueue()
    plain, peer = socket.socketpair()
    with plain, peer, running(time.sleep, PATIENCE, exitcode=-signal.SIGKILL) as process:
        objects = [queue, ours, real, simple, plain, process.sentinel]
        triggers = [queue.put, theirs.send, other.send, simple.put, peer.send, lambda _: process.kill()]
        assert wait(objects, 0.01) == wait(objects, -1) == wait([], 0) == []
        for count, trigger in enumerate(triggers):
            threading.Timer(0.01, trigger, [b"x"]).start()
            assert wait(objects[count:]) == [objects[count]]
            assert wait(iter(objects), PATIENCE) == objects[: count + 1]


def test_a_busy_channel_does_not_hide_a_dead_peer(queue):
    ours, theirs = shmring.Pipe()
    queue.put(1)
    theirs.close()
    assert shmring.wait([queue, ours]) == [queue, ours]


def test_wait_names_what_it_cannot_wait_for(queue):
    closed, _ = shmring.Pipe()
    closed.close()
    pytest.raises(OSError, shmring.wait, [queue, closed]).match("handle is closed")
    pytest.raises(ValueError, shmring.wait, [queue, "pipe"]).match("'pipe'")
    pytest.raises(ValueError, shmring.wait, [-1])
    pytest.raises(ValueError, shmring.wait, [queue], float("nan"))


def test_wait_sleeps_and_answers_ctrl_c(channel):
    with running(pytest.raises, KeyboardInterrupt, shmring.wait, [channel[0]]) as waiter:
        wait_until_asleep(waiter.pid)
        before = context_switches(waiter.pid)
        time.sleep(0.3)
        assert context_switches(waiter.pid) - before < 5
        os.kill(waiter.pid, signal.SIGINT)


def test_one_message_wakes_all_who_wait_for_it(channel):
    watched, send, _ = channel
    with running(shmring.wait, [watched]) as first, running(is_readable, watched, PATIENCE) as second:
        wait_until_asleep(first.pid)
        wait_until_asleep(second.pid)
        send(1)


def test_a_program_for_multiprocessing_can_wait_on_the_reader(queue):
    assert not queue._reader.poll()
    queue.put(1)
    assert multiprocessing.connection.wait([queue._reader], 0) == [queue._reader]
    assert queue._reader.poll() and queue._reader.recv() == 1


@pytest.mark.parametrize("name", [None, "frames"])
def test_a_producer_in_other_namespaces_wakes_a_watcher(name):
    unshare("--pid", "--net", "--fork")
    script = f"""
        import ctypes, os, select, shmring
        queue = shmring.Queue(name={name!r})
        if not os.fork():
            assert ctypes.CDLL(None).unshare(0x20000000 | 0x40000000) == 0  # new PID and network namespaces
            if not os.fork():
                shmring.wait([], 0.1)
                queue.put(os.getpid())
            os._exit(0)
        print(select.select([queue], [], [], 20)[0] == [queue], queue.get())
    """
    assert run_script(script, *with_mounts("mount -t tmpfs none /dev/shm")) == "True 1"


def test_a_named_queue_has_a_fifo_only_while_somebody_watches_it():
    script = """
        import os, shmring
        def count(): print(len(os.listdir("/dev/shm")), end=" ")
        queue, other = shmring.Queue(name="frames"), shmring.Queue.attach("frames")
        queue.put(1), count()
        other.fileno(), queue.fileno(), count()
        other.close(), count()
        queue.close(), count()
        if not os.fork():
            kept = shmring.Queue.attach("frames")
            kept.fileno(), os._exit(0)
        os.wait(), count()
        queue.unlink(), count()
    """
    assert run_script(script, *with_mounts("mount -t tmpfs none /dev/shm")) == "1 2 2 1 2 0"


def test_a_cancelled_task_leaves_no_fifo():
    script = """
        import asyncio, os, shmring
        async def main():
            queue = shmring.Queue(name="frames")
            task = asyncio.create_task(queue.aget())
            await asyncio.sleep(0.01)
            task.cancel(), queue.close(), queue.unlink()
            await asyncio.wait([task])
            print(os.listdir("/dev/shm"))
        asyncio.run(main())
    """
    assert run_script(script, *with_mounts("mount -t tmpfs none /dev/shm")) == "[]"


def test_a_put_that_could_not_wake_a_watcher_raises(name):
    def put_with_no_descriptor_free():
        producer = shmring.Queue.attach(name)
        producer.stats()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        pytest.raises(OSError, producer.put, 1).match("open files")

    with shmring.Queue(name=name) as queue:
        queue.fileno()
        run_to_end(put_with_no_descriptor_free)
        assert queue.empty()
