import array
import multiprocessing
import multiprocessing.connection
import os
import pickle
import random
import signal
import threading
import time

import numpy as np
import pytest
from support import (
    MIB,
    PATIENCE,
    context_switches,
    descriptors,
    is_readable,
    run_script,
    run_to_end,
    running,
    wait_until,
    wait_until_asleep,
)

import shmring


def random_call(draw):
    data = draw.randbytes(draw.choice([0, 1, 8, 300, 9000]))
    buffer = draw.choice([data, bytearray(data), array.array("i", [1, 2, 3]), pickle.dumps([len(data)]), "x"])
    numbers = [draw.choice([-1, 0, 0, 0, 4, 8, 10**6]) for _ in range(draw.randrange(3))]
    room = draw.choice([0, 16, 20_000])

    def into(end):
        target = bytearray(room)
        return end.recv_bytes_into(target, *numbers[:1]), target

    receive = draw.choice([lambda end: end.recv(), lambda end: end.recv_bytes(*numbers[:1]), into])
    calls = [
        lambda end: end.send({"data": data, "numbers": numbers}),
        lambda end: end.send(lambda: None),
        lambda end: end.send_bytes(buffer, *numbers),
        lambda end: end.send_bytes(buffer),
        lambda end: end.poll() and receive(end),
        lambda end: end.poll() and receive(end),
        lambda end: (end.readable, end.writable, end.closed, end.poll(-1), is_readable(end)),
        lambda end: end.readable or receive(end),
    ]
    return (lambda end: end.close()) if draw.random() < 0.03 else draw.choice(calls)


def outcome(call, end):
    try:
        return call(end)
    except ConnectionResetError:  # a socket says this once, if its peer closed with something unread
        return outcome(call, end)
    except Exception as error:
        return type(error), error.args if isinstance(error, OSError | multiprocessing.BufferTooShort) else ()


@pytest.mark.parametrize("duplex", [True, False])
def test_generated_programs_behave_as_on_a_real_pipe(duplex):
    for seed in range(400):
        draw, theirs, ours = random.Random(seed), multiprocessing.Pipe(duplex), shmring.Pipe(duplex)
        for step in range(16):  # a real pipe holds this much
            side, call = draw.randrange(2), random_call(draw)
            assert outcome(call, ours[side]) == outcome(call, theirs[side]), (seed, step)


def test_an_end_is_a_connection_and_a_context_manager():
    first, second = shmring.Pipe()
    with first as entered:
        assert entered is first and isinstance(first, multiprocessing.connection.Connection)
    assert first.closed and not second.closed
    pytest.raises(RuntimeError, pickle.dumps, second)


@pytest.mark.parametrize("buffer", [np.arange(6, dtype="u1").reshape(2, 3), memoryview(b"a1b2c3")[::2]])
def test_any_buffer_is_sent_as_its_bytes(buffer):
    first, second = shmring.Pipe()
    first.send_bytes(buffer, 1)
    assert second.recv_bytes() == bytes(buffer)[1:]


def test_a_buffer_that_cannot_be_written_loses_no_message():
    first, second = shmring.Pipe()
    first.send_bytes(b"abcd")
    pytest.raises(TypeError, second.recv_bytes_into, b"12345678")
    target = np.zeros((2, 2), np.uint16)
    assert second.recv_bytes_into(target, 3) == 4 and target.tobytes() == b"\0\0\0abcd\0"


def echo(end, other):
    other.close()
    with pytest.raises(EOFError):
        while True:
            end.send(end.recv())


def test_kept_arrays_never_change_in_either_direction(context):
    ours, theirs = shmring.Pipe()
    with running(echo, theirs, ours, context=context), ours:
        theirs.close()
        kept = []
        for number in range(60):
            ours.send(np.full(100 + number * 3000, number))
            kept.append(ours.recv())
    assert [(each.min(), each.max(), each.flags.writeable) for each in kept] == [
        (n, n, True) for n in range(60)
    ]


def send_and_die(end):
    end.send("first")
    end.send(np.ones(MIB))
    os.kill(os.getpid(), signal.SIGKILL)


def test_what_a_killed_peer_sent_comes_before_the_end_of_file(context):
    ours, theirs = shmring.Pipe()
    with running(send_and_die, theirs, context=context, exitcode=-signal.SIGKILL):
        theirs.close()
    pytest.raises(BrokenPipeError, ours.send, None)
    assert ours.recv() == "first" and ours.recv().sum() == MIB and ours.poll() and is_readable(ours)
    pytest.raises(EOFError, ours.recv)
    pytest.raises(EOFError, ours.recv_bytes)


def test_only_the_last_holder_ends_a_pipe():
    ours, theirs = shmring.Pipe()
    with running(time.sleep, PATIENCE, exitcode=-signal.SIGKILL) as holder:
        theirs.close()
        ours.send(1)
        assert not ours.poll(0.01)
        holder.kill()
        pytest.raises(EOFError, ours.recv)


def test_a_send_right_after_the_close_fails():
    for _ in range(300):
        ours, theirs = shmring.Pipe()
        ours.send(1)
        theirs.close()
        pytest.raises(BrokenPipeError, ours.send, 2)


def flood(end):
    while True:
        end.send(bytes(1000))


@pytest.mark.parametrize(("call", "error"), [(flood, BrokenPipeError), (lambda end: end.recv(), EOFError)])
def test_a_blocked_call_sleeps_until_its_peer_is_killed(call, error):
    ours, theirs = shmring.Pipe()
    with running(time.sleep, PATIENCE, exitcode=-signal.SIGKILL) as peer:
        theirs.close()
        with running(pytest.raises, error, call, ours) as caller:
            wait_until_asleep(caller.pid)
            before = context_switches(caller.pid)
            time.sleep(0.3)
            assert context_switches(caller.pid) - before < 5
            peer.kill()


@pytest.mark.parametrize("call", [flood, lambda end: end.recv(), lambda end: end.poll(None)])
def test_a_blocked_call_answers_ctrl_c(call):
    ours, _theirs = shmring.Pipe()
    with running(pytest.raises, KeyboardInterrupt, call, ours) as caller:
        wait_until_asleep(caller.pid)
        os.kill(caller.pid, signal.SIGINT)


def test_closing_ends_a_call_in_another_thread():
    ours, theirs = shmring.Pipe()
    threading.Timer(0.02, ours.close).start()
    with pytest.raises(OSError, match="handle is closed"):
        ours.recv()
    pytest.raises(EOFError, theirs.recv)


@pytest.mark.parametrize("size", [10, 100_000, 20 * MIB])
def test_a_fast_sender_is_held_back_but_any_message_fits(size):
    reader, writer = shmring.Pipe(duplex=False)
    sent = multiprocessing.RawValue("q", 0)
    count = 3 + 3 * MIB // max(size, 32)

    def send_all():
        for number in range(count):
            writer.send((number, bytes(size)))
            sent.value += 1

    with running(send_all) as sender:
        writer.close()
        wait_until(lambda: sent.value)
        wait_until_asleep(sender.pid)
        assert (sent.value - 1) * size < MIB and sent.value < count
        assert all(reader.recv() == (number, bytes(size)) for number in range(count))
    pytest.raises(EOFError, reader.recv)


def test_a_sentinel_passes_a_full_pipe():
    reader, writer = shmring.Pipe(duplex=False)
    writer.send(bytes(2 * MIB))
    run_to_end(writer.send, None)
    assert [reader.recv(), reader.recv()] == [bytes(2 * MIB), None]


def test_both_directions_can_be_full_at_once():
    ends, got = shmring.Pipe(), [[], []]

    def send(side):
        for number in range(300):
            ends[side].send(np.full(30_000, number + 1000 * side))

    def receive(side):
        time.sleep(0.05)
        got[side] = [int(ends[side].recv().mean()) for _ in range(300)]

    threads = [
        threading.Thread(target=job, args=[side], daemon=True) for job in (send, receive) for side in (0, 1)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert got == [list(range(1000, 1300)), list(range(300))]


@pytest.mark.parametrize("closes_their_ends", [True, False])
def test_a_parent_of_200_workers_fits_in_1024_descriptors(closes_their_ends):
    assert run_script(f"""
        import multiprocessing, resource, shmring
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        pipes, context = [shmring.Pipe() for _ in range(200)], multiprocessing.get_context("fork")
        for ours, theirs in pipes:
            context.Process(target=lambda end: end.send(end.recv() + 1), args=[theirs], daemon=True).start()
            if {closes_their_ends}:
                theirs.close()
        for number, (ours, _) in enumerate(pipes):
            ours.send(number)
        print(sum(ours.recv() for ours, _ in pipes))
    """) == str(sum(range(201)))


def test_dropped_ends_leave_nothing_even_with_a_kept_array():
    before = descriptors()
    first, second = shmring.Pipe()
    first.send(np.ones(10_000))
    kept = second.recv()
    del first
    pytest.raises(EOFError, second.recv)
    del second
    assert descriptors() <= before and kept.sum() == 10_000


def test_a_kept_array_does_not_keep_what_nobody_can_read():
    first, second = shmring.Pipe()
    file = os.dup(first._hold()[1][0])
    first.send(np.ones(10_000))
    kept = second.recv()
    first.send(np.ones(MIB))
    second.send(np.ones(MIB))
    first.close()
    second.close()
    assert os.fstat(file).st_blocks * 512 < MIB and kept.all()
    os.close(file)


def test_closing_one_copy_of_an_end_leaves_its_messages_to_the_other():
    first, second = shmring.Pipe()
    first.send("unread")
    first.close()
    run_to_end(second.close)
    assert second.recv() == "unread"


def test_a_child_does_not_inherit_an_end_that_is_being_closed():
    ours, theirs = shmring.Pipe()
    reader = threading.Thread(target=pytest.raises, args=(OSError, ours.recv))
    reader.start()
    time.sleep(0.15)
    ours.close()
    with running(time.sleep, PATIENCE, exitcode=-signal.SIGKILL) as child:
        assert theirs.poll(PATIENCE / 2)
        child.kill()
    reader.join(PATIENCE)


def double_all(requests, replies):
    for number in iter(requests.get, None):
        replies.put(np.full(5000, 2 * number))


def test_a_simple_queue_serves_several_workers(context):
    requests, replies = shmring.SimpleQueue(), shmring.SimpleQueue()
    assert requests.empty() and not is_readable(replies)
    with running(double_all, requests, replies, context=context), running(double_all, requests, replies):
        for number in [*range(100), None, None]:
            requests.put(number)
        assert (
            shmring.wait([replies], PATIENCE) == [replies] and not replies.empty() and is_readable(replies, 1)
        )
        assert sorted(replies.get()[0] for _ in range(100)) == list(range(0, 200, 2))
    requests.close()
    pytest.raises(OSError, requests.get)
    pytest.raises(OSError, requests.put, 1)
    pytest.raises(RuntimeError, pickle.dumps, replies)
