"""What the pools' tests run in workers, which a spawned one must be able to import."""

import os
import signal
import time

import numpy as np

state = {}


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


class Strict(Exception):
    """Pickle cannot rebuild it, since its constructor does not take its `args`."""

    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


def act(kind, value=0):
    if kind == "raise":
        raise KeyError(value)
    if kind == "unpicklable":
        return lambda: value
    if kind == "unpicklable error":
        raise ValueError(lambda: value)
    if kind == "array":
        return np.full(value * 1000, value)
    if kind == "slow":
        time.sleep(0.002)
    return kind, value


def act_on(pair):
    return act(*pair)


def throw(kind, *arguments):
    raise kind(*arguments)


def die_at(fatal, number):
    if number == fatal:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def set_name(name):
    state["name"] = name


def get_name():
    return state["name"]


def pid_of(_=None):
    return os.getpid()


def block(started, release):
    """Both are queues."""
    started.put(os.getpid())
    return release.get(timeout=60)


def add_in_place(array, number):
    array += number
    state.setdefault("kept", []).append((array, number))
    return array[0, 0], array[-1, -1], array.flags.f_contiguous, type(array.base).__name__


def kept_are_intact():
    return all((array == number).all() for array, number in state.get("kept", []))


def count_run(number):
    state["runs"][number] += 1
    time.sleep(number % 3 * 2e-4)
    return np.full(1 + number % 7 * 3000, number)
