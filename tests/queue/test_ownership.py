"""What you got is yours, and memory follows use."""

import os
import resource

import numpy as np
import pytest
from held_arrays import SIZE, churn, received
from support import MIB, descriptors, mappings, run_to_end, running, wait_until

import shmring


def test_views_outlive_their_arrays_and_thousands_of_messages(queue):
    views = []
    for number in range(5000):
        array = received(queue, number)
        if number % 50 == 0:
            views.append(array[-2:] if number % 100 else memoryview(array)[:2])
    assert [view.tolist() for view in views] == [[number] * 2 for number in range(0, 5000, 50)]


def test_an_array_outlives_its_queue():
    with shmring.Queue() as queue:
        array = received(queue, 3)
    del queue
    array.flags.writeable = False
    array.flags.writeable = True
    array += 1
    assert (array == 4).all() and array.ctypes.data % 64 == 0


def test_arrays_kept_from_closed_queues_cost_no_descriptor_and_leave_no_mapping():
    before = descriptors(), mappings()
    kept = [received(shmring.Queue(), number) for number in range(300)]
    assert descriptors() <= before[0] and [array[-1] for array in kept] == list(range(300))
    kept.clear()
    assert mappings() < before[1] + 10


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


@pytest.mark.parametrize("keeper_closes_last", [True, False])
def test_an_array_kept_from_a_closed_queue_does_not_keep_the_unread_messages(keeper_closes_last):
    queue, (ours, theirs) = shmring.Queue(), shmring.Pipe()
    file = os.dup(queue._hold()[1][0])
    queue.put_many(np.full(MIB, number, np.uint8) for number in range(30))

    def close_when_told():
        theirs.recv()
        assert queue.get()[-1] == 1
        queue.close()

    with running(close_when_told):
        kept = queue.get()
        if not keeper_closes_last:
            queue.close()
        ours.send(None)
    queue.close()
    assert os.fstat(file).st_blocks * 512 < 3 * MIB and not kept.any()
    assert queue.qsize() == (28 if keeper_closes_last else 0)
    os.close(file)
