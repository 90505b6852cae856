"""A row's boxes and keypoints with their classes."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.boxes import corners_of

_CLASS_FIELDS = {"class", "class_id", "label"}
_CONTENT_WORDS = re.compile(
    r"b?box(es)?|labels?|class(es)?|categor(y|ies)|(?<=_)ids?|masks?|keypoints?|[\W_]"
)


def class_names_of(kind: Column, value: Any) -> list[str] | None:
    """Returns the class names in a value of a `Labels` column, or None for any other value."""
    classes = traits_of(kind).classes
    if classes is None or not isinstance(value, np.ndarray):
        return None
    return [classes.get(number, str(number)) for number in value.tolist()]


def is_overlay(kind: Column) -> bool:
    """Whether a column holds boxes or keypoints, which are drawn over a picture."""
    return traits_of(kind).spatial in ("boxes", "box records", "keypoints")


def annotation_columns(schema: Mapping[str, Column]) -> list[str]:
    """Returns the columns that must be read whole to draw layers: boxes, keypoints and `Labels`."""
    return [n for n, k in schema.items() if is_overlay(k) or traits_of(k).classes is not None]


class Classes(NamedTuple):
    """The class of each object, and the column that the classes come from."""

    column: str
    ids: list[int]
    names: list[str]


class Objects(NamedTuple):
    """One column's boxes or keypoints, in the picture's pixels."""

    column: str
    coordinates: Array
    """Boxes are (N, 4): left, top, right, bottom. Keypoints are (N, points, 3): x, y, visible."""
    classes: Classes | None


def objects_of(
    schema: Mapping[str, Column], row: Mapping[str, Any], until: int | None = None
) -> Iterator[Objects]:
    """Yields the boxes or keypoints of each overlay column in a row.

    Of boxes that have times, only the latest are kept, or the latest before `until`.
    """
    for name, kind in schema.items():
        value, traits = row.get(name), traits_of(kind)
        if not (is_overlay(kind) and isinstance(value, np.ndarray) and value.ndim):
            continue
        if traits.spatial == "box records":
            yield _latest_boxes(name, value, traits.time_field, until)
        elif traits.spatial == "keypoints":
            yield Objects(name, value, classes_of(name, len(value), schema, row))
        else:
            corners = corners_of(value, traits.box_format).reshape(-1, 4)
            yield Objects(name, corners, classes_of(name, len(value), schema, row))


def classes_of(
    name: str, count: int, schema: Mapping[str, Column], row: Mapping[str, Any]
) -> Classes | None:
    """Finds the classes of the `count` objects in column `name`, in the first `Labels` as long."""
    for other in label_columns(name, schema):
        names = class_names_of(schema[other], row.get(other))
        if names is not None and len(names) == count:
            return Classes(other, row[other].tolist(), names)
    return None


def label_columns(name: str, schema: Mapping[str, Column]) -> list[str]:
    """Returns the `Labels` columns that may name the objects of column `name`.

    Columns are paired by name first, so `pred_boxes` takes `pred_labels` and never `labels`.
    """
    labels = [other for other, kind in schema.items() if traits_of(kind).classes is not None]
    paired = [other for other in labels if _qualifier(other) == _qualifier(name)]
    return paired or [one for one in labels if not _belongs_elsewhere(one, name, schema)]


def _belongs_elsewhere(labels: str, name: str, schema: Mapping[str, Column]) -> bool:
    """Whether the names show that column `labels` describes other objects than those of `name`.

    A column called just `labels` may serve both `boxes` and a mask called `instances`, but not
    `pred_boxes` as well.
    """
    owners = [
        other
        for other, kind in schema.items()
        if (is_overlay(kind) or traits_of(kind).spatial == "mask")
        and _qualifier(other) == _qualifier(labels)
    ]
    sorts = {traits_of(schema[other]).spatial for other in owners}
    is_rival = traits_of(schema[name]).spatial in sorts or "pred" in _qualifier(name)
    return bool(owners) and (is_rival or bool(_qualifier(labels)))


def _qualifier(name: str) -> str:
    """Strips the words that say what a column holds: "pred_boxes" becomes "pred"."""
    return _CONTENT_WORDS.sub("", name.lower())


def _latest_boxes(name: str, records: Array, time: str | None, until: int | None) -> Objects:
    if time is not None and until is not None:
        records = records[records[time].astype(np.int64) < until]
    if time is not None and len(records):
        records = records[records[time] == records[time].max()]
    corners = corners_of(np.stack([records[field] for field in "xywh"], 1), "xywh").reshape(-1, 4)
    for field in filter(_CLASS_FIELDS.__contains__, records.dtype.names or ()):
        if records.dtype[field].kind in "iu":
            ids = records[field].tolist()
            return Objects(name, corners, Classes(name, ids, list(map(str, ids))))
    return Objects(name, corners, None)
