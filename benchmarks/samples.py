"""The values that the benchmarks store. Peers' environments import this, so it knows no store."""

import io
import json
import os
import warnings
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("CHUNKWELL_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
SMALL_ROWS, SEG_ROWS, EVENT_ROWS, JSON_ROWS = 200_000, 3_000, 7_000, 100_000
SMALL_SHAPE, SMALL_BYTES = (32, 32, 3), 3072
SENSOR = (34, 34, 2)
EVENT = np.dtype([("t", "i8"), ("x", "i4"), ("y", "i4"), ("p", "i4")])
THREADS = len(os.sched_getaffinity(0))

warnings.filterwarnings("ignore", module="pycocotools")


@cache
def small_arrays(rows=SMALL_ROWS):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (rows, *SMALL_SHAPE), np.uint8), rng.integers(0, 10, rows)


@cache
def photos():
    """Distinct seg rows, each with its masks in COCO's compressed RLE."""
    return list(_coco_photos() if (DATA / "coco").exists() else _generated_photos())


def _coco_photos():
    from pycocotools import mask as coco_masks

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
            "labels": np.array([item["category_id"] for item in instances], np.int32),
            "metadata": {**info, "annotations": instances},
        }
        yield row, codes


def _generated_photos():
    from PIL import Image
    from pycocotools import mask as coco_masks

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
            "labels": rng.integers(0, 80, len(masks), np.int32),
            "metadata": {"id": number, "annotations": [{"circle": c} for c in circles.tolist()]},
        }
        yield row, coco_masks.encode(np.asfortranarray(masks.transpose(1, 2, 0), np.uint8))


def seg_rows(count=SEG_ROWS):
    """Each JPEG has its row in a comment, since some stores keep equal values only once."""
    for number, (row, _) in enumerate(islice(cycle(photos()), count)):
        comment = b"\xff\xfe\x00\x0a%08d" % number
        yield {**row, "image": row["image"][:2] + comment + row["image"][2:]}


def from_n_mnist(data):
    """N-MNIST's records are x, y, then a bit of polarity and 23 of time, high byte first."""
    records = np.frombuffer(data, np.uint8).reshape(-1, 5)
    words = np.ndarray(len(records), ">u4", data, 1, 5).astype(np.int32)
    events = np.empty(len(records), EVENT)
    events["t"], events["p"] = words & 0x7FFFFF, words >> 23 & 1
    events["x"], events["y"] = records[:, 0], records[:, 1]
    return events


def to_n_mnist(events):
    records = np.empty(len(events), [("x", "u1"), ("word", ">u4")])
    records["x"], records["word"] = events["x"], events["y"] << 24 | events["p"] << 23 | events["t"]
    return records.tobytes()


@cache
def event_rows():
    files = sorted(DATA.glob("events/nmnist/*/*.bin"))
    recordings = [from_n_mnist(file.read_bytes()) for file in files] or _generated_recordings()
    rows = []
    for number, events in enumerate(islice(cycle(recordings), EVENT_ROWS)):
        rows.append({"events": events.copy(), "label": number % 10})
        rows[-1]["events"]["t"] += number  # So that no two are equal.
    return rows


def _generated_recordings():
    rng = np.random.default_rng(0)
    recordings = [np.empty(count, EVENT) for count in rng.integers(2000, 6000, 70)]
    for events in recordings:
        for name, size in zip("txyp", (300_000, *SENSOR), strict=True):
            events[name] = rng.integers(0, size, len(events))
        events["t"].sort()
    return recordings


@cache
def json_rows():
    """Annotations of uneven size, all different: a caption, and up to six boxes."""
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfw"))
    vocabulary = np.array(["".join(rng.choice(letters, n)) for n in rng.integers(2, 10, 5000)])
    words = iter(vocabulary[rng.zipf(1.3, 40 * JSON_ROWS) % len(vocabulary)].tolist())
    numbers = iter((rng.integers(0, 64_000, 24 * JSON_ROWS) / 100).tolist())
    return [
        {
            "document": {
                "id": row,
                "caption": " ".join(islice(words, length)),
                "objects": [
                    {"name": next(words), "box": list(islice(numbers, 4)), "crowd": False}
                    for _ in range(objects)
                ],
            }
        }
        for row, (length, objects) in enumerate(rng.integers([5, 0], [30, 7], (JSON_ROWS, 2)))
    ]
