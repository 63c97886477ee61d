"""A resumed fit sees what the whole one saw, from a checkpoint taken in any hook."""

import logging

import pytest
import unruly

torch = pytest.importorskip("torch")
lightning = pytest.importorskip("lightning")
from lightning_model import Recorder, trainer  # noqa: E402

from shmring.loader.resume import budget  # noqa: E402
from shmring.torch import DataLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
unruly.count_streams_as_torchs()


class Unsized(unruly.FollowsEpoch):
    __len__ = None


class ToldInAHook(unruly.StreamResumesLate, unruly.FollowsEpoch):
    __len__ = None

    def order(self):
        return [self.share()[at] for at in unruly.permutation(len(self.share()), self.epoch)]


def distributed_sampler():
    return torch.utils.data.DistributedSampler(range(6), 1, 0)


LOADERS = {
    "shuffle": lambda **options: DataLoader(unruly.Augmented(6), 2, True, **options),
    "set_epoch": lambda **options: DataLoader(
        unruly.Augmented(6), 2, sampler=distributed_sampler(), **options
    ),
    "unsized sampler": lambda **options: DataLoader(unruly.Augmented(6), 2, sampler=Unsized(6), **options),
    "stream": lambda **options: DataLoader(unruly.ShuffleBuffer(5), 2, **options),
    "stream with an epoch": lambda **options: DataLoader(ToldInAHook(6), 2, **options),
}


class Saver(lightning.Callback):
    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, model, *_):
        if trainer.current_epoch < 2 and not trainer.sanity_checking:
            path = self.folder / str(len(self.saved))
            trainer.save_checkpoint(path)
            self.saved.append((path, len(model.batches)))

    on_train_batch_start = on_train_batch_end = on_validation_end = on_train_epoch_end = save


class Model(Recorder):
    def __init__(self):
        super().__init__()
        self.batches = []

    def on_train_epoch_start(self):
        if hasattr(dataset := self.trainer.train_dataloader.dataset, "set_epoch"):
            dataset.set_epoch(self.current_epoch)

    def training_step(self, batch, index):
        self.batches.append([field.tolist() for field in batch])
        return self.weight * torch.rand(())

    def validation_step(self, batch, index):
        pass


def fit(loader, validates=False, resume=None, saver=None, **limits):
    lightning.seed_everything(0, verbose=False)
    model, fitter = Model(), trainer(**{"max_epochs": 3} | limits)
    fitter.callbacks += [saver] if saver else []
    fitter.fit(model, loader, DataLoader(range(2), seed=0) if validates else None, ckpt_path=resume)
    return model.batches, fitter


def check_every_checkpoint(folder, make, validates=False, **limits):
    saver = Saver(folder)
    whole, _ = fit(make(), validates, saver=saver, **limits)
    head, fitter = fit(make(), validates, **limits | {"max_epochs": 2})
    fitter.save_checkpoint(folder / "after")
    for path, done in [*saver.saved, (folder / "after", len(head))]:
        assert fit(make(), validates, path, **limits)[0] == whole[done:], path.name


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("kind", LOADERS)
def test_a_resumed_fit_sees_what_was_left(tmp_path, kind, num_workers):
    check_every_checkpoint(
        tmp_path, lambda: LOADERS[kind](num_workers=num_workers), validates=not num_workers
    )


@pytest.mark.parametrize("kind", ["shuffle", "unsized sampler", "stream"])
def test_the_steps_own_draws_are_repeated_when_no_snapshot_is_affordable(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(budget, "_SHARE", 1e-12)
    monkeypatch.setattr(budget, "_CREDIT", 0)
    check_every_checkpoint(tmp_path, LOADERS[kind], validates=True)


@pytest.mark.parametrize("kind", ["shuffle", "stream"])
def test_so_it_does_with_a_limit_and_workers_that_persist(tmp_path, kind):
    options = {"num_workers": 1, "persistent_workers": True, "load_indefinitely": True, "seed": 5}
    check_every_checkpoint(tmp_path, lambda: LOADERS[kind](**options), limit_train_batches=2)


def test_a_stream_without_state_skips_no_batch(tmp_path):
    check_every_checkpoint(tmp_path, lambda: DataLoader(unruly.Stream(4), 2, num_workers=1))


def test_a_loader_that_has_run_out_stays_so(tmp_path):
    class Both(Model):
        def training_step(self, batch, index):
            self.batches.append([part if part is None else part.tolist() for part in batch])
            return self.weight * 0

        def on_train_epoch_start(self):
            pass

    def fit_both(path=None, saver=None):
        model, fitter = Both(), trainer(max_epochs=2)
        fitter.callbacks += [saver] if saver else []
        loaders = [DataLoader(range(size), 2, True, seed=size) for size in (8, 3)]
        fitter.fit(model, lightning.pytorch.utilities.CombinedLoader(loaders, "max_size"), ckpt_path=path)
        return model.batches

    saver = Saver(tmp_path)
    saver.on_train_batch_start = lambda *_: None
    whole = fit_both(saver=saver)
    assert [fit_both(path) for path, _ in saver.saved] == [whole[done:] for _, done in saver.saved]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_fit_that_ended_at_max_steps_skips_no_batch_of_a_stream(tmp_path, num_workers):
    def fit_steps(steps, path=None):
        loader = DataLoader(unruly.ShuffleBuffer(12), 2, num_workers=num_workers)
        return fit(loader, resume=path, max_steps=steps, max_epochs=-1)

    head, fitter = fit_steps(3)
    fitter.save_checkpoint(tmp_path / "after")
    assert head + fit_steps(9, tmp_path / "after")[0] == fit_steps(9)[0]
