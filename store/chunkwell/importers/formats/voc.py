"""Pascal VOC: an XML file of boxes for each photo."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from xml.etree import ElementTree

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder
from chunkwell.importers.folders import shared_depth, strip_folders
from chunkwell.importers.formats.class_maps import ClassMaps, check_mask_size
from chunkwell.importers.formats.objects import (
    PhotoSplits,
    number,
    numbered_labels,
    object_metadata,
    photos_for,
    stated_size,
)
from chunkwell.importers.orientation import Orientation, Size
from chunkwell.importers.pictures import stored_size
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings, bad_input
from chunkwell.importers.report import follow, note
from chunkwell.schema import Column, Json, Text
from chunkwell.schema.annotations import Boxes
from chunkwell.schema.pictures import Image, Mask

_MAX_DEPTH = 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_PASCAL = re.compile(r"pascal voc|\bvoc ?20\d\d database", re.IGNORECASE)


def is_voc(files: list[File]) -> bool:
    documents = [file for file in files if file.suffix == ".xml"]
    for file in documents[:: max(len(documents) // 3, 1)]:
        with suppress(InputError):
            return bool({"object", "size"} & _read(file).keys())
    return False


def _read(file: File) -> dict[str, Any]:
    try:
        root = ElementTree.fromstring(file.read().lstrip())
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
        raise InputError(f"{file.path} is not XML: {error}") from None
    if root.tag.lower() != "annotation":
        raise InputError(f"{file.path} is not Pascal VOC: its root is <{root.tag}>")
    return _as_json(root, 0) if len(root) else {}


def _as_json(element: ElementTree.Element, depth: int) -> Any:
    """Converts XML to dicts and text. `object`, `part` and any repeated tag become lists."""
    if depth > _MAX_DEPTH:
        raise InputError(f"its XML is nested over {_MAX_DEPTH} deep")
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag.lower(), []).append(_as_json(child, depth + 1))
    found = {t: v if len(v) > 1 or t in ("object", "part") else v[0] for t, v in children.items()}
    return found or (element.text or "").strip()


def _size_of(document: dict[str, Any]) -> Size | None:
    size = document.get("size")
    return stated_size(size.get("height"), size.get("width")) if isinstance(size, dict) else None


def _name_of(one: Any) -> str:
    if not (isinstance(one, dict) and isinstance(name := one.get("name"), str) and name):
        raise InputError("an object has no name")
    return name


def _box_of(one: dict[str, Any]) -> list[float]:
    if not isinstance(box := one.get("bndbox"), dict):
        raise InputError(f"the object {one['name']!r} does not have one bndbox")
    return [number(box.get(corner), corner) for corner in _CORNERS]


def _is_pascals(document: dict[str, Any]) -> bool:
    return bool(_PASCAL.search(str(document.get("source"))))


def _class_names(documents: Iterable[File], settings: Settings) -> set[str]:
    """Returns the names of all objects. Raises if it is unclear what their boxes count from."""
    names = set[str]()
    for file in documents:
        starts_at_zero = False
        with suppress(InputError):  # A bad file is reported with its photo's row.
            objects = (document := _read(file)).get("object", ())
            names.update(map(_name_of, objects))
            starts_at_zero = _is_pascals(document) and any(min(_box_of(o)) < 1 for o in objects)
        if starts_at_zero and settings.first_pixel is None:
            raise InputError(
                f"{file.path} says that it is from Pascal VOC, which counts from 1, but a box "
                "starts at 0; say how the files count with --first-pixel 0 or 1"
            )
    return names


def _boxes_of(objects: list[Any], document: Any, first_pixel: int | None) -> list[list[float]]:
    """Returns boxes in which pixel x spans x to x + 1.

    Pascal VOC itself counts from 1, and includes the last pixel. Most tools that write its format
    count from 0.
    """
    boxes = list(map(_box_of, objects))
    if first_pixel is None:
        first_pixel = int(_is_pascals(document))
    if first_pixel and boxes:
        follow(conventions.VOC)
    return [[left - first_pixel, top - first_pixel, *rest] for left, top, *rest in boxes]


def _match(documents: list[File], photos: list[File]) -> tuple[dict[File, File], list[Input]]:
    """Returns each photo's XML file, and a bad input per unmatched XML file."""
    finder, found = Finder(photos, any_suffix=True), dict[File, File]()
    problems = list[Input]()
    folders = {folder.lower(): folder for photo in photos for folder in photo.folder.split("/")}
    image_folder = next((folders[name] for name in ("jpegimages", "images") if name in folders), "")
    for file in documents:
        # A file's own name comes first: <filename> goes stale when photos are renamed.
        parts = [image_folder if p.lower() == "annotations" else p for p in file.path.split("/")]
        path = "/".join(filter(None, parts))
        photo = finder.get(path, any_folder=True)
        try:
            if photo is None:
                named = f"{path.rpartition('/')[0]}/{_read(file).get('filename')}"
                photo = finder.find(named, "image", any_folder=True)
            if found.setdefault(photo, file) != file:
                raise InputError(f"{found[photo].path} is also for {photo.path}")
        except InputError as error:
            problems.append(bad_input(file.path, str(error)))
    return found, problems


def _listed_photo(file: File, name: str) -> str:
    """Returns the photo's path for a line of a split list in ImageSets/Main."""
    return f"{file.folder[: -len('ImageSets/Main')]}JPEGImages/{name}.jpg"


def plan_voc(files: list[File], settings: Settings) -> ImportPlan:
    if not (documents := [file for file in files if file.suffix == ".xml"]):
        raise InputError("there are no .xml files, which Pascal VOC keeps its boxes in")
    photos = photos_for(files, settings, documents[0].path)
    # SegmentationClass and SegmentationObject hold masks, under the names of the photos.
    photos = [one for one in photos if "/segmentation" not in f"/{one.folder.lower()}"] or photos
    masks = None if settings.masks is None else ClassMaps(photos, settings)
    photos = masks.owners if masks else photos
    annotated, problems = _match(documents, photos)
    names = _class_names(annotated.values(), settings)
    label_kind, labels = numbered_labels(names, settings)
    lists = [file for file in files if file.folder.lower().endswith("imagesets/main")]
    splits = PhotoSplits(photos, lists, settings, _listed_photo)
    wrapped = shared_depth(photo.folder for photo in photos)

    def sizes() -> Iterator[tuple[File, Size | None]]:
        for photo, file in annotated.items():
            with suppress(InputError):
                yield photo, _size_of(_read(file))

    orientation = Orientation(settings, sizes)

    def make(photo: File) -> Row:
        if photo not in annotated:
            note("a photo has no annotation file, and so no objects")
        document = _read(annotated[photo]) if photo in annotated else {}
        objects, path = document.pop("object", []), strip_folders(photo.path, wrapped)
        mask = {"mask": masks.read(photo)} if masks and masks.of(photo) else {}
        stated, is_annotated = _size_of(document), bool(objects or mask)
        image, size = orientation.photo(photo.read(), stated, is_annotated)
        if masks and mask:
            check_mask_size(size, stored_size(masks.find(photo).read())[0])
        row = {
            "image": image,
            "labels": [labels[_name_of(one)] for one in objects],
            "boxes": _boxes_of(objects, document, settings.first_pixel),
            "metadata": {**document, **object_metadata(path, size, list(map(_details, objects)))},
            "path": path,
        }
        return {**row, **mask, **splits.row(photo)}

    def inputs() -> Iterator[Input]:
        for photo in photos:
            read = [photo]
            if photo in annotated:
                read.append(annotated[photo])
            if masks:
                read += masks.of(photo)
            stamp = (splits.stamp(photo), *(file.stamp for file in read))
            yield Input(photo.path, partial(make, photo), photo.path, stamp)
        yield from problems

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=False),
        "boxes": Boxes("xyxy"),
        "labels": label_kind,
        "metadata": Json(),
        "path": Text(),
        **({"mask": Mask(masks.dtype, nullable=True)} if masks else {}),
        **splits.schema,
    }
    used = [*photos, *documents, *splits.lists]
    used += [file for file in files if masks and file.key in masks.keys]
    return ImportPlan(
        f"{len(photos):,} Pascal VOC images in {len(names):,} classes",
        schema,
        len(photos) + len(problems),
        inputs,
        used,
        has_paths=True,
    )


def _details(one: dict[str, Any]) -> dict[str, Any]:
    """An object's other tags, with flags such as `difficult` as numbers."""
    rest = {tag: value for tag, value in one.items() if tag not in ("name", "bndbox")}
    return {tag: int(value) if value in ("0", "1") else value for tag, value in rest.items()}
