"""What you got is yours, and memory follows use."""

import os
import resource
import subprocess
import threading

import numpy as np
import pytest
from support import FORK, MIB, PATIENCE, descriptors, mappings, run_script, run_to_end, running, wait_until

import shmring

SIZE = 10_000


def churn(queue, count=50):
    """Overwrites every block that is free."""
    queue.stats()  # sweeps
    queue.put_many(np.full(SIZE, -1) for _ in range(count))
    assert all((array == -1).all() for array in queue.get_many(count))


def received(queue, value):
    queue.put(np.full(SIZE, value))
    return queue.get_nowait()


def test_views_outlive_their_arrays_and_thousands_of_messages(queue):
    views = []
    for number in range(5000):
        array = received(queue, number)
        if number % 50 == 0:
            views.append(array[-2:] if number % 100 else memoryview(array)[:2])
    assert [view.tolist() for view in views] == [[number] * 2 for number in range(0, 5000, 50)]


def test_an_array_outlives_its_queue_and_then_takes_the_descriptors_along():
    before = descriptors()
    with shmring.Queue() as queue:
        array = received(queue, 3)
    del queue
    array.flags.writeable = False
    array.flags.writeable = True
    array += 1
    assert (array == 4).all() and array.ctypes.data % 64 == 0
    del array
    assert descriptors() <= before


def test_kept_arrays_block_nobody_and_cost_no_descriptor_or_mapping_even_across_a_fork():
    queue = shmring.Queue(1)
    before = descriptors(), mappings()
    kept = [received(queue, number) for number in range(4000)][::2]
    run_to_end(churn, shmring.Queue())
    assert descriptors() <= before[0] and mappings() < before[1] + 100
    assert [array[-1] for array in kept] == list(range(0, 4000, 2))


def test_small_arrays_and_copy_out_pin_nothing(queue):
    queue.put((np.ones(SIZE), np.arange(64)))
    labels = queue.get_nowait()[1]
    assert labels.flags.owndata and queue.stats()["leased_bytes"] == 0
    assert received(shmring.Queue(copy_out=True), 1).flags.owndata


def test_writes_after_a_fork_stay_on_their_side(queue):
    array, turn = received(queue, 1), FORK.Barrier(2)

    def child():
        array[:5000] = 2
        turn.wait(PATIENCE)
        assert array.tolist() == [2] * 5000 + [1] * 5000

    with running(child):
        array[2500:7500] = 3
        turn.wait(PATIENCE)
    assert array.tolist() == [1] * 2500 + [3] * 5000 + [1] * 2500


def test_the_child_keeps_what_the_parent_drops_and_then_it_is_reused(queue):
    held, turn = [received(queue, 1)], FORK.Barrier(2)

    def child():
        turn.wait(PATIENCE)
        assert (held.pop() == 1).all()
        turn.wait(PATIENCE)
        turn.wait(PATIENCE)

    with running(child):
        held.clear()
        churn(queue)
        assert queue.stats()["leased_bytes"] == 8 * SIZE
        turn.wait(PATIENCE)
        turn.wait(PATIENCE)
        assert queue.stats()["leased_bytes"] == 0
        turn.wait(PATIENCE)


def test_the_parent_keeps_what_the_child_drops(queue):
    held = [received(queue, 1)]
    run_to_end(lambda: (held.clear(), churn(queue)))
    churn(queue)
    assert (held[0] == 1).all()


def test_a_grandchild_keeps_an_array_after_its_elders_died(queue):
    go, verdict = shmring.Queue(), shmring.Queue()

    def elder():
        array = received(queue, 1)
        for _ in range(2):
            if os.fork():
                os._exit(0)
        verdict.put("ready")
        go.get(timeout=PATIENCE)
        verdict.put(bool((array == 1).all()))
        os._exit(0)

    if not (child := os.fork()):
        elder()
    os.waitpid(child, 0)
    assert verdict.get(timeout=PATIENCE) == "ready"
    churn(queue)
    go.put(None)
    assert verdict.get(timeout=PATIENCE) is True
    wait_until(lambda: not queue.stats()["leased_bytes"])


def test_forking_while_other_threads_put_and_get():
    queue, held, wrong = shmring.Queue(4), [], []

    def produce():
        with pytest.raises(shmring.ShutDown):
            for number in range(10**9):
                queue.put(np.full(100_000, number))

    def consume():
        for number, array in enumerate(queue):
            held[:] = [*held[-3:], (number, array)]
            if not (array == number).all():
                wrong.append(number)

    def child():
        for number, array in held:
            assert (array == number).all()
            array[:] = -1

    threads = [threading.Thread(target=produce), threading.Thread(target=consume)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(40):
            run_to_end(child)
            assert all((array == number).all() for number, array in held[:])
    finally:
        queue.shutdown()
        for thread in threads:
            thread.join(PATIENCE)
    held.clear()
    assert not wrong and queue.stats()["leased_bytes"] == 0


def test_an_array_is_safe_across_a_fork_with_no_descriptor_to_spare():
    code = """
        import os, resource, numpy as np, shmring
        queue = shmring.Queue()
        queue.put(np.ones(10_000))
        array = queue.get()
        reader, writer = os.pipe()
        resource.setrlimit(resource.RLIMIT_NOFILE, (writer + 1, writer + 1))
        if not os.fork():
            os.close(writer)
            os.read(reader, 1)
            print(array.sum())
        else:
            del array
            queue.stats()
            queue.put_many([np.zeros(10_000) for _ in range(9)])
            os.close(writer)
            os.wait()
    """
    assert run_script(code) == "10000.0"


def list_what_a_subprocess_inherits(queue):
    array = received(queue, 1)
    listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, timeout=PATIENCE)
    assert b"memfd" not in listing and array[0] == 1


def test_a_subprocess_inherits_nothing(context, queue):
    run_to_end(list_what_a_subprocess_inherits, queue, context=context)


def test_an_empty_queue_commits_under_a_mebibyte(queue):
    assert queue.stats()["committed_bytes"] < MIB


def test_steady_traffic_takes_no_page_faults_and_little_spare_memory(queue):
    batch = [np.ones(600_000, np.uint8) for _ in range(20)]

    def traffic():
        for _ in range(30):
            queue.put_many(batch)
            queue.put_many(range(3000))
            assert all(queue.get().all() for _ in batch) and len(queue.get_many(3000)) == 3000

    traffic()
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    traffic()
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - faults < 500  # of 90,000 pages moved
    assert queue.stats()["committed_bytes"] < 20 * 600_000 + MIB


def test_memory_goes_back_after_a_burst(queue):
    array = np.ones(64 * MIB, np.uint8)
    for _ in range(32):
        queue.put(array)
    queue.put_many(bytes(1000) for _ in range(50_000))
    assert queue.stats()["committed_bytes"] > 2048 * MIB
    assert len(queue.get_many(10**6)) == 50_032

    def small_traffic_has_shrunk_it():
        queue.put(1)
        return queue.get() and queue.stats()["committed_bytes"] < 3 * MIB

    wait_until(small_traffic_has_shrunk_it)


def test_a_block_shrinks_when_messages_do(queue):
    queue.put(np.ones(64 * MIB, np.uint8))
    queue.get()
    smaller = np.ones(33 * MIB, np.uint8)

    def it_has_shrunk():
        queue.put(smaller)
        return queue.get()[-1] and queue.stats()["committed_bytes"] < 34 * MIB

    wait_until(it_has_shrunk)


@pytest.mark.parametrize("closed", [True, False])
def test_an_array_that_outlives_its_queue_holds_only_its_own_memory(name, closed):
    queue = shmring.Queue(name=name)
    queue.put_many(np.ones(MIB) for _ in range(6))
    queue.get()
    kept = queue.get_many(5)
    if closed:
        queue.close()
    else:
        del queue
    run_to_end(kept.clear)
    del kept[1:]
    assert os.stat(f"/dev/shm/{name}").st_blocks * 512 < 9 * MIB and kept[0].all()
