"""Checkpoints and resumes that come at awkward moments."""

import json
import os
import signal
import sys
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import unruly
from sample_datasets import Calling, Stream, flat, lists
from support import PATIENCE, process_state, wait_until

import shmring
from shmring import DataLoader, WorkerDied
from shmring.loader.resume import budget


def resumed(make, state):
    loader = make()
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(Stream(7, 3, 5), 2, num_workers=3),
        lambda: DataLoader(Stream(9), 2),
        lambda: DataLoader(unruly.Augmented(9), 2, True, num_workers=2, collate_fn=np.array, seed=0),
        lambda: DataLoader(range(9), 2, sampler=unruly.ResumesLate(9)),
    ],
)
def test_a_handler_may_save_at_any_call_inside_the_loader(make):
    package, pid, states, seen = str(Path(shmring.__file__).parent), os.getpid(), {}, []

    def save(frame, event, _):
        """Python runs signal handlers when a function starts, and when a C function has returned."""
        is_ours = os.getpid() == pid and frame.f_code.co_filename.startswith(package)
        if is_ours and event in ("call", "c_return"):
            states.setdefault(json.dumps(loader.state_dict()), len(seen))

    loader = make()
    sys.setprofile(save)
    try:
        for batch in loader:
            seen.append(batch.tolist())
    finally:
        sys.setprofile(None)
    following = lists(loader)
    for state, done in states.items():
        rest = lists(resumed(make, json.loads(state)))
        # The batch that is on its way out may count as delivered.
        assert rest in (seen[done:], seen[done + 1 :]) or (done == len(seen) and rest == following)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_resume_that_failed_can_be_tried_again(tmp_path, num_workers):
    class Flaky(unruly.AdvancesEpoch):
        def __iter__(self):
            keys = super().__iter__()
            if (tmp_path / "fails").exists():
                raise KeyboardInterrupt
            return keys

    def make():
        return DataLoader(range(12), 2, sampler=Flaky(12), num_workers=num_workers)

    loader = make()
    batches = iter(loader)
    next(batches)
    again = resumed(make, loader.state_dict())
    (tmp_path / "fails").touch()
    pytest.raises(KeyboardInterrupt, list, again)
    (tmp_path / "fails").unlink()
    assert lists(again) == lists(batches)


def test_a_second_resume_is_exact_if_only_some_samples_draw(monkeypatch):
    def make():
        return DataLoader(
            Calling(9, lambda at: unruly.noise() if at % 4 == 1 else 0.0), num_workers=1, seed=0
        )

    whole = flat(make())
    for taken in range(1, 9):
        monkeypatch.setattr(budget, "_SHARE", 1e-12)
        first = make()
        list(islice(first, taken))
        monkeypatch.setattr(budget, "_SHARE", 1e9)
        second = resumed(make, first.state_dict())
        next(iter(second))
        assert flat(resumed(make, second.state_dict())) == whole[taken + 1 :]


@pytest.mark.parametrize("options", [{}, {"load_indefinitely": True}], ids=str)
def test_a_persistent_worker_that_dies_between_epochs_costs_one_pass(options):
    loader = DataLoader(Calling(4, lambda _: os.getpid()), num_workers=2, persistent_workers=True, **options)
    pid = flat(loader)[0]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: process_state(pid) in (None, "Z"))
    time.sleep(0.11)  # until the workers are next checked
    pytest.raises(WorkerDied, list, loader)
    assert loader.state_dict() and len(flat(loader)) == 4


def test_persistent_workers_that_were_closed_hand_on_their_state():
    loader = DataLoader(Stream(99), num_workers=1, persistent_workers=True)
    assert flat(islice(loader, 4)) == [0, 1, 2, 3]
    loader.close()
    assert flat(islice(loader, 1))[0] in (4, 5)  # as at any break, prefetched samples may be passed over


def test_closing_from_another_thread_ends_a_wait(queue):
    loader = DataLoader(Calling(2, lambda _: queue.put(None) or time.sleep(0.3)), None, num_workers=1)
    closer = threading.Thread(target=lambda: (queue.get(timeout=PATIENCE), loader.close()))
    closer.start()
    pytest.raises(RuntimeError, list, loader).match("closed")
    closer.join(PATIENCE)


@pytest.mark.parametrize("change", ["seed", "set_epoch"])
def test_dropping_preloaded_keys_puts_a_samplers_cursor_back(change):
    class Cursor(unruly.FollowsEpoch):
        def __init__(self):
            self.at = 0

        def __iter__(self):
            self.at += 6
            return iter(range(self.at - 6, self.at))

    loader, seen = DataLoader(range(99), sampler=Cursor(), num_workers=2, load_indefinitely=True), []
    for epoch in 0, 3, 6:
        np.random.seed(epoch) if change == "seed" else loader.set_epoch(epoch)
        seen += flat(loader)
    assert seen == list(range(18))
