"""Loading an epoch before it is asked for, and telling whether that was the right one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..records.stream import RecordStream
from .config import Options
from .epoch import Epoch
from .resume.generators import restore_generators, save_generators
from .wrappers import datasets_in, epoch_of, follows_epoch


def _dataset_epochs(loader: Options) -> list[int | None]:
    return [epoch_of(dataset) for dataset in datasets_in(loader.dataset) if follows_epoch(dataset)]


def _sampler_epochs(loader: Options) -> list[int | None]:
    return [epoch_of(sampler) for sampler in loader._samplers() if follows_epoch(sampler)]


def _can_be_checked(loader: Options) -> bool:
    # An outer sampler without an epoch of its own passes `set_epoch` on. A FIFO cannot be read twice.
    hides_epoch = None in _dataset_epochs(loader) + _sampler_epochs(loader)[-1:]
    return not hides_epoch and not isinstance(loader.dataset, RecordStream)


class Preloader:
    """Samplers are set to the guessed epochs only while indices are drawn: the program never sees it."""

    def __init__(self) -> None:
        self.epoch: Epoch | None = None
        self._step = 1  # by how much the program advances the samplers between epochs
        self._epochs_at_end: list[int | None] | None = None

    def start_early(self, loader: Options, begin: Callable[[], Epoch]) -> None:
        self._fill(loader, begin, 0, loader._window())

    def follow(self, loader: Options, begin: Callable[[], Epoch], ending: Epoch) -> None:
        """Gives the next epoch the room that the ending one no longer needs."""
        self._epochs_at_end = _sampler_epochs(loader)
        advances_itself = list(map(epoch_of, loader._samplers())) != ending.progress.sampler_epochs
        room = loader._window() - len(ending.schedule.dealt)
        self._fill(loader, begin, 0 if advances_itself else self._step, room)

    def _fill(self, loader: Options, begin: Callable[[], Epoch], step: int, room: int) -> None:
        if self.epoch is None and _can_be_checked(loader):
            self._keepers = [s for s in loader._samplers() if follows_epoch(s) and epoch_of(s) is not None]
            self._guesses = self._after_drawing = [keeper.epoch + step for keeper in self._keepers]
            self._dataset_epochs = _dataset_epochs(loader)
            # The guessed epoch may not exist; if it is asked for after all, the error comes again.
            with suppress(Exception), self._guessing(loader):
                self.epoch = begin()
        if (
            self.epoch is not None
            and len(self.epoch.schedule.dealt) < room
            and not self._was_reseeded(loader)
        ):
            with self._guessing(loader):
                self.epoch.schedule.fill(room)

    def _set_epochs(self, epochs: list[int]) -> list[int]:
        before = [keeper.epoch for keeper in self._keepers]
        for keeper, epoch in zip(self._keepers, epochs, strict=True):
            if keeper.epoch != epoch:
                keeper.set_epoch(epoch)
        return before

    @contextmanager
    def _guessing(self, loader: Options) -> Iterator[None]:
        actual = [keeper.epoch for keeper in self._keepers]
        try:
            self._set_epochs(self._after_drawing)
            yield
        finally:
            self._after_drawing = self._set_epochs(actual)  # some advance by themselves
            self._generators = save_generators(loader._holders())

    def _was_reseeded(self, loader: Options) -> bool:
        return save_generators(loader._holders()) != self._generators

    def generators(self, loader: Options) -> list[dict[str, str]]:
        """As they would be without the preload."""
        if self.epoch is None or self._was_reseeded(loader):
            return save_generators(loader._holders())
        return self.epoch.progress.generators

    def claim(self, loader: Options, number: int | None) -> Epoch | None:
        """The preloaded epoch, if it is the right one. Either way it is no longer held."""
        if self._epochs_at_end is not None:
            self._step, self._epochs_at_end = int(_sampler_epochs(loader) != self._epochs_at_end), None
        if self.epoch is None:
            return None
        is_right = (
            number == self.epoch.progress.epoch
            and [keeper.epoch for keeper in self._keepers] == self._guesses
            and _dataset_epochs(loader) == self._dataset_epochs
            and not self._was_reseeded(loader)
        )
        if is_right:
            self._set_epochs(self._after_drawing)
        else:
            restore_generators(loader._holders(), self.generators(loader))
        epoch, self.epoch = self.epoch, None
        return epoch if is_right else None
