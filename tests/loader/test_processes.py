"""Loaders in programs that fork, use threads and handle signals, and how their workers end."""

import atexit
import gc
import multiprocessing
import os
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sample_datasets import Calling, Stream, child_pids, flat
from support import FORK, PATIENCE, START_METHODS, run_script, run_to_end, running, wait_until

import shmring
from shmring import DataLoader, WorkerDied
from shmring.workers import Task, WorkerPool

KEEPING = [{}, {"persistent_workers": True}, {"load_indefinitely": True}, {"early_preload": True}]


@pytest.mark.parametrize("options", KEEPING, ids=str)
def test_forked_ranks_get_their_own_batches(options):
    rank = [-1]

    def train(number):
        rank[0] = number
        for _ in range(2):
            assert [(index, made_for) for _, index, made_for in loader] == [(at, number) for at in range(60)]

    loader = DataLoader(Calling(60, lambda at: (np.zeros(2000), at, rank[0])), None, num_workers=2, **options)
    kept = [] if "early_preload" in options else list(loader)
    with running(train, 0), running(train, 1):
        pass
    assert [index for _, index, _ in loader] == list(range(60)) and all(not row.any() for row, _, _ in kept)


def test_a_pass_stays_with_the_process_that_began_it():
    batches = iter(DataLoader(range(9), num_workers=2))
    run_to_end(lambda: pytest.raises(RuntimeError, next, batches).match("process that began it"))
    assert flat(batches) == list(range(9))


def test_threads_may_each_have_a_loader_or_share_one_or_a_pass():
    def epochs(loader):
        return [flat(loader) for _ in range(10)]

    shared, batches = DataLoader(range(8), 2, num_workers=2), iter(DataLoader(range(999), num_workers=2))
    with ThreadPoolExecutor(4) as threads:
        loaders = [shared, shared, DataLoader(range(8), num_workers=2), DataLoader(range(8), num_workers=1)]
        assert list(threads.map(epochs, loaders, timeout=PATIENCE)) == [[list(range(8))] * 10] * 4
        parts = threads.map(flat, [batches] * 4, timeout=PATIENCE)
        assert sorted(sample for part in parts for sample in part) == list(range(999))


@pytest.mark.parametrize("handler", ["signal.SIG_IGN", "reap"])
def test_the_program_may_reap_children_itself(handler):
    code = f"""
        import contextlib, multiprocessing, os, signal, pytest, shmring
        def reap(*_):
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
        multiprocessing.set_start_method("fork")
        signal.signal(signal.SIGCHLD, {handler})
        print(len(list(shmring.DataLoader(range(8), num_workers=2))))
        print(*shmring.multiprocess_reader([lambda: "a"])())
        dying = shmring.DataLoader([1], None, num_workers=1, collate_fn=os._exit)
        pytest.raises(shmring.WorkerDied, list, dying)
        print(multiprocessing.active_children())
    """
    assert run_script(code).split() == ["8", "a", "[]"]


def test_an_exception_from_a_signal_in_an_idle_worker_shifts_nothing(queue):
    def interrupt(*_):
        queue.put(None)
        raise TimeoutError

    def load(index):
        signal.signal(signal.SIGUSR1, interrupt)
        return os.getpid(), index

    loader = DataLoader(Calling(6, load), None, num_workers=1, persistent_workers=True)
    for _ in range(3):
        pids, indices = zip(*loader, strict=True)
        assert indices == tuple(range(6))
        os.kill(pids[0], signal.SIGUSR1)
        queue.get(timeout=PATIENCE)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_sigterm_to_the_job_is_the_parents_to_answer(method):
    code = f"""
        import os, signal, time, shmring
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, lambda *_: print("asked"))
        loader = shmring.DataLoader(range(30), num_workers=2, multiprocessing_context={method!r})
        for step, batch in enumerate(loader):
            if step == 3:
                os.killpg(os.getpid(), signal.SIGTERM)
                time.sleep(0.15)  # until the workers are next checked
        print(step)
    """
    assert run_script(code).split() == ["asked", "29"]


def test_terminate_still_ends_workers_and_what_they_start():
    def start_and_end(_):
        child = FORK.Process(target=time.sleep, args=(PATIENCE,))
        child.start()
        child.terminate()
        child.join(PATIENCE)
        return child.exitcode

    before = multiprocessing.active_children()
    batches = iter(DataLoader(Calling(10**6, start_and_end), None, num_workers=1))
    assert next(batches) == -signal.SIGTERM
    (worker,) = set(multiprocessing.active_children()) - set(before)
    worker.terminate()
    pytest.raises(WorkerDied, list, batches)


class Shard:
    """Keeps its own generator, so only closing that runs its `with` block."""

    def __init__(self, folder):
        self.folder = folder

    def read(self):
        with tempfile.NamedTemporaryFile(dir=self.folder, prefix="open"):
            yield from range(6)

    def __iter__(self):
        self.reader = self.read()
        return self.reader


def flush_slowly(path):
    time.sleep(0.6)
    path.touch()


def register_hooks(folder, worker):
    atexit.register(Path(folder, "atexit").touch)
    multiprocessing.util.Finalize(None, flush_slowly, (Path(folder, "finalizer"),), exitpriority=0)


@pytest.mark.parametrize("taken", [1, 99])
def test_with_blocks_and_exit_hooks_run_when_a_pass_ends(context, tmp_path, taken):
    options = {"multiprocessing_context": context, "worker_init_fn": partial(register_hooks, tmp_path)}
    for step, _ in enumerate(DataLoader(Shard(tmp_path), num_workers=1, **options), 1):
        if step == taken:
            break
    assert sorted(os.listdir(tmp_path)) == ["atexit", "finalizer"]


def test_a_break_waits_only_for_the_batch_in_hand(queue):
    def load(index):
        queue.put(index)
        if index:
            wait_until(lambda: not replies_wanted.qsize())
        return index

    replies_wanted = shmring.Queue()
    replies_wanted.put(None)
    batches = iter(DataLoader(Calling(9, load), num_workers=1, prefetch_factor=5))
    next(batches)
    wait_until(lambda: queue.qsize() == 2)
    requests = batches._epoch.pool._requests[0]
    with running(lambda: (wait_until(requests.empty), replies_wanted.get())):
        del batches
    assert queue.get_many(9) == [0, 1]


def test_exit_does_not_hang_on_a_worker_that_ignores_everything():
    code = """
        import signal, time, shmring, shmring.workers.processes
        shmring.workers.processes._GRACE = 0.2
        def load(seconds):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(seconds)
        options = dict(collate_fn=load, persistent_workers=True, multiprocessing_context="fork")
        batches = iter(shmring.DataLoader([0, 999], None, num_workers=1, **options))
        print(next(batches))
    """
    assert run_script(code) == "None"


@pytest.mark.parametrize("options", KEEPING, ids=str)
def test_close_ends_every_worker_and_a_new_pass_starts_others(options):
    gc.collect()
    before = child_pids()
    with DataLoader(range(6), 2, num_workers=2, **options) as loader:
        batches = iter(loader)
        next(batches)
    assert child_pids() == before
    pytest.raises(RuntimeError, next, batches).match("closed")
    resumed = DataLoader(range(6), 2)
    resumed.load_state_dict(loader.state_dict())
    assert flat(resumed) == [2, 3, 4, 5] and flat(loader) == list(range(6))


@pytest.mark.parametrize("options", KEEPING, ids=str)
def test_a_loader_that_raised_or_resumed_is_in_no_cycle(options):
    gc.collect()
    before = child_pids()
    gc.disable()
    try:
        loader = DataLoader(Calling(4, lambda index: 1 / index), num_workers=1, **options)
        try:
            list(loader)
        except ZeroDivisionError:
            loader.load_state_dict(loader.state_dict())
        assert len(list(loader)) == 3
        del loader
        assert child_pids() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("option", ["early_preload", "load_indefinitely"])
@pytest.mark.parametrize("kind", ["stream", "endless sampler"])
def test_dropped_preloaded_work_loses_no_sample(kind, option, persistent):
    class Endless:
        at = 0

        def __iter__(self):
            batch = []
            for _ in range(5):
                self.at += 2
                batch[:] = self.at - 2, self.at - 1
                yield batch

    def epochs(**options):
        if kind == "stream":
            options |= {"dataset": Stream(9, 5), "batch_size": 2}
        else:
            options |= {"dataset": range(99), "batch_sampler": Endless()}
        loader = DataLoader(num_workers=2, persistent_workers=persistent, **options)
        return [loader.set_epoch(epoch) or flat(loader) for epoch in (3, 7, 8)]

    assert epochs(**{option: True}) == epochs()


class Divider:
    def __init__(self, number, allocator):
        pass

    def handle(self, request):
        return 1 / request if request != "die" else os._exit(3)

    def close(self):
        pass


def test_a_pool_reports_replies_errors_and_deaths():
    def finish(*tasks):
        wait_until(lambda: pool.receive(True) is None or all(task.is_done for task in tasks))

    pool = WorkerPool("divider", 2, Divider)
    tasks = done, failing, other = Task(2), Task(0), Task(4, 1)
    for task in tasks:
        pool.submit(task)
    finish(*tasks)
    pool.submit(fatal := Task("die"))
    pytest.raises(WorkerDied, finish, fatal).match("divider 0 .* code 3")
    pool.stop()
    assert (done.reply, other.reply, type(failing.error)) == (0.5, 0.25, ZeroDivisionError)
