"""Saves a view under a name, and opens it again. A saved view is pinned to its versions."""

import io
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from chunkwell.errors import ConflictError, CorruptionError, DatasetNotFoundError, UsageError
from chunkwell.pickles import restore
from chunkwell.read.assemblers import Assembler
from chunkwell.read.derived import Joined, Listed
from chunkwell.read.ranked import Ranked
from chunkwell.read.tables import ROW_ID, Snapshot, Table, reopen
from chunkwell.read.views import View
from chunkwell.read.windows import Spans, Windowed
from chunkwell.schema import column_from_json, column_to_json
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import on_branch
from chunkwell.versions.branches import require_branches_feature
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import new_id, seal
from chunkwell.versions.row_ids import read_rows_file, write_rows_file
from chunkwell.versions.tagging import Bookmark
from chunkwell.versions.views import VIEWS
from chunkwell_encoders.base import Array

_SPAN_ARRAYS = Spans._fields[:4]
_COLUMNS_WITH_ID = "columns_with_id"  # Release 0.2 cannot read ids, and so refuses such a view.
OPENED_AS = WeakKeyDictionary[Table, tuple[str, tuple[str, ...]]]()
"""For the table of each saved view that is open, the view's name and columns."""


def save_view(view: View, name: str, replace: bool) -> None:
    key, snapshots = VIEWS.key(name), list(dict.fromkeys(view.table.snapshots))
    if len({(one.manifest.dataset_id, one.location) for one in snapshots}) > 1:
        raise UsageError(
            "a view is saved in its dataset, but this one joins several; save each part in its own"
        )
    storage = snapshots[0].writable().storage.uncached()
    log.check_not_replaced(storage, snapshots[0].manifest)
    before = log.read_if_present(storage, key)
    if before is not None and not replace:
        raise _name_is_taken(name)
    tables = _TableEncoder(view.table, snapshots)
    has_ids = ROW_ID in view.names and any(ROW_ID not in one.schema for one in snapshots)
    with Lease(storage) as lease:
        require_branches_feature(storage)
        np.savez(file := io.BytesIO(), **tables.arrays)  # type: ignore[arg-type]
        fields = {
            "id": new_id(),
            "versions": [
                Bookmark.of(one.storage, one.manifest.version).to_json()
                | {"commit": one.manifest.commit_id}
                for one in snapshots
            ],
            "file": write_rows_file(lease, file.getvalue()) if tables.arrays else None,
            "tables": tables.described,
            _COLUMNS_WITH_ID if has_ids else "columns": list(view.names),
        }
        if replace:
            storage.replace(key, seal(fields))
        elif not VIEWS.create(storage, name, fields):
            raise _name_is_taken(name)
        try:
            # Checked after saving, since a concurrent gc may be expiring one of these versions.
            for one in snapshots:
                log.check_still_there(one.storage.uncached(), one.manifest)
        except DatasetNotFoundError:
            if before is None:
                storage.delete([key])
            else:
                storage.replace(key, before)
            raise


def _name_is_taken(name: str) -> ConflictError:
    return ConflictError(
        f"there is a saved view {name!r} already; pass replace=True (--replace) to replace it"
    )


class _TableEncoder:
    """Encodes a table, and the tables under it, as JSON (`described`) and named `arrays`.

    Tables refer to each other by number. The snapshots are numbered first, and the view's own table
    last.
    """

    def __init__(self, table: Table, snapshots: list[Snapshot]) -> None:
        self.described, self.arrays = list[dict[str, Any]](), dict[str, Array]()
        self._numbers: dict[Table, int] = {one: at for at, one in enumerate(snapshots)}
        self._number(table)

    def _number(self, table: Table) -> int:
        """Returns the table's number, encoding the table first if it has none yet."""
        if table not in self._numbers:
            if isinstance(table, Assembler):
                fields = self._assembler(table)
            elif isinstance(table, Ranked):
                fields = self._ranked(table)
            else:
                fields = self._windows(table) if isinstance(table, Windowed) else self._rows(table)
            self.described.append(fields)
            self._numbers[table] = len(self._numbers)
        return self._numbers[table]

    def _array(self, values: Array) -> str:
        self.arrays[name := str(len(self.arrays))] = values
        return name

    def _windows(self, table: Windowed) -> dict[str, Any]:
        return {
            "windows": self._number(table.parent),
            **{name: self._array(getattr(table.spans, name)) for name in _SPAN_ARRAYS},
            "stride": table.spans.stride,
            "fields": {name: self._array(values) for name, values in table.spans.fields.items()},
        }

    def _ranked(self, table: Ranked) -> dict[str, Any]:
        return {
            "ranked": self._number(table.parent),
            "rows": self._array(table.rows),
            "distances": self._array(table.distances),
        }

    def _assembler(self, table: Assembler) -> dict[str, Any]:
        return {
            table.tag: self._number(table.parent),
            "settings": table.settings,
            "arrays": {name: self._array(values) for name, values in table.arrays.items()},
        }

    def _rows(self, table: Table) -> dict[str, Any]:
        listed = Listed.of(table)
        return {
            "versions": list(map(self._number, listed.snapshots)),
            "tables": list(map(self._number, listed.layers)),
            "owners": self._array(listed.owners),
            "steps": self._array(np.diff(listed.rows, prepend=0)),
            "schema": {name: column_to_json(kind) for name, kind in table.schema.items()},
            "fingerprint": table.fingerprint,
            "parts": list(table.given_lengths) if isinstance(table, Joined) else None,
        }


def open_view(storage: Storage, name: str) -> View:
    if (saved := VIEWS.get(storage, name)) is None:
        raise _no_such_view(storage, name)
    arrays: Mapping[str, Array] = {}
    if saved.file:
        arrays = np.load(io.BytesIO(read_rows_file(storage, *saved.file)))
    try:
        tables: list[Any] = [
            reopen(on_branch(storage, mark.branch), mark.version, fields["commit"])
            for mark, fields in zip(saved.versions, saved.fields["versions"], strict=True)
        ]
        for fields in saved.fields["tables"]:
            decode = _decode_windows if "windows" in fields else _decode_rows
            decode = _decode_assembler if "settings" in fields else decode
            decode = _decode_ranked if "ranked" in fields else decode
            tables.append(decode(fields, tables, arrays))
        names = tuple(saved.fields.get(_COLUMNS_WITH_ID) or saved.fields["columns"])
        OPENED_AS[tables[-1]] = name, names
        return View(tables[-1], names)
    except (KeyError, IndexError, TypeError) as error:
        raise CorruptionError(
            f"dataset {storage.name}: {VIEWS.key(name)} is damaged, or from a later release"
        ) from error


def _decode_windows(
    fields: dict[str, Any], tables: list[Any], arrays: Mapping[str, Array]
) -> Table:
    spans = (arrays[fields[name]] for name in _SPAN_ARRAYS)
    others = {name: arrays[key] for name, key in fields["fields"].items()}
    return Windowed(tables[fields["windows"]], *spans, fields["stride"], others)


def _decode_ranked(fields: dict[str, Any], tables: list[Any], arrays: Mapping[str, Array]) -> Table:
    return Ranked(tables[fields["ranked"]], arrays[fields["rows"]], arrays[fields["distances"]])


def _decode_assembler(
    fields: dict[str, Any], tables: list[Any], arrays: Mapping[str, Array]
) -> Table:
    tag = "packed" if "packed" in fields else "steps"
    own = {name: arrays[key] for name, key in fields["arrays"].items()}
    table: Table = restore(tag, tables[fields[tag]], fields["settings"], own)
    return table


def _decode_rows(fields: dict[str, Any], tables: list[Any], arrays: Mapping[str, Array]) -> Table:
    schema = {name: column_from_json(kind) for name, kind in fields["schema"].items()}
    snapshots, layers = ([tables[at] for at in fields[key]] for key in ("versions", "tables"))
    rows = arrays[fields["owners"]], arrays[fields["steps"]].cumsum()
    table = Listed(snapshots, layers, *rows, schema, fields["fingerprint"])
    if fields["parts"] is None:
        return table
    return Joined([table], list(schema), fields["parts"], fields["fingerprint"])


def delete_view(storage: Storage, name: str) -> None:
    if not VIEWS.exists(storage, name):
        raise _no_such_view(storage, name)
    VIEWS.remove(storage, name)


def _no_such_view(storage: Storage, name: str) -> DatasetNotFoundError:
    return DatasetNotFoundError(f"dataset {storage.name} has no saved view {name!r}")
