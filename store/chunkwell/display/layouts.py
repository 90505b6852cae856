"""Decides from a sample's kind and shape whether it is a picture, and along which axes."""

from typing import Literal, NamedTuple

from chunkwell.display.annotations import annotation_columns, is_overlay
from chunkwell.display.rows import Row
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Shape

Role = Literal["image", "video", "events", "gallery", "sound", "array", "mask"]
ROLES: tuple[Role, ...] = ("image", "video", "events", "gallery", "sound", "array", "mask")
"""All roles, in order of preference for a row's main picture."""
MIN_SIDE = 8
"""A tensor is drawn only if it has two axes at least this long."""
CHANNEL_COUNTS = (1, 3, 4)
ALL_AT_ONCE = -1
"""The choice to step along no axis: channels make colours, and a mask's planes are objects."""


class Layout(NamedTuple):
    """The axes of an array that make one picture. The viewer steps through the other axes."""

    shape: Shape
    plane: tuple[int, int]
    """The axes that run down and across."""
    channels: int | None = None
    depth: int | None = None
    """The axis that playback moves along: a video's time, or a volume's slices."""
    choices: tuple[int, ...] = ()
    """The axes that the user can choose as the depth, and perhaps `ALL_AT_ONCE`."""
    is_volume: bool = False
    """Whether it has three long axes and no colours, so that boxes belong to no one plane."""
    is_facing: bool = True
    """Whether the plane is the one that a 2-D mask or a box means, and not a cut across it."""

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

    `depth` is the user's choice among the layout's `choices`. Any other gives the usual layout.
    """
    role, shape = role_of(row.schema[name]), row.shape(name)
    if shape is None or len(shape) < 2 or (0 in shape and (role != "mask" or 0 in shape[-2:])):
        return None
    channels = _colour_axis(shape, role)
    if role == "video":
        return Layout(shape, (1, 2), 3, 0)
    choices: tuple[int, ...]
    if role == "image":
        choices = () if channels is None or shape[2] in (1, 3) else (ALL_AT_ONCE, 2)
        whole = Layout(shape, (0, 1), channels, None, choices)
        return Layout(shape, (0, 1), None, 2, choices) if depth in choices[1:] else whole
    if role == "mask" and (len(shape) == 2 or 0 in shape):
        return Layout(shape[-2:], (0, 1))
    long = [axis for axis, side in enumerate(shape) if side >= MIN_SIDE or role == "mask"]
    if len(long) < 2:
        return None
    may_be_whole = len(shape) == 3 and (role == "mask" or channels is not None)
    has_spare_axis = sum(side > 1 for side in shape) > 2
    choices = (*[ALL_AT_ONCE] * may_be_whole, *range(len(shape))) if has_spare_axis else ()
    chosen = depth if depth in choices else None
    if role == "mask":
        if chosen == ALL_AT_ONCE or (chosen is None and _is_instance_stack(row, name)):
            return Layout(shape[-2:], (0, 1), choices=choices)
    elif chosen == ALL_AT_ONCE:
        chosen = None
    elif channels is not None and (chosen == channels or _has_mask_of_shape(row, shape)):
        channels = None
    return _sliced(shape, long, channels, chosen)._replace(choices=choices)


def _sliced(shape: Shape, long: list[int], channels: int | None, depth: int | None) -> Layout:
    """Lays out an array along `depth`, or else along its likeliest axis, if it has one to spare."""
    # Of equally long axes, the later ones are taken for the picture's.
    by_length = sorted(range(len(shape)), key=lambda axis: (-shape[axis], -axis))
    spatial = sorted([axis for axis in by_length if axis in long][:3])
    if depth is None and len(spatial) == 3:
        depth = min(spatial, key=shape.__getitem__)  # Of equals the first, which reads fastest.
    down, across = sorted([axis for axis in by_length if axis != depth][:2])
    layout = Layout(shape, (down, across), None if channels in (down, across) else channels)
    return layout._replace(
        depth=next(iter(layout.steps), None) if depth is None else depth,
        is_volume=len(spatial) == 3 and _colour_axis(shape, "array") is None,
        is_facing=[down, across] == spatial[-2:],
    )


def _colour_axis(shape: Shape, role: Role | None) -> int | None:
    if len(shape) < 3 or role == "mask":
        return None
    if role != "array" or shape[-1] in CHANNEL_COUNTS:
        return len(shape) - 1
    return 0 if len(shape) == 3 and shape[0] in (1, 3) else None


def _has_mask_of_shape(row: Row, shape: Shape) -> bool:
    """Whether the row has a mask of this shape.

    A mask has no colour axis, so a tensor of the same shape is a volume, however few its slices.
    """
    masks = [name for name, kind in row.schema.items() if role_of(kind) == "mask"]
    return any(row.readable_shape(name) == shape for name in masks)


def _is_instance_stack(row: Row, name: str) -> bool:
    """Whether a 3-D mask is a stack of instances, and not the class map of a volume or video."""
    shape = row.shape(name) or ()
    if len(shape) != 3:
        return False
    roles = {other: role_of(kind) for other, kind in row.schema.items()}
    pictures = [other for other, role in roles.items() if role in ("image", "video", "array")]
    shapes = [(roles[other], row.readable_shape(other) or ()) for other in pictures]
    if any(role != "image" and other[:3] == shape for role, other in shapes):
        return False
    if any(role == "image" and other[:2] == shape[1:] for role, other in shapes):
        return True
    lists = [row.readable_shape(other) or () for other in annotation_columns(row.schema)]
    has_context = (
        any(role in ("image", "video", "events", "gallery") for role in roles.values())
        or any(shape[1:] in (other[:2], other[-2:]) for _, other in shapes)
        or any(other[:1] == shape[:1] for other in lists)
    )
    is_bool = getattr(row.schema[name], "dtype", None) == "bool"
    return is_bool and (has_context or shape[0] < MIN_SIDE)
