"""The data that the benchmarks share."""

import io
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import lmdb
import numpy as np
import simplejpeg
from PIL import Image
from pycocotools import mask as coco_masks

import chunkwell as cw

DATA = Path(os.environ.get("CHUNKWELL_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
SMALL_ROWS, SEG_ROWS = 200_000, 3_000
SMALL_SHAPE, SMALL_BYTES = (32, 32, 3), 3072
SMALL_SCHEMA = {"image": cw.Tensor("uint8", SMALL_SHAPE), "label": cw.Label(list("0123456789"))}
SEG_SCHEMA = {
    "image": cw.Image("RGB"),
    "masks": cw.Mask(),
    "labels": cw.Tensor("int32", (None,)),
    "metadata": cw.Json(),
}
THREADS = len(os.sched_getaffinity(0))

warnings.filterwarnings("ignore", module="pycocotools")


@cache
def small_arrays(rows=SMALL_ROWS):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (rows, *SMALL_SHAPE), np.uint8), rng.integers(0, 10, rows)


def extend_small(path):
    images, labels = small_arrays()
    with cw.create(path, SMALL_SCHEMA).writer() as writer:
        writer.extend({"image": images, "label": labels})


def small_dataset(folder):
    if not (folder / "small").exists():
        extend_small(folder / "small")
    return cw.open(folder / "small")


def write_lmdb(path):
    """One value per row, in key order in one durable transaction, as LMDB's docs advise."""
    images, labels = small_arrays()
    with lmdb.open(str(path), map_size=1 << 34) as env, env.begin(write=True) as transaction:
        for row, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
            value = image.tobytes() + label.to_bytes(4, "little")
            transaction.put(row.to_bytes(8, "big"), value, append=True)


class LmdbRows:
    """Reads rows as arrays that the caller owns, through one long-lived read transaction."""

    def __init__(self, folder):
        if not (folder / "lmdb").exists():
            write_lmdb(folder / "lmdb")
        self.env = lmdb.open(str(folder / "lmdb"), readonly=True, lock=False, readahead=False)
        self.get = self.env.begin(buffers=True).get

    def __len__(self):
        return SMALL_ROWS

    def __getitem__(self, row):
        value = self.get(row.to_bytes(8, "big"))
        return {
            "image": np.frombuffer(value, np.uint8, SMALL_BYTES).reshape(SMALL_SHAPE).copy(),
            "label": int.from_bytes(value[SMALL_BYTES:], "little"),
        }

    def batch(self, rows):
        images = np.empty((len(rows), SMALL_BYTES), np.uint8)
        labels = np.empty(len(rows), np.int64)
        for place, row in enumerate(rows.tolist()):
            value = self.get(row.to_bytes(8, "big"))
            images[place] = np.frombuffer(value, np.uint8, SMALL_BYTES)
            labels[place] = int.from_bytes(value[SMALL_BYTES:], "little")
        return {"image": images.reshape(-1, *SMALL_SHAPE), "label": labels}

    def joined_batch(self, rows):
        """The fastest reader we could write: no NumPy call per row, and strided views as output."""
        joined = bytearray().join([self.get(row.to_bytes(8, "big")) for row in rows.tolist()])
        records = np.frombuffer(joined, [("image", np.uint8, SMALL_SHAPE), ("label", "<i4")])
        return {"image": records["image"], "label": records["label"]}


@cache
def photos():
    """Distinct seg rows, each with its masks in COCO's compressed RLE."""
    return list(_coco_photos() if (DATA / "coco").exists() else _generated_photos())


def _coco_photos():
    root = DATA / "coco/tiny_coco"
    document = json.loads((root / "annotations/instances_train2017.json").read_bytes())
    for info in document["images"]:
        size = info["height"], info["width"]
        instances = [item for item in document["annotations"] if item["image_id"] == info["id"]]
        codes = [coco_masks.frPyObjects(item.pop("segmentation"), *size) for item in instances]
        codes = [coco_masks.merge(code) if isinstance(code, list) else code for code in codes]
        masks = [coco_masks.decode(code) for code in codes]
        row = {
            "image": (root / "train2017" / info["file_name"]).read_bytes(),
            "masks": np.array(masks, bool).reshape(-1, *size),
            "labels": [item["category_id"] for item in instances],
            "metadata": {**info, "annotations": instances},
        }
        yield row, codes


def _generated_photos():
    rng = np.random.default_rng(0)
    for number in range(50):
        height, width = (int(side) for side in rng.integers(400, 640, 2))
        noise = Image.fromarray(rng.integers(0, 256, (height // 6, width // 6, 3), np.uint8))
        noise.resize((width, height)).save(file := io.BytesIO(), "jpeg", quality=92)
        y, x = np.ogrid[:height, :width]
        circles = rng.integers(10, [400, 400, 120], (rng.integers(1, 18), 3))
        masks = np.array([(y - cy) ** 2 + (x - cx) ** 2 < r**2 for cy, cx, r in circles])
        row = {
            "image": file.getvalue(),
            "masks": masks,
            "labels": rng.integers(0, 80, len(masks)),
            "metadata": {"id": number, "annotations": [{"circle": c} for c in circles.tolist()]},
        }
        yield row, coco_masks.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))


def seg_rows(count=SEG_ROWS):
    return islice(cycle(row for row, _ in photos()), count)


def seg_dataset(folder):
    if not (folder / "seg").exists():
        with cw.create(folder / "seg", SEG_SCHEMA).writer() as writer:
            writer.extend(seg_rows())
    return cw.open(folder / "seg")


def decode_bare_jpegs():
    """Every seg photo, from memory, on all cores, each dropped as soon as it is decoded."""
    files = [row["image"] for row in seg_rows()]

    def decode(share):
        for file in files[share::THREADS]:
            simplejpeg.decode_jpeg(file)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(decode, range(THREADS)))


def drain(batches):
    for _ in batches:
        pass


def assert_same(ours, theirs):
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name])
