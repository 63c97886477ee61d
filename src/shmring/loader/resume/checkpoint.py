"""What a checkpoint holds. The names of these classes and of their fields are stored, so changing one needs a
new version and a migration."""

from dataclasses import dataclass, field, replace

from .frozen import Frozen, freeze

UNTIL_END = -1


class Diverged(Exception):
    """A replay did not give what the saved run had."""


@dataclass(frozen=True)
class Seeds:
    base: int | None  # None if the workers' generators go on from the epoch before
    pipe: int | None  # for torch's DataPipes
    epoch: int
    rank: int
    ranks: int


@dataclass(frozen=True)
class Snapshot:
    """A dataset or sampler, `steps` batches into a pass."""

    steps: int
    generators: Frozen | None
    state: Frozen | None
    generators_after: Frozen | None = None  # a stream's, one batch later, if it draws from them
    digest: int = 0  # of a sampler's keys so far


@dataclass(frozen=True)
class Baseline:
    """A dataset or sampler between passes.

    Many apply a loaded state in their next pass, so the state at the end of one pass would make the next one
    empty. A resume therefore goes back to `origin`, redoes `lead_up[0]` batches of that pass, and redoes a
    further pass for each further number. It loads `state` only if that has not led to it."""

    generators: Frozen | None
    state: Frozen | None
    origin: Snapshot | None = None
    lead_up: list[int] = field(default_factory=list)


@dataclass
class WorkerPosition:
    """A worker's last snapshot, and the delivered tasks that lead on from it."""

    baseline: Baseline | None = None
    snapshot: Snapshot | None = None
    salt: int | None = None  # reseeds a worker whose saved generators are missing or another's
    # Map-style: the batch and piece numbers of the tasks since the snapshot.
    redo: list[list[int]] = field(default_factory=list)
    # Streams: runs of [samples asked for, times] since the pass began; [step, fingerprint] of some batches;
    # and the generators before those steps where someone else had drawn from them.
    runs: list[list[int]] = field(default_factory=list)
    marks: list[list[int]] = field(default_factory=list)
    generators_before: dict[str, Frozen] = field(default_factory=dict)
    has_ended: bool = False  # only from version 1; otherwise the runs reach the end
    # Without workers, the dataset itself is asked when the checkpoint is taken.
    current: Snapshot | None = None


@dataclass(frozen=True)
class SamplerPosition:
    drawn: int
    digest: int | None
    fingerprints: list[int] = field(default_factory=list)  # of the last keys that the digest does not cover
    snapshot: Snapshot | None = None  # from before the first batch that is still needed
    current: Snapshot | None = None  # if none is needed
    length: int | None = None
    has_ended: bool = False
    first_generators: Frozen | None = None  # without workers, the program may draw before the first key
    version_1_digest: int | None = None


@dataclass(frozen=True)
class Opening:
    """All that decides an epoch's order."""

    epoch: int
    is_first: bool
    sampler_epochs: list[int | None]
    dataset_epochs: list[int | None]
    generators: Frozen  # the loader's and the samplers'
    global_generators: Frozen
    sampler: Baseline | None = None
    attributes: Frozen | None = None  # of the samplers that have no state


@dataclass(frozen=True)
class Progress:
    """How far an epoch has got."""

    opening: Opening
    seeds: Seeds | None
    sampler: SamplerPosition | None  # None for a stream
    workers: list[WorkerPosition]
    pending: list[list[int]]  # batch, piece and worker of each undelivered task; the worker may be -1
    turns: list[int]  # the workers that have more to give, starting with the next
    skip_rows: int = 0  # those of a stream's first pending piece that were delivered
    skip_errors: int = 0  # how many failures behind that piece were delivered
    was_interrupted: bool = False  # in the middle of a batch, which had drawn some of its random numbers


@dataclass(frozen=True)
class Layout:
    """What all ranks share, so that they decide alike."""

    ranks: int
    num_workers: int
    batch_size: int | None
    piece_size: int | None


@dataclass(frozen=True)
class Checkpoint:
    rank: int
    seed: int | None
    layout: Layout | None  # version 1 did not store it
    now: Opening
    progress: Progress | None = None  # None between epochs
    first_seeds: Seeds | None = None  # those that persistent workers were started with
    baselines: list[Baseline | None] = field(default_factory=list)  # of workers that outlive an epoch
    preloaded: Opening | None = None
    loader_number: int = -1  # tells the loaders of one program apart
    reads_ahead: bool = False  # whether the program had taken another batch before it saved its generators
    epoch_step: int = 1  # by how much preloading expects `set_epoch` to advance

    @property
    def epoch(self) -> int:
        """The one in progress, or else the next."""
        return (self.progress.opening if self.progress else self.now).epoch

    def for_new_loader(self) -> "Checkpoint":
        """Only the global generators, since the next epoch has a loader of its own."""
        now = Opening(0, True, [], [], freeze({}), self.now.global_generators)
        return Checkpoint(self.rank, None, self.layout, now, loader_number=self.loader_number)

    def restarted(self) -> "Checkpoint":
        """The point before the epoch that was in progress."""
        if self.progress is None:
            return self
        opening = replace(self.progress.opening, global_generators=self.now.global_generators)
        return replace(self, now=opening, progress=None, preloaded=None)
