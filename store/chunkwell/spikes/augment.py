"""Random changes to events, which move a row's boxes too."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from itertools import repeat
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.schema.column import Traits
from chunkwell.schema.events import checked_sensor
from chunkwell.spikes.grid import fields_of
from chunkwell.stream.collation import Names, name_set
from chunkwell.stream.crop_survey import (
    Shapes,
    first_shapes,
    has_frames,
    may_be_boxes,
    refuse_parallel,
)
from chunkwell.stream.transform import Augmentation, RowChange
from chunkwell.util.arguments import MAX_TIME, Duration, microseconds, whole_number
from chunkwell.util.geometry import crop_box_records
from chunkwell.util.permutation import derive_key
from chunkwell_encoders import kernels
from chunkwell_encoders.base import Array, Shape, checksum
from chunkwell_encoders.codecs.casting import cast
from chunkwell_encoders.format.parts import CropWindow
from chunkwell_encoders.format.pieces import HAS_P, HAS_Y, dtype_of
from chunkwell_encoders.recycling import recycled_array

_QUANTILE_BITS, _MOST_SCALE = 14, 1e6
_DRAWS = b"flip x", b"flip y", b"swap", b"shift x", b"shift y", b"scale"
_OUTSIDE_SENSOR = -1
_TOO_LATE = f"time_scale takes a time past the limit of {MAX_TIME:,}"


class _Change(NamedTuple):
    """The random choices that all of a row's events share."""

    shifts: tuple[int, int]
    flips: tuple[bool, bool, bool]
    """Whether to flip x, y and polarity."""
    scale: float


@dataclass(frozen=True)
class Augment(Augmentation):
    """A transform that shifts, flips, rescales, jitters and thins events at random.

    As a stream's `transform`, or one step of it, it changes all of a row's event columns alike,
    along with its timed records and its records of boxes. It then draws from the stream's seed, the
    epoch and the row's position. Every change is off by default.

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2). After
            a crop, give the crop's size.
        flip_x: the chance of a flip from left to right.
        flip_y: the chance of a flip from top to bottom.
        shift: the most pixels to move in either direction: one number, or one for x and one for y.
            Events that leave the sensor are dropped, and boxes are clipped to it.
        time_scale: a factor that times are multiplied by, or the least and the greatest such
            factor.
        time_jitter: the standard deviation of normal noise on each event's time: microseconds, or
            text such as "1ms". Events are not sorted again, and one that falls below time 0 is
            dropped.
        swap_polarity: the chance that on and off change places.
        drop: each event's chance of being dropped.
        columns: the columns to change in a stream. By default all events and records, and a stream
            is then refused if its pictures, masks, boxes or sound would be left out of step.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> from chunkwell.spikes import Augment
        >>> Augment((4, 4, 2), flip_x=1)({"t": [0, 9], "x": [0, 1]})["x"].tolist()
        [3, 2]
    """

    sensor_size: Sequence[int]
    _: KW_ONLY
    flip_x: float = 0.0
    flip_y: float = 0.0
    shift: int | Sequence[int] = 0
    time_scale: float | Sequence[float] = 1.0
    time_jitter: Duration = 0
    swap_polarity: float = 0.0
    drop: float = 0.0
    columns: Names | None = None

    def __post_init__(self) -> None:
        own = vars(self)
        own["columns"] = None if self.columns is None else tuple(sorted(name_set(self.columns)))
        own["sensor_size"] = sensor = checked_sensor(self.sensor_size)
        for name in "flip_x", "flip_y", "swap_polarity", "drop":
            own[name] = _within(name, own[name], 0, 1, "a chance from 0 to 1")
        shifts = [whole_number("shift", one) for one in _two("shift", self.shift)]
        # A sensor of one line, such as a cochlea's channels, is never shifted in y.
        own["shift"] = shifts[0], shifts[1] * (sensor[1] > 1)
        own["time_scale"] = least, most = tuple(
            _within("time_scale", one, 1 / _MOST_SCALE, _MOST_SCALE, "a positive factor")
            for one in _two("time_scale", self.time_scale)
        )
        own["time_jitter"] = microseconds("time_jitter", self.time_jitter, 0)
        if least > most or own["shift"][0] >= sensor[0] or own["shift"][1] >= sensor[1]:
            raise UsageError(
                "time_scale is (least, greatest), and a shift is less than the sensor's side; "
                f"found {self.time_scale} and {self.shift}"
            )
        if self.swap_polarity and sensor[2] != 2:
            raise UsageError(f"swap_polarity needs two polarities, but the sensor has {sensor[2]}")

    def __call__(self, events: Any, rng: np.random.Generator | None = None) -> Array:
        """Augments one recording.

        Args:
            events: a structured array, or a dict of arrays, with t, x and optionally y and p. They
                need not be sorted.
            rng: the generator to draw from. By default a fresh, unseeded one.

        Returns:
            A new structured array of the events that remain, in their old order.

        Raises:
            UsageError: an event is outside the sensor.
        """
        key = int((rng or np.random.default_rng()).integers(2**63))
        return self._events(events, self._draw(key), derive_key(key))

    def _draw(self, key: int) -> _Change:
        own = vars(self)
        draws = [(checksum(name, key) >> 11) * 2.0**-53 for name in _DRAWS]
        (most_x, most_y), (least, most) = own["shift"], own["time_scale"]
        return _Change(
            (int(draws[3] * (2 * most_x + 1)) - most_x, int(draws[4] * (2 * most_y + 1)) - most_y),
            (draws[0] < self.flip_x, draws[1] < self.flip_y, draws[2] < self.swap_polarity),
            least + draws[5] * (most - least),
        )

    def _events(self, events: Any, change: _Change, key: int) -> Array:
        own, fields = vars(self), fields_of(events, None, "augment")
        width, height, polarities = own["sensor_size"]
        # A sensor with a single polarity may give it as 0 or as 1.
        sensor, dropped = (width, height, max(polarities, 2)), round(self.drop * 2**32)
        noise = _normal_quantiles(own["time_jitter"]) if own["time_jitter"] else b""
        layout = HAS_Y * ("y" in fields) | HAS_P * ("p" in fields)
        result = recycled_array(fields["t"].shape, dtype_of(layout))

        def augment(t: Array, x: Array, y: Array | None = None, p: Array | None = None) -> int:
            return kernels.augment_events(t, x, y, p, sensor, *change, key, dropped, noise, result)

        if (kept := augment(**fields)) == _OUTSIDE_SENSOR:
            # `fields_of` raises, unless the cause was only -1/+1 polarity, which it recodes.
            return self._events(fields_of(fields, sensor, "augment"), change, key)
        if kept < 0:
            raise UsageError(_TOO_LATE)
        return result[:kept]

    def _records(self, records: Array, kind: Column, change: _Change) -> Array:
        traits, size = traits_of(kind), (self.sensor_size[1], self.sensor_size[0])
        if traits.spatial == "box records" and self._moves:
            (right, down), (flip_x, flip_y, _) = change.shifts, change.flips
            records = crop_box_records(
                records, CropWindow((-down, -right), size, size, flip_x), flip_y
            )
        times = filter(None, {traits.time_field, *traits.segment_fields})
        for time in times if change.scale != 1 else ():
            records[time] = cast(_scaled(records[time], change.scale), records.dtype[time])
        return records

    @property
    def _moves(self) -> bool:
        return bool(self.flip_x or self.flip_y or any(vars(self)["shift"]))

    @property
    def _scales(self) -> bool:
        return bool(vars(self)["time_scale"] != (1, 1))

    def _for_rows(
        self, table: Table, schema: Mapping[str, Column], changed: Collection[str]
    ) -> RowChange:
        if not any(traits_of(kind).sensor_size for kind in schema.values()):
            raise UsageError(f"Augment needs an Events column; found {list(schema)!r:.300}")
        if self.columns is None:
            self._refuse_out_of_step(schema, first_shapes(table, schema), changed)
        else:
            changed = [name for name in known_columns(self.columns, schema) if name in changed]
            for name in self.columns:
                if name not in changed or not _can_change(traits_of(schema[name])):
                    raise UsageError(
                        f"Augment's columns= names {name!r}, but it changes only Events and "
                        "Records, and in a dict of transforms only its own column"
                    )
        kinds = {name: schema[name] for name in changed if _can_change(traits_of(schema[name]))}
        return RowChange(list(kinds), partial(self._change_row, kinds))

    def _refuse_out_of_step(
        self, schema: Mapping[str, Column], shapes: Shapes, changed: Collection[str]
    ) -> None:
        thinned = []
        for name, kind in schema.items():
            traits = traits_of(kind)
            if self._scales and traits.segment_fields:
                raise UsageError(
                    f"time_scale would leave the segments in column {name!r} out of step, unless "
                    "they label windows by their place in the recording; give Augment its "
                    "columns=, with this one if its start and end are to be scaled"
                )
            follows = name in changed and _can_change(traits)
            if not follows and self._affects(kind, shapes.get(name, [])):
                how = "pass it as the transform or in a list, not in a dict"
                how = how if _can_change(traits) else "use a crop=, which moves pictures too"
                raise UsageError(
                    f"Augment would leave column {name!r} as it is, out of step with the events; "
                    f"{how}, or leave the column out of the stream. To have it stay as it is, "
                    "give Augment its columns="
                )
            loses_events = traits.sensor_size and (self.drop or self.time_jitter)
            if follows and traits.spatial and (loses_events or any(vars(self)["shift"])):
                thinned.append(name)
        refuse_parallel(schema, shapes, thinned, "Augment")

    def _affects(self, kind: Column, shapes: list[Shape | None]) -> bool:
        """Whether a column that is not events would have to change, to stay in step with them."""
        if (traits := traits_of(kind)).sensor_size:
            return False
        is_placed = traits.spatial not in (None, "array") or traits.export == "frames"
        frames = repeat((self.sensor_size[1], self.sensor_size[0]))
        is_placed |= may_be_boxes(kind, shapes) or has_frames(
            [getattr(kind, "shape", None)], frames
        )
        is_placed |= has_frames(shapes, frames)
        is_timed = traits.time_field is not None or traits.export == "file"
        return (self._moves and is_placed) or (self._scales and is_timed)

    def _change_row(
        self, schema: Mapping[str, Column], columns: dict[str, Any], at: int, shared: int, own: int
    ) -> None:
        change = self._draw(shared)
        for name, values in columns.items():
            if name not in schema or (value := values[at]) is None:
                continue
            if traits_of(schema[name]).sensor_size:
                values[at] = self._events(value, change, derive_key(own, name))
            else:
                values[at] = self._records(value, schema[name], change)


def _can_change(traits: Traits) -> bool:
    return bool(traits.sensor_size) or traits.fields is not None


def _scaled(times: Array, scale: float) -> Array:
    """Multiplies times by `scale`, and rounds towards 0 as tonic does."""
    scaled = times * scale
    if len(times) and max(scaled.max(), -scaled.min()) > MAX_TIME:
        raise UsageError(_TOO_LATE)
    return scaled.astype(np.int64)


@lru_cache(8)
def _normal_quantiles(deviation: int) -> bytes:
    """Returns a table of int64 noise values, since a lookup is much faster than a normal draw."""
    normal, count = NormalDist(0, deviation), 1 << _QUANTILE_BITS
    return (
        np.rint([normal.inv_cdf((n + 0.5) / count) for n in range(count)])
        .astype(np.int64)
        .tobytes()
    )


def _two(name: str, given: Any) -> Sequence[Any]:
    pair = given if isinstance(given, list | tuple) else (given, given)
    if len(pair) != 2:
        raise UsageError(f"{name} is one number or two, found {given!r}")
    return pair


def _within(name: str, given: Any, least: float, most: float, wanted: str) -> float:
    with suppress(TypeError, ValueError):
        if least <= given <= most:
            return float(given)
    raise UsageError(f"{name} is {wanted}, found {given!r}")
