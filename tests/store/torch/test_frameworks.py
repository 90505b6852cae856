"""The loader under Accelerate and Fabric, and where Lightning's Trainer would rebuild it."""

import copy
import inspect
import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import lightning
import pytest
import torch

import chunkwell as cw
from chunkwell.torch import Loader
from support import finish, flat, ids, numbered, run_script, start_script

JOB = Path(__file__).with_name("frameworks_job.py").read_text()
TWO_RANKS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
TWO_RANKS |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path / "ds", 11)


def on_two_ranks(folder, framework):
    envs = [{**TWO_RANKS, "RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    jobs = [start_script(folder, JOB, framework, env=env) for env in envs]
    try:
        return [json.loads(finish(job).splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


def test_accelerate(ds, tmp_path):
    whole = ds.stream(shuffle=True)
    epochs = [flat(whole), flat(whole)]
    ranks = on_two_ranks(tmp_path, "accelerate")
    for found in ranks:
        assert found["in order"] == list(range(11)) and found["shuffled"] == epochs
        assert found["syncs"] == found["stock syncs"] == [False, True, True]
        assert found["skipped"] == [epochs[0][4:], epochs[1]] and found["resumed"] == epochs[0][4:]
    assert [found["split_batches"] for found in ranks] == [
        [[0, 1], [4, 5], [8, 9]],
        [[2, 3], [6, 7], [10, 0]],
    ]
    assert [found["even_batches"] for found in ranks] == [
        [[0, 1, 2, 3], [8, 9]],
        [[4, 5, 6, 7], [10]],
    ]


def test_accelerate_moves_batches_to_its_device(ds, tmp_path):
    code = """
        import accelerate, torch, chunkwell as cw
        from chunkwell.torch import Loader
        accelerator = accelerate.Accelerator()
        accelerator.state.device = torch.device("meta")
        moved = accelerator.prepare(Loader(cw.open("ds"), 6))
        left = accelerator.prepare(Loader(cw.open("ds"), 6), device_placement=[False])
        for loader in moved, accelerate.skip_first_batches(moved, 1), left:
            print(*[f"{batch['id'].device.type} {len(batch['id'])}" for batch in loader])
    """
    assert run_script(tmp_path, code) == "meta 6 meta 5\nmeta 5\ncpu 6 cpu 5\n"


def test_accelerates_own_checkpoint_holds_a_stateful_loaders_place(ds, tmp_path):
    code = """
        import accelerate, chunkwell as cw
        from chunkwell.torch import Loader
        config = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        loader = accelerator.prepare(Loader(cw.open("ds"), 6))
        next(iter(loader)), accelerator.save_state("saved")
        list(loader), accelerator.load_state("saved")
        print(*[batch["id"].tolist() for batch in loader])
    """
    assert run_script(tmp_path, code) == "[6, 7, 8, 9, 10]\n"


def test_fabric(ds, tmp_path):
    for rank, found in enumerate(on_two_ranks(tmp_path, "fabric")):
        stream = ds.stream(2, shuffle=True, rank=rank, world_size=2)
        epochs = [ids(stream) for _ in range(3)]
        assert (found["shuffled"], found["resumed"]) == (epochs, epochs[1:])
        assert found["in order"] == ids(ds.stream(2, rank=rank, world_size=2))


class Subclass(Loader):
    def __init__(self, source):
        super().__init__(source, 2, 0, True, transform=negated)


def negated(row):
    return {"id": -row["id"]}


class Recorder(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        self.layer, self.trained, self.make = torch.nn.Linear(1, 1), [], make

    def training_step(self, batch, _):
        self.trained.append(batch["id"].tolist())
        return self.layer(batch["id"][:, None].float()).mean()

    def predict_step(self, batch, _):
        return batch

    def train_dataloader(self):
        return self.make()

    predict_dataloader = train_dataloader

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("kind", ["shuffled", "in order", "subclass"])
def test_a_trainer_overfits_and_predicts_with_the_loaders_own_options(ds, tmp_path, kind, in_hook):
    def make():
        if kind == "subclass":
            return Subclass(ds)
        return Loader(ds, 2, 0, kind == "shuffled", transform=negated)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, overfit_batches=2, **quiet)
    trainer.fit(model := Recorder(make), None if in_hook else make())
    assert model.trained == [[0, -1], [-2, -3]] * 3
    predicted = lightning.Trainer(accelerator="cpu", **quiet).predict(
        model, None if in_hook else make()
    )
    assert flat(predicted) == flat(make())


def test_a_loader_is_a_stream_and_a_dataloader(ds):
    loader = pickle.loads(pickle.dumps(Loader(ds, 2, shuffle=True, rank=1, world_size=2)))
    assert isinstance(loader, cw.Stream) and isinstance(loader, torch.utils.data.DataLoader)
    loader.sampler.set_epoch(3)
    assert (loader.sampler.epoch, len(loader.sampler)) == (3, 6)
    assert list(loader.sampler) == flat(loader)
    assert list(inspect.signature(Loader).parameters)[:2] == ["dataset", "batch_size"]
    with pytest.raises(cw.UsageError, match="loses its order"):
        list(torch.utils.data.DataLoader(loader.dataset, collate_fn=loader.collate_fn))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_sampler_keeps_its_loader_and_a_copy_follows_the_copy(ds, clone):
    loader = Loader(ds, 2, shuffle=True)
    sampler, copied = clone((loader.sampler, loader))
    sampler.set_epoch(5)
    assert (copied.epoch, loader.epoch) == (5, 0)
    alone = clone(Loader(ds, 2, shuffle=True).sampler)
    alone.set_epoch(5)
    assert list(alone) == flat(copied)


def test_a_subclass_keeps_its_own_metaclass_mixins_and_collate_fn(ds):
    class Mixin(metaclass=type("Meta", (type(Protocol),), {})):
        def __init__(self, source):
            super().__init__(source, 6, collate_fn=self.collate_fn)

        def collate_fn(self, rows):
            return len(rows)

    class Counts(Mixin, Loader):
        pass

    @dataclass
    class Sized(Loader):
        size: int

        def __post_init__(self):
            super().__init__(ds, self.size, collate_fn=len)

    assert list(loader := Counts(ds)) == list(Sized(6)) == [6, 5] and loader.collate_fn("ab") == 2
