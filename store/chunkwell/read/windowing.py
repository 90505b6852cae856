"""Finds the windows that `Dataset.windows` asks for."""

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.column_plan import ONE_CUT_BYTES, ColumnPlan
from chunkwell.read.derivation import derived
from chunkwell.read.derived import selected
from chunkwell.read.plan import plan_rows
from chunkwell.read.scan import batches, runs_within
from chunkwell.read.tables import Table
from chunkwell.read.values import fetch_values
from chunkwell.read.views import View, check_names_are_free, view_with
from chunkwell.read.windows import PLACE_COLUMNS, Spans, Windowed
from chunkwell.schema import known_columns, traits_of
from chunkwell.util.arguments import MAX_TIME, Duration, microseconds
from chunkwell_encoders.base import Array
from chunkwell_encoders.limits import MAX_ROWS

_ROWS_AT_ONCE, _DECODED_BYTES = 1 << 14, 16 << 20
_log = logging.getLogger("chunkwell")


class _Intervals(NamedTuple):
    """Half-open time intervals in the rows `sources`. Each array has one entry per interval."""

    sources: Array
    starts: Array
    ends: Array
    fields: Mapping[str, Array]


def windows_of(
    view: View,
    column: str,
    length: Duration | None,
    stride: Duration | None,
    segments: str | None,
    ending_at: str | None,
    partial: bool,
) -> View:
    table = view.table
    if not traits_of(view.schema[known_columns([column], view.schema)[0]]).codec.is_timed:
        _time_field(view, column, "windows()")
    if length is None and (segments is None or stride is not None):
        raise UsageError('windows() needs a length=, as in "50ms", or segments= alone')
    if ending_at is not None and (segments is not None or stride is not None):
        raise UsageError("ending_at= places the windows itself, so takes no segments= or stride=")
    span = None if length is None else microseconds("length", length)
    step = (span or 0) if stride is None else microseconds("stride", stride)
    if segments is not None:
        intervals = _segments(view, segments)
    elif ending_at is not None:
        intervals = _ending_at(view, ending_at, span or 0)
    else:
        intervals = _recordings(table, column)
    _check_names(view, intervals.fields)
    spans = _fill_with_windows(intervals, span, step, partial)
    _check_time_fields(view, spans)
    if len(left_out := np.setdiff1d(np.arange(table.length), spans.sources)):
        counts = len(left_out), table.length
        _log.warning("%d of %d rows give no window, such as row %d", *counts, left_out[0])
    if (
        segments is not None
        and not partial
        and (short := len(intervals.sources) - len(spans.sources))
    ):
        _log.warning("%d of %d segments hold no whole window", short, len(intervals.sources))
    names = dict.fromkeys([*view.names, *PLACE_COLUMNS, *spans.fields])
    again = functools.partial(
        _windows_again, view.names, (column, length, stride, segments, ending_at, partial)
    )
    return View(derived(Windowed(table, *spans), again, [table], is_rule=True), tuple(names))


def _windows_again(names: Sequence[str], arguments: tuple[Any, ...], table: Table) -> Table:
    return windows_of(view_with(table, names), *arguments).table


def _time_field(view: View, name: str, asker: str) -> str:
    """Returns the name of a column's time field, or raises `UsageError` naming `asker`."""
    kind = view.schema[known_columns([name], view.schema)[0]]
    if (field := traits_of(kind).time_field) is None:
        raise UsageError(
            f"{asker} needs a timed column, such as events or Records with a time=, but "
            f"column {name!r} has no time: it is {kind!r}"
        )
    return field


def _fill_with_windows(
    intervals: _Intervals, length: int | None, stride: int, partial: bool
) -> Spans:
    """Fits as many whole windows as possible in each interval, or one if `length` is None.

    With `partial`, one shorter window follows where those do not reach the interval's end.
    """
    sources, starts, ends, fields = intervals
    lengths = ends - starts if length is None else np.full(len(starts), length)
    counts = (ends - starts - lengths) // max(stride, 1) + 1
    if (total := counts.clip(0).sum(dtype=float)) >= MAX_ROWS:
        raise UsageError(f"that makes {total:.3g} windows, more than the limit of {MAX_ROWS:.3g}")
    owners = np.arange(len(starts))
    if partial:
        rests = starts + counts.clip(0) * stride
        is_left = (rests < ends) & ((counts < 1) | (rests - stride + lengths < ends))
        pairs = (owners, owners), (starts, rests), (lengths, ends - rests), (counts, is_left)
        owners, starts, lengths, counts = (np.stack(pair, 1).ravel() for pair in pairs)
    kept = counts > 0
    fields = {name: values[owners[kept]] for name, values in fields.items()}
    return Spans(sources[owners[kept]], starts[kept], lengths[kept], counts[kept], stride, fields)


def _check_names(view: View, fields: Mapping[str, Array]) -> None:
    if not view.table.has_windows:
        # The `source_row` of steps is replaced, as that of windows is.
        check_names_are_free(view.names, "windows()", PLACE_COLUMNS[view.table.has_layers :])
    check_names_are_free([*view.names, *PLACE_COLUMNS], "windows()", fields)


def _check_time_fields(view: View, spans: Spans) -> None:
    """Raises if window-relative times would overflow a Records column's time field.

    It also refuses a float field `t`, which would be left out of step.
    """
    # Times are counted from the window's start, so they can overflow only if that is negative.
    latest = int(spans.lengths[spans.starts < 0].max(initial=1)) - 1
    for name, kind in view.schema.items():
        dtype, field = traits_of(kind).fields, traits_of(kind).time_field
        if dtype is None:
            continue
        if field is None and "t" in (dtype.names or ()) and dtype["t"].kind == "f":
            raise UsageError(
                f"column {name!r} cannot be cut with the others, since its t is a float of unknown "
                "unit; store it as integer microseconds, or leave it out with select(columns=...)"
            )
        if field is not None and latest > np.iinfo(dtype[field]).max:
            raise UsageError(
                f"column {name!r} has {dtype[field]} times, which cannot count up to {latest:,}"
            )


def _checked_times(times: Array, name: str, row: int) -> Array:
    if len(times) and max(int(times.max()), -int(times.min())) > MAX_TIME:
        raise UsageError(f"column {name!r}, row {row} has a time past the limit of {MAX_TIME:,}")
    return times.astype(np.int64)


def _records(view: View, name: str) -> Iterator[tuple[int, Array]]:
    for rows, batch in batches(View(view.table, [name])):
        pairs = zip(rows, batch[name], strict=True)
        yield from ((row, records) for row, records in pairs if records is not None)


def _concatenated(parts: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _segments(view: View, name: str) -> _Intervals:
    kind = view.schema[known_columns([name], view.schema)[0]]
    dtype, edges = traits_of(kind).fields, traits_of(kind).segment_fields
    if dtype is None or not edges:
        raise UsageError(
            "segments= takes a Records column with the integer fields start and end, in "
            f"microseconds; {name!r} is {kind!r}"
        )
    if texts := [n for n in dtype.names or () if dtype[n].shape and dtype[n].base.kind in "US"]:
        raise UsageError(
            f"a segment's fields become columns, and none holds {texts[0]!r}, an array of texts"
        )
    if view.table.has_windows:
        raise UsageError(
            "these rows are windows already, whose times are not those of the segments; "
            "take windows by segments= first"
        )
    sources, found = [], [np.zeros(0, dtype)]
    for row, records in _records(view, name):
        starts, ends = (_checked_times(records[edge], name, row) for edge in edges)
        for number in np.flatnonzero(ends < starts)[:1]:
            raise UsageError(
                f"column {name!r}, row {row}: segment {number} ends at {ends[number]}, before it "
                f"starts at {starts[number]}"
            )
        sources.append(np.full(len(records), row))
        found.append(records)
    every = np.concatenate(found)
    fields = {field: every[field] for field in dtype.names or ()}
    starts, ends = (fields.pop(edge).astype(np.int64) for edge in edges)
    return _Intervals(_concatenated(sources), starts, ends, fields)


def _ending_at(view: View, name: str, length: int) -> _Intervals:
    """Returns an interval of `length` that ends just after each distinct time in a column."""
    field, sources, ends = _time_field(view, name, "ending_at="), [], []
    for row, records in _records(view, name):
        ends.append(_checked_times(np.unique(records[field]), name, row) + 1)
        sources.append(np.full(len(ends[-1]), row))
    return _Intervals(_concatenated(sources), _concatenated(ends) - length, _concatenated(ends), {})


def time_span(table: Table, row: int, name: str) -> range:
    """Returns one row's interval in microseconds, as `_recordings` defines it."""
    _, starts, ends, _ = _recordings(selected(table, np.array([row])), name)
    return range(starts.item(0), ends.item(0))


def _recordings(table: Table, name: str) -> _Intervals:
    """Returns each row's interval, from its earliest time through its latest.

    For a row that is already a window, the interval runs from 0 to the window's length.
    """
    bounds = np.tile(np.array([0, -1]), (table.length, 1))
    for first in range(0, table.length, _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, table.length))
        is_whole = np.ones(len(rows), bool)
        for route in table.route(rows):
            if route.windows:
                places = slice(None) if route.places is None else route.places
                starts, ends = route.windows[-1][0].times(route.windows[-1][1])
                bounds[rows[places], 1], is_whole[places] = ends - starts - 1, False
        if len(rows := rows[is_whole]):
            plan = plan_rows(table, rows, [name])[name]
            bounds[rows] = _bounds_of(plan, traits_of(table.schema[name]).time_field or "")
    for row in np.flatnonzero((bounds[:, 0] < -MAX_TIME) | (bounds[:, 1] > MAX_TIME))[:1]:
        _checked_times(bounds[row], name, row)
    return _Intervals(np.arange(table.length), bounds[:, 0], bounds[:, 1] + 1, {})


def _bounds_of(plan: ColumnPlan, field: str) -> Array:
    """Returns each sample's earliest and latest time from the footers, or (0, -1) if empty."""
    bounds, unlisted = [], []
    for place, shape in enumerate(plan.shapes()):
        cuts = plan.packed_cuts(place)
        numbers, count = memoryview(cuts).cast("q"), len(cuts) // ONE_CUT_BYTES
        lows, highs = numbers[2 * count : 3 * count], numbers[3 * count :]
        bounds.append((min(lows, default=0), max(highs, default=-1)))
        if not cuts and shape and shape[0]:
            unlisted.append(place)
    # Release 0.1 stored no cut for a recording of one piece, so decode those for their times.
    short = plan.take(np.array(unlisted, np.int64))
    for start, stop in runs_within(short.decoded_sizes(), _DECODED_BYTES, _ROWS_AT_ONCE):
        for place, events in zip(
            unlisted[start:stop], fetch_values(short.cut(start, stop)), strict=True
        ):
            bounds[place] = events[field].min(), events[field].max()
    return np.array(bounds, np.int64)
