"""Random changes to events, which move a row's boxes too."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.schema import Column, checked_sensor, traits_of
from chunkwell.spikes.grid import fields_of
from chunkwell.stream.transform import Augmentation
from chunkwell.util.arguments import MAX_TIME, Duration, microseconds, whole_number
from chunkwell.util.geometry import crop_box_records
from chunkwell.util.permutation import derive_key, scramble
from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.casting import cast
from chunkwell_encoders.format.parts import Window
from chunkwell_encoders.format.pieces import HAS_P, HAS_Y, dtype_of
from chunkwell_encoders.recycling import recycled_array

_QUANTILE_BITS, _MOST_SCALE = 14, 1e6
_DRAWS = np.arange(6)


class _Change(NamedTuple):
    """What is drawn once for a row."""

    flip_x: bool
    flip_y: bool
    swap: bool
    shift_x: int
    shift_y: int
    scale: float


@dataclass(frozen=True)
class Augment(Augmentation):
    """Shifts, flips, rescales, jitters and thins events at random.

    As a stream's `transform`, or a step of one, it changes all of a row's event columns alike, with
    its timed records and its records of boxes. It is drawn from the stream's seed, the epoch and
    the row's position. Called on events, it draws from `rng`, and returns new ones in their order.

    Args:
        sensor_size: the sensor's width, height and number of polarities. After a crop, the crop's.
        flip_x: the chance of a flip from left to right.
        flip_y: the chance of a flip from top to bottom.
        shift: the most pixels to move either way, or that for x and for y. Events that leave the
            sensor are dropped, and boxes are clipped to it.
        time_scale: what times are multiplied by, or the least and greatest such factor.
        time_jitter: the standard deviation of the noise on each event's time: microseconds, or text
            such as "1ms". An event that it takes below time 0 is dropped.
        swap_polarity: the chance that on and off change places.
        drop: each event's chance of being dropped.

    Raises:
        UsageError: an argument is invalid, or when called, an event is outside the sensor.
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

    def __post_init__(self) -> None:
        own = vars(self)
        own["sensor_size"] = sensor = checked_sensor(self.sensor_size)
        for name in "flip_x", "flip_y", "swap_polarity", "drop":
            own[name] = _within(name, own[name], 0, 1, "a chance from 0 to 1")
        shifts = [whole_number("shift", one) for one in _two("shift", self.shift)]
        # One number must not empty a sensor that is a single line, such as a cochlea's channels.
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
        key = int((rng or np.random.default_rng()).integers(2**63))
        return self._events(events, self._draw(key), derive_key(key))

    def _draw(self, key: int) -> _Change:
        own = vars(self)
        draws = [(bits >> 11) * 2.0**-53 for bits in scramble(key, _DRAWS).tolist()]
        (most_x, most_y), (least, most) = own["shift"], own["time_scale"]
        return _Change(
            draws[0] < self.flip_x,
            draws[1] < self.flip_y,
            draws[2] < self.swap_polarity,
            int(draws[3] * (2 * most_x + 1)) - most_x,
            int(draws[4] * (2 * most_y + 1)) - most_y,
            least + draws[5] * (most - least),
        )

    def _events(self, events: Any, change: _Change, key: int) -> Array:
        sensor, jitter = checked_sensor(self.sensor_size), vars(self)["time_jitter"]
        given = fields_of(events, None, "augment")
        contiguous = {name: np.ascontiguousarray(values) for name, values in given.items()}
        fields = contiguous | fields_of(contiguous, sensor, "augment")
        is_kept = np.ones(len(fields["t"]), bool)
        moves = (change.shift_x, change.flip_x), (change.shift_y, change.flip_y)
        for name, side, (shift, flips) in zip("xy", sensor, moves, strict=False):
            if name in fields and (shift or flips):
                values = fields[name]
                if shift:
                    is_kept &= values >= -shift if shift < 0 else values < side - shift
                fields[name] = side - 1 - shift - values if flips else values + shift
        if change.swap and "p" in fields:
            fields["p"] = 1 - fields["p"]
        fields["t"] = times = _scaled(fields["t"], change.scale)
        if jitter or self.drop:
            halves = scramble(key, np.arange(len(times))).view(np.uint32)
            is_kept &= halves[0::2] >= round(self.drop * 2**32) if self.drop < 1 else False
            if jitter:
                fields["t"] = times + _normal_quantiles(jitter).take(
                    halves[1::2] >> 32 - _QUANTILE_BITS
                )
                is_kept &= (fields["t"] >= 0) | (times < 0)
        kept = np.flatnonzero(is_kept)
        layout = HAS_Y * ("y" in fields) | HAS_P * ("p" in fields)
        result = recycled_array(kept.shape, dtype_of(layout))
        for name, values in fields.items():
            result[name] = values if len(kept) == len(values) else values.take(kept)
        return result

    def _records(self, records: Array, kind: Column, change: _Change) -> Array:
        traits, size = traits_of(kind), (self.sensor_size[1], self.sensor_size[0])
        if traits.spatial == "box records" and self._moves:
            window = Window((-change.shift_y, -change.shift_x), size, size, change.flip_x)
            records = crop_box_records(records, window, change.flip_y)
        if (time := traits.time_field) is not None and change.scale != 1:
            records[time] = cast(_scaled(records[time], change.scale), records.dtype[time])
        return records

    @property
    def _moves(self) -> bool:
        return bool(self.flip_x or self.flip_y or any(vars(self)["shift"]))

    def _for_rows(self, schema: Mapping[str, Column]) -> Callable[[dict[str, Any], int, int], None]:
        if not any(traits_of(kind).sensor_size for kind in schema.values()):
            raise UsageError(f"Augment needs an Events column; found {list(schema)!r:.300}")
        for name, kind in schema.items() if self._moves else ():
            if traits_of(kind).spatial in ("image", "video", "mask", "boxes", "keypoints"):
                warnings.warn(
                    f"Augment moves events and records of boxes, and leaves column {name!r} as it "
                    "is; a crop= moves them all alike",
                    stacklevel=2,
                )
        return partial(self._change_row, dict(schema))

    def _change_row(
        self, schema: Mapping[str, Column], row: dict[str, Any], shared_key: int, own_key: int
    ) -> None:
        change = self._draw(shared_key)
        for name, kind in schema.items():
            if (value := row.get(name)) is not None and traits_of(kind).sensor_size:
                row[name] = self._events(value, change, derive_key(own_key, name))
            elif value is not None and traits_of(kind).fields is not None:
                row[name] = self._records(value, kind, change)


def _scaled(times: Array, scale: float) -> Array:
    """Rounded towards 0, as in tonic."""
    if scale == 1:
        return times.astype(np.int64, copy=False)
    scaled = times * scale
    if len(times) and max(scaled.max(), -scaled.min()) > MAX_TIME:
        raise UsageError(f"time_scale takes a time past the limit of {MAX_TIME:,}")
    return scaled.astype(np.int64)


@lru_cache(8)
def _normal_quantiles(deviation: int) -> Array:
    """Looking noise up in these takes a fraction of the time of drawing it."""
    normal, count = NormalDist(0, deviation), 1 << _QUANTILE_BITS
    return np.array([round(normal.inv_cdf((n + 0.5) / count)) for n in range(count)], np.int64)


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
