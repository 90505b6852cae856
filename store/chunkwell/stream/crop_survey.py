"""Infers from the shapes of a stream's first rows what a crop needs and the schema does not say."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError, UsageError
from chunkwell.read.batch import read_batch
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Table
from chunkwell.schema import Column, traits_of
from chunkwell.stream.crop_base import Crop
from chunkwell_encoders.base import Array, Shape

HOW_TO_DECLARE = "if it holds boxes, make it cw.Boxes with add_column(..., replace=True)"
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
    outer_axes: int = 0
    """For a tensor: how many of its first axes are known not to be spatial."""

    @classmethod
    def of(
        cls,
        spatial: str | None,
        rank: int,
        shapes: Iterable[Shape | None],
        is_clipped: bool,
        has_offsets_axis: bool = False,
    ) -> "Layout":
        found = [shape for shape in shapes if shape]
        if has_offsets_axis and spatial == "array" and all(len(one) > rank for one in found):
            return cls.of(spatial, rank, [one[1:] for one in found], False)._replace(outer_axes=1)
        is_clipped |= has_offsets_axis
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
        if self.outer_axes:
            return [axis + 1 for axis in self._replace(outer_axes=0).first_axes(shape[1:])]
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


def has_frames(shapes: Iterable[Shape | None], frames: Iterable[Shape | None]) -> bool:
    """Whether each of a column's samples has the axes of its row's frame."""
    pairs = [pair for pair in zip(shapes, frames, strict=False) if all(pair)]
    return bool(pairs) and all(_has_axes(*pair) for pair in pairs)


def may_be_boxes(kind: Column, shapes: Sequence[Shape | None] = ()) -> bool:
    """Whether a plain Tensor has the shape of boxes, whose format is then unknown.

    Where it declares no shape, the `shapes` of some of its values decide.
    """
    if traits_of(kind).spatial != "array":
        return False
    declared = getattr(kind, "shape", None)
    return declared == (None, 4) if declared is not None else {s[1:] for s in shapes if s} == {(4,)}


def refuse_uncropped(
    others: Mapping[str, Column], shapes: Shapes, frames: list[Shape | None]
) -> None:
    """Raises if a crop with no `columns=` leaves out a column that seems to need cropping.

    `frames` has the spatial size of each of the first rows.
    """
    for name, kind in others.items():
        if may_be_boxes(kind, shapes.get(name, ())) and {len(f) for f in frames if f} <= {2}:
            raise UsageError(
                f"column {name!r} is a plain Tensor of shape (N, 4), which a crop cannot move; "
                f"{HOW_TO_DECLARE}. To leave it as it is, give the crop its columns="
            )
        traits, is_alike = traits_of(kind), has_frames(shapes.get(name, ()), frames)
        if is_alike or traits.spatial not in (None, "array") or traits.export == "frames":
            raise UsageError(
                f"the crop would leave column {name!r} as it is, out of step with the others; say "
                "which columns are to be cropped with the crop's columns="
            )


def _has_axes(shape: Shape | None, frame: Shape | None) -> bool:
    """Whether some consecutive axes of `shape` have the sizes in `frame`."""
    shape, frame = shape or (), frame or ()
    return any(shape[first : first + len(frame)] == frame for first in range(len(shape)))


def first_lengths(table: Table, names: Iterable[str]) -> Shapes:
    """Returns a shape for each of the first rows' JSON values that is a list. It reads them."""
    lists = [name for name in names if traits_of(table.schema[name]).export == "json"]
    with suppress(CorruptionError):
        batch = read_batch(table, np.arange(min(table.length, _SURVEYED_ROWS)), lists)
        return {n: [(len(v),) if type(v) is list else None for v in batch[n]] for n in lists}
    return {}


def parallel_columns(
    schema: Mapping[str, Column], shapes: Shapes, leader: str
) -> Iterator[tuple[str, bool]]:
    """Yields the columns that seem to have an entry for each of `leader`'s, and whether surely so.

    It is not sure of plain values that are equally long in every row, which may be chance.
    """
    for name in shapes.keys() - {leader}:
        pairs = zip(shapes[name], shapes[leader], strict=False)
        counts = {(ours[0], theirs[0]) for ours, theirs in pairs if ours and theirs}
        traits, declared = traits_of(schema[name]), getattr(schema[name], "shape", None)
        is_of_objects = traits.spatial in ("mask", "boxes", "keypoints") or traits.classes
        is_fixed = (declared or [None])[0] is not None and not is_of_objects
        if is_fixed or traits.spatial in ("image", "video", "events", "box records"):
            continue
        if counts and all(ours == theirs for ours, theirs in counts):
            yield name, bool(is_of_objects) or len(counts) > 1


def refuse_unlisted(schema: Mapping[str, Column], shapes: Shapes, crop: Crop, decider: str) -> None:
    """Raises if a column seems to have an entry for each object, but is not in `instances=`."""
    for name, is_sure in sorted(parallel_columns(schema, shapes, decider)):
        if name not in crop.instances and (is_sure or crop.columns is None):
            advice = (
                "" if is_sure else " If its entries are not objects, give the crop its columns=."
            )
            raise UsageError(
                f"column {name!r} is as long as {decider!r}, and would keep the objects that the "
                f"crop drops. Add it to its instances=, or leave it out of the stream.{advice}"
            )


def refuse_parallel(
    schema: Mapping[str, Column], shapes: Shapes, thinned: Iterable[str], owner: str
) -> None:
    """Raises if a column has an entry for each of some events or records that may be dropped."""
    for leader in (name for name in thinned if any(one and one[0] > 1 for one in shapes[name])):
        for name, is_sure in sorted(parallel_columns(schema, shapes, leader)):
            if is_sure:
                raise UsageError(
                    f"column {name!r} is as long as {leader!r}, and would keep the entries that "
                    f"{owner} drops; leave it out of the stream, or give {owner} its columns="
                )
