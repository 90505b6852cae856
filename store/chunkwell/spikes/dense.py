"""Codes dense data as spikes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.spikes.encoder import Encoder
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.base import Array, Refused, checksum
from chunkwell_encoders.codecs.casting import as_array, cast

_DRAWS_AT_ONCE = 1 << 16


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
    """An encoder that makes each value spike at each step with probability `value / maximum`.

    Args:
        steps: the number of time steps.
        maximum: the largest possible value, such as 255 for 8-bit pixels. By default 1.
        dtype: the spikes' dtype. By default "uint8".
        seed: changes the draws. By default 0.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> from chunkwell.spikes import Rate
        >>> Rate(steps=4)(np.array([0.0, 1.0])).sum(0).tolist()
        [0, 4]
    """

    _: KW_ONLY
    seed: int = 0

    def __call__(self, value: Any, rng: np.random.Generator | None = None) -> Array:
        """Encodes one value.

        Args:
            value: an array of numbers from 0 to `maximum`.
            rng: the generator to draw from. Streams and spike sources pass one for each row.
                Without one, the draws depend only on `seed` and the value.

        Returns:
            Zeros and ones, of shape (steps, *value.shape).

        Raises:
            UsageError: a value is out of range, NaN or infinite.
        """
        chances = self._fractions(value)
        source = checksum(chances.tobytes()) if rng is None else int(rng.integers(2**63))
        draws = np.random.default_rng([self.seed, source])
        spikes = np.empty((self.steps, *chances.shape), self.dtype)
        steps = max(_DRAWS_AT_ONCE // max(chances.size, 1), 1)
        for first in range(0, self.steps, steps):
            some = spikes[first : first + steps]
            some[...] = draws.random(some.shape) < chances
        return spikes


@dataclass(frozen=True)
class Latency(_OfIntensity):
    """An encoder that makes each value spike once, and sooner the higher it is.

    `maximum` spikes at the first step, and a value just above 0 at the last.

    Args:
        steps: the number of time steps.
        maximum: the largest possible value, such as 255 for 8-bit pixels. By default 1.
        dtype: the spikes' dtype. By default "uint8".
        threshold: values up to this one never spike. By default 0.

    Raises:
        UsageError: an argument is invalid.
    """

    _: KW_ONLY
    threshold: float = 0.0

    def __call__(self, value: Any) -> Array:
        """Encodes one value.

        Args:
            value: an array of numbers from 0 to `maximum`.

        Returns:
            Zeros and ones, of shape (steps, *value.shape).

        Raises:
            UsageError: a value is out of range, NaN or infinite.
        """
        fractions = self._fractions(value)
        when = np.rint((1 - fractions) * (self.steps - 1))
        when = np.where(fractions > self.threshold / self.maximum, when, -1)
        spikes: Array = np.equal.outer(np.arange(self.steps), when)
        return spikes.astype(self.dtype)


@dataclass(frozen=True)
class Delta(Encoder):
    """An encoder that spikes +1 or -1 when a series has moved far enough since its last spike.

    The level starts at the first sample, so a slow drift spikes too.

    Args:
        threshold: the change that makes a spike, in the series' own unit.
        dtype: the spikes' dtype, which must hold -1. By default "int8".

    Raises:
        UsageError: an argument is invalid.
    """

    threshold: float
    _: KW_ONLY
    dtype: Any = "int8"

    def __post_init__(self) -> None:
        if not self.threshold > 0 or np.dtype(self.dtype).kind not in "if":
            raise UsageError("Delta takes a threshold above 0 and a dtype that holds -1")

    def __call__(self, value: Any) -> Array:
        """Encodes one series.

        Args:
            value: an array with time on its first axis.

        Returns:
            An array of -1, 0 and +1, of the same shape.

        Raises:
            UsageError: the value has no axis, or holds NaN or infinity.
        """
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
