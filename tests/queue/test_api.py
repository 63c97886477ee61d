"""It is multiprocessing.Queue."""

import importlib.metadata
import multiprocessing
import pickle
import queue as standard
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support import MIB, PATIENCE, descriptors, run_script, run_to_end, running, wait_until

import shmring

items = st.integers() | st.sampled_from([100, 7000, 9000, 200_000]).map(bytes)


def outcome(call, *args):
    try:
        return call(*args)
    except Exception as error:
        return type(error)


class AgainstTheStandardQueue(RuleBasedStateMachine):
    @initialize(maxsize=st.integers(-1, 4))
    def make(self, maxsize):
        self.ours, self.model = shmring.JoinableQueue(maxsize), standard.Queue(maxsize)

    def both(self, method, *args):
        assert outcome(getattr(self.ours, method), *args) == outcome(getattr(self.model, method), *args)

    @rule(item=items, block=st.booleans())
    def put(self, item, block):
        self.both("put", item, block, 0)

    @rule(block=st.booleans())
    def get(self, block):
        self.both("get", block, 0)

    @rule()
    def task_done(self):
        self.both("task_done")

    @rule(batch=st.lists(items, max_size=5))
    def put_many(self, batch):
        maxsize = self.model.maxsize
        if 0 < maxsize < len(batch) + self.model.qsize():
            assert outcome(self.ours.put_many, batch, False) is (
                ValueError if len(batch) > maxsize else shmring.Full
            )
        else:
            self.ours.put_many(batch, False)
            for item in batch:
                self.model.put_nowait(item)

    @rule(most=st.integers(1, 5))
    def get_many(self, most):
        expected = [self.model.get_nowait() for _ in range(min(most, self.model.qsize()))]
        assert outcome(self.ours.get_many, most, False) == (expected or shmring.Empty)

    @invariant()
    def sizes_agree(self):
        for method in "qsize", "empty", "full":
            self.both(method)


TestAgainstTheStandardQueue = AgainstTheStandardQueue.TestCase


def closed(queue):
    queue.close()
    return queue


@pytest.mark.parametrize(
    "call",
    [
        lambda make: make("1"),
        lambda make: make(None),
        lambda make: make(1.5),
        lambda make: make(-3).full(),
        lambda make: make().get(timeout="1"),
        lambda make: make().get(timeout=-1),
        lambda make: make().get(False, 1000),
        lambda make: make().get(block=True, timeout=0.01),
        lambda make: make().put(obj=1, timeout="1"),
        lambda make: make().join_thread(),
        lambda make: make().cancel_join_thread(),
        lambda make: closed(make()).put(1),
        lambda make: closed(make()).get_nowait(),
        lambda make: closed(make()).qsize(),
        lambda make: closed(make()).join_thread(),
        lambda make: closed(make()).close(),
        lambda make: pickle.dumps(make()),
    ],
)
def test_misuse_has_the_same_outcome_as_in_multiprocessing(call):
    assert outcome(call, shmring.Queue) == outcome(call, multiprocessing.Queue)


@pytest.mark.parametrize("limit", [0, -1, float("nan")])
def test_a_bad_max_rowsize_is_refused(limit):
    with pytest.raises(ValueError, match="max_rowsize"):
        shmring.Queue(max_rowsize=limit)


def test_odd_use_raises_instead_of_crashing(queue):
    unopened = shmring.Queue.__new__(shmring.Queue)
    for call in unopened.get, unopened.qsize, unopened.stats, unopened.shutdown:
        assert outcome(call) is ValueError
    assert outcome(queue.__init__) is RuntimeError
    assert outcome(queue.get, True, float("nan")) is ValueError
    queue.put(np.ones(9000), timeout=float("inf"))
    assert outcome(lambda: bytes(type(queue.get(timeout=1e300).base)())) in (b"", TypeError)


def test_put_takes_a_snapshot(queue):
    message = [np.zeros(100_000), [1]]
    queue.put(message)
    message[0][:] = 7
    message[1].clear()
    array, inner = queue.get_nowait()
    assert not array.any() and inner == [1]


def produce(queue, producer, count):
    for number in range(count):
        queue.put((producer, number, np.full(number % 50 * 100, number + producer)), timeout=PATIENCE)


def consume(queue, results):
    seen = []
    for producer, number, array in queue:
        assert array.sum() == number % 50 * 100 * (number + producer)
        seen.append((producer, number))
    results.put(seen)


def check_each_message_came_once_and_in_order(results, producers, consumers, count):
    reports = [results.get(timeout=PATIENCE) for _ in range(consumers)]
    for seen in reports:
        assert sorted(seen, key=lambda entry: entry[0]) == sorted(seen)
    expected = [(producer, number) for producer in range(producers) for number in range(count)]
    assert sorted(entry for seen in reports for entry in seen) == expected


@pytest.mark.parametrize("maxsize", [0, 3])
def test_many_processes_get_each_message_once_and_in_order(context, maxsize, queue):
    work = shmring.Queue(maxsize)
    with running(consume, work, queue, context=context), running(consume, work, queue, context=context):
        with ExitStack() as producers:
            for producer in range(3):
                producers.enter_context(running(produce, work, producer, 3000, context=context))
        work.shutdown()
    check_each_message_came_once_and_in_order(queue, 3, 2, 3000)


def test_many_threads_get_each_message_once_and_in_order(queue):
    work = shmring.Queue(5)
    with ThreadPoolExecutor(8) as threads:
        for _ in range(4):
            threads.submit(consume, work, queue)
        for producer in [threads.submit(produce, work, producer, 2000) for producer in range(4)]:
            producer.result(PATIENCE)
        work.shutdown()
    check_each_message_came_once_and_in_order(queue, 4, 4, 2000)


def test_messages_outlive_their_sender_and_never_block_it(context, queue):
    run_to_end(produce, queue, 0, 5000, context=context)
    assert [message[1] for message in queue.get_many(9999)] == list(range(5000))


def remember(queue):
    global pool_queue
    pool_queue = queue


def put_in_pool_queue(number):
    pool_queue.put(number)


def test_a_queue_travels_in_pool_initargs(context, queue):
    with context.Pool(2, remember, (queue,)) as pool:
        pool.map_async(put_in_pool_queue, range(10)).get(PATIENCE)
    assert sorted(queue.get_many(99)) == list(range(10))


def finish_tasks(queue, results):
    for task in queue:
        results.put(task)
        queue.task_done()


def test_join_waits_for_every_task_even_after_close(context, queue):
    tasks = shmring.JoinableQueue()
    tasks.put_many(range(100))
    tasks.shutdown()
    with running(finish_tasks, tasks, queue, context=context):
        tasks.close()
        tasks.join()
        assert queue.qsize() == 100 and tasks.empty()


def test_a_blocked_call_lets_other_threads_run_and_ends_at_close():
    before = descriptors()
    queue = shmring.Queue()
    with ThreadPoolExecutor(1) as thread:
        blocked = thread.submit(queue.get)
        wait_until(lambda: queue.stats()["get_waits"])
        queue.close()
        assert isinstance(blocked.exception(PATIENCE), ValueError)
    assert descriptors() <= before


def test_an_oversize_row_keeps_its_place_warns_once_and_leaves_no_memory():
    queue = shmring.Queue(max_rowsize=1)
    with pytest.warns(shmring.RowSizeWarning, match=r"8.0\d* MB.*max_rowsize=1 MB") as caught:
        for size in 10, MIB, 20, MIB, 30:
            queue.put(np.arange(size))
    assert [warning.filename for warning in caught] == [__file__]
    kept = queue.get_many(5)
    assert [array[-1] + 1 for array in kept] == [10, MIB, 20, MIB, 30]
    assert queue.stats()["oversize"] == 2 and queue.stats()["committed_bytes"] < MIB


def expect_row_size_warning(queue):
    with pytest.warns(shmring.RowSizeWarning):
        queue.put(bytes(MIB))


def test_each_process_gets_its_own_warning(context):
    queue = shmring.Queue(max_rowsize=0.5)
    expect_row_size_warning(queue)
    run_to_end(expect_row_size_warning, queue, context=context)


def test_a_warning_turned_error_sends_nothing():
    queue = shmring.Queue(max_rowsize=0.5)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert outcome(queue.put, bytes(MIB)) is shmring.RowSizeWarning
    assert queue.empty()


def test_importing_loads_nothing_heavy():
    code = "import sys, shmring; print({'asyncio', 'multiprocessing', 'torch'} & set(sys.modules))"
    assert run_script(code) == "set()"


def test_a_queue_describes_itself(name, context):
    named, plain = shmring.JoinableQueue(3, name=name, ctx=context), shmring.Queue(-1)
    named.put(None)
    attached = shmring.Queue.attach(name)
    assert [(queue.name, queue.maxsize) for queue in (attached, plain)] == [(name, 3), (None, 0)]
    assert repr(named).startswith(f"<JoinableQueue name={name!r} maxsize=3 qsize=1 at 0x")
    plain.close()
    assert (plain.closed, named.closed) == (True, False) and repr(plain).startswith("<Queue maxsize=0 closed")


def test_a_subclass_may_keep_attributes_of_the_same_names():
    class Labelled(shmring.Queue):
        def __init__(self):
            self.name, self.maxsize, self.closed = "mine", "any", "no"
            super().__init__(1)

    queue = Labelled()
    queue.put(1)
    assert (queue.name, queue.maxsize, queue.closed, queue.full()) == ("mine", "any", "no", True)


def test_the_version_is_the_distributions():
    assert shmring.__version__ == importlib.metadata.version("shmring")


def test_the_import_is_refused_without_the_gil():
    code = """
        import sys
        sys._is_gil_enabled = lambda: False
        try:
            import shmring
        except ImportError as error:
            print(error)
    """
    assert run_script(code) == "shmring needs the GIL: run without PYTHON_GIL=0 and -X gil=0"
