"""When memory, address space or descriptors run short, the call says so and no message is lost."""

import os

import numpy as np
import pytest
from support import run_script, run_to_end, with_mounts

import shmring


def test_a_docker_sized_dev_shm_limits_only_named_queues():
    code = """
        import numpy as np, shmring
        big = np.ones(100 << 20, np.uint8)
        unnamed, named = shmring.Queue(), shmring.Queue(name="small")
        unnamed.put(big)
        named.put("before")
        try:
            named.put(big)
        except OSError as error:
            print(error.strerror)
        for size in 60, 30, 50:  # each needs the memory that the one before left idle
            named.put(big[: size << 20])
            print(*map(len, named.get_many(2)))
        print(unnamed.get().all())
    """
    assert run_script(code, *with_mounts("mount -t tmpfs -o size=64m none /dev/shm")).splitlines() == [
        "not enough space in /dev/shm for 104,857,600 more bytes (No space left on device)",
        f"6 {60 << 20}",
        f"{30 << 20}",
        f"{50 << 20}",
        "True",
    ]


def test_few_descriptors_limit_queues_but_not_arrays():
    code = """
        import resource, numpy as np, shmring
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        queues = []
        try:
            while True:
                queues.append(shmring.Queue())
        except OSError as error:
            print(error.strerror)
        queues[0].put_many(np.ones(9000) for _ in range(500))
        print(len(queues) > 25, len(queues[0].get_many(999)))
    """
    assert run_script(code).splitlines() == ["Too many open files", "True 500"]


def test_an_address_space_limit_is_named_and_loses_no_message():
    code = """
        import os, resource, numpy as np, shmring
        queue, array = shmring.Queue(), np.ones(200 << 20, np.uint8)
        queue.put(array)
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (50 << 20), -1))
        for call in lambda: queue.put(array), queue.get:
            try:
                call()
            except MemoryError as error:
                print(str(error).split(" for ")[0])
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(queue.get().all(), queue.empty(), queue.stats()["committed_bytes"] < 201 << 20)
    """
    assert run_script(code).splitlines() == ["not enough address space"] * 2 + ["True True True"]


@pytest.mark.parametrize(
    "call", ["[queue.get_nowait()]", "queue.get_many(999)", "[asyncio.run(queue.aget())]"]
)
@pytest.mark.parametrize(
    "large", ["bytes(SIZE)", "'x' * SIZE", "{bytes(SIZE)}", "[np.ones(9000), bytes(SIZE), np.ones(9000)]"]
)
def test_a_get_that_cannot_allocate_its_result_loses_nothing(call, large):
    code = f"""
        import asyncio, os, pickle, resource, numpy as np, shmring
        SIZE = 60 << 20
        queue, messages = shmring.Queue(), ["first", {large}, *range(100)]
        queue.put(messages[1]), asyncio.run(queue.aget())  # maps the blocks
        queue.put_many(messages)
        used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20), -1))
        got, failures = [], 0
        while failures < 3:
            try:
                got += {call}
            except MemoryError as error:
                failures += "not enough" in str(error)
        resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
        print(got, queue.qsize(), pickle.dumps(got + queue.get_many(999)) == pickle.dumps(messages))
    """
    assert run_script(code) == "['first'] 101 True"


SHORT_IN = set()  # pids
KEPT = []


def load_unless_short(array, keep):
    if keep:
        KEPT.append(array)
    if os.getpid() in SHORT_IN:
        raise MemoryError
    return array


class Hungry:
    def __init__(self, array, keep=False):
        self.array, self.keep = array, keep

    def __reduce__(self):
        return load_unless_short, (self.array, self.keep)


@pytest.mark.parametrize("keep", [False, True])
def test_another_process_gets_what_one_had_no_memory_for(keep):
    def fail():
        SHORT_IN.add(os.getpid())
        pytest.raises(MemoryError, queue.get).match("still queued")
        for array in KEPT:
            array[:] = -1

    queue = shmring.JoinableQueue(2)
    queue.put_many([Hungry(np.ones(9000), keep), "next"])
    run_to_end(fail)
    assert queue.full() and queue.stats()["leased_bytes"] == 0
    assert queue.get_nowait().sum() == 9000 and queue.get_nowait() == "next"
    KEPT.clear()


def test_a_message_that_cannot_even_be_put_back_stays_with_the_queue_object():
    code = """
        import numpy as np, shmring
        class Hungry:
            def __reduce__(self):
                return load, ()
        def load():
            if filler.closed:
                return "loaded"
            raise MemoryError
        queue, filler = shmring.Queue(name="small"), open("/dev/shm/filler", "wb", 0)
        queue.put_many([Hungry(), "next"])
        filler.write(bytes(2 << 20))
        for _ in range(2):
            try:
                queue.get()
            except MemoryError:
                print(queue.qsize())
        filler.close()
        print(queue.get(), queue.get())
    """
    output = run_script(code, *with_mounts("mount -t tmpfs -o size=1m none /dev/shm"))
    assert output.splitlines() == ["2", "2", "loaded next"]


def test_a_batch_that_the_consumer_has_no_memory_for_fails_alone():
    def collate(number):
        return Hungry(np.ones(9000)) if number == 1 else number

    SHORT_IN.add(os.getpid())
    try:
        batches = iter(shmring.DataLoader(range(4), None, num_workers=1, collate_fn=collate))
        assert next(batches) == 0
        pytest.raises(MemoryError, next, batches)
        assert list(batches) == [2, 3]
    finally:
        SHORT_IN.clear()


def test_a_message_that_stays_with_the_queue_object_wakes_another_thread():
    code = """
        import threading, time, shmring
        class Hungry:
            def __reduce__(self):
                return load, ()
        def load():
            if threading.current_thread() is waiter:
                return "loaded"
            waiter.start()
            while not queue.stats()["get_waits"]:
                time.sleep(0.001)
            raise MemoryError
        queue, filler = shmring.Queue(name="small"), open("/dev/shm/filler", "wb", 0)
        waiter = threading.Thread(target=lambda: print(queue.get(timeout=30)))
        queue.put(Hungry())
        filler.write(bytes(2 << 20))
        try:
            queue.get()
        except MemoryError:
            waiter.join()
    """
    assert run_script(code, *with_mounts("mount -t tmpfs -o size=1m none /dev/shm")) == "loaded"


class Doubling:
    """Its hook works in place, and the first one to finish then runs out of memory."""

    fails = False

    def __init__(self, array=None, way=None):
        self.array, self.way = array, way

    def __setstate__(self, array):
        array *= 2
        self.array = array
        if Doubling.fails:
            Doubling.fails = False
            raise MemoryError

    def __reduce__(self):
        return (doubled, (self.array,)) if self.way == "function" else (Doubling, (), self.array)


def doubled(array):
    result = Doubling()
    result.__setstate__(array)
    return result


@pytest.mark.parametrize("way", ["function", "state", "pickle"])
def test_a_retried_get_does_not_see_what_its_hooks_wrote(queue, way):
    array, nested = np.arange(10_000), []
    for _ in range(150 * (way == "pickle")):
        nested = [nested]
    queue.put([array, Doubling(array, way), np.ones(5000), nested])
    Doubling.fails = True
    pytest.raises(MemoryError, queue.get)
    first, doubling, last, _ = queue.get()
    assert first is doubling.array and (first == 2 * array).all() and last.sum() == 5000
