"""Every error that Chunkwell raises on purpose."""

from typing import NamedTuple


class Damage(NamedTuple):
    """A damaged file, and the rows of a column that cannot be read because of it."""

    file: str
    column: str | None
    rows: range
    reason: str

    def __str__(self) -> str:
        if not self.rows:
            return f"{self.file}: {self.reason}"
        first, last = self.rows[0], self.rows[-1]
        rows = f"row {first}" if first == last else f"rows {first} to {last}"
        return f"column {self.column!r}, {rows}, {self.file}: {self.reason}"


class Conflict(NamedTuple):
    """A value that both sides of a merge changed. A row is None on the side that deleted it."""

    column: str
    row: int | None
    branch_row: int | None
    """Its number on the branch that was to be merged."""


class ChunkwellError(Exception):
    """The base of all Chunkwell's errors."""


class SchemaError(ChunkwellError, ValueError):
    """A schema is invalid, or a value cannot be stored exactly in its column."""

    column: str | None = None
    reason = ""
    """For a refused row: the message without its place."""


class InputError(ChunkwellError, ValueError):
    """A source cannot be imported."""


class UsageError(ChunkwellError, ValueError):
    """An argument is invalid, or the call does not apply to this object."""


class CropError(UsageError):
    """A row's columns do not fit one crop."""


class QueryError(UsageError):
    """A query is not valid SQL, or does not fit the columns."""


class RowError(ChunkwellError, IndexError):
    """An index is out of range."""


class IndexTypeError(RowError, TypeError):
    """An index is of a type that selects no rows."""


class ColumnError(SchemaError, KeyError):
    """No column has this name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class CorruptionError(ChunkwellError):
    """A file of the dataset is damaged or missing."""

    damage: tuple[Damage, ...] = ()
    """From `verify()`, everything that it found. From a read, the file that stopped it."""


class FormatVersionError(ChunkwellError):
    """The dataset was written by a newer release of Chunkwell."""


class ConflictError(ChunkwellError):
    """A commit collides with one that another writer made first, or a merge with its target."""

    conflicts: tuple[Conflict, ...] = ()
    """From `merge_branch`, every value that both sides changed."""


class TransformError(ChunkwellError, RuntimeError):
    """User code failed on a row, with an exception whose type cannot carry another message."""


class DeadlineError(ChunkwellError, TimeoutError):
    """A batch or a sample was not ready within its `timeout`."""


class MissingExtraError(ChunkwellError, ImportError):
    """A feature needs a package that is not installed."""


class StorageError(ChunkwellError, OSError):
    """The disk or the remote store failed."""


class DatasetNotFoundError(StorageError, FileNotFoundError):
    """There is no such dataset or version."""


class DatasetExistsError(StorageError, FileExistsError):
    """There is a dataset at this place already."""


class UnreachableError(StorageError, ConnectionError):
    """The store did not answer, or kept failing, through every retry."""


class AccessDeniedError(StorageError, PermissionError):
    """The store refused our credentials, or the folder's permissions forbid the call."""
