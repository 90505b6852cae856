"""Where a history's datasets lie, and how small its budgets and thresholds are."""

import errno
import importlib
import itertools
import os
import uuid
from contextlib import ExitStack, contextmanager
from unittest import mock

import fsspec

import chunkwell as cw
import servers
from chunkwell.read import cache, paging
from chunkwell.storage import disk_activity, mapping
from chunkwell_encoders.codecs.events import EventsCodec
from chunkwell_encoders.codecs.tensor import SequenceCodec, TensorCodec

# Each is given one of these values in half of the histories, so that small data passes it.
LIMITS = {
    "chunkwell.analysis.blocks": {"BLOCK_ROWS": [1, 9], "_LAYERED_ROWS": [1, 9]},
    "chunkwell.analysis.describing": {"_PART_NUMBERS": [5000]},
    "chunkwell.analysis.nearest": {"_NUMBERS_AT_ONCE": [50]},
    "chunkwell.interchange.arrow_scan": {
        "_FIRST_ROWS": [2, 50],
        "_MOST_CHUNKS": [3],
        "FETCH_BYTES": [300],
    },
    "chunkwell.curation.splicing": {"FETCH_BYTES": [300]},
    "chunkwell.read.batch": {"DIRECT_BYTES": [300], "_SHORT_RECORDING": [30]},
    "chunkwell.read.bin_packing": {"_AT_ONCE": [2]},
    "chunkwell.read.chunks": {
        "_DIRECT_READS": [3],
        "DIRECT_BYTES": [300],
        "_LARGE_READ": [500],
    },
    "chunkwell.read.column_view": {"_PARTS_BYTES": [900]},
    "chunkwell.read.derived": {
        "_MAX_DEPTH": [1, 2],
        "_PARTS_TO_GROUP": [2],
        "_DEDUPLICATE_FROM": [3],
    },
    "chunkwell.read.element_ranges": {"FETCH_BYTES": [300]},
    "chunkwell.read.fetch": {
        "_LOCAL_GAP": [0],
        "_DENSE_ROWS": [2, 9999],
        "_HOT_READS": [3],
        "_LARGEST_DECODED_CHUNK": [200],
    },
    "chunkwell.read.in_memory": {"MAX_CHUNK_ROWS": [7]},
    "chunkwell.read.paging": {"_PROBE_EVERY_BYTES": [700], "_LARGEST_WHOLE_CHUNK": [9000]},
    "chunkwell.read.plan": {"_MANY_ROWS": [3]},
    "chunkwell.read.runs": {"FETCH_BYTES": [300]},
    "chunkwell.read.scan": {
        "FETCH_BYTES": [300, 20_000],
        "_FIRST_PLAN_ROWS": [2],
        "_GROUP_BYTES": [5000],
        "_GROUP_CHUNKS": [3],
    },
    "chunkwell.read.sequence_survey": {"_ROWS_AT_ONCE": [3]},
    "chunkwell.read.step_frames": {"_DECODED_BYTES": [999]},
    "chunkwell.read.tiles": {"_FETCH_BYTES": [500], "_FETCH_TILES": [3], "_TILES_AT_ONCE": [2]},
    "chunkwell.read.values": {"_GATHER_BYTES": [400], "_MANY_ROWS": [2]},
    "chunkwell.read.windowing": {"_ROWS_AT_ONCE": [3], "_DECODED_BYTES": [999]},
    "chunkwell.storage.local": {"_MIN_MAP_BYTES": [1]},
    "chunkwell.storage.mapping": {"_MAX_MAPS": [4, 9999]},
    "chunkwell.stream.readahead": {"_SCATTERED_ROWS": [4], "REMOTE_GAP": [0, 200]},
    "chunkwell.stream.memory": {"LARGE_BYTES": [9]},
    "chunkwell.stream.recipe": {
        "_PORTION_BYTES": [3000],
        "_PORTION_BYTES_OF_EVENTS": [3000],
        "_BYTES_TOGETHER": [3000],
    },
    "chunkwell.stream.stages.read": {"LARGE_BYTES": [9], "_MOST_BYTES_TOGETHER": [5000]},
    "chunkwell.stream.sharding": {"ROWS_PER_LOOKUP": [5]},
    "chunkwell.stream.window": {"_LEAST_RUNS": [3]},
    "chunkwell.util.permutation": {"_MAX_TABLE_LENGTH": [2]},
    "chunkwell.versions.tree": {"_CACHED_PAGES": [2], "MAX_PAGE_ENTRIES": [4]},
    "chunkwell.write.edits": {"FETCH_BYTES": [9]},
    "chunkwell.write.keys": {"MAX_CHUNK_ROWS": [50]},
    "chunkwell_encoders.codecs.events": {"PIECE_EVENTS": [256]},
    "chunkwell_encoders.codecs.records": {"_STRETCH_BYTES": [100]},
    "chunkwell_encoders.codecs.tensor": {"_STRETCH_BYTES": [200]},
}
_MODULES = {name: importlib.import_module(name) for name in LIMITS}


def _failing_at_times(map_file):
    calls = itertools.count()

    def short_of_address_space(descriptor, size, writable=False):
        if not writable and next(calls) % 7 == 3:
            raise OSError(errno.ENOMEM, "injected")
        return map_file(descriptor, size, writable)

    return short_of_address_space


@contextmanager
def drawn_limits(rng):
    """Shrinks budgets and thresholds, and may have the disk seem busy. Gives what it drew."""
    drawn = {}
    with ExitStack() as stack:

        def patch(holder, name, value):
            drawn[f"{getattr(holder, '__name__', 'budget').rpartition('.')[2]}.{name}"] = value
            stack.enter_context(mock.patch.object(holder, name, value))

        for module, limits in LIMITS.items():
            for name, values in limits.items():
                value = rng.choice(values)
                if rng.random() < 0.5:
                    patch(_MODULES[module], name, value)
        patch(cache.open_chunks, "limit", rng.choice([20_000, 150_000, 128 << 20, 128 << 20]))
        patch(cache.unmapped_chunks, "limit", rng.choice([20_000, 512 << 20]))
        if rng.random() < 0.2:
            patch(cache.open_chunks, "spare", lambda _: 0)
        patch(cache.decoded_chunks, "limit", rng.choice([300, 5000, 128 << 20]))
        patch(TensorCodec, "divide_above", rng.choice([500, TensorCodec.divide_above]))
        patch(SequenceCodec, "divide_above", TensorCodec.divide_above)
        patch(SequenceCodec, "block_bytes", rng.choice([64, SequenceCodec.block_bytes]))
        # Release 0.1 gave a short recording no cut.
        patch(EventsCodec, "divide_above", rng.choice([0, 2000]))
        patch(paging, "memory_bytes", rng.choice([lambda: 1000, paging.memory_bytes]))
        calls, every = itertools.count(), rng.choice([1, 40, 10**9, 10**9, 10**9])
        patch(disk_activity, "_disk_reads", lambda: next(calls) // every)
        for name in "_last_reads", "_busy_calls":
            stack.enter_context(mock.patch.object(disk_activity, name, 0))
        if rng.random() < 0.2:
            patch(mapping, "map_file", _failing_at_times(mapping.map_file))
        yield drawn
    cache.open_chunks.evict_where(lambda _: True)


class Store:
    """An unused place for a dataset. Each handle that it opens may reach it in another way."""

    def __init__(self, rng, folder):
        name, self.options = uuid.uuid4().hex, None
        self.cache_dir, self.cache_size = folder / f"cache {name}", rng.choice([150_000, 10**9])
        self.url = rng.choice([str(folder / name), f"memory://{name}"])
        self.is_local = "://" not in self.url
        if rng.random() < 0.3 and not self.is_local and (port := os.environ.get("S3_PORT")):
            self.url, self.options = f"s3://data/{name}", servers.options_for(int(port))

    def create(self, rng, columns):
        schema = {name: column.kind for name, column in columns.items()}
        row_bytes = 8 * sum(column.weight for column in columns.values())
        size = rng.choice([row_bytes * 20, row_bytes * 200, row_bytes * 200, "8MiB", "8MiB"])
        return cw.create(self.url, schema, chunk_size=size, storage_options=self.options)

    def open(self, rng, version=None):
        options = {"storage_options": self.options, "pread": rng.random() < 0.3}
        if rng.random() < (0.15 if self.is_local else 0.5):
            return self.mount(version=version, pread=options["pread"])
        return cw.open(self.url, version, **options)

    def mount(self, **options):
        return cw.mount(
            self.url, self.cache_dir, self.cache_size, storage_options=self.options, **options
        )

    def remove(self):
        if self.url.startswith("memory"):
            fsspec.filesystem("memory").rm(self.url, recursive=True)
