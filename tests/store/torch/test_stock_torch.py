"""torch's own types going in, and torch's own DataLoader reading."""

import hashlib
import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch.utils.data import DataLoader

import chunkwell as cw
from support import DATA, as_batch, assert_same, expected_files, needs_data, write


def test_float64_keeps_its_bits_in_numpy_and_torch(new_path):
    values = np.array([1e300, np.pi])
    ds = write(new_path(), {"x": cw.Tensor("float64", ())}, {"x": values.tolist()})
    assert_same(ds[:]["x"], values)
    for collate in None, cw.collate:
        (batch,) = DataLoader(ds, 2, collate_fn=collate)
        assert_same(batch["x"].numpy(), values)


def test_tensors_serve_as_values_labels_dtypes_and_indices(column, mixed, rows):
    given = [torch.tensor([1.5], dtype=torch.bfloat16), torch.ones(2, 3, requires_grad=True).T]
    stored = column(cw.Tensor(torch.float32), *given)[:]
    assert_same(stored, [np.array([1.5], "f4"), np.ones((3, 2), "f4")])
    assert column(cw.Label(["a", "b"]), torch.tensor(1))[0] == 1
    assert_same(mixed[torch.tensor(2)], rows[2])
    assert_same(mixed[torch.tensor([4, 3])], as_batch([rows[4], rows[3]]))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_stock_dataloader_with_workers(mixed, rows, start):
    mixed[3]
    options = {"num_workers": 2, "collate_fn": cw.collate, "multiprocessing_context": start}
    assert_same(list(DataLoader(mixed, 30, **options)), [as_batch(rows[:30]), as_batch(rows[30:])])


@needs_data
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_comes_back_exactly(new_path):
    name = "coco/tiny_coco/annotations/instances_train2017.json"
    coco, digests = COCO(DATA / name), expected_files(name)[name]["masks"]
    schema = {
        "image": cw.Image("RGB"),
        "masks": cw.Mask(),
        "labels": cw.Tensor("int32", (None,)),
        "metadata": cw.Json(),
    }
    given, expected = [], []
    for info in coco.imgs.values():
        path, notes = (
            DATA / "coco/tiny_coco/train2017" / info["file_name"],
            coco.imgToAnns[info["id"]],
        )
        masks = np.array([coco.annToMask(note) for note in notes], bool)
        row = {
            "image": path,
            "masks": masks.reshape(-1, info["height"], info["width"]),
            "labels": np.array([note["category_id"] for note in notes], np.int32),
            "metadata": json.loads(json.dumps({**info, "annotations": notes})),
        }
        given.append(row)
        expected.append({**row, "image": np.array(Image.open(path).convert("RGB"))})
    ds = write(new_path(), schema, given, chunk_size="1MB")
    for row, wanted in zip(ds, expected, strict=True):
        assert_same(row, wanted)
        for note, mask in zip(row["metadata"]["annotations"], row["masks"], strict=True):
            assert hashlib.sha256(mask).hexdigest()[:16] == digests[str(note["id"])][1]
    batches = [as_batch(expected[start : start + 10], schema) for start in range(0, 50, 10)]
    assert_same(ds[10:20], batches[1])
    assert_same(list(ds.stream(10)), batches)
    assert_same(list(DataLoader(ds, 10, num_workers=2, collate_fn=cw.collate)), batches)
