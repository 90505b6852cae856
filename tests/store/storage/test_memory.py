import multiprocessing
import pickle
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler
from operator import getitem, methodcaller

import pytest

import chunkwell as cw
from support import numbered


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_a_worker_reads_a_copy_and_cannot_change_it(start):
    ds = numbered(f"memory://{uuid.uuid4().hex}", 5000)
    assert len(pickle.dumps(ds)) < 600
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        assert pool.submit(getitem, ds, 4321).result()["id"] == 4321
        assert (len(ForkingPickler.dumps(ds)) < 600) == (start == "fork")
        with ds.writer() as writer:
            writer.append({"id": -1})
        assert pool.submit(getitem, ds, 5000).result()["id"] == -1
        with pytest.raises(cw.UsageError, match="would be lost"):
            pool.submit(methodcaller("tag", "lost"), ds).result()
        returned = pool.submit(methodcaller("select", [7]), ds)
        assert returned.result()["id"][:].tolist() == [7]
    ds.tag("kept")
