"""Makes browse.webp, of drawn pictures. From the root: python docs/screenshot.py"""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import chunkwell as cw

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import chromium

HEIGHT, WIDTH = 360, 480
SKIES = [(116, 170, 228), (244, 178, 140), (160, 196, 214), (132, 140, 196)]
# Each part is a shape, its points in a unit square, and its colour. None is any colour.
THINGS = {
    "tree": [
        ("rectangle", (0.42, 0.6, 0.58, 1), (96, 66, 44)),
        ("ellipse", (0.1, 0, 0.9, 0.75), (44, 112, 60)),
    ],
    "pine": [
        ("rectangle", (0.45, 0.8, 0.55, 1), (96, 66, 44)),
        ("polygon", (0.5, 0, 0.85, 0.85, 0.15, 0.85), (28, 84, 62)),
    ],
    "house": [
        ("rectangle", (0.1, 0.5, 0.9, 1), (236, 226, 206)),
        ("polygon", (0.5, 0.1, 1, 0.52, 0, 0.52), (168, 72, 56)),
        ("rectangle", (0.24, 0.7, 0.42, 1), (96, 66, 44)),
        ("rectangle", (0.56, 0.64, 0.78, 0.82), (96, 140, 180)),
    ],
    "car": [
        ("polygon", (0.2, 0.74, 0.32, 0.56, 0.66, 0.56, 0.8, 0.74), (200, 222, 236)),
        ("rectangle", (0, 0.72, 1, 0.91), None),
        ("ellipse", (0.13, 0.82, 0.31, 1), (30, 30, 34)),
        ("ellipse", (0.69, 0.82, 0.87, 1), (30, 30, 34)),
    ],
    "balloon": [
        ("polygon", (0.3, 0.5, 0.7, 0.5, 0.55, 0.82, 0.45, 0.82), (226, 210, 180)),
        ("ellipse", (0.18, 0, 0.82, 0.66), None),
        ("rectangle", (0.43, 0.82, 0.57, 0.94), (96, 66, 44)),
    ],
}


def landscape(rng):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    sky = np.array(SKIES[rng.integers(len(SKIES))])
    pixels = sky + (250 - sky) * (y / HEIGHT)[..., None] * 1.2
    for level, colour in (165, (128, 152, 170)), (205, (110, 156, 104)), (255, (136, 176, 96)):
        pixels[y > level + 18 * np.sin(x / rng.uniform(60, 120) + rng.uniform(0, 6))] = colour
    image, row = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), {"masks": [], "boxes": []}
    names = rng.choice(list(THINGS), rng.integers(2, 4), p=[0.3, 0.17, 0.25, 0.18, 0.1]).tolist()
    for place, name in enumerate(names):
        size, mask = rng.uniform(95, 140), Image.new("1", image.size)
        left = place * WIDTH / len(names) + rng.uniform(6, WIDTH / len(names) - size - 6)
        top = rng.uniform(25, 70) if name == "balloon" else rng.uniform(265, 340) - size
        for shape, points, colour in THINGS[name]:
            points = (np.reshape(points, (-1, 2)) * size + (left, top)).ravel().tolist()
            getattr(ImageDraw.Draw(image), shape)(points, colour or tuple(rng.integers(40, 230, 3)))
            getattr(ImageDraw.Draw(mask), shape)(points, 1)
        row["masks"].append(np.asarray(mask) > 0)
        row["boxes"].append(mask.getbbox())
    return {
        "image": image,
        **row,
        "labels": names,
        "split": "val" if rng.random() < 0.2 else "train",
    }


with tempfile.TemporaryDirectory() as folder:
    schema = {
        "image": cw.Image(format="jpeg"),
        "masks": cw.Mask(),
        "boxes": cw.Boxes("xyxy"),
        "labels": cw.Labels(list(THINGS)),
        "split": cw.Label(["train", "val"]),
    }
    ds, rng = cw.create(f"{folder}/landscapes", schema), np.random.default_rng(1)
    with ds.writer() as writer:
        writer.extend(landscape(rng) for _ in range(500))
    with ds.browse(open=False) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 700}, device_scale_factor=1.5)
        page.goto(f"{server.url}#size=260&query='house' IN labels AND image.width > 400")
        for position in 1, 6:
            page.click(f"[data-position='{position}'] .tick")
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)
        Image.open(io.BytesIO(page.screenshot())).save(
            Path(__file__).with_name("browse.webp"), quality=85
        )
