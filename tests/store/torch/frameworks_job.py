"""One rank of a job under a framework. It prints what its loaders gave, as JSON."""

import json
import os
import sys
from pathlib import Path

import torch

import chunkwell as cw
from chunkwell.torch import Loader


def doubled(row):
    return {"id": row["id"], "twice": 2 * row["id"]}


def ids(batches):
    batches = list(batches)
    assert all(torch.equal(batch["twice"], 2 * batch["id"]) for batch in batches)
    return [batch["id"].tolist() for batch in batches]


def make(batch_size=2, workers=0, **options):
    return Loader(cw.open("ds"), batch_size, workers, transform=doubled, **options)


def under_accelerate():
    from accelerate import Accelerator, DataLoaderConfiguration

    accelerator, found = Accelerator(cpu=True, gradient_accumulation_steps=2), {}

    def gathered(loader):
        return [n for batch in loader for n in accelerator.gather_for_metrics(batch["id"]).tolist()]

    def syncs(loader, check=None):
        accelerator.step, seen = 0, []
        for _ in loader:
            if check:
                gathered(check), next(iter(check))
            with accelerator.accumulate():
                seen.append(accelerator.sync_gradients)
        return seen

    layer = torch.nn.Linear(1, 1)
    _, train, check = accelerator.prepare(layer, make(workers=2, shuffle=True), make())
    found["in order"], found["shuffled"] = gathered(check), [gathered(train), gathered(train)]
    stock = accelerator.prepare(torch.utils.data.DataLoader(range(11), 2))
    found["syncs"], found["stock syncs"] = syncs(train, check), syncs(stock)
    train.set_epoch(0)
    found["skipped"] = [gathered(accelerator.skip_first_batches(train, 1)), gathered(train)]

    accelerator.register_for_checkpointing(train)
    train.set_epoch(0)
    next(iter(train))
    accelerator.save_state("saved")
    accelerator.wait_for_everyone()
    gathered(train)
    accelerator.load_state("saved")
    found["resumed"] = gathered(train)

    for name, value in {"split_batches": True, "even_batches": False}.items():
        config = DataLoaderConfiguration(**{name: value})
        found[name] = ids(Accelerator(cpu=True, dataloader_config=config).prepare(make(4)))
    return found


def following():
    from accelerate import Accelerator

    accelerator, found = Accelerator(cpu=True), []
    loader = accelerator.prepare(make(shuffle=True, follow=True))
    for _ in range(4):
        with (ds := cw.open("ds")).writer() as writer:  # Each rank sees another newest version.
            writer.extend({"id": [1000 * ds.version + accelerator.process_index] * 2})
        rows = [n for batch in loader for n in accelerator.gather_for_metrics(batch["id"]).tolist()]
        found.append([loader.dataset.version, rows])
    return found


def under_fabric():
    from lightning.fabric import Fabric
    from lightning.fabric.strategies import DDPStrategy

    fabric = Fabric(
        accelerator="cpu", strategy=DDPStrategy(process_group_backend="gloo"), devices=2
    )
    fabric.launch()
    loader = make(workers=1, shuffle=True)
    train, check = fabric.setup_dataloaders(loader, make())
    assert (len(train), train.batch_size, len(train.dataset)) == (3, 2, 11)
    found = {"in order": ids(check), "shuffled": [ids(train)]}
    fabric.save("saved", {"loader": loader})
    found["shuffled"] += [ids(train), ids(train)]
    fabric.load("saved", {"loader": (loader := make(shuffle=True))})
    train = fabric.setup_dataloaders(loader)
    return {**found, "resumed": [ids(train), ids(train)]}


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def forward(self, id, noise):
        self.seen.append([id.tolist(), noise.tolist()])
        return {"loss": self.layer(noise[:, None].float()).square().mean()}


def noisy(row, rng):
    return {"id": row["id"], "noise": rng.random()}


def under_transformers():
    """Trains unbroken and from each checkpoint, with a prepared loader and an unprepared one."""
    from transformers import Trainer, TrainingArguments

    class WithLoader(Trainer):
        def get_train_dataloader(self):
            loader = Loader(cw.open("ds"), 2, workers, shuffle=True, transform=noisy)
            return self.accelerator.prepare(loader) if is_prepared else loader

    def train(checkpoint=None):
        settings = TrainingArguments(
            name,
            use_cpu=True,
            num_train_epochs=3,
            gradient_accumulation_steps=accumulated,
            save_strategy="no" if checkpoint else "steps",
            save_steps=1,
            report_to="none",
            disable_tqdm=True,
        )
        torch.manual_seed(0)
        (trainer := WithLoader(model := Recorder(), settings)).train(checkpoint)
        return {"seen": model.seen, "weight": model.layer.weight.item()}, trainer.state.global_step

    found = {}
    for name, is_prepared, workers, accumulated in ("a", True, 0, 2), ("b", False, 1, 1):  # noqa: B007
        unbroken, steps = train()
        found[name] = [unbroken, *(train(f"{name}/checkpoint-{n}")[0] for n in range(1, steps))]
    return found


def under_model_parallelism():
    """Of four ranks, each two share a model."""
    import lightning
    from lightning import fabric, pytorch
    from torch.distributed.device_mesh import init_device_mesh

    class Module(lightning.LightningModule):
        def configure_model(self):
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, batch, _):
            self.seen.append(batch)
            return self.layer(batch["id"][:, None].float()).mean()

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

    found, sizes = {}, {"data_parallel_size": 2, "tensor_parallel_size": 2}
    init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicas", "tp"))
    try:
        len(make())
    except cw.UsageError as error:
        found["unknown mesh"] = str(error)

    strategy = fabric.strategies.ModelParallelStrategy(lambda model, _: model, **sizes)
    (parallel := lightning.Fabric(accelerator="cpu", devices=4, strategy=strategy)).launch()
    found["fabric"] = ids(parallel.setup_dataloaders(make(shuffle=True)))
    found["not set up"] = ids(make(shuffle=True))
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    quiet |= {"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0}
    for shards in True, False:
        strategy = pytorch.strategies.ModelParallelStrategy(**sizes)
        trainer = lightning.Trainer(
            devices=4, strategy=strategy, use_distributed_sampler=shards, **quiet
        )
        trainer.fit(module := Module(), make(shuffle=True), make())
        found[f"trainer {shards}"] = ids(module.seen)
    replicated = lightning.Fabric(accelerator="cpu", devices=4, strategy="ddp")
    replicated.launch()
    found["ddp"] = ids(replicated.setup_dataloaders(make(shuffle=True)))
    lightning.Trainer(devices=1, **quiet).validate(module := Module(), make(), verbose=False)
    return found | {"alone": ids(module.seen)}


def disagreeing():
    from chunkwell.stream import agreement

    rank, ds, found = torch.distributed.get_rank(), cw.open("ds"), {}
    theirs = cw.open("ds", version=1 + rank)
    sampler = torch.utils.data.DistributedSampler(theirs, shuffle=False)
    if rank == 0:  # These meet no other, and must not be taken for any that follows.
        Loader(ds, 2, shuffle=True, world_size=1), Loader(ds, 20, world_size=1), ds.stream(20)
    own = [cw.ingest([{"id": n} for n in range(9 + k * rank)], f"own{rank}{k}") for k in (0, 1)]
    streams = {
        "view of another dataset": Loader(own[1], 2),
        "equal datasets": Loader(own[0], 2),
        "version": Loader(theirs, 2, shuffle=True),
        "version of a stream": theirs.stream(2, rank=rank, world_size=2),
        "version with a sampler": Loader(theirs, 3, sampler=sampler),
        "view": Loader(ds.select(slice(rank, 8 + rank)), 2),
        "order": Loader(ds, 2, shuffle=True, seed=rank),
        "order of a sampler": Loader(ds, 2, sampler=[rank, 5]),
        "alone": Loader(theirs, 20, world_size=1),
        "seeds in order": Loader(ds, 20, seed=rank),
        "late": Loader(theirs, 30),
        "looked at": Loader(ds, 7, shuffle=True),
    }
    for name, stream in streams.items():
        if name in ("late", "looked at"):
            agreement._WAIT_SECONDS = 0.1
            if rank == 0:
                next(iter(stream))
                stream.set_epoch(0)
            torch.distributed.barrier()
        else:
            agreement._WAIT_SECONDS = 60
        try:
            found[name] = [n for batch in stream for n in batch["id"].tolist()]
        except cw.UsageError as error:
            found[name] = str(error)
    return found


JOBS = {
    "accelerate": under_accelerate,
    "following": following,
    "fabric": under_fabric,
    "transformers": under_transformers,
    "model parallelism": under_model_parallelism,
    "disagreeing": disagreeing,
}

if __name__ == "__main__":
    # Through a file: the TCP store that they would start listens on every address.
    meeting, rank = Path("meeting").absolute().as_uri(), int(os.environ["RANK"])
    ranks = int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
    found = JOBS[sys.argv[1]]()
    torch.distributed.barrier()
    print(json.dumps(found), flush=True)
    # gloo's threads may still be freeing the last gathered tensors, which aborts an exiting Python.
    torch.distributed.destroy_process_group()
