"""Decides from a sample's kind and shape whether it is a picture, and along which axes."""

from typing import Literal, NamedTuple

from chunkwell.display.annotations import is_overlay
from chunkwell.display.rows import Row
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Shape

Role = Literal["image", "video", "events", "gallery", "sound", "array", "mask"]
ROLES: tuple[Role, ...] = ("image", "video", "events", "gallery", "sound", "array", "mask")
"""All roles, in order of preference for a row's main picture."""
MIN_SIDE = 8
"""A tensor is drawn only if it has two axes at least this long."""
CHANNEL_COUNTS = (1, 3, 4)


class Layout(NamedTuple):
    """The axes of an array that make one picture. The viewer steps through the other axes."""

    shape: Shape
    plane: tuple[int, int]
    """The axes that run down and across."""
    channels: int | None = None
    depth: int | None = None
    """The axis that playback moves along: a video's time, or a volume's slices."""
    choices: tuple[int, ...] = ()
    """For a volume, the axes that can be its depth."""

    @property
    def sides(self) -> Shape:
        return self.shape[self.plane[0]], self.shape[self.plane[1]]

    @property
    def steps(self) -> list[int]:
        """The axes that are neither in the plane nor channels."""
        return [axis for axis in range(len(self.shape)) if axis not in (*self.plane, self.channels)]


def role_of(kind: Column) -> Role | None:
    """Returns the sort of picture that a column may hold, or None if it cannot hold any."""
    traits = traits_of(kind)
    if traits.spatial is None:
        return (
            "gallery" if traits.export == "frames" else "sound" if traits.export == "file" else None
        )
    if is_overlay(kind):
        return None
    declared = getattr(kind, "shape", None)
    long_axes = 2 if declared is None else sum(n is None or n >= MIN_SIDE for n in declared)
    if traits.spatial == "array" and long_axes < 2:
        return None
    return next(role for role in ROLES if role == traits.spatial)


def picture_columns(schema: dict[str, Column]) -> list[str]:
    """The columns that may hold pictures, the likeliest main one first."""
    roles = {name: role for name, kind in schema.items() if (role := role_of(kind))}
    return sorted(roles, key=lambda name: ROLES.index(roles[name]))


def has_picture(row: Row, name: str) -> bool:
    role, shape = role_of(row.schema[name]), row.shape(name)
    if role is None or shape is None:
        return False
    if role == "gallery":
        return bool(row.plan(name).sizes()[0, 0])
    if role in ("events", "sound"):
        return role == "events" or shape[0] > 0
    return layout_of(row, name) is not None


def layout_of(row: Row, name: str, depth: int | None = None) -> Layout | None:
    """Returns the layout of an image, video, mask or tensor, or None if it is not a picture.

    For a volume, `depth` chooses the axis to slice along.
    """
    role, shape = role_of(row.schema[name]), row.shape(name)
    if shape is None or len(shape) < 2 or (0 in shape and (role != "mask" or 0 in shape[-2:])):
        return None
    if role == "image":
        return Layout(shape, (0, 1), 2 if len(shape) > 2 else None)
    if role == "video":
        return Layout(shape, (1, 2), 3, 0)
    if role == "mask" and (len(shape) == 2 or 0 in shape or _is_instance_stack(row, name)):
        return Layout(shape[-2:], (0, 1))
    long = [axis for axis, side in enumerate(shape) if side >= MIN_SIDE or role == "mask"]
    if len(long) < 2:
        return None
    channels = None
    if role == "array" and len(shape) > 2 and not _has_mask_of_shape(row, shape):
        if shape[-1] in CHANNEL_COUNTS:
            channels = len(shape) - 1
        elif len(shape) == 3 and shape[0] in (1, 3):
            channels = 0
    if len(long) == 2:
        layout = Layout(shape, (long[0], long[1]), channels)
        return layout._replace(depth=next(iter(layout.steps), None))
    # A volume's axes are the three longest. Ties go to the later axis.
    choices = sorted(sorted(long, key=lambda axis: (-shape[axis], -axis))[:3])
    # The depth is usually the shortest axis. Ties go to the first, which reads fastest.
    depth = depth if depth in choices else min(choices, key=shape.__getitem__)
    down, across = (axis for axis in choices if axis != depth)
    return Layout(shape, (down, across), channels, depth, tuple(choices))


def _has_mask_of_shape(row: Row, shape: Shape) -> bool:
    """Whether the row has a mask of this shape.

    A mask has no colour axis, so a tensor of the same shape is a volume, however few its slices.
    """
    masks = [name for name, kind in row.schema.items() if role_of(kind) == "mask"]
    return any(row.shape(name) == shape for name in masks)


def _is_instance_stack(row: Row, name: str) -> bool:
    """Whether a 3-D mask is a stack of instances, and not the class map of a volume or video."""
    shape = row.shape(name) or ()
    if len(shape) != 3:
        return False
    others = [(role_of(kind), n) for n, kind in row.schema.items() if n != name]
    shapes = [
        (role, row.shape(n) or ()) for role, n in others if role in ("image", "video", "array")
    ]
    if any(role != "image" and other[:3] == shape for role, other in shapes):
        return False
    is_over_one = any(role == "image" and other[:2] == shape[1:] for role, other in shapes)
    return is_over_one or getattr(row.schema[name], "dtype", None) == "bool"
