"""Codes dense data as spikes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.spikes.encoder import Encoder
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.base import Array, Refused, checksum
from chunkwell_encoders.codecs.casting import as_array, cast


def _finite(value: Any) -> Array:
    try:
        values = cast(as_array(value), np.dtype(np.float64))
    except Refused as error:
        raise UsageError(f"cannot encode as spikes: {error}") from None
    if not np.isfinite(values).all():
        raise UsageError("cannot encode NaN or infinity as spikes")
    return values


@dataclass(frozen=True)
class _OfIntensity(Encoder):
    steps: int
    _: KW_ONLY
    maximum: float = 1.0
    dtype: Any = "uint8"

    def __post_init__(self) -> None:
        whole_number("steps", self.steps, 1)
        if not self.maximum > 0:
            raise UsageError(f"maximum must be above 0, found {self.maximum!r}")

    def _fractions(self, value: Any) -> Array:
        values = _finite(value)
        if values.min(initial=0) < 0 or values.max(initial=0) > self.maximum:
            raise UsageError(
                f"{type(self).__name__} takes values from 0 to {self.maximum}, found "
                f"{values.min()} to {values.max()}; scale them, or pass maximum= (255 for 8 bits)"
            )
        return np.asarray(values / self.maximum, order="C")


@dataclass(frozen=True)
class Rate(_OfIntensity):
    """At each of `steps`, each value spikes with probability `value / maximum`.

    Streams and spike sources pass each row its own `rng`. Without one, the draws depend only on
    `seed` and the value.
    """

    _: KW_ONLY
    seed: int = 0

    def __call__(self, value: Any, rng: np.random.Generator | None = None) -> Array:
        chances = self._fractions(value)
        source = checksum(chances.tobytes()) if rng is None else int(rng.integers(2**63))
        draws = np.random.default_rng([self.seed, source])
        spikes = np.empty((self.steps, *chances.shape), self.dtype)
        for step in range(self.steps):
            spikes[step] = draws.random(chances.shape) < chances
        return spikes


@dataclass(frozen=True)
class Latency(_OfIntensity):
    """Each value over `threshold` spikes once: `maximum` at the first step, 0 at the last."""

    _: KW_ONLY
    threshold: float = 0.0

    def __call__(self, value: Any) -> Array:
        fractions = self._fractions(value)
        when = np.rint((1 - fractions) * (self.steps - 1))
        when = np.where(fractions > self.threshold / self.maximum, when, -1)
        spikes: Array = np.equal.outer(np.arange(self.steps), when)
        return spikes.astype(self.dtype)


@dataclass(frozen=True)
class Delta(Encoder):
    """For a series with time first: +1 or -1 once it is `threshold` from its last spike's level.

    That level starts at the first sample, so a slow drift spikes too.
    """

    threshold: float
    _: KW_ONLY
    dtype: Any = "int8"

    def __post_init__(self) -> None:
        if not self.threshold > 0 or np.dtype(self.dtype).kind not in "if":
            raise UsageError("Delta takes a threshold above 0 and a dtype that holds -1")

    def __call__(self, value: Any) -> Array:
        series = _finite(value)
        if not series.ndim:
            raise UsageError("Delta takes a series with time first, found a single number")
        spikes, level = np.zeros(series.shape, self.dtype), series[:1].copy()
        for step in range(1, len(series)):
            change = series[step] - level
            fired = np.abs(change) >= self.threshold
            spikes[step : step + 1] = np.sign(change) * fired
            level = np.where(fired, series[step], level)
        return spikes
