"""Row ids, which identify a row across compaction, restores and branches.

A row's id is its origin, a hash of the layout and branch that it was appended on, and the stored
row number that it had there. Ids are kept as runs, in arrays whose rows are (origin, first number,
count).
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.storage.base import MissingFile, Storage
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, RowIds
from chunkwell.versions.tree import Trees, damaged_file, missing_file
from chunkwell_encoders.base import Array, Damaged, checksum
from chunkwell_encoders.format.deletions import Deletions
from chunkwell_encoders.format.integers import Unpacker, pack

FOLDER = "rows"
_RUNS_IN_MANIFEST = 16


def write_rows_file(lease: Lease, content: bytes) -> tuple[str, str]:
    """Compresses `content` into a durable file in rows/. Returns the file's id and checksum."""
    file_id, data = lease.new_id(), zlib.compress(content, 1)
    lease.storage.write(f"{FOLDER}/{file_id}", [data])
    lease.storage.sync(FOLDER)
    return file_id, f"{checksum(data):016x}"


def read_rows_file(storage: Storage, file_id: str, digest: str) -> bytes:
    key = f"{FOLDER}/{file_id}"
    try:
        if f"{checksum(data := storage.read(key)):016x}" != digest:
            raise damaged_file(storage, key, Damaged("it fails its checksum"))
    except MissingFile:
        raise missing_file(storage, key) from None
    return zlib.decompress(data)


def load_ids(storage: Storage, manifest: Manifest) -> Array:
    """Returns the id runs of all a version's stored rows, in order."""
    ids = manifest.all_row_ids()
    runs = np.array(ids.runs, np.int64).reshape(-1, 3)
    if ids.file is None:
        return runs
    source = Unpacker(memoryview(read_rows_file(storage, *ids.file)))
    earlier = np.stack([source.take_within(0, (1 << 63) - 1) for _ in range(3)], 1)
    return np.concatenate([earlier, runs])


def with_ids(lease: Lease, manifest: Manifest, root: str, runs: Array) -> Manifest:
    """Returns the manifest with these id runs, which are written to a file if there are many."""
    rows = int(runs[:, 2].sum())
    if len(runs) <= _RUNS_IN_MANIFEST:
        return replace(manifest, row_ids=RowIds(root, rows, None, tuple(map(tuple, runs.tolist()))))
    file = write_rows_file(lease, b"".join(map(pack, runs.T)))
    return replace(manifest, row_ids=RowIds(root, rows, file, ()))


def live_runs(runs: Array, deletions: Deletions) -> tuple[Array, Array]:
    """Returns the runs with deleted rows cut out, and the first stored row of each."""
    bounds = np.append(0, runs[:, 2].cumsum())
    cuts = np.unique(np.concatenate([bounds, deletions.starts, deletions.ends]))
    is_live = ~deletions.holds(cuts[:-1])
    starts, counts = cuts[:-1][is_live], np.diff(cuts)[is_live]
    owners = bounds.searchsorted(starts, "right") - 1
    firsts = runs[owners, 1] + starts - bounds[owners]
    return np.stack([runs[owners, 0], firsts, counts], 1), starts


@dataclass(frozen=True)
class Alignment:
    """The rows of several versions, split into spans that each version has whole or not at all.

    A *position* numbers the rows of all the spans in order, so it names the same row in every
    version. A `version` argument is an index into the manifests that were aligned.
    """

    ids: Array
    """The (origin, first number, count) of each span."""
    starts: Array
    """By version and span, the span's first stored row, or -1 if the version lacks the span."""
    positions: Array
    """The position of each span's first row."""

    @property
    def lengths(self) -> Array:
        return self.ids[:, 2]

    def has(self, version: int) -> Array:
        present: Array = self.starts[version] >= 0
        return present

    def stored(self, version: int, positions: Array) -> Array:
        """Returns the stored row at each position, or -1 if the version lacks that row."""
        spans = self.positions.searchsorted(positions, "right") - 1
        starts = self.starts[version, spans]
        return np.where(starts < 0, -1, starts + positions - self.positions[spans])


def align(trees: Trees, manifests: Sequence[Manifest]) -> Alignment:
    """Matches up the live rows of several versions by their ids."""
    if len({manifest.origin for manifest in manifests}) == 1:
        all_runs = [np.array([[one.origin, 0, one.stored_rows]]) for one in manifests]
    elif len({manifest.all_row_ids().root for manifest in manifests}) == 1:
        all_runs = [load_ids(trees.storage, manifest) for manifest in manifests]
    else:
        numbers = sorted({manifest.version for manifest in manifests})
        raise UsageError(
            f"the rows of versions {numbers[0]} and {numbers[-1]} of {trees.storage.name} cannot "
            "be matched: they were renumbered in between with no record of how, as happens when "
            "release 0.1 compacts or restores"
        )
    live = [
        live_runs(runs, load_deletions(trees, manifest))
        for runs, manifest in zip(all_runs, manifests, strict=True)
    ]
    # Lay the origins end to end on one number line, so that each run is an interval. The ends of
    # all the intervals then cut the line into spans.
    all_live = np.concatenate([runs for runs, _ in live])
    origins, owners = np.unique(all_live[:, 0], return_inverse=True)
    extents = np.zeros(len(origins), np.int64)
    np.maximum.at(extents, owners, all_live[:, 1] + all_live[:, 2])
    offsets = extents.cumsum() - extents
    lows = offsets[owners] + all_live[:, 1]
    cuts = np.unique(np.concatenate([lows, lows + all_live[:, 2]]))
    firsts, starts = cuts[:-1], np.full((len(live), len(cuts[1:])), -1)
    for version, (runs, stored) in enumerate(live):
        own, lows = lows[: len(runs)], lows[len(runs) :]
        if len(runs):
            order = own.argsort()
            run = order[own.searchsorted(firsts, "right", order) - 1]
            inside = (own[run] <= firsts) & (firsts < own[run] + runs[run, 2])
            starts[version, inside] = (stored[run] + firsts - own[run])[inside]
    used = (starts >= 0).any(0)
    firsts, lengths = firsts[used], np.diff(cuts)[used]
    owners = offsets.searchsorted(firsts, "right") - 1
    ids = np.stack([origins[owners], firsts - offsets[owners], lengths], 1)
    return Alignment(ids, starts[:, used], lengths.cumsum() - lengths)
