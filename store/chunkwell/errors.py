"""Every error that Chunkwell raises on purpose."""

from typing import NamedTuple


class Damage(NamedTuple):
    """A damaged file, and the rows that cannot be read because of it.

    Attributes:
        file: the file's path within the dataset.
        column: the column that it belongs to, or None if it belongs to no single column.
        rows: the range of rows that are affected, which is empty if they are unknown.
        reason: what is wrong with the file.
    """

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
    """A value that both sides of a merge changed.

    Attributes:
        column: the column's name.
        row: the row's number on the branch that was merged into, or None if it was deleted there.
        branch_row: its number on the branch that was to be merged, or None if it was deleted there.
    """

    column: str
    row: int | None
    branch_row: int | None


class ChunkwellError(Exception):
    """The base class of every error that Chunkwell raises on purpose."""


class SchemaError(ChunkwellError, ValueError):
    """A schema is invalid, or a value cannot be stored exactly in its column.

    Attributes:
        column: for a refused row, the column whose value was refused, if it is known.
        reason: for a refused row, the message without the row and the column.
    """

    column: str | None = None
    reason = ""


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
    """A file of the dataset is damaged or missing.

    Attributes:
        damage: a `Damage` for each file that `verify` found, or for the file that stopped a read.
    """

    damage: tuple[Damage, ...] = ()


class FormatVersionError(ChunkwellError):
    """The dataset was written by a newer release of Chunkwell."""


class ConflictError(ChunkwellError):
    """A change collides with one that was made first, or a name is taken. Nothing was changed.

    Attributes:
        conflicts: from `merge_branch`, a `Conflict` for each value that both sides changed.
    """

    conflicts: tuple[Conflict, ...] = ()


class TransformError(ChunkwellError, RuntimeError):
    """User code failed on a row, with an exception whose type cannot carry another message."""


class DeadlineError(ChunkwellError, TimeoutError):
    """A batch or a sample was not ready within its `timeout`."""


class MissingExtraError(ChunkwellError, ImportError):
    """A feature needs a package that is not installed."""


class StorageError(ChunkwellError, OSError):
    """The disk or the remote store failed."""


class DatasetNotFoundError(StorageError, FileNotFoundError):
    """There is no such dataset, version, tag, branch or saved view."""


class DatasetExistsError(StorageError, FileExistsError):
    """There is a dataset at this place already, and the call would have overwritten or mixed it."""


class UnreachableError(StorageError, ConnectionError):
    """The store kept failing through every retry, or an offline mount lacks the data."""


class AccessDeniedError(StorageError, PermissionError):
    """The store refused the credentials, or the folder's permissions forbid the call."""
