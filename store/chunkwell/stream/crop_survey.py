"""Infers from the shapes of a stream's first rows what a crop needs and the schema does not say."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Table
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Shape

_SURVEYED_ROWS = 64
_COLOUR, _GREYS = (3,), ((), (1,))  # What follows height and width in a picture's shape.

Shapes = Mapping[str, list[Shape | None]]


class Layout(NamedTuple):
    """How the axes of a column of pixels are cropped. It is decided once, so all batches agree."""

    spatial: str | None
    rank: int
    """The number of axes that the crop cuts."""
    stacks: bool
    """Whether the cropped samples are expected to have one shape, so that a batch stacks them."""
    has_channels_last: bool
    """For a tensor with more axes than the crop: whether the last one seems to be channels."""
    channels: Shape | None
    """For images and video: the usual shape after height and width, such as (3,)."""

    @classmethod
    def of(
        cls, spatial: str | None, rank: int, shapes: Iterable[Shape | None], is_clipped: bool
    ) -> "Layout":
        found = [shape for shape in shapes if shape]
        cuts_every_axis = bool(found) and all(len(shape) == rank for shape in found)
        stacks = cuts_every_axis or spatial in ("image", "array") or (spatial, rank) == ("video", 3)
        ends = np.array([(shape[0], shape[-1]) for shape in found] or [(0, 0)])
        is_last_shorter = bool(ends[:, 1].max() < ends[:, 0].min())
        channels = None
        if spatial in ("image", "video") and found:
            counts = Counter(shape[2 if spatial == "image" else 3 :] for shape in found)
            channels = _COLOUR if _COLOUR in counts else counts.most_common(1)[0][0]
        return cls(
            spatial, rank, stacks or is_clipped, is_last_shorter and not is_clipped, channels
        )

    def first_axes(self, shape: Shape) -> list[int]:
        """Returns the axes of a sample that could be the crop's first axis, the likeliest first."""
        spare = len(shape) - self.rank
        if spare < 0:
            return []
        if self.spatial in ("image", "video"):
            return [int(self.spatial == "video" and self.rank == 2)]
        if self.spatial == "array" and spare in (1, 2):
            return [spare - 1, spare] if self.has_channels_last else [spare, spare - 1]
        return [spare]

    def _channels_of(self, shape: Shape) -> Shape:
        """Returns the shape after height and width that a picture has once it is `widened`."""
        own = shape[2 if self.spatial == "image" else 3 :]
        return _COLOUR if self.channels == _COLOUR and own in _GREYS else own

    def has_usual_channels(self, shape: Shape) -> bool:
        return self.channels in (None, self._channels_of(shape))

    def widened(self, pixels: Array) -> Array:
        """Returns the picture, with three channels if it is grey and its column has colour ones."""
        outer = pixels.shape[: 2 if self.spatial == "image" else 3]
        if (*outer, *self._channels_of(pixels.shape)) == pixels.shape:
            return pixels
        return np.stack([pixels.reshape(outer)] * 3, -1)

    def holds_no_objects(self, shape: Shape) -> bool:
        """Whether this is a stack of masks that was written as `[]`, so has no height or width."""
        is_stack = self.spatial == "mask" and len(shape) != self.rank
        return is_stack and 0 in shape[:1] and not any(shape)


def first_shapes(table: Table, names: Iterable[str]) -> Shapes:
    """Returns the first rows' shapes in each column that holds arrays. It reads only footers."""
    codecs = {name: traits_of(table.schema[name]).codec for name in names}
    arrays = [
        name for name, codec in codecs.items() if codec.gives_arrays and codec.fixed_shape != ()
    ]
    rows = np.arange(min(table.length, _SURVEYED_ROWS))
    with suppress(CorruptionError):  # It is raised later, when the stream reaches the damaged row.
        return {name: one.shapes() for name, one in plan_rows(table, rows, arrays).items()}
    return {name: [] for name in arrays}


def warn_of_uncropped(
    others: Mapping[str, Column], shapes: Shapes, frames: list[Shape | None]
) -> None:
    """Warns of columns that a crop with no `columns=` leaves out, but that seem to need cropping.

    `frames` has the spatial size of each of the first rows.
    """
    for name, kind in others.items():
        pairs = [pair for pair in zip(shapes.get(name, ()), frames, strict=False) if all(pair)]
        is_alike = bool(pairs) and all(_has_axes(*pair) for pair in pairs)
        if is_alike or traits_of(kind).spatial not in (None, "array"):
            warnings.warn(
                f"the crop leaves column {name!r} as it is, so it may no longer match the others; "
                "say which columns are to be cropped with the crop's columns=",
                stacklevel=2,
            )


def _has_axes(shape: Shape | None, frame: Shape | None) -> bool:
    """Whether some consecutive axes of `shape` have the sizes in `frame`."""
    shape, frame = shape or (), frame or ()
    return any(shape[first : first + len(frame)] == frame for first in range(len(shape)))


def warn_of_unlisted(
    schema: Mapping[str, Column], shapes: Shapes, instances: Collection[str], decider: str
) -> None:
    """Warns of columns that seem to have an entry for each object, but are not in `instances=`."""
    counts = [shape and shape[0] for shape in shapes[decider]]
    for name, kind in schema.items():
        traits = traits_of(kind)
        is_of_objects = traits.spatial in ("mask", "boxes", "keypoints") or traits.classes
        is_alike = any(counts) and [shape and shape[0] for shape in shapes.get(name, ())] == counts
        if is_of_objects and is_alike and name not in instances:
            warnings.warn(
                f"column {name!r} is as long as {decider!r} but is not in the crop's instances=, "
                "so it keeps the objects that are dropped; add it, or leave it out of the stream",
                stacklevel=2,
            )
