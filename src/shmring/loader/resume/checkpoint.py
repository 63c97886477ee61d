"""How far an epoch has got, and how to get there again.

A map-style epoch is resumed by replaying its sampler from the state that it started in, without loading
anything. A digest of the indices shows whether the replay gave the same ones."""

import copy
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ..fetch import Bookmark, is_stateful
from ..wrappers import epoch_of, follows_epoch

VERSION = 1
_DIGEST_MODULUS = 2**53 - 111  # a prime that any JSON reader holds exactly


class OtherIndices(Exception):
    pass


def _fingerprint(request: Any) -> int:
    """Of a batch's length and first index: enough to tell one order from another, at no cost per sample."""
    if isinstance(request, int):
        return request
    if isinstance(request, list | tuple | range) or getattr(request, "ndim", 0) > 0:
        return len(request) + (31 * _fingerprint(request[0]) if len(request) else 0)
    if hasattr(request, "item"):  # a numpy scalar or a tensor
        return _fingerprint(request.item())
    return zlib.crc32(request.encode(errors="replace")) if isinstance(request, str) else 0


def lacks_state(dataset: Any) -> str:
    return (
        f"{type(dataset).__name__} is iterable, so it needs state_dict and load_state_dict methods,"
        " and a state that can be pickled"
    )


@dataclass
class Progress:
    """The fields of a checkpoint. With `started` false, it is the point before an epoch."""

    epoch: int
    is_first: bool  # whether no epoch ran before it
    seed: int | None
    rank: int
    # As they were before the epoch; the generators are the loader's, then each sampler's.
    sampler_epochs: list[int | None]
    generators: list[dict[str, str]]
    started: bool = False
    global_generators: dict[str, str] = field(default_factory=dict)
    later_generators: list[dict[str, str]] = field(default_factory=list)  # when it was saved
    # Map-style: batches drawn from the sampler, their digest, and the numbers of those not yet delivered.
    drawn: int = 0
    digest: int = 0
    pending: set[int] = field(default_factory=set)
    # Iterable: each worker's place, and whose turn it is. None if the dataset cannot say where it is.
    bookmarks: list[Bookmark] | None = field(default_factory=list)
    next_worker: int = 0

    def draw(self, request: Any) -> tuple[int, Any]:
        self.digest = (self.digest * 1_000_003 + _fingerprint(request)) % _DIGEST_MODULUS
        self.pending.add(self.drawn)
        self.drawn += 1
        return self.drawn - 1, request

    def replay(self, batches: Iterator[tuple[int, Any]], saved: "Progress") -> list[tuple[int, Any]]:
        """Draws what `saved` had drawn, and returns what it had not delivered."""
        if not saved.drawn:  # a sampler takes its seed with its first index
            return list(islice(batches, 1))
        undelivered = []
        for number, request in islice(batches, saved.drawn):
            if number in saved.pending:
                undelivered.append((number, request))
            else:
                self.pending.discard(number)
        # Often only one rank's state is saved; the others have other indices, but are as far along.
        if self.rank == saved.rank and (self.drawn, self.digest) != (saved.drawn, saved.digest):
            raise OtherIndices(
                "the sampler did not repeat the saved epoch's indices: the dataset, the batch size or the"
                " sampler has changed, or its order depends on more than its `epoch` and random generators"
            )
        return undelivered

    def restore_epochs(self, samplers: list[Any]) -> None:
        for sampler, epoch in zip(samplers, self.sampler_epochs, strict=False):
            if epoch is not None and epoch_of(sampler) not in (None, epoch):
                if follows_epoch(sampler):
                    sampler.set_epoch(epoch)
                else:
                    sampler.epoch = epoch

    def was_left_for(self, next_epoch: int, samplers: list[Any]) -> bool:
        """Whether `set_epoch` has since asked for a later epoch."""
        pairs = [(next_epoch, self.epoch), *zip(map(epoch_of, samplers), self.sampler_epochs, strict=False)]
        return any(now is not None and then is not None and now > then for now, then in pairs)

    def obstacle(self, dataset: Any, iterable: bool, num_workers: int) -> str | None:
        """Why such a loader cannot go on from here."""
        if not self.started:
            return None
        if self.bookmarks is None or (iterable and not is_stateful(dataset)):
            return lacks_state(dataset)
        if bool(self.bookmarks) != iterable:
            return "the state is from another kind of dataset (map-style or iterable)"
        if iterable and len(self.bookmarks) != (num_workers or 1):
            return f"the state is from {len(self.bookmarks)} workers, but num_workers={num_workers}"
        return None

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy({"version": VERSION, **vars(self), "pending": sorted(self.pending)})

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Progress":
        fields = copy.deepcopy(dict(state))
        version = fields.pop("version", None)
        if version is not None and version != VERSION:
            raise ValueError(
                f"this loader state has version {version!r}; this release reads version {VERSION}"
            )
        if version is None or fields.keys() != cls.__dataclass_fields__.keys():
            raise ValueError(f"this is not a loader's state_dict(): its keys are {list(state)}")
        fields["pending"] = set(fields["pending"])
        return cls(**fields)
