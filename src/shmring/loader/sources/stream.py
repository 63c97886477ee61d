"""Tasks for an iterable dataset. Each worker keeps its own position, so they are all alike."""

from collections import deque

from ..config import LoaderConfig
from ..messages import BatchTask


class StreamSource:
    baseline = None
    problem = None
    is_drawing = False

    def __init__(self, config: LoaderConfig) -> None:
        self._size = config.request_size

    def open(self) -> None:
        pass

    def draw(self, tasks: deque[BatchTask]) -> bool:
        tasks.append(BatchTask(self._size, size=self._size))
        return True

    def release(self, is_over: bool) -> None:
        pass
