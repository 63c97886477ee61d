"""Run under torchrun by test_distributed.py: writes what this rank saw."""

import itertools
import json
import sys
from pathlib import Path

import torch
import torch.distributed as distributed
from sample_datasets import Calling, flat
from torch.utils import data

import shmring
from shmring.torch import DataLoader


def partitioned():
    report = {}
    for kind in shmring.DataLoader, DataLoader:
        loader = kind(range(17), 4, True, num_workers=1, auto_distributed_partitioning=True)
        report[kind.__module__] = [[batch.tolist() for batch in loader] for _ in range(2)]
    return report


def weights(kind):
    torch.manual_seed(0)
    dataset = data.TensorDataset(torch.randn(50, 4), torch.randn(50, 1))
    model = torch.nn.parallel.DistributedDataParallel(
        torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
    )
    optimizer, sampler = torch.optim.SGD(model.parameters(), 0.1), data.DistributedSampler(dataset)
    loader = kind(dataset, 4, sampler=sampler, num_workers=1)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for inputs, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
    return [parameter.tolist() for parameter in model.parameters()]


def accelerated():
    from accelerate import Accelerator

    accelerator, dataset = Accelerator(cpu=True), range(17)
    loader = accelerator.prepare(DataLoader(dataset, 4, True))
    loader.base_dataloader = DataLoader(
        dataset, batch_sampler=loader.batch_sampler, num_workers=1, collate_fn=ours_only
    )
    return [
        [sample for batch in loader for sample in accelerator.gather_for_metrics(batch).tolist()]
        for _ in range(2)
    ]


def ours_only(samples):
    assert shmring.get_worker_info()
    return data.default_collate(samples)


def lightning_fit():
    from lightning_model import Recorder, trainer

    model = Recorder()
    trainer(max_epochs=2, devices=2, strategy="ddp").fit(
        model, DataLoader(range(16), 4, True, num_workers=1, seed=1)
    )
    return model.seen


def augmented_loader(**options):
    torch.manual_seed(distributed.get_rank())
    return DataLoader(Calling(16, lambda index: index + torch.rand(()) / 2), 2, num_workers=1, **options)


def checkpointed(folder):
    from torch.distributed import checkpoint

    loader, resumed = (augmented_loader(shuffle=True, auto_distributed_partitioning=True) for _ in "ab")
    batches = iter(loader)
    next(batches)
    checkpoint.save({"loader": loader}, checkpoint_id=f"{folder}/distributed")
    whole = [flat(batches), flat(loader)]
    checkpoint.load({"loader": resumed}, checkpoint_id=f"{folder}/distributed")
    return whole, [flat(resumed), flat(resumed)]


def accelerate_resumed(folder):
    from accelerate import Accelerator, DataLoaderConfiguration

    def run(resumes):
        options = DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator, ours = Accelerator(cpu=True, dataloader_config=options), augmented_loader(shuffle=True)
        loader, seen = accelerator.prepare(ours), []
        loader.base_dataloader = DataLoader(ours.dataset, batch_sampler=loader.batch_sampler, num_workers=1)
        if resumes:
            accelerator.load_state(f"{folder}/accelerate{distributed.get_rank()}")
        for batch in itertools.chain(loader, loader):
            seen += [*batch.tolist(), torch.rand(()).item()]
            if len(seen) == 6 and not resumes:
                accelerator.save_state(f"{folder}/accelerate{distributed.get_rank()}")
        return seen

    return run(False)[6:], run(True)


def lightning_resumed(folder):
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning_model import Recorder, trainer

    def fit(path):
        model, saver = Recorder(), ModelCheckpoint(folder, "{step}", every_n_train_steps=2, save_top_k=-1)
        fitter = trainer(max_epochs=2, devices=2, strategy="ddp", callbacks=[saver])
        fitter.fit(model, augmented_loader(shuffle=True), ckpt_path=path)
        return [sample for samples in model.seen.values() for sample in samples]

    return fit(None)[4:], fit(f"{folder}/step=2.ckpt")


if __name__ == "__main__":
    folder, *parts = sys.argv[1:]
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    jobs = {
        "partitioned": partitioned,
        "weights": lambda: [weights(DataLoader), weights(data.DataLoader)],
        "accelerated": accelerated,
        "lightning": lightning_fit,
        "checkpointed": lambda: checkpointed(folder),
        "accelerate resumed": lambda: accelerate_resumed(folder),
        "lightning resumed": lambda: lightning_resumed(folder),
    }
    Path(folder, f"{rank}.json").write_text(json.dumps({part: jobs[part]() for part in parts}))
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
