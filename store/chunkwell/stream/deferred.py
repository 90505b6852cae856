"""Work that the stages leave for a loader's device, and what a batch holds in its place."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from chunkwell.stream.memory import BatchMemory
from chunkwell_encoders.base import Array, Shape

_Half = TypeVar("_Half", bound="FirstHalf")


class Device(Protocol):
    def decodes_photos(self) -> bool:
        """Asked only if there are photos to leave to it, since finding out may start a decoder."""


@dataclass(eq=False)
class Deferred:
    """A column that is finished on the device. Its `shape` starts with the number of rows."""

    shape: Shape
    dtype: np.dtype[Any]
    _: KW_ONLY
    is_time_first: bool = False
    """Whether the result's first two axes are swapped."""


class StoredPhoto:
    """Stands for a crop that is not made yet. `numbers` are its region and then its window."""

    __slots__ = "file", "numbers", "shape"
    dtype = np.dtype(np.uint8)

    def __init__(self, file: Array, numbers: Array, shape: Shape) -> None:
        self.file, self.numbers, self.shape = file, numbers, shape

    @property
    def nbytes(self) -> int:
        return len(self.file)


@dataclass(eq=False)
class Photos(Deferred):
    """Crops of JPEG files. All the views of a column have the same `files` and `regions`."""

    column: str
    files: list[Array]
    regions: Array
    """For each file, as it is stored: the top, left, height and width to decode."""
    windows: Array
    """For each file, a row of the table that the device's `resize` takes. The offset in it counts
    from the start of the file's own region."""
    fill: int
    cropped: Array
    """The rows that the CPU has cropped, in the order of `cropped_places`."""
    cropped_places: Array

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.files)) + self.cropped.nbytes


@dataclass(eq=False)
class Normalising(Deferred):
    """`(values - figures[0]) * figures[1]` along the last axis, in the dtype of `figures`."""

    values: Array | Photos
    figures: Array
    channels_first: bool

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


@dataclass(eq=False)
class Counting(Deferred):
    """Frames, as the flat cell of each event within its row's frames."""

    cells: Array
    ends: Array
    most: int | None
    """The count at which a cell stops."""

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes


Joined: TypeAlias = Deferred | Array | list[Any]


class Joiner(ABC):
    @abstractmethod
    def join(self, values: Any, path: str, memory: BatchMemory) -> Joined:
        """Takes a whole batch's values, and returns a `Deferred`, or values to collate as usual."""


class FirstHalf(Joiner):
    """A subclass of a built-in transform, which checks values and leaves the rest to a device."""

    @classmethod
    def from_whole(cls: type[_Half], whole: object) -> _Half:
        vars(half := object.__new__(cls)).update(vars(whole))
        return half

    def on_host(self, values: Iterable[Any]) -> list[Any]:
        """Finishes what it made of each row, where those cannot be stacked for a device."""
        return [None if value is None else self._second_half(value) for value in values]

    @abstractmethod
    def _second_half(self, value: Array) -> Array: ...


def torch_has(dtype: np.dtype[Any]) -> bool:
    return dtype.isnative and dtype.itemsize <= 8
