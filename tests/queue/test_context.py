"""Libraries that take a multiprocessing context, on ours."""

import itertools
import multiprocessing.pool
import os
import pickle
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import numpy as np
import pytest
from support import MIB, PATIENCE, START_METHODS

import shmring


@pytest.fixture(params=START_METHODS)
def ours(request):
    return shmring.get_context(request.param)


def test_it_is_a_real_context_with_our_channels(ours):
    real = multiprocessing.get_context(ours.get_start_method())
    assert isinstance(ours, type(real)) and ours.Process is real.Process
    assert ours.get_context() is ours and ours.get_context("spawn") is shmring.get_context("spawn")
    assert type(pickle.loads(pickle.dumps(ours))) is type(ours)
    for kind in "Queue", "JoinableQueue", "SimpleQueue":
        assert type(getattr(ours, kind)()) is getattr(shmring, kind)
    assert ours.Queue(3).maxsize == 3 and type(ours.Pipe(False)[0]) is type(shmring.Pipe()[0])
    assert ours.Value("i", 4).value == 4 and not ours.Event().is_set()


def test_the_default_and_unknown_methods():
    assert shmring.get_context() is shmring.get_context(multiprocessing.get_start_method())
    pytest.raises(ValueError, shmring.get_context, "thread")


def test_the_standard_executor(ours):
    with ProcessPoolExecutor(2, ours) as executor:
        assert [each.sum() for each in executor.map(np.ones, range(0, MIB, 20_000))] == [
            *range(0, MIB, 20_000)
        ]
        pytest.raises(ValueError, executor.submit(int, "x").result, PATIENCE)
        pytest.raises(BrokenProcessPool, executor.submit(os._exit, 1).result, PATIENCE)


def test_the_standard_pool(ours):
    with multiprocessing.pool.Pool(2, maxtasksperchild=60, context=ours) as pool:
        assert [each.sum() for each in pool.imap(np.ones, range(0, MIB, 8000))] == [*range(0, MIB, 8000)]
        pytest.raises(ValueError, pool.apply, int, ["x"])
        pytest.raises(multiprocessing.pool.MaybeEncodingError, pool.apply, eval, ["lambda: 0"])
        pool.close()
        pool.join()


@pytest.mark.parametrize(
    ("function", "argument"), [(abs, 1), (np.ones, MIB), (np.sum, np.ones(MIB)), (time.sleep, 9)]
)
def test_a_busy_standard_pool_terminates(function, argument):
    for _ in range(3):
        with multiprocessing.pool.Pool(2, context=shmring.get_context("fork")) as pool:
            pool.imap(function, itertools.repeat(argument))
            time.sleep(0.05)
            workers = list(pool._pool)
        assert not any(worker.is_alive() for worker in workers)


def test_torchs_loader(ours):
    torch = pytest.importorskip("torch")
    data = torch.arange(40_000.0).reshape(20, -1)
    loader = torch.utils.data.DataLoader(data, 4, num_workers=1, multiprocessing_context=ours)
    assert torch.equal(torch.cat(list(loader)), data)


def test_pebble():
    pebble = pytest.importorskip("pebble")
    with pebble.ProcessPool(2, context=shmring.get_context("fork")) as pool:
        assert pool.schedule(np.ones, [MIB]).result(PATIENCE).sum() == MIB
        pytest.raises(pebble.ProcessExpired, pool.schedule(os._exit, [1]).result, PATIENCE)
        assert list(pool.map(abs, range(-50, 0)).result()) == list(range(50, 0, -1))


def vector_environment(get_context, **options):
    gymnasium = pytest.importorskip("gymnasium")
    with mock.patch("multiprocessing.get_context", get_context):
        return gymnasium.make_vec("CartPole-v1", 3, "async", vector_kwargs=options)


def play(environment):
    steps = [environment.reset(seed=0)[0]]
    steps += [environment.step(np.full(3, step % 3 % 2))[:4] for step in range(100)]
    environment.close()
    return steps


@pytest.mark.parametrize("options", [{}, {"shared_memory": False}, {"context": "spawn"}], ids=str)
def test_gymnasium_plays_the_same_games(options):
    environment = vector_environment(shmring.get_context, **options)
    assert type(environment.parent_pipes[0]) is type(shmring.Pipe()[0])
    np.testing.assert_equal(play(environment), play(vector_environment(multiprocessing.get_context)))


def test_gymnasium_raises_when_a_worker_is_killed():
    environment = vector_environment(shmring.get_context)
    environment.reset()
    os.kill(environment.processes[1].pid, signal.SIGKILL)
    pytest.raises((EOFError, BrokenPipeError), environment.step, np.zeros(3, int))
    for process in environment.processes:
        process.kill()
    environment.closed = True
