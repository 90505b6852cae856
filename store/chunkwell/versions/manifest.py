"""A manifest: everything that makes one version of a dataset."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

from chunkwell.errors import ChunkwellError, FormatVersionError, SchemaError
from chunkwell.schema import Column, column_from_json, column_to_json
from chunkwell_encoders.base import FORMAT_VERSION, Damaged, Refused, checksum
from chunkwell_encoders.codecs.json import dumps, loads
from chunkwell_encoders.format.chunk_index import ChunkIndex
from chunkwell_encoders.limits import MAX_COLUMNS

MAIN_ID = "main"
BRANCHES_FEATURE = "branches"
"""The writer feature of a dataset that has had a branch or a saved view."""
_SEAL_PREFIX = b'{"checksum":"%016x",'
_SEAL_PREFIX_SIZE = len(_SEAL_PREFIX % 0)
_MAX_CACHED_KIND_BYTES = 32 << 10
_MAX_LEDGER_PARTS = 1 << 24
_NO_PAGES = ChunkIndex()
_FIELD_TYPES: list[tuple[str, type]] = [
    (name, str) for name in ("dataset", "attrs", "layout", "commit", "time", "message")
]
_FIELD_TYPES += [("chunk_size", int), ("version", int), ("writer_features", list)]


def new_id() -> str:
    return os.urandom(16).hex()  # Not `random`, which a seed or a fork would repeat.


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")


def seal(fields: dict[str, Any]) -> bytes:
    """Encodes strict JSON whose first member is the checksum of the bytes after it."""
    body = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()[1:] + b"\n"
    return _SEAL_PREFIX % checksum(body) + body


def unseal(data: bytes) -> dict[str, Any]:
    """Decodes what `seal` wrote. Raises `Damaged` if it fails its checksum or is not JSON."""
    if data[:_SEAL_PREFIX_SIZE] != _SEAL_PREFIX % checksum(data[_SEAL_PREFIX_SIZE:]):
        raise Damaged("it fails its checksum")
    try:
        fields: dict[str, Any] = json.loads(data)
        return fields
    except (ValueError, RecursionError) as error:
        raise Damaged(f"it is not JSON: {error}") from error


def encode_attrs(attrs: Any) -> str:
    """Encodes attributes as text, so that a manifest can hold NaN and still be strict JSON."""
    try:
        return dumps(dict(attrs)).decode("utf-8", "surrogatepass")
    except (Refused, TypeError, ValueError) as error:
        raise SchemaError(f"attrs must be a dict of JSON values: {error}") from None


def decode_attrs(text: str) -> dict[str, Any]:
    attrs: dict[str, Any] = loads(text.encode("utf-8", "surrogatepass"))
    return attrs


@dataclass(frozen=True)
class StoredColumn:
    id: str
    """Stays the same through a rename, and is never used again after a drop."""
    kind: Column
    table: ChunkIndex = field(default_factory=ChunkIndex)


def empty_columns(schema: Mapping[str, Column]) -> dict[str, StoredColumn]:
    return {name: StoredColumn(new_id()[:16], kind) for name, kind in schema.items()}


def rows_file(fields: Any) -> tuple[str, str] | None:
    """Validates a stored reference to a file in rows/. Returns (id, checksum), or None."""
    if fields is not None and (len(fields) != 2 or not "".join(fields).isalnum()):
        raise TypeError("a file of rows is not named by an id and a checksum")
    return fields and tuple(fields)


class RowIds(NamedTuple):
    """The ids of a version's first `rows` stored rows, which have other origins: see `row_ids`."""

    root: str
    """The layout at which tracking began. Ids can be compared only if their roots are equal."""
    rows: int = 0
    file: tuple[str, str] | None = None
    """The id and checksum of a file with the first runs."""
    runs: tuple[tuple[int, ...], ...] = ()
    """The remaining runs, each as (origin, first number, count)."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "RowIds":
        file = rows_file(fields["file"])
        runs = tuple(tuple(_typed(number, int) for number in run) for run in fields["runs"])
        if {*map(len, runs)} - {3}:
            raise TypeError("row_ids has an invalid run")
        return cls(_typed(fields["root"], str), _typed(fields["rows"], int), file, runs)


@dataclass(frozen=True)
class Manifest:
    dataset_id: str
    columns: dict[str, StoredColumn]
    chunk_size: int
    attrs: str = "{}"
    deleted: ChunkIndex = field(default_factory=ChunkIndex)
    """The pages of the deletion map."""
    layout: str = field(default_factory=new_id)
    """Changes when stored rows are renumbered. A copy changes only what follows its dot."""
    imported: dict[str, Any] | None = None
    """The progress of imports: the format's `import` field."""
    version: int = 0
    commit_id: str = field(default_factory=new_id)
    parent: str | None = None
    time: str = field(default_factory=now)
    message: str = ""
    writer_features: tuple[str, ...] = ()
    """Features that a release must know in order to write, though not to read."""
    branch: str = MAIN_ID
    """The id of the branch on which it was committed."""
    merged: dict[str, int] = field(default_factory=dict)
    """The last version of each other branch, by id, that it descends from or has merged."""
    row_ids: RowIds | None = None

    def check_changeable(self, dataset: str) -> None:
        """Raises `FormatVersionError` if this release lacks one of the `writer_features`."""
        if unknown := [name for name in self.writer_features if name != BRANCHES_FEATURE]:
            raise _needs_upgrade(dataset, _describe_unsupported(unknown), "change or copy")

    @property
    def ancestry(self) -> dict[str, int]:
        """The last version of each branch, by id, that this version includes, counting itself."""
        return {**self.merged, self.branch: self.version}

    @property
    def origin(self) -> int:
        """The first half of the id of any row that is appended to this version."""
        return checksum(f"{self.layout} {self.branch}".encode(errors="replace")) >> 1

    def all_row_ids(self) -> RowIds:
        """Returns `row_ids` extended to every stored row, for when the origin is to change."""
        ids = self.row_ids or RowIds(self.layout)
        if appended := self.stored_rows - ids.rows:
            runs = (*ids.runs, (self.origin, ids.rows, appended))
            return ids._replace(rows=self.stored_rows, runs=runs)
        return ids

    def continued_on(self, branch: str) -> "Manifest":
        """Returns this version as the parent of a commit on `branch`, which may fork from it."""
        if branch == self.branch:
            return self
        return replace(self, branch=branch, merged=self.ancestry, row_ids=self.all_row_ids())

    def copied_to(self, place: str) -> "Manifest":
        """Returns this version without its links to other versions and branches.

        Its rows keep their ids. Rows that are appended to the copy get an origin of their own.
        """
        suffix = checksum(ascii([self.layout, self.commit_id, place]).encode())
        layout, ids = f"{self.layout.partition('.')[0]}.{suffix:016x}", self.all_row_ids()
        return replace(
            self, writer_features=(), branch=MAIN_ID, merged={}, layout=layout, row_ids=ids
        )

    @property
    def has_first_numbers(self) -> bool:
        """Whether every row number has meant just one row, in all the versions that led here."""
        ids = self.all_row_ids()
        if self.deleted.rows or ids.file or self.layout.partition(".")[0] != ids.root:
            return False
        starts = accumulate((count for _, _, count in ids.runs), initial=0)
        return all(run[1] == start for run, start in zip(ids.runs, starts, strict=False))

    @property
    def ledger_keys(self) -> list[str]:
        """The files that list what imports have taken in. Reading rows needs none of them."""
        name, parts = ((self.imported or {}).get(key) for key in ("ledger", "ledger_parts"))
        if (
            type(name) is str
            and name.isalnum()
            and type(parts) is int
            and parts < _MAX_LEDGER_PARTS
        ):
            return [f"imports/{name}-{number}" for number in range(parts)]
        return []

    @property
    def stored_rows(self) -> int:
        return next(iter(self.columns.values())).table.rows

    @property
    def rows(self) -> int:
        return self.stored_rows - self.deleted.rows

    @property
    def commit_time(self) -> datetime:
        return datetime.fromisoformat(self.time)

    @property
    def schema(self) -> dict[str, Column]:
        return {name: column.kind for name, column in self.columns.items()}

    def with_tables(self, tables: dict[str, ChunkIndex]) -> "Manifest":
        """Returns a copy with the given chunk tables, which are keyed by column id."""
        columns = {
            name: replace(column, table=tables.get(column.id, column.table))
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    def encode(self) -> bytes:
        self._check_aligned()
        lineage = {
            "branch": self.branch != MAIN_ID and self.branch,
            "merged": self.merged,
            "row_ids": self.row_ids and self.row_ids._asdict(),
        }
        return seal(
            {
                "format": FORMAT_VERSION,
                "features": [],
                "writer_features": self.writer_features,
                "dataset": self.dataset_id,
                "version": self.version,
                "commit": self.commit_id,
                "parent": self.parent,
                "time": self.time,
                "message": self.message,
                "attrs": self.attrs,
                "layout": self.layout,
                "deleted": self.deleted.to_json(),
                "import": self.imported,
                "chunk_size": self.chunk_size,
                "rows": self.stored_rows,
                **{key: value for key, value in lineage.items() if value},
                "columns": [
                    {
                        "name": name,
                        "id": column.id,
                        "type": column_to_json(column.kind),
                        "chunks": column.table.to_json(),
                    }
                    for name, column in self.columns.items()
                ],
            }
        )

    def _check_aligned(self) -> None:
        counts = {name: column.table.rows for name, column in self.columns.items()}
        if len(set(counts.values())) != 1:
            raise Damaged(f"its columns disagree on the row count: {counts}")

    @classmethod
    def from_fields(cls, fields: dict[str, Any], dataset: str) -> "Manifest":
        try:
            _check_supported(fields, dataset)
            if len(fields["columns"]) > MAX_COLUMNS:
                raise Damaged(f"it has over {MAX_COLUMNS} columns")
            for name, expected in _FIELD_TYPES:
                if type(fields[name]) is not expected:
                    raise TypeError(f"{name} is not a {expected.__name__}")
            rows, columns, ids = fields["rows"], {}, set()
            for column in fields["columns"]:
                name, key, settings = column["name"], column["id"], column["type"]
                if (type(name), type(key), type(settings)) != (str, str, dict):
                    raise TypeError(f"column {name!r:.40} has an invalid name, id or type")
                kind, table = _kind(settings, dataset), ChunkIndex.from_json(column["chunks"])
                if table.rows != rows or name in columns or key in ids:
                    raise Damaged("its columns repeat, or disagree on the row count")
                columns[name] = StoredColumn(key, kind, table)
                ids.add(key)
            deleted = (
                _NO_PAGES if fields["deleted"] == [] else ChunkIndex.from_json(fields["deleted"])
            )
            manifest = cls(
                dataset_id=fields["dataset"],
                columns=columns,
                chunk_size=max(fields["chunk_size"], 1),
                attrs=fields["attrs"],
                deleted=deleted,
                layout=fields["layout"],
                imported=fields["import"] and _typed(fields["import"], dict),
                version=fields["version"],
                commit_id=fields["commit"],
                parent=fields["parent"],
                time=fields["time"],
                message=fields["message"],
                writer_features=tuple(fields["writer_features"]),
                branch=_typed(fields["branch"], str) if "branch" in fields else MAIN_ID,
                merged=_merged_versions(fields["merged"]) if "merged" in fields else {},
                row_ids=RowIds.from_json(fields["row_ids"]) if "row_ids" in fields else None,
            )
            if not columns or deleted.rows > rows or manifest.commit_time.tzinfo is None:
                raise Damaged("it has no column, deletes rows it lacks, or its time has no zone")
            if manifest.attrs != "{}":
                _typed(decode_attrs(manifest.attrs), dict)
        except FormatVersionError:
            raise
        except (ChunkwellError, KeyError, TypeError, ValueError) as error:
            raise Damaged(f"a field is missing or invalid: {error!r:.200}") from error
        return manifest


def _merged_versions(fields: Any) -> dict[str, int]:
    if not all(map(str.isalnum, _typed(fields, dict))):
        raise TypeError("merged names an invalid branch")
    return {branch: _typed(version, int) for branch, version in fields.items()}


def _typed(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, found {value!r:.40}")
    return value


def _check_supported(fields: dict[str, Any], dataset: str) -> None:
    if _typed(fields["format"], int) > FORMAT_VERSION:
        needs = f"format version {fields['format']}, and this release reads {FORMAT_VERSION}"
        raise _needs_upgrade(dataset, needs)
    if _typed(fields["features"], list):
        raise _needs_upgrade(dataset, _describe_unsupported(fields["features"]))


def _kind(settings: dict[str, Any], dataset: str) -> Column:
    """Builds a column's kind from its stored settings.

    The manifest passed its checksum, so an unknown kind or argument must come from a later release.
    """
    try:
        text = orjson.dumps(settings)
    except orjson.JSONEncodeError:  # A label name may hold a lone surrogate.
        text = b""
    try:
        is_cacheable = 0 < len(text) <= _MAX_CACHED_KIND_BYTES
        return _cached_kind(text) if is_cacheable else column_from_json(settings)
    except (KeyError, TypeError, ValueError):
        raise _needs_upgrade(dataset, _describe_unsupported([settings])) from None


@lru_cache(64)
def _cached_kind(settings: bytes) -> Column:
    """Caches kinds, which are immutable. The same few recur across columns, versions and shards."""
    return column_from_json(orjson.loads(settings))


def _describe_unsupported(things: Iterable[Any]) -> str:
    return f"{', '.join(map(repr, things)):.200}, which this release lacks"


def _needs_upgrade(dataset: str, needs: str, action: str = "open") -> FormatVersionError:
    return FormatVersionError(f"dataset {dataset} needs {needs}; upgrade chunkwell to {action} it")
