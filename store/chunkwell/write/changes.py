"""Applies a writer's changes to the newest version, which may not be the one that it opened."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chunkwell.errors import ConflictError
from chunkwell.schema import Column, class_names, numbers_alike
from chunkwell.versions.commit import commit
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees, fills_root
from chunkwell.write.edits import Collision, Edits
from chunkwell.write.uploads import Uploads
from chunkwell_encoders.format.chunk_index import Entry


@dataclass
class Changes:
    """What a writer changed since `base`. `kinds` and `appended` are keyed by column id."""

    base: Manifest
    kinds: Mapping[str, Column]
    attrs: str
    appended: Mapping[str, Sequence[Entry]]
    imported: dict[str, Any] | None
    edits: Edits | None = None
    layout: str = ""
    """The layout of the version whose stored row numbers the edits use."""
    others_attrs: Collection[str] = ()
    """The keys of `attrs` that other writers set after this one opened and before `base`."""
    prepare: Callable[[Manifest], Manifest] | None = None
    """A schema change to apply to the newest version first. `base` already includes it."""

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
        return replace(head, imported=self.imported)

    def _merge_rows(self, head: Manifest, trees: Trees, lease: Lease) -> Manifest:
        for check in self.edits.checks if self.edits else ():
            check(head)
        if self.edits and not self.edits.is_empty:
            if head.layout != self.layout:
                raise Collision("compact() or restore() has renumbered the rows")
            head = self.edits.apply(self.base, head, trees, Uploads(lease))
        if not any(self.appended.values()):
            return head
        tables = {column.id: column.table for column in head.columns.values()}
        if tables.keys() != self.appended.keys():
            raise Collision("a column was added or dropped")
        trees.load_children([t for key, t in tables.items() if fills_root(t, self.appended[key])])
        return head.with_tables(
            {key: trees.append(tables[key], self.appended[key]) for key in tables}
        )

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
