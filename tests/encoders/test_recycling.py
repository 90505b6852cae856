import platform
import tracemalloc

import numpy as np
import pytest

from chunkwell_encoders.kernels import WHY_REFERENCE
from chunkwell_encoders.recycling import recycled_array
from support import run_script

SHAPE, BOOL = (3, 1_000_001), np.dtype(bool)


def test_memory_is_not_reused_while_a_view_of_it_lives():
    kept = recycled_array(SHAPE, BOOL)[1, 5:]
    kept[:] = True
    for _ in range(4):
        recycled_array(SHAPE, BOOL).fill(False)
    assert kept.all()


@pytest.mark.skipif(bool(WHY_REFERENCE), reason="the reference keeps no memory")
def test_memory_is_reused_once_dropped():
    _held = [recycled_array(SHAPE, BOOL) for _ in range(11)]  # Any that earlier tests dropped.
    address = recycled_array(SHAPE, BOOL).ctypes.data
    again = recycled_array((300_000,), np.dtype("int64"))
    assert (again.ctypes.data, again.shape, again.dtype) == (address, (300_000,), "int64")


def test_at_most_32_mib_of_dropped_arrays_are_kept():
    tracemalloc.start()
    try:
        arrays = [
            recycled_array((size,), BOOL)
            for size in [20_000] * 2000 + [300_000] * 200 + [3 << 20] * 100
        ]
        assert tracemalloc.get_traced_memory()[0] > 250 << 20
        del arrays
        assert tracemalloc.get_traced_memory()[0] < 33 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it relies on glibc's allocator")
def test_a_batch_of_medium_arrays_reuses_the_last_ones_pages(tmp_path):
    code = """
        import resource, numpy as np
        from chunkwell_encoders.recycling import recycled_array

        def faults_of_a_batch():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for array in [recycled_array((60_000 + n,), np.dtype(bool)) for n in range(256)]:
                array.fill(True)
            del array
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(min([faults_of_a_batch() for _ in range(4)]))
    """
    assert int(run_script(tmp_path, code)) < 200  # A batch has 3,700 pages.
