"""Drops and renames columns. Only the manifest changes."""

from dataclasses import replace

from chunkwell.errors import ConflictError, SchemaError
from chunkwell.read.tables import Snapshot
from chunkwell.schema import Column, checked_schema, known_columns
from chunkwell.versions.commit import commit
from chunkwell.versions.manifest import Manifest, StoredColumn


def check_free(manifest: Manifest, name: str, kind: Column, advice: str = "") -> None:
    """Raises unless a column of this name and kind can be added. `advice` ends the message."""
    checked_schema({**manifest.schema, name: kind})
    if name in manifest.columns:
        raise SchemaError(f"there is a column {name!r} already{advice}")


def same_column(base: Snapshot, head: Manifest, name: str) -> StoredColumn:
    """Returns `head`'s column `name`. Raises if it is not the column of that name in `base`."""
    known_columns(name, base.schema)
    if name not in head.columns or head.columns[name].id != base.manifest.columns[name].id:
        raise ConflictError(f"column {name!r} was dropped or renamed by another writer")
    return head.columns[name]


def drop_column(base: Snapshot, name: str) -> Manifest:
    def change(head: Manifest) -> Manifest:
        same_column(base, head, name)
        if len(head.columns) == 1:
            raise SchemaError(f"{name!r} is the only column, and a dataset needs one")
        return replace(head, columns={n: c for n, c in head.columns.items() if n != name})

    return commit(base.storage.uncached(), base.manifest, change, f"drop column {name}")


def rename_column(base: Snapshot, old: str, new: str) -> Manifest:
    def change(head: Manifest) -> Manifest:
        check_free(head, new, same_column(base, head, old).kind)
        return replace(head, columns={new if n == old else n: c for n, c in head.columns.items()})

    return commit(base.storage.uncached(), base.manifest, change, f"rename column {old} to {new}")
