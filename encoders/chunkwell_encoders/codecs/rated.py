"""Lets a decoded sound carry its rate, while it stays a plain array."""

from typing import Any

import numpy as np

from chunkwell_encoders.base import Array


class _Rated:
    """The base of one array. Its views and copies have other bases, since their rate may differ."""

    def __init__(self, samples: Array, rate: int) -> None:
        self._samples, self.rate = samples, rate
        self.__array_interface__ = samples.__array_interface__


def with_rate(samples: Array, rate: int) -> Array:
    return np.asarray(_Rated(samples, rate))


def rate_of(value: Any) -> int | None:
    """Returns the rate of an array that `with_rate` returned, and None for anything else."""
    base = value.base if type(value) is np.ndarray else None
    return base.rate if isinstance(base, _Rated) else None
