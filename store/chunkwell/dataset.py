"""The dataset: a thin front that delegates."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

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
from chunkwell.util.arguments import Duration, import_extra, seconds, whole_number
from chunkwell.util.frozen import Attrs
from chunkwell.versions import branches, history, log
from chunkwell.versions.branch import MAIN, on_branch
from chunkwell.versions.history import Version
from chunkwell.versions.manifest import Manifest, decode_attrs
from chunkwell.versions.tree import Trees
from chunkwell.versions.views import VIEWS
from chunkwell.write.job import WriteJob
from chunkwell.write.writer import Writer
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import delaying_forks

if TYPE_CHECKING:
    from chunkwell.browser.server import Browser
    from chunkwell.curation.diff import Diff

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

    @property
    def columns(self) -> list[str]:
        """The columns' names, in order."""
        return list(self._names)

    @property
    def indices(self) -> Array:
        """Each row's number in the dataset and version that it comes from, as int64.

        For a window, that is the row which it is cut from.
        """
        table = self._table
        return views.dataset_rows(table, row_array(slice(None), table.length))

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

    def query(self, text: str) -> "Dataset":
        """A view of the rows that meet a condition in DuckDB's SQL. Needs the `query` extra.

        Only the columns that it names are read, and of heavy ones such as images only their sizes.

        Args:
            text: what follows WHERE, as in `label = 'dog' AND image.width > 500 ORDER BY score
                DESC LIMIT 100`. `_row` is a row's number here, and `ds` the table.

        Returns:
            A view with all these columns, in the query's order or else in this one.

        Raises:
            UsageError: the query is mistaken. The message gives the cause and lists the columns.
        """
        import_extra("duckdb", "query")
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.curation.query import query_rows

        view = self._view
        return Dataset(selected(view.table, query_rows(view, text)), view.names)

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

        Events, timed `Records`, video files and audio are cut to the window, with times counted
        from its start. Other columns repeat. Rows with no window are counted in a logged warning.

        Args:
            column: one of those. Windows by `length` alone run from its earliest time, as long as
                they are whole. In a row that is a window, they run from its start.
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

    def to_arrow(self, columns: Names | None = None) -> Any:
        """These rows as a `pyarrow.Table`, in memory. Needs pyarrow, as in the `query` extra.

        Labels are their names, JSON is its text, and a heavy column is a struct of its sizes.

        Args:
            columns: by default all. "_row" gives the rows' numbers here, and "_index" `indices`.
        """
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.curation.arrow import to_arrow

        return to_arrow(self._view, columns)

    def to_pandas(self, columns: Names | None = None) -> Any:
        """What `to_arrow` gives, as a `pandas.DataFrame`. Needs the `pandas` extra.

        Args:
            columns: by default all. "_row" gives the rows' numbers here, and "_index" `indices`.
        """
        import_extra("pyarrow", "pandas")
        with delaying_forks:
            from chunkwell.curation.pandas_frames import to_pandas

        return to_pandas(self._view, columns)

    def arrow_dataset(self) -> Any:
        """What `to_arrow` gives, and "_row", as a lazy `pyarrow.dataset.Dataset`.

        DuckDB and `polars.scan_pyarrow_dataset` then read only the columns that they need.
        """
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.curation.arrow_dataset import ArrowDataset

        return ArrowDataset(self._view)

    def browse(self, *, port: int = 0, open: bool = True) -> "Browser":
        """Serves a page for looking through these rows, and prints its URL. Needs `[browse]`.

        The server only reads, and listens on loopback. It runs in the background until it is
        closed or the process ends, so a script should call `wait()` on the result.

        Args:
            port: the port to listen on. By default any free one.
            open: whether to open the page in the default web browser.

        Returns:
            The running server. Its `marked` has the numbers of the rows marked in the page.

        Raises:
            UsageError: the port is invalid or taken.
            ImportError: the extra is not installed.
        """
        import_extra("aiohttp", "browse")
        import_extra("cachetools", "browse")
        with delaying_forks:
            from chunkwell.browser.server import Browser

        return Browser(self._view, port, open)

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
        fn: Callable[[dict[str, Any]], Any] | None = None,
        columns: str | Sequence[str] | None = None,
        *,
        values: Any = None,
        batch_size: int | None = None,
        replace: bool = False,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Adds a column, as one new version. No other column is rewritten.

        Args:
            name: of the new column.
            kind: such as `cw.Tensor("float32", ())`.
            fn: gives a row's value, or with `batch_size` a value for each row of a batch.
            columns: those to read for `fn`. By default all.
            values: in place of `fn`, a value for each row in order: an array, a list, a pandas,
                Polars or Arrow column, another dataset's column, or any iterable.
            batch_size: hand `fn` batches of this many rows, as `ds[a:b]` gives them.
            replace: if there is a column of this name, take its place.
            workers: threads that run `fn`. By default the cores, up to 8, for rows, and the calling
                thread for batches.
            progress: whether to show a bar. By default only on a terminal.

        Raises:
            SchemaError: the name is taken, a value is refused, or there are too few or too many.
            ConflictError: rows were appended meanwhile, or the columns read were changed.
        """
        if (fn is None) == (values is None) or not (fn is None or callable(fn)):
            raise UsageError("add_column takes either a function, or values= with one for each row")
        if fn is None and (columns, batch_size) != (None, None):
            raise UsageError("columns= and batch_size= are for a function, not for values=")
        inputs = self._names if columns is None else known_columns(columns, self.schema)
        size = batch_size if batch_size is None else whole_number("batch_size", batch_size, 1)
        threads = workers if workers is None else whole_number("workers", workers, 1)
        with delaying_forks:
            from chunkwell.maintenance.new_column import Source, add_column

        source = Source(values, fn, inputs if fn else (), size, threads)
        self._advance(add_column(self._base_of_change(), name, kind, source, replace, progress))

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

    def diff(self, other: "int | str | Dataset") -> "Diff":
        """How this version differs from another of the same dataset.

        Rows are followed through deletes, `compact` and merges. Only chunks that differ are read.

        Args:
            other: a version's number, a tag, a branch for its newest version, or a handle.

        Returns:
            The numbers of the rows `added` and `updated` here, those there of the rows `deleted`,
            and the changes to columns and attributes. It is false if nothing differs.

        Raises:
            DatasetNotFoundError: there is no such version, tag or branch.
        """
        with delaying_forks:
            from chunkwell.curation.diff import diff, version_named

        head = self._head()
        old = other._head() if isinstance(other, Dataset) else version_named(head, other)
        return diff(old, head)

    def branch(self, name: str) -> "Dataset":
        """Starts a branch at this version. It copies no data, and its changes stay its own.

        A dataset's first branch or saved view also adds a version to main, with the same rows.

        Args:
            name: up to 100 letters, digits, dots, dashes and underscores.

        Returns:
            A handle on the branch, as `cw.open(path, branch=name)` gives.

        Raises:
            ConflictError: there is a branch of this name.
        """
        head = self._head().writable()
        branch, start = branches.create_branch(head.storage.uncached(), head.manifest, name)
        if start is not head.manifest and self._opened_at is None:
            self._advance(start)
        return Dataset(Snapshot(Trees(on_branch(head.storage, branch)), start))

    def branches(self) -> list[str]:
        """The names of the dataset's branches: "main", then the others in order."""
        return branches.branch_names(self._storage)

    def merge_branch(self, name: str, message: str = "") -> None:
        """Brings another branch's changes into this one, as one new version.

        It takes what that branch changed since the two last met: appends, which go last, and
        edits of other values, columns and attributes than those changed here.

        Args:
            name: the branch, which stays as it is.
            message: for the history. By default "merge <name>".

        Raises:
            ConflictError: both changed the same value, and nothing was merged. The message names
                the rows, and `conflicts` lists them all.
        """
        with delaying_forks:
            from chunkwell.curation.merging import merge_branch

        storage = self._base_of_change().storage.uncached()
        self._advance(merge_branch(storage, name, message))

    def delete_branch(self, name: str, *, force: bool = False) -> None:
        """Deletes a branch. `gc` then frees what only it needed.

        Args:
            name: the branch.
            force: delete it even if no other branch has merged its changes.

        Raises:
            ConflictError: it has such changes, and `force` is not set.
        """
        with delaying_forks:
            from chunkwell.curation.merging import check_merged

        storage = self._origin()
        if not force and name != MAIN.name:
            check_merged(storage, name)
        branches.delete_branch(storage, name)

    def save(self, name: str, *, replace: bool = False) -> None:
        """Saves this view in its dataset. It keeps these rows and values, whatever changes later.

        Args:
            name: up to 100 letters, digits, dots, dashes and underscores.
            replace: take the place of a saved view of this name.

        Raises:
            ConflictError: the name is taken, and `replace` is not set.
            UsageError: the view joins several datasets.
        """
        with delaying_forks:
            from chunkwell.curation.saved_views import save_view

        save_view(self._view, name, replace)

    def view(self, name: str) -> "Dataset":
        """The view that was saved under a name, on any branch.

        Raises:
            DatasetNotFoundError: there is none.
        """
        with delaying_forks:
            from chunkwell.curation.saved_views import open_view

        return Dataset(*open_view(self._storage, name))

    def views(self) -> list[str]:
        """The names of the dataset's saved views, in order."""
        return VIEWS.names(self._storage)

    def delete_view(self, name: str) -> None:
        """Deletes a saved view. `gc` then frees what only it needed."""
        with delaying_forks:
            from chunkwell.curation.saved_views import delete_view

        delete_view(self._origin(), name)

    def compact(self, *, progress: bool | None = None) -> None:
        """Merges the newest version's small chunks and drops its deleted rows."""
        self._advance(compact(self._base_of_change().storage.uncached(), progress))

    def gc(self, grace: float | str | timedelta = "7d", dry_run: bool = False) -> Collected:
        """Removes untagged versions that were replaced over `grace` ago, and files none needs."""
        return collect(self._origin(), seconds("grace", grace), dry_run)

    @property
    def _storage(self) -> Storage:
        return self._table.snapshots[0].storage

    def _head(self) -> Snapshot:
        table = self._table
        if self._is_view or not isinstance(table, Snapshot):
            raise UsageError(
                "this call does not apply to a view; use the dataset that it came from"
            )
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
