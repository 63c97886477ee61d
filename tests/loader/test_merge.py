import itertools
import os
import signal
from functools import partial

import pytest
from sample_datasets import child_pids
from support import run_script, wait_until

from shmring import WorkerDied, multiprocess_reader

both_modes = pytest.mark.parametrize("use_pipe", [True, False])


def test_readers_take_turns_and_none_is_a_sample():
    reader = multiprocess_reader([lambda: "abc", list, lambda: [None], lambda: [1, 2]])
    assert list(reader()) == list(reader()) == ["a", None, 1, "b", 2, "c"]


def test_in_order_of_arrival_a_stalled_reader_holds_nobody_up(queue):
    samples = multiprocess_reader([lambda: queue, partial(range, 5000)], use_pipe=False, queue_size=7)()
    assert list(itertools.islice(samples, 5000)) == list(range(5000))
    queue.put("late")
    queue.shutdown()
    assert list(samples) == ["late"]


@both_modes
def test_readers_wait_at_queue_size_and_end_with_the_generator(queue, use_pipe):
    def endless():
        while True:
            queue.put(None)
            yield 0

    before = child_pids()
    samples = multiprocess_reader([endless, endless], use_pipe, queue_size=10)()
    next(samples)
    wait_until(lambda: queue.qsize() == 1 + 10 + 2)  # delivered, waiting, and one in each reader's hand
    samples.close()
    assert queue.qsize() == 13 and child_pids() <= before


@both_modes
@pytest.mark.parametrize(
    ("fail", "error", "message"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division"),
        (lambda: (at for at in "x"), TypeError, "pickle"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), WorkerDied, "reader 1 .*SIGKILL"),
        (lambda: os._exit(0), WorkerDied, "reader 1 .*code 0"),
    ],
)
def test_a_reader_that_fails_raises_in_the_consumer(use_pipe, fail, error, message):
    reader = multiprocess_reader([partial(range, 9), lambda: (fail() for _ in "x")], use_pipe)
    pytest.raises(error, list, reader()).match(message)


@pytest.mark.parametrize("arguments", [([],), ([[1]],), ([list], True, 0)])
def test_bad_arguments_are_refused(arguments):
    pytest.raises((TypeError, ValueError), multiprocess_reader, *arguments)


def test_every_start_method_works(context):
    code = f"""
        import functools, multiprocessing, shmring
        multiprocessing.set_start_method({context.get_start_method()!r})
        print(*shmring.multiprocess_reader([functools.partial(range, 2)] * 2)())
    """
    assert run_script(code) == "0 0 1 1"


def test_closures_are_forked_where_the_default_is_a_fork_server():
    code = """
        import multiprocessing, pytest, shmring
        multiprocessing.set_start_method("forkserver")
        readers = [list, (lambda size: lambda: range(size))(2)]
        print(*shmring.multiprocess_reader(readers)())
        explicit = shmring.multiprocess_reader(readers, multiprocessing_context="forkserver")
        pytest.raises(Exception, list, explicit()).match("pickle|local object")
    """
    assert run_script(code) == "0 1"
