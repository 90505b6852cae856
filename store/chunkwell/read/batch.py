"""Reads rows and batches from any table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from chunkwell.read.column import ColumnReader
from chunkwell.read.fetch import open_chunks
from chunkwell.read.tables import Route, Table
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Array

Batch = dict[str, Any]
_AS_VALUES: Mapping[str, str] = MappingProxyType({})


def read_row(table: Table, row: int, names: Sequence[str]) -> dict[str, Any]:
    snapshot, stored = table.route_one(row)
    readers = snapshot.readers
    if snapshot.fetches:
        readers = snapshot.readers_for(np.array([stored]), names)
    values = {}
    for name in names:
        values[name] = readers[name].value(stored)
    return values


def read_batch(
    table: Table, rows: Array, names: Sequence[str], forms: Mapping[str, str] = _AS_VALUES
) -> Batch:
    """`forms` names, for some columns, the method of their codec that stands in for `decode`."""
    routes = table.route(rows)
    parts = []
    for route in routes:
        readers = route.snapshot.readers_for(route.rows, names)
        parts.append({name: _read(readers[name], route.rows, forms.get(name)) for name in names})
    if len(parts) == 1:
        return parts[0]
    return {name: scatter([part[name] for part in parts], routes) for name in names}


def _read(reader: ColumnReader, rows: Array, form: str | None) -> Any:
    return reader.values(rows, getattr(reader.codec, form) if form else None)


def scatter(parts: Sequence[Any], routes: Sequence[Route]) -> Any:
    """One column's values from several routes, in the order that the rows were asked for."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([r.places for r in routes if r.places is not None]))
    values = join(parts)
    return [values[place] for place in order.tolist()] if type(values) is list else values[order]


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
    """Each sample's first axis, or for one without axes its bytes. Decodes nothing."""
    routes, parts = table.route(rows), []
    for snapshot, stored, _ in routes:
        reader = snapshot.readers[name]
        if snapshot.fetches:
            open_chunks(snapshot.trees, {name: reader}, stored)
        lengths = [(reader.shape(row) or (reader.size(row),))[0] for row in stored.tolist()]
        parts.append(np.array(lengths, np.int64))
    result: Array = scatter(parts, routes)
    return result


class Rows(list[dict[str, Any]]):
    """Rows from `__getitems__`, and the columns that the schema batches as lists."""

    listed: Collection[str] = ()


def iteration_rows(table: Table, names: Sequence[str]) -> int:
    """How many rows a loop over single rows reads at a time."""
    codecs = [traits_of(table.schema[name]).codec for name in names]
    if any(codec.slow for codec in codecs):
        return 8
    plain = sum(codec.plain_size or 0 for codec in codecs)
    return int(min(max((1 << 20) / max(table.row_bytes(names), plain, 1), 1), 1024))


def each_row(view: View, forms: Mapping[str, str] = _AS_VALUES) -> Iterator[dict[str, Any]]:
    table, names = view
    step = iteration_rows(table, names)
    for start in range(0, table.length, step):
        rows = np.arange(start, min(start + step, table.length))
        yield from split_rows(table, read_batch(table, rows, names, forms), len(rows))
