"""Converts each kind of column to Arrow, which also decides its type in SQL."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import compress, cycle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from chunkwell.errors import UsageError
from chunkwell.read.chunks import ChunkPlace, open_chunks
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_chunk
from chunkwell.read.tables import Snapshot, Table
from chunkwell.read.values import values_of
from chunkwell.schema import Column, class_names, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.casting import dtype_named

_log = logging.getLogger("chunkwell")
_FOOTERS_AT_ONCE = 256
_MAX_VALUE_BYTES = (1 << 31) - 2
# For each sort of sample, the axis of its shape that gives each field of its struct.
_AXES: dict[str | None, dict[str, int]] = {
    "image": {"width": 1, "height": 0, "channels": 2},
    "video": {"count": 0, "width": 2, "height": 1, "channels": 3},
    "sound": {"count": 0, "channels": 1},
    "mask": {"count": 0, "width": -1, "height": -2},
}


class ArrowColumn(NamedTuple):
    type: Any
    convert: Callable[[ColumnPlan], Any]
    """Converts a plan to an Arrow array. If `reads_samples` is set, the plan must be fetched."""
    reads_samples: bool = True


def arrow_column(table: Table, name: str) -> ArrowColumn:
    kind = table.schema[name]
    traits, shape = traits_of(kind), getattr(kind, "shape", None)
    if traits.class_names is not None:
        names = _names_array(kind, name)
        return ArrowColumn(pa.dictionary(pa.int32(), pa.string()), partial(_labels, names))
    if traits.export in ("json", "text", "bytes"):
        item = pa.binary() if traits.export == "bytes" else pa.string()
        return ArrowColumn(item, partial(_strings, traits.export))
    if traits.dtype and not traits.tile_kind:
        shape = _undeclared_shape(table, name) if shape is None else shape
        if shape is not None and (len(shape) < 2 or traits.spatial != "array"):
            return _tensor_column(kind, name, shape)
    if not traits.codec.gives_arrays:
        return ArrowColumn(pa.struct({"bytes": pa.int64()}), _stored_sizes, False)
    axes = traits.spatial or ("sound" if traits.export == "file" else None)
    fields = dict.fromkeys(_AXES.get(axes, ["count"]), pa.int64())
    if traits.export == "file" and not table.has_windows:
        fields["duration"] = pa.int64()
    if traits.dtype or traits.spatial == "mask":
        fields["shape"] = pa.list_(pa.int64())
    needs_samples = table.has_windows and traits.codec.is_timed and not traits.codec.is_indexed
    return ArrowColumn(pa.struct(fields), partial(_shape_struct, axes, [*fields]), needs_samples)


def _undeclared_shape(table: Table, name: str) -> tuple[None, ...] | None:
    """Infers the shape of a tensor column that declares none, from the footers of its live rows.

    Returns () if it holds only scalars, (None,) if it holds only vectors, and otherwise None.
    """
    ranks = set[int]()
    for snapshot in dict.fromkeys(table.snapshots):
        for shapes in _stored_shapes(snapshot, name):
            ranks.update(len(shape) for shape in shapes if shape is not None)
            if len(ranks) > 1 or max(ranks, default=0) > 1:
                return None
    return (None,) * max(ranks, default=0)


def _stored_shapes(snapshot: Snapshot, name: str) -> Iterator[Iterable[Shape | None]]:
    column = snapshot.columns[name]
    entries = snapshot.trees.walk(column.stored.table)
    places = [ChunkPlace(column, at, entry, at) for at, entry in entries if not entry.height]
    for start in range(0, len(places), _FOOTERS_AT_ONCE):
        for chunk in open_chunks(places[start : start + _FOOTERS_AT_ONCE], lambda _: False):
            shape, is_live = chunk.footer.shape, [True]
            if snapshot.manifest.deleted.rows:
                is_live = (~snapshot.deletions.holds(np.arange(chunk.start, chunk.end))).tolist()
            if shape is not None:
                yield [shape] if any(is_live) else []
            else:
                yield compress(plan_chunk(column, chunk).shapes(), cycle(is_live))


def _elements(plan: ColumnPlan, dtype: np.dtype[Any]) -> tuple[Array, Array | None, Array | None]:
    """Returns the samples' elements as one array, each sample's count, and a mask of Nones.

    The last two are None for a plain column, whose samples are all present and of one size.
    """
    if plan.columns[0].is_plain:
        return values_of(plan).reshape(-1), None, None
    samples = values_of(plan, "bytes")
    missing = np.array([sample is None for sample in samples], bool)
    counts = plan.sizes()[:, 0] // dtype.itemsize
    return np.frombuffer(b"".join(filter(None, samples)), dtype), counts, missing


def _fill_missing(present: Array, missing: Array | None) -> Array:
    """Returns one value per row, with a zero inserted for each `missing` row."""
    if missing is None:
        return present
    values = np.zeros(len(missing), present.dtype)
    values[~missing] = present
    return values


def _labels(names: Any, plan: ColumnPlan) -> Any:
    present, _, missing = _elements(plan, np.dtype(np.int32))
    indices = pa.array(_fill_missing(present, missing).astype(np.int32, copy=False), mask=missing)
    return pa.DictionaryArray.from_arrays(indices, names)


def _names_array(kind: Column, column: str) -> Any:
    names = [name.encode("utf-8", "surrogatepass") for name in class_names(kind).values()]
    return _as_text(names, column)


def _numbers(values: Array, missing: Array | None = None) -> Any:
    """Converts numbers to Arrow. Complex numbers become structs, and 16-bit floats float32.

    Neither Arrow nor DuckDB has complex numbers, and DuckDB has no 16-bit floats.
    """
    if values.dtype.kind == "c":
        parts, mask = [values.real, values.imag], None if missing is None else pa.array(missing)
        return pa.StructArray.from_arrays(parts, ["real", "imag"], mask=mask)
    is_half = values.dtype.name.endswith("float16")
    return pa.array(values.astype(np.float32) if is_half else values, mask=missing)


def _tensor_column(kind: Column, name: str, shape: Any) -> ArrowColumn:
    traits = traits_of(kind)
    dtype = dtype_named(traits.dtype or "")
    items = (
        _numbers
        if traits.classes is None
        else _id_to_name_converter(traits.classes, _names_array(kind, name))
    )

    def convert(plan: ColumnPlan) -> Any:
        elements, counts, missing = _elements(plan, dtype)
        if not shape:
            return _numbers(_fill_missing(elements, missing), missing)
        _check_fits(plan, len(elements))
        array = items(elements)
        for size in reversed(shape[1:]):
            array = pa.ListArray.from_arrays(
                np.arange(0, len(array) + 1, size, dtype=np.int32), array
            )
        lengths = np.full(len(plan.rows), shape[0]) if counts is None else counts
        offsets = np.append(0, lengths.cumsum() // math.prod(shape[1:])).astype(np.int32)
        mask = None if missing is None else pa.array(missing)
        return pa.ListArray.from_arrays(offsets, array, mask=mask)

    item = items(np.zeros(0, dtype)).type
    for _ in shape:
        item = pa.list_(item)
    return ArrowColumn(item, convert)


def _id_to_name_converter(classes: Mapping[int, str], names: Any) -> Callable[[Array], Any]:
    def named(found: Array) -> Any:
        ids = np.array(list(classes), found.dtype)
        order = ids.argsort()
        return names.take(order[ids.searchsorted(found, sorter=order)])

    return named


def _check_fits(plan: ColumnPlan, size: int) -> None:
    """Raises if `size` overflows Arrow's 32-bit offsets. Only a one-row batch can be so large."""
    if size > _MAX_VALUE_BYTES:
        column = plan.columns[0]
        raise UsageError(
            f"column {column.name!r}, row {column.row_number(plan.rows.item(0))} is past Arrow's "
            "limit of 2 GiB a value; leave the column out"
        )


def _strings(export: str, plan: ColumnPlan) -> Any:
    _check_fits(plan, plan.sizes()[:, 0].sum() if len(plan.rows) == 1 else 0)
    samples = values_of(plan, "bytes")
    if export == "bytes":
        return pa.array(samples, pa.binary())
    if export == "json":
        raw = plan.columns[0].codec.raw
        samples = [sample and raw(sample, ()) for sample in samples]
    return _as_text(samples, plan.columns[0].name)


def _as_text(samples: list[Any], column: str) -> Any:
    try:
        return pa.array(samples, pa.binary()).cast(pa.string())
    except pa.ArrowInvalid:
        _log.warning("Arrow has no lone surrogates, so those in %r are given as U+FFFD", column)
        texts = [None if one is None else one.decode(errors="replace") for one in samples]
        return pa.array(texts, pa.string())


def _shape_struct(spatial: str | None, fields: list[str], plan: ColumnPlan) -> Any:
    """Returns a struct array of each sample's dimensions, such as its width and count.

    They come from the footers, except that a window of events or records must be read to find its
    length.
    """
    is_known = plan.excerpts is None or plan.columns[0].codec.is_indexed
    windows = None if is_known else values_of(plan)
    found = plan.shapes() if windows is None else [getattr(one, "shape", None) for one in windows]
    shapes = pa.array(found, pa.list_(pa.int64()))
    offsets, sizes = shapes.offsets.to_numpy(), np.append(shapes.values.to_numpy(), 0)
    ranks, children = np.diff(offsets), {"shape": shapes}
    for field, axis in _AXES.get(spatial, {"count": 0}).items():
        is_there = (-ranks <= axis) & (axis < ranks)
        values = sizes[np.where(is_there, (offsets[1:] if axis < 0 else offsets[:-1]) + axis, -1)]
        # A grey image has one channel, and a class map is one mask.
        is_one = (ranks == 2) & ((spatial, field) in (("image", "channels"), ("mask", "count")))
        children[field] = pa.array(np.where(is_one, 1, values), mask=~(is_there | is_one))
    if "duration" in fields:
        ends = [one and plan.cuts(at).item(3, 0) + 1 for at, one in enumerate(found)]
        children["duration"] = pa.array(ends, pa.int64())
    return pa.StructArray.from_arrays([children[f] for f in fields], fields, mask=shapes.is_null())


def _stored_sizes(plan: ColumnPlan) -> Any:
    missing = pa.array([shape is None for shape in plan.shapes()], pa.bool_())
    return pa.StructArray.from_arrays([plan.sizes()[:, 0]], ["bytes"], mask=missing)
