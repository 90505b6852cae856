import chunkwell as cw
from recordings import SCHEMA, recording, sliding
from support import assert_same

ROWS = [recording(number, 1_000_000) for number in range(2)]
EXPECTED = sliding(ROWS, 2000, 19_000)
BLOCK_BYTES = 16_384 * 2


def fetched(requests):
    return sum(request.size for request in requests)


def test_only_the_blocks_under_a_window_are_fetched(bucket):
    ds = bucket.write(SCHEMA, ROWS, chunk_size="1MiB")
    with bucket.requests() as making:
        view = ds.windows("events", "2ms", "19ms")
    assert fetched(making) < 5 * BLOCK_BYTES
    view[0], view[-1]
    with bucket.requests() as reading:
        assert_same(view[3], EXPECTED[3])
    assert len(reading) == 1 and BLOCK_BYTES / 2 < fetched(reading) < 3 * BLOCK_BYTES
    for shuffle in False, True:
        with bucket.requests() as streaming:
            batches = list(bucket.open().windows("events", "2ms", "19ms").stream(1, shuffle))
        batches.sort(key=lambda batch: (batch["source_row"], batch["window_start"]))
        assert_same([b["events"][0] for b in batches], [row["events"] for row in EXPECTED])
        assert fetched(streaming) < (5 + 3 * len(EXPECTED)) * BLOCK_BYTES


def test_warmed_windows_read_offline(bucket, tmp_path):
    bucket.write(SCHEMA, ROWS)
    options = {"cache_dir": tmp_path, "storage_options": bucket.options}
    cw.mount(bucket.url, **options).windows("events", "2ms", "19ms").warm()
    with bucket.requests() as made:
        offline = cw.mount(bucket.url, offline=True, **options)
        assert_same(list(offline.windows("events", "2ms", "19ms")), EXPECTED)
    assert not made
