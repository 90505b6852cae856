"""An `add_column` that is stopped, and run again."""

import os
import time
from functools import partial, wraps

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.curation import checkpoints
from chunkwell.util.functions import layered_stamp
from support import chunk_files, numbered, start_script

VECTOR = cw.Tensor("float32", (4,))


class Model:
    def __init__(self, weight=2.0, stop_at=None, error=KeyboardInterrupt):
        self.weight, self.stop_at, self.error, self.seen = weight, stop_at, error, []

    def __call__(self, batch):
        if self.stop_at in batch["id"]:
            raise self.error
        self.seen += batch["id"].tolist()
        return np.outer(batch["id"] + 1, [self.weight] * 4)


@pytest.fixture
def ds(tmp_path):
    return numbered(tmp_path / "ds", 100, chunk_size=400)


def stopped(ds, model):
    with pytest.raises(model.error):
        ds.add_column("v", VECTOR, model, batch_size=5)
    assert ds.refresh().columns == ["id"]


def finished(ds, model, weight=2.0):
    ds.add_column("v", VECTOR, model, batch_size=4)
    ds.gc(grace=0)
    assert np.allclose(ds["v"][:], np.outer(ds["id"][:] + 1, [weight] * 4))


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_it_goes_on_from_where_it_stopped(ds, tmp_path, monkeypatch, error):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS", 0)
    stopped(ds, Model(stop_at=40, error=error)), stopped(ds, Model(stop_at=70, error=error))
    with ds.writer() as writer:
        writer.delete(range(0, 50, 3)), writer.update(7, {"id": 700}), writer.append({"id": 100})
    ds.compact(), ds.gc(grace=0), ds.add_column("other", cw.Text(nullable=True))
    finished(ds, model := Model(2.000001))
    assert model.seen[model.seen.index(700) :] == [700, *range(70, 101)]
    assert not [*(tmp_path / "ds/drafts").iterdir(), *(tmp_path / "ds/writers").iterdir()]
    assert len(ds.history()) == 1


def test_it_goes_on_after_a_kill(bucket, tmp_path):
    ds = bucket.write({"id": cw.Tensor("int64", ())}, {"id": np.arange(300)})
    code = f"""
        import os, sys, time, chunkwell as cw
        ds = cw.open({bucket.url!r}, storage_options={bucket.options!r})
        def slow(batch):
            print(*batch["id"], flush=True), time.sleep(0.03)
            if batch["id"][0] == int(sys.argv[1]):
                os.kill(os.getpid(), 9)
            return [f"row {{n}}" for n in batch["id"]]
        ds.add_column("text", cw.Text(), slow, batch_size=5)
    """
    runs = [start_script(tmp_path, code, last).communicate(timeout=60)[0] for last in (250, -1)]
    assert ds.refresh()["text"][:] == [f"row {n}" for n in range(300)]
    first, second = (list(map(int, run.split())) for run in runs)
    assert first == list(range(255)) and second[20:] == list(range(second[20], 300))
    assert second[20] > 0


def test_other_weights_start_afresh(ds, caplog):
    stopped(ds, Model(stop_at=70))
    finished(ds, Model(2.01), 2.01)
    assert "other values" in caplog.text


def test_other_code_starts_afresh_even_if_few_values_differ(ds, caplog):
    stopped(ds, Model(stop_at=70))
    other = Model()
    ds.add_column("v", VECTOR, lambda b: other(b) * (b["id"] != 1)[:, None], batch_size=4)
    assert ds["v"][1].tolist() == [0] * 4 and "code" in caplog.text


@pytest.mark.parametrize("loss", ["drafts", "writers", "idle"])
def test_a_draft_that_is_damaged_or_collected_is_made_again(ds, tmp_path, loss):
    stopped(ds, Model(stop_at=70))
    (record,), (lease,) = ((tmp_path / "ds" / name).iterdir() for name in ("drafts", "writers"))
    if loss == "idle":
        for file in record, lease:
            os.utime(file, (time.time() - 8 * 86400,) * 2)
    else:
        record.write_bytes(b"{") if loss == "drafts" else lease.unlink()
    ds.gc(grace=0)
    assert record.exists() == (loss != "idle")
    finished(ds, model := Model())
    assert model.seen == list(range(100))


def test_each_branch_has_its_own_draft(ds):
    side = ds.branch("side")
    stopped(side, Model(stop_at=70)), finished(ds, Model(3.0), 3.0)
    finished(side, model := Model())
    assert model.seen[16:] == list(range(70, 100)) and len(chunk_files(side, "v")) == 4


def test_resume_can_be_turned_off(ds):
    stopped(ds, Model(stop_at=70))
    ds.add_column("v", VECTOR, model := Model(), batch_size=4, resume=False)
    assert model.seen == list(range(100))


def test_a_run_that_fails_at_once_leaves_the_earlier_work(ds):
    stopped(ds, Model(stop_at=70))
    with pytest.raises(KeyError):
        ds.add_column("v", VECTOR, lambda batch: batch["typo"], batch_size=4)
    ds.gc(grace=0), finished(ds, model := Model())
    assert model.seen[16:] == list(range(70, 100))


def test_only_rows_that_are_still_there_are_probed(ds):
    stopped(ds, Model(stop_at=70))
    with ds.writer() as writer:
        writer.delete(slice(0, None, 2))
    finished(ds, model := Model())
    assert all(number % 2 for number in model.seen) and len(model.seen) < 32


def test_the_code_under_a_decorator_counts():
    def stamp(inner):
        return layered_stamp(partial(wraps(inner)(lambda row: inner(row))))

    assert stamp(lambda row: 1) == stamp(lambda row: 1) != stamp(lambda row: 2)
