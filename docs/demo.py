"""Appends photos with masks, and event recordings, then reads them by index and as a stream.

    python demo.py OUTPUT [DATA]

DATA holds COCO in coco/tiny_coco and N-MNIST in events/nmnist. Without it, scikit-image's photos
and made-up events stand in.
"""

import json
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

import chunkwell as cw
from chunkwell.spikes import Frames

ROWS, SENSOR = 600, (34, 34, 2)
EVENT = np.dtype([("t", "i8"), ("x", "i4"), ("y", "i4"), ("p", "i4")])
PHOTOS = {"image": cw.Image("RGB"), "masks": cw.Mask(), "metadata": cw.Json()}
RECORDINGS = {"events": cw.Events(SENSOR), "label": cw.Label(list("0123456789"))}


def coco_rows(root):
    from pycocotools import mask as rle

    warnings.filterwarnings("ignore", module="pycocotools")
    document = json.loads((root / "annotations/instances_train2017.json").read_bytes())
    for info in document["images"]:
        size = info["height"], info["width"]
        objects = [item for item in document["annotations"] if item["image_id"] == info["id"]]
        codes = [rle.frPyObjects(item["segmentation"], *size) for item in objects]
        masks = [rle.decode(rle.merge(code) if type(code) is list else code) for code in codes]
        yield {
            "image": root / "train2017" / info["file_name"],
            "masks": np.array(masks, bool).reshape(-1, *size),
            "metadata": {"id": info["id"], "boxes": [item["bbox"] for item in objects]},
        }


def n_mnist_rows(root):
    for path in sorted(root.glob("*/*.bin")):
        x, y, high, middle, low = np.fromfile(path, np.uint8).reshape(-1, 5).T.astype(np.int64)
        fields = [(high & 127) << 16 | middle << 8 | low, x, y, high >> 7]
        yield {"events": np.rec.fromarrays(fields, EVENT), "label": int(path.parent.name)}


def stand_in_photos():
    """Each photo's largest bright regions stand in for instances."""
    import skimage

    for name in "astronaut.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg":
        path = Path(skimage.__file__).parent / "data" / name
        grey = np.array(Image.open(path).convert("L"))
        labelled = skimage.measure.label(grey > skimage.filters.threshold_otsu(grey))
        regions = [region for region in skimage.measure.regionprops(labelled) if region.area > 1000]
        yield {
            "image": path,
            "masks": np.array([labelled == r.label for r in regions]).reshape(-1, *grey.shape),
            "metadata": {"file": name, "boxes": [list(region.bbox) for region in regions]},
        }


def stand_in_recordings():
    rng = np.random.default_rng(0)
    for label in range(10):
        t, x, y, p = (rng.integers(0, size, 4000) for size in (300_000, *SENSOR))
        yield {"events": np.rec.fromarrays([np.sort(t), x, y, p], EVENT), "label": label}


def store_and_check(path, schema, rows):
    shutil.rmtree(path, ignore_errors=True)
    with cw.create(path, schema).writer() as writer:  # Commits at the end.
        for number in tqdm(range(ROWS), f"append {path.name}", unit="row"):
            writer.append(rows[number % len(rows)])

    ds = cw.open(path)
    for number, given in enumerate(rows):
        if "image" in given:
            given = {**given, "image": np.array(Image.open(given["image"]).convert("RGB"))}
        np.testing.assert_equal(ds[number], given)
    print(f"\n{ds}\n\nAll {len(rows)} {path.name} came back exactly.", flush=True)
    return ds


def timed_sum(stream, count):
    """The total of `count` over an epoch's batches, and the rows a second."""
    start = time.perf_counter()
    return sum(map(count, stream)), ROWS / (time.perf_counter() - start)


def command(*arguments):
    subprocess.run([sys.executable, "-m", "chunkwell", *map(str, arguments)], check=True)


def main(output, data=None):
    command("--version")
    if data and data.exists():
        print(f"Using COCO and N-MNIST from {data}.")
        photos, recordings = (
            coco_rows(data / "coco/tiny_coco"),
            n_mnist_rows(data / "events/nmnist"),
        )
    else:
        print("COCO and N-MNIST were not found, so other photos and made-up events stand in.")
        photos, recordings = stand_in_photos(), stand_in_recordings()

    ds = store_and_check(output / "photos", PHOTOS, list(photos))
    masks, rate = timed_sum(ds.stream(16, shuffle=True), lambda b: sum(map(len, b["masks"])))
    print(f"A shuffled epoch gave {masks:,} instance masks, at {rate:,.0f} photos a second.")
    command("show", output / "photos", "-o", output / "sheet.png")

    ds = store_and_check(output / "recordings", RECORDINGS, list(recordings))
    stream = ds.stream(16, shuffle=True, transform=Frames(SENSOR, steps=30))
    events, rate = timed_sum(stream, lambda batch: int(batch["events"].sum()))
    assert events == sum(map(len, ds["events"]))
    print(f"A shuffled epoch binned {events:,} events, at {rate:,.0f} recordings a second.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
