"""Adds, drops and renames columns. No other column's bytes move."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from chunkwell.errors import ConflictError, SchemaError
from chunkwell.read.batch import read_plan, split_rows
from chunkwell.read.plan import Plan
from chunkwell.read.scan import small_plans
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.schema import Column, checked_schema, known_columns, traits_of
from chunkwell.util.failures import blame_row
from chunkwell.util.pool import Pool
from chunkwell.util.progress import progress_bar
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, StoredColumn, new_id
from chunkwell.versions.tree import Trees
from chunkwell.write.column import Sample
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry


def _check_free(manifest: Manifest, name: str, kind: Column) -> None:
    checked_schema({**manifest.schema, name: kind})
    if name in manifest.columns:
        raise SchemaError(f"there is a column {name!r} already")


def _same_column(base: Snapshot, head: Manifest, name: str) -> StoredColumn:
    known_columns(name, base.schema)
    if name not in head.columns or head.columns[name].id != base.manifest.columns[name].id:
        raise ConflictError(f"column {name!r} was dropped or renamed by another writer")
    return head.columns[name]


def drop_column(base: Snapshot, name: str) -> Manifest:
    def change(head: Manifest) -> Manifest:
        _same_column(base, head, name)
        if len(head.columns) == 1:
            raise SchemaError(f"{name!r} is the only column, and a dataset needs one")
        return replace(head, columns={n: c for n, c in head.columns.items() if n != name})

    return commit(base.storage.uncached(), base.manifest, change, f"drop column {name}")


def rename_column(base: Snapshot, old: str, new: str) -> Manifest:
    def change(head: Manifest) -> Manifest:
        _check_free(head, new, _same_column(base, head, old).kind)
        return replace(head, columns={new if n == old else n: c for n, c in head.columns.items()})

    return commit(base.storage.uncached(), base.manifest, change, f"rename column {old} to {new}")


def add_column(
    base: Snapshot,
    name: str,
    kind: Column,
    fn: Callable[[dict[str, Any]], Any],
    inputs: Sequence[str],
    workers: int,
    progress: bool | None,
) -> Manifest:
    manifest = base.manifest
    _check_free(manifest, name, kind)
    with Lease(base.storage.uncached()) as lease:
        writer = RowWriter(lease, {name: kind}, manifest.chunk_size, 0)
        try:
            chunks = _compute(base, writer, name, fn, inputs, workers, progress)
        finally:
            writer.uploads.discard()
        trees = Trees(lease.storage, lease)
        added = StoredColumn(new_id()[:16], kind, trees.append(ChunkIndex(), chunks))
        trees.sync()

        def change(head: Manifest) -> Manifest:
            _check_free(head, name, kind)
            same_rows = (head.layout, head.stored_rows) == (manifest.layout, manifest.stored_rows)
            if not same_rows or any(
                _same_column(base, head, used).table.entries != manifest.columns[used].table.entries
                for used in inputs
            ):
                raise ConflictError(
                    f"rows were added or changed since version {manifest.version}, from which "
                    f"{name!r} was computed; call refresh() and add it again"
                )
            lease.keep()
            return replace(head, columns={**head.columns, name: added})

        return commit(lease.storage, manifest, change, f"add column {name}")


def _compute(
    base: Snapshot,
    writer: RowWriter,
    name: str,
    fn: Callable[[dict[str, Any]], Any],
    inputs: Sequence[str],
    workers: int,
    progress: bool | None,
) -> list[Entry]:
    kind, total = writer.columns[name].kind, base.manifest.stored_rows
    # Deleted rows keep their place in every column. What stands there is never read.
    size = None if kind.nullable else traits_of(kind).codec.plain_size
    filler: Sample = (
        (b"", None) if size is None else (bytes(size), traits_of(kind).codec.fixed_shape)
    )

    def compute(task: tuple[range, Plan]) -> list[tuple[int, Sample]]:
        (numbers, plan), samples = task, []
        for number, row in enumerate(
            split_rows(base, read_plan(plan), len(numbers)), numbers.start
        ):
            try:
                value = fn(row)
            except Exception as error:
                raise blame_row(error, number, f"the function for {name!r}") from error
            samples.append((base.route_one(number)[1], writer.encode(name, value, number)))
        return samples

    def fill_to(stored: int) -> None:
        while writer.count < stored:
            writer.add([filler])

    pool: Pool[list[tuple[int, Sample]]] = Pool("column", workers, 2 * workers)
    with pool, progress_bar(progress, name, base.length, "row") as bar:
        for samples in pool.map(compute, small_plans(View(base, inputs), max_rows=64)):
            for stored, sample in samples:
                fill_to(stored)
                writer.add([sample])
            bar.update(len(samples))
    fill_to(total)
    return writer.finish()[name]
