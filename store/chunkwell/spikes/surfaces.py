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
    """An encoder that shows how recently each pixel fired, at the end of each time bin.

    A cell holds `exp(-age / tau)` for its last event, or 0 if it has had none since `start`. Times
    are microseconds, or text such as "20ms".

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2).
        tau: the time in which a cell's value falls to 1/e.
        bin_width: the time from one surface to the next. With neither this nor `steps` there is one
            surface, at the end.
        steps: the number of surfaces. Alone, it divides the recording into equal parts. With
            `bin_width` it fixes the number, and later events are left out.
        start: the time at which the first bin starts. By default that of the first event. For
            windows pass 0, so that the bins start with the window.
        end: the time before which events count. By default just after the last event.
        downsample: what the width and the height are divided by: one number, or one for each. A
            last cell that is partly filled is kept. By default 1.
        merge_polarities: put all polarities in one channel. Off by default.

    Raises:
        UsageError: an argument is invalid.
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
        """Encodes one recording.

        Args:
            events: a structured array, or a dict of arrays, with t, x and optionally y and p. They
                need not be sorted.

        Returns:
            A float32 array of shape (T, P, H, W).

        Raises:
            UsageError: an event is outside the sensor.
        """
        grid, own = self._grid, vars(self)
        fields, tau, width = fields_of(events, grid.sensor), own["tau"], own["bin_width"]
        times = fields["t"].astype(np.int64, copy=False)
        start, end, last = self._range(times, width, self.steps)
        steps = self.steps or (-(-(end - start) // width) if width else 1)
        check_room(shape := (steps, *grid.shape), np.float32, start, end)
        span = width * steps if width else end - start
        ends = [-(-step * span // steps) for step in range(1, steps + 1)]
        cells = grid.cells(fields)
        if (times[1:] < times[:-1]).any():
            times, cells = times[order := times.argsort()], cells[order]
        lasts = [min(start + end - 1, last) for end in ends]
        first, stops = times.searchsorted(start), times.searchsorted(lasts, "right").tolist()
        decays = np.exp(-np.diff(np.array(ends, float), prepend=0) / tau).astype(np.float32)
        surfaces = np.zeros((steps, np.prod(grid.shape)), np.float32)
        for step, (surface, stop) in enumerate(zip(surfaces, stops, strict=True)):
            if step:
                np.multiply(surfaces[step - 1], decays[step], surface)
            if stop > first:
                ages = (times[first:stop] - start).astype(np.float64) - ends[step]
                np.maximum.at(surface, cells[first:stop], np.exp(ages / tau).astype(np.float32))
                first = stop
        return surfaces.reshape(shape)
