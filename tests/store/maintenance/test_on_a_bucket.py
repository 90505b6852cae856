import itertools
import threading

import numpy as np
import pytest

import chunkwell as cw
from support import assert_same, numbered

WORK = {
    "verify": lambda ds, _: ds.verify(),
    "compact": lambda ds, _: ds.compact(),
    "export": lambda ds, path: ds.export(path, format="jsonl", progress=False),
    "copy": lambda ds, path: cw.copy(ds, path, progress=False),
    "loop": lambda ds, _: list(ds),
}


@pytest.mark.parametrize("work", WORK)
def test_many_chunks_are_requested_at_once(bucket, new_path, work):
    local = numbered(new_path(), 0)
    with local.writer(commit_every=1) as writer:
        writer.extend({"id": range(60)})
    cw.copy(local, bucket.url, storage_options=bucket.options, progress=False)
    arrived, four_at_once = itertools.count(1), threading.Event()
    were_joined = []

    def hold_until_four_wait(request):
        """The first three requests for chunks are answered only once a fourth is under way."""
        if request.method == "GET" and "/chunks/" in request.path:
            if next(arrived) == 4:
                four_at_once.set()
            were_joined.append(four_at_once.wait(15))

    bucket.proxy.fault = hold_until_four_wait
    WORK[work](bucket.open(), new_path())
    assert len(were_joined) >= 60 and all(were_joined)
    assert_same(bucket.open()[:]["id"], np.arange(60))
