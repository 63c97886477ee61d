import lightning
import torch

import shmring


class Recorder(lightning.LightningModule):
    """Notes the samples of each epoch."""

    def __init__(self, make_loader=None):
        super().__init__()
        self.weight, self.seen, self.make_loader = torch.nn.Parameter(torch.ones(())), {}, make_loader

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, index):
        assert isinstance(self.trainer.train_dataloader, shmring.torch.DataLoader)
        self.seen.setdefault(self.current_epoch, []).extend(batch.tolist())
        return self.weight * 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options
    )
