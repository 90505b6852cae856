"""Writes photos' boxes, masks, keypoints and classes as a COCO annotation file.

Values come from the columns, which may have been edited. Ids, crowd flags and other fields come
from the `metadata` that an import leaves.
"""

import json
import math
import re
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.column_view import ColumnView
from chunkwell.read.scan import each_row
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell.util.arguments import import_extra
from chunkwell.util.progress import progress_bar
from chunkwell.versions.manifest import decode_attrs
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.boxes import boxes_of, corners_of

_Record = dict[str, Any]
_NUMERIC_FIELDS = ("iscrowd", "area", "score", "num_keypoints")


class _Columns(NamedTuple):
    """The name of the column for each role in a COCO file, or None if there is none."""

    image: str | None
    boxes: str | None
    masks: str | None
    keypoints: str | None
    labels: str | None
    metadata: str | None
    path: str | None
    split: str | None


def _fits_role(role: str, column: ColumnView) -> bool:
    """Whether a column could fill `role`, which is a field of `_Columns`."""
    name, traits = column.name, traits_of(column.kind)
    if role == "image":
        return traits.export == "image"
    if role in ("boxes", "keypoints"):
        return traits.spatial == role
    if role == "masks":  # Instance masks have three axes, and a class map has two.
        shapes = map(column.shape, range(len(column))) if traits.spatial == "mask" else [()]
        declared = getattr(column.kind, "shape", None) if traits.spatial == "mask" else None
        return next((len(one) == 3 for one in chain([declared], shapes) if one is not None), True)
    if role == "labels":
        return traits.classes is not None
    if role == "metadata":
        return name == role and traits.export == "json"
    return name == role and traits.export == "text" and not traits.class_names  # A path or split.


def _find_columns(view: View) -> _Columns:
    """Chooses a column for each role. If several fit, one must be named after the role."""
    schema = view.schema

    def choose(role: str) -> str | None:
        found = [name for name in schema if _fits_role(role, ColumnView(view.table, name))]
        if len(found) > 1 and role not in found:
            raise UsageError(f"any of {found} could be COCO's {role}; select one of them")
        return role if role in found else min(found, default=None)

    columns = _Columns(*map(choose, _Columns._fields))
    has_objects = columns.labels and (columns.boxes or columns.masks)
    if not (has_objects and (columns.image or columns.metadata)):
        raise UsageError(
            "a COCO file needs an Image column, Labels, and Boxes or instance masks; "
            f"the columns are {dict(schema)!r:.400}"
        )
    if others := [name for name in schema if name not in columns]:
        warnings.warn(
            f"COCO has no place for the columns {others}, which are left out", stacklevel=2
        )
    return columns


def _number(value: Any) -> Any:
    """Converts numeric text to a number, and a whole float to an int. Other values are kept."""
    with suppress(TypeError, ValueError):
        if isinstance(value, str):
            if value.isdecimal():
                return int(value)
            value = float(value)
        if float(value).is_integer():
            return int(value)
    return value


def _id(value: Any) -> Any:
    """Converts an id to a number, unless that would change its spelling, as for "007"."""
    return value if isinstance(value, str) and str(_number(value)) != value else _number(value)


class _Ids:
    """Hands out unique ids: the source's own, or a fresh one if that is missing or taken."""

    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        """The ids that are taken are kept on disk, since there can be too many for memory."""
        database.execute(f"CREATE TABLE {table} (id PRIMARY KEY) WITHOUT ROWID")
        self._add = partial(database.execute, f"INSERT OR IGNORE INTO {table} VALUES (?)")
        self._next, self.changed = 1, 0

    def expect(self, own: Any) -> None:
        """Keeps fresh ids above the source's id `own`. Call it for every id before any `take`."""
        if type(own := _id(own)) is int:
            self._next = max(self._next, own + 1)

    def take(self, own: Any) -> Any:
        if (own := _id(own)) is not None:
            if self._add([ascii(own)]).rowcount:
                return own
            self.changed += 1
        self._next += 1
        return self._next - 1


def _split_metadata(metadata: Any) -> tuple[_Record, list[_Record]]:
    """Splits a row's metadata into the image's own fields and its annotations."""
    image = dict(metadata) if isinstance(metadata, dict) else {}
    annotations = image.pop("annotations", None)
    if not isinstance(annotations, list):
        return image, []
    return image, [one for one in annotations if isinstance(one, dict)]


def _is_object(annotation: _Record) -> bool:
    """Whether an annotation describes an object, as opposed to being only a caption."""
    return "caption" not in annotation or "category_id" in annotation


class _Writer:
    """Turns rows into COCO records, and saves their photos in the folder `photos` if given."""

    def __init__(self, view: View, photos: Path | None, suffix_of: Callable[[bytes], str]) -> None:
        self._view, self._photos, self._suffix_of = view, photos, suffix_of
        self.columns = columns = _find_columns(view)
        self.database = sqlite3.connect("")  # A temporary file.
        self.images, self.annotations = (_Ids(self.database, n) for n in ("images", "annotations"))
        self.labels: set[int] = set()
        has_objects = has_captions = False
        if columns.metadata:  # A first pass finds the source's ids, so that fresh ones avoid them.
            for row in each_row(View(view.table, [columns.metadata])):
                image, annotations = _split_metadata(row[columns.metadata])
                self.images.expect(image.get("id"))
                for annotation in annotations:
                    self.annotations.expect(annotation.get("id"))
                    if _is_object(annotation):
                        has_objects = True
                    else:
                        has_captions = True
        self.has_only_captions = has_captions and not has_objects

    def records(self, number: int, row: _Record) -> tuple[_Record, list[_Record]]:
        """Returns the image record and the annotations of row `number`."""
        roles = self.columns._asdict()
        found: _Record = {role: row.get(name or "") for role, name in roles.items()}
        image, sources = _split_metadata(found["metadata"])
        painted = image.pop("painted_areas", None) or ()
        if self.columns.image:
            shape = ColumnView(self._view.table, self.columns.image).shape(number)
            if shape is None:
                raise UsageError(f"row {number} has no image; filter such rows out first")
            image["height"], image["width"] = shape[:2]
        image["id"] = self.images.take(image.get("id"))
        image.setdefault("file_name", found["path"] or f"{number:08d}")
        if found["split"]:
            image["split"] = found["split"]
        if self._photos:
            image["file_name"] = self._save_photo(number, str(image["file_name"]), found["image"])
        objects = [one for one in sources if _is_object(one)]
        captions = [one for one in sources if not _is_object(one)]
        # pycocotools cannot load captions among object annotations, so they go on the image.
        if captions and not self.has_only_captions:
            image["captions"], captions = captions, []
        annotations = [*self._objects(number, found, objects, painted), *captions]
        for annotation in annotations:
            annotation["id"] = self.annotations.take(annotation.get("id"))
            annotation["image_id"] = image["id"]
        return image, annotations

    def _save_photo(self, number: int, name: str, file: bytes) -> str:
        """Writes a photo under a sanitised, unique form of `name`. Returns its relative path."""
        assert self._photos
        base_name = re.split(r"[/\\]", name)[-1]
        name = re.sub(r"[^\w.-]+|^\.", "_", base_name, flags=re.ASCII)[-100:]
        stem, suffix = name.rpartition(".")[0] or name, self._suffix_of(file)
        if not name.lower().replace(".jpeg", ".jpg").endswith(f".{suffix}"):
            name = f"{stem}.{suffix}"
        while (self._photos / name).exists():
            name = f"{number}-{name}"
        (self._photos / name).write_bytes(file)
        return f"{self._photos.name}/{name}"

    def _objects(
        self, number: int, found: _Record, sources: list[_Record], painted: Any
    ) -> Iterable[_Record]:
        """Yields an annotation for each object in a row, with its source annotation's fields.

        `painted` pairs stated areas with the pixels that their masks had when they were imported.
        """
        labels = [] if found["labels"] is None else found["labels"].tolist()
        parts = {n: found[n] for n in ("boxes", "masks", "keypoints") if found[n] is not None}
        counts = {name: len(value) if value.ndim > 1 else None for name, value in parts.items()}
        counts_differ = any(count != len(labels) for count in counts.values())
        if counts_differ or ("masks" in parts and parts["masks"].ndim != 3):
            shapes = ", ".join(f"{name} of shape {value.shape}" for name, value in parts.items())
            raise UsageError(f"row {number} has {len(labels)} labels, but {shapes}")
        boxes = np.full((len(labels), 4), np.nan)
        if "boxes" in parts:
            boxes = parts["boxes"]
            box_format = traits_of(self._view.schema[self.columns.boxes or ""]).box_format
            if box_format != "xywh":
                boxes = boxes_of(corners_of(boxes, box_format), "xywh")
        self.labels.update(labels)
        for place, source in enumerate(
            self._match_sources(number, boxes.astype(np.float32), sources)
        ):
            annotation = {"iscrowd": 0, **source, "category_id": labels[place], "segmentation": []}
            for name in _NUMERIC_FIELDS:
                if name in annotation:
                    annotation[name] = _number(annotation[name])
            box, area = _box(boxes[place], source), None
            if box is not source.get("bbox"):  # The box has changed, so the source's area is stale.
                annotation.pop("area", None)
            if "masks" in parts and parts["masks"][place].any():
                annotation["segmentation"], area, mask_box = _encode_mask(parts["masks"][place])
                box = box or mask_box
                if [source.get("area"), area] not in painted:
                    annotation["area"] = area
            annotation["bbox"] = box = [_number(side) for side in box or [0] * 4]
            annotation.setdefault("area", box[2] * box[3] if area is None else area)
            if "keypoints" in parts:
                points = parts["keypoints"][place]
                # Going through text gives each float32 its shortest decimal form.
                annotation["keypoints"] = [_number(str(value)) for value in points.flat]
                annotation["num_keypoints"] = int((points[:, 2] > 0).sum())
            yield annotation

    def _match_sources(self, number: int, boxes: Array, sources: list[_Record]) -> list[_Record]:
        """Returns each object's source annotation, or an empty one if none matches.

        An object matches the annotation with the same box. If there are as many objects as
        annotations, those left over are paired in order. Raises if a crowd flag would be a guess.
        """
        free: dict[bytes, list[int]] = {}  # The indices of unmatched annotations, by their box.
        for place, source in enumerate(sources):
            free.setdefault(_source_box(source).tobytes(), []).append(place)
        places = [alike.pop(0) if (alike := free.get(box.tobytes())) else None for box in boxes]
        left = sorted(place for alike in free.values() for place in alike)
        has_unmatched = None in places
        if len(boxes) == len(sources):
            rest = iter(left)
            places = [next(rest) if place is None else place for place in places]
        for place in left if has_unmatched else ():
            is_in_its_place = len(boxes) == len(sources) and places[place] == place
            if sources[place].get("iscrowd") not in (None, 0, "0") and not is_in_its_place:
                raise UsageError(
                    f"row {number} has boxes that were edited, and any could be the crowd at "
                    f"{sources[place].get('bbox')}; edit the annotations in its `metadata` too"
                )
        return [{} if place is None else sources[place] for place in places]


def _source_box(source: _Record) -> Array:
    """Returns an annotation's box as float32, or NaNs if it has no valid one."""
    with suppress(KeyError, TypeError, ValueError):
        return np.array(source["bbox"], np.float64).astype(np.float32).reshape(4)
    return np.full(4, np.nan, np.float32)


def _box(box: Array, source: _Record) -> list[Any] | None:
    """Returns a box as a list, or None if it is not finite.

    An unchanged box is returned as the source's own list, which keeps its exact digits.
    """
    if np.array_equal(box, _source_box(source)):
        return source["bbox"]  # type: ignore[no-any-return]
    is_known = all(map(math.isfinite, box))
    return [float(str(side)) for side in box.astype(np.float32)] if is_known else None


def _encode_mask(mask: Array) -> tuple[_Record, int, list[float]]:
    """Returns a mask's compressed run-length encoding, its area and its bounding box."""
    coder = import_extra("pycocotools.mask", "coco")
    runs = coder.encode(np.asfortranarray(mask != 0).view(np.uint8))
    segmentation = {**runs, "counts": runs["counts"].decode()}
    return segmentation, int(coder.area(runs)), coder.toBbox(runs).tolist()


def _categories(view: View, writer: _Writer, listed: Any) -> list[_Record]:
    """Returns a category for each class, reusing the record in `listed` if its name is the same."""
    classes = traits_of(view.schema[writer.columns.labels or ""]).classes or {}
    known = {_number(one.get("id")): one for one in listed or () if isinstance(one, dict)}
    categories = []
    for number, name in classes.items():
        source = known.get(number, {})
        # An import adds the number to a class name that repeats.
        is_same = name in (str(source.get("name")), f"{source.get('name')} ({number})")
        categories.append({**(source if is_same else {"name": name}), "id": number})
    return categories


def write_coco(
    view: View,
    path: Path,
    with_photos: bool,
    suffix_of: Callable[[bytes], str],
    progress: bool | None,
) -> None:
    """Writes the COCO file `path`, or if `with_photos` a folder of annotations.json and images/."""
    photos = path / "images" if with_photos else None
    writer = _Writer(view, photos, suffix_of)
    if photos and not writer.columns.image:
        raise UsageError("there is no Image column to write; export to a .json file")
    if photos:
        photos.mkdir(parents=True)
    image = writer.columns.image or ""
    names = [name for name in writer.columns if name and (photos or name != image)]
    with (
        closing(writer.database),
        (path / "annotations.json" if photos else path).open("w", encoding="ascii") as file,
        tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as spool,
        progress_bar(progress, "export", view.table.length, "row") as bar,
    ):
        # Images come first in the file, so annotations wait in a temporary file.
        file.write('{"images": [')
        comma = ""
        for number, row in enumerate(each_row(View(view.table, names), {image: "raw"})):
            record, annotations = writer.records(number, row)
            file.write((",\n" if number else "\n") + json.dumps(record))
            for annotation in annotations:
                spool.write(f"{comma}\n{json.dumps(annotation)}")
                comma = ","
            bar.update()
        file.write('\n], "annotations": [')
        spool.seek(0)
        shutil.copyfileobj(spool, file)
        attrs = {"info": {}, "licenses": [], **decode_attrs(view.table.snapshots[0].manifest.attrs)}
        attrs = {key: value for key, value in attrs.items() if key not in ("images", "annotations")}
        attrs["categories"] = _categories(view, writer, attrs.get("categories"))
        if writer.has_only_captions and not writer.labels:
            del attrs["categories"]
        file.write(f"\n], {json.dumps(attrs)[1:]}\n")  # The slice drops the opening brace.
    if writer.images.changed or writer.annotations.changed:
        counts = f"{writer.images.changed:,} images and {writer.annotations.changed:,} annotations"
        warnings.warn(f"{counts} have new ids, since theirs occur twice", stacklevel=2)
