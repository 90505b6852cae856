"""The dataset: a thin front that delegates."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from chunkwell.display.summary import describe, title
from chunkwell.errors import IndexTypeError, UsageError
from chunkwell.maintenance import columns as column_changes
from chunkwell.maintenance.compact import compact
from chunkwell.maintenance.gc import Collected, collect
from chunkwell.maintenance.verify import verify
from chunkwell.maintenance.warm import warm
from chunkwell.pickles import reduced
from chunkwell.read import views
from chunkwell.read.batch import Rows, read_batch, read_row, split_rows
from chunkwell.read.column_view import ColumnView
from chunkwell.read.derived import selected
from chunkwell.read.indices import is_single, one_row, row_array, some_rows
from chunkwell.read.scan import each_row
from chunkwell.read.tables import Snapshot, Table
from chunkwell.read.views import Handle, View, view_of
from chunkwell.schema import Column, known_columns, traits_of
from chunkwell.storage.base import Storage
from chunkwell.stream.collation import Names
from chunkwell.stream.stream import Stream
from chunkwell.util.arguments import Duration, seconds, usable_cores, whole_number
from chunkwell.util.frozen import Attrs
from chunkwell.versions import history, log
from chunkwell.versions.history import Version
from chunkwell.versions.manifest import Manifest, decode_attrs
from chunkwell.write.job import WriteJob
from chunkwell.write.writer import Writer
from chunkwell_encoders.forks import delaying_forks

_moving = threading.RLock()
"""Held to move any handle to another version. Reading takes no lock."""


def _unlock_in_child() -> None:
    global _moving
    _moving = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


class Dataset(Handle):
    """One version of a dataset, or a view of rows and columns. Made by `create` and `open`.

    Safe to share between threads, and to fork or pickle.
    """

    def __init__(
        self, table: Table, names: Sequence[str] | None = None, opened_at: int | str | None = None
    ) -> None:
        self._view = View(table, tuple(table.schema) if names is None else names)
        self._is_view, self._opened_at = names is not None, opened_at

    def __reduce__(self) -> tuple[Any, ...]:
        table, names = self._view
        return reduced("dataset", table, names if self._is_view else None, self._opened_at)

    def __repr__(self) -> str:
        return describe(*self._view, self._is_view)

    def _repr_html_(self) -> str:
        with delaying_forks:
            from chunkwell.display.pages import html_table  # Pillow is slow to import.

        return html_table(view_of(self), title(*self._view, self._is_view))

    @property
    def version(self) -> int:
        """The version that this handle shows. For a `concat`, that of its first dataset."""
        return self._table.snapshots[0].manifest.version

    @property
    def attrs(self) -> dict[str, Any]:
        """The dataset's own JSON values. Change them through a writer's `attrs`."""
        return Attrs(decode_attrs(self._table.snapshots[0].manifest.attrs))

    @property
    def schema(self) -> dict[str, Column]:
        """Each column's kind, by name."""
        return self._view.schema

    def __len__(self) -> int:
        return self._view.table.length

    def __contains__(self, name: object) -> bool:
        """Whether there is a column of this name."""
        return isinstance(name, str) and name in self._names

    def __getitem__(self, index: Any) -> Any:
        """A row by its number, a batch by a slice, numbers or a mask, or a column by its name."""
        table, names = self._view
        if type(index) is int and 0 <= index < table.length:
            return read_row(table, index, names)
        if isinstance(index, str):
            if index not in names:
                known_columns(index, View(table, names).schema)
            return ColumnView(table, index)
        if isinstance(index, tuple):
            raise IndexTypeError(
                "a dataset has one axis: use ds[[i, j]] for rows, or ds[name][row, ...] for a part"
            )
        if is_single(index):
            return read_row(table, one_row(index, table.length), names)
        return read_batch(table, row_array(index, table.length), names)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The rows of one batched read. torch's DataLoader calls this."""
        table, names = self._view
        numbers = row_array(indices, table.length)
        rows = Rows(split_rows(table, read_batch(table, numbers, names), len(numbers)))
        rows.listed = [name for name in names if not traits_of(table.schema[name]).stacks]
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return each_row(view_of(self))

    def select(self, rows: Any = None, columns: Names | None = None) -> "Dataset":
        """A view of some rows, in the order given, and some columns."""
        table, names = view = self._view
        if rows is not None:
            table = selected(table, some_rows(rows, table.length))
        names = names if columns is None else known_columns(columns, view.schema)
        if not names:
            raise UsageError("select at least one column")
        return Dataset(table, names)

    def filter(
        self, fn: Callable[[dict[str, Any]], Any], columns: Names | None = None
    ) -> "Dataset":
        """A view of the rows for which `fn` is true. Only `columns` are read and handed to it."""
        table, names = self._view
        rows = Dataset(table, names).select(columns=columns)
        return Dataset(views.filtered(table, rows, fn), names)

    def split(self, *shares: float, seed: int = 0) -> list["Dataset"]:
        """Disjoint random views, by fractions or by counts. Each keeps the dataset's order."""
        table, names = self._view
        parts = views.split(table, shares, whole_number("seed", seed))
        return [Dataset(part, names) for part in parts]

    def windows(
        self,
        column: str,
        length: Duration | None = None,
        stride: Duration | None = None,
        *,
        segments: str | None = None,
        ending_at: str | None = None,
    ) -> "Dataset":
        """A view with a row for each window in time. Making it decodes no events.

        Events and timed `Records` are cut to the window, with times counted from its start. Other
        columns repeat. Rows that give no window are counted in a logged warning.

        Args:
            column: the events or timed records. Windows by `length` alone run from its earliest
                time, as long as they are whole. In a row that is a window, they run from its start.
            length: of each window: microseconds, a timedelta, or text such as "50ms".
            stride: from one start to the next. By default the length.
            segments: a `Records` column with `start` and `end`. Each segment is one window, or with
                a `length` is filled with whole ones. Its other fields become columns.
            ending_at: a timed column. Each distinct time there is the last microsecond of a window.

        Returns:
            A view that also has `source_row`, which is a row of this dataset or view, and
            `window_start` and `window_end`. A window holds the times with `start <= t < end`.

        Raises:
            UsageError: a duration is invalid, a column has no time, a segment ends before it
                starts, or the name of an added column is taken.
        """
        with delaying_forks:
            from chunkwell.read.windowing import windows_of

        return Dataset(*windows_of(self._view, column, length, stride, segments, ending_at))

    def stream(self, batch_size: int = 64, shuffle: Any = False, **options: Any) -> Stream:
        """Batches for training and evaluation. `Stream` lists the options."""
        return Stream(self, batch_size, shuffle, **options)

    def export(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        progress: bool | None = None,
    ) -> None:
        """Writes these rows and columns to local files, whole or not at all, in bounded memory.

        Args:
            path: a file or folder that does not exist yet.
            format: "files", "jsonl", "parquet" or "coco". By default the path's extension, or
                "files" if it has none. "coco" writes annotations to a .json path, and to any other
                a folder of annotations.json and images/.
            progress: whether to show a bar. By default only on a terminal.

        Raises:
            UsageError: the path exists, the format is unknown, or the columns do not make COCO.
            ImportError: the format needs a package that is not installed.
        """
        with delaying_forks:
            from chunkwell.maintenance.export import export

        export(self._view, os.fspath(path), format, progress)

    def verify(self) -> None:
        """Reads and decodes every row of these columns, in the whole of each version viewed.

        Raises a `CorruptionError` whose `damage` lists the damaged files, columns and rows.
        """
        table, names = self._view
        for snapshot in dict.fromkeys(table.snapshots):
            verify(snapshot, [name for name in names if name in snapshot.schema])

    def warm(self, *, progress: bool | None = None) -> None:
        """Fetches these rows and columns into a mount's cache. A bar shows on a terminal."""
        warm(*self._view, progress)

    def refresh(self) -> "Dataset":
        """Moves this handle to the newest version. Views and streams made earlier keep theirs."""
        head = self._head()
        newest = log.read_newest(head.storage, head.manifest.version)
        self._advance(newest, replacing=head)
        return self

    def close(self) -> None:
        """Lets go of maps and cached footers. A later read opens what it needs again."""
        for snapshot in self._table.snapshots:
            snapshot.release()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def writer(self, commit_every: int | None = None) -> Writer:
        """A transaction that also commits by itself after every `commit_every` rows."""
        if commit_every is not None:
            commit_every = whole_number("commit_every", commit_every, 1)
        return Writer(self._base_of_change(), commit_every, self._advance)

    def write_job(self) -> WriteJob:
        """Starts an append in two steps, for tasks on many machines."""
        return WriteJob(self._base_of_change(), self._advance)

    def add_column(
        self,
        name: str,
        kind: Column,
        fn: Callable[[dict[str, Any]], Any],
        columns: str | Sequence[str] | None = None,
        *,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Adds a column of `fn(row)`, computed on threads. Only `columns` are read for it."""
        inputs = self._names if columns is None else known_columns(columns, self.schema)
        threads = min(usable_cores(), 8) if workers is None else whole_number("workers", workers, 1)
        head = self._base_of_change()
        self._advance(column_changes.add_column(head, name, kind, fn, inputs, threads, progress))

    def drop_column(self, name: str) -> None:
        self._advance(column_changes.drop_column(self._base_of_change(), name))

    def rename_column(self, old: str, new: str) -> None:
        self._advance(column_changes.rename_column(self._base_of_change(), old, new))

    def history(self) -> list[Version]:
        """The versions up to this one that can still be opened, oldest first."""
        head = self._head()
        return history.history(head.storage.uncached(), head.manifest.version)

    def tag(self, name: str) -> None:
        """Names this version, and keeps gc from removing it."""
        head = self._head().writable()
        history.add_tag(head.storage.uncached(), name, head.manifest.version)

    def untag(self, name: str) -> None:
        history.remove_tag(self._origin(), name)

    def restore(self, version: int | str) -> None:
        """Commits the content of an earlier version or tag as the newest."""
        self._advance(history.restore(self._head().writable().storage.uncached(), version))

    def compact(self, *, progress: bool | None = None) -> None:
        """Merges the newest version's small chunks and drops its deleted rows."""
        self._advance(compact(self._base_of_change().storage.uncached(), progress))

    def gc(self, grace: float | str | timedelta = "7d", dry_run: bool = False) -> Collected:
        """Removes untagged versions that were replaced over `grace` ago, and files none needs."""
        return collect(self._origin(), seconds("grace", grace), dry_run)

    def _head(self) -> Snapshot:
        table = self._table
        if self._is_view or not isinstance(table, Snapshot):
            raise UsageError("a view cannot be changed or refreshed; use the dataset it came from")
        return table

    def _base_of_change(self) -> Snapshot:
        """This version, with a warning if it was asked for and a change will land elsewhere."""
        head, asked = self._head().writable(), self._opened_at
        if asked is not None:
            newest, _ = log.find_newest(head.storage, head.manifest.version)
            if isinstance(asked, str) or newest != asked:
                place = f"tag {asked!r}" if isinstance(asked, str) else f"version {asked}"
                warnings.warn(
                    f"{head.storage.name} was opened at {place}, which stays as it is: this change "
                    f"goes on top of the newest version, {newest}. Call refresh() first if you "
                    f"mean that, or restore({asked!r}) to go on from there",
                    stacklevel=3,
                )
        return head

    def _origin(self) -> Storage:
        """For changes that make no version and no tag."""
        head = self._head()
        head.manifest.check_changeable(head.storage.name)
        head.storage.check_writable()
        return head.storage.uncached()

    def _advance(self, manifest: Manifest, replacing: Snapshot | None = None) -> None:
        """Shows a version if it is later, since threads may report out of order.

        While the handle still shows `replacing` any version will do: the dataset may be a new one.
        """
        with _moving:
            head, self._opened_at = self._head(), None
            is_other = head is replacing and manifest.commit_id != head.manifest.commit_id
            if is_other or manifest.version > head.manifest.version:
                snapshot = Snapshot(head.trees, manifest)
                self._view = View(snapshot, tuple(manifest.columns))
                snapshot.remember()


def whole_version(dataset: Dataset) -> Snapshot | None:
    """The version that a handle shows, or None for a view."""
    return None if dataset._is_view else dataset._head()
