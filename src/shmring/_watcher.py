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
Job = tuple[Watch, asyncio.Future[None]]

_IDLE_SECONDS = 1.0

_idle_threads: list[SimpleQueue[Job]] = []
# One task per loop and end is watched for; the others queue up behind it, in order.
_turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()
os.register_at_fork(after_in_child=_idle_threads.clear)


def _wake(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(None)


def _watch_for(jobs: SimpleQueue[Job], watch: Watch, woken: asyncio.Future[None]) -> None:
    loop = woken.get_loop()
    with suppress(OSError):  # the task will meet it itself
        while not (woken.done() or loop.is_closed() or watch()):
            pass
    _idle_threads.append(jobs)
    with suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(_wake, woken)


def _serve(jobs: SimpleQueue[Job]) -> None:
    while True:
        try:
            _watch_for(jobs, *jobs.get(timeout=_IDLE_SECONDS))
        except Empty:
            with suppress(ValueError):  # just taken: a job is on its way
                _idle_threads.remove(jobs)
                return


def _start_watching(watch: Watch) -> asyncio.Future[None]:
    try:
        jobs = _idle_threads.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="queue watcher", daemon=True).start()
    woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    jobs.put((watch, woken))
    return woken


async def retry(attempt: Callable[[], T], refusal: type[Exception], watch: Watch, end: object) -> T:
    """Repeats `attempt` on the loop's thread until it stops raising `refusal`."""
    await asyncio.sleep(0)  # a queue that is always ready must not starve the other tasks
    key = asyncio.get_running_loop(), end
    async with _turns.setdefault(key, asyncio.Lock()):
        while True:
            try:
                return attempt()
            except refusal:
                pass
            await _start_watching(watch)
