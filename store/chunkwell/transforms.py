"""Transforms that make a batch ready for a model."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkwell.analysis.description import Description
from chunkwell.errors import UsageError
from chunkwell.schema import Column, traits_of
from chunkwell.stream.transform import BatchTransform, PicksColumn
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.casting import as_array, dtype_named
from chunkwell_encoders.recycling import NewArray, recycled_array

__all__ = ["Normalize"]

_FLOATS = "float16", "bfloat16", "float32", "float64"
_ELEMENTS_AT_ONCE = 1 << 19  # So that the second pass finds them in the processor's cache.


@dataclass(frozen=True)
class Normalize(BatchTransform, PicksColumn):
    """A transform that gives `(value - mean) / std` over the last axis.

    uint8 is divided by 255 first, so the usual figures for photos apply. Other dtypes are not:
    give the figures for floats or 16-bit pictures in their own units. In a stream it runs on
    whole batches. Given as the whole `transform`, it applies to the only image or video column.

    Args:
        mean: one number, or one for each place on the last axis.
        std: the same, and above 0.
        channels_first: move the last axis before the two that precede it, so that (H, W, C)
            becomes (C, H, W). A grey (H, W) becomes (1, H, W). Off by default.
        dtype: the result's dtype: "float16", "bfloat16", "float64", or by default "float32".

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> from chunkwell.transforms import Normalize
        >>> normalize = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), channels_first=True)
        >>> (batch,) = ds.stream(4, crop=cw.crops.Center(32), transform={"image": normalize})
        >>> batch["image"].shape, str(batch["image"].dtype)
        ((4, 3, 32, 32), 'float32')
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    channels_first: bool = False
    dtype: Any = "float32"
    _column: str | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        own = vars(self)
        own["mean"], own["std"] = mean, std = _numbers("mean", self.mean), _numbers("std", self.std)
        if min(std) <= 0:
            raise UsageError(f"std must be above 0, found {std}; give a constant channel 1")
        if len({len(mean), len(std)} - {1}) > 1:
            raise UsageError(f"mean has {len(mean)} numbers, but std has {len(std)}")
        name = str(getattr(self.dtype, "__name__", self.dtype)).removeprefix("torch.")
        if name not in _FLOATS:
            raise UsageError(f"dtype is one of {', '.join(_FLOATS)}; found {self.dtype!r}")
        own["dtype"] = name

    @classmethod
    def of(
        cls, description: Description, channels_first: bool = False, dtype: Any = "float32"
    ) -> "Normalize":
        """Makes the transform that gives a described column a mean of 0 and a deviation of 1.

        It allows for the scale of uint8, and a constant channel becomes 0. Given as the whole
        `transform`, it applies to that column.

        Args:
            description: what `Dataset.describe` returned for the column.
            channels_first: as for `Normalize`. Off by default.
            dtype: as for `Normalize`. By default "float32".

        Returns:
            The transform.

        Raises:
            UsageError: the column has no finite mean and deviation.

        Example:
            >>> from chunkwell.transforms import Normalize
            >>> ds.add_column("kg", cw.Tensor("uint8", ()), values=[4, 8, 4, 8])
            >>> (batch,) = ds.stream(4, transform=Normalize.of(ds.describe("kg")))
            >>> batch["kg"].round(3).tolist()
            [-1.0, 1.0, -1.0, 1.0]
        """
        if not isinstance(description, Description):
            raise UsageError(f"Normalize.of takes ds.describe(name), found {description!r:.80}")
        mean, std = description.mean, description.std
        if mean is None or not np.isfinite([mean, std]).all():
            raise UsageError(
                f"column {description.column!r} has no finite mean and deviation: it holds no "
                "numbers, an infinity, or only NaN in some place"
            )
        scale = 255 if description.dtype == "uint8" else 1
        made = cls(mean / scale, np.where(std > 0, std / scale, 1).tolist(), channels_first, dtype)
        vars(made)["_column"] = description.column
        return made

    def __call__(self, value: Any) -> Array:
        """Normalises one value.

        Args:
            value: an array of real numbers, a tensor or a PIL image.

        Returns:
            A new array.

        Raises:
            UsageError: the value is not numbers, its last axis does not fit `mean` and `std`, or it
                is uint8 and a mean is above 1.
        """
        result: Array = self._many([value], recycled_array)[0, ...]
        return result

    def _for_schema(self, schema: Mapping[str, Column]) -> dict[str, Any]:
        if self._column is not None and self._column in schema:
            return {self._column: self}
        suited = [n for n, kind in schema.items() if traits_of(kind).spatial in ("image", "video")]
        if len(suited) != 1:
            raise UsageError('name the column to normalise, as in transform={"x": Normalize(...)}')
        return {suited[0]: self}

    def _many(self, values: Any, new_array: NewArray) -> Any:
        is_stacked = isinstance(values, np.ndarray)
        arrays = [_real(values)] if is_stacked else [_real(value)[None] for value in values]
        if len({(array.shape, array.dtype) for array in arrays}) > 1:
            return list(map(self, values))
        shape = self._checked(arrays[0].shape[1:])
        moved = (*shape[:-3], shape[-1], *shape[-3:-1]) if self.channels_first else shape
        result = new_array((len(values), *moved), dtype_named(self.dtype))
        for at, array in enumerate(arrays):
            self._fill(array.reshape(len(array), *shape), result[at : at + len(array)])
        return result

    def _checked(self, shape: Shape) -> Shape:
        """Returns a value's shape, with an axis of channels if it is grey and needs one."""
        count = max(len(vars(self)["mean"]), len(vars(self)["std"]))
        found = (*shape, 1) if self.channels_first and len(shape) == 2 else shape
        if (count > 1 and found[-1:] != (count,)) or (self.channels_first and len(found) < 3):
            wanted = f"(H, W, {count})" if self.channels_first else f"a last axis of {count}"
            raise UsageError(f"Normalize needs {wanted}, found shape {shape}")
        return found

    def _fill(self, values: Array, out: Array) -> None:
        scale = 255 if values.dtype == np.uint8 else 1
        if scale > 1 and max(vars(self)["mean"]) > 1:
            raise UsageError(
                f"uint8 is divided by 255 first, so a mean of {max(vars(self)['mean']):g} is too "
                "large; divide mean and std by 255, or use Normalize.of(ds.describe(name))"
            )
        exact = np.result_type(values.dtype, "f8" if out.itemsize == 8 else "f4")
        shift, factor = np.multiply(self.mean, scale), 1 / np.multiply(self.std, scale)
        if self.channels_first:
            values, figures = (
                np.moveaxis(values, -1, -3),
                [shift[:, None, None], factor[:, None, None]],
            )
        elif values.ndim > 2 and values.size:  # NumPy is slow along an axis of a few channels.
            figures = [
                np.resize(one, values.shape[-2] * values.shape[-1]) for one in (shift, factor)
            ]
            values, out = (one.reshape(*one.shape[:-2], -1) for one in (values, out))
        else:
            figures = [shift, factor]
        shift, factor = (one.astype(exact) for one in figures)
        step = max(_ELEMENTS_AT_ONCE // max(math.prod(values.shape[1:]), 1), 1)
        for first in range(0, len(values), step):
            own = out[first : first + step]
            wide = own if own.dtype == exact else recycled_array(own.shape, exact)
            np.subtract(values[first : first + step], shift, wide, order="C")
            np.multiply(wide, factor, own, casting="unsafe")


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    with suppress(Refused, TypeError, ValueError):
        numbers = np.atleast_1d(as_array(given)).astype(float)
        if numbers.ndim == 1 and numbers.size and np.isfinite(numbers).all():
            return tuple(numbers.tolist())
    raise UsageError(f"{name} is a number, or one for each channel; found {given!r:.80}")


def _real(value: Any) -> Array:
    with suppress(Refused):
        if (array := as_array(value)).dtype.kind in "biuf":
            return array
    raise UsageError(f"Normalize takes an array of real numbers, found {value!r:.80}")
