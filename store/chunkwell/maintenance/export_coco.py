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
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.column_view import ColumnView
from chunkwell.read.scan import each_row
from chunkwell.read.views import View
from chunkwell.schema import Column, Traits, traits_of
from chunkwell.util.arguments import import_extra
from chunkwell.util.progress import progress_bar
from chunkwell.versions.manifest import decode_attrs
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.boxes import boxes_of, corners_of

_Record = dict[str, Any]
_NUMBERS = ("iscrowd", "area", "score", "num_keypoints")


class _Columns(NamedTuple):
    """The column that plays each part, if any does."""

    image: str | None
    boxes: str | None
    masks: str | None
    keypoints: str | None
    labels: str | None
    metadata: str | None
    path: str | None
    split: str | None


def _columns(schema: Mapping[str, Column]) -> _Columns:
    def one(usual: str, fits: Callable[[str, Traits, Any], Any]) -> str | None:
        found = [n for n, k in schema.items() if fits(n, traits_of(k), getattr(k, "shape", None))]
        if len(found) > 1 and usual not in found:
            raise UsageError(f"any of {found} could be COCO's {usual}; select one of them")
        return usual if usual in found else min(found, default=None)

    # The first release imported boxes and labels as plain tensors.
    columns = _Columns(
        one("image", lambda n, t, s: t.export == "image"),
        one("boxes", lambda n, t, s: t.spatial == "boxes" or (n, s) == ("boxes", (None, 4))),
        one("masks", lambda n, t, s: t.spatial == "mask" and len(s or "nhw" * (n != "mask")) == 3),
        one("keypoints", lambda n, t, s: t.spatial == "keypoints"),
        one("labels", lambda n, t, s: t.classes is not None or (n == "labels" and t.dtype)),
        one("metadata", lambda n, t, s: (n, t.export) == ("metadata", "json")),
        one("path", lambda n, t, s: (n, t.export) == ("path", "text") and not t.class_names),
        one("split", lambda n, t, s: (n, t.export) == ("split", "text") and not t.class_names),
    )
    if not (
        columns.labels and (columns.boxes or columns.masks) and (columns.image or columns.metadata)
    ):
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
    """A number that the source saved as text, as a number."""
    with suppress(TypeError, ValueError):
        value = float(value) if isinstance(value, str) and not value.isdecimal() else value
        return int(value) if isinstance(value, str) or float(value).is_integer() else value
    return value


def _id(value: Any) -> Any:
    """Text that is not a number's usual spelling, such as "007", stays text."""
    return value if isinstance(value, str) and str(_number(value)) != value else _number(value)


class _Ids:
    """Gives the source's ids, and new ones for those that are missing or already given."""

    def __init__(self, database: sqlite3.Connection, table: str) -> None:
        """Those given are kept on disk, since there can be too many for memory."""
        database.execute(f"CREATE TABLE {table} (id PRIMARY KEY) WITHOUT ROWID")
        self._add = partial(database.execute, f"INSERT OR IGNORE INTO {table} VALUES (?)")
        self._next, self.changed = 1, 0

    def expect(self, own: Any) -> None:
        if type(own := _id(own)) is int:
            self._next = max(self._next, own + 1)

    def take(self, own: Any) -> Any:
        if (own := _id(own)) is not None:
            if self._add([ascii(own)]).rowcount:
                return own
            self.changed += 1
        self._next += 1
        return self._next - 1


def _split(metadata: Any) -> tuple[_Record, list[_Record]]:
    """The image's own fields, and its annotations."""
    image = dict(metadata) if isinstance(metadata, dict) else {}
    listed = image.pop("annotations", None)
    return image, [one for one in listed if isinstance(one, dict)] if isinstance(
        listed, list
    ) else []


def _is_object(annotation: _Record) -> bool:
    return "caption" not in annotation or "category_id" in annotation


class _Writer:
    def __init__(self, view: View, photos: Path | None, suffix_of: Callable[[bytes], str]) -> None:
        self._view, self._photos, self._suffix_of = view, photos, suffix_of
        self.columns = columns = _columns(view.schema)
        self.database = sqlite3.connect("")  # A temporary file.
        self.images, self.annotations = (_Ids(self.database, n) for n in ("images", "annotations"))
        self.labels: set[int] = set()
        self.unmatched, kinds = 0, set()
        for row in each_row(View(view.table, [columns.metadata])) if columns.metadata else ():
            image, annotations = _split(row[columns.metadata or ""])
            self.images.expect(image.get("id"))
            for annotation in annotations:
                self.annotations.expect(annotation.get("id"))
                kinds.add(_is_object(annotation))
        self.has_only_captions = kinds == {False}

    def records(self, number: int, row: _Record) -> tuple[_Record, list[_Record]]:
        found = _Columns(*(row.get(name or "") for name in self.columns))._asdict()
        image, sources = _split(found["metadata"])
        if self.columns.image:
            shape = ColumnView(self._view.table, self.columns.image).shape(number)
            if shape is None:
                raise UsageError(f"row {number} has no image; filter such rows out first")
            image["height"], image["width"] = shape[:2]
        image["id"] = self.images.take(image.get("id"))
        image.setdefault("file_name", found["path"] or f"{number:08d}")
        image |= {"split": found["split"]} if found["split"] else {}
        if self._photos:
            image["file_name"] = self._save(number, str(image["file_name"]), found["image"])
        others = [one for one in sources if not _is_object(one)]
        if others and not self.has_only_captions:  # pycocotools loads them only without objects.
            image["captions"], others = others, []
        annotations = [*self._objects(number, found, list(filter(_is_object, sources))), *others]
        for annotation in annotations:
            annotation |= {
                "id": self.annotations.take(annotation.get("id")),
                "image_id": image["id"],
            }
        return image, annotations

    def _save(self, number: int, name: str, file: bytes) -> str:
        """A name is users' text, so a file gets only a tame likeness of it."""
        assert self._photos
        name = re.sub(r"[^\w.-]+|^\.", "_", re.split(r"[/\\]", name)[-1], flags=re.ASCII)[-100:]
        stem, suffix = name.rpartition(".")[0] or name, self._suffix_of(file)
        if not name.lower().replace(".jpeg", ".jpg").endswith(f".{suffix}"):
            name = f"{stem}.{suffix}"
        while (self._photos / name).exists():
            name = f"{number}-{name}"
        (self._photos / name).write_bytes(file)
        return f"{self._photos.name}/{name}"

    def _objects(self, number: int, found: _Record, sources: list[_Record]) -> Iterable[_Record]:
        labels = [] if found["labels"] is None else found["labels"].tolist()
        parts = {n: found[n] for n in ("boxes", "masks", "keypoints") if found[n] is not None}
        counts = {name: len(value) if value.ndim > 1 else None for name, value in parts.items()}
        if {*counts.values()} - {len(labels)} or parts.get("masks", np.zeros((0, 0, 0))).ndim != 3:
            raise UsageError(f"row {number} has {len(labels)} labels, but {counts}")
        boxes = np.full((len(labels), 4), np.nan)
        if "boxes" in parts:
            own = traits_of(self._view.schema[self.columns.boxes or ""]).box_format
            boxes = (
                parts["boxes"]
                if own == "xywh"
                else boxes_of(corners_of(parts["boxes"], own), "xywh")
            )
        self.labels.update(labels)
        for place, source in enumerate(self._matched(boxes.astype(np.float32), sources)):
            annotation = {"iscrowd": 0, **source, "category_id": labels[place], "segmentation": []}
            annotation |= {
                name: _number(annotation[name]) for name in _NUMBERS if name in annotation
            }
            box, area = _box(boxes[place], source), None
            if box is not source.get("bbox"):
                annotation.pop("area", None)
            if "masks" in parts and parts["masks"][place].any():
                annotation["segmentation"], area, around = _runs(parts["masks"][place])
                box = box or around
            annotation["bbox"] = box = [_number(side) for side in box or [0] * 4]
            annotation.setdefault("area", box[2] * box[3] if area is None else area)
            if "keypoints" in parts:
                points = parts["keypoints"][place]
                annotation["keypoints"] = [_number(str(value)) for value in points.flat]
                annotation["num_keypoints"] = int((points[:, 2] > 0).sum())
            yield annotation

    def _matched(self, boxes: Array, sources: list[_Record]) -> list[_Record]:
        """Each object's source annotation: that with its box, or else that in its place."""
        free: dict[bytes, list[int]] = {}
        for place, source in enumerate(sources):
            free.setdefault(_source_box(source).tobytes(), []).append(place)
        places = [alike.pop(0) if (alike := free.get(box.tobytes())) else None for box in boxes]
        if len(boxes) == len(sources):
            rest = iter(sorted(place for alike in free.values() for place in alike))
            places = [next(rest) if place is None else place for place in places]
        self.unmatched += places.count(None) * bool(sources)
        return [{} if place is None else sources[place] for place in places]


def _source_box(source: _Record) -> Array:
    with suppress(KeyError, TypeError, ValueError):
        return np.array(source["bbox"], np.float64).astype(np.float32).reshape(4)
    return np.full(4, np.nan, np.float32)


def _box(box: Array, source: _Record) -> list[Any] | None:
    """The source's own digits if the box is unchanged. None for one that is not known."""
    if np.array_equal(box, _source_box(source)):
        return source["bbox"]  # type: ignore[no-any-return]
    is_known = all(map(math.isfinite, box))
    return [float(str(side)) for side in box.astype(np.float32)] if is_known else None


def _runs(mask: Array) -> tuple[_Record, int, list[float]]:
    """A mask as compressed runs, its area and its box."""
    coder = import_extra("pycocotools.mask", "coco")
    runs = coder.encode(np.asfortranarray(mask != 0).view(np.uint8))
    return (
        {**runs, "counts": runs["counts"].decode()},
        int(coder.area(runs)),
        coder.toBbox(runs).tolist(),
    )


def _categories(view: View, writer: _Writer, listed: Any) -> list[_Record]:
    """The source's records, where they are still those of the column's classes."""
    classes = traits_of(view.schema[writer.columns.labels or ""]).classes
    known = {_number(one.get("id")): one for one in listed or () if isinstance(one, dict)}
    if classes is None:
        classes = {
            n: known.get(n, {}).get("name", str(n)) for n in (*known, *sorted(writer.labels))
        }
    categories = []
    for number, name in classes.items():
        source = known.get(number, {})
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
    """`with_photos`, `path` is a folder of annotations.json and images/. Else it is that file."""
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
        tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as held,
        progress_bar(progress, "export", view.table.length, "row") as bar,
    ):
        file.write('{"images": [')
        comma = ""
        for number, row in enumerate(each_row(View(view.table, names), {image: "raw"})):
            record, annotations = writer.records(number, row)
            file.write("," * bool(number) + "\n" + json.dumps(record))
            for annotation in annotations:
                held.write(f"{comma}\n{json.dumps(annotation)}")
                comma = ","
            bar.update()
        file.write('\n], "annotations": [')
        held.seek(0)
        shutil.copyfileobj(held, file)
        attrs = {"info": {}, "licenses": [], **decode_attrs(view.table.snapshots[0].manifest.attrs)}
        attrs = {key: value for key, value in attrs.items() if key not in ("images", "annotations")}
        attrs["categories"] = _categories(view, writer, attrs.get("categories"))
        if writer.has_only_captions and not writer.labels:
            del attrs["categories"]
        file.write(f"\n], {json.dumps(attrs)[1:]}\n")
    if writer.images.changed or writer.annotations.changed:
        counts = f"{writer.images.changed:,} images and {writer.annotations.changed:,} annotations"
        warnings.warn(f"{counts} have new ids, since theirs occur twice", stacklevel=2)
    if writer.unmatched:
        problem = f"{writer.unmatched:,} objects match none of their row's `metadata`"
        warnings.warn(f"{problem}, so they have new ids and no crowd flag", stacklevel=2)
