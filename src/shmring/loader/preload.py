"""Loading an epoch before it is asked for, and telling whether that was the right one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .checkpoint import epoch_of, restore_samplers
from .epoch import Epoch


def epoch_keepers(holders: list[Any]) -> list[Any] | None:
    """Those of a loader's samplers that `set_epoch` changes; None if one hides its epoch."""
    keepers = [holder for holder in holders if hasattr(holder, "set_epoch")]
    known = [keeper for keeper in keepers if epoch_of(keeper) is not None]
    # An outer layer without an epoch of its own passes the call on.
    return known if not keepers or epoch_of(keepers[-1]) is not None else None


class Preload:
    """The samplers are set to the guessed epochs only while indices are drawn: the program never sees it."""

    def __init__(self, keepers: list[Any], step: int, dataset: Any, begin: Callable[[], Epoch]) -> None:
        self._keepers, self._dataset = keepers, dataset
        self._dataset_epoch = epoch_of(dataset)
        self._guesses = self._after_drawing = [keeper.epoch + step for keeper in keepers]
        with self._guessing():
            self.epoch = begin()

    def _set_epochs(self, epochs: list[int]) -> list[int]:
        before = [keeper.epoch for keeper in self._keepers]
        for keeper, epoch in zip(self._keepers, epochs, strict=True):
            if keeper.epoch != epoch:
                keeper.set_epoch(epoch)
        return before

    @contextmanager
    def _guessing(self) -> Iterator[None]:
        actual = self._set_epochs(self._after_drawing)
        try:
            yield
        finally:
            self._after_drawing = self._set_epochs(actual)  # some advance by themselves

    def fill(self, window: int) -> None:
        with self._guessing():
            self.epoch.schedule.fill(window)

    def dataset_changed(self) -> bool:
        return epoch_of(self._dataset) != self._dataset_epoch

    def was_right(self, number: int) -> bool:
        epochs = [keeper.epoch for keeper in self._keepers]
        return number == self.epoch.progress.epoch and epochs == self._guesses and not self.dataset_changed()

    def adopt(self) -> Epoch:
        self._set_epochs(self._after_drawing)
        return self.epoch

    def drop(self, holders: list[Any]) -> None:
        restore_samplers(holders, self.epoch.progress.samplers, epochs=False)
