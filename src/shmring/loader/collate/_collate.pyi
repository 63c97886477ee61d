from collections.abc import Callable, Iterable, Sequence
from typing import Any, final

from numpy.typing import DTypeLike, NDArray

COMPILED_TYPES: tuple[type, ...]

def collate_into(empty: Callable[[Sequence[int], DTypeLike], NDArray[Any]]) -> None: ...
def stack_like_arrays(kind: type) -> None: ...
def empty_batch(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]: ...
def stack(samples: Iterable[Any]) -> NDArray[Any] | None: ...

@final
class Collator:
    def __init__(
        self,
        irregular: Callable[[Sequence[Any], Any], Any],
        convert: Callable[[NDArray[Any]], Any] | None = None,
        keep_tuples: bool = True,
    ) -> None: ...
    def __call__(self, samples: Iterable[Any], path: Any = ()) -> Any: ...
