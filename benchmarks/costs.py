"""What is promised in time and memory but is not throughput: start-up, idling, recovery and footprint."""

import itertools
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np

import shmring

MIB = 1 << 20
BACKLOG_SIZES = [8192] * 512 + [MIB] * 4 + [8 * MIB]


def timed(call):
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def in_child(work):
    if pid := os.fork():
        return pid
    with suppress(BaseException):
        work()
    os._exit(0)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def import_ms():
    code = (
        "import numpy, time; start = time.perf_counter(); import shmring; print(time.perf_counter() - start)"
    )
    return float(subprocess.check_output([sys.executable, "-c", code])) * 1e3


def idle_percent():
    queue, started = shmring.Queue(), time.thread_time()
    with suppress(shmring.Empty):
        queue.get(timeout=2)
    return (time.thread_time() - started) / 2 * 100


def ctrl_c_ms():
    """The signal goes to another thread, so it does not even end the sleep."""
    sent = []

    def interrupt():
        sent.append(time.perf_counter())
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(np.random.uniform(0.01, 0.11), interrupt).start()
    with suppress(KeyboardInterrupt):
        shmring.Queue().get()
    return (time.perf_counter() - sent[0]) * 1e3


def recovery_ms():
    """A producer and a consumer are stopped anywhere, and killed while a put and a get may wait for them."""
    queue, killed_at = shmring.Queue(), []
    victims = [
        in_child(lambda: [queue.put_many([bytes(4000)] * 8) for _ in range(20_000)]),
        in_child(lambda: [len(queue.get_many(99)) for _ in itertools.count()]),
    ]
    time.sleep(0.01)
    for pid in victims:
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)

    def strike():
        killed_at.append(time.perf_counter())
        for pid in victims:
            kill(pid)

    timer = threading.Timer(0.005, strike)
    timer.start()
    queue.put(None)
    queue.get()
    done = time.perf_counter()
    timer.join()
    return max(0, done - killed_at[0]) * 1e3


def worker_death_ms():
    batches = iter(shmring.DataLoader([signal.SIGKILL], None, num_workers=1, collate_fn=signal.raise_signal))
    with suppress(shmring.WorkerDied):
        started = time.perf_counter()
        next(batches)
    return (time.perf_counter() - started) * 1e3


def stuck_workers_stop_ms():
    held = [iter(shmring.DataLoader([0, 99, 99], None, num_workers=2, collate_fn=time.sleep))]
    next(held[0])
    time.sleep(0.1)  # until both are stuck
    return timed(held.clear)


def longest_get_ms():
    """In processor time, while 64 producers' backlog of 1 GiB drains and its memory goes back."""
    queue, longest = shmring.Queue(), 0.0
    for _ in range(64):
        os.waitpid(in_child(lambda: queue.put_many(np.ones(size, np.uint8) for size in BACKLOG_SIZES)), 0)
    for _ in range(1000):
        for _ in range(100):
            queue.put(None)
            started = time.thread_time()
            queue.get()
            longest = max(longest, time.thread_time() - started)
        time.sleep(0.003)
    assert queue.stats()["committed_bytes"] < 16 * MIB
    return longest * 1e3


def footprint(sizes):
    """Memory held over the most bytes queued or leased, with a slow consumer."""
    queue, source = shmring.Queue(8), np.ones(max(sizes), np.uint8)
    producer = in_child(lambda: [queue.put(source[:size]) for size in itertools.cycle(sizes)])
    peak = 0
    for _ in range(1000):
        held = queue.get()
        time.sleep(0.003)
        stats = queue.stats()
        peak = max(peak, stats["queued_bytes"] + stats["leased_bytes"])
        del held
    kill(producer)
    return stats["committed_bytes"] / peak


sizes = np.random.default_rng(0)
COSTS = [
    ("import, after numpy's", "ms", 9, import_ms),
    ("making a queue", "ms", 200, lambda: timed(shmring.Queue)),
    ("an empty queue", "KiB", 1, lambda: shmring.Queue().stats()["committed_bytes"] / 1024),
    ("an idle waiter", "% of a core", 3, idle_percent),
    ("Ctrl-C in a wait", "ms", 20, ctrl_c_ms),
    ("carrying on after a kill", "ms", 200, recovery_ms),
    ("the longest get after a backlog", "ms", 3, longest_get_ms),
    ("noticing a dead worker", "ms", 10, worker_death_ms),
    ("stopping stuck workers", "ms", 3, stuck_workers_stop_ms),
    ("footprint, 5 MiB messages", "x", 1, lambda: footprint([5 * MIB])),
    ("footprint, 0 to 16 MiB", "x", 1, lambda: footprint(sizes.integers(1, 16 * MIB, 999).tolist())),
    (
        "footprint, 16 KiB to 16 MiB, log",
        "x",
        1,
        lambda: footprint((2 ** sizes.uniform(14, 24, 999)).astype(int)),
    ),
]

if __name__ == "__main__":
    for name, unit, runs, measure in COSTS:
        values = [measure() for _ in range(runs)]
        print(
            f"{name:34} median {statistics.median(values):8.3g}  worst {max(values):8.3g}  {unit}", flush=True
        )
