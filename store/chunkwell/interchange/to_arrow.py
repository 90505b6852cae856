"""Converts each kind of column to Arrow: for analysis, as SQL sees it too, or for a file."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress, cycle
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from chunkwell.errors import UsageError
from chunkwell.interchange.to_files import FILE_EXPORTS, npy_file
from chunkwell.read.batch import read_plan
from chunkwell.read.chunks import ChunkPlace, open_chunks
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_chunk
from chunkwell.read.tables import Snapshot, Table
from chunkwell.read.values import values_of
from chunkwell.schema import Column, class_names, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.casting import dtype_named
from chunkwell_encoders.codecs.json import without_marks
from chunkwell_encoders.format.samples import NO_SAMPLE, Samples

_log = logging.getLogger("chunkwell")
_FOOTERS_AT_ONCE = 256
_MAX_VALUE_BYTES = (1 << 31) - 2
_NOT_UTF8 = "which is not UTF-8, so Parquet cannot hold it; mend it, or export to JSON Lines"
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


def file_column(table: Table, name: str) -> ArrowColumn:
    """Describes a column with all its data. Arrays of several axes become .npy files."""
    kind = table.schema[name]
    traits, shape = traits_of(kind), getattr(kind, "shape", None)
    if traits.class_names is not None:
        names = _names_array(kind, name, is_exact=True)
        return ArrowColumn(pa.string(), lambda plan: _labels(names, plan).dictionary_decode())
    if traits.export in ("json", "text", "bytes"):
        item = pa.large_binary() if traits.export == "bytes" else pa.string()
        return ArrowColumn(item, partial(_strings, item, is_exact=True))
    is_native = traits.dtype and not traits.dtype.startswith(("float16", "complex"))
    if is_native and shape is not None and len(shape) < 2:
        return _tensor_column(kind, shape, _numbers)
    item = pa.list_(pa.large_binary()) if traits.export == "frames" else pa.large_binary()

    def convert(plan: ColumnPlan) -> Any:
        if traits.export in FILE_EXPORTS:
            return pa.array(read_plan({name: plan}, {name: "raw"})[name], item)
        arrays = read_plan({name: plan})[name]
        return pa.array([None if one is None else npy_file(one) for one in arrays], item)

    return ArrowColumn(item, convert)


def arrow_column(table: Table, name: str) -> ArrowColumn:
    """Describes a column for analysis. Classes are names, and heavy values only their sizes."""
    kind = table.schema[name]
    traits, shape = traits_of(kind), getattr(kind, "shape", None)
    if traits.class_names is not None:
        names = _names_array(kind, name)
        return ArrowColumn(pa.dictionary(pa.int32(), pa.string()), partial(_labels, names))
    if traits.export in ("json", "text", "bytes"):
        item = pa.binary() if traits.export == "bytes" else pa.string()
        return ArrowColumn(item, partial(_strings, item))
    if traits.dtype and not traits.tile_kind:
        shape = _undeclared_shape(table, name) if shape is None else shape
        if shape is not None and (len(shape) < 2 or traits.spatial != "array"):
            items: Callable[[Array], Any] = _numbers
            if traits.classes is not None:
                items = partial(_class_names, traits.classes, _names_array(kind, name))
            return _tensor_column(kind, shape, items)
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


def _validity(samples: Samples) -> Any:
    present = samples.present
    return None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))


def _scalars(samples: Samples, dtype: Any) -> Any:
    values = samples.elements(dtype)
    if (present := samples.present) is None:
        return _numbers(values)
    every = np.zeros(len(samples), values.dtype)
    every[present] = values
    if values.dtype.kind == "c":
        return _numbers(every, pa.array(~present))
    array = _numbers(every)
    return pa.Array.from_buffers(array.type, len(array), [_validity(samples), array.buffers()[1]])


def _labels(names: Any, plan: ColumnPlan) -> Any:
    return pa.DictionaryArray.from_arrays(_scalars(values_of(plan, "run"), np.int32), names)


def _names_array(kind: Column, column: str, is_exact: bool = False) -> Any:
    names = list(class_names(kind).values())
    try:
        return pa.array(names, pa.string())
    except UnicodeEncodeError as error:
        if is_exact:
            raise UsageError(
                f"column {column!r} has the class {error.object!r}, {_NOT_UTF8}"
            ) from None
    return _replacing_surrogates([name.encode(errors="surrogatepass") for name in names], column)


def _numbers(values: Array, missing: Any = None) -> Any:
    """Converts numbers to Arrow. Complex numbers become structs, and 16-bit floats float32.

    Neither Arrow nor DuckDB has complex numbers, and DuckDB has no 16-bit floats.
    """
    if values.dtype.kind == "c":
        parts = [values.real, values.imag]
        return pa.StructArray.from_arrays(parts, ["real", "imag"], mask=missing)
    is_half = values.itemsize == 2 and values.dtype.kind not in "iu"
    return pa.array(values.astype(np.float32) if is_half else values)


def _tensor_column(kind: Column, shape: Any, items: Callable[[Array], Any]) -> ArrowColumn:
    dtype, is_tiled = dtype_named(traits_of(kind).dtype or ""), traits_of(kind).tile_kind
    item = items(np.zeros(0, dtype)).type
    for _ in shape:
        item = pa.list_(item)

    def convert(plan: ColumnPlan) -> Any:
        samples = _untiled(plan) if is_tiled else values_of(plan, "run")
        if not shape:
            return _scalars(samples, dtype)
        array = items(samples.elements(dtype))
        _check_fits(plan, len(array))
        for size in reversed(shape[1:]):
            array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype="i4"), array)
        offsets = (samples.bounds // (dtype.itemsize * math.prod(shape[1:]))).astype(np.int32)
        buffers = [_validity(samples), pa.py_buffer(offsets)]
        return pa.Array.from_buffers(item, len(samples), buffers, children=[array])

    return ArrowColumn(item, convert)


def _untiled(plan: ColumnPlan) -> Samples:
    arrays = read_plan({"": plan})[""]
    return Samples.of([NO_SAMPLE if one is None else (one.tobytes(), one.shape) for one in arrays])


def _class_names(classes: Mapping[int, str], names: Any, found: Array) -> Any:
    ids = np.array(list(classes), found.dtype)
    order = ids.argsort()
    return names.take(order[ids.searchsorted(found, sorter=order)])


def _place(plan: ColumnPlan, at: int) -> str:
    column = plan.chunks[plan.owners[at]].file.column()
    return f"column {column.name!r}, row {column.row_number(plan.rows.item(at))}"


def _check_fits(plan: ColumnPlan, size: int) -> None:
    """Raises if `size` overflows Arrow's 32-bit offsets. Only a one-row batch can be so large."""
    if size > _MAX_VALUE_BYTES:
        raise UsageError(
            f"{_place(plan, 0)} is past Arrow's limit of 2 GiB a value; leave the column out"
        )


def _strings(item: Any, plan: ColumnPlan, is_exact: bool = False) -> Any:
    """Converts text, JSON or bytes. With `is_exact`, text that is not UTF-8 is refused."""
    is_large, column = item == pa.large_binary(), plan.columns[0]
    _check_fits(plan, plan.sizes().item(0) if len(plan.rows) == 1 and not is_large else 0)
    samples, is_json = values_of(plan, "run"), traits_of(column.stored.kind).export == "json"
    if is_json:
        samples = without_marks(samples)
    offsets = samples.bounds if is_large else samples.bounds.astype(np.int32)
    buffers = [_validity(samples), pa.py_buffer(offsets), pa.py_buffer(samples.data)]
    array = pa.Array.from_buffers(item, len(samples), buffers)
    if item != pa.string() or samples.elements(np.int8).min(initial=0) >= 0:
        return array
    with suppress(pa.ArrowInvalid):
        array.validate(full=True)
        return array
    files = array.view(pa.binary()).to_pylist()
    for at, data in enumerate(files if is_exact else ()):
        if data and data.decode(errors="ignore").encode() != data:
            raise UsageError(f"{_place(plan, at)} has {data!r:.80}, {_NOT_UTF8}")
    return _replacing_surrogates(files, column.name)


def _replacing_surrogates(samples: list[Any], column: str) -> Any:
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
