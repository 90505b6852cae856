"""Runs a read's four steps: plan, fetch, gather and decode."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from chunkwell.read.chunks import open_mapped
from chunkwell.read.decode import decode, decode_parts
from chunkwell.read.fetch import fetch
from chunkwell.read.gather import gather, gather_into
from chunkwell.read.plan import ColumnPlan, Plan, plan_rows, plan_stored
from chunkwell.read.tables import Table
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.kernels import find_chunk

Batch: TypeAlias = dict[str, Any]
Forms: TypeAlias = Mapping[str, Form]
"""For some columns, what to read in place of their values."""
AS_VALUES: Forms = MappingProxyType({})


def read_batch(table: Table, rows: Array, names: Sequence[str], forms: Forms = AS_VALUES) -> Batch:
    return read_plan(plan_rows(table, rows, names), forms)


def read_plan(plan: Plan, forms: Forms = AS_VALUES) -> Batch:
    """For each column, one array where the schema fixes its shape and all is read, else a list."""
    batch = {}
    for name, fetched in fetch(plan).items():
        batch[name] = values_of(fetched, forms.get(name, "value"))
    return batch


def values_of(plan: ColumnPlan, form: Form = "value") -> Any:
    """Gathers and decodes a fetched plan. Damage is mended past a cache, or named by its row."""
    column = plan.columns[0]
    codec, count = column.codec, len(plan.rows)
    try:
        if plan.excerpts is not None:
            return decode_parts(codec, gather(plan, codec.keeps_samples), plan.excerpts)
        if form != "value":
            return decode(codec, form, gather(plan, False), plan.shapes())
        if column.is_plain:
            return codec.decode_many(gather_into(plan, codec.empty_batch(count)))
        if not codec.gives_arrays:
            return codec.decode_each(gather(plan, False))
        values = decode(codec, form, gather(plan, codec.keeps_samples), plan.shapes())
        return codec.stack(values) if column.stacks else values
    except Damaged as error:
        damage = error
    file = plan.chunks[plan.owners[0]].file
    if count > 1 and (len(plan.chunks) > 1 or not file.column().storage.cache_size):
        halves = plan.cut(0, count // 2), plan.cut(count // 2, count)
        return join([values_of(half, form) for half in halves])
    origin = file.column().past_cache(file.entry, plan.rows.item(0), damage)
    mended = replace(plan_stored(origin, plan.rows), excerpts=plan.excerpts)
    return read_plan({"": mended}, {"": form})[""]


def read_row(
    table: Table, row: int, names: Sequence[str], forms: Forms = AS_VALUES
) -> dict[str, Any]:
    """One row. Where its chunks are in memory it goes straight to them, with no plan."""
    snapshot, stored = table.route_one(row)
    columns = snapshot.columns
    values: dict[str, Any] = {}
    try:
        for name in names:
            column = columns[name]
            column.direct_reads -= 1
            if column.direct_reads < 0:
                break  # A plan now and then is how the caches learn what is in demand.
            chunk = find_chunk(column.chunks, stored)
            if chunk is None:
                if (chunk := open_mapped(column.place_of(stored))) is None:
                    break
                column.keep(chunk)
                if not column.direct_reads:
                    break
            codec, shape = column.codec, chunk.shape(stored)
            if shape is None:
                values[name] = None
            elif name in forms:
                values[name] = codec.decoder(forms[name])(chunk.sample(stored, False), shape)
            else:
                values[name] = codec.decode(chunk.sample(stored, codec.keeps_samples), shape)
        else:
            return values
    except Damaged:
        pass  # Or only not fetched. A plan tells which.
    rest = names[len(values) :]
    return values | split_rows(table, read_batch(table, np.array([row]), rest, forms), 1)[0]


def join(parts: Sequence[Any]) -> Any:
    """One column's values from consecutive batches."""
    if type(parts[0]) is list:
        return [value for part in parts for value in part]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def split_rows(table: Table, batch: Batch, count: int) -> list[dict[str, Any]]:
    """A batch's rows, each as `read_row` gives it."""
    columns = []
    for name, values in batch.items():
        if type(values) is not list and not traits_of(table.schema[name]).codec.gives_arrays:
            values = values.tolist()
        elif type(values) is not list and values.ndim == 1:
            values = [values[place, ...] for place in range(count)]
        columns.append(values)
    if not columns:
        return [{} for _ in range(count)]
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]


def read_lengths(table: Table, rows: Array, name: str) -> Array:
    """Each sample's first axis, or for one without axes its bytes. Reads only footers."""
    plan = plan_rows(table, rows, [name])[name]
    lengths = zip(plan.shapes(), plan.sizes()[:, 0].tolist(), strict=True)
    return np.array([shape[0] if shape else size for shape, size in lengths], np.int64)


class Rows(list[dict[str, Any]]):
    """Rows from `__getitems__`, and the columns that the schema batches as lists."""

    listed: Collection[str] = ()
