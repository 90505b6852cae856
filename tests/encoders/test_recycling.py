import platform

import pytest

from support import run_script


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it relies on glibc's allocator")
@pytest.mark.parametrize("count, size", [(1, 15e6), (1, 30e6), (16, 50e6), (256, 50e6)])
def test_a_batch_of_arrays_reuses_the_last_ones_pages(tmp_path, count, size):
    code = """
        import resource, sys, numpy as np
        from chunkwell_encoders.recycling import recycled_array

        count, size = map(int, sys.argv[1:])

        def faults_of_a_batch():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            sizes = range(size, size + count)
            for array in [recycled_array((one,), np.dtype(bool)) for one in sizes]:
                array.fill(True)
            del array
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        print(min([faults_of_a_batch() for _ in range(4)]))
    """
    faults = int(run_script(tmp_path, code, count, int(size / count)))
    assert faults < 5  # The smallest batch has 3,700 pages, or 7 huge ones.
