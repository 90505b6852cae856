"""Applies a writer's changes to the newest version, which may not be the one that it opened."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chunkwell.errors import ConflictError
from chunkwell.schema import Column, class_names, numbers_alike
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees, fills_root
from chunkwell.write.edits import Collision, Edits
from chunkwell.write.tiles import column_writer
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry


@dataclass
class Changes:
    """What a writer changed since `base`. `kinds` and `appended` are keyed by column id."""

    base: Manifest
    names: Mapping[str, str]
    """The id of each of the writer's columns, by the name that it knows."""
    kinds: Mapping[str, Column]
    attrs: str
    appended: Mapping[str, Sequence[Entry]]
    imported: dict[str, Any] | None
    edits: Edits | None = None
    others_attrs: Collection[str] = ()
    """The keys of `attrs` that other writers set after this one opened and before `base`."""
    prepare: Callable[[Manifest], Manifest] | None = None
    """A schema change to apply to the newest version first. `base` already includes it."""
    _nones: dict[str, list[Entry]] = field(default_factory=dict, init=False)
    """The chunks of None for each column that others have added, kept in case of a retry."""

    def is_empty(self) -> bool:
        base = self.base
        return (
            not (any(self.appended.values()) or (self.edits and not self.edits.is_empty))
            and (self.attrs, self.imported) == (base.attrs, base.imported)
            and all(self.kinds.get(c.id, c.kind) == c.kind for c in base.columns.values())
        )

    def commit(self, lease: Lease, message: str) -> Manifest:
        trees = Trees(lease.storage, lease)

        def apply(head: Manifest) -> Manifest:
            head = self.prepare(head) if self.prepare else head
            head = self._merge_labels(replace(head, attrs=self._merge_attrs(head)))
            head = self._merge_rows(self._merge_import(head), trees, lease)
            trees.sync()
            lease.keep()
            return head

        try:
            return commit(lease.storage, self.base, apply, message)
        except Collision as collision:
            raise ConflictError(
                f"dataset {lease.storage.name}: since this write began, {collision}. "
                "Nothing was committed; call refresh() and make the change again"
            ) from collision.__cause__

    def _merge_import(self, head: Manifest) -> Manifest:
        if self.imported == self.base.imported:
            return head
        if head.imported != self.base.imported:
            raise Collision("another process has imported into it")
        is_alone = self.names == {name: column.id for name, column in head.columns.items()}
        # Only a dataset that holds nothing but the start of an import may be started over.
        progress = self.imported if is_alone else {**(self.imported or {}), "unfinished": None}
        return replace(head, imported=progress)

    def _merge_rows(self, head: Manifest, trees: Trees, lease: Lease) -> Manifest:
        for check in self.edits.checks if self.edits else ():
            check(head)
        if self.edits:
            self.edits.move_to(trees, head)
            if not self.edits.is_empty:
                head = self.edits.apply(trees, Uploads(lease))
        if not any(self.appended.values()):
            return head
        tables = {column.id: column.table for column in head.columns.values()}
        if tables.keys().isdisjoint(self.appended):
            raise Collision("all its columns were replaced")
        added = {
            column.id: self.appended.get(column.id) or self._in_new_column(head, name, lease)
            for name, column in head.columns.items()
        }
        trees.load_children([t for key, t in tables.items() if fills_root(t, added[key])])
        return head.with_tables({key: trees.append(tables[key], added[key]) for key in tables})

    def _in_new_column(self, head: Manifest, name: str, lease: Lease) -> Sequence[Entry]:
        """Returns the appended rows' chunks in a column that was added since the writer opened."""
        column, ours = head.columns[name], self.names.get(name)
        if ours and all(other.id != ours for other in head.columns.values()):
            if self.kinds[ours] == column.kind:
                return self.appended[ours]
            if any(entry.footer for entry in self.appended[ours]):  # Not all are None.
                raise Collision(f"column {name!r} was replaced by one of another kind")
        if not column.kind.nullable:
            raise Collision(
                f"column {name!r} was added, and the appended rows have no value for it (with "
                "nullable=True they would get None)"
            )
        if column.id not in self._nones:
            count = ChunkIndex(next(iter(self.appended.values()))).rows
            writer = column_writer(column.kind, head.chunk_size, uploads := Uploads(lease))
            writer.add_fillers(count)
            writer.flush()
            uploads.finish()
            self._nones[column.id] = writer.entries
        return self._nones[column.id]

    def _merge_attrs(self, head: Manifest) -> str:
        if self.attrs == self.base.attrs:
            return head.attrs
        if head.attrs == self.base.attrs and not self.others_attrs:
            return self.attrs
        ours, merged = decode_attrs(self.attrs), decode_attrs(head.attrs)
        theirs = {*changed_attrs(self.base.attrs, head.attrs), *self.others_attrs}
        for key in changed_attrs(self.base.attrs, self.attrs):
            if attr_text(ours, key) == attr_text(merged, key):
                continue
            if key in theirs:
                raise Collision(f"another writer has set attrs[{key!r}]")
            if key in ours:
                merged[key] = ours[key]
            else:
                del merged[key]
        return encode_attrs(merged)

    def _merge_labels(self, head: Manifest) -> Manifest:
        columns = dict(head.columns)
        for name, column in head.columns.items():
            kind = self.kinds.get(column.id, column.kind)
            if kind is column.kind:
                continue
            if not numbers_alike(kind, column.kind):
                raise Collision(f"other label names were added to {name!r}")
            if len(class_names(kind)) > len(class_names(column.kind)):
                columns[name] = replace(column, kind=kind)
        return replace(head, columns=columns)


def changed_attrs(before: str, after: str) -> list[str]:
    old, new = decode_attrs(before), decode_attrs(after)
    return [key for key in {**old, **new} if attr_text(old, key) != attr_text(new, key)]


def attr_text(attrs: dict[str, Any], key: str) -> str | None:
    """Returns an attribute as JSON for comparing, since in Python NaN != NaN and True == 1."""
    return json.dumps(attrs[key], sort_keys=True) if key in attrs else None
