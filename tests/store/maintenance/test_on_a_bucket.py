import time

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.maintenance.export import export
from chunkwell.read.views import view_of
from support import assert_same, numbered

WORK = {
    "verify": lambda ds, _: ds.verify(),
    "compact": lambda ds, _: ds.compact(),
    "export": lambda ds, path: export(view_of(ds), path, "jsonl", False),
    "copy": lambda ds, path: cw.copy(ds, path, progress=False),
    "loop": lambda ds, _: list(ds),
}


@pytest.mark.parametrize("work", WORK)
def test_many_chunks_are_requested_at_once(bucket, new_path, work):
    local = numbered(new_path(), 0)
    with local.writer(commit_every=1) as writer:
        writer.extend({"id": range(60)})
    cw.copy(local, bucket.url, storage_options=bucket.options, progress=False)
    waiting, crowds = [], []

    def count_overlaps(request):
        if request.method == "GET" and "/chunks/" in request.path:
            waiting.append(request)
            time.sleep(0.2)
            crowds.append(len(waiting))
            waiting.pop()

    bucket.proxy.fault = count_overlaps
    WORK[work](bucket.open(), new_path())
    assert len(crowds) >= 60 and np.median(crowds) >= 4
    assert_same(bucket.open()[:]["id"], np.arange(60))
