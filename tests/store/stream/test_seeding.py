import random
import threading

import numpy as np
import pytest
import torch

from chunkwell.torch import Loader
from support import numbered


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("numbered") / "ds", 96)


def augment(row):
    draws = [random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()]
    return {"draws": np.array(draws)}


def mix(rows):
    return {"draws": np.stack([row["draws"] for row in rows]) + np.random.random()}


def two_epochs(batches):
    """The transform's draws, and those that the loop makes meanwhile."""
    pairs = [(np.asarray(b["draws"]), torch.rand(()).item()) for _ in range(2) for b in batches]
    return np.concatenate([draws for draws, _ in pairs]).tolist(), [own for _, own in pairs]


@pytest.mark.parametrize("collate_fn", [None, mix])
def test_torchs_seed_fixes_the_draws_alike_on_threads_and_in_workers(ds, collate_fn, monkeypatch):
    monkeypatch.setattr("chunkwell.stream.recipe._LARGE_ROW_BYTES", 0)  # Batches come in pieces.

    def run(seed, **options):
        torch.manual_seed(seed)
        with Loader(ds, 8, transform=augment, collate_fn=collate_fn, **options) as loader:
            return two_epochs(loader)

    draws, own = expected = run(0, num_workers=2)
    for options in [{"threads": n} for n in (1, 4)] + [
        {"num_workers": 1, "persistent_workers": True}
    ]:
        assert run(0, **options) == expected
    assert len(np.unique(draws)) == 2 * 96 * 3 and len(set(own)) == len(own)
    assert not np.isin(run(1, threads=4)[0], draws).any()


def test_each_new_loader_draws_afresh(ds):
    first, second = (next(iter(Loader(ds, 8, transform=augment, threads=2))) for _ in range(2))
    assert not np.isin(first["draws"], second["draws"]).any()


def test_a_stream_draws_on_threads_as_it_does_without(ds):
    def run(threads):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return two_epochs(ds.stream(8, transform=augment, threads=threads))

    assert run(4) == run(0)


def test_without_threads_or_workers_a_loader_leaves_the_generators_alone(ds):
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    expected = [augment(row)["draws"].tolist() for row in ds]
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    assert next(iter(Loader(ds, 96, transform=augment)))["draws"].tolist() == expected


def test_a_worker_init_fn_keeps_its_own_seeding(ds):
    loader = Loader(ds, 96, 1, transform=augment, worker_init_fn=np.random.seed)
    assert next(iter(loader))["draws"][:, 1].tolist() == np.random.RandomState(0).rand(96).tolist()


def test_a_transform_that_takes_rng_still_runs_on_several_threads(ds):
    together = threading.Barrier(2)

    def meet(row, rng):
        if row["id"] in (8, 16):
            together.wait(60)
        return {"id": row["id"], "draw": rng.random()}

    assert torch.cat([b["id"] for b in Loader(ds, 8, transform=meet, threads=2)]).tolist() == [
        *range(96)
    ]
