"""Bounding boxes, stored as a tensor in their column's format."""

import numpy as np

from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.format.samples import Samples

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")


class BoxesCodec(TensorCodec):
    def __init__(self, box_format: str) -> None:
        super().__init__("float32", (None, 4))
        self.format = box_format

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        value = source.decode(data, shape)
        if isinstance(source, BoxesCodec) and source.format != self.format:
            value = boxes_of(corners_of(value, source.format), self.format)
        return self.encode(value)

    def convert_run(self, source: Codec, samples: Samples) -> Samples | None:
        is_alike = getattr(source, "format", self.format) == self.format
        return super().convert_run(source, samples) if is_alike else None


def corners_of(boxes: Array, box_format: str) -> Array:
    """Returns a float64 copy of shape (N, 2, 2): each box's top left and bottom right (x, y)."""
    corners = boxes.astype(np.float64).reshape(-1, 2, 2)
    with np.errstate(invalid="ignore"):
        if box_format == "cxcywh":
            corners[:, 0] -= corners[:, 1] / 2
        if box_format != "xyxy":
            corners[:, 1] += corners[:, 0]
    return corners


def boxes_of(corners: Array, box_format: str) -> Array:
    """The inverse of `corners_of`. It overwrites `corners`."""
    if box_format != "xyxy":
        corners[:, 1] -= corners[:, 0]
    if box_format == "cxcywh":
        corners[:, 0] += corners[:, 1] / 2
    return corners.reshape(-1, 4)
