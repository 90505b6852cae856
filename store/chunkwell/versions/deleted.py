"""Reads and extends a version's deletion map, which is a few pages of decreasing size."""

from dataclasses import replace

from chunkwell.errors import CorruptionError
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.deletions import Deletions


def load_deletions(trees: Trees, manifest: Manifest) -> Deletions:
    pages = [trees.read_checked(entry, Deletions.decode) for entry in manifest.deleted.entries]
    deletions = Deletions.union(pages)
    beyond = deletions.ends.max(initial=0) > manifest.stored_rows
    if beyond or deletions.count != manifest.deleted.rows:
        raise CorruptionError(
            f"dataset {trees.storage.name}: the deletion map of version {manifest.version} "
            "disagrees with its manifest"
        )
    return deletions


def with_deleted(trees: Trees, manifest: Manifest, stored: Array) -> Manifest:
    """Returns the manifest with the `stored` rows deleted too, and writes a page for them.

    Pages of similar size are merged, so they stay few and each row is rewritten O(log n) times.
    """
    added = Deletions.of(stored[~load_deletions(trees, manifest).holds(stored)])
    if not added.count:
        return manifest
    entries = list(manifest.deleted.entries)
    while entries and entries[-1].size < 2 * len(added.encode()):
        added = Deletions.union([added, trees.read_checked(entries.pop(), Deletions.decode)])
    data = added.encode()
    entries.append(Entry(trees.new_id(), 1, added.count, 1, len(data), 0, f"{checksum(data):016x}"))
    trees.write_page(entries[-1], data)
    return replace(manifest, deleted=ChunkIndex(entries))
