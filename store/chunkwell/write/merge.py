"""Applies a writer's changes to the newest version, which may not be the one that it opened."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from chunkwell.errors import ConflictError
from chunkwell.schema import Column, Label
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees
from chunkwell_encoders.chunk_index import Entry


@dataclass
class Changes:
    """What a writer did to `base`. Columns go by their names in `base`."""

    base: Manifest
    schema: Mapping[str, Column]
    attrs: str
    appended: Mapping[str, Sequence[Entry]]
    imported: dict[str, Any] | None

    def is_empty(self) -> bool:
        return (
            not any(self.appended.values())
            and self.attrs == self.base.attrs
            and self.imported == self.base.imported
            and self.schema == self.base.schema
        )

    def apply(self, head: Manifest, trees: Trees) -> Manifest:
        head = replace(head, attrs=self._merge_attrs(head, trees))
        head = self._merge_labels(head, trees)
        if self.imported != self.base.imported:
            if head.imported != self.base.imported:
                raise self._conflict(head, trees, "another process imported into it")
            head = replace(head, imported=self.imported)
        if any(self.appended.values()):
            tables = {column.id: column.table for column in head.columns.values()}
            if tables.keys() != {column.id for column in self.base.columns.values()}:
                raise self._conflict(head, trees, "the columns have changed")
            for name, entries in self.appended.items():
                column_id = self.base.columns[name].id
                tables[column_id] = trees.append(tables[column_id], entries)
            head = head.with_tables(tables)
        trees.sync()
        return head

    def _conflict(self, head: Manifest, trees: Trees, what: str) -> ConflictError:
        return ConflictError(
            f"dataset {trees.storage.name}: {what} between version {self.base.version}, which "
            f"this writer opened, and version {head.version}; nothing was committed. "
            "Call refresh() and make the change again"
        )

    def _merge_attrs(self, head: Manifest, trees: Trees) -> str:
        if self.attrs == self.base.attrs or head.attrs == self.base.attrs:
            return head.attrs if self.attrs == self.base.attrs else self.attrs
        base, ours, merged = map(decode_attrs, (self.base.attrs, self.attrs, head.attrs))
        for key in {**base, **ours}:
            before, after, theirs = (_text_of(attrs, key) for attrs in (base, ours, merged))
            if after in (before, theirs):
                continue
            if theirs != before:
                raise self._conflict(head, trees, f"another writer set attrs[{key!r}]")
            if key in ours:
                merged[key] = ours[key]
            else:
                del merged[key]
        return encode_attrs(merged)

    def _merge_labels(self, head: Manifest, trees: Trees) -> Manifest:
        ours = {self.base.columns[name].id: kind for name, kind in self.schema.items()}
        columns = dict(head.columns)
        for name, column in head.columns.items():
            kind = ours.get(column.id)
            if isinstance(kind, Label) and isinstance(column.kind, Label):
                if any(a != b for a, b in zip(kind.names, column.kind.names, strict=False)):
                    raise self._conflict(head, trees, f"other label names were added to {name!r}")
                if len(kind.names) > len(column.kind.names):
                    columns[name] = replace(column, kind=kind)
        return replace(head, columns=columns)


def _text_of(attrs: dict[str, Any], key: str) -> str | None:
    """Compared as text, since NaN differs from itself and True equals 1."""
    return json.dumps(attrs[key], sort_keys=True) if key in attrs else None
