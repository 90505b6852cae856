"""Every tensor of a batch arrives, whatever holds it."""

from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

import chunkwell as cw
from chunkwell.torch import Loader
from devices import assert_as_streamed, on_each_device, on_host
from support import assert_same, events, noise, write

pytestmark = [on_each_device, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Holder:
    value: torch.Tensor


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_every_kind_of_column(mixed, size, workers, device):
    assert_as_streamed(mixed, size, device, workers, shuffle=True)


def test_a_ragged_column_is_one_block_of_its_own(mixed, device):
    (batch,) = Loader(mixed, 60, device=device)
    blocks = [
        {tensor.untyped_storage().data_ptr() for tensor in batch[name] if tensor is not None}
        for name in ("masks", "ragged/rows", "maybe", "image")
    ]
    assert list(map(len, blocks)) == [1] * 4 and len(set.union(*blocks)) == 4


def test_large_batches_with_events_and_bfloat16(new_path, device):
    schema = {"x": cw.Tensor("bfloat16", (None,)), "y": cw.Tensor("uint8", (300_000,))}
    rows = [
        {"x": noise(n * 9000).astype("bfloat16"), "y": noise(300_000, seed=n), "e": events(n)}
        for n in range(30)
    ]
    ds = write(new_path(), schema | {"e": cw.Events((34, 34, 2))}, rows)
    assert_as_streamed(ds, 4, device, shuffle=True)
    assert_as_streamed(ds, 4, device, pad="x", threads=0)


def odd_arrays(row):
    values = row["fixed"].astype(">i4")
    pairs = {"xy": row["ragged/rows"], "name": "a"}
    return {"swapped": values, "strided": row["fixed"][::-2], "json": values[0], "pairs": pairs}


def test_what_a_transform_returns(mixed, rows, device):
    options = {"transform": odd_arrays, "ragged": ["swapped", "strided", "json", "pairs"]}
    (batch,) = on_host(list(Loader(mixed, 60, device=device, **options)), device)
    for name, found in batch.items():
        expected = [odd_arrays(row)[name] for row in rows]
        is_swapped = name in ("swapped", "json")
        assert_same(found, [v.astype("i4") for v in expected] if is_swapped else expected)


class Attributes(dict):
    __getattr__ = dict.__getitem__


def test_only_what_a_plain_loader_converts_is_converted(mixed, device):
    def nested(row):
        return {"deep": [[row["fixed"]]], "mixed": ["a", row["fixed"]]}

    (found,), (expected,) = (
        Loader(mixed, 60, transform=nested, device=one) for one in (device, None)
    )
    assert type(found["deep"][0][0][0]) is type(found["mixed"][0][1]) is np.ndarray
    assert_same(found, expected)
    (own,) = Loader(mixed, 60, collate_fn=lambda rows: Attributes(n=len(rows)), device=device)
    assert own.n == 60


def test_what_a_collate_fn_returns(mixed, rows, device):
    def collate(rows):
        boxes = [torch.from_numpy(row["ragged/rows"]) for row in rows]
        ids = torch.tensor([row["id"].item() for row in rows])
        return {
            "targets": tuple({"boxes": one, "name": "a"} for one in boxes),
            "nested": Pair(OrderedDict(ids=ids), Holder(ids * 2)),
            "packed": pack_sequence([ids, ids[:2]]),
            "layout": torch.arange(96.0).view(2, 3, 4, 4).to(memory_format=torch.channels_last),
            "array": np.arange(3),
        }

    (found,), expected = Loader(mixed, 60, collate_fn=collate, device=device), collate(rows)
    assert_same(on_host(found["targets"], device), on_host(expected["targets"], "cpu"))
    assert len({one["boxes"].untyped_storage().data_ptr() for one in found["targets"]}) == 1
    left, right = found["nested"]
    assert (type(found["nested"]), type(left), type(right)) == (Pair, OrderedDict, Holder)
    moved = [left["ids"], right.value, found["packed"].data, found["layout"]]
    ids = expected["nested"].left["ids"]
    wanted = [ids, 2 * ids, expected["packed"].data, expected["layout"]]
    assert_same(on_host(moved, device), on_host(wanted, "cpu"))
    assert found["packed"].batch_sizes.is_cpu and type(found["array"]) is np.ndarray
    assert found["layout"].is_contiguous(memory_format=torch.channels_last)
