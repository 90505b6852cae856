"""COCO annotations: instances, keypoints, captions and panoptic segments, a file a split."""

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
from chunkwell.importers.folders import split_above, split_column, split_in
from chunkwell.importers.formats.coco_masks import instance_masks, numbers, panoptic_masks
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import photos_for, stated_size
from chunkwell.importers.formats.records import stamp_of
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.orientation import Orientation, Size
from chunkwell.importers.plan import Input, Plan, Row, Settings, bad_input
from chunkwell.importers.report import note, pass_over
from chunkwell.schema import Boxes, Column, Image, Json, Keypoints, Labels, Mask
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array

_Record = dict[str, Any]
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0*)?")


def is_coco(document: Any) -> bool:
    """A test split may have no annotations."""
    lists = (
        {k for k, v in document.items() if isinstance(v, list)}
        if isinstance(document, dict)
        else ()
    )
    return "images" in lists and ("annotations" in lists or "categories" in lists)


def _id(value: Any) -> Any:
    """The same for 7, 7.0 and "7". Other text, such as "007", stays text."""
    text = str(value).strip()
    return int(whole[1]) if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _split_of(path: str) -> str | None:
    return split_above(path) or split_in(path.rpartition("/")[2])


class _Document:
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
        self.labels: dict[Any, int] = {}
        """The dataset's number for each of this file's category ids."""
        self.photos: list[File | None] = []
        self.used: list[File] = [file]

    def objects(self, annotations: list[_Record]) -> list[_Record]:
        if not self.is_panoptic:
            return annotations
        return [segment for one in annotations for segment in one.get("segments_info") or ()]

    def number_classes(self, settings: Settings, numbering: Numbering | None) -> Numbering:
        """An id with no name is called by itself. Ids that are not numbers are given some."""
        named = {_id(item["id"]): item.get("name") for item in self.categories}
        used = (
            one["category_id"] for one in self.objects(self.annotations) if "category_id" in one
        )
        ids = dict.fromkeys([*named, *(_id(one) for one in used if one is not None)])
        own = {one: one for one in ids if isinstance(one, int) and abs(one) < 2**31}
        others = [one for one in ids if one not in own]
        own |= {one: n for n, one in enumerate(others, max(own.values(), default=0) + 1)}
        names = distinct_names({own[one]: str(named.get(one) or one) for one in ids})
        numbering = numbering or Numbering.of(
            "labels", settings.around.columns, names.values(), False
        )
        ours = numbering.add(names, self.file.path)
        self.labels = {one: ours[own[one]] for one in ids}
        return numbering

    def find_photos(self, photos: list[File], files: list[File], settings: Settings) -> None:
        if self.is_panoptic:
            self._pngs = Finder(self._segment_files(files, settings))
            theirs = {png.key for png in self._pngs.files if settings.masks} | {*self._pngs.files}
            photos = [photo for photo in photos if not {photo, photo.key} & theirs]
        self._finder, self._near = Finder(photos), None if settings.images else self.file.folder
        names = [str(image.get("file_name")) for image in self.images]
        exact = [self._finder.get(name, self._near) for name in names]
        self.photos = [
            f or self._finder.get(n, self._near, True) for f, n in zip(exact, names, strict=True)
        ]
        # Folders from another machine are ignored, unless two names would then be one photo.
        claims = Counter(photo for photo, _ in {*zip(self.photos, names, strict=True)})
        self.photos = [
            f or (p if claims[p] == 1 else None) for f, p in zip(exact, self.photos, strict=True)
        ]
        if self.photos != exact:
            note(
                "photos are matched by name alone, as the folders in file_name are not here",
                self.file.path,
            )
        self.used += filter(None, self.photos)
        self.used += filter(
            None, (self._png_of(one) for one in self.annotations if self.is_panoptic)
        )

    def _segment_files(self, files: list[File], settings: Settings) -> list[File]:
        """In `--masks`, or in the folder that is named like the annotation file."""
        sources, stem = settings.around.sources, self.file.name[: -len(self.file.suffix)]
        if settings.masks is not None:
            return images_in(sources.files(settings.masks))
        found = [file for file in files if file.suffix == ".png" and f"/{stem}/" in f"/{file.path}"]
        if not found and len(files) == 1:
            with suppress(InputError):
                found = images_in(sources.files(f"{settings.around.beside}/{stem}"))
        if not found:
            raise InputError(f"{self.file.path} is panoptic: name its PNGs' folder with --masks")
        return found

    def _png_of(self, annotation: _Record) -> File | None:
        return self._pngs.get(str(annotation.get("file_name")), any_folder=True)

    def sizes(self) -> Iterator[tuple[File, Size | None]]:
        for image, photo in zip(self.images, self.photos, strict=True):
            with suppress(InputError):
                if photo:
                    yield photo, stated_size(image.get("height"), image.get("width"))

    @property
    def unlisted(self) -> list[Any]:
        return [one for one in self._by_image if one not in self._listings]

    def inputs(self, orientation: Orientation, points: int) -> Iterator[Input]:
        for image, photo in zip(self.images, self.photos, strict=True):
            name, annotations = (
                str(image.get("file_name")),
                self._by_image.get(_id(image["id"]), []),
            )
            name = f"{self.file.path}: {name}" if self.split else name
            if annotations and self._listings[_id(image["id"])] > 1:
                yield bad_input(name, f"its id, {image['id']!r}, is also another image's")
                continue
            files = [photo, *(self._png_of(one) for one in annotations if self.is_panoptic)]
            labels = [
                self.labels.get(_id(one.get("category_id"))) for one in self.objects(annotations)
            ]
            stamp = (
                stamp_of((image, annotations, labels, self.split)),
                *(f and f.stamp for f in files),
            )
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
        photo, size = orientation.photo(
            file.read(), stated_size(image.get("height"), image.get("width"))
        )
        objects = self.objects(annotations)
        instances = [one for one in objects if one.get("category_id") is not None]
        if any(
            one.get("bbox") or one.get("segmentation")
            for one in objects
            if one.get("category_id") is None
        ):
            raise InputError("an annotation has a box or a segmentation, but no category_id")
        if self.is_panoptic and annotations:
            if len(annotations) > 1:
                raise InputError(f"it has {len(annotations)} panoptic annotations, not one")
            png = self._pngs.find(
                str(annotations[0].get("file_name")), "PNG of segments", None, True
            )
            masks = panoptic_masks(png.read(), [_id(one.get("id")) for one in instances], size)
        else:
            masks = instance_masks([one.get("segmentation") for one in instances], size)
        rest = [
            {key: value for key, value in one.items() if key != "segmentation"} for one in objects
        ]
        row = {
            "image": photo,
            "masks": masks,
            "boxes": [_box_of(one) for one in instances],
            "labels": [self.labels[_id(one["category_id"])] for one in instances],
            "metadata": {**image, "annotations": rest},
        }
        row |= {"keypoints": _points_of(instances, points)} if points else {}
        return row | ({"split": self.split} if self.split else {})


def plan_coco(files: list[File], settings: Settings) -> Plan:
    documents = _documents(files, settings)
    import_extra("pycocotools.mask", "coco")
    photos, numbering = photos_for(files, settings, documents[0].file.path), None
    for document in documents:
        numbering = document.number_classes(settings, numbering)
        own = photos if len(documents) == 1 and not document.split else _photos_of(document, photos)
        document.find_photos(own, files, settings)
    assert numbering
    used = [file for document in documents for file in document.used]
    named = {*used}
    pass_over((f.path for f in photos if f not in named), "no annotation file names it")
    keypoints = _keypoints_kind(documents)
    orientation = Orientation(settings, lambda: (one for d in documents for one in d.sizes()))

    def inputs() -> Iterator[Input]:
        for document in documents:
            yield from document.inputs(orientation, keypoints.count if keypoints else 0)

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=False),  # See `Orientation`.
        "masks": Mask(shape=(None, None, None)),
        "boxes": Boxes("xywh"),
        "labels": Labels(numbering.names, "int32"),
        "metadata": Json(),
        **({"keypoints": keypoints} if keypoints else {}),
        **split_column(document.split for document in documents),
    }
    images, annotations = (
        sum(len(getattr(d, n)) for d in documents) for n in ("images", "annotations")
    )
    names = ", ".join(document.file.path for document in documents)
    return Plan(
        f"{images:,} COCO images with {annotations:,} annotations in {names}",
        schema,
        images + sum(len(document.unlisted) for document in documents),
        inputs,
        used,
        _attrs(documents),
        newer_columns=["keypoints", "split"],
    )


def _documents(files: list[File], settings: Settings) -> list[_Document]:
    """Instances come before other annotations. Several files must differ in split or folder."""
    every = [file for file in files if file.suffix == ".json"]
    likely = [file for file in every if "instances" in file.path.lower()] or every
    contents = {file: load_json(file, settings.encoding) for file in likely}
    if not (found := [file for file in likely if is_coco(contents[file])]):
        names = [file.path for file in likely]
        raise InputError(f'none of {names!r:.300} is COCO, with "images" and "annotations"')
    if len({(file.folder, _split_of(file.path)) for file in found}) < len(found):
        names = [file.path for file in found]
        raise InputError(
            f"expected one COCO file a split, found {names!r:.300}; choose with --exclude"
        )
    # One file's name makes no column, but its folder does, so that other splits can be appended.
    has_splits = len(found) > 1 or "split" in settings.around.columns.stored
    return [
        _Document(f, contents[f], _split_of(f.path if has_splits else f"{f.folder}/"))
        for f in found
    ]


def _photos_of(document: _Document, photos: list[File]) -> list[File]:
    """Splits often have photos of the same names, so each looks only among its own."""
    parent, _, name = document.file.folder.rpartition("/")
    home = parent if name.lower() == "annotations" else document.file.folder
    near = [photo for photo in photos if photo.path.startswith(f"{home}/")] or photos
    splits = {folder: _split_of(f"{folder}/") for folder in {photo.folder for photo in near}}
    own = [photo for photo in near if splits[photo.folder] in (document.split, None)]
    return own or near


def _attrs(documents: list[_Document]) -> _Record:
    """The first file's, with every category under the dataset's id. Others' go under `files`."""
    first, *others = documents
    categories: dict[int, _Record] = {}
    for document in documents:
        for item in document.categories:
            label = document.labels[_id(item["id"])]
            categories.setdefault(label, item if item["id"] == label else {**item, "id": label})
    differing = {d.file.path: d.attrs for d in others if d.attrs != first.attrs}
    attrs = first.attrs | ({"categories": list(categories.values())} if categories else {})
    return attrs | ({"files": differing} if differing else {})


def _box_of(annotation: _Record) -> list[float]:
    if not annotation.get("bbox"):
        note("an annotation has no bbox, so its box is NaN")
        return [np.nan] * 4
    if len(box := numbers(annotation["bbox"], "a bbox")) != 4:
        raise InputError(f"a bbox has {len(box)} numbers, not 4")
    return box


def _keypoints_kind(documents: list[_Document]) -> Keypoints | None:
    """Only where the categories that have keypoints all name the same ones."""
    listed = [
        item["keypoints"] for d in documents for item in d.categories if item.get("keypoints")
    ]
    given = (one.get("keypoints") for d in documents for one in d.annotations)
    if not (counts := {isinstance(points, list) and len(points) for points in given if points}):
        return None
    names = listed[0] if listed and isinstance(listed[0], list) else []
    if listed.count(names) < len(listed) or counts != {3 * len(names)}:
        note("keypoints stay in `metadata`, as the categories do not name one set of them", "")
        return None
    places = {str(name).lower(): place for place, name in enumerate(names)}
    mirrors = (
        (place, name.replace("left", "right"))
        for name, place in places.items()
        if "right" not in name
    )
    pairs = [(place, places[name]) for place, name in mirrors if places.get(name, place) != place]
    return Keypoints(len(names), pairs, nullable=True)  # So that a row may leave them out.


def _points_of(instances: list[_Record], count: int) -> Array:
    points = [numbers(one.get("keypoints") or [0] * 3 * count, "keypoints") for one in instances]
    return np.array(points, np.float64).reshape(-1, count, 3)
