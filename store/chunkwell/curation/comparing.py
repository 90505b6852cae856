"""Pairs the columns of two versions, and finds the rows in which a pair differs."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from chunkwell.curation.spans import chunk_list, cut_at_chunks
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import cuts_of, fetch_run
from chunkwell.read.scan import runs_within
from chunkwell.read.tiles import fetched_tiles
from chunkwell.read.values import fetch_values, values_of
from chunkwell.schema import class_names, column_to_json, numbers_alike
from chunkwell.versions.manifest import Manifest, StoredColumn
from chunkwell.versions.row_ids import Alignment
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import expand_spans
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_PIECES_AT_ONCE = 1024


def paired_columns(first: Manifest, second: Manifest) -> dict[str, str]:
    """Maps the name of each column in `first` to its name in `second`, if it is there too.

    A column is followed through a rename. A column that was dropped and then added again with the
    same name and kind also counts as the same column.
    """
    by_id = {column.id: name for name, column in second.columns.items()}
    pairs = {name: by_id[one.id] for name, one in first.columns.items() if one.id in by_id}
    taken = set(pairs.values())
    for name, column in first.columns.items():
        other = second.columns.get(name)
        if other and name not in pairs and name not in taken and _are_same_kind(column, other):
            pairs[name] = name
    return pairs


def _are_same_kind(first: StoredColumn, second: StoredColumn) -> bool:
    """Whether the kinds are equal, except that one may have more classes after the shared ones."""
    ignored = dict.fromkeys(["names", "ids"])
    settings = [column_to_json(column.kind) | ignored for column in (first, second)]
    return settings[0] == settings[1] and numbers_alike(first.kind, second.kind)


class Comparison:
    """Compares one column between two versions of an alignment.

    Each side is a version's index in the alignment and its column. Results are sorted positions, as
    `Alignment` defines them.
    """

    def __init__(self, rows: Alignment, *sides: tuple[int, OpenColumn]) -> None:
        self._rows = rows
        self._versions, self._columns = zip(*sides, strict=True)

    def in_spans(self, wanted: Array) -> Array:
        """Returns the positions whose values differ, within the spans that the mask selects.

        Spans that either version lacks are skipped.
        """
        rows, (first, second) = self._rows, self._versions
        wanted = wanted & rows.has(first) & rows.has(second)
        starts = rows.starts[[first, second]][:, wanted]
        return self._differing(starts, rows.lengths[wanted], rows.positions[wanted])

    def among(self, positions: Array) -> Array:
        """Returns the subset of `positions` that both versions have, with different values."""
        stored = np.stack([self._rows.stored(version, positions) for version in self._versions])
        shared = (stored >= 0).all(0)
        return self._differing(stored[:, shared], np.ones(shared.sum(), int), positions[shared])

    def _differing(self, starts: Array, lengths: Array, positions: Array) -> Array:
        """Returns the positions that differ. `starts` has each span's stored row on both sides.

        Rows at the same offset of the same chunk file are equal, so they are not read.
        """
        found = [np.zeros(0, np.int64)]
        first, second = (column.stored.table.entries for column in self._columns)
        if not len(lengths) or (first == second and (starts[0] == starts[1]).all()):
            return found[0]
        # Cut the spans at both sides' chunk boundaries. Each side adds two rows to `places`: the
        # file number and the first stored row of each piece's chunk.
        places = np.zeros((0, len(lengths)), np.int64)
        file_numbers: dict[str, int] = {}
        for side, column in enumerate(self._columns):
            chunks = chunk_list(column)
            spans, offsets, lengths, owners = cut_at_chunks(chunks, starts[side], lengths)
            starts, positions = starts[:, spans] + offsets, positions[spans] + offsets
            files = np.array(
                [file_numbers.setdefault(one.id, len(file_numbers)) for one in chunks.entries]
            )
            own = [files[owners], np.array(chunks.starts)[owners]]
            places = np.concatenate([places[:, spans], own])
        may_differ = (places[0] != places[2]) | (starts[0] - places[1] != starts[1] - places[3])
        order = np.flatnonzero(may_differ)[starts[0, may_differ].argsort()]
        for start, stop in runs_within(lengths[order], MAX_CHUNK_ROWS, _PIECES_AT_ONCE):
            some = order[start:stop]
            stored = [expand_spans(side[some], lengths[some]) for side in starts]
            differs = plans_differ(*map(plan_stored, self._columns, stored))
            found.append(expand_spans(positions[some], lengths[some])[differs])
        return np.sort(np.concatenate(found))


def plans_differ(first: ColumnPlan, second: ColumnPlan) -> Array:
    """Returns a mask of the samples that differ, fetching a bounded number of bytes at a time."""
    cuts = cuts_of(first, second)
    return np.concatenate([_samples_differ(first.cut(*cut), second.cut(*cut)) for cut in cuts])


def _samples_differ(*plans: ColumnPlan) -> Array:
    """Compares stored bytes and shapes, or class names if the sides number classes differently."""
    column, other = (plan.columns[0] for plan in plans)
    if not numbers_alike(column.stored.kind, other.stored.kind):
        return np.array([a != b for a, b in zip(*map(_values_as_class_names, plans), strict=True)])
    differs = fetch_run(plans[0]).differ(fetch_run(plans[1]))
    # A tiled sample is only a list of files, and different files may hold equal tiles.
    for at in np.flatnonzero(differs).tolist() if column.tiles else ():
        one, another = (plan.cut(at, at + 1) for plan in plans)
        if one.shapes() == another.shapes():
            differs[at] = any(a != b for a, b in zip_longest(tile_bytes(one), tile_bytes(another)))
    return differs


def _values_as_class_names(plan: ColumnPlan) -> list[Any]:
    name_of = class_names(plan.columns[0].stored.kind).get
    values = fetch_values(plan)
    return [None if one is None else [*map(name_of, np.ravel(one).tolist())] for one in values]


def tile_bytes(plan: ColumnPlan) -> Iterator[bytes]:
    for tiles in fetched_tiles(plan):
        yield from values_of(tiles, "bytes")
