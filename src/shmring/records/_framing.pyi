from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import final

from .inputs import Input

class Format(IntEnum):
    TFRECORD = 0
    RECORDIO = 1
    RECORDIO_MXNET = 2
    TEXT_LINE = 3

@final
class Reader:
    def __new__(
        cls,
        inputs: Iterable[Input],
        record_format: int,
        limit: int,
        max_skips: int,
        error_type: Callable[[str, str, int, int], Exception],
        closable: bool,
    ) -> Reader: ...
    def __iter__(self) -> Reader: ...
    def __next__(self) -> bytes: ...
    def __del__(self) -> None: ...
    def close(self) -> None: ...
    @property
    def finished(self) -> bool: ...
