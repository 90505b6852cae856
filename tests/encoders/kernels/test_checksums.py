from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from both_kernels import agreed, compiled, exactly_sized, unlinked
from chunkwell_encoders.base import checksum
from chunkwell_encoders.kernels import reference


def checksums(kernels, data, sizes):
    found = kernels.checksum_blocks(exactly_sized(data), np.array(sizes, np.int64))
    return np.frombuffer(found, "<u8").tolist()


@given(st.lists(st.binary(max_size=300)), st.binary(min_size=1, max_size=9), st.booleans())
def test_each_block_gets_its_own_checksum(blocks, rest, linked):
    with nullcontext() if linked or not compiled else unlinked():
        found = agreed(checksums, b"".join(blocks) + rest, list(map(len, blocks)))
    assert found == list(map(checksum, blocks))


@pytest.mark.parametrize("sizes", [[11], [5, 6], [-1], [5, -5], [1, 2**63 - 1]])
def test_a_block_outside_the_data_is_refused(sizes):
    for kernels in filter(None, (reference, compiled)):
        with pytest.raises(ValueError, match="outside the data"):
            checksums(kernels, bytes(10), sizes)
