"""A table whose rows are equally long runs of another table's sequences, joined."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from chunkwell.read.assembled_plan import Assembly
from chunkwell.read.assemblers import Assembler, Assemblies, Computed
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.element_ranges import ElementRanges
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Assembled, Table, TableSchema
from chunkwell.schema import Tensor
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import expand_spans

POSITION_IDS, SEGMENT_IDS = "position_ids", "segment_ids"


class _Segments(NamedTuple):
    """The segments of some rows, row after row. A segment is a document's share of one row."""

    counts: Array
    """How many each row has."""
    paddings: Array
    """Each row's elements of padding."""
    sources: Array
    """The parent's row for each segment."""
    ranges: Array
    """Its start and stop in its document."""
    sizes: Array
    """Its elements, with the separator if it has the document's end."""


class Packed(Assembler):
    """Documents are laid end to end, each with its separator, and a row is a range of that.

    Args:
        parent: the table with a document in each row.
        settings: the `length` of a row, and under `columns` each one's `dtype`, its `inner` shape,
            and the bytes of one element of its `separator` and `pad`, in hex. Either every
            separator is empty, or none is. `is_scattered` says that adjacent rows' documents lie
            apart.
        arrays: `bounds`, where each document starts and then where the last one ends. `order`, the
            parent's row for each, unless they are all in order. `firsts`, the first document of
            each row and then their number, if documents stay whole.
    """

    tag = "packed"

    def __init__(
        self, parent: Table, settings: Mapping[str, Any], arrays: Mapping[str, Array]
    ) -> None:
        self.settings, self.arrays = settings, arrays
        self._width, columns = settings["length"], settings["columns"]
        self._bounds, self._order = arrays["bounds"], arrays.get("order")
        self._firsts = arrays.get("firsts")
        self.fillers = {
            name: (bytes.fromhex(one["separator"]), bytes.fromhex(one["pad"]))
            for name, one in columns.items()
        }
        """The bytes of each packed column's separator and pad."""
        self._has_separator = any(separator for separator, _ in self.fillers.values())
        shapes = {name: (self._width, *one["inner"]) for name, one in columns.items()}
        kinds = {name: Tensor(columns[name]["dtype"], shape) for name, shape in shapes.items()}
        kinds |= dict.fromkeys([POSITION_IDS, SEGMENT_IDS], Tensor("int64", (self._width,)))
        self._total = self._bounds.item(-1)
        count = -(-self._total // self._width) if self._firsts is None else len(self._firsts) - 1
        super().__init__(parent, count, kinds)
        self.schema, self.has_windows = TableSchema(kinds), False
        self.assembled = {name: Assembled(shapes.get(name, (self._width,))) for name in kinds}
        self.is_scattered = bool(settings["is_scattered"])

    def added_bytes(self, name: str) -> float:
        return self._width * len(self.fillers[name][1]) if name in self.fillers else 0

    def sources(self, rows: Array) -> Array:
        return self._parent_rows(self._first_documents(rows))

    def _first_documents(self, rows: Array) -> Array:
        if self._firsts is None:
            return np.asarray(self._bounds.searchsorted(rows * self._width, "right") - 1)
        return np.asarray(self._firsts[rows], np.int64)

    def _parent_rows(self, documents: Array) -> Array:
        return documents if self._order is None else self._order[documents].astype(np.int64)

    def _segments(self, rows: Array) -> _Segments:
        bounds, firsts = self._bounds, self._first_documents(rows)
        if self._firsts is None:
            highs = np.minimum((lows := rows * self._width) + self._width, self._total)
            stops = bounds.searchsorted(highs)
        else:
            lows, highs = bounds[firsts], bounds[stops := self._firsts[rows + 1]]
        documents = expand_spans(firsts, counts := stops - firsts)
        starts, ends = bounds[documents], bounds[documents + 1]
        own_starts = np.maximum(starts, lows.repeat(counts))
        own_ends = np.minimum(ends, highs.repeat(counts))
        ranges = np.empty((len(documents), 2), np.int64)
        ranges[:, 0] = own_starts - starts
        ranges[:, 1] = np.minimum(own_ends, ends - self._has_separator) - starts
        sources = self._parent_rows(documents)
        return _Segments(counts, self._width + lows - highs, sources, ranges, own_ends - own_starts)

    def assemblies(self, rows: Array, opened: Opened) -> Assemblies:
        segments = self._segments(rows)

        def assembly(name: str) -> Assembly:
            codec = self.added[name].codec
            if name == POSITION_IDS:
                return Computed(codec, len(rows), lambda: _positions(segments, self._width))
            if name == SEGMENT_IDS:
                return Computed(codec, len(rows), lambda: _numbers(segments, self._width))
            return _PackedColumn(self, name, segments, opened)

        return assembly


class _PackedColumn(Assembly):
    def __init__(self, table: Packed, name: str, segments: _Segments, opened: Opened) -> None:
        super().__init__(table.added[name].codec, len(segments.counts))
        self._table, self._name, self._segments, self._opened = table, name, segments, opened
        self._separator, self._pad = table.fillers[name]

    def _ranges(self) -> ElementRanges:
        name, segments, opened = self._name, self._segments, self._opened
        plan = plan_rows(self._table.parent, segments.sources, [name], opened)[name]
        return ElementRanges(plan, segments.ranges, len(self._pad), opened)

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        is_scattered = self._table.is_scattered
        return [(plan, is_scattered or own) for plan, own in self._ranges().sources()]

    def values(self) -> Array:
        counts, paddings, _, ranges, sizes = self._segments
        parts = [b""] * (2 * len(sizes))  # The bytes of each segment, and what follows them.
        parts[::2] = self._ranges().read()
        if self._separator:
            has_end = sizes > ranges[:, 1] - ranges[:, 0]
            parts[1::2] = map((b"", self._separator).__getitem__, has_end.tolist())
        if paddings.any():
            for end, padding in zip(counts.cumsum().tolist(), paddings.tolist(), strict=True):
                parts[2 * end - 1] += self._pad * padding
        shape = self.count, *(self.codec.fixed_shape or ())
        values: Array = self.codec.decode(bytearray().join(parts), shape)
        return values


def _spread(values: Array, segments: _Segments, width: int, in_padding: int) -> Array:
    """Returns rows in which each segment's elements have its value."""
    sizes = segments.sizes
    if segments.paddings.any():
        count = len(segments.counts)
        places = np.arange(len(sizes)) + np.arange(count).repeat(segments.counts)
        table = np.full((2, len(sizes) + count), in_padding)
        table[1, segments.counts.cumsum() + np.arange(count)] = segments.paddings
        table[0, places], table[1, places] = values, sizes
        values, sizes = table
    return values.repeat(sizes).reshape(-1, width)


def _numbers(segments: _Segments, width: int) -> Array:
    return _spread(expand_spans(np.ones_like(segments.counts), segments.counts), segments, width, 0)


def _positions(segments: _Segments, width: int) -> Array:
    counts, paddings, _, _, sizes = segments
    starts = (sizes.cumsum() - sizes + (paddings.cumsum() - paddings).repeat(counts)) % width
    positions = _spread(starts, segments, width, width)
    np.subtract(np.arange(width), positions, positions)
    return np.maximum(positions, 0, out=positions) if paddings.any() else positions
