"""Where the standard classes hang or break."""

import gc
import itertools
import mmap
import multiprocessing
import operator
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext, suppress
from functools import partial

import jobs
import numpy as np
import pytest
from sample_datasets import child_pids
from support import PATIENCE, descriptors, process_state, python_command, run_script, run_to_end, wait_until

import shmring


@pytest.fixture(params=["Pool", "executor"])
def make(request):
    """Makes either class. Its `start(function, *arguments)` returns a function that waits for the result."""

    def make(size=2, context=None, **options):
        if request.param == "Pool":
            pool = shmring.Pool(size, context=context, **options)
            pool.start = lambda function, *arguments: partial(
                pool.apply_async(function, arguments).get, PATIENCE
            )
        else:
            pool = shmring.ProcessPoolExecutor(size, context, **options)
            pool.start = lambda function, *arguments: partial(
                pool.submit(function, *arguments).result, PATIENCE
            )
        return pool

    return make


@pytest.mark.parametrize(
    ("fatal", "cause"),
    [
        ((signal.raise_signal, signal.SIGKILL), "SIGKILL"),
        ((signal.raise_signal, signal.SIGTERM), "SIGTERM"),
        ((os._exit, 7), "code 7"),
    ],
)
def test_a_death_fails_only_its_own_task(make, fatal, cause):
    with make(1) as pool:
        before, dying, behind = pool.start(abs, -1), pool.start(*fatal), pool.start(abs, -2)
        error = pytest.raises(shmring.WorkerDied, dying)
        assert error.match(cause) and (before(), behind()) == (1, 2)
        assert isinstance(error.value, BrokenProcessPool) == isinstance(pool, shmring.ProcessPoolExecutor)


def test_a_worker_is_replaced_under_every_start_method(make, context):
    with make(1, context, initializer=jobs.set_name, initargs=["again"]) as pool:
        pytest.raises(shmring.WorkerDied, pool.start(os._exit, 0))
        assert pool.start(jobs.get_name)() == "again"


def test_an_idle_workers_death_fails_nothing(make):
    with make(1) as pool:
        first = pool.start(os.getpid)()
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: process_state(first) is None)
        assert pool.start(os.getpid)() != first


def fork_and_die():
    """The child lives for as long as the pool's parent watches the worker."""
    worker = os.getpid()
    if not os.fork():
        wait_until(lambda: process_state(worker) is None)
    os._exit(1)


def test_a_death_is_noticed_although_the_workers_child_lives_on(make):
    with make(1) as pool:
        pytest.raises(shmring.WorkerDied, pool.start(fork_and_die))


def test_an_imap_goes_on_after_a_death_and_a_map_raises():
    with shmring.Pool(2) as pool:
        results = pool.imap(partial(jobs.die_at, 2), range(5))
        assert [next(results), next(results)] == [0, 1]
        pytest.raises(shmring.WorkerDied, results.next, PATIENCE)
        assert list(results) == [3, 4]
        pytest.raises(shmring.WorkerDied, pool.map, partial(jobs.die_at, 2), range(50))


@pytest.mark.parametrize(
    ("initializer", "arguments", "text"),
    [
        (jobs.throw, [KeyError, "no GPU"], "no GPU"),
        (os._exit, [3], "code 3"),
        (signal.raise_signal, [9], "SIGKILL"),
    ],
)
def test_a_failing_initializer_raises_and_is_not_retried_for_ever(make, initializer, arguments, text):
    before = child_pids()
    with make(initializer=initializer, initargs=arguments) as pool:
        expected = (
            BrokenProcessPool
            if isinstance(pool, shmring.ProcessPoolExecutor)
            else (KeyError, shmring.WorkerDied)
        )
        for _ in range(2):
            pytest.raises(expected, lambda: pool.start(int)()).match(text)
        wait_until(lambda: child_pids() == before)


def test_an_endless_imap_ends_after_a_failed_start():
    with shmring.Pool(1, jobs.throw, [KeyError]) as pool:
        results = pool.imap(abs, itertools.count())
        pytest.raises(KeyError, next, results)
        for _ in range(100):
            with suppress(KeyError):
                pytest.raises(StopIteration, next, results)
                return
        pytest.fail("it never ended")


def test_what_cannot_be_unpickled_fails_its_own_task(make):
    with make() as pool:
        argument, result = pool.start(id, [np.ones(9000), jobs.Unloadable()]), pool.start(jobs.Unloadable)
        strict, good = pool.start(jobs.throw, jobs.Strict, 4, "x"), pool.start(abs, -1)
        pytest.raises(ValueError, argument).match("not a number")
        pytest.raises(ValueError, result).match("not a number")
        assert pytest.raises(jobs.Strict, strict).value.code == 4 and good() == 1


class Huge:
    def __reduce__(self):
        return bytearray, (1 << 60,)


def test_a_shortage_in_unpickling_fails_its_own_task(make):
    with make(1) as pool:
        pytest.raises(MemoryError, pool.start(id, [np.ones(9000), Huge()]))
        pytest.raises(MemoryError, pool.start(Huge))
        assert pool.start(abs, -1)() == 1


def test_stop_iteration_in_a_task_is_not_taken_for_the_end():
    stop = partial(jobs.throw, StopIteration)
    with shmring.Pool(1) as pool:
        pytest.raises(StopIteration, pool.map, stop, range(9))
        pytest.raises(RuntimeError, list, pool.imap(stop, range(9))).match("StopIteration")


def test_a_failing_callback_is_reported_and_stops_nothing(capfd):
    with shmring.Pool(1) as pool:
        assert pool.apply_async(abs, [0], callback=lambda value: 1 / value).get(PATIENCE) == 0
        assert pool.apply(abs, [-1]) == 1
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_waiting_for_a_terminated_pool_raises():
    with shmring.Pool(1) as pool:
        done, unfinished = pool.apply_async(abs, [-1]), pool.apply_async(time.sleep, [PATIENCE])
        results = pool.imap(abs, itertools.count())
        done.wait()
        waiters = [
            threading.Thread(target=pytest.raises, args=(shmring.WorkerDied, unfinished.get)) for _ in "abc"
        ]
        for waiter in waiters:
            waiter.start()
    for waiter in waiters:
        waiter.join(PATIENCE)
    assert done.get() == 1 and not unfinished.ready() and not any(waiter.is_alive() for waiter in waiters)
    pytest.raises(shmring.WorkerDied, next, results).match("terminated")


@pytest.mark.parametrize("end", ["terminate_workers", "kill_workers"])
def test_ending_an_executors_workers(end):
    with shmring.ProcessPoolExecutor(1) as executor:
        running, waiting = executor.submit(time.sleep, PATIENCE), executor.submit(int)
        wait_until(running.running)
        getattr(executor, end)()
        pytest.raises(BrokenProcessPool, running.result, PATIENCE)
        pytest.raises(CancelledError, waiting.result)


def test_a_forked_child_takes_no_result_of_its_parent():
    with shmring.Pool(1) as pool:
        result = pool.apply_async(time.sleep, [0.1])
        run_to_end(lambda: (result.wait(), pytest.raises(ValueError, pool.apply, int), pool.terminate()))
        assert result.get(PATIENCE) is None


@pytest.mark.parametrize("ending", ["with", "collected"])
def test_nothing_is_left(make, ending):
    def census():
        gc.collect()
        return child_pids(), descriptors(), threading.active_count()

    before, pool = census(), make()
    kept = pool.start(np.ones, 100_000)()
    if ending == "with":
        pool.__exit__(None, None, None)
    else:
        with pytest.warns(ResourceWarning) if isinstance(pool, shmring.Pool) else nullcontext():
            del pool
            gc.collect()
    wait_until(lambda: all(map(operator.le, census(), before)))
    assert kept.sum() == 100_000


PROGRAM = """
    import multiprocessing, os, time, shmring
    def work(_):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(60)
    multiprocessing.set_start_method("fork")
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "use",
    [
        "shmring.Pool(2).map(work, range(9))",
        "with shmring.Pool(2) as pool: list(pool.imap(work, range(9)))",
        "list(shmring.ProcessPoolExecutor(2).map(work, range(9)))",
        "with shmring.ProcessPoolExecutor(2) as pool: list(pool.map(work, range(9)))",
        "with shmring.ProcessPoolExecutor(2) as pool: [pool.submit(work, 0) for _ in range(9)]",
    ],
)
def test_ctrl_c_gives_one_traceback_and_no_worker_outlives_its_parent(use, number):
    command = python_command(f"{PROGRAM}    {use}")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
    ) as parent:
        try:
            workers = [int(parent.stdout.readline()) for _ in range(2)]
            time.sleep(0.05)
            (os.killpg if number == signal.SIGINT else os.kill)(parent.pid, number)
            errors = parent.communicate(timeout=PATIENCE)[1]
        finally:
            parent.kill()
    assert errors.count(b"Traceback") == (number == signal.SIGINT), errors
    wait_until(lambda: all(process_state(pid) in (None, "Z") for pid in workers))


def test_interrupted_waits_lose_no_result():
    assert run_script("""
        import signal, shmring
        class Interrupt(BaseException): pass
        def interrupt(*_):
            global armed
            if armed:
                armed = False
                raise Interrupt
        armed = False
        signal.signal(signal.SIGALRM, interrupt)
        with shmring.get_context("fork").Pool(2) as pool:
            results, total = [pool.apply_async(abs, [number]) for number in range(30_000)], 0
            signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
            for result in results:
                while True:
                    try:
                        armed = True
                        value = result.get(20)
                        armed = False
                        break
                    except Interrupt:
                        pass
                total += value
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(total)
    """) == str(sum(range(30_000)))


class Interrupting:
    """A signal arrives while it is first pickled, or first unpickled, in the parent."""

    def __init__(self, when):
        self.when, self.array = when, np.ones(5000)

    def interrupt(self, now):
        if now == self.when and jobs.state.get("armed") == os.getpid() and jobs.state.pop("armed"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.05)

    def __getstate__(self):
        self.interrupt("pickled")
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        self.array *= 2
        self.interrupt("unpickled")


@pytest.fixture
def on_signal():
    previous = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, lambda *_: handler())
    signal.signal(signal.SIGUSR1, previous)


def copy_late(value):
    time.sleep(0.05)
    return value


@pytest.mark.parametrize("when", ["pickled", "unpickled"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_handlers_error_goes_to_the_caller_and_not_to_a_task(when, error, on_signal):
    on_signal(partial(jobs.throw, error))
    with shmring.Pool(1) as pool:
        started, release = shmring.Queue(), shmring.Queue()
        pool.apply_async(jobs.block, [started, release])
        pool.apply_async(len, [bytes(40 << 20)])  # so that the next must wait in the backlog
        result = pool.apply_async(copy_late, [Interrupting(when)])
        jobs.state["armed"] = os.getpid()
        pytest.raises(error, lambda: (release.put(None), result.get(PATIENCE), time.sleep(1)))
        assert (result.get(PATIENCE).array == 4).all()


def test_a_handler_may_use_and_join_the_pool_that_its_thread_waits_for(make, on_signal):
    pool, seen = make(), []
    end = getattr(pool, "shutdown", lambda: (pool.close(), pool.join()))
    on_signal(lambda: (seen.append(pool.start(abs, -1)()), end()))
    result = pool.start(copy_late, 2)
    threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    assert result() == 2
    wait_until(lambda: seen == [1])


def test_an_interrupted_join_can_be_repeated(on_signal):
    on_signal(partial(jobs.throw, KeyboardInterrupt))
    pool = shmring.Pool(1)
    result = pool.apply_async(time.sleep, [0.3])
    pool.close()
    threading.Timer(0.01, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    pytest.raises(KeyboardInterrupt, pool.join)
    pool.join()
    assert result.ready()


def test_a_submit_that_races_with_shutdown_is_refused_or_run():
    def submit_until_refused(executor, accepted):
        with suppress(RuntimeError):
            while True:
                accepted.append(executor.submit(abs, -1))

    for turn in range(20):
        executor, accepted = shmring.ProcessPoolExecutor(1), []
        thread = threading.Thread(target=submit_until_refused, args=(executor, accepted))
        thread.start()
        time.sleep(turn * 2e-4)
        executor.shutdown()
        thread.join(PATIENCE)
        assert all(future.result(0) == 1 for future in accepted)


def test_a_timeout_and_a_death_are_not_hidden_by_other_traffic():
    with shmring.Pool(3) as pool:

        def again(_):
            with suppress(ValueError):
                pool.apply_async(int, callback=again)

        for _ in range(50):
            again(None)
        pytest.raises(multiprocessing.TimeoutError, pool.apply_async(time.sleep, [PATIENCE]).get, 0.05)
        pytest.raises(shmring.WorkerDied, pool.apply_async(fork_and_die).get, PATIENCE / 2)


def fail_once(flag):
    if flag.exists():
        flag.unlink()
        raise KeyError


def test_a_replacement_that_fails_to_start_is_tried_again(tmp_path, monkeypatch):
    def refuse_once():
        monkeypatch.undo()
        raise BlockingIOError

    with shmring.Pool(1, fail_once, [tmp_path / "flag"], maxtasksperchild=2) as pool:
        pool.apply((tmp_path / "flag").touch)
        monkeypatch.setattr(os, "fork", refuse_once)
        assert pool.map_async(abs, range(5), 1).get(PATIENCE) == list(range(5))
    assert not (tmp_path / "flag").exists()


def test_ctrl_c_interrupts_a_task_and_spares_an_idle_worker(make):
    with make(1) as pool:
        worker = pool.start(os.getpid)()
        pytest.raises(KeyboardInterrupt, pool.start(signal.raise_signal, signal.SIGINT))
        os.kill(worker, signal.SIGINT)
        time.sleep(0.05)
        assert pool.start(os.getpid)() == worker


def test_what_idle_workers_have_printed_is_not_lost():
    script = """
        import shmring
        with shmring.get_context("fork").Pool(2) as pool:
            pool.map(print, "abc")
    """
    assert sorted(run_script(script).split()) == ["a", "b", "c"]


def test_under_1000_kills_every_task_ends_exactly_once():
    runs = jobs.state["runs"] = memoryview(mmap.mmap(-1, 10_000_000))
    draw, futures, kills = random.Random(0), [], 0
    endings = []
    with shmring.ProcessPoolExecutor(4) as executor:
        while kills < 1000:
            for _ in range(8):
                futures.append(executor.submit(jobs.count_run, len(futures)))
                futures[-1].add_done_callback(endings.append)
            draw.choice(futures[-8:]).cancel()
            if len(futures) > 40:
                with suppress(CancelledError):
                    futures[-40].exception(PATIENCE)
            time.sleep(draw.uniform(0, 0.002))
            with suppress(IndexError, ProcessLookupError):
                pid = draw.choice(list(executor._processes))
                if process_state(pid) not in (None, "Z"):
                    os.kill(pid, signal.SIGKILL)
                    kills += 1
                    wait_until(lambda pid=pid: process_state(pid) in (None, "Z"))
    died = 0
    for number, future in enumerate(futures):
        if future.cancelled():
            assert runs[number] == 0
        elif future.exception(0):
            assert isinstance(future.exception(), shmring.WorkerDied) and runs[number] <= 1
            died += 1
        else:
            assert runs[number] == 1 and (future.result() == number).all()
    assert 0 < died <= kills and len(endings) == len(set(endings)) == len(futures)
