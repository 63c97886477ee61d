"""Lets asyncio tasks wait for a queue. The loop watches the queue's doorbell, and a task that waits has taken
nothing that it cannot put back."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Full
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from . import _core

T = TypeVar("T")

_LONGEST_SLEEP = 1.0  # seconds; a killed process may have failed to ring
_LOCK_SLEEP = 0.001

# Each loop's tasks at one end of a queue wait in order, so that a message wakes one of them.
_turns: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


async def _sleep_on_doorbell(queue: "_core.Endpoint[Any]", putting: bool, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    watch, unwatch = (
        (loop.add_writer, loop.remove_writer) if putting else (loop.add_reader, loop.remove_reader)
    )
    woken: asyncio.Future[None] = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    def wake_from_any_thread() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(wake)

    # A loop has one callback for each descriptor, and the program may be watching `fileno()` itself.
    hold, descriptor = queue._hold(), os.dup(queue._doorbell)
    queue._on_close.add(wake_from_any_thread)
    timer = loop.call_later(seconds, wake)
    try:
        watch(descriptor, wake)
        await woken
    finally:
        queue._on_close.discard(wake_from_any_thread)
        timer.cancel()
        unwatch(descriptor)
        os.close(descriptor)
        del hold  # if the queue has been closed, that now takes effect


async def _wait(queue: "_core.Endpoint[Any]", putting: bool, time_left: Callable[[], float]) -> None:
    is_ready = queue._listen(putting)
    if is_ready is not False:
        return await asyncio.sleep(0 if is_ready else _LOCK_SLEEP)
    while is_ready is False and (seconds := time_left()) > 0:
        await _sleep_on_doorbell(queue, putting, min(seconds, _LONGEST_SLEEP))
        is_ready = queue._listen(putting)


async def retry(
    queue: "_core.Endpoint[Any]", attempt: Callable[[], T], putting: bool, time_left: Callable[[], float]
) -> T:
    """Repeats `attempt` until it stops raising Full or Empty, and at the latest when no time is left."""
    refusal = Full if putting else Empty
    await asyncio.sleep(0)  # a queue that is always ready must not starve the other tasks
    async with _turns.setdefault((asyncio.get_running_loop(), id(queue), putting), asyncio.Lock()):
        while True:
            try:
                return attempt()
            except refusal:
                pass
            await _wait(queue, putting, time_left)
