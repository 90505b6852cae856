"""Any Python dataset or iterable, with a function that makes rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.dataframes import ItemSource, item_source
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import (
    Columns,
    ImportPlan,
    Input,
    InputBatch,
    Row,
    holds_iterator,
    stamp_of,
)
from chunkwell.interchange.runs import Run
from chunkwell.read.column_view import ColumnView
from chunkwell.read.derived import selected
from chunkwell.read.runs import row_ranges
from chunkwell.read.scan import batches
from chunkwell.read.views import Handle, View, view_of
from chunkwell.schema import Column, Json, Tensor, traits_of
from chunkwell.schema.annotations import plain_kind
from chunkwell.schema.events import Events
from chunkwell.schema.pictures import Mask
from chunkwell.util.functions import function_stamp
from chunkwell.write.copying import stored_row
from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs.casting import as_array, is_torch_tensor

_SURVEYED_ITEMS, _MAX_STAMP_DEPTH = 1000, 6


def plan_python_source(
    source: Any, fn: Callable[[Any], Any] | None, columns: Columns
) -> ImportPlan:
    if isinstance(source, Handle) and fn is None:
        return _plan_dataset(source, columns.given)
    table = item_source(source, fn, columns)
    plan = _plan_items(table, columns)
    plan.schema, plan.attrs = table.kinds(plan.schema, plan.count is None), table.attrs
    plan.stamp = function_stamp(fn)
    return plan


def _stampable(item: Any, depth: int = 0) -> Any:
    """Converts an item so that equal items pickle alike, which torch tensors, for one, do not."""
    if isinstance(item, Mapping | list | tuple) and depth < _MAX_STAMP_DEPTH:
        parts = item.items() if isinstance(item, Mapping) else item
        return ascii([stamp_of(_stampable(part, depth + 1)) for part in parts])
    with suppress(Refused):
        return as_array(item).tobytes() if is_torch_tensor(item) else item


def _plan_items(table: ItemSource, columns: Columns) -> ImportPlan:
    """Plans a row for each item of an indexable or iterable source.

    Unless the kinds of all the first row's columns are given, the schema is inferred: from every
    item of an indexable source, or from the first items of an iterable. A Python source has no
    name, so a rerun recognises it by the stamp of its first item.
    """
    source = table.items
    indexable = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    indexable &= "IterableDataset" not in [kind.__name__ for kind in type(source).__mro__]
    if isinstance(source, Mapping) or not (indexable or isinstance(source, Iterable)):
        raise InputError(
            f"expected a path, or rows to iterate or index; found {type(source).__name__}"
        )
    first_stamp = ""

    def row_of(number: int, item: Any) -> Row | None:
        nonlocal first_stamp
        if number == 0 and not first_stamp:
            first_stamp = str(stamp_of(_stampable(item)))
        return table.row(item)

    if indexable:
        count, given = len(source), columns.given

        def inputs() -> Iterable[Input]:
            for n in range(count):
                yield Input(f"item {n} of {count}", partial(lambda n: row_of(n, source[n]), n))

        first = next(_rows(inputs()), {})
        if first.keys() <= given.keys():
            schema = dict(given)
        else:
            rows = table.batches(outlines=True) if table.batches else _rows(inputs())
            schema, _ = infer_schema(rows, complete=True, given=given)
        every_input = table.batches or inputs
        return ImportPlan(
            f"{count:,} items", schema, count, every_input, parallel=False, source=first_stamp
        )

    given = {**columns.stored, **columns.given}
    numbered = (Input(f"item {n}", partial(row_of, n, item)) for n, item in enumerate(source))
    # The rows used for inference are kept, since an iterable can be read only once.
    head = list(map(_precomputed, islice(numbered, 1)))
    first_row = next(_rows(head), None)
    if first_row is None or not first_row.keys() <= given.keys():
        # Reading on past a row that holds an iterator could change what that iterator yields.
        while len(head) < _SURVEYED_ITEMS and not any(map(holds_iterator, _rows(head[-1:]))):
            if (one := next(numbered, None)) is None:
                break
            head.append(_precomputed(one))
    schema, _ = infer_schema(_rows(head), complete=False, given=given)
    every = chain(head, numbered)
    return ImportPlan(
        "an iterable", schema, None, lambda: every, parallel=False, source=first_stamp
    )


def _plan_dataset(source: Handle, given: Mapping[str, Column]) -> ImportPlan:
    """Plans a copy of a Chunkwell dataset. Kinds that cannot be inferred from values are kept."""
    view = view_of(source)
    kept = {
        name: kind
        for name, kind in view.schema.items()
        if (traits := traits_of(kind)).class_names is not None
        or traits.export in ("image", "frames", "file")
        or traits.tile_kind
        or traits.fields is not None
        or plain_kind(kind) is not kind
    }
    for name, kind in view.schema.items():
        if sensor := traits_of(kind).sensor_size:  # No time_unit, since reads give microseconds.
            kept[name] = Events(sensor, nullable=kind.nullable)
    schema = {**kept, **given}
    if others := [name for name in view.names if name not in schema]:
        schema, _ = infer_schema(_outline(View(view.table, others)), complete=True, given=schema)
        for name in schema.keys() & others:
            # A mask takes the shape that was found, which decides whether it batches as one array.
            kind, found = view.schema[name], schema[name]
            if isinstance(kind, Mask) and isinstance(found, Tensor):
                schema[name] = replace(kind, shape=found.shape, nullable=found.nullable)
            elif isinstance(kind, Json) and isinstance(found, Tensor) and found.shape:
                schema[name] = kind  # Its values are lists of integers, and stay lists.
    if len(given) < len(schema):
        schema = {name: schema[name] for name in [*view.names, *given] if name in schema}
    count = view.table.length

    def inputs() -> Iterator[InputBatch]:
        for numbers in row_ranges(view.table, view.names):
            table, make = selected(view.table, numbers), partial(stored_row, view)
            columns = {name: ColumnView(table, name) for name in view.names}
            yield InputBatch(columns, numbers, ("item ", f" of {count}"), make=make)

    # A rerun recognises this source by the dataset and the row that its first row comes from.
    first, row, _ = view.table.route_one(0) if count else (view.table.snapshots[0], 0, ())
    name = f"{first.manifest.dataset_id} {row}"
    return ImportPlan(f"{count:,} items", schema, count, inputs, parallel=False, source=name)


def _outline(view: View) -> Iterator[InputBatch]:
    """Yields a dataset's values for `infer_schema`. Numbers, text and bytes stay undecoded."""
    traits = {name: traits_of(kind) for name, kind in view.schema.items()}
    runs = [name for name, one in traits.items() if one.dtype or one.export in ("text", "bytes")]
    for rows, batch in batches(view, dict.fromkeys(runs, "run"), max_rows=1 << 14):
        columns = {n: Run(view.schema[n], v) if n in runs else list(v) for n, v in batch.items()}
        yield InputBatch(columns, np.array(rows), ("", ""))


def _precomputed(one: Input) -> Input:
    """Makes an input's row at once and keeps a copy, since a generator may reuse its buffers."""
    try:
        row = one.make()
        values = row.values() if isinstance(row, Mapping) else ()
        # The memo keeps iterators of packets uncopied. They are read once, when the row is stored.
        row = deepcopy(row, {id(value): value for value in values if isinstance(value, Iterator)})
    except Exception as error:
        return one._replace(make=partial(_raise, error))
    return one._replace(make=lambda: row)


def _raise(error: Exception) -> None:
    raise error


def _rows(inputs: Iterable[Input]) -> Iterator[Row]:
    for one in inputs:
        with suppress(Exception):  # A bad input is reported when the import reaches it.
            if (row := one.make()) is not None:
                yield row
