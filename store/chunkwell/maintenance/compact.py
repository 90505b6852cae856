"""Merges small chunks and drops deleted rows, keeping the order and re-encoding nothing."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from chunkwell.errors import ConflictError
from chunkwell.read.tables import Snapshot
from chunkwell.storage.base import Storage
from chunkwell.util.progress import progress_bar
from chunkwell.versions import log
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.versions.tree import Trees
from chunkwell.write.column import ColumnWriter
from chunkwell.write.edits import stored_samples
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.limits import MAX_CHUNK_ROWS


def compact(storage: Storage, progress: bool | None) -> Manifest:
    with Lease(storage) as lease:
        trees, uploads = Trees(storage, lease.new_id), Uploads(lease)
        base = Snapshot(trees, log.read_newest(storage))
        manifest = base.manifest
        before = {column.id: trees.chunks(column.table) for column in manifest.columns.values()}
        after = {}
        try:
            with progress_bar(progress, "compact", len(before), "column") as bar:
                for name, column in manifest.columns.items():
                    after[column.id] = _compacted(base, name, before[column.id], uploads)
                    bar.update()
            uploads.finish()
        finally:
            uploads.discard()
        if after == before:
            return manifest

        def change(head: Manifest) -> Manifest:
            now = {column.id: trees.chunks(column.table) for column in head.columns.values()}
            if (
                now.keys() != before.keys()
                or (head.layout, head.deleted.entries)
                != (manifest.layout, manifest.deleted.entries)
                or any(now[key][: len(old)] != old for key, old in before.items())
            ):
                raise ConflictError(
                    f"dataset {storage.name} was edited while it was being compacted; compact again"
                )
            tables = {
                key: trees.append(ChunkIndex(), after[key] + now[key][len(old) :])
                for key, old in before.items()
            }
            trees.sync()
            lease.keep()
            layout = new_id() if manifest.deleted.rows else head.layout
            return replace(head.with_tables(tables), deleted=ChunkIndex(), layout=layout)

        return commit(storage, manifest, change, "compact")


def _compacted(base: Snapshot, name: str, chunks: list[Entry], uploads: Uploads) -> list[Entry]:
    reader, gone, target = base.readers[name], base.deletions, base.manifest.chunk_size

    def has_deleted(start: int, entry: Entry) -> bool:
        return gone.row_number(start + entry.rows) - gone.row_number(start) < entry.rows

    def needs_work(placed: tuple[int, Entry]) -> bool:
        start, entry = placed
        if has_deleted(start, entry):
            return True
        if 2 * entry.size >= target or 2 * entry.rows >= MAX_CHUNK_ROWS:
            return False
        # A chunk can be full and still small on disk.
        return 2 * reader.load(start, entry, start).footer.positions.total < target

    result: list[Entry] = []
    for wanting, group in groupby(zip(ChunkIndex(chunks).starts, chunks, strict=False), needs_work):
        run = list(group)
        if not wanting or (len(run) == 1 and not has_deleted(*run[0])):
            result += [entry for _, entry in run]
            continue
        writer = ColumnWriter(reader.kind, target, uploads)
        for start, entry in run:
            live = np.flatnonzero(~gone.holds(np.arange(start, start + entry.rows))).tolist()
            samples = stored_samples(reader, start, entry) if live else []
            for row in live:
                writer.add(samples[row])
        writer.flush()
        result += writer.entries
    return result
