import numpy as np

from chunkwell_encoders.recycling import recycled_array

SHAPE, BOOL = (3, 1_000_001), np.dtype(bool)


def test_memory_is_not_reused_while_a_view_of_it_lives():
    kept = recycled_array(SHAPE, BOOL)[1, 5:]
    kept[:] = True
    for _ in range(4):
        recycled_array(SHAPE, BOOL).fill(False)
    assert kept.all()


def test_memory_is_reused_once_dropped():
    address = recycled_array(SHAPE, BOOL).ctypes.data
    again = recycled_array((500_000,), np.dtype("int64"))
    assert (again.ctypes.data, again.shape, again.dtype) == (address, (500_000,), "int64")
