import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkwell_encoders.base import Damaged
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.footer import encode_positions, encode_shapes
from chunkwell_encoders.format.integers import Unpacker, pack
from chunkwell_encoders.format.samples import shape_table


def unpacker(data):
    return Unpacker(memoryview(data))


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300)))
def test_integers_come_back(values):
    assert unpacker(pack(values)).take_within(-(2**63), 2**63).tolist() == values


def test_equal_samples_cost_one_entry():
    assert len(encode_positions(np.full(60_000, 3072))) < 16
    assert len(encode_shapes(shape_table([(32, 32, 3)] * 60_000))) < 32


def test_chunk_index_finds_rows_in_uneven_chunks():
    entries = [Entry(f"{n:032x}", 0, rows, 1, 9, 0, "0" * 16) for n, rows in enumerate([2, 5, 1])]
    index = ChunkIndex.decode(ChunkIndex(entries).encode())
    assert [index.find(row) for row in (0, 1, 2, 6, 7)] == [
        (start, entries[place]) for start, place in [(0, 0), (0, 0), (2, 1), (2, 1), (7, 2)]
    ]


@pytest.mark.parametrize("name", ["../../etc/passwd", "0" * 32 + "\n", 7])
def test_an_entry_cannot_point_outside_the_dataset(name):
    with pytest.raises(Damaged):
        ChunkIndex.from_json([[name, 0, 1, 1, 9, 0, "0" * 16]])
