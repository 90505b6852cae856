"""Transforms boxes, keypoints and events into the coordinates of 2-D crop windows.

A coordinate is a distance from the top left corner, so pixel x spans x to x + 1.
"""

from collections.abc import Sequence

import numpy as np

from chunkwell_encoders.base import Array
from chunkwell_encoders.codecs.boxes import boxes_of, corners_of
from chunkwell_encoders.codecs.casting import cast
from chunkwell_encoders.format.parts import CropWindow, CropWindows


def crop_boxes(boxes: Array, box_format: str, windows: CropWindows) -> tuple[Array, Array]:
    """Returns the boxes clipped, each to its window, and a mask of those with any area left."""
    corners = _to_windows(corners_of(boxes, box_format), windows)
    corners = np.minimum(np.maximum(corners, 0), windows.size[::-1]).astype(np.float32)
    corners[..., 0] = np.where(windows.flipped[:, None], corners[:, ::-1, 0], corners[..., 0])
    has_area: Array = np.logical_and(*(corners[:, 1] > corners[:, 0]).T)
    return boxes_of(corners, box_format), has_area


def crop_box_records(records: Array, window: CropWindow, upside_down: bool = False) -> Array:
    """Clips the x, y, w and h fields of records to the window, dropping those with no area left."""
    boxes = np.stack([records[name] for name in "xywh"], 1)
    boxes, has_area = crop_boxes(boxes, "xywh", CropWindows.of(window))
    records, boxes = records.compress(has_area), boxes[has_area]
    if upside_down:
        boxes[:, 1] = window.size[0] - boxes[:, 1] - boxes[:, 3]
    for name, values in zip("xywh", boxes.T, strict=True):
        dtype = records.dtype[name]
        records[name] = values if dtype.kind == "f" else cast(np.rint(values), dtype)
    return records


def crop_keypoints(
    points: Array, flip_pairs: Sequence[Sequence[int]] | None, windows: CropWindows
) -> Array:
    """Moves each object's keypoints into its window. Those outside it get visibility 0.

    An unlabelled point, which is all zeros, stays so. A flip also swaps each of `flip_pairs`.
    """
    places, result = _to_windows(points[..., :2], windows), np.empty_like(points)
    is_inside = ((places >= 0) & (places <= windows.size[::-1])).all(-1)
    result[..., :2] = np.where(points.any(-1, keepdims=True), places, 0)
    result[..., 2] = np.where(is_inside, points[..., 2], 0)
    if flip_pairs:
        objects, pairs = np.flatnonzero(windows.flipped)[:, None, None], np.array(flip_pairs)
        result[objects, pairs] = result[objects, pairs[:, ::-1]]
    return result


def crop_events(events: Array, window: CropWindow) -> Array:
    """Returns the events inside the window, each moved to the output pixel under its centre."""
    (top, left), (height, width) = window.origin, window.shape
    x, y = events["x"].astype(np.int64) - left, events["y"].astype(np.int64) - top
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    result = events.compress(is_inside)
    x = (2 * x[is_inside] + 1) * window.size[1] // (2 * width)
    result["x"] = window.size[1] - 1 - x if window.flipped else x
    result["y"] = (2 * y[is_inside] + 1) * window.size[0] // (2 * height)
    return result


def _to_windows(points: Array, windows: CropWindows) -> Array:
    """Moves (objects, points, 2) coordinates. There is a window for each object, or one for all."""
    origins, shapes = windows.origin[:, None, ::-1], windows.shape[:, None, ::-1]
    moved: Array = (points - origins) * windows.size[::-1] / shapes
    np.subtract(windows.size[1], moved[..., 0], moved[..., 0], where=windows.flipped[:, None])
    return moved
