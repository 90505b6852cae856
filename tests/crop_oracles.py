"""What a crop must give, worked out from a batch's geometry with Pillow and plain NumPy."""

import numpy as np
from PIL import Image


def rows_of(batches):
    for batch in batches:
        for place in range(len(batch["crop_origin"])):
            yield {name: values[place] for name, values in batch.items()}


def geometry(row):
    return row["crop_origin"].tolist(), row["crop_shape"].tolist(), bool(row["crop_flipped"])


def pillows(pixels, row, size):
    (top, left), (height, width), flipped = geometry(row)
    region = Image.fromarray(pixels).crop((left, top, left + width, top + height))
    result = np.asarray(region.resize(size[::-1], Image.Resampling.BILINEAR))
    return result[:, ::-1] if flipped else result


def assert_like_pillows(found, pixels, row):
    expected = pillows(pixels, row, found.shape[:2])
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.abs(found.astype(float) - expected).mean() <= 3


def by_formula(mask, row, size, fill=0):
    """Output i takes source origin + floor((i + 0.5) * shape / size), on the last axes."""
    origin, shape, flipped = geometry(row)
    for axis, (first, length, count) in enumerate(
        zip(origin, shape, size, strict=True), -len(size)
    ):
        sources = first + np.floor((np.arange(count) + 0.5) * length / count).astype(int)
        beyond = (sources < 0) | (sources >= mask.shape[axis])
        mask = mask.take(np.where(beyond, 0, sources), axis)
        np.moveaxis(mask, axis, 0)[beyond] = fill
    return mask[..., ::-1].copy() if flipped else mask


def moved(x, y, row, size):
    (top, left), (height, width), flipped = geometry(row)
    x, y = (float(x) - left) * size[1] / width, (float(y) - top) * size[0] / height
    return size[1] - x if flipped else x, y


def clipped_corners(xywh, row, size):
    corners = []
    for x, y, width, height in xywh.tolist():
        ends = np.array([moved(x, y, row, size), moved(x + width, y + height, row, size)])
        corners.append(np.sort(ends.clip(0, size[::-1]), 0).reshape(4))
    return np.array(corners).reshape(-1, 4)
