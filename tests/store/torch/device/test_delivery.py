import copy
import pickle
from itertools import islice

import numpy as np
import pytest
import torch

import chunkwell as cw
from chunkwell.spikes import Frames
from chunkwell.torch import Loader
from chunkwell.transforms import Normalize
from devices import GPU, on_each_device, on_host
from photo_files import photo_dataset
from support import assert_same, events, flat, ids, noise, our_threads, until, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
NORMALISED = {"transform": {"x": Normalize(0.5, 0.25)}, "shuffle": True}


@pytest.fixture(params=["at once", "ahead"])
def ds(new_path, request, monkeypatch):
    if request.param == "ahead":
        monkeypatch.setattr("chunkwell.torch.device.delivery.LARGE_BYTES", 0)
    schema = {"id": cw.Tensor("int64", ()), "x": cw.Tensor("uint8", (5,))}
    return write(new_path(), schema, {"id": np.arange(40), "x": noise(40, 5)})


@on_each_device
@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_counts_only_delivered_batches(ds, device, workers):
    stream = ds.stream(3, **NORMALISED)
    first, second = list(stream), list(stream)
    with Loader(ds, 3, workers, device=device, persistent_workers=True, **NORMALISED) as loader:
        found = list(islice(loader, 4))
        for other in pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader):
            other.load_state_dict(loader.state_dict())
            assert_same(on_host([found + list(other), list(other)], device), [first, second])
            other.close()
        assert_same(on_host(list(loader), device), second)
    until(lambda: not our_threads())


@on_each_device
def test_a_loader_follows_its_dataset(ds, device):
    loader = Loader(ds, 8, device=device, follow=True, **NORMALISED)
    assert sorted(flat(loader)) == list(range(40))
    with ds.writer() as writer:
        writer.append({"id": 40, "x": noise(5)})
    assert sorted(flat(loader)) == list(range(41))


@on_each_device
def test_the_batches_before_an_error_arrive(ds, device):
    loader, seen = (
        Loader(
            ds,
            4,
            threads=2,
            transform={"id": lambda n: 1 // int(n - 22) * 0 + n} | NORMALISED["transform"],
            device=device,
        ),
        [],
    )
    with pytest.raises(ZeroDivisionError, match="row 22"):
        seen.extend(ids([batch])[0] for batch in loader)
    assert seen == np.arange(20).reshape(5, 4).tolist()
    until(lambda: not our_threads())


@on_each_device
def test_the_batches_before_a_failed_copy_arrive(ds, device):
    def widened(number):
        return np.longdouble(number) if number >= 24 else number

    seen = []
    with pytest.raises(TypeError):
        seen.extend(
            ids([batch])[0]
            for batch in Loader(ds, 4, transform={"id": widened}, threads=2, device=device)
        )
    assert seen == np.arange(24).reshape(6, 4).tolist()


@on_each_device
def test_with_no_threads_a_collate_fn_may_reuse_its_tensor(ds, device):
    own = torch.empty(4, dtype=torch.int64)

    def refill(rows):
        return own.copy_(torch.tensor([row["id"].item() for row in rows]))

    found = [batch.tolist() for batch in Loader(ds, 4, collate_fn=refill, device=device)]
    assert found == np.arange(40).reshape(10, 4).tolist()


@on_each_device
def test_under_lightning_and_accelerate(ds, device, tmp_path):
    import lightning
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    stream, seen = ds.stream(8, **NORMALISED), []
    expected = [*stream, *stream]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(5, 1)

        def training_step(self, batch):
            seen.append(on_host(batch, device))
            return self.layer(batch["x"]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(
        accelerator=device, devices=1, max_epochs=2, barebones=True, default_root_dir=tmp_path
    )
    trainer.fit(Model(), Loader(ds, 8, device=device, **NORMALISED))
    assert_same(seen, expected)
    try:
        accelerator = Accelerator(cpu=device == "cpu")
        loader = accelerator.prepare(Loader(ds, 8, device=device, **NORMALISED))
        rest = [*accelerator.skip_first_batches(loader, 2), *loader]
        assert_same(on_host(rest, device), expected[2:])
    finally:
        AcceleratorState._reset_state(True)


def digest(tensor):
    flat = tensor.reshape(-1).view(torch.uint8)
    return (flat * (torch.arange(len(flat), device=flat.device) % 8191 + 1)).sum()


def rows_of_each_kind(path, kind):
    if kind == "photos":
        options = {"crop": cw.crops.RandomResized(96), "columns": "image", "gpu_decode": True}
        return photo_dataset(path)[0], "image", options
    if kind == "events":
        made = {"x": [events(2000, seed=n) for n in range(32)]}
        frames = Frames((34, 34, 2), "10ms", 30)
        return write(path, {"x": cw.Events((34, 34, 2))}, made), "x", {"transform": frames}
    shape = (100,) if kind == "small" else (256, 256, 3)
    ds = write(path, {"x": cw.Tensor("uint8", shape)}, {"x": noise(32, *shape)})
    return ds, "x", {"transform": {"x": Normalize(0.5, 0.25)}} if kind == "normalised" else {}


@pytest.mark.parametrize(
    ("kind", "device", "count"),
    [
        ("large", "cpu", 60),
        *[
            pytest.param(kind, "cuda", 2000, marks=GPU)
            for kind in ("small", "large", "normalised", "events", "photos")
        ],
    ],
)
def test_no_batch_changes_after_it_is_delivered(new_path, kind, device, count):
    """Each batch is dropped while the work that reads it still waits behind a long kernel."""
    ds, name, options = rows_of_each_kind(new_path(), kind)
    # A row's crop depends on its position, so photos are compared with those on an idle GPU.
    rows = np.random.default_rng(0).integers(0, len(ds), (count, 8))
    view, found, kept = ds.select(rows.ravel()), [], []
    if kind == "photos":
        idle = Loader(view, 8, device=device, threads=0, **options)
        expected = [digest(batch[name]).item() for batch in idle]
    else:
        (whole,) = ds.stream(len(ds), **options)
        values = torch.from_numpy(whole[name]).to(device)
        expected = [digest(values[own]).item() for own in rows]
    for number, batch in enumerate(Loader(view, 8, device=device, **options)):
        if device == "cuda":
            torch.cuda._sleep(1_000_000 if number % 100 else 50_000_000)
        found.append(digest(batch[name]))
        kept += [batch[name]] * (number % 50 == 0)
    assert torch.stack(found).tolist() == expected
    assert [digest(one).item() for one in kept] == expected[::50]
