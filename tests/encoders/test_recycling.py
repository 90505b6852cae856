import platform

import pytest

from support import run_script


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it relies on glibc's allocator")
@pytest.mark.parametrize("count", [1, 16, 256])
def test_a_batch_of_arrays_reuses_the_last_ones_pages(tmp_path, count):
    code = """
        import resource, sys, numpy as np
        from chunkwell_encoders.recycling import recycled_array

        count = int(sys.argv[1])

        def faults_of_a_batch():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            sizes = range(15_000_000 // count, 15_000_000 // count + count)
            for array in [recycled_array((size,), np.dtype(bool)) for size in sizes]:
                array.fill(True)
            del array
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(min([faults_of_a_batch() for _ in range(4)]))
    """
    assert int(run_script(tmp_path, code, count)) < 5  # A batch has 3,700 pages, or 7 huge ones.
