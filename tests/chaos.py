"""Producers and consumers under random SIGKILL and SIGSTOP, audited against a ledger that outlives them."""

import asyncio
import ctypes
import mmap
import os
import pickle
import random
import select
import signal
import sys
import time
import traceback
from collections import deque
from contextlib import suppress
from types import SimpleNamespace

import numpy as np

import shmring

BATCH = 16
FAILED = 1
PR_SET_PDEATHSIG = 1


def shared(shape, dtype):
    memory = mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


def payload_for(number, empty=np.empty):
    """Mostly small, so that the locks are busy; every byte follows from the number."""
    if number % 32:
        return number.to_bytes(8, "little") * (1 + number % 29)
    array = empty(1 + number * 7919 % 40_000, np.int64)
    array[:] = number
    if number % 5 == 0:
        return SimpleNamespace(payload=array)
    return sys.modules["torch"].from_numpy(array) if number % 7 == 0 and "torch" in sys.modules else array


def check_payload(number, payload):
    if number % 32:
        assert payload == payload_for(number), "torn message"
    else:
        array = np.asarray(getattr(payload, "payload", payload))
        assert len(array) == 1 + number * 7919 % 40_000 and array.min() == array.max() == number, (
            f"torn {type(payload).__name__} {number} of {len(array)}: "
            f"{array[array != number]} at {np.flatnonzero(array != number)}"
        )


def wait_as(style, channel):
    if style == 3:
        shmring.wait([channel])
    elif style == 4:
        select.select([channel], [], [])


class Chaos:
    STYLES = 6

    def __init__(self, queue, producers, consumers, most_each, seed):
        self.queue, self.producers, self.most_each = queue, producers, most_each
        self.random = random.Random(seed)
        self.acknowledged = shared((producers, most_each), np.uint8)
        self.received = shared((producers, most_each), np.uint8)
        self.next_number = shared(producers, np.int64)
        self.in_hand = shared(producers + consumers, np.int64)
        self.kills = self.stops = self.losable = self.most_committed = 0
        self.pids = [self.start(role) for role in range(producers + consumers)]

    def start(self, role):
        style = self.random.randrange(self.STYLES)
        if pid := os.fork():
            return pid
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a failed run leaves nobody behind
            os.nice(19)  # or the strikes would have to wait their turn
            with suppress(shmring.ShutDown, EOFError):
                asyncio.run((self.produce if role < self.producers else self.consume)(role, style))
        except BaseException:
            traceback.print_exc()
            os._exit(FAILED)
        os._exit(0)

    def batch_size(self, style):
        return BATCH if style in (0, 5) else 1

    async def send(self, role, style, first):
        if style in (0, 5):
            self.queue.put_many(
                [(role, number, payload_for(number)) for number in range(first, first + BATCH)]
            )
        elif style == 1:
            self.queue.emplace(lambda empty: (role, first, payload_for(first, empty)))
        elif style == 2:
            await self.queue.aput((role, first, payload_for(first)))
        else:
            self.queue.put((role, first, payload_for(first)))

    async def receive(self, style):
        if style == 0:
            return self.queue.get_many(BATCH, linger=1e-4)
        if style == 5:
            return await self.queue.aget_many(BATCH, linger=1e-4)
        wait_as(style, self.queue)
        return [await self.queue.aget() if style == 1 else self.queue.get()]

    async def produce(self, role, style):
        acknowledged, next_number = memoryview(self.acknowledged[role]), memoryview(self.next_number)
        size = self.batch_size(style)
        while (first := next_number[role]) + size <= self.most_each:
            next_number[role] = first + size  # a successor must not send these again
            await self.send(role, style, first)
            acknowledged[first : first + size] = b"\1" * size

    async def consume(self, role, style):
        received, in_hand = list(map(memoryview, self.received)), memoryview(self.in_hand)
        latest, kept = [-1] * self.producers, deque()
        in_hand[role] = self.batch_size(style)
        while True:
            for producer, number, payload in await self.receive(style):
                assert number > latest[producer], "reordered message"
                assert not received[producer][number], "repeated message"
                latest[producer], received[producer][number] = number, 1
                check_payload(number, payload)
                if number % 32 == 0:
                    kept.append((number, payload))
                    if len(kept) > 8:
                        check_payload(*kept.popleft())

    def signal_and_wait(self, role, number):
        os.kill(self.pids[role], number)
        status = os.waitpid(self.pids[role], os.WUNTRACED)[1]
        assert os.WIFSTOPPED(status) or os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL), (
            "a check failed"
        )
        return os.WIFSTOPPED(status)

    def strike(self, longest_pause):
        time.sleep(self.random.uniform(0, longest_pause))
        role = self.random.randrange(len(self.pids))
        if self.random.random() < 0.25:
            if self.signal_and_wait(role, signal.SIGSTOP):
                time.sleep(self.random.uniform(0, longest_pause))
                os.kill(self.pids[role], signal.SIGCONT)
                self.stops += 1
                return
        else:
            self.signal_and_wait(role, signal.SIGKILL)
            self.kills += 1
        self.losable += int(self.in_hand[role])
        self.in_hand[role] = 0
        self.most_committed = max(self.most_committed, self.committed_bytes())
        self.pids[role] = self.start(role)

    def committed_bytes(self):
        return self.queue.stats()["committed_bytes"]

    def end_all(self):
        """Returns the number of messages that the channel dropped on purpose."""
        self.queue.shutdown()
        assert [os.waitpid(pid, 0)[1] for pid in self.pids] == [0] * len(self.pids)
        stats = self.queue.stats()
        assert (stats["depth"], stats["queued_bytes"], stats["leased_bytes"]) == (0, 0, 0)
        return stats["dropped"]

    def finish(self):
        """Ends the run and audits it; returns how many messages arrived and how many died with a consumer."""
        lost = -self.end_all() + sum(
            np.count_nonzero(sent > got) for sent, got in zip(self.acknowledged, self.received, strict=True)
        )
        assert lost <= self.losable, "messages were lost that no killed consumer had in hand"
        return np.count_nonzero(self.received), lost


class ChaosWhileDropping(Chaos):
    def __init__(self, *sizes, seed):
        super().__init__(shmring.Queue(64, overflow="drop_oldest"), *sizes, seed)


class ChaosOnAPipe(Chaos):
    """All producers share one end, and all consumers the other. It ends with the last producer's death."""

    def __init__(self, *sizes, seed):
        self.reader, self.writer = shmring.Pipe()
        super().__init__(None, *sizes, seed)

    def batch_size(self, style):
        return 1

    async def send(self, role, style, first):
        message = role, first, payload_for(first)
        if style == 0:
            self.writer.send_bytes(pickle.dumps(message))
        else:
            self.writer.send(message)

    async def receive(self, style):
        self.writer.close()
        wait_as(style, self.reader)
        return [self.reader.recv()]

    def committed_bytes(self):
        return os.fstat(self.reader._hold()[1][0]).st_blocks * 512

    def end_all(self):
        self.writer.close()
        for role in range(self.producers):
            self.signal_and_wait(role, signal.SIGKILL)
        assert not any(os.waitpid(pid, 0)[1] for pid in self.pids[self.producers :])
        return 0
