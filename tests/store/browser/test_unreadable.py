import numpy as np
import pytest

import chunkwell as cw
from chunkwell.browser.unreadable import unreadable_rows
from support import chunk_files, flip, write


def fails(view, row):
    try:
        view["n"][row]
    except (cw.CorruptionError, cw.StorageError):
        return True
    return False


@pytest.mark.parametrize("harm", ["block", "footer", "missing", "unopenable"])
def test_the_rows_that_are_left_out_are_those_that_fail(new_path, harm):
    schema, path = {"n": cw.Tensor("int64", (100,))}, new_path()
    ds = write(path, schema, {"n": np.arange(30_000).reshape(300, 100)}, chunk_size="64KiB")
    with ds.writer() as writer:
        writer.delete([0, 100, 101])
    file = chunk_files(ds, "n")[1]
    if harm in ("block", "footer"):
        flip(file, 30_000 if harm == "block" else -20)
    else:
        file.unlink()
    if harm == "unopenable":
        file.mkdir()
    ds, healthy = cw.open(path), write(new_path(), schema, {"n": np.zeros((5, 100), int)})
    shuffled = ds.select(np.random.default_rng(0).permutation(len(ds)))
    for view in ds, cw.concat([healthy, shuffled, ds.select(range(90, 130))]):
        expected = [fails(view, row) for row in range(len(view))]
        assert unreadable_rows(view._table, "n").tolist() == expected and any(expected)
