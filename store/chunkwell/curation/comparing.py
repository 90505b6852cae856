"""Pairs the columns of two versions, and finds the rows in which a pair differs."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from chunkwell.curation.spans import chunk_list, cut_at_chunks, each_number
from chunkwell.read.chunks import Column
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_stored
from chunkwell.read.scan import FETCH_BYTES, cuts_within
from chunkwell.read.tiles import fetched_tiles
from chunkwell.read.values import fetch_values, values_of
from chunkwell.schema import class_names, column_to_json, numbers_alike
from chunkwell.versions.manifest import Manifest, StoredColumn
from chunkwell.versions.row_ids import Alignment
from chunkwell_encoders.base import Array
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_PIECES_AT_ONCE = 1024


def paired_columns(first: Manifest, second: Manifest) -> dict[str, str]:
    """The name in `second` of each column of `first` that it has too.

    A column is followed through a rename. One that was dropped and added again as the same kind
    still counts as the same.
    """
    by_id = {column.id: name for name, column in second.columns.items()}
    pairs = {name: by_id[one.id] for name, one in first.columns.items() if one.id in by_id}
    taken = set(pairs.values())
    for name, column in first.columns.items():
        other = second.columns.get(name)
        if other and name not in pairs and name not in taken and _are_one_kind(column, other):
            pairs[name] = name
    return pairs


def _are_one_kind(first: StoredColumn, second: StoredColumn) -> bool:
    ignored = dict.fromkeys(["names", "ids"])
    settings = [column_to_json(column.kind) | ignored for column in (first, second)]
    return settings[0] == settings[1] and numbers_alike(first.kind, second.kind)


class Comparison:
    """One column in two of an alignment's versions, which are given by their places in it."""

    def __init__(self, rows: Alignment, *sides: tuple[int, Column]) -> None:
        self._rows = rows
        self._versions, self._columns = zip(*sides, strict=True)

    def in_spans(self, wanted: Array) -> Array:
        """The positions that differ, in those of the wanted spans that both versions have."""
        rows, (first, second) = self._rows, self._versions
        wanted = wanted & rows.has(first) & rows.has(second)
        starts = rows.starts[[first, second]][:, wanted]
        return self._differing(starts, rows.lengths[wanted], rows.positions[wanted])

    def among(self, positions: Array) -> Array:
        """Those of some positions that both versions have, with different values."""
        stored = np.stack([self._rows.stored(version, positions) for version in self._versions])
        shared = (stored >= 0).all(0)
        return self._differing(stored[:, shared], np.ones(shared.sum(), int), positions[shared])

    def _differing(self, starts: Array, lengths: Array, positions: Array) -> Array:
        """Rows that lie at the same place of the same chunk file are not read."""
        found = [np.zeros(0, np.int64)]
        first, second = (column.stored.table.entries for column in self._columns)
        if not len(lengths) or (first == second and (starts[0] == starts[1]).all()):
            return found[0]
        places = np.zeros((0, len(lengths)), np.int64)
        numbers: dict[str, int] = {}
        for side, column in enumerate(self._columns):
            chunks = chunk_list(column)
            spans, offsets, lengths, owners = cut_at_chunks(chunks, starts[side], lengths)
            starts, positions = starts[:, spans] + offsets, positions[spans] + offsets
            files = np.array([numbers.setdefault(one.id, len(numbers)) for one in chunks.entries])
            own = [files[owners], np.array(chunks.starts)[owners]]
            places = np.concatenate([places[:, spans], own])
        unlike = (places[0] != places[2]) | (starts[0] - places[1] != starts[1] - places[3])
        order = np.flatnonzero(unlike)[starts[0, unlike].argsort()]
        for start, stop in cuts_within(lengths[order], MAX_CHUNK_ROWS, _PIECES_AT_ONCE):
            some = order[start:stop]
            stored = [each_number(side[some], lengths[some]) for side in starts]
            differs = _differs(*map(plan_stored, self._columns, stored))
            found.append(each_number(positions[some], lengths[some])[differs])
        return np.sort(np.concatenate(found))


def _differs(first: ColumnPlan, second: ColumnPlan) -> Array:
    sizes = first.sizes()[:, 0] + second.sizes()[:, 0]
    cuts = cuts_within(sizes, FETCH_BYTES, len(sizes))
    return np.concatenate([_samples_differ(first.cut(*cut), second.cut(*cut)) for cut in cuts])


def _samples_differ(*plans: ColumnPlan) -> Array:
    column, other = (plan.columns[0] for plan in plans)
    values: Any
    if not numbers_alike(column.stored.kind, other.stored.kind):
        values = map(_by_name, plans)
    elif column.is_plain and column.codec.plain_size and column.stored.kind == other.stored.kind:
        first, second = (fetch_values(p).reshape(len(p.rows), -1).view(np.uint8) for p in plans)
        return np.asarray((first != second).any(1))
    else:
        values = (zip(fetch_values(plan, "bytes"), plan.shapes(), strict=True) for plan in plans)
    differs = np.array([a != b for a, b in zip(*values, strict=True)], bool)
    # A tiled sample only lists its files, and the same value may have been written again.
    for at in np.flatnonzero(differs).tolist() if column.tiles else ():
        one, another = (plan.cut(at, at + 1) for plan in plans)
        if one.shapes() == another.shapes():
            differs[at] = any(a != b for a, b in zip_longest(_tiles(one), _tiles(another)))
    return differs


def _by_name(plan: ColumnPlan) -> list[Any]:
    name_of = class_names(plan.columns[0].stored.kind).get
    values = fetch_values(plan)
    return [None if one is None else [*map(name_of, np.ravel(one).tolist())] for one in values]


def _tiles(plan: ColumnPlan) -> Iterator[bytes]:
    for tiles in fetched_tiles(plan):
        yield from values_of(tiles, "bytes")
