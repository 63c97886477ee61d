"""Producers and consumers under random SIGKILL and SIGSTOP, audited against a ledger that outlives them."""

import asyncio
import mmap
import os
import random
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


class Chaos:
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
        style = self.random.randrange(4)
        if pid := os.fork():
            return pid
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(600)
            os.nice(19)  # or the strikes would have to wait their turn
            with suppress(shmring.ShutDown):
                asyncio.run((self.produce if role < self.producers else self.consume)(role, style))
        except BaseException:
            traceback.print_exc()
            os._exit(FAILED)
        os._exit(0)

    async def produce(self, role, style):
        queue, acknowledged = self.queue, memoryview(self.acknowledged[role])
        next_number = memoryview(self.next_number)
        size = BATCH if style == 0 else 1
        while (first := next_number[role]) + size <= self.most_each:
            next_number[role] = first + size  # a successor must not send these again
            if style == 0:
                queue.put_many([(role, number, payload_for(number)) for number in range(first, first + size)])
            elif style == 1:
                queue.emplace(lambda empty: (role, first, payload_for(first, empty)))
            elif style == 2:
                await queue.aput((role, first, payload_for(first)))
            else:
                queue.put((role, first, payload_for(first)))
            acknowledged[first : first + size] = b"\1" * size

    async def consume(self, role, style):
        queue, received, in_hand = self.queue, list(map(memoryview, self.received)), memoryview(self.in_hand)
        latest, kept = [-1] * self.producers, deque()
        in_hand[role] = BATCH if style == 0 else 1
        while True:
            for producer, number, payload in (
                queue.get_many(BATCH) if style == 0 else [await queue.aget() if style == 1 else queue.get()]
            ):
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
        self.most_committed = max(self.most_committed, self.queue.stats()["committed_bytes"])
        self.pids[role] = self.start(role)

    def finish(self):
        """Ends the run and audits it; returns how many messages arrived and how many died with a consumer."""
        self.queue.shutdown()
        assert [os.waitpid(pid, 0)[1] for pid in self.pids] == [0] * len(self.pids)
        lost = sum(
            np.count_nonzero(sent > got) for sent, got in zip(self.acknowledged, self.received, strict=True)
        )
        assert lost <= self.losable, "messages were lost that no killed consumer had in hand"
        stats = self.queue.stats()
        assert (stats["depth"], stats["queued_bytes"], stats["leased_bytes"]) == (0, 0, 0)
        return np.count_nonzero(self.received), lost
