"""One COCO annotation file, of instances, keypoints, captions or panoptic segments, as rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.classes import Numbering, distinct_names
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.coco_masks import instance_masks, numbers, panoptic_masks
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import stated_size
from chunkwell.importers.orientation import Orientation, Size
from chunkwell.importers.plan import Input, Row, Settings, bad_input, stamp_of
from chunkwell.importers.report import note
from chunkwell_encoders.base import Array

_Record = dict[str, Any]
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0*)?")


def _id(value: Any) -> Any:
    """Normalises an id, so that 7, 7.0 and "7" are equal. Other text, such as "007", stays text."""
    text = str(value).strip()
    return int(whole[1]) if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


class Document:
    """One annotation file, and the photos that it names."""

    def __init__(self, file: File, content: _Record, split: str | None) -> None:
        self.file, self.split = file, split
        self.images, self.annotations = content["images"], content.get("annotations") or []
        self.attrs = {k: v for k, v in content.items() if k not in ("images", "annotations")}
        self._by_image: dict[Any, list[_Record]] = defaultdict(list)
        try:
            for annotation in self.annotations:
                self._by_image[_id(annotation["image_id"])].append(annotation)
            self._listings = Counter(_id(image["id"]) for image in self.images)
        except (KeyError, TypeError) as error:
            raise InputError(f"{file.path}: an image or annotation lacks its {error}") from None
        self.is_panoptic = any("segments_info" in annotation for annotation in self.annotations)
        listed = content.get("categories")
        listed = listed if isinstance(listed, list) else []
        self.categories = [item for item in listed if isinstance(item, dict) and "id" in item]
        self._labels: dict[Any, int] = {}
        self._photos: list[File | None] = []
        self.used: list[File] = [file]
        self.records_areas = True

    def label_of(self, category_id: Any) -> int:
        """The dataset's number for one of this file's categories."""
        return self._labels[_id(category_id)]

    def _objects(self, annotations: list[_Record]) -> list[_Record]:
        """Returns a record for each object: the annotations, or their panoptic segments."""
        if not self.is_panoptic:
            return annotations
        return [segment for one in annotations for segment in one.get("segments_info") or ()]

    def number_classes(self, settings: Settings, numbering: Numbering | None) -> Numbering:
        """Adds this file's categories to `numbering`, or to a new one, and returns it.

        A category with no name is named by its id. One whose id is not an int32 gets a free number.
        """
        named = {_id(item["id"]): item.get("name") for item in self.categories}
        used = (one.get("category_id") for one in self._objects(self.annotations))
        ids = dict.fromkeys([*named, *(_id(one) for one in used if one is not None)])
        own = {one: one for one in ids if isinstance(one, int) and abs(one) < 2**31}
        others = [one for one in ids if one not in own]
        own |= {one: n for n, one in enumerate(others, max(own.values(), default=0) + 1)}
        names = distinct_names({own[one]: str(named.get(one) or one) for one in ids})
        numbering = numbering or Numbering.of(
            "labels", settings.context.columns, names.values(), dense=False
        )
        ours = numbering.add(names, self.file.path)
        self._labels = {one: ours[own[one]] for one in ids}
        return numbering

    def find_photos(self, photos: list[File], files: list[File], settings: Settings) -> None:
        """Matches each entry of `images` with its photo, and adds the files found to `used`."""
        if self.is_panoptic:
            self._pngs = Finder(self._segment_files(files, settings))
            png_keys = {png.key for png in self._pngs.files}
            photos = [photo for photo in photos if photo.key not in png_keys]
        self._finder = Finder(photos)
        self._near = None if settings.images else self.file.folder
        names = [str(image.get("file_name")) for image in self.images]
        exact = [self._finder.get(name, self._near) for name in names]
        loose = [self._finder.get(name, self._near, any_folder=True) for name in names]
        # Folders from another machine are ignored, unless two names would then be one photo.
        claims = Counter(photo for photo, _ in {*zip(loose, names, strict=True)})
        loose = [photo if claims[photo] == 1 else None for photo in loose]
        self._photos = [first or second for first, second in zip(exact, loose, strict=True)]
        if self._photos != exact:
            note("photos are matched by name alone, as their folders are not here", self.file.path)
        self.used += filter(None, [*self._photos, *self._pngs_of(self.annotations)])

    def _segment_files(self, files: list[File], settings: Settings) -> list[File]:
        """Lists the panoptic PNGs: in `--masks`, or in a folder named like the annotation file."""
        sources, stem = settings.context.sources, self.file.name[: -len(self.file.suffix)]
        if settings.masks is not None:
            return images_in(sources.files(settings.masks))
        found = [file for file in files if file.suffix == ".png" and f"/{stem}/" in f"/{file.path}"]
        if not found and len(files) == 1:
            with suppress(InputError):
                found = images_in(sources.files(f"{settings.context.beside}/{stem}"))
        if not found:
            raise InputError(f"{self.file.path} is panoptic: name its PNGs' folder with --masks")
        return found

    def _pngs_of(self, annotations: list[_Record]) -> list[File | None]:
        names = (str(one.get("file_name")) for one in annotations if self.is_panoptic)
        return [self._pngs.get(name, any_folder=True) for name in names]

    def sizes(self) -> Iterator[tuple[File, Size | None]]:
        """Yields each photo that was found, with the size that this file states for it."""
        for image, photo in zip(self.images, self._photos, strict=True):
            with suppress(InputError):
                if photo:
                    yield photo, stated_size(image.get("height"), image.get("width"))

    @property
    def unlisted(self) -> list[Any]:
        """The image ids that have annotations but no entry in `images`."""
        return [one for one in self._by_image if one not in self._listings]

    def inputs(
        self, orientation: Orientation, points: int, in_two_splits: set[File]
    ) -> Iterator[Input]:
        """Yields an input per image. `points` is the number of keypoints of an object, or 0."""
        for image, photo in zip(self.images, self._photos, strict=True):
            name, own_id = str(image.get("file_name")), _id(image["id"])
            annotations = self._by_image.get(own_id, [])
            name = f"{self.file.path}: {name}" if self.split else name
            if annotations and self._listings[own_id] > 1:
                yield bad_input(name, f"its id, {image['id']!r}, is also another image's")
                continue
            if photo in in_two_splits:
                yield bad_input(name, "its photo is in two splits")
                continue
            ids = (_id(one.get("category_id")) for one in self._objects(annotations))
            fields = stamp_of((image, annotations, list(map(self._labels.get, ids)), self.split))
            files = (photo, *self._pngs_of(annotations))
            stamp = (fields, *(file.stamp if file else None for file in files))
            make = partial(self._row, image, photo, annotations, orientation, points)
            yield Input(name, make, photo.path if photo else name, stamp)
        for one in self.unlisted:
            problem = f"it has {len(self._by_image[one])} annotations, but is not among the images"
            yield bad_input(f"{self.file.path}: image {one}", problem)

    def _row(
        self,
        image: _Record,
        file: File | None,
        annotations: list[_Record],
        orientation: Orientation,
        points: int,
    ) -> Row:
        file = file or self._finder.find(str(image.get("file_name")), "image", self._near)
        stated = stated_size(image.get("height"), image.get("width"))
        objects = self._objects(annotations)
        instances = [one for one in objects if one.get("category_id") is not None]
        photo, size = orientation.photo(file.read(), stated, bool(instances))
        others = (one for one in objects if one.get("category_id") is None)
        if any(one.get("bbox") or one.get("segmentation") for one in others):
            raise InputError("an annotation has a box or a segmentation, but no category_id")
        if self.is_panoptic and annotations:
            if len(annotations) > 1:
                raise InputError(f"it has {len(annotations)} panoptic annotations, not one")
            png_name = str(annotations[0].get("file_name"))
            png = self._pngs.find(png_name, "PNG of segments", any_folder=True)
            masks: Any = panoptic_masks(png.read(), [_id(one.get("id")) for one in instances], size)
            pixels = np.count_nonzero(masks, (1, 2)).tolist()
        else:
            masks, pixels = instance_masks([one.get("segmentation") for one in instances], size)
        rest = [
            {key: value for key, value in one.items() if key != "segmentation"} for one in objects
        ]
        metadata = {**image, "annotations": rest}
        if self.records_areas and (areas := _other_areas(instances, pixels)):
            metadata["painted_areas"] = areas
        row = {
            "image": photo,
            "masks": masks,
            "boxes": [_box_of(one) for one in instances],
            "labels": [self.label_of(one["category_id"]) for one in instances],
            "metadata": metadata,
        }
        if points:
            row["keypoints"] = _points_of(instances, points)
        if self.split:
            row["split"] = self.split
        return row


def _other_areas(instances: list[_Record], pixels: list[int]) -> list[list[Any]]:
    """Pairs each stated area with its mask's count of pixels, where they differ.

    From these an export tells which masks are unchanged, and so keep their stated area.
    """
    pairs = ((one["area"], n) for one, n in zip(instances, pixels, strict=True) if "area" in one)
    return [[area, count] for area, count in pairs if count not in (0, area)]


def _box_of(annotation: _Record) -> list[float]:
    if not annotation.get("bbox"):
        note("an annotation has no bbox, so its box is NaN")
        return [np.nan] * 4
    if len(box := numbers(annotation["bbox"], "a bbox")) != 4:
        raise InputError(f"a bbox has {len(box)} numbers, not 4")
    return box


def _points_of(instances: list[_Record], count: int) -> Array:
    points = [numbers(one.get("keypoints") or [0] * 3 * count, "keypoints") for one in instances]
    return np.array(points, np.float64).reshape(-1, count, 3)
