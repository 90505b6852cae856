import numpy as np
import pytest
from pycocotools import mask as coder

from chunkwell.importers.formats.coco_masks import instance_masks
from chunkwell_encoders.codecs.mask import MaskCodec
from support import assert_same, peak_below


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("seed", range(60))
def test_masks_are_pycocotools_and_are_stored_as_their_pixels_would_be(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.choice([1, 2, 9, 150], 2).tolist())
    segmentations, expected = [], np.zeros((rng.integers(0, 5), *size), bool)
    for mask in expected:
        polygons = (rng.uniform(-0.5, 1.5, (rng.integers(0, 3), 4, 2)) * size[::-1]).reshape(-1, 8)
        pixels = [rng.random(size) < rng.choice([0, 0.01, 1]) for _ in range(rng.integers(0, 2))]
        runs = [coder.encode(np.asfortranarray(one).view(np.uint8)) for one in pixels]
        for one in [*runs, *(coder.frPyObjects(polygons.tolist(), *size) if len(polygons) else ())]:
            mask |= coder.decode(one).view(bool)
        texts = [one | {"counts": one["counts"].decode()} for one in runs]
        segmentations.append(polygons.tolist() + texts)
    masks, areas = instance_masks(segmentations, size)
    assert_same(np.asarray(masks), expected)
    assert areas == expected.sum((1, 2)).tolist()
    assert MaskCodec("bool", None).encode(masks) == MaskCodec("bool", None).encode(expected)


def test_no_mask_is_made_at_full_size():
    with peak_below(20 << 20):
        masks, areas = instance_masks([[[0, 0, 9000, 0, 9000, 9000, 0, 9000]]] * 5, (9999, 9999))
        assert MaskCodec("bool", None).encode(masks)[1] == (5, 9999, 9999)
    assert areas == [9000 * 9000] * 5
