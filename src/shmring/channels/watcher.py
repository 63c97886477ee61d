"""Lets asyncio tasks wait for a queue. A thread does the sleeping and takes nothing, so that a cancelled
task loses nothing."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
Watch = Callable[[], bool]  # sleeps briefly; True means that it is worth trying again

_IDLE_SECONDS = 1.0


class _Line:
    """One loop's tasks at one end of a queue. The first is watched for, and the others wait in order."""

    def __init__(self, watch: Watch) -> None:
        self.turn = asyncio.Lock()
        self._watch, self._loop = watch, asyncio.get_running_loop()
        self._watched = False  # a cancelled task's watch is left running for the next

    def wait(self) -> asyncio.Future[None]:
        self._woken: asyncio.Future[None] = self._loop.create_future()
        if not self._watched:
            _idle_thread().put(self)
            self._watched = True
        return self._woken

    def _wake(self) -> None:
        self._watched = False
        if not self._woken.done():
            self._woken.set_result(None)

    def watch_on(self, thread: "SimpleQueue[_Line]") -> None:
        with suppress(OSError):  # the task will meet it itself
            while not (self._woken.done() or self._loop.is_closed() or self._watch()):
                pass
        _idle_threads.append(thread)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._wake)


_lines: WeakValueDictionary[object, _Line] = WeakValueDictionary()
_idle_threads: list[SimpleQueue[_Line]] = []  # each as the inbox that it reads
os.register_at_fork(after_in_child=_idle_threads.clear)


def _serve(inbox: SimpleQueue[_Line]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS).watch_on(inbox)
        except Empty:
            with suppress(ValueError):  # just taken: work is on its way
                _idle_threads.remove(inbox)
                return


def _idle_thread() -> SimpleQueue[_Line]:
    with suppress(IndexError):
        return _idle_threads.pop()
    inbox: SimpleQueue[_Line] = SimpleQueue()
    threading.Thread(target=_serve, args=(inbox,), name="queue watcher", daemon=True).start()
    return inbox


async def retry(attempt: Callable[[], T], refusal: type[Exception], watch: Watch, end: object) -> T:
    """Repeats `attempt` on the loop's thread until it stops raising `refusal`."""
    await asyncio.sleep(0)  # a queue that is always ready must not starve the other tasks
    line = _lines.setdefault((asyncio.get_running_loop(), end), _Line(watch))
    async with line.turn:
        while True:
            with suppress(refusal):
                return attempt()
            await line.wait()
