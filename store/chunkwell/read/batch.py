"""Runs a read's four steps: plan, fetch, gather and decode."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from chunkwell.read.cache import has_room_to_map
from chunkwell.read.chunks import DIRECT_BYTES, OpenColumn, open_mapped
from chunkwell.read.column_plan import Opened, Plan
from chunkwell.read.fetch import fetch
from chunkwell.read.parts import of_parts
from chunkwell.read.plan import NONE_OPENED, plan_rows, plan_stored
from chunkwell.read.tables import Table
from chunkwell.read.values import fetch_values, values_of
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array, Damaged
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import TimeRange
from chunkwell_encoders.kernels import find_chunk
from chunkwell_encoders.recycling import NewArray

# Decoding up to this many events or records whole is faster than planning a partial read.
_SHORT_RECORDING = 4096

Batch: TypeAlias = dict[str, Any]
Forms: TypeAlias = Mapping[str, Form]
"""By column name, a form to read instead of decoded values, such as "raw" or "pil"."""
AS_VALUES: Forms = MappingProxyType({})


def read_batch(table: Table, rows: Array, names: Sequence[str], forms: Forms = AS_VALUES) -> Batch:
    return read_plan(plan_rows(table, rows, names), forms)


def read_plan(
    plan: Plan,
    forms: Forms = AS_VALUES,
    opened: Opened = NONE_OPENED,
    into: Mapping[str, NewArray] = MappingProxyType({}),
) -> Batch:
    """Fetches, gathers and decodes a plan. Returns each column's values as `values_of` does.

    Tiles are planned here. Their chunks are looked up in `opened` first. `into` has the allocators
    of some plain columns.
    """
    tiled = [n for n, one in plan.items() if one.columns[0].tiles and forms.get(n) != "sample"]
    batch = dict.fromkeys(plan)
    for name in tiled:
        tiles = imported("chunkwell.read.tiles")
        batch[name] = tiles.read_tiled(plan[name], forms.get(name, "value"), opened)
    rest = {name: one for name, one in plan.items() if name not in tiled} if tiled else plan
    for name, fetched in fetch(rest).items() if rest else ():
        batch[name] = values_of(fetched, forms.get(name, "value"), into.get(name))
    return batch


def read_row(
    table: Table, row: int, names: Sequence[str], forms: Forms = AS_VALUES
) -> dict[str, Any]:
    """Reads one row. As a fast path, columns whose chunks are in memory are read with no plan."""
    snapshot, stored, layers = table.route_one(row)
    columns = snapshot.columns
    values: dict[str, Any] = {}
    try:
        # Of rows with layers, only those with one, not assembled and read as values, need no plan.
        for name in () if layers and (forms or len(layers) > 1 or table.assembled) else names:
            if layers:
                windowed: Any
                ((windowed, number),) = layers
                if name in windowed.added:
                    values[name] = windowed.value(name, number)
                    continue
                if windowed.cuts_time and columns[name].codec.is_timed:
                    values[name] = read_window(columns[name], stored, windowed.time_range(number))
                    continue
            column = columns[name]
            column.direct_reads -= 1
            if column.direct_reads < 0:
                break  # An occasional plan lets `fetch` notice hot chunks and a busy disk.
            chunk = find_chunk(column.chunks, stored)
            if chunk is None:
                if not (has_room_to_map() and (chunk := open_mapped(column.place_of(stored)))):
                    break
                column.keep(chunk)
                if not column.direct_reads:  # Opening a chunk can turn direct reads off.
                    break
            codec, shape = column.codec, chunk.shape(stored)
            if shape is None:
                values[name] = None
            elif name in forms:
                values[name] = codec.decoder(forms[name])(chunk.sample(stored, False), shape)
            else:
                values[name] = codec.decode(chunk.sample(stored, codec.decodes_in_place), shape)
        if len(values) == len(names):
            return values
    except Damaged:
        pass  # The bytes may just not be downloaded yet. A plan fetches them or reports the damage.
    rest = names[len(values) :]
    return values | batch_to_rows(table, read_batch(table, np.array([row]), rest, forms), 1)[0]


def read_window(column: OpenColumn, row: int, times: TimeRange) -> Any:
    """Reads a time range of a stored row. A small range of a chunk in memory needs no plan."""
    column.direct_windows -= 1
    chunk = find_chunk(column.chunks, row) if column.direct_windows >= 0 else None
    if chunk and chunk.file.in_memory:
        if cuts := chunk.file.cut_tables.get(row):
            start, end, length = cuts.run_of_times(times) or (0, 0, 0)
            if length and end - start <= DIRECT_BYTES:
                return column.codec.decode_part(
                    chunk.sample(row, False, start, end), (length,), times
                )
        elif (shape := chunk.shape(row)) and shape[0] <= _SHORT_RECORDING:
            return column.codec.decode_part(chunk.sample(row, False), shape, times)
    return fetch_values(of_parts(plan_stored(column, np.array([row])), [times]))[0]


def batch_to_rows(table: Table, batch: Batch, count: int) -> list[dict[str, Any]]:
    """Splits a batch into one dict per row, with the same value types as `read_row`."""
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
    """Returns the length of each sample's first axis, or its size in bytes if it has no axes.

    Only footers are needed, except that windows of events or records must be decoded.
    """
    plan = plan_rows(table, rows, [name])[name]
    if plan.excerpts is not None and not plan.columns[0].codec.is_indexed:
        windows = (fetch_values(plan.cut(at, at + 1))[0] for at in range(len(rows)))
        return np.array([0 if one is None else len(one) for one in windows], np.int64)
    if plan.excerpts is not None:
        return np.array([shape[0] if shape else 0 for shape in plan.shapes()], np.int64)
    sizes, _, ranks, lengths = plan.measure(4)
    np.copyto(lengths, sizes, where=ranks < 1)
    return np.asarray(lengths)


class Rows(list[dict[str, Any]]):
    """The result of `Dataset.__getitems__`. `listed` names the columns to collate as lists."""

    listed: Collection[str] = ()
