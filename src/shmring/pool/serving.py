"""A pool's worker.

A request is a function, its arguments and its keywords. A reply's label is the request's number, negative
for an error. A reply with the label 0 and an error says that the initializer has failed."""

import multiprocessing
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from importlib import import_module
from math import inf
from types import FrameType
from typing import Any, NamedTuple

from ..channels import Exchange, Queue, ShutDown
from ..workers import JOB_SIGNALS, PackedError, pack

Request = tuple[Callable[..., Any], Iterable[Any], dict[str, Any] | None]


class Rules(NamedTuple):
    """What a frontend asks of its workers."""

    initializer: Callable[..., object] | None
    initargs: Iterable[Any]
    most_tasks: int | None
    is_executor: bool


class FailedStart(NamedTuple):
    error: PackedError


# `map` and `itertools.starmap` would take a StopIteration from the function for the end of the chunk.
def map_chunk(function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
    return [function(item) for item in items]


def starmap_chunk(function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
    return [function(*item) for item in items]


def _run(request: Request | None) -> Any:
    if request is None:
        return None
    function, arguments, keywords = request
    return function(*arguments, **keywords) if keywords else function(*arguments)


def _pack_unsendable(error: Exception, value: object, rules: Rules) -> PackedError:
    if not rules.is_executor:
        error = import_module("multiprocessing.pool").MaybeEncodingError(error, value)  # slow to import
    return pack(error, multiprocessing.current_process().name)


def _pack(error: BaseException, rules: Rules) -> PackedError:
    packed = pack(error, multiprocessing.current_process().name)
    try:
        if packed.pickled is None:
            pickle.dumps(error)
    except Exception as reason:
        return _pack_unsendable(reason, error, rules)
    return packed


def _answer_all(exchange: Exchange, rules: Rules) -> None:
    take, call, reply = exchange.take, exchange.call, exchange.reply
    reported = BaseException if rules.is_executor else (Exception, KeyboardInterrupt)
    left, answered = rules.most_tasks or inf, 0
    while left:
        box: list[Any] = []
        try:
            box.append(call(_run, take()))
            reply(exchange.last_number, box)
        except reported as error:
            if exchange.last_number == answered:  # there is no request to blame
                if isinstance(error, ShutDown | SystemExit):
                    return
                print(f"Exception ignored in idle {multiprocessing.current_process().name}:", file=sys.stderr)
                traceback.print_exception(error)
                continue
            if box and isinstance(error, Exception):
                reply(-exchange.last_number, [_pack_unsendable(error, box[0], rules)])
            else:
                reply(-exchange.last_number, [_pack(error, rules)])
        left, answered = left - 1, exchange.last_number


def _set_up_signals() -> None:
    """Ctrl-C interrupts a task, as it would in a standard worker. An idle worker leaves it to the parent."""
    inherited = signal.getsignal(signal.SIGINT)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if callable(inherited) and any(
            each.f_code is _run.__code__ for each, _ in traceback.walk_stack(frame)
        ):
            inherited(number, frame)

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, JOB_SIGNALS)


def serve(
    requests: Queue[Any],
    replies: Queue[Any],
    workers: int,
    board: int,
    rules: Rules,
    number: int,
    is_last_try: bool,
) -> None:
    _set_up_signals()
    process = multiprocessing.current_process()
    if not rules.is_executor:
        process.name = process.name.replace("Process", "PoolWorker")
    exchange = Exchange(requests, replies, workers, board)
    try:
        if rules.initializer is not None:
            rules.initializer(*rules.initargs)
    except BaseException as error:
        if not is_last_try:
            raise
        return exchange.reply(0, [FailedStart(pack(error, f"the initializer of {process.name}"))])
    exchange.begin(number)
    _answer_all(exchange, rules)
