"""One rank of a job under Accelerate or Fabric. It prints what its loaders gave, as JSON."""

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


if __name__ == "__main__":
    # Through a file: the TCP store that they would start listens on every address.
    meeting, rank = Path("meeting").absolute().as_uri(), int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", meeting, world_size=2, rank=rank)
    found = {"accelerate": under_accelerate, "fabric": under_fabric}[sys.argv[1]]()
    torch.distributed.barrier()
    print(json.dumps(found))
