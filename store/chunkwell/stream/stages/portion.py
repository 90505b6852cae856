"""What the stages hand on to each other."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chunkwell.read.column_plan import Opened, Plan
from chunkwell.stream.memory import BatchMemory
from chunkwell.stream.sharding import Step
from chunkwell.util.failures import error_for_row
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.recycling import NewArray

if TYPE_CHECKING:
    from chunkwell.stream.crop_frames import Placement

TOP = ""
"""The view of the columns at the top of a batch. A single crop's columns are there too."""
Reserve = Callable[[int, int], None]
"""Called before rows are decoded, and may block until the memory budget has room for them. Its
arguments are their decoded size in bytes, and how much of that is in JSON columns."""


class Skipped(NamedTuple):
    """A row that a stream left out under `on_error="skip"`, as listed in `stats.skipped_rows`.

    Attributes:
        row: the row's number in the dataset or view that is being streamed.
        reason: the message of the error that reading, cropping or transforming the row raised.
    """

    row: int
    reason: str


class Draws(NamedTuple):
    """The random choices for some rows."""

    crops: Mapping[str, "Placement"]
    """By view."""
    clips: Mapping[str, Mapping[int, tuple[range, Shape]]]
    """By column, and by place among the rows: a clip's indices, and its sample's shape. For a
    resampled sound, the indices count at the new rate, and from the start of its file."""


class Waits(NamedTuple):
    """The places where a thread may have to wait for the loop."""

    reserve: Reserve | None = None
    before_user_code: Callable[[], None] | None = None


@dataclass(eq=False, slots=True)
class Portion:
    """Consecutive rows of a batch: all of it, or one thread's share."""

    step: Step
    seed: int
    memory: BatchMemory
    waits: Waits
    skips_errors: bool
    opened: Opened = field(init=False)
    plan: Plan = field(init=False)
    draws: Draws = field(init=False)
    views: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The columns of each view. A column is a list, or an array whose first axis is the rows."""
    rows: list[Any] | None = None
    """Replaces `views` once a function of whole rows has run."""
    skipped: dict[int, Skipped] = field(default_factory=dict)
    """By place. Until `drop_skipped`, those rows keep their places in the columns."""
    depths: dict[tuple[str, str], set[Any]] = field(default_factory=dict)
    """The dtypes that were read by view and column, where pictures may differ in depth."""
    untouched: list[Any] = field(default_factory=list)
    """The values of JSON and nullable columns as they were read. Collation recognises them by
    identity in what a transform returns, and does not stack them."""

    def new_array(self, view: str, name: str, is_last: bool, place: int = 0) -> NewArray:
        """Returns a column's allocator: the batch's own if no later stage changes the rows."""
        if not is_last:
            return self.memory.array
        return partial(self.memory.rows, path_of(view, name), self.step.position + place)

    def random_keys(self, salt: int, place: int) -> list[int]:
        """Returns the two keys that `RowChange.apply` takes for a row."""
        step, own = self.step, self.step.position + place
        anchor = own if step.anchors is None else step.anchors.item(place)
        return [derive_key(salt, self.seed, step.epoch, at) for at in (anchor, own)]

    def fail(self, place: int, error: Exception) -> None:
        """Raises a transform's error with its row's number, or marks that row as skipped."""
        failure = error_for_row(error, row := int(self.step.rows[place]))
        if not self.skips_errors:
            raise failure from error
        self.skipped[place] = Skipped(row, str(failure))

    def drop_skipped(self) -> None:
        is_kept = [place not in self.skipped for place in range(len(self.step.rows))]
        for columns in self.views.values():
            for name, values in columns.items():
                is_array = isinstance(values, np.ndarray)
                columns[name] = values[is_kept] if is_array else list(compress(values, is_kept))

    def as_rows(self, python_scalars: Collection[str]) -> list[dict[str, Any]]:
        """Returns a dict for each row, which holds one for each named view."""
        nested = {
            view: self._rows_of(self.views[view], python_scalars) for view in self.views if view
        }
        return self._rows_of(self.views[TOP] | nested, python_scalars)

    def _rows_of(self, columns: Mapping[str, Any], python_scalars: Collection[str]) -> list[Any]:
        """A number is a 0-d array, as in `ds[row]`, unless its column is among `python_scalars`."""
        rows: list[dict[str, Any]] = [{} for _ in range(len(self.step.rows))]
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                values = values.tolist() if name in python_scalars else _split(values)
            for row, value in zip(rows, values, strict=True):
                row[name] = value
        return rows


def _split(column: Array) -> list[Array]:
    places = zip(range(len(column)), repeat(...))
    return list(column if column.ndim > 1 else map(column.__getitem__, places))


Stage = Callable[[Portion], None]


def path_of(view: str, name: str) -> str:
    return f"{view}/{name}" if view else name
