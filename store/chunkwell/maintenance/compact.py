"""Merges small chunks and drops deleted rows, keeping the order and re-encoding nothing."""

import warnings
from dataclasses import replace
from itertools import groupby, islice

from chunkwell.errors import ConflictError, CorruptionError
from chunkwell.read.chunks import ChunkPlace, open_chunks
from chunkwell.read.runs import fetch_run
from chunkwell.read.scan import intact_chunks
from chunkwell.read.tables import Snapshot
from chunkwell.storage.base import Storage
from chunkwell.util.progress import progress_bar
from chunkwell.versions import log
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, new_id
from chunkwell.versions.row_ids import live_runs, load_ids, with_ids
from chunkwell.versions.tree import Trees
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.deletions import Deletions
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_FOOTERS_AT_ONCE = 256


def compact(storage: Storage, progress: bool | None) -> Manifest:
    with Lease(storage) as lease:
        trees, uploads = Trees(storage, lease), Uploads(lease)
        base = Snapshot(trees, log.read_newest(storage))
        manifest = base.manifest
        trees.load_children([column.table for column in manifest.columns.values()])
        before = {column.id: trees.chunks(column.table) for column in manifest.columns.values()}
        try:
            after = _rewrite_chunks(base, before, uploads, progress)
            uploads.finish()
        finally:
            uploads.discard()
        if after == before:
            return manifest

        def change(head: Manifest) -> Manifest:
            now = {column.id: trees.chunks(column.table) for column in head.columns.values()}
            was_only_appended_to = (
                now.keys() == before.keys()
                and head.layout == manifest.layout
                and head.deleted.entries == manifest.deleted.entries
                and all(now[key][: len(old)] == old for key, old in before.items())
            )
            if not was_only_appended_to:
                raise ConflictError(
                    f"dataset {storage.name} was edited while it was being compacted; compact again"
                )
            tables = {
                key: trees.append(ChunkIndex(), after[key] + now[key][len(old) :])
                for key, old in before.items()
            }
            trees.sync()
            compacted = head.with_tables(tables)
            if manifest.deleted.rows:
                compacted = _renumbered(lease, head, compacted, base.deletions)
            lease.keep()
            return compacted

        return commit(storage, manifest, change, "compact")


def _renumbered(lease: Lease, head: Manifest, compacted: Manifest, gone: Deletions) -> Manifest:
    """Returns `compacted` without its record of deletions, and with each live row's id kept."""
    compacted = replace(compacted, deleted=ChunkIndex(), layout=new_id(), row_ids=None)
    try:
        runs, _ = live_runs(load_ids(lease.storage, head), gone)
    except CorruptionError as error:
        lost = "The rows get new ids, and earlier versions can no longer be diffed or merged"
        warnings.warn(f"{error}. {lost}", stacklevel=1)
        return compacted
    return with_ids(lease, compacted, head.all_row_ids().root, runs)


def _rewrite_chunks(
    base: Snapshot, chunks: dict[str, list[Entry]], uploads: Uploads, progress: bool | None
) -> dict[str, list[Entry]]:
    """Rewrites runs of small or partly deleted chunks, and returns each column's chunks by id.

    The reads for all columns are issued together.
    """
    places = [
        ChunkPlace(base.columns[name], start, entry, start)
        for name, column in base.manifest.columns.items()
        for start, entry in zip(
            ChunkIndex(chunks[column.id]).starts, chunks[column.id], strict=False
        )
    ]
    gone, small = base.deletions, _small_chunks(places, base.manifest.chunk_size)

    def live_rows(place: ChunkPlace) -> int:
        return gone.row_number(place.start + place.entry.rows) - gone.row_number(place.start)

    def needs_work(place: ChunkPlace) -> bool:
        return place in small or live_rows(place) < place.entry.rows

    runs = []
    groups = groupby(places, lambda place: (place.column, needs_work(place)))
    for (column, is_candidate), group in groups:
        run = list(group)
        # A lone small chunk has nothing to merge with, so it stays unless it has deleted rows.
        is_rewritten = is_candidate and (len(run) > 1 or live_rows(run[0]) < run[0].entry.rows)
        runs.append((column, is_rewritten, [place for place in run if live_rows(place)]))
    to_read = [place for _, is_rewritten, run in runs if is_rewritten for place in run]
    read = intact_chunks(to_read)
    result: dict[str, list[Entry]] = {key: [] for key in chunks}
    with progress_bar(progress, "compact", len(to_read), "chunk") as bar:
        for column, is_rewritten, run in runs:
            if not is_rewritten:
                result[column.stored.id] += [place.entry for place in run]
                continue
            writer = column_writer(column.stored.kind, base.manifest.chunk_size, uploads)
            for place, plan in islice(read, len(run)):
                first = gone.row_number(place.start)
                live = gone.stored_range(first, first + live_rows(place))
                writer.add_run(fetch_run(plan).take(live - place.start))
                bar.update()
            writer.flush()
            result[column.stored.id] += writer.entries
    return result


def _small_chunks(places: list[ChunkPlace], target: int) -> set[ChunkPlace]:
    """Returns the chunks that are under half full.

    Their footers are read for the decoded size, since a full chunk can compress to a small file.
    """
    likely = [p for p in places if 2 * p.entry.size < target and 2 * p.entry.rows < MAX_CHUNK_ROWS]
    small = set()
    for first in range(0, len(likely), _FOOTERS_AT_ONCE):
        some = likely[first : first + _FOOTERS_AT_ONCE]
        opened = zip(some, open_chunks(some, lambda _: False), strict=True)
        small |= {place for place, chunk in opened if 2 * chunk.footer.size < target}
    return small
