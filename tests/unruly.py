"""Datasets and samplers with the habits of real ones, good and bad. They draw from every global generator."""

import dataclasses
import random
import sys
import types

import numpy as np

import shmring


def noise():
    torch = sys.modules.get("torch")  # only if the test has imported it
    return random.random() + np.random.rand() + (torch.rand(()).item() if torch else 0)


def worker_id():
    torch = sys.modules.get("torch")
    info = torch.utils.data.get_worker_info() if torch else shmring.get_worker_info()
    return info.id if info else 0


def permutation(size, seed):
    return random.Random(seed).sample(range(size), size)


class Saves:
    """Its state is the attributes that `saved` names."""

    def state_dict(self):
        return {name: getattr(self, name) for name in self.saved}

    def load_state_dict(self, state):
        vars(self).update(state)


class Sized:
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size


class Plain(Sized):
    def __getitem__(self, key):
        return float(key.index if isinstance(key, Key) else key), 0.0


class Augmented(Plain):
    def __getitem__(self, key):
        return super().__getitem__(key)[0], noise()


class Failing(Augmented):
    def __getitem__(self, key):
        sample = super().__getitem__(key)
        if sample[0] == 3:
            raise KeyError("three")
        return sample


class Counting(Plain, Saves):
    saved, calls = ("calls",), 0

    def __getitem__(self, key):
        self.calls += 1
        return super().__getitem__(key)[0], self.calls + noise()


class OwnGenerator(Plain):
    def __init__(self, size):
        self.size, self.transforms = size, [types.SimpleNamespace(generator=np.random.default_rng(1))]

    def __getitem__(self, key):
        return super().__getitem__(key)[0], self.transforms[0].generator.random()


class Batched(Augmented):
    def __getitems__(self, keys):
        return [self[key] for key in keys]


MAP_STYLE = [Plain, Augmented, Failing, Counting, OwnGenerator, Batched]


@dataclasses.dataclass(frozen=True)
class Key:
    """It has the methods of a sequence and of a scalar, and none of them may be called."""

    index: int
    tags: frozenset = frozenset("abc")

    def item(self, *_):
        raise SystemExit("a key was looked into")

    __len__ = __getitem__ = __iter__ = __repr__ = item


class FollowsEpoch(Sized):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(permutation(self.size, self.epoch))


class AdvancesEpoch(FollowsEpoch):
    def __iter__(self):
        self.epoch += 1
        return super().__iter__()


class OddKeys(FollowsEpoch):
    def __iter__(self):
        return map(Key, super().__iter__())


class Thirds(FollowsEpoch):
    """Gives the sampler inside it another epoch than its own."""

    def __init__(self, size):
        self.size, self.sampler = size, FollowsEpoch(size)

    def set_epoch(self, epoch):
        self.epoch = epoch
        self.sampler.set_epoch(epoch // 2)

    def __iter__(self):
        return iter(list(self.sampler)[:: -1 if self.epoch % 2 else 1])


class KeepsGenerator(Sized):
    def __init__(self, size):
        self.size, self.generator = size, random.Random(5)

    def __iter__(self):
        for _ in range(self.size):
            yield self.generator.randrange(self.size)
        self.generator.random()


class DrawsOnce(Sized):
    def __iter__(self):
        return iter(permutation(self.size, noise()))


class DrawsEachKey(Sized):
    def __iter__(self):
        return (int(noise() * 1000) % self.size for _ in range(self.size))


class ResumesLate(FollowsEpoch):
    """Like torchdata's StatefulDistributedSampler: a loaded state takes effect with the next key."""

    at = loaded = 0

    def __iter__(self):
        self.at, self.loaded = self.loaded, 0
        for key in permutation(self.size, self.epoch)[self.at :]:
            self.at += 1
            yield key

    def state_dict(self):
        return {"at": self.at, "epoch": self.epoch}

    def load_state_dict(self, state):
        self.loaded, self.epoch = state["at"], state["epoch"]


class GoesOn(Sized, Saves):
    """A pass goes on where the last one broke off, and its end starts the next shuffle."""

    saved, at, passes = ("at", "passes"), 0, 0

    def __iter__(self):
        while self.at < self.size:
            self.at += 1
            yield permutation(self.size, self.passes)[self.at - 1]
        self.at, self.passes = 0, self.passes + 1


class CountsPasses(Sized, Saves):
    """Its state holds no position."""

    saved, passes = ("passes",), 0

    def __iter__(self):
        self.passes += 1
        return iter(permutation(self.size, self.passes))


class ShufflesInPlace(Sized):
    def __init__(self, size):
        self.size, self.keys, self.round = size, list(range(size)), 0

    def __iter__(self):
        self.round += 1
        random.Random(self.round).shuffle(self.keys)
        return iter(self.keys)


class Cursor(Saves):
    saved = "left", "done"

    def __init__(self, items, finish=lambda item: item):
        self.left, self.done, self.finish = list(items), np.zeros(1), finish

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.done += 1
        return self.finish(self.left.pop(0))


class StateOnIterator(FollowsEpoch):
    def __iter__(self):
        return Cursor(super().__iter__())


SAMPLERS = [
    *(FollowsEpoch, AdvancesEpoch, OddKeys, Thirds, KeepsGenerator, DrawsOnce, DrawsEachKey),
    *(ResumesLate, GoesOn, CountsPasses, ShufflesInPlace, StateOnIterator),
]


class Stream:
    """Workers get shares of different lengths."""

    def __init__(self, size):
        self.size = size

    def share(self):
        return [float(100 * worker_id() + at) for at in range(self.size // (1 + 2 * worker_id()))]

    def __iter__(self):
        return ((item, noise()) for item in self.share())


class Rewinds(Stream):
    def __iter__(self):
        self.left = self.share()
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(0), noise()


class OnlyNext(Stream):
    class Reader:
        __next__ = Rewinds.__next__

    def __iter__(self):
        reader = self.Reader()
        reader.left = self.share()
        return reader


class Stumbles(Rewinds):
    def __next__(self):
        sample = super().__next__()
        if sample[0] == 3:
            raise KeyError("three")
        return sample


class AnswersAnything(Stream):
    def __getattr__(self, name):
        raise (AttributeError if name.startswith("__") else KeyError)(name)


class StreamGoesOn(Stream, Saves):
    saved, at, passes = ("at", "passes"), 0, 0

    def __iter__(self):
        while self.at < len(self.share()):
            self.at += 1
            yield self.share()[self.at - 1], self.passes + noise()
        self.at, self.passes = 0, self.passes + 1


class StreamResumesLate(Stream):
    at = loaded = 0

    def order(self):
        return self.share()

    def finish(self, item):
        return item, 0.0

    def __iter__(self):
        self.at, self.loaded = self.loaded, 0
        for item in self.order()[self.at :]:
            self.at += 1
            yield self.finish(item)

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.loaded = state["at"]


class ShufflesAtTop(StreamResumesLate):
    """Its state lacks the seed of its order."""

    def order(self):
        return random.sample(self.share(), len(self.share()))


class ShuffleBuffer(Stream, Saves):
    saved, buffer = ("buffer",), None

    def __iter__(self):
        self.buffer = self.share() if self.buffer is None else self.buffer
        try:
            while self.buffer:
                yield self.buffer.pop(random.randrange(len(self.buffer))), noise()
        finally:
            self.buffer = None


class StreamStateOnIterator(Stream):
    def __iter__(self):
        return Cursor(self.share(), lambda item: (item, noise()))


class StreamCountsPasses(Stream, Saves):
    saved, passes = ("passes",), 0

    def __iter__(self):
        return ((item, 0.0) for item in self.share())


STATELESS_STREAMS = [Stream, Rewinds, OnlyNext, Stumbles, AnswersAnything]
STREAMS = [
    *STATELESS_STREAMS,
    *(
        StreamGoesOn,
        StreamResumesLate,
        ShufflesAtTop,
        ShuffleBuffer,
        StreamStateOnIterator,
        StreamCountsPasses,
    ),
]


def count_streams_as_torchs():
    sys.modules["torch"].utils.data.IterableDataset.register(Stream)


def outcome(batches):
    """The next batch as lists, the name of its error, or None at the end."""
    try:
        batch = next(batches)
    except StopIteration:
        return None
    except KeyError as error:
        return type(error).__name__
    return [field.tolist() if hasattr(field, "tolist") else field for field in batch]
