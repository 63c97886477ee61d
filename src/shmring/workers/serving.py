"""A worker's loop.

A request is two messages: its task's id, then its body. So is a reply. The id therefore arrives even if the
body cannot be unpickled. A reply that reports an error has the negative id."""

import sys
import traceback
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, Protocol

from numpy.typing import NDArray

from ..channels import Queue, allocate, call_in_place, emplace_labelled, is_shortage, skip
from .errors import pack


class Allocator:
    """Makes arrays that a reply takes along without a copy."""

    def __init__(self, replies: Queue[Any]) -> None:
        self.empty: Callable[..., NDArray[Any]] = partial(allocate, replies)
        # `call(function, argument)`: numpy makes its large arrays in that way while the function runs.
        self.call: Callable[[Callable[[Any], Any], Any], Any] = partial(call_in_place, replies)


class Handler(Protocol):
    """A worker's side of the work."""

    def handle(self, request: Any) -> Any: ...

    def close(self) -> None: ...


def _take_request(requests: Queue[Any], taken: list[Any]) -> None:
    try:
        taken.extend(islice(requests, 2))
    except Exception as error:
        if len(taken) == 1 and is_shortage(error):
            skip(requests)  # the task fails, so its body must not stay queued
        raise


def _answer_all(name: str, handler: Handler, requests: Queue[Any], replies: Queue[Any]) -> None:
    taken: list[Any] = []

    def answer(_: object) -> Any:
        return handler.handle(taken.pop())

    # A signal handler may raise between any two bytecodes. `extend` takes both messages within one, so no
    # request is lost. A task may be answered twice, and the pool ignores the second reply.
    while True:
        try:
            while True:
                _take_request(requests, taken)
                if len(taken) < 2:
                    return
                emplace_labelled(replies, taken[0], answer)
                taken.clear()
        except Exception as error:
            if taken:
                replies.put_many((-taken[0], pack(error, name)))
                taken.clear()
            else:
                print(f"Exception ignored in idle {name}:", file=sys.stderr)
                traceback.print_exception(error)


def serve(
    name: str,
    number: int,
    make_handler: Callable[[int, Allocator], Handler],
    requests: Queue[Any],
    replies: Queue[Any],
) -> None:
    handler = make_handler(number, Allocator(replies))
    try:
        _answer_all(name, handler, requests, replies)
    finally:
        handler.close()
