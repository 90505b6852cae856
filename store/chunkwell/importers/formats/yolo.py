"""YOLO: a text file for each photo, with a class and normalised coordinates on each line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.classes import Numbering, distinct_names
from chunkwell.importers.files import File
from chunkwell.importers.folders import shared_depth, strip_folders
from chunkwell.importers.formats.coco_masks import instance_masks
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import (
    PhotoSplits,
    number,
    object_metadata,
    photos_for,
)
from chunkwell.importers.formats.text import text_lines
from chunkwell.importers.pictures import stored_size
from chunkwell.importers.plan import ImportPlan, Input, Row, Settings, bad_input
from chunkwell.importers.report import follow, note
from chunkwell.importers.splits import split_of_folder
from chunkwell.schema import Column, Json, Text
from chunkwell.schema.annotations import Boxes, Keypoints, Labels
from chunkwell.schema.pictures import Image, Mask
from chunkwell.util.arguments import import_extra

_NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "_darknet.labels")
_BOX, _SCORED_BOX = 4, 5
"""How many numbers follow the class on a line: a box, or a box and a score."""
_YAML = (".yaml", ".yml")
_MAX_KEYPOINTS = _MAX_CLASSES = 100_000
_EDGE = 0.02
"""How far past its photo's edge the box of a pose is expected to reach."""
_LARGEST_FRACTION = 1.5
"""Boxes may reach past a photo's edge. Anything beyond this is in pixels."""


class _Config(NamedTuple):
    """What a data.yaml or a list of class names says about the dataset."""

    names: dict[int, str] = {}  # noqa: RUF012
    points: tuple[int, int] = 0, 0
    """How many keypoints an object has, and how many numbers each takes."""
    flip_pairs: tuple[tuple[int, int], ...] | None = None
    files: tuple[File, ...] = ()
    classes: int = 0
    """How many classes there are, if they have no names."""


def _shared_stem(file: File) -> str:
    """Returns the stem that a photo shares with its label file, beside it or under `labels`."""
    *folders, name = file.stem.split("/")
    return "/".join([*(f for f in folders if f.lower() not in ("images", "labels")), name])


def _label_files(files: list[File], stems: set[str]) -> list[File]:
    """Returns the .txt files that match a photo, or are not a known file such as classes.txt."""

    def is_other(name: str) -> bool:
        is_known = name in _NAME_LISTS or name[:-4] in ("readme", "license")
        return is_known or bool(split_of_folder(name[:-4]))

    texts = (file for file in files if file.suffix == ".txt")
    return [
        file for file in texts if _shared_stem(file) in stems or not is_other(file.name.lower())
    ]


def is_yolo(files: list[File], settings: Settings) -> bool:
    if len(files) == 1:
        return files[0].suffix in _YAML
    stems = set(map(_shared_stem, images_in(files)))
    texts = [file for file in _label_files(files, stems) if file.size]
    paired = [file for file in texts if settings.images or _shared_stem(file) in stems]
    return any(_parses(file, settings) for file in paired[:: max(len(paired) // 5, 1)])


def _lines(file: File, settings: Settings) -> Iterator[tuple[int, list[float]]]:
    """Yields each object's class and the numbers that follow it."""
    for place, line in enumerate(text_lines(file, settings.encoding), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        # Commas separate the numbers only where nothing else does. Else they are decimal marks.
        words = re.split(r"[,;]?\s+|;" if re.search(r"[\s;]", line) else ",", line)
        where = f"{file.path}, line {place}"
        label, *values = (number(word, f"{where}: each word") for word in words)
        if len(values) < _BOX or not (0 <= label < 2**31 and label == int(label)):
            raise InputError(f"{where}: expected a class and 4 or more numbers")
        yield int(label), values


def _is_polygon(values: list[float], config: _Config) -> bool:
    return not config.points[0] and len(values) > _SCORED_BOX and len(values) % 2 == 0


def _read_config(files: list[File], settings: Settings) -> _Config:
    """Reads data.yaml, and a list of class names unless that file has them."""
    found, lists = [], []
    for file in (file for file in files if file.suffix in _YAML):
        yaml = import_extra("yaml", "yolo")
        try:  # This loader keeps text as text, where others take a class called "no" for False.
            content = yaml.load("".join(text_lines(file, settings.encoding)), yaml.BaseLoader)
            keys = content.keys() if isinstance(content, dict) else set()
            # A model's YAML file also has `nc`.
            if "names" in keys or (keys & {"nc", "kpt_shape"} and "backbone" not in keys):
                found.append(_from_yaml(content)._replace(files=(file,)))
        except (yaml.YAMLError, RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{file.path} does not describe a YOLO dataset: {error}") from None
    if (config := _agreed([one for one in found if one.names] or found)).names:
        return config
    for file in files:
        if file.name.lower() in _NAME_LISTS or file.suffix == ".names":
            lines = filter(None, map(str.strip, text_lines(file, settings.encoding)))
            lists.append(_Config(dict(enumerate(lines)), files=(file,)))
    listed = _agreed(lists)
    return config._replace(names=listed.names, files=(*config.files, *listed.files))


def _agreed(found: list[_Config]) -> _Config:
    if others := [one for one in found if one[:3] != found[0][:3]]:
        paths = " and ".join(one.files[0].path for one in (found[0], others[0]))
        raise InputError(f"{paths} name different classes; choose with --exclude")
    return found[0] if found else _Config()


def _from_yaml(content: dict[str, Any]) -> _Config:
    given = content.get("names") or []
    names = {int(n): v for n, v in (given.items() if isinstance(given, dict) else enumerate(given))}
    if isinstance(given, str) or not all(isinstance(name, str) for name in names.values()):
        raise ValueError("`names` should list the classes")
    if not 0 <= (classes := 0 if names else int(content.get("nc") or 0)) <= _MAX_CLASSES:
        raise ValueError(f"`nc` is up to {_MAX_CLASSES:,} classes")
    count, width = map(int, content.get("kpt_shape", (0, 0)))
    if (count, width) != (0, 0) and not (0 < count <= _MAX_KEYPOINTS and width in (2, 3)):
        raise ValueError(f"kpt_shape is up to {_MAX_KEYPOINTS:,} points, and 2 or 3 numbers each")
    if not count or not (mirrors := list(map(int, content.get("flip_idx") or ()))):
        return _Config(names, (count, width), classes=classes)
    if sorted(mirrors) != list(range(count)) or [mirrors[n] for n in mirrors] != sorted(mirrors):
        raise ValueError(f"flip_idx should give the mirror image of each of the {count} keypoints")
    pairs = tuple((a, b) for a, b in enumerate(mirrors) if a < b)
    return _Config(names, (count, width), pairs, classes=classes)


def _may_be_pose(values: list[float]) -> bool:
    """Whether a line could be a box and keypoints, each of which is near the box or hidden."""
    centre, size, rest = np.split(np.array(values, float), [2, _BOX])
    if (np.abs(centre - 0.5) + size / 2 > 0.5 + _EDGE).any():
        return False
    layouts = [rest.reshape(-1, width) for width in (2, 3) if len(rest) % width == 0]
    return any(
        np.isin(points[:, 2:], (0, 1, 2)).all()
        and ((np.abs(points[:, :2] - centre) <= size).all(1) | (points <= 0).any(1)).all()
        for points in layouts
    )


def _objects(
    lines: list[list[float]], size: tuple[int, int], config: _Config, has_masks: bool
) -> dict[str, Any]:
    """Returns the boxes, keypoints and masks of a photo's objects, in pixels.

    A line holds either a polygon, or a box followed by any keypoints and an optional score.
    """
    scale = np.array(size[::-1])
    count, width = config.points
    boxes = np.zeros((len(lines), 2, 2))  # Each is a centre and a size.
    keypoints = np.full((len(lines), count, 3), 2.0)  # Visibility is 2, visible, unless given.
    polygons: list[list[float] | None] = [None] * len(lines)
    for place, values in enumerate(lines):
        is_polygon = _is_polygon(values, config)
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
    if (is_hidden := (keypoints[..., :2] < 0).any(2)).any():
        follow(conventions.HIDDEN_POINTS)
        keypoints[is_hidden] = 0
    keypoints[..., :2] *= scale
    found = {"boxes": boxes.reshape(-1, 4), **({"keypoints": keypoints} if count else {})}
    if has_masks and None in polygons:
        note("an object has a box but no polygon, so its mask is empty")
    return found | ({"masks": instance_masks(polygons, size, "yolo")[0]} if has_masks else {})


def plan_yolo(files: list[File], settings: Settings) -> ImportPlan:
    if len(files) == 1 and files[0].suffix in _YAML:
        raise InputError(f"name the folder that holds {files[0].path} and its images and labels")
    photos = photos_for(files, settings, "the YOLO labels")
    stems = set(map(_shared_stem, photos))
    texts = {_shared_stem(file): file for file in _label_files(files, stems)}
    others = [file for file in files if texts.get(_shared_stem(file)) != file]
    config = _read_config(others, settings)
    problems = [
        bad_input(file.path, "it has no image")
        for stem, file in texts.items()
        if stem not in stems
        and ("labels" in file.folder.lower().split("/") or _parses(file, settings))
    ]
    seen, has_masks, may_be_poses, lengths = set[int](), False, True, set[int]()
    for file in (texts[stem] for stem in texts if stem in stems):
        with suppress(InputError, OSError):  # A bad file is reported with its photo's row.
            for label, values in _lines(file, settings):
                seen.add(label)
                lengths.add(len(values))
                has_masks |= _is_polygon(values, config)
                may_be_poses = may_be_poses and len(lengths) == 1 and _may_be_pose(values)
    if has_masks and may_be_poses and not any(f.suffix in _YAML for f in config.files):
        raise InputError(
            "the YOLO labels could be poses or polygons; add a data.yaml with `nc`, the number of "
            "classes, and for poses `kpt_shape`"
        )
    if not config.names:
        note("no data.yaml or classes.txt names the classes, so each is called by its number", "")
    names = distinct_names(config.names) or {
        label: str(label) for label in range(config.classes) or sorted(seen)
    }
    numbering = Numbering.of("labels", settings.context.columns, names.values(), dense=False)
    labels = numbering.add(names, config.files[-1].path if config.files else "")
    splits = PhotoSplits(photos, others, settings, lambda _, name: name)
    wrapped = shared_depth(photo.folder for photo in photos)
    upright = settings.upright is not False
    point_count, point_width = config.points

    def make(photo: File, text: File | None) -> Row:
        if text is None:
            note("a photo has no label file, and so no objects")
        lines, image = list(_lines(text, settings)) if text else [], photo.read()
        if unknown := [label for label, _ in lines if label not in labels]:
            raise InputError(f"class {unknown[0]} is not one of the {len(labels)} with a name")
        path = strip_folders(photo.path, wrapped)
        size, orientation = stored_size(image)
        if upright and orientation >= 5:  # EXIF orientations 5 to 8 swap the height and width.
            size = size[::-1]
        scored = _SCORED_BOX + point_count * point_width
        details = [{"score": values[-1]} if len(values) == scored else {} for _, values in lines]
        return {
            "image": image,
            **_objects([values for _, values in lines], size, config, has_masks),
            "labels": [labels[label] for label, _ in lines],
            "metadata": object_metadata(path, size, details),
            "path": path,
            **splits.row(photo),
        }

    def inputs() -> Iterator[Input]:
        shared = hash((*labels.items(), config.points))
        for photo in photos:
            text = texts.get(_shared_stem(photo))
            stamp = shared, splits.stamp(photo), photo.stamp, text.stamp if text else 0
            yield Input(photo.path, partial(make, photo, text), photo.path, stamp)
        yield from problems

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=upright),
        "boxes": Boxes("cxcywh"),
        "labels": Labels(numbering.names, "int32"),
        **({"masks": Mask(shape=(None, None, None))} if has_masks else {}),
        **({"keypoints": Keypoints(point_count, config.flip_pairs)} if point_count else {}),
        "metadata": Json(),
        "path": Text(),
        **splits.schema,
    }
    bad = {one.origin for one in problems}
    used = [f for stem, f in texts.items() if stem in stems or f.path in bad]
    return ImportPlan(
        f"{len(photos):,} YOLO images in {len(names):,} classes",
        schema,
        len(photos) + len(problems),
        inputs,
        [*photos, *used, *splits.lists, *config.files],
        has_paths=True,
    )


def _parses(file: File, settings: Settings) -> bool:
    """Returns whether a file is valid YOLO labels with at least one object."""
    with suppress(InputError):
        return bool(list(_lines(file, settings)))
    return False
