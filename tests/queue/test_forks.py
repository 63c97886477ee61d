"""Arrays that are held during a fork are private to each side, and cost no more than before."""

import os
import subprocess
import threading

import numpy as np
import pytest
from held_arrays import SIZE, churn, received
from support import FORK, PATIENCE, descriptors, run_script, run_to_end, running, wait_until

import shmring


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


def test_a_child_forked_inside_a_put_does_not_send_it_again(queue):
    parent = os.getpid()

    def build(empty):
        array = empty(9000)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        return array

    refused = False
    try:
        queue.emplace(build)
    except RuntimeError:
        refused = True
    if os.getpid() != parent:
        os._exit(not refused)
    assert not refused and len(queue.get_many(9)) == 1


def test_a_fork_is_private_under_a_limit_on_private_memory():
    code = """
        import os, re, resource, numpy as np, shmring
        queue = shmring.Queue()
        queue.put_many([np.ones(3 << 20, np.uint8) for _ in range(9)])
        array = queue.get_many(9)[-1]  # alone in a mapping of 32 MiB
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (12 << 20), -1))
        if not os.fork():
            array[:] = 9
            os._exit(0)
        print(os.wait()[1], array.max())
    """
    assert run_script(code) == "0 1"


def test_address_space_follows_the_data_however_many_forks():
    code = """
        import os, numpy as np, shmring
        from support import mappings
        size = lambda: int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        queue, kept, before = shmring.Queue(), [], (size(), mappings())
        for number in range(400):
            if not os.fork():
                queue.put(np.full(1 << 14, number))
                os._exit(0)
            kept.append(queue.get())
            os.wait()
        assert [array[-1] for array in kept] == list(range(400))
        print(size() - before[0] < 4 * 400 << 17, mappings() - before[1] < 60)
    """
    assert run_script(code) == "True True"


def test_scattered_arrays_stay_private_and_their_gaps_are_reused(queue):
    kept = [received(queue, number) for number in range(400)][::2]

    def child():
        assert [array[0] for array in kept] == list(range(0, 400, 2))
        for array in kept:
            array[:] = -2

    run_to_end(child)
    for array in kept:
        array += 1
    churn(queue, 200)
    run_to_end(churn, queue, 200)
    queue.emplace(lambda empty: np.add(kept[1], 1, out=empty(SIZE, int)))
    assert (queue.get_nowait() == 4).all() and [array[-1] for array in kept] == list(range(1, 400, 2))


def test_a_fork_after_close_is_private_too(name):
    with shmring.Queue(name=name) as queue:
        held = [received(queue, 1)]
    turn = FORK.Barrier(2)

    def child():
        held[0][:5000] = 2
        turn.wait(PATIENCE)
        turn.wait(PATIENCE)
        assert held[0].tolist() == [2] * 5000 + [1] * 5000

    with shmring.Queue.attach(name) as other:
        with running(child):
            turn.wait(PATIENCE)
            assert (held.pop() == 1).all()
            churn(other)
            turn.wait(PATIENCE)
        assert other.stats()["leased_bytes"] == 0


def test_memory_is_reused_after_a_fork_with_no_descriptor_to_spare():
    code = """
        import os, resource, numpy as np, shmring
        queue = shmring.Queue()
        queue.put(np.ones(10_000))
        array = queue.get()
        os.close(first_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (first_free, first_free))
        if not os.fork():
            os._exit(0)
        del array
        print(os.wait()[1], queue.stats()["leased_bytes"])
    """
    assert run_script(code) == "0 0"


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("RLIMIT_DATA, (used - 4096, -1)", "ulimit -d"), ("RLIMIT_NOFILE, (0, 0)", "ulimit -n")],
)
def test_a_child_that_cannot_have_private_arrays_ends_and_says_why(limit, cause):
    code = f"""
        import os, re, resource, numpy as np, shmring
        queue = shmring.Queue()
        queue.put(np.ones(40 << 20, np.uint8))
        array = queue.get()
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        os.dup2(1, 2)
        resource.setrlimit(resource.{limit})
        if not os.fork():
            array[:] = 9
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), array.max())
    """
    complaint, outcome = run_script(code).splitlines()
    assert complaint.startswith("This forked process ends") and cause in complaint and outcome == "1 1"


def test_a_child_never_maps_a_file_that_took_the_queues_descriptor(tmp_path):
    (tmp_path / "other").write_bytes(bytes(9 << 20))
    code = f"""
        import os, numpy as np, shmring
        queue = shmring.Queue()
        queue.put(np.ones(9000))
        array = queue.get()
        os.dup2(os.open({str(tmp_path / "other")!r}, os.O_RDWR), queue._hold()[1][0])
        os.dup2(1, 2)
        if not os.fork():
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), array.min(), flush=True)
        os._exit(0)
    """
    complaint, outcome = run_script(code).splitlines()
    assert "closed that queue's file descriptor" in complaint and outcome == "1 1.0"


def test_a_child_forked_inside_a_get_does_not_take_the_parents_arrays(queue, monkeypatch):
    torch, parent, statuses = pytest.importorskip("torch"), os.getpid(), []

    def fork_and_convert(array, convert=torch.from_numpy):
        if child := os.fork():
            statuses.append(os.waitpid(child, 0)[1])
        return convert(array)

    monkeypatch.setattr(torch, "from_numpy", fork_and_convert)
    queue.put([torch.ones(3), np.ones(SIZE)])
    refused = False
    try:
        got = queue.get_nowait()
    except RuntimeError:
        refused = True
    if os.getpid() != parent:
        os._exit(not refused)
    assert statuses == [0] and got[1].sum() == SIZE


def test_a_child_can_close_a_queue_that_another_thread_was_waiting_on():
    def child():
        before = descriptors()
        queue.close()
        assert descriptors() < before

    queue = shmring.Queue()
    waiter = threading.Thread(target=queue.get)
    waiter.start()
    try:
        wait_until(lambda: queue.stats()["get_waits"])
        run_to_end(child)
    finally:
        queue.put(None)
        waiter.join(PATIENCE)
