"""Reads as little of a row as showing it needs."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from chunkwell.errors import CorruptionError, StorageError, UsageError
from chunkwell.read.batch import batch_to_rows, read_plan
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.column_view import ColumnView
from chunkwell.read.fetch import Download
from chunkwell.read.parts import of_parts
from chunkwell.read.plan import NONE_OPENED, plan_rows
from chunkwell.read.values import as_samples
from chunkwell.read.views import View
from chunkwell.schema import Column, traits_of
from chunkwell.util.arguments import size_text
from chunkwell.util.pool import Pool
from chunkwell.util.threads import check_cancelled
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import Part

_Result = TypeVar("_Result")
_MOST_BYTES = 1 << 30
"""The most that is decoded to show one value."""
_WHOLE_BYTES, _AHEAD_BYTES, _REMOTE_THREADS = 4 << 20, 32 << 20, 8
UNREADABLE = CorruptionError, StorageError
"""The errors of a file that is damaged or cannot be had. They concern only the values in it."""


class TooLarge(UsageError):
    """Showing a value would take too much memory."""


class Row:
    """One row of a view. Each column is planned once, and a small value read once."""

    def __init__(self, view: View, number: int, opened: Opened = NONE_OPENED) -> None:
        self.table, self.schema, self.number = view.table, view.schema, number
        self._opened, self._plans, self._values = opened, dict[str, ColumnPlan](), dict[str, Any]()
        self._stored: dict[str, bytes] = {}
        self.failures: dict[str, Exception] = {}
        """The error of each column that something was shown without."""

    @contextmanager
    def doing_without(self, name: str) -> Iterator[None]:
        """Ends the block if column `name` cannot be read, and keeps its error in `failures`."""
        try:
            yield
        except UNREADABLE as error:
            check_cancelled()
            self.failures[name] = error

    def plan(self, name: str) -> ColumnPlan:
        check_cancelled()
        if name not in self._plans:
            plan = plan_rows(self.table, np.array([self.number]), [name], self._opened)[name]
            if plan.excerpts is not None and not traits_of(self.schema[name]).codec.is_indexed:
                # A window's shape is not in the footer, so `as_samples` has to read the window.
                _check_fits(name, plan.decoded_sizes().item(0))
            self._plans[name] = as_samples(plan)
        return self._plans[name]

    def column(self, name: str) -> ColumnView:
        return ColumnView(self.table, name)

    def shape(self, name: str) -> Shape | None:
        return self.plan(name).shapes()[0]

    def readable_shape(self, name: str) -> Shape | None:
        """Returns the shape of a column that is not the one shown, or None if it is unreadable."""
        if name not in self.failures:
            with self.doing_without(name):
                return self.shape(name)
        return None

    def readable_values(self, names: Sequence[str]) -> dict[str, Any]:
        """Returns the values of columns that are not the one shown. Unreadable ones are None."""
        values = dict.fromkeys(names)
        for name in names:
            if name not in self.failures:
                with self.doing_without(name):
                    values[name] = self.value(name)
        return values

    def size(self, name: str) -> int:
        """Returns roughly how many bytes the value takes in memory."""
        traits = traits_of(self.schema[name])
        if traits.tile_kind:
            return math.prod(self.shape(name) or ()) * traits.codec.bytes_per_element
        return int(self.plan(name).decoded_sizes()[0])

    def value(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        _check_fits(name, size := self.size(name))
        (found,) = batch_to_rows(self.table, read_plan({name: self.plan(name)}), 1)
        if size <= _WHOLE_BYTES:
            self._values |= found
        return found[name]

    def stored(self, name: str) -> bytes:
        """Returns the sample's undecoded bytes. Only the last column asked for is cached."""
        if name not in self._stored:
            _check_fits(name, (plan := self.plan(name)).sizes().item(0))
            self._stored = {name: read_plan({name: plan}, {name: "bytes"})[name][0]}
        return self._stored[name]

    def part(self, name: str, part: Part) -> Array:
        plan = of_parts(self.plan(name), [part])
        _check_fits(name, plan.decoded_sizes().item(0))
        found: Array = read_plan({name: plan})[name][0]
        return found

    def sliced(self, name: str, index: Sequence[slice]) -> Array:
        """Reads part of a tensor. `index` has a slice with a start and a stop for each axis."""
        size, shape = self.size(name), self.shape(name) or ()
        if size <= _WHOLE_BYTES:
            found = self.value(name)[(*index,)]
        else:
            traits = traits_of(self.schema[name])
            axes = len(shape) if traits.tile_kind else 1  # Axes that can be read in part.
            shares = [(one.stop - one.start) / side for one, side in zip(index, shape, strict=True)]
            _check_fits(name, size * math.prod(shares[:axes]))
            found = self.column(name)[(self.number, *index)]
        return np.asarray(found)


def _check_fits(name: str, size: float) -> None:
    if size > _MOST_BYTES:
        raise TooLarge(
            f"showing column {name!r} would take {size_text(size)}, over the limit of 1 GiB"
        )


def failure_text(error: Exception) -> str:
    """Returns the message of one of Chunkwell's errors, in the order that suits a small space."""
    if isinstance(error, CorruptionError) and error.damage and error.damage[0].rows:
        file, column, rows, reason = error.damage[0]
        place = f"row {rows[0]}" if len(rows) == 1 else f"rows {rows[0]} to {rows[-1]}"
        return f"column {column!r} is damaged: {reason} ({place}, {file})"
    return str(error)


def map_rows(
    show: Callable[[Row], _Result], view: View, numbers: Sequence[int], wanted: Sequence[str]
) -> Iterator[_Result]:
    """Yields the result of `show` for each row, in order.

    For a remote store, the small samples of the `wanted` columns are first downloaded in one round
    of requests, and the rows are then shown on several threads.
    """
    if not view.table.remote or not numbers:
        yield from (show(Row(view, number)) for number in numbers)
        return
    opened = prefetch(view, numbers, wanted)
    with Pool[_Result]("show", _REMOTE_THREADS, len(numbers)) as pool:
        early = [done for n in numbers for done in pool.submit(show, Row(view, n, opened))]
        yield from early
        for _ in numbers[len(early) :]:
            pool.wait_unless_cancelled()
            yield next(pool.drain())


def prefetch(view: View, numbers: Sequence[int], wanted: Sequence[str]) -> Opened:
    """Downloads these rows of as many `wanted` columns as fit a budget, smallest first.

    A file that cannot be read is ignored here, and reported later for only the rows in it.
    """
    with suppress(*UNREADABLE):
        plans = [
            plan
            for name, plan in plan_rows(view.table, np.array(numbers, np.int64), wanted).items()
            if plan.excerpts is None and _is_read_whole(view.table.schema[name], plan)
        ]
        sizes = np.array([plan.sizes()[:, 0].sum() for plan in plans])
        order = sizes.argsort()
        fitting = order[sizes[order].cumsum() <= _AHEAD_BYTES]
        return Download(plans[place] for place in fitting).run().opened()
    check_cancelled()
    return NONE_OPENED


def _is_read_whole(kind: Column, plan: ColumnPlan) -> bool:
    traits = traits_of(kind)
    is_in_parts = traits.codec.is_indexed or traits.spatial == "video"
    return not is_in_parts and plan.sizes()[:, 0].max() <= _WHOLE_BYTES
