"""Seeded programs give the same results and errors on our classes and on the standard ones."""

import concurrent.futures as futures
import inspect
import multiprocessing
import multiprocessing.pool
import random
import sys
import time

import numpy as np
import pytest
from jobs import act, act_on, get_name, set_name
from support import PATIENCE

import shmring

KINDS = ["plain"] * 12 + ["array", "slow", "raise", "unpicklable", "unpicklable error"]


def outcome(call, *arguments, **keywords):
    try:
        return plain(call(*arguments, **keywords))
    except Exception as error:
        return plain(error)


def plain(value):
    if isinstance(value, BaseException):
        has_trace = "jobs.py" in str(value.__cause__)
        return type(value).__name__, (value.args, has_trace) if type(value) is KeyError else None
    if isinstance(value, list):
        return list(map(plain, value))
    return (value.tolist(), value.flags.writeable) if isinstance(value, np.ndarray) else value


def drain(iterator):
    """It goes on after an error, as an imap does."""
    seen = []
    while (item := outcome(next, iterator)) != ("StopIteration", None):
        seen.append(item)
    return seen


class Sized:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __iter__(self):
        return iter(self.items)


def failing(items):
    yield from items
    raise KeyError("input")


def random_items(draw):
    """At most one fails, since which of several errors a map raises is a race."""
    items = [(draw.choice(KINDS[:14]), draw.randrange(20)) for _ in range(draw.choice([0, 1, 2, 7, 30]))]
    if items and draw.random() < 0.4:
        items[draw.randrange(len(items))] = draw.choice(
            [(kind, 1) for kind in KINDS[14:]] + [("plain", lambda: 0)]
        )
    return draw.choice([list, tuple, iter, Sized, failing, list, lambda _: 5])(items)


def pool_step(pool, draw):
    call, size = draw.randrange(7), draw.choice([1, 1, 2, 100])
    if call == 0:
        return pool.apply(act, [draw.choice(KINDS)], {"value": 3})
    if call == 1:
        return pool.map(act_on, random_items(draw), draw.choice([None, size]))
    if call == 2:
        return pool.starmap(act, random_items(draw), draw.choice([None, size]))
    if call == 3:
        return drain(pool.imap(act_on, random_items(draw), size))
    if call == 4:
        return sorted(map(repr, drain(pool.imap_unordered(act_on, random_items(draw)))))
    called = []
    callbacks = {"callback": called.append, "error_callback": lambda error: called.append([error])}
    if call == 5:
        result = pool.apply_async(act, (draw.choice(KINDS), 2), **callbacks)
    else:
        result = pool.starmap_async(act, random_items(draw), **callbacks)
    return outcome(result.get, PATIENCE), result.ready(), result.successful(), plain(called)


def executor_step(executor, draw):
    call = draw.randrange(3)
    if call == 0:
        return drain(
            executor.map(act_on, random_items(draw), chunksize=draw.choice([0, 1, 1, 3]), timeout=PATIENCE)
        )
    pending = [executor.submit(act, draw.choice(KINDS), value=value) for value in range(draw.randrange(6))]
    if call == 1:
        assert set(futures.as_completed(pending, PATIENCE)) == set(pending)
    elif draw.random() < 0.5:
        assert futures.wait(pending, PATIENCE).done == set(pending)
    called = []
    seen = [(outcome(each.result, PATIENCE), plain(each.exception()), each.cancel()) for each in pending]
    for each in pending:
        each.add_done_callback(called.append)
    return seen, called == pending, [(each.done(), each.running(), each.cancelled()) for each in pending]


@pytest.mark.parametrize(
    ("standard", "ours", "step", "get_worker_name"),
    [
        (multiprocessing.pool.Pool, shmring.Pool, pool_step, lambda pool: pool.apply(get_name)),
        (
            futures.ProcessPoolExecutor,
            shmring.ProcessPoolExecutor,
            executor_step,
            lambda executor: executor.submit(get_name).result(PATIENCE),
        ),
    ],
    ids=["Pool", "executor"],
)
def test_generated_programs(standard, ours, step, get_worker_name, context):
    where = {
        "context" if step is pool_step else "mp_context": context,
        "initializer": set_name,
        "initargs": ["x"],
    }
    with standard(2, **where) as theirs, ours(2, **where) as mine:
        assert isinstance(mine, standard) and get_worker_name(mine) == "x"
        for seed in range(400 if context.get_start_method() == "fork" else 60):
            assert outcome(step, mine, random.Random(seed)) == outcome(step, theirs, random.Random(seed)), (
                seed
            )


def message_of(call):
    with pytest.raises(Exception) as caught:
        call()
    return caught.type, str(caught.value).partition("<")[0]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda make: make(0),
        lambda make: make(1, initializer=3),
        lambda make: make(1, maxtasksperchild=0),
        lambda make: make(1, maxtasksperchild=1.5),
        lambda make: with_pool(make, lambda pool: pool.join()),
        lambda make: with_pool(make, lambda pool: (pool.close(), pool.apply(int))),
        lambda make: with_pool(make, lambda pool: (pool.terminate(), pool.imap(int, []))),
        lambda make: with_pool(make, lambda pool: (pool.close(), pool.__enter__())),
        lambda make: with_pool(make, lambda pool: pool.imap(int, [], 0)),
        lambda make: with_pool(make, lambda pool: pool.apply(id, [pool])),
        lambda make: with_pool(make, lambda pool: pool.apply_async(time.sleep, [9]).successful()),
        lambda make: with_pool(make, lambda pool: pool.apply_async(time.sleep, [9]).get(0.01)),
        lambda make: with_pool(make, lambda pool: pool.imap(time.sleep, [9]).next(0.01)),
    ],
)
def test_a_misused_pool_raises_the_same(misuse):
    assert message_of(lambda: misuse(shmring.Pool)) == message_of(lambda: misuse(multiprocessing.Pool))


def with_pool(make, use):
    with make(1) as pool:
        use(pool)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda make: make(0),
        lambda make: make(1, initializer=3),
        lambda make: with_pool(make, lambda executor: (executor.shutdown(), executor.submit(int))),
        lambda make: with_pool(make, lambda executor: executor.submit(time.sleep, 0.2).result(0)),
        lambda make: with_pool(make, lambda executor: list(executor.map(time.sleep, [0.2], timeout=0.01))),
    ]
    + [
        lambda make: make(1, max_tasks_per_child=0),
        lambda make: make(1, max_tasks_per_child="1"),
        lambda make: make(1, multiprocessing.get_context("fork"), max_tasks_per_child=1),
    ]
    * (sys.version_info >= (3, 11)),
)
def test_a_misused_executor_raises_the_same(misuse):
    theirs, ours = futures.ProcessPoolExecutor, shmring.ProcessPoolExecutor
    assert message_of(lambda: misuse(ours)) == message_of(lambda: misuse(theirs))


@pytest.mark.parametrize(
    ("standard", "ours"),
    [(multiprocessing.pool.Pool, shmring.Pool), (futures.ProcessPoolExecutor, shmring.ProcessPoolExecutor)],
)
def test_every_public_method_is_ours_and_takes_the_same_arguments(standard, ours):
    for name, method in inspect.getmembers(standard, inspect.isfunction):
        if name == "__init__" or name[0].islower():
            theirs, mine = (inspect.signature(each).parameters for each in (method, vars(ours)[name]))
            assert all(
                (mine[key].kind, mine[key].default) == (it.kind, it.default) for key, it in theirs.items()
            )
