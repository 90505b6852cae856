"""Crops, tiles and bfloat16 through torch."""

import numpy as np
import pyarrow.parquet
import pytest
import torch

import chunkwell as cw
from chunkwell.torch import Loader
from support import assert_same, encoded, noise, write


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_crop_is_the_same_in_any_workers(new_path, context):
    schema = {"image": cw.Image(), "masks": cw.Mask(tile=(16, 16)), "boxes": cw.Boxes()}
    row = {"image": encoded(noise(40, 50, 3), "jpeg"), "masks": noise(1, 40, 50) > 9}
    ds = write(new_path(), schema, [{**row, "boxes": [[n, 0, 9, 9]]} for n in range(20)])
    options = {"shuffle": True, "crop": cw.crops.RandomResized(16, instances=["masks", "boxes"])}
    stream = ds.stream(3, **options)
    expected = [list(stream), list(stream)]
    workers = {"num_workers": 2, "multiprocessing_context": context, "persistent_workers": True}
    with Loader(ds, 3, **options, **(workers if context else {})) as loader:
        assert_same([list(loader), list(loader)], expected)


@pytest.mark.parametrize("workers", [0, 1])
def test_bfloat16_goes_from_torch_to_torch(new_path, workers):
    values = torch.arange(-32768, 32768, dtype=torch.int16).view(torch.bfloat16).reshape(4, -1)
    schema = {
        "fixed": cw.Tensor(torch.bfloat16, values.shape[1:]),
        "ragged": cw.Tensor("bfloat16"),
        "padded": cw.Tensor("bfloat16"),
    }
    ds = write(new_path(), schema, dict.fromkeys(schema, values))
    stock = torch.utils.data.DataLoader(ds, 4, num_workers=workers, collate_fn=cw.collate)
    for batch in *Loader(ds, 4, workers, pad="padded"), *stock:
        for name in schema:
            found = torch.stack(list(batch[name]))
            assert found.dtype == torch.bfloat16
            assert torch.equal(found.view(torch.int16), values.view(torch.int16))


def test_bfloat16_is_exported_as_float32(new_path, tmp_path):
    schema = {"v": cw.Tensor("bfloat16", (None,)), "m": cw.Tensor("bfloat16")}
    ds = write(new_path(), schema, [{"v": [1.5], "m": [[-2.25]]}])
    assert cw.ingest(ds, new_path()).schema["m"].dtype == "bfloat16"
    for name in "files", "a.jsonl", "a.parquet":
        ds.export(tmp_path / name, progress=False)
    assert_same(np.load(tmp_path / "files/1-m/00000000.npy"), np.array([[-2.25]], np.float32))
    assert (tmp_path / "a.jsonl").read_text() == '{"v": [1.5], "m": [[-2.25]]}\n'
    assert pyarrow.parquet.read_table(tmp_path / "a.parquet")["v"].to_pylist() == [[1.5]]
