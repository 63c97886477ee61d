"""Checkpoints generated training loops at every step, and compares each resumed run with the whole one.

    python resume_everywhere.py {numpy,torch} SEED COUNT

The COUNT programs cycle through all 60 combinations of options, with random datasets, samplers and habits.
It is a program of its own because a small process forks many times faster than pytest's."""

import importlib
import itertools
import json
import random
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import unruly

import shmring
from shmring.loader.resume import budget

torch = importlib.import_module("torch") if sys.argv[1] == "torch" else None
if torch:
    unruly.count_streams_as_torchs()

EPOCHS = 3
BATCHING = [{"batch_size": None}, {"batch_size": 2}, {"batch_size": 3, "drop_last": True}]
SWITCHES = {
    "persistent_workers": True,
    "early_preload": True,
    "load_indefinitely": True,
    "rebatched_worker_size": 2,
}
OPTIONS = [
    *BATCHING * 4,
    *(
        batching | {"num_workers": 2} | dict(itertools.compress(SWITCHES.items(), chosen))
        for batching in BATCHING
        for chosen in itertools.product([0, 1], repeat=len(SWITCHES))
    ),
]


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch and torch.manual_seed(seed)


def save_generators():
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def restore_generators(states):
    random.setstate(states[0]), np.random.set_state(states[1]), torch and torch.set_rng_state(states[2])


@dataclass
class Program:
    options: dict
    dataset: type
    sampler: type | None
    size: int
    limits: list  # where each epoch's loop breaks
    tells: str | None  # whose `set_epoch` it calls
    draws: bool  # whether the training step uses the global generators
    generators: str  # what it does about them
    has_time: bool  # for a snapshot of every batch

    def loader(self):
        options = dict(self.options)
        if self.sampler:
            options["sampler"] = self.sampler(self.size)
        elif self.dataset in unruly.MAP_STYLE:
            options["shuffle"] = True
        return (shmring.torch if torch else shmring).DataLoader(self.dataset(self.size), **options)

    def run(self, loader, first_epoch, first_step, on_step):
        """Returns what the loop saw."""
        seen = []
        for epoch in range(first_epoch, EPOCHS):
            if self.generators == "seeds each epoch":
                seed_all(100 + epoch)
            if self.tells == "loader":
                loader.set_epoch(epoch)
            elif self.tells == "sampler":
                loader.sampler.set_epoch(epoch)
            batches, step = iter(loader), first_step if epoch == first_epoch else 0
            on_step(epoch, step, len(seen))
            while step < self.limits[epoch] and (batch := unruly.outcome(batches)) is not None:
                seen.append((epoch, batch, self.draws and not unruly.noise()))
                step += 1
                on_step(epoch, step, len(seen))
            del batches
            if step < self.limits[epoch] or self.tells == "loader":
                on_step(epoch + 1, 0, len(seen))
        return seen

    def resume(self, checkpoint, on_step):
        epoch, step, _, state, generators = checkpoint
        seed_all(0)
        loader = self.loader()
        if self.generators == "restores first":
            restore_generators(generators)
        loader.load_state_dict(json.loads(state))
        if self.generators == "restores last":
            restore_generators(generators)
        return self.run(loader, epoch, step, lambda *place: on_step(loader, *place))

    def check(self):
        budget._SHARE, budget._CREDIT = (1e9, 1e9) if self.has_time else (1e-12, 0)
        seed_all(0)
        unsaved = self.run(self.loader(), 0, 0, lambda *_: None)
        seed_all(0)
        loader, checkpoints, later = self.loader(), [], []

        def save(loader, *place, into=checkpoints):
            into.append((*place, json.dumps(loader.state_dict()), save_generators()))

        save(loader, 0, 0, 0)
        whole = self.run(loader, 0, 0, lambda *place: save(loader, *place))
        assert whole == unsaved, "saving changed the run"
        loader.close()
        for number, checkpoint in enumerate(checkpoints):
            expected = whole[checkpoint[2] :]
            later.clear()
            rest = self.resume(checkpoint, lambda *place: save(*place, into=later))
            assert rest == expected, (checkpoint[:2], rest, expected)
            if later and number % 3 == 0:  # a resumed run can be interrupted too
                again = later[number // 3 % len(later)]
                rest = self.resume(again, lambda *_: None)
                assert rest == expected[again[2] :], (checkpoint[:2], again[:2], rest, expected[again[2] :])
        return len(checkpoints)


def generate(dice, options):
    is_stream, options = dice.random() < 0.5, dict(options)
    dataset = dice.choice(unruly.STREAMS if is_stream else unruly.MAP_STYLE)
    sampler = None if is_stream else dice.choice([None, None, *unruly.SAMPLERS])
    is_inline, preloads = (
        "num_workers" not in options,
        options.keys() & {"early_preload", "load_indefinitely"},
    )
    if not is_inline:
        options["prefetch_factor"] = dice.choice([1, 2])
    if dice.random() < 0.3 or (preloads and is_stream):  # when a stream ends, and so preloads, is a race
        options["seed"] = 9
    # An order that takes turns with the program at one generator cannot be replayed.
    generators = ["leaves", "leaves", "restores first", "restores last", "seeds each epoch"]
    if preloads and sampler is unruly.DrawsEachKey:
        generators[-1] = "leaves"
    may_draw = sampler is not unruly.DrawsEachKey and not (is_inline and dataset in unruly.STATELESS_STREAMS)
    return Program(
        options,
        dataset,
        sampler,
        size=dice.choice([4, 6, 7] if options["batch_size"] else [3, 5]),
        limits=[dice.choice([99, 99, 99, 1, 2]) for _ in range(EPOCHS)],
        tells=dice.choice([None, "loader", *["sampler"] * hasattr(sampler, "set_epoch")]),
        draws=may_draw and dice.random() < 0.5,
        generators=dice.choice(generators),
        has_time=dice.random() < 0.5,
    )


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".*(multi-threaded|DataLoader will create)")
    dice, failures, resumes = random.Random(int(sys.argv[2])), 0, 0
    for options in itertools.islice(itertools.cycle(dice.sample(OPTIONS, len(OPTIONS))), int(sys.argv[3])):
        program = generate(dice, options)
        try:
            resumes += program.check()
        except Exception as error:
            failures += 1
            print(program, repr(error), sep="\n    ", file=sys.stderr)
    print(resumes)
    sys.exit(bool(failures))
