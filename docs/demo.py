"""Stores real photos with masks, labels and JSON, then reads them back by index and as a stream."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import skimage
from PIL import Image
from tqdm import tqdm

import chunkwell as cw

ROWS = 600
PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "coins.png", "rocket.jpg", "retina.jpg"]


def annotate(path):
    """A row for a photo, with its largest bright regions standing in for instances."""
    grey = np.array(Image.open(path).convert("L"))
    labelled = skimage.measure.label(grey > skimage.filters.threshold_otsu(grey))
    regions = [region for region in skimage.measure.regionprops(labelled) if region.area > 1000]
    return {
        "image": path,
        "masks": np.array([labelled == r.label for r in regions], bool).reshape(-1, *grey.shape),
        "label": path.stem,
        "metadata": {"file": path.name, "boxes": [list(region.bbox) for region in regions]},
    }


def main(output):
    folder = Path(skimage.__file__).parent / "data"
    rows = [annotate(folder / name) for name in PHOTOS if (folder / name).exists()]
    schema = {
        "image": cw.Image("RGB"),
        "masks": cw.Mask(),
        "label": cw.Label([row["label"] for row in rows]),
        "metadata": cw.Json(),
    }
    shutil.rmtree(output / "photos", ignore_errors=True)
    with cw.create(output / "photos", schema).writer() as writer:
        for number in tqdm(range(ROWS), "append", unit="row"):
            writer.append(rows[number % len(rows)])

    ds = cw.open(output / "photos")
    for given, found in zip(rows, ds, strict=False):
        np.testing.assert_array_equal(found["image"], Image.open(given["image"]).convert("RGB"))
        np.testing.assert_array_equal(found["masks"], given["masks"])
        assert found["metadata"] == given["metadata"]

    start = time.perf_counter()
    batches = tqdm(ds.stream(batch_size=16, shuffle=True), "stream", unit="batch")
    instances = sum(len(masks) for batch in batches for masks in batch["masks"])
    shown = ",".join(map(str, range(len(rows))))
    rate = len(ds) / (time.perf_counter() - start)
    print(
        f"\n{ds}\n\nAll {len(rows)} photos came back exactly, with their masks and JSON.",
        flush=True,
    )
    subprocess.run(
        [
            sys.executable,
            "-m",
            "chunkwell",
            "show",
            output / "photos",
            "--rows",
            shown,
            "-o",
            output / "sheet.png",
        ],
        check=True,
    )
    print(f"A shuffled epoch gave {instances:,} instance masks, at {rate:,.0f} photos a second.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
