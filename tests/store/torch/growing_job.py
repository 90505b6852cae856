"""One rank that trains under Lightning on a dataset that grows, and resumes from checkpoints.

It prints the version and the rows of each batch, by run.
"""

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

RANKS, RANK = int(sys.argv[1]), int(os.environ["LOCAL_RANK"])


def change(count):
    """Appends rows, or deletes them if `count` is negative."""
    with (ds := cw.open("ds")).writer() as writer:
        writer.delete(slice(max(-count, 0)))
        writer.extend({"id": range(first := 1000 * (2 * ds.version + RANK), first + count)})


class Recorder(lightning.LightningModule):
    def __init__(self, changes=()):
        super().__init__()
        self.layer, self.changes, self.seen = torch.nn.Linear(1, 1), changes, []

    def record(self, stage, loader, batch):
        self.seen.append([stage, self.current_epoch, loader.dataset.version, batch["id"].tolist()])

    def training_step(self, batch, step):
        self.record("train", self.trainer.train_dataloader, batch)
        if self.changes and step == 1:  # The ranks do so at different moments.
            change(self.changes[self.current_epoch])
        return self.layer(batch["id"][:, None].float()).mean() * 0

    def validation_step(self, batch, _):
        self.record("check", self.trainer.val_dataloaders, batch)

    def predict_step(self, batch, _):
        self.record("predict", self.trainer.predict_dataloaders, batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


class AfterValidation(ModelCheckpoint):
    """A Trainer takes only one callback of a class with the same settings."""


def trainer(callbacks=(), max_steps=-1):
    return lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy=DDPStrategy(process_group_backend="gloo") if RANKS > 1 else "auto",
        max_epochs=3,
        max_steps=max_steps,
        num_sanity_val_steps=0,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def fit(model, ds, follow, callbacks=(), checkpoint=None):
    loaders = Loader(ds, 4, shuffle=True, follow=follow), Loader(ds, 4, follow=follow)
    # With a limit, Lightning resumes in another way, and from an epoch's end it loses one epoch.
    max_steps = 999 if follow and checkpoint and not checkpoint.startswith("epoch") else -1
    trainer(callbacks, max_steps).fit(model, *loaders, ckpt_path=checkpoint)
    return model.seen


if __name__ == "__main__":
    if RANKS > 1:
        # Through a file: the TCP store that Lightning would start listens on every address.
        meeting = Path("meeting").absolute().as_uri()
        torch.distributed.init_process_group("gloo", meeting, world_size=RANKS, rank=RANK)
    savers = [
        ModelCheckpoint(".", "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(".", "{epoch}", save_on_train_epoch_end=True, save_top_k=-1),
        AfterValidation(".", "checked {epoch}", save_on_train_epoch_end=False, save_top_k=-1),
    ]
    found = {"unbroken": fit(Recorder([17, -20 // RANKS, 21]), cw.open("ds"), True, savers)}
    newest = cw.open("ds")
    for name in sorted(file.stem for file in Path().glob("*.ckpt")):
        for follow in False, True:
            ds = cw.open("ds", 0) if follow else newest
            found[f"{name} {follow}"] = fit(Recorder(), ds, follow, checkpoint=f"{name}.ckpt")
    for call in "validate", "predict":
        getattr(trainer(), call)(model := Recorder(), Loader(cw.open("ds", 1), 4, follow=True))
        found[call] = model.seen
    print(json.dumps(found))
    if RANKS > 1:
        torch.distributed.destroy_process_group()
