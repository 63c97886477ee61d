"""Channels inside messages."""

import copy
import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, descriptors, run_to_end, running, wait_until

import shmring


def lender_has_ended():
    return all(thread.name != "queue lender" for thread in threading.enumerate())


def reply_to(address, number):
    (address.send if hasattr(address, "send") else address.put)(np.full(5000, number))


def serve(requests):
    for address, number in requests:
        reply_to(address, number)


def new_address(kind):
    if kind == "Pipe":
        reader, writer = shmring.Pipe(duplex=False)
        return writer, reader.recv
    queue = getattr(shmring, kind)()
    return queue, queue.get


KINDS = ["Queue", "JoinableQueue", "SimpleQueue", "Pipe"]


def test_a_reply_address_travels_with_its_request_and_leaves_nothing(context):
    requests = shmring.Queue()
    with running(serve, requests, context=context):
        wait_until(lender_has_ended)
        before = descriptors()
        for number, kind in enumerate(KINDS * 3):
            address, receive = new_address(kind)
            requests.put((address, number))
            assert receive()[-1] == number
        del address, receive
        wait_until(lambda: lender_has_ended() and descriptors() <= before)
        requests.shutdown()


def test_a_channel_can_be_an_argument_of_a_standard_pools_task(context):
    with ProcessPoolExecutor(1, context) as executor:
        for number, kind in enumerate(KINDS):
            address, receive = new_address(kind)
            executor.submit(reply_to, address, number).result(PATIENCE)
            assert receive()[-1] == number
    wait_until(lender_has_ended)


def test_an_end_on_its_way_keeps_its_pipe_open(queue):
    ours, theirs = shmring.Pipe()
    queue.put([theirs, theirs])
    theirs.close()
    ours.send("waiting")
    assert not ours.poll(0.01)

    def receive():
        first, second = queue.get()
        assert first is second
        first.send(first.recv().upper())

    run_to_end(receive)
    assert ours.recv() == "WAITING"
    pytest.raises(EOFError, ours.recv)


def test_a_child_does_not_keep_its_parents_loans_open(queue):
    ours, theirs = shmring.Pipe()
    queue.put(theirs)
    theirs.close()
    with running(time.sleep, PATIENCE, exitcode=-signal.SIGKILL) as child:
        queue.get().close()
        assert ours.poll(PATIENCE / 2)
        child.kill()


def test_many_messages_with_one_address_cost_no_descriptors(queue):
    replies = shmring.Queue()
    queue.put(replies)
    before = descriptors()
    queue.put_many([replies] * 200)
    assert descriptors() <= before
    for number in range(201):
        queue.get().put(number)
    assert replies.get_many(300) == list(range(201))


@pytest.mark.parametrize("kind", KINDS)
def test_the_error_says_that_the_sender_has_gone(queue, kind):
    run_to_end(lambda: queue.put_many([new_address(kind)[0], "next"]))
    pytest.raises(ConnectionError, queue.get).match("while its sender lives")
    assert queue.get() == "next"


class Fatal:
    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def kill_the_receiver(carriers):
    run_to_end(carriers[0].get, exitcode=-signal.SIGKILL)


@pytest.mark.parametrize(
    "lose",
    [
        lambda carriers: carriers[0].shutdown(immediate=True),
        lambda carriers: carriers[0].put("newer"),
        kill_the_receiver,
        list.clear,
        lambda carriers: carriers[0].close(),
    ],
)
def test_a_message_that_is_never_received_lets_go_of_its_channel(lose):
    carriers = [shmring.Queue(1, overflow="drop_oldest")]
    ours, theirs = shmring.Pipe()
    carriers[0].put([Fatal(), theirs])
    theirs.close()
    lose(carriers)
    assert ours.poll(PATIENCE)
    pytest.raises(EOFError, ours.recv)


@pytest.mark.parametrize("sender_closes", [False, True])
def test_a_reply_address_ends_with_the_worker_that_never_read_it(sender_closes):
    (ours, theirs), (answers, reply) = shmring.Pipe(), shmring.Pipe()
    with running(
        lambda: (reply.close(), ours.close(), time.sleep(PATIENCE)), exitcode=-signal.SIGKILL
    ) as worker:
        theirs.close()
        ours.send(reply)
        reply.close()
        if sender_closes:
            ours.close()
        worker.kill()
    assert answers.poll(PATIENCE)
    pytest.raises(EOFError, answers.recv)


def test_dropped_addresses_do_not_pile_up():
    queue, before = shmring.Queue(1, overflow="drop_oldest"), descriptors()
    for _ in range(300):
        queue.put(shmring.Pipe()[0])
    assert descriptors() < before + 100


def test_a_loan_outlasts_the_senders_close_and_a_slow_receiver():
    carrier, replies = shmring.Queue(), shmring.Queue()

    class Slow:
        def __reduce__(self):
            return time.sleep, (1.3,)

    def receive():
        time.sleep(1.3)
        carrier.get()[1].put(os.getppid())

    with running(receive):
        carrier.put([Slow(), replies])
        carrier.close()
        assert replies.get(timeout=PATIENCE) == os.getpid()


def test_a_put_that_fails_lends_nothing(queue):
    ours, theirs = shmring.Pipe()
    pytest.raises((pickle.PicklingError, AttributeError), queue.put, [theirs, lambda: None])
    theirs.close()
    assert ours.poll()


def test_a_closed_channel_and_a_plain_pickle_are_refused(queue):
    other, (end, _) = shmring.Queue(), shmring.Pipe()
    pytest.raises(RuntimeError, copy.deepcopy, other)
    other.close()
    end.close()
    pytest.raises(ValueError, queue.put, other)
    pytest.raises(OSError, queue.put, end)


def test_a_real_connection_travels_too():
    (ours, theirs), (real, other) = shmring.Pipe(), multiprocessing.Pipe()
    ours.send(other)
    theirs.recv().send(1)
    assert real.recv() == 1
