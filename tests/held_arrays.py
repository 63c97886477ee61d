"""Helpers for tests that keep received arrays."""

import numpy as np

SIZE = 10_000


def churn(queue, count=50):
    """Overwrites every block that is free."""
    queue.stats()  # sweeps
    queue.put_many(np.full(SIZE, -1) for _ in range(count))
    assert all((array == -1).all() for array in queue.get_many(count))


def received(queue, value):
    queue.put(np.full(SIZE, value))
    return queue.get_nowait()
