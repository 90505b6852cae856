"""COCO sources: their annotation files, one for each split, and the columns that they share."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers import conventions
from chunkwell.importers.classes import Numbering
from chunkwell.importers.files import File
from chunkwell.importers.formats.coco_document import Document
from chunkwell.importers.formats.images import images_in
from chunkwell.importers.formats.objects import photos_for
from chunkwell.importers.formats.text import load_json
from chunkwell.importers.orientation import Orientation
from chunkwell.importers.plan import ImportPlan, Input, Settings, SourceContext
from chunkwell.importers.report import Remarks, note, pass_over
from chunkwell.importers.splits import split_column, split_of_name, split_of_path
from chunkwell.schema import Column, Json
from chunkwell.schema.annotations import Boxes, Keypoints, Labels
from chunkwell.schema.pictures import Image, Mask
from chunkwell.util.arguments import import_extra

_SIDE = re.compile("(?i)left|right")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")


def is_coco(content: Any) -> bool:
    """Returns whether parsed JSON is a COCO file. That of a test split may have no annotations."""
    fields = content.items() if isinstance(content, dict) else ()
    lists = {key for key, value in fields if isinstance(value, list)}
    return "images" in lists and bool({"annotations", "categories"} & lists)


def _split_of(path: str) -> str | None:
    return split_of_path(path) or split_of_name(path.rpartition("/")[2])


def plan_coco(files: list[File], settings: Settings) -> ImportPlan:
    documents = _documents(files, settings)
    import_extra("pycocotools.mask", "coco")
    context = settings.context
    beside = _photos_beside(context) if context.is_just(files) and not settings.images else []
    photos = beside or photos_for(files, settings, documents[0].file.path)
    # Rows of an earlier release must still come out the same, to be recognised.
    records_areas = context.follows(conventions.AREAS) or not context.progress
    numbering: Numbering | None = None
    for document in documents:
        numbering = document.number_classes(settings, numbering)
        is_alone = len(documents) == 1 and not document.split and not beside
        own = photos if is_alone else _photos_of(document, photos)
        document.find_photos(own, files, settings)
        document.records_areas = records_areas
    assert numbering
    used = [file for document in documents for file in document.used]
    named = {*used}
    pass_over(
        (f.path for f in photos if not beside and f not in named), "no annotation file names it"
    )
    listings = Counter(
        file for file, _ in {(f, d.split) for d in documents for f in d.used if d.split}
    )
    in_two_splits = {file for file, count in listings.items() if count > 1}
    keypoints = _keypoints_kind(documents)
    orientation = Orientation(settings, lambda: (one for d in documents for one in d.sizes()))

    def inputs() -> Iterator[Input]:
        for document in documents:
            yield from document.inputs(
                orientation, keypoints.count if keypoints else 0, in_two_splits
            )

    schema: dict[str, Column] = {
        "image": Image(settings.mode or "RGB", upright=False),  # See `Orientation`.
        "masks": Mask(shape=(None, None, None)),
        "boxes": Boxes("xywh"),
        "labels": Labels(numbering.names, "int32"),
        "metadata": Json(),
        **({"keypoints": keypoints} if keypoints else {}),
        **split_column(document.split for document in documents),
    }
    images = sum(len(document.images) for document in documents)
    annotations = sum(len(document.annotations) for document in documents)
    names = ", ".join(document.file.path for document in documents)
    return ImportPlan(
        f"{images:,} COCO images with {annotations:,} annotations in {names}",
        schema,
        images + sum(len(document.unlisted) for document in documents),
        inputs,
        used,
        _attrs(documents),
        newer_columns=["keypoints", "split"],
        conventions=[conventions.AREAS] * records_areas,
    )


def _photos_beside(context: SourceContext) -> list[File]:
    """Lists the photos in or below a lone file's folder. From `annotations`, it goes one up."""
    folder = context.beside if "://" in context.place else os.path.abspath(context.beside)
    if os.path.basename(folder).lower() == "annotations":
        folder = os.path.dirname(folder)
    with suppress(InputError), Remarks():
        return images_in(context.sources.files(folder))
    return []


def _documents(files: list[File], settings: Settings) -> list[Document]:
    """Loads the annotation files, of which there may be one for each split and folder.

    If any JSON file has "instances" in its path, the others, such as captions, are ignored.
    """
    every = [file for file in files if file.suffix == ".json"]
    likely = [file for file in every if "instances" in file.path.lower()] or every
    contents = {file: load_json(file, settings.encoding) for file in likely}
    if not (found := [file for file in likely if is_coco(contents[file])]):
        names = [file.path for file in likely]
        raise InputError(f'none of {names!r:.300} is COCO, with "images" and "annotations"')
    if len({(file.folder, _split_of(file.path)) for file in found}) < len(found):
        names = [file.path for file in found]
        raise InputError(
            f"expected one COCO file for each split, found {names!r:.300}; choose with --exclude"
        )
    # A single file takes its split only from its folder, unless the dataset has a `split` column.
    # The folder gives the dataset that column, so that other splits can be appended.
    has_splits = len(found) > 1 or "split" in settings.context.columns.stored
    return [
        Document(f, contents[f], _split_of(f.path if has_splits else f"{f.folder}/")) for f in found
    ]


def _photos_of(document: Document, photos: list[File]) -> list[File]:
    """Returns the photos of a document's own folder and split, since splits often reuse names."""
    parent, _, name = document.file.folder.rpartition("/")
    home = parent if name.lower() == "annotations" else document.file.folder
    near = [photo for photo in photos if photo.path.startswith(f"{home}/")] or photos
    splits = {folder: _split_of(f"{folder}/") for folder in {photo.folder for photo in near}}
    split = document.split or _split_of(document.file.path)
    own = [photo for photo in near if splits[photo.folder] in (split, None) or not split]
    return own or near


def _attrs(documents: list[Document]) -> dict[str, Any]:
    """Returns the first file's top-level fields, with every category under the dataset's ids.

    The fields of any other file go under `files`, if they differ from those of the first.
    """
    first, *others = documents
    categories: dict[int, dict[str, Any]] = {}
    for document in documents:
        for item in document.categories:
            label = document.label_of(item["id"])
            categories.setdefault(label, item if item["id"] == label else {**item, "id": label})
    differing = {d.file.path: d.attrs for d in others if d.attrs != first.attrs}
    attrs = first.attrs | ({"categories": list(categories.values())} if categories else {})
    return attrs | ({"files": differing} if differing else {})


def _keypoints_kind(documents: list[Document]) -> Keypoints | None:
    """Returns the keypoints column, or None unless all categories and annotations use one set."""
    listed = [
        item["keypoints"] for d in documents for item in d.categories if item.get("keypoints")
    ]
    given = (one.get("keypoints") for d in documents for one in d.annotations)
    counts = {len(points) if isinstance(points, list) else 0 for points in given if points}
    if not counts:
        return None
    names = listed[0] if listed and isinstance(listed[0], list) else []
    if listed.count(names) < len(listed) or counts != {3 * len(names)}:
        note("keypoints stay in `metadata`, as the categories do not name one set of them", "")
        return None
    return Keypoints(len(names), _flip_pairs(names), nullable=True)  # A row may leave them out.


def _flip_pairs(names: list[Any]) -> list[tuple[int, int]] | None:
    """Pairs up names such as "left_eye" or "LEye" with their right sides.

    The pairs are unknown if no name has a side, or if one that has a side has no partner.
    """
    sides: dict[str, dict[tuple[str, ...], int]] = {"l": {}, "r": {}}
    for place, name in enumerate(names):
        words = [word.lower() for word in _WORD.findall(_SIDE.sub(r" \g<0> ", str(name)))]
        if found := [word for word in words if word in ("l", "left", "r", "right")]:
            words.remove(found[0])
            if sides[found[0][0]].setdefault(tuple(words), place) != place:
                return None
    left, right = sides.values()
    return [(left[key], right[key]) for key in left] if left and {*left} == {*right} else None
