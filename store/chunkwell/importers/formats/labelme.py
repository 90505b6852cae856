"""LabelMe: a JSON file of shapes beside each photo. Shapes are painted as LabelMe paints them."""

import base64
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image as PilImage
from PIL import ImageDraw

from chunkwell.errors import InputError
from chunkwell.importers.files import File, natural_key
from chunkwell.importers.finder import Finder
from chunkwell.importers.folders import shared_depth, strip_folders
from chunkwell.importers.formats.coco_masks import numbers
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import (
    PhotoSplits,
    numbered_labels,
    object_metadata,
    stated_size,
)
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.orientation import Orientation, Size
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings, bad_input
from chunkwell.importers.report import note
from chunkwell.schema import Column, Json, Text
from chunkwell.schema.annotations import Boxes
from chunkwell.schema.pictures import Image, Mask
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import check_size

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_TWO_POINTS = ("rectangle", "circle", "line", "mask")
_DRAWN = ("label", "points", "mask")
_Shape = dict[str, Any]


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content and "imagePath" in content


def _objects(document: dict[str, Any]) -> list[list[_Shape]]:
    """Groups the shapes. Those with the same label and `group_id` are parts of one object."""
    objects: dict[Any, list[_Shape]] = {}
    for place, shape in enumerate(document.get("shapes") or ()):
        if not (isinstance(shape, dict) and isinstance(shape.get("label"), str) and shape["label"]):
            raise InputError(f"shape {place} has no label")
        group = shape.get("group_id")
        key = place if group is None else (shape["label"], str(group))
        objects.setdefault(key, []).append(shape)
    return list(objects.values())


def _paint(canvas: PilImage.Image, shape: _Shape) -> Array:
    """Paints a shape, and returns the points that its box must hold."""
    kind, listed = shape.get("shape_type") or "polygon", shape.get("points")
    pairs = [numbers(point, "a point") for point in listed] if isinstance(listed, list) else []
    is_counted = len(pairs) in (2, 4) if kind in _TWO_POINTS else bool(pairs)
    if not is_counted or {*map(len, pairs)} != {2}:
        raise InputError(f"the points {listed!r:.60} do not make a {kind}")
    points, draw = np.array(pairs, float), ImageDraw.Draw(canvas)
    if not np.abs(points).max() < 100 * max(canvas.size):
        raise InputError(f"a {kind} lies far outside its image")
    if kind == "circle":
        radius = math.dist(*points[:2])
        points = points[0] + np.array([[-radius], [radius]])
    flat, corners = points.ravel().tolist(), [*points.min(0).tolist(), *points.max(0).tolist()]
    if kind in ("polygon", "oriented_rectangle"):
        draw.polygon(flat if len(pairs) > 1 else flat * 2, 1, 1)
    elif kind in ("rectangle", "circle"):
        (draw.ellipse if kind == "circle" else draw.rectangle)(corners, 1, 1)
    elif kind in ("line", "linestrip"):
        draw.line(flat, 1, _LINE_WIDTH)
    elif kind in ("point", "points"):
        for point in points:
            draw.ellipse([*(point - _POINT_RADIUS), *(point + _POINT_RADIUS)], 1, 1)
    elif kind == "mask":  # A PNG of the pixels from the first point to the second, inclusively.
        patch = np.atleast_3d(pixels.read(base64.b64decode(shape.get("mask") or ""), None))
        origin = points[0].astype(int)
        canvas.paste(1, (origin.item(0), origin.item(1)), PilImage.fromarray(patch[..., 0] != 0))
        points = np.array([origin, origin + patch.shape[1::-1]])
    else:
        raise InputError(f"a shape has the unknown type {kind!r:.60}")
    return points


def _masks_and_boxes(objects: list[list[_Shape]], size: Size) -> dict[str, Array]:
    check_size(len(objects) * size[0] * size[1])
    masks, boxes = np.zeros((len(objects), *size), bool), np.zeros((len(objects), 4))
    for place, shapes in enumerate(objects):
        canvas = PilImage.new("L", size[::-1])
        points = np.concatenate([_paint(canvas, shape) for shape in shapes])
        boxes[place] = [*points.min(0), *points.max(0)]
        # Only the painted part is written, so the rest of `masks` takes no memory.
        left, top, right, bottom = painted = canvas.getbbox() or (0, 0, 1, 1)
        masks[place, top:bottom, left:right] = np.asarray(canvas.crop(painted))
    return {"masks": masks, "boxes": boxes}


def _match(
    files: list[File], photos: list[File], settings: Settings
) -> tuple[dict[File, File], set[str], list[Input]]:
    """Returns each photo's JSON file, the class names, and a bad input per unmatched JSON file.

    A file whose photo is only inside it stands for that photo.
    """
    by_stem, by_name = Finder(photos, any_suffix=True), Finder(photos)
    found, names, problems = dict[File, File](), set[str](), list[Input]()
    for file in (file for file in files if file.suffix == ".json"):
        # A file's own name comes first: `imagePath` goes stale when photos are renamed.
        photo = by_stem.get(file.path)
        try:
            if not is_labelme(document := load_json(file, settings.encoding)):
                continue
            names.update(shapes[0]["label"] for shapes in _objects(document))
            if photo is None:
                name, embedded = str(document["imagePath"]), document.get("imageData") and file
                photo = by_name.get(name, file.folder, any_folder=True) or embedded
                photo = photo or by_name.find(name, "image", file.folder, any_folder=True)
        except InputError as error:
            if photo is None:  # Otherwise it is reported with the photo's row.
                problems.append(bad_input(file.path, str(error)))
                continue
        if found.setdefault(photo, file) != file:
            problems.append(bad_input(file.path, f"{found[photo].path} is also for {photo.path}"))
    return found, names, problems


def plan_labelme(files: list[File], settings: Settings) -> ImportPlan:
    context = settings.context
    is_alone = context.is_just(files)
    folder = settings.images or (context.beside if is_alone else None)
    listed = files if folder is None else context.sources.files(folder)
    annotated, names, problems = _match(files, images_in(listed), settings)
    if not (annotated or problems):
        raise InputError("there are no .json files with LabelMe's `shapes` and `imagePath`")
    photos = sorted(
        {*(() if is_alone else images_in(listed)), *annotated},
        key=lambda file: natural_key(file.path),
    )
    label_kind, labels = numbered_labels(names, settings)
    splits = PhotoSplits(photos, files, settings, lambda _, name: name)
    wrapped = shared_depth(photo.folder for photo in photos)
    # LabelMe shows photos as EXIF turns them.
    orientation = Orientation(settings, None)

    def make(photo: File) -> Row:
        if photo not in annotated:
            note("a photo has no annotation file, and so no objects")
        document = load_json(annotated[photo], settings.encoding) if photo in annotated else {}
        embedded, objects = document.pop("imageData", None), _objects(document)
        file = base64.b64decode(embedded) if photo.suffix == ".json" else photo.read()
        stated = stated_size(document.get("imageHeight"), document.get("imageWidth"))
        image, size = orientation.photo(file, stated, bool(objects))
        details = [{k: v for k, v in one[0].items() if k not in _DRAWN} for one in objects]
        path = strip_folders(photo.path, wrapped)
        return {
            "image": image,
            **_masks_and_boxes(objects, size),
            "labels": [labels[shapes[0]["label"]] for shapes in objects],
            "metadata": {**document, **object_metadata(path, size, details)},
            "path": path,
            **splits.row(photo),
        }

    def inputs() -> Iterator[Input]:
        for photo in photos:
            stamp = splits.stamp(photo), photo.stamp, annotated.get(photo, photo).stamp
            yield Input(photo.path, partial(make, photo), photo.path, stamp)
        yield from problems

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=False),  # See `Orientation`.
        "masks": Mask(shape=(None, None, None)),
        "boxes": Boxes("xyxy"),
        "labels": label_kind,
        "metadata": Json(),
        "path": Text(),
        **splits.schema,
    }
    bad = {one.origin for one in problems}
    return ImportPlan(
        f"{len(photos):,} LabelMe images in {len(names):,} classes",
        schema,
        len(photos) + len(problems),
        inputs,
        [*photos, *annotated.values(), *splits.lists, *(f for f in files if f.path in bad)],
        has_paths=True,
    )
