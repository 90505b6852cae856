import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import DAMAGED, agreed, compiled, needs_compiled, outcome
from chunkwell_encoders.codecs.tensor import TileCodec
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.samples import Samples
from support import noise


def pasted(kernels, tile, box, shape, is_decoded=False, owner=0, row=0):
    body, *footer = build_chunk(
        Samples.of_parts([tile.tobytes()], [tile.shape]), TileCodec("uint16", None), None
    )
    decoded = tile.tobytes() if is_decoded else None
    chunk = kernels.Chunk(kernels.Footer(*footer), 0, None, ((0, body),), decoded)
    out, batch = np.zeros(shape, tile.dtype), (np.array([owner], np.int32), np.array([row]))
    kernels.gather_boxes((chunk,), *batch, np.array([box], np.int64), out)
    return out.tolist()


@settings(max_examples=100)
@given(st.sampled_from([(5000,), (70, 60), (9, 20, 30), (3, 4, 2, 5)]), st.booleans(), st.data())
def test_a_box_lands_in_its_place_and_nowhere_else(shape, is_decoded, data):
    tile, box, source, target = noise(*shape, dtype=np.uint16), [], [], []
    for size in shape:
        start, step, at = (
            data.draw(st.integers(*ends)) for ends in [(0, size - 1), (1, 3), (0, 2)]
        )
        count = data.draw(st.integers(0, len(range(start, size, step))))
        box.append((size, start, step, count, at))
        source.append(slice(start, start + count * step, step))
        target.append(slice(at, at + count))
    expected = np.zeros([one.stop + data.draw(st.integers(0, 1)) for one in target], np.uint16)
    expected[tuple(target)] = tile[tuple(source)]
    assert agreed(pasted, tile, box, expected.shape, is_decoded) == expected.tolist()


@pytest.mark.parametrize(
    ("stored", "wanted"), [((3, 4), (3, 3)), ((3, 4), (12,)), ((3, 4, 1), (3, 4)), ((3,), (3, 1))]
)
def test_a_tile_of_another_shape_is_damaged(stored, wanted):
    box = [(size, 0, 1, 1, 0) for size in wanted]
    assert agreed(pasted, noise(*stored, dtype=np.uint16), box, (1,) * len(box)) == DAMAGED


@needs_compiled
@pytest.mark.parametrize(
    "side",
    [
        (-1, 1, 1, 0),
        (0, 0, 2, 0),
        (0, 1, -1, 0),
        (8, 1, 2, 0),
        (1, 4, 3, 0),
        (0, 2**62, 3, 0),
        (0, 1, 1, -1),
        (0, 1, 2, 3),
    ],
)
def test_a_box_outside_its_tile_or_the_output_is_refused(side):
    tile, box = noise(3, 9, dtype=np.uint16), [(3, 1, 1, 1, 0), (9, *side)]
    assert outcome(pasted, compiled, tile, box, (1, 4)) == DAMAGED
