"""The crops. Each chooses regions from the rows' sizes and some random draws."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.stream.crop_base import (
    MAX_SIDE,
    Crop,
    Size,
    checked_size,
)
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.format.parts import CropWindows
from chunkwell_encoders.limits import MAX_RANK

_TRIES = 10


class _UnstatedChance(float):
    """A default value that can be told apart from the same number passed on purpose."""


@dataclass(frozen=True)
class RandomResized(Crop):
    """Crops a random region and resizes it, as torchvision's `RandomResizedCrop` does.

    Args:
        size: the result's size in pixels: a number for a square, or (height, width).
        scale: the least and the greatest share of the picture's area. By default (0.08, 1).
        ratio: the least and the greatest width over height. By default (3/4, 4/3).
        flip: the chance of a flip from left to right. By default 0.5, or 0 where the crop moves
            `Keypoints` whose `flip_pairs` are unknown. Any other chance is then an error.
        columns: the columns to crop. By default all images, masks, boxes, keypoints, video and
            events. A `Tensor` is cropped, as an image, only if it is named here.
        instances: the columns that have an entry for each object. An object whose box ends up empty
            is dropped from them all. If none of them is `Boxes`, its mask decides. A batch's
            `crop_kept` numbers the objects that remain. By default nothing is dropped.
        fill: by column, the value to pad with, as in `{"image": 114}`. By default 0.

    Raises:
        UsageError: an argument is invalid.

    Example:
        >>> (batch,) = ds.stream(4, crop=cw.crops.RandomResized(32, scale=(0.5, 1)))
        >>> batch["image"].shape, batch["crop_origin"].shape
        ((4, 32, 32, 3), (4, 2))
    """

    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    flip: float = _UnstatedChance(0.5)

    _draws = 3 + 2 * _TRIES
    _is_flip_stated = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.flip) is _UnstatedChance:
            self._set("flip", float(self.flip))
        else:
            self._set("_is_flip_stated", True)
        self._set("scale", _bounds("scale", self.scale, 1))
        self._set("ratio", _bounds("ratio", self.ratio, MAX_SIDE))
        with suppress(TypeError, ValueError):
            if 0 <= self.flip <= 1:
                return
        raise UsageError(f"flip is a chance from 0 to 1, found {self.flip!r}")

    def _without_flips(self) -> "RandomResized | None":
        return None if self.flip and self._is_flip_stated else replace(self, flip=0)

    def _windows(self, frames: Array, size: Shape, draws: Array) -> CropWindows:
        (heights, widths), (least, most), (narrowest, widest) = frames.T, self.scale, self.ratio
        areas = (heights * widths)[:, None] * (least + draws[:, 3::2] * (most - least))
        ratios = narrowest * (widest / narrowest) ** draws[:, 4::2]
        tries = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], 2)))
        fits = ((tries > 0) & (tries <= frames[:, None])).all(2)
        shapes = tries[np.arange(len(frames)), fits.argmax(1)].astype(np.int64)
        origins = _placed(frames, shapes, draws[:, 1:3])
        if (misfits := ~fits.any(1)).any():
            largest = np.stack([widths / narrowest, heights * widest], 1)
            shapes[misfits] = _rounded(np.minimum(largest, frames))[misfits]
            origins[misfits] = _centred(frames, shapes)[misfits]
        return CropWindows(origins, shapes, size, draws[:, 0] < self.flip)


@dataclass(frozen=True)
class Center(Crop):
    """Crops the middle of the picture, as torchvision's `Resize` and then `CenterCrop` do.

    The region is whole source pixels, so it can lie about a pixel from torchvision's.

    Args:
        size: the result's size in pixels: a number for a square, or (height, width). A smaller
            picture is padded.
        resize: the size in pixels that the picture is first brought to: a number for its shorter
            side, or (height, width). By default it is not resized.
        columns: the columns to crop. By default all images, masks, boxes, keypoints, video and
            events. A `Tensor` is cropped, as an image, only if it is named here.
        instances: the columns that have an entry for each object. An object whose box ends up empty
            is dropped from them all. If none of them is `Boxes`, its mask decides. A batch's
            `crop_kept` numbers the objects that remain. By default nothing is dropped.
        fill: by column, the value to pad with, as in `{"image": 114}`. By default 0.

    Raises:
        UsageError: an argument is invalid.
    """

    resize: Size | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resize is not None:
            sizes = checked_size("resize", self.resize, False)
            self._set("resize", sizes if hasattr(self.resize, "__len__") else sizes[0])

    def _windows(self, frames: Array, size: Shape, draws: Array) -> CropWindows:
        sides = frames.min(1, keepdims=True) if isinstance(self.resize, int) else frames
        return _in_the_middle(
            frames, size, sides / (frames if self.resize is None else self.resize)
        )


@dataclass(frozen=True)
class Letterbox(Crop):
    """Fits the whole picture into `size` with its proportions kept, and pads both sides equally.

    Args:
        size: the result's size in pixels: a number for a square, or (height, width).
        columns: the columns to crop. By default all images, masks, boxes, keypoints, video and
            events. A `Tensor` is cropped, as an image, only if it is named here.
        instances: the columns that have an entry for each object. An object whose box ends up empty
            is dropped from them all. If none of them is `Boxes`, its mask decides. A batch's
            `crop_kept` numbers the objects that remain. By default nothing is dropped.
        fill: by column, the value to pad with, as in `{"image": 114}`. By default 0.

    Raises:
        UsageError: an argument is invalid.
    """

    def _windows(self, frames: Array, size: Shape, draws: Array) -> CropWindows:
        return _in_the_middle(frames, size, (frames / size).max(1, keepdims=True))


@dataclass(frozen=True)
class Patch(Crop):
    """Crops a random region, with no resizing. Of a tiled column it reads only the tiles needed.

    Args:
        size: a size for each axis that is cut, such as (64, 64, 64), or one number for height and
            width. A smaller sample is padded at its end.
        columns: the columns to crop. By default all images, masks, boxes, keypoints, video and
            events. A `Tensor` is included if it is tiled, or is a volume with a declared shape.
        instances: the columns that have an entry for each object. An object whose box ends up empty
            is dropped from them all. If none of them is `Boxes`, its mask decides. A batch's
            `crop_kept` numbers the objects that remain. By default nothing is dropped.
        fill: by column, the value to pad with, as in `{"image": 114}`. By default 0.

    Raises:
        UsageError: an argument is invalid.
    """

    _draws, _has_any_rank = MAX_RANK, True

    def _windows(self, frames: Array, size: Shape, draws: Array) -> CropWindows:
        shapes = np.full_like(frames, size)
        origins = _placed(frames, shapes, draws[:, : len(size)])
        return CropWindows(origins, shapes, size, np.zeros(len(frames), bool))


def _in_the_middle(frames: Array, size: Shape, steps: Array) -> CropWindows:
    """Centres windows in which each output pixel covers `steps` source pixels."""
    shapes = _rounded(steps * size)
    return CropWindows(_centred(frames, shapes), shapes, size, np.zeros(len(frames), bool))


def _rounded(lengths: Array) -> Array:
    rounded: Array = np.maximum(np.rint(lengths), 1).astype(np.int64)
    return rounded


def _placed(frames: Array, shapes: Array, draws: Array) -> Array:
    origins: Array = (draws * (np.maximum(frames - shapes, 0) + 1)).astype(np.int64)
    return origins


def _centred(frames: Array, shapes: Array) -> Array:
    origins: Array = ((frames - shapes) / 2).astype(np.int64)
    return origins


def _bounds(name: str, given: Any, most: float) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, given)
        if 0 < low <= high <= most:
            return low, high
    raise UsageError(f"{name} is (least, greatest), above 0 and up to {most:,}; found {given!r}")
