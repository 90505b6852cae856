"""YOLO: a text file for each photo, with a class and then fractions of its size on each line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.classes import Numbering, distinct_names
from chunkwell.importers.files import File
from chunkwell.importers.folders import split_column, split_named, unwrapped, wrapping
from chunkwell.importers.formats.coco_masks import instance_masks
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import (
    number,
    object_metadata,
    photo_splits,
    photos_for,
)
from chunkwell.importers.formats.text import text_lines
from chunkwell.importers.pictures import stored_size
from chunkwell.importers.plan import Input, Plan, Row, Settings, bad_input
from chunkwell.importers.report import note
from chunkwell.schema import Boxes, Column, Image, Json, Keypoints, Labels, Mask, Text
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array

_NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "_darknet.labels")
_BOX, _SCORED_BOX = 4, 5
_MAX_KEYPOINTS = 100_000
_LARGEST_FRACTION = 1.5
"""Boxes may reach past a photo's edge. Anything beyond this is in pixels."""


class _Description(NamedTuple):
    names: dict[int, str] = {}  # noqa: RUF012
    points: tuple[int, int] = 0, 0
    """How many keypoints an object has, and the numbers for each."""
    flip_pairs: tuple[tuple[int, int], ...] = ()
    file: File | None = None


def _stem(file: File) -> str:
    """The same for a photo and its labels, in `images` and `labels` or side by side."""
    *folders, name = file.stem.split("/")
    return "/".join([*(f for f in folders if f.lower() not in ("images", "labels")), name])


def _label_files(files: list[File], stems: set[str]) -> list[File]:
    """Any text file with a photo's stem, and others unless their names say what they are."""

    def is_other(name: str) -> bool:
        is_about = name in _NAME_LISTS or name[:-4] in ("readme", "license")
        return is_about or bool(split_named(name[:-4]))

    texts = (file for file in files if file.suffix == ".txt")
    return [file for file in texts if _stem(file) in stems or not is_other(file.name.lower())]


def is_yolo(files: list[File], settings: Settings) -> bool:
    if len(files) == 1:
        return files[0].suffix in (".yaml", ".yml")
    stems = set(map(_stem, images_in(files)))
    paired = [
        f for f in _label_files(files, stems) if f.size and (settings.images or _stem(f) in stems)
    ]
    for file in paired[:: max(len(paired) // 5, 1)]:
        with suppress(InputError):
            if list(_lines(file, settings)):
                return True
    return False


def _lines(file: File, settings: Settings) -> Iterator[tuple[int, list[float]]]:
    """Each object's class and numbers."""
    for place, line in enumerate(text_lines(file, settings.encoding), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        # Commas separate the numbers only where nothing else does. Otherwise they are decimal.
        words = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", line) else ",", line)
        where = f"{file.path}, line {place}"
        label, *values = (number(word, f"{where}: each word") for word in words)
        if len(values) < _BOX or not (0 <= label < 2**31 and label == int(label)):
            raise InputError(f"{where}: expected a class and 4 or more numbers")
        yield int(label), values


def _is_polygon(values: list[float], about: _Description) -> bool:
    return not about.points[0] and len(values) > _SCORED_BOX and len(values) % 2 == 0


def _describe(files: list[File], settings: Settings) -> _Description:
    found = []
    for file in (file for file in files if file.suffix in (".yaml", ".yml")):
        yaml = import_extra("yaml", "yolo")
        try:  # This loader keeps text as text, where others take a class called "no" for False.
            content = yaml.load("".join(text_lines(file, settings.encoding)), yaml.BaseLoader)
            if isinstance(content, dict) and "names" in content:
                found.append(_from_yaml(content)._replace(file=file))
        except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{file.path} does not describe a YOLO dataset: {error}") from None
    for file in files if not found else ():
        if file.name.lower() in _NAME_LISTS or file.suffix == ".names":
            lines = filter(None, map(str.strip, text_lines(file, settings.encoding)))
            found.append(_Description(dict(enumerate(lines)), file=file))
    if others := [one.file for one in found if one[:3] != found[0][:3]]:
        paths = " and ".join(file.path for file in (found[0].file, others[0]) if file)
        raise InputError(f"{paths} name different classes; choose with --exclude")
    return found[0] if found else _Description()


def _from_yaml(content: dict[str, Any]) -> _Description:
    given = content["names"]
    names = {int(n): v for n, v in (given.items() if isinstance(given, dict) else enumerate(given))}
    if isinstance(given, str) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError("`names` should list the classes")
    count, width = map(int, content.get("kpt_shape", (0, 0)))
    if (count, width) != (0, 0) and not (0 < count <= _MAX_KEYPOINTS and width in (2, 3)):
        raise ValueError(f"kpt_shape is up to {_MAX_KEYPOINTS:,} points, and 2 or 3 numbers each")
    mirrors = enumerate(map(int, content.get("flip_idx", ())))
    return _Description(names, (count, width), tuple((a, b) for a, b in mirrors if a < b))


def _objects(
    lines: list[list[float]], size: tuple[int, int], about: _Description, has_masks: bool
) -> dict[str, Array]:
    """The columns in pixels. A line has a box, then a score or keypoints, or else a polygon."""
    scale, (count, width) = np.array(size[::-1]), about.points
    boxes, keypoints = np.zeros((len(lines), 2, 2)), np.full((len(lines), count, 3), 2.0)
    polygons: list[list[float] | None] = [None] * len(lines)
    for place, values in enumerate(lines):
        is_polygon = _is_polygon(values, about)
        if not is_polygon and len(values) - count * width not in (_BOX, _SCORED_BOX):
            advice = "keypoints need kpt_shape in a data.yaml"
            raise InputError(f"an object has {len(values)} numbers; {advice}")
        fractions = np.array(values if is_polygon else values[:_BOX], float).reshape(-1, 2)
        if not np.abs(fractions).max() <= _LARGEST_FRACTION:
            raise InputError(f"YOLO's numbers are fractions of the image, found {values!r:.60}")
        pixels = fractions * scale
        if is_polygon:
            boxes[place] = (pixels.max(0) + pixels.min(0)) / 2, np.ptp(pixels, 0)
            polygons[place] = pixels.reshape(-1).tolist()
        else:
            points = values[_BOX : _BOX + count * width]
            boxes[place], keypoints[place, :, :width] = pixels, np.reshape(points, (count, width))
    keypoints[..., :2] *= scale
    found = {"boxes": boxes.reshape(-1, 4), **({"keypoints": keypoints} if count else {})}
    if has_masks and None in polygons:
        note("an object has a box but no polygon, so its mask is empty")
    return found | ({"masks": instance_masks(polygons, size, "yolo")} if has_masks else {})


def plan_yolo(files: list[File], settings: Settings) -> Plan:
    if len(files) == 1 and files[0].suffix in (".yaml", ".yml"):
        raise InputError(f"name the folder that holds {files[0].path} and its images and labels")
    photos = photos_for(files, settings, "the YOLO labels")
    stems = set(map(_stem, photos))
    texts = {_stem(file): file for file in _label_files(files, stems)}
    others = [file for file in files if texts.get(_stem(file)) != file]
    about = _describe(others, settings)
    problems = [
        bad_input(file.path, "it has no image")
        for stem, file in texts.items()
        if stem not in stems
        and ("labels" in file.folder.lower().split("/") or _parses(file, settings))
    ]
    seen, has_masks = set[int](), False
    for file in (texts[stem] for stem in texts if stem in stems):
        with suppress(InputError, OSError):  # The import reports it in its turn.
            for label, values in _lines(file, settings):
                seen.add(label)
                has_masks |= _is_polygon(values, about)
    if has_masks:
        note("long lines are taken for polygons; poses would need kpt_shape in a data.yaml", "")
    if not about.names:
        note("no data.yaml or classes.txt names the classes, so each is called by its number", "")
    names = distinct_names(about.names) or {label: str(label) for label in sorted(seen)}
    numbering = Numbering.of("labels", settings.around.columns, names.values(), dense=False)
    labels = numbering.add(names, about.file.path if about.file else "")
    splits, lists = photo_splits(photos, others, settings, lambda _, name: name)
    wrapped = wrapping(photo.folder for photo in photos)
    upright = settings.upright is not False

    def make(photo: File, text: File | None) -> Row:
        if text is None:
            note("a photo has no label file, and so no objects")
        lines, image = list(_lines(text, settings)) if text else [], photo.read()
        if unknown := [label for label, _ in lines if label not in labels]:
            raise InputError(f"class {unknown[0]} is not one of the {len(labels)} with a name")
        (size, turn), path = stored_size(image), unwrapped(photo.path, wrapped)
        size = size[::-1] if upright and turn >= 5 else size
        scored = _SCORED_BOX + about.points[0] * about.points[1]
        details = [{"score": values[-1]} if len(values) == scored else {} for _, values in lines]
        return {
            "image": image,
            **_objects([values for _, values in lines], size, about, has_masks),
            "labels": [labels[label] for label, _ in lines],
            "metadata": object_metadata(path, size, details),
            "path": path,
            **({"split": splits.get(photo)} if splits else {}),
        }

    def inputs() -> Iterator[Input]:
        shared = hash((*labels.items(), about.points))
        for photo in photos:
            text = texts.get(_stem(photo))
            stamp = shared, str(splits.get(photo)), photo.stamp, text.stamp if text else 0
            yield Input(photo.path, partial(make, photo, text), photo.path, stamp)
        yield from problems

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=upright),
        "boxes": Boxes("cxcywh"),
        "labels": Labels(numbering.names, "int32"),
        **({"masks": Mask(shape=(None, None, None))} if has_masks else {}),
        **({"keypoints": Keypoints(about.points[0], about.flip_pairs)} if about.points[0] else {}),
        "metadata": Json(),
        "path": Text(),
        **split_column(map(splits.get, photos)),
    }
    bad = {one.origin for one in problems}
    used = [f for stem, f in texts.items() if stem in stems or f.path in bad]
    return Plan(
        f"{len(photos):,} YOLO images in {len(names):,} classes",
        schema,
        len(photos) + len(problems),
        inputs,
        [*photos, *used, *lists, *filter(None, [about.file])],
        has_paths=True,
    )


def _parses(file: File, settings: Settings) -> bool:
    with suppress(InputError):
        return bool(list(_lines(file, settings)))
    return False
