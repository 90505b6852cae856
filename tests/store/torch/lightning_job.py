"""Trains without a break, then again from each checkpoint, and records the batches of each run."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy

import chunkwell as cw
from chunkwell.torch import Loader


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.trained, self.validated = torch.nn.Linear(1, 1), [], []

    def training_step(self, batch, _):
        self.trained.append([self.current_epoch, batch["id"].tolist()])
        return self.layer(batch["id"][:, None].float()).mean()

    def validation_step(self, batch, _):
        self.validated += batch["id"].tolist()

    def on_validation_epoch_start(self):
        self.validated = []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


def fit(name, ranks, workers, callbacks=(), checkpoint=None):
    ds, model = cw.open("ds"), Recorder()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy=DDPStrategy(process_group_backend="gloo") if ranks > 1 else "auto",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    train = Loader(ds, 4, workers, shuffle=True, seed=7, persistent_workers=True)
    if ranks > 1 and not torch.distributed.is_initialized():
        # Through a file: the TCP store that Lightning would start listens on every address.
        rank, meeting = int(os.environ["LOCAL_RANK"]), Path("meeting").absolute().as_uri()
        torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
    trainer.fit(model, train, Loader(ds, 2), ckpt_path=checkpoint)
    Path(f"{name}.{trainer.global_rank}.json").write_text(
        json.dumps([model.trained, model.validated])
    )


if __name__ == "__main__":
    ranks, workers = map(int, sys.argv[1:3])
    savers = [
        ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(".", "{epoch}", save_on_train_epoch_end=True, save_top_k=-1),
    ]
    fit("unbroken", ranks, workers, savers)
    for name in sys.argv[3:]:
        fit(name, ranks, workers, checkpoint=f"{name}.ckpt")
