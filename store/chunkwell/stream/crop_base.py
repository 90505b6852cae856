"""What every crop has: a size, the columns that it applies to, and a way to choose a region."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from chunkwell.errors import UsageError
from chunkwell.stream.collation import Names
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import CropWindows
from chunkwell_encoders.limits import MAX_RANK

Size = int | Sequence[int]
MAX_SIDE = 1 << 25
GEOMETRY = "crop_origin", "crop_shape", (FLIPPED := "crop_flipped")
KEPT = "crop_kept"


@dataclass(frozen=True)
class Crop(ABC):
    """The base of the crops: one geometry for all the spatial columns of a row."""

    size: Size
    _: KW_ONLY
    columns: Names | None = None
    instances: Names = ()
    fill: Mapping[str, Any] | None = field(default=None, hash=False)

    _draws: ClassVar[int] = 0
    """How many random numbers `_windows` needs for each row."""
    _has_any_rank: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set("size", checked_size("size", self.size, self._has_any_rank))
        self._set("instances", _names("instances", self.instances or ()))
        if self.columns is not None:
            self._set("columns", _names("columns", self.columns))
        if self.fill is not None and not isinstance(self.fill, Mapping):
            raise UsageError(f'fill is by column, as in {{"mask": 255}}; found {self.fill!r}')

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _without_flips(self) -> "Crop | None":
        """Returns this crop with no flips, or None if its user asked for them."""
        return self

    @abstractmethod
    def _windows(self, frames: Array, size: Shape, draws: Array) -> CropWindows:
        """Chooses a region for each line of `frames`, the sizes. `draws` are uniform in [0, 1)."""


def size_of(crop: Crop) -> Shape:
    return checked_size("size", crop.size, True)


def draws_of(crop: Crop) -> int:
    return crop._draws


def without_flips(crop: Crop) -> Crop | None:
    return crop._without_flips()


def windows_of(crop: Crop, frames: Array, draws: Array) -> CropWindows:
    return crop._windows(frames, size_of(crop), draws)


def added_columns(crop: Crop) -> tuple[str, ...]:
    return (*GEOMETRY, KEPT) if crop.instances else GEOMETRY


def checked_size(name: str, given: Any, has_any_rank: bool) -> Shape:
    with suppress(TypeError):
        sizes = tuple(map(operator.index, given if hasattr(given, "__len__") else (given, given)))
        is_rank = 0 < len(sizes) <= MAX_RANK if has_any_rank else len(sizes) == 2
        if is_rank and min(sizes) > 0 and max(sizes) <= MAX_SIDE and not isinstance(given, bool):
            return sizes
    shape = "a size for each axis" if has_any_rank else "(height, width)"
    raise UsageError(f"{name} is a number or {shape}, from 1 to {MAX_SIDE:,}; found {given!r}")


def _names(name: str, given: Any) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys([given] if isinstance(given, str) else given))
    except TypeError:
        raise UsageError(f"{name} is a list of column names, found {given!r}") from None
