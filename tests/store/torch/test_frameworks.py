"""The loader under Accelerate, transformers, Fabric and Lightning."""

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
LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "GLOO_SOCKET_IFNAME": "lo"}
LOOPBACK |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path / "ds", 11)


def on_ranks(folder, framework, count=2):
    shared = LOOPBACK | dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(count))
    envs = [shared | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)) for rank in range(count)]
    jobs = [start_script(folder, JOB, framework, env=env) for env in envs]
    try:
        return [json.loads(finish(job).splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


def test_accelerate(ds, tmp_path):
    whole = ds.stream(shuffle=True)
    epochs = [flat(whole), flat(whole)]
    ranks = on_ranks(tmp_path, "accelerate")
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


def test_ranks_follow_the_same_versions_under_accelerate(ds, tmp_path):
    first, second = on_ranks(tmp_path, "following")
    assert first == second
    for epoch, (version, rows) in enumerate(first):
        (stream := cw.open(tmp_path / "ds", version).stream(shuffle=True)).set_epoch(epoch)
        assert version >= 2 + 2 * epoch and rows == flat(stream)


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
    for rank, found in enumerate(on_ranks(tmp_path, "fabric")):
        stream = ds.stream(2, shuffle=True, rank=rank, world_size=2)
        epochs = [ids(stream) for _ in range(3)]
        assert (found["shuffled"], found["resumed"]) == (epochs, epochs[1:])
        assert found["in order"] == ids(ds.stream(2, rank=rank, world_size=2))


@pytest.mark.parametrize("ranks", [1, 2])
def test_hugging_faces_trainer_resumes_exactly_from_every_step(ds, tmp_path, ranks):
    for rank, found in enumerate(on_ranks(tmp_path, "transformers", ranks)):
        stream = ds.stream(2, shuffle=True, rank=rank, world_size=ranks)
        expected, count = [batch for _ in range(3) for batch in ids(stream)], len(stream)
        for name, accumulated in ("a", 2), ("b", 1):
            unbroken, *resumed = found[name]
            assert [rows for rows, _ in unbroken["seen"]] == expected
            starts = [n for n in range(1, 3 * count) if n % count % accumulated == 0]
            assert resumed == [unbroken | {"seen": unbroken["seen"][start:]} for start in starts]


def test_batches_of_an_unprepared_loader_can_be_skipped(ds, tmp_path):
    code = """
        import accelerate, chunkwell as cw
        from chunkwell.torch import Loader
        from support import ids
        skipped = accelerate.skip_first_batches(Loader(cw.open("ds"), 4, 2), 1)
        print(len(skipped), ids(skipped))
        abandoned = iter(skipped)
        next(abandoned)
        newer = iter(skipped)
        first = next(newer)
        del abandoned
        print(ids([first, *newer]))
        # Early Trainers of transformers 5 resume so, and call no set_epoch that a loader sees.
        trainer = {"__name__": "transformers.trainer", "skip": accelerate.skip_first_batches}
        exec("def resume(loader, epoch): return skip(loader, 1)", trainer)
        print(ids(trainer["resume"](Loader(cw.open("ds"), 4, shuffle=True), 3)))
    """
    (stream := ds.stream(4, shuffle=True)).set_epoch(3)
    rest = [[4, 5, 6, 7], [8, 9, 10]]
    assert run_script(tmp_path, code) == f"2 {rest}\n{rest}\n{ids(stream)[1:]}\n"


def test_ranks_that_share_a_model_get_the_same_rows(ds, tmp_path):
    for rank, found in enumerate(on_ranks(tmp_path, "model parallelism", 4)):
        share = {"rank": rank // 2, "world_size": 2}
        trained = ids(ds.stream(2, shuffle=True, **share))
        assert found["fabric"] == found["not set up"] == trained
        assert found["trainer True"] == trained + ids(ds.stream(2, **share))
        assert found["trainer False"] == found["trainer True"]
        assert found["ddp"] == ids(ds.stream(2, shuffle=True, rank=rank, world_size=4))
        assert found["alone"] == ids(ds.stream(2))
        assert "over 'tp'" in found["unknown mesh"] and "rank=" in found["unknown mesh"]


def test_ranks_agree_on_what_they_divide_or_all_stop(ds, tmp_path):
    with ds.writer() as writer:
        writer.append({"id": 11})
    first, second = on_ranks(tmp_path, "disagreeing")
    for name in first:
        if (fact := name.split()[0]) in ("version", "view", "order"):
            assert first[name] == second[name] and f"since their {fact}" in first[name]
    assert (first["alone"], second["alone"]) == ([*range(11)], [*range(12)])
    assert sorted(first["equal datasets"] + second["equal datasets"]) == [*range(9)]
    for name in "seeds in order", "looked at":
        assert sorted(first[name] + second[name]) == [*range(12)]
    assert "rank 0 has 1 " in second["late"] and "rank 1 has 2 " in second["late"]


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


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("saved", ["last", "afterwards"])
def test_a_trainer_that_was_stopped_goes_on_where_it_was(ds, tmp_path, saved, limit):
    def fit(steps, checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_last=True)
        quiet = {"logger": False, "enable_progress_bar": False, "limit_train_batches": limit}
        trainer = lightning.Trainer(accelerator="cpu", max_steps=steps, callbacks=saver, **quiet)
        trainer.fit(model := Recorder(lambda: Loader(ds, 2, shuffle=True)), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "afterwards.ckpt")
        return model.trained

    stream, checkpoint = ds.stream(2, shuffle=True), tmp_path / f"{saved}.ckpt"
    expected = [batch for _ in range(6) for batch in ids(stream)[:limit]][:21]
    assert fit(7) + fit(15, checkpoint) + fit(21, checkpoint) == expected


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
