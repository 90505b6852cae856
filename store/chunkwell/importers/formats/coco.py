"""COCO instance annotations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.images import Finder, images_in
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.plan import Input, Plan, Row, Settings
from chunkwell.importers.sources import File
from chunkwell.schema import Boxes, Column, Image, Json, Keypoints, Labels, Mask
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.pixels import inspect


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and all(
        isinstance(document.get(key), list) for key in ("images", "annotations")
    )


def plan_coco(files: list[File], settings: Settings) -> Plan:
    file = _annotation_file(files)
    document = load_json(file, settings.encoding)
    if not is_coco(document):
        raise InputError(f'{file.path} is not COCO: it needs lists of "images" and "annotations"')
    photos = images_in(
        files if settings.images is None else settings.sources.files(settings.images)
    )
    if not photos:
        raise InputError(f"no images were found for {file.path}; name their folder with --images")
    finder, coder = Finder(photos), import_extra("pycocotools.mask", "coco")
    infos, by_image = document["images"], defaultdict(list)
    try:
        for note in document["annotations"]:
            by_image[str(note["image_id"])].append(note)
        ids = {str(info["id"]) for info in infos}
    except (KeyError, TypeError) as error:
        raise InputError(f"{file.path}: an image or annotation lacks its {error}") from None
    if len(ids) != len(infos) or by_image.keys() - ids:
        orphan = min(by_image.keys() - ids, default=None)
        problem = (
            f"image {orphan} has annotations but is not listed" if orphan else "image ids repeat"
        )
        raise InputError(f"{file.path}: {problem}")

    def make(info: dict[str, Any]) -> Row:
        notes = by_image.get(str(info["id"]), [])
        instances = [note for note in notes if "category_id" in note]
        photo = finder.find(info["file_name"], "image").read()
        size = inspect(photo, upright=False).shape[:2]
        if size != (info.get("height", size[0]), info.get("width", size[1])):
            raise InputError(f"the image is {size[1]}x{size[0]}, which its annotations do not say")
        masks = np.zeros((len(instances), *size), bool)
        for mask, note in zip(masks, instances, strict=True):
            mask[:] = _decode(coder, note.get("segmentation"), *size)
        rest = [{key: value for key, value in n.items() if key != "segmentation"} for n in notes]
        row: dict[str, Any] = {
            "image": photo,
            "masks": masks,
            "boxes": [note.get("bbox") or [np.nan] * 4 for note in instances],
            "labels": [note["category_id"] for note in instances],
            "metadata": {**info, "annotations": rest},
        }
        if keypoints:
            row["keypoints"] = _points_of(instances, keypoints.count)
        return row

    def inputs() -> Iterable[Input]:
        return ((str(info.get("file_name")), partial(make, info)) for info in infos)

    keypoints = _keypoints_kind(document)
    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=False),  # COCO ignores EXIF.
        "masks": Mask(shape=(None, None, None)),
        "boxes": Boxes("xywh"),
        "labels": Labels(_class_names(document), "int32"),
        "metadata": Json(),
        **({"keypoints": keypoints} if keypoints else {}),
    }
    attrs = {key: value for key, value in document.items() if key not in ("images", "annotations")}
    found = f"{len(infos):,} COCO images with {len(document['annotations']):,} annotations"
    return Plan(
        f"{found} in {file.path}", schema, len(infos), inputs, attrs, newer_columns=["keypoints"]
    )


def _categories(document: dict[str, Any]) -> list[dict[str, Any]]:
    listed = document.get("categories")
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def _class_names(document: dict[str, Any]) -> dict[int, str]:
    """An id with no name is called by its number, which is also added to a name that repeats."""
    named: dict[Any, Any] = {
        item["id"]: item.get("name") for item in _categories(document) if _is_id(item.get("id"))
    }
    used: list[Any] = [note.get("category_id") for note in document["annotations"]]
    ids = dict.fromkeys([*named, *filter(_is_id, used)])
    names = {int(number): str(named.get(number) or int(number)) for number in ids}
    counts = Counter(names.values())
    return {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}


def _is_id(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 2**31 and value == int(value)


def _keypoints_kind(document: dict[str, Any]) -> Keypoints | None:
    """Only where the categories that have keypoints all name the same ones."""
    listed = [item["keypoints"] for item in _categories(document) if item.get("keypoints")]
    if not listed or not isinstance(listed[0], list) or listed.count(listed[0]) < len(listed):
        return None
    given = filter(None, (note.get("keypoints") for note in document["annotations"]))
    if {isinstance(points, list) and len(points) for points in given} != {3 * len(listed[0])}:
        return None
    places = {str(name).lower(): place for place, name in enumerate(listed[0])}
    mirrors = (
        (place, name.replace("left", "right"))
        for name, place in places.items()
        if "right" not in name
    )
    pairs = [(place, places[name]) for place, name in mirrors if places.get(name, place) != place]
    return Keypoints(len(listed[0]), pairs, nullable=True)  # So that a row may leave them out.


def _points_of(instances: list[dict[str, Any]], count: int) -> Array:
    points = [note.get("keypoints") or [0] * 3 * count for note in instances]
    return np.array(points, np.float64).reshape(-1, count, 3)


def _annotation_file(files: list[File]) -> File:
    documents = [file for file in files if file.suffix == ".json"]
    likely = [file for file in documents if "instances" in file.path.lower()] or documents
    if len(likely) != 1:
        names = [file.path for file in likely]
        raise InputError(f"expected one COCO file, found {names!r:.300}; choose with --exclude")
    return likely[0]


def _decode(coder: Any, segmentation: Any, height: int, width: int) -> Array | bool:
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        # pycocotools trusts these, and reads out of bounds or garbage if they are wrong.
        if list(segmentation["size"]) != [height, width]:
            raise InputError(f"a mask has size {segmentation['size']}, its image {[height, width]}")
        runs = counts if isinstance(counts, list) else _expand(counts)
        if min(runs, default=0) < 0 or sum(runs) != height * width:
            raise InputError("the runs of a mask do not add up to its size")
        columns: Array = (np.arange(len(runs)) % 2 == 1).repeat(runs)
        return columns.reshape(width, height).T
    # Under three points have no area, and pycocotools would take four numbers for a box.
    polygons = [points for points in segmentation or () if len(points) >= 6]
    if not polygons:
        return False
    if not all(np.abs(points).max() < 100 * max(height, width) for points in polygons):
        raise InputError("a polygon lies far outside its image")
    mask: Array = coder.decode(coder.merge(coder.frPyObjects(polygons, height, width)))
    return mask


def _expand(text: str) -> list[int]:
    """Compressed RLE: signed numbers of 5 bits a character, from the fourth on as differences."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in text):
        value |= (code & 31) << shift
        shift += 5
        if shift > 65:
            raise InputError("a mask's compressed runs are invalid")
        if not code & 32:
            value -= (code & 16) << shift - 4
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
