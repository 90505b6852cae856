"""Reads a column once, and tallies its numbers, its sizes and its classes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from chunkwell.analysis.blocks import map_blocks, read_block
from chunkwell.analysis.classes import Classes, has_classes
from chunkwell.analysis.description import Description
from chunkwell.analysis.numbers import real_dtype
from chunkwell.analysis.tallies import Tally, new_tally, no_figures
from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.column_view import ColumnView
from chunkwell.read.derived import Selected
from chunkwell.read.parts import of_stretch
from chunkwell.read.sequence_survey import stored_shapes
from chunkwell.read.tables import Table
from chunkwell.read.values import as_samples
from chunkwell.schema import traits_of
from chunkwell.util.arguments import whole_number
from chunkwell.util.permutation import Permutation, derive_key
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.base import Array, Shape

_PART_NUMBERS = 1 << 24
"""A sample with more numbers than this is read in parts."""
_PART_LENGTH = 1 << 20  # A read of a part lists each index on the first axis.
_MOST_PLACES = 1 << 16
_MOST_TEXTS, _LONGEST_TEXT = 1000, 200
_SIZES = "length", "duration", "height", "width", "bytes"
_SIZE_AXES: dict[str | None, dict[str, int]] = {
    "image": {"height": 0, "width": 1},
    "video": {"length": 0, "height": 1, "width": 2},
    "mask": {"length": -3, "height": -2, "width": -1},
}
_AS_RGB = {1: [0, 0, 0], 2: [0, 0, 0], 3: [0, 1, 2], 4: [0, 1, 2]}


def describe(table: Table, name: str, sample: int | None, progress: bool | None) -> Description:
    if sample is not None and (size := whole_number("sample", sample, 1)) < table.length:
        rows = Permutation(derive_key("describe"), table.length)(np.arange(size))
        table = Selected(table, np.sort(rows))
    survey, total = _Survey(table, name), _Totals()
    for _, totals in map_blocks(table, name, survey.totals_of, progress):
        total.merge(totals)
        survey.counts_texts &= total.texts is not None
    return survey.description(total)


class _Totals:
    """What was found in some rows. Tallies are kept by a size's name, or by (dtype, places)."""

    def __init__(self, first_row: int = 0) -> None:
        self.nulls, self._first_row, self._additions = 0, first_row, 0
        self.classes: Any = 0
        self.texts: Counter[str] | None = Counter()
        """How often each text occurs. None once they are too many, or too long, to be classes."""
        self.tallies: dict[Any, Tally] = {}

    def add(self, lines: Array, size: str | None = None) -> None:
        if lines.size:
            key, self._additions = size or (lines.dtype.name, lines.shape[1]), self._additions + 1
            if key not in self.tallies:
                self.tallies[key] = new_tally(lines.dtype, lines.shape[1])
            self.tallies[key].add(lines, (self._first_row, self._additions))

    def count_texts(self, texts: Iterable[str] | None) -> None:
        if self.texts is not None and texts is not None:
            self.texts.update(texts)
        if texts is None or len(self.texts or ()) > _MOST_TEXTS:
            self.texts = None

    def merge(self, other: "_Totals") -> None:
        self.nulls, self.classes = self.nulls + other.nulls, self.classes + other.classes
        self.count_texts(other.texts)
        for key, tally in other.tallies.items():
            if self.tallies.setdefault(key, tally) is not tally:
                self.tallies[key].merge(tally)


class _Survey:
    """How one column is read and summed up."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name, kind = table, name, table.schema[name]
        self._traits = traits = traits_of(kind)
        self._tile, self._dtype = getattr(kind, "tile", None), real_dtype(kind)
        self._classes = Classes(kind) if has_classes(kind) else None
        self.counts_texts = traits.export == "text" and not self._classes
        self._is_gallery = traits.export == "frames" and not traits.spatial
        self._has_channels = traits.export in ("image", "frames", "file")
        self._channels_axis = {"video": 3, "image": 2}.get(
            traits.spatial or "", 1 + self._is_gallery
        )
        self._has_numbers = (
            self._has_channels or self._dtype is not None or traits.spatial == "mask"
        )
        self._places = (
            None if self._dtype is None else self._last_axis(getattr(kind, "shape", None))
        )
        """For a tensor with figures for each place on its last axis, how many places there are."""

        if (self._places or 0) > _MOST_PLACES:
            self._places = None

    def _last_axis(self, declared: tuple[int | None, ...] | None) -> int | None:
        if declared is not None:
            return (declared[-1] or None) if declared else None
        found = set[int]()
        for _, shapes in map_blocks(self._table, self._name, lambda _, plan: stored_shapes(plan)):
            # An empty array does not count, since `[]` has no last axis but its first.
            own = shapes[:, (shapes[0] == 0) | ((shapes[0] > 0) & (shapes[1] > 0))]
            found.update(np.unique(own[own[0], np.arange(own.shape[1])]).tolist())
            if len(found) > 1:
                return None
        return max(found, default=0) or None

    def totals_of(self, rows: range, plan: ColumnPlan) -> _Totals:
        totals, traits, plan = _Totals(rows.start), self._traits, as_samples(plan)
        if not (plan.columns[0].is_plain and (traits.dtype or self._classes)):
            self._measure(plan, totals)
        if self._classes:
            places = self._classes.places(read_block(plan, "run"))
            totals.classes = np.bincount(places, minlength=len(self._classes.names))
        elif self.counts_texts:
            is_short = plan.sizes()[:, 0].max() <= _LONGEST_TEXT
            totals.count_texts([t for t in read_block(plan) if t is not None] if is_short else None)
        elif not self._has_numbers:
            pass
        elif len(rows) == 1 and (boxes := self._boxes(plan.shapes()[0] or ())):
            for box in boxes:
                check_cancelled()
                if traits.codec.is_indexed:
                    (part,) = read_block(of_stretch(plan, box[0]))
                else:
                    part = ColumnView(self._table, self._name)[(rows.start, *box)]
                totals.add(self._lines(part))
        elif self._dtype is not None and not self._tile:
            totals.add(self._lines(read_block(plan, "run").elements(self._dtype)))
        else:
            self._add_values([one for one in read_block(plan) if one is not None], totals)
        return totals

    def _measure(self, plan: ColumnPlan, totals: _Totals) -> None:
        traits, shapes = self._traits, stored_shapes(plan)
        is_present = shapes[0] >= 0
        totals.nulls = len(is_present) - int(np.count_nonzero(is_present))
        if traits.export in ("json", "text", "bytes") and not self._classes:
            totals.add(plan.sizes()[is_present, :1], "bytes")
        elif not (self._is_gallery or (traits.codec.plain_size and traits.export != "image")):
            for size, axis in _SIZE_AXES.get(traits.spatial, {"length": 0}).items():
                own = np.flatnonzero(shapes[0] >= max(-axis, axis + 1))
                totals.add(shapes[1 + axis % shapes[0, own], own][:, None], size)

        if traits.export == "file" and not self._table.has_layers:
            ends = [plan.cuts(at).item(3, 0) + 1 for at in np.flatnonzero(is_present).tolist()]
            totals.add(np.array(ends, np.int64)[:, None], "duration")

    def _add_values(self, values: list[Any], totals: _Totals) -> None:
        if self._is_gallery:
            totals.add(np.array([len(one) for one in values])[:, None], "length")
            values = [picture for one in values for picture in one]
            for size, axis in _SIZE_AXES["image"].items():
                totals.add(np.array([one.shape[axis] for one in values])[:, None], size)
        alike: dict[Any, list[Array]] = {}
        for lines in map(self._lines, values):
            alike.setdefault((lines.dtype, lines.shape[1]), []).append(lines)
        for every in alike.values():
            totals.add(np.concatenate(every) if len(every) > 1 else every[0])

    def _lines(self, value: Array) -> Array:
        has_channels = self._has_channels and value.ndim > self._channels_axis
        return value.reshape(-1, (value.shape[-1] if has_channels else self._places) or 1)

    def _boxes(self, shape: Shape) -> Iterator[tuple[slice, ...]] | None:
        """Cuts a large sample into parts that read alone, or returns None to read it whole."""
        if math.prod(shape) <= _PART_NUMBERS:
            return None
        if not self._tile and self._traits.spatial in ("image", "mask"):
            return None
        tile = list(self._tile or [1])
        if self._traits.spatial == "mask":
            tile = [1] * (len(shape) - len(tile)) + tile
        sides = list(shape)
        for axis, side in enumerate(tile[: len(shape) - bool(self._places)]):
            others = math.prod(sides) // sides[axis]
            sides[axis] = min(
                max(min(_PART_NUMBERS // others, _PART_LENGTH) // side, 1) * side, sides[axis]
            )
        return product(
            *[
                [slice(at, at + side) for at in range(0, size, side)]
                for size, side in zip(shape, sides, strict=True)
            ]
        )

    def description(self, total: _Totals) -> Description:
        count, dtype, figures = self._table.length - total.nulls, None, None
        if self._has_numbers:
            dtype, figures = self._traits.dtype, no_figures(self._places or 1)
        if tallies := {key: one for key, one in total.tallies.items() if type(key) is tuple}:
            dtype, figures = next(iter(tallies))[0], self._joined(tallies).figures()
        has_places = self._has_channels or bool(self._places)
        found = Description(self._name, count, total.nulls, dtype, figures, has_places)
        if self._classes:
            counts = np.zeros(len(self._classes.names), np.int64) + total.classes
            found.classes = dict(zip(self._classes.names, counts.tolist(), strict=True))
        elif self.counts_texts and total.texts is not None:
            found.classes = dict(total.texts.most_common())
        for size in filter(total.tallies.__contains__, _SIZES):
            own = total.tallies[size].figures()
            found.sizes[size] = Description(size, int(own.counts[0]), 0, "int64", own)
        return found

    def _joined(self, tallies: dict[Any, Tally]) -> Tally:
        """Grey counts in each colour, and mono in each channel. Alpha needs to be in all."""
        dtypes, widths = (sorted(set(one)) for one in zip(*tallies, strict=True))
        if len(dtypes) > 1:
            raise UsageError(
                f"column {self._name!r} has pictures of {' and '.join(dtypes)}, whose units "
                "differ; describe a view of each"
            )
        if len(widths) > 1:
            places = {1: [0] * widths[-1], widths[-1]: list(range(widths[-1]))}
            if self._channels_axis > 1:
                places = _AS_RGB if widths[-1] > 2 else {1: [0], 2: [0]}
            if not places.keys() >= {*widths}:
                raise UsageError(
                    f"column {self._name!r} has values with {' and '.join(map(str, widths))} "
                    "channels; describe a view of each"
                )
            for (_, width), tally in tallies.items():
                tally.keep_places(places[width])
        first, *others = tallies.values()
        for other in others:
            first.merge(other)
        return first
