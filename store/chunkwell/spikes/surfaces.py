"""Time surfaces: how lately each pixel fired."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.spikes.encoder import EventEncoder, check_room
from chunkwell.spikes.grid import fields_of
from chunkwell.util.arguments import Duration
from chunkwell_encoders.base import Array


@dataclass(frozen=True)
class TimeSurface(EventEncoder):
    """float32 (T, P, H, W): at the end of each bin, `exp(-age / tau)` of each cell's last event.

    A cell that has had no event since `start` is 0. With neither `bin_width` nor `steps`, there
    is one surface, at the end of the range.

    Args:
        tau: the time in which a value falls to 1/e: microseconds, or text such as "20ms".
        sensor_size, bin_width, steps, start, end, downsample, merge_polarities: as for `Frames`.

    Raises:
        UsageError: an argument is invalid, or when called, an event is outside the sensor.
    """

    sensor_size: Sequence[int]
    tau: Duration
    _: KW_ONLY
    bin_width: Duration | None = None
    steps: int | None = None
    start: Duration | None = None
    end: Duration | None = None
    downsample: float | Sequence[float] = 1
    merge_polarities: bool = False

    def __post_init__(self) -> None:
        if self.tau is None:
            raise UsageError('TimeSurface needs a tau, such as "20ms"')
        self._settle("tau", "bin_width", "steps", "start", "end")

    def __call__(self, events: Any) -> Array:
        grid, own = self._grid, vars(self)
        fields, tau, width = fields_of(events, grid.sensor), own["tau"], own["bin_width"]
        times = fields["t"].astype(np.int64)
        start, end, last = self._range(times, width, self.steps)
        steps = self.steps or (-(-(end - start) // width) if width else 1)
        check_room(shape := (steps, *grid.shape), np.float32, start, end)
        span = width * steps if width else end - start
        ends = np.array([-(-step * span // steps) for step in range(1, steps + 1)], np.float64)
        inside = np.flatnonzero((times >= start) & (times <= last))
        since = (times[inside] - start).astype(np.float64)
        bins = ends.searchsorted(since, "right")
        surfaces = np.zeros((steps, np.prod(grid.shape)), np.float32)
        places = bins * surfaces.shape[1] + grid.cells(fields)[inside]
        values = np.exp((since - ends[bins]) / tau).astype(np.float32)
        np.maximum.at(surfaces.reshape(-1), places, values)
        for step, decay in enumerate(np.exp(-np.diff(ends) / tau).astype(np.float32), 1):
            np.maximum(surfaces[step], surfaces[step - 1] * decay, out=surfaces[step])
        return surfaces.reshape(shape)
