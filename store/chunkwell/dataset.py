"""The `Dataset` class: the public methods and their documentation. Other modules do the work.

Those that reading does not need are imported on first use: see `util/lazy.py`.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, SupportsIndex, overload

from chunkwell import results
from chunkwell.display import summary
from chunkwell.errors import IndexTypeError, UsageError
from chunkwell.pickles import reduced
from chunkwell.read import views
from chunkwell.read.batch import Rows, batch_to_rows, read_batch, read_row
from chunkwell.read.column_view import ColumnView
from chunkwell.read.indices import is_single, one_row, row_array
from chunkwell.read.scan import each_row
from chunkwell.read.tables import Snapshot, Table
from chunkwell.read.views import Handle, View, view_of
from chunkwell.schema import Column, traits_of
from chunkwell.storage.base import Storage
from chunkwell.stream.collation import Names
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.options import Shuffle, StreamOptions
from chunkwell.stream.stream import Stream
from chunkwell.util.arguments import Duration, import_extra, seconds, whole_number
from chunkwell.util.frozen import Attrs
from chunkwell.util.keywords import Unpack, check_keywords, share_descriptions
from chunkwell.versions import log
from chunkwell.versions.branch import MAIN, on_branch
from chunkwell.versions.manifest import Manifest, decode_attrs
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import delaying_forks

_moving = threading.RLock()
"""Held while any handle moves to another version. Reading takes no lock."""


def _unlock_in_child() -> None:
    global _moving
    _moving = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


class Dataset(Handle):
    """A handle on one version of a dataset, or a read-only view of some rows and columns.

    Get one from `create`, `open`, `mount` or `ingest`, not from this constructor. It is safe to
    share between threads, and to fork or pickle. Each method that changes the dataset commits one
    new version, and moves only this handle to it. On a view, the methods that change the dataset or
    concern its history raise `UsageError`. So do those that edit rows or columns or merge a branch,
    on a handle that was opened at a tag or number that is not the newest version. Once another
    dataset has taken this one's place, they raise `ConflictError`.
    """

    def __init__(
        self, table: Table, names: Sequence[str] | None = None, opened_at: int | str | None = None
    ) -> None:
        self._view = View(table, tuple(table.schema) if names is None else names)
        self._is_view, self._opened_at = names is not None, opened_at
        if opened_at is not None and isinstance(table, Snapshot):
            table.is_pinned = True

    def __reduce__(self) -> tuple[Any, ...]:
        table, names = self._view
        return reduced("dataset", table, names if self._is_view else None, self._opened_at)

    def __repr__(self) -> str:
        return summary.describe(*self._view, self._is_view)

    def _repr_html_(self) -> str:
        with delaying_forks:
            from chunkwell.display.pages import html_table  # Pillow is slow to import.

        return html_table(view_of(self), summary.title(*self._view, self._is_view))

    @property
    def version(self) -> int:
        """The number of the version shown. For a `concat`, that of its first dataset."""
        return self._table.snapshots[0].manifest.version

    @property
    def attrs(self) -> dict[str, Any]:
        """The dataset's own JSON values, read-only. Change them through `Writer.attrs`."""
        return Attrs(decode_attrs(self._table.snapshots[0].manifest.attrs))

    @property
    def schema(self) -> dict[str, Any]:
        """Each column's kind, by name. A kind's arguments are its attributes, such as `names`."""
        return self._view.schema

    @property
    def columns(self) -> list[str]:
        """The columns' names, in order."""
        return list(self._names)

    @property
    def indices(self) -> Array:
        """Each row's number in the dataset and version that it comes from, as an int64 array.

        For a window in time, it is the number of the row that the window is cut from.
        """
        table = self._table
        return views.dataset_rows(table, row_array(slice(None), table.length))

    @property
    def ids(self) -> Array:
        """Each row's id, as an int64 array. The column "_id" gives them wherever it is asked for.

        An id stays with its row through updates, deletes, `compact`, restores, branches, merges and
        copies, and no other row ever gets it. Ids tell nothing of order, and a float cannot hold
        one. A window in time has the id of the row that it is cut from.
        """
        with delaying_forks:
            from chunkwell.read.ids import ids_of

        return ids_of(self._table)

    def __len__(self) -> int:
        """Returns the number of rows."""
        return self._view.table.length

    def __contains__(self, name: object) -> bool:
        """Returns whether there is a column of this name.

        Args:
            name: the column's name.
        """
        return isinstance(name, str) and name in self._names

    @overload
    def __getitem__(self, index: str) -> ColumnView: ...

    @overload
    def __getitem__(self, index: SupportsIndex | slice | list[Any] | range) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, index: Any) -> Any: ...

    def __getitem__(self, index: Any) -> Any:
        """Reads a row or a batch of rows, or picks a column.

        The arrays that come back are writable, and stay valid after the dataset is closed.

        Args:
            index: a row's number, which may be negative; a slice, a sequence of row numbers or a
                boolean mask, for a batch; or a column's name. One batch reads much faster than its
                rows do one by one.

        Returns:
            For a row or a batch, a dict by column name. In a batch, a column of fixed shape is one
            stacked array, and any other column is a list. For a name, a `ColumnView`.

        Raises:
            IndexError: a row is out of range.
            KeyError: there is no such column.
            CorruptionError: a file is damaged or missing.

        Example:
            >>> ds[1]["name"]
            'Rex'
            >>> ds[[3, 0]]["label"].tolist()
            [1, 0]
            >>> ds["image"][0, :10, :20].shape
            (10, 20, 3)
        """
        table, names = self._view
        if type(index) is int and 0 <= index < table.length:
            return read_row(table, index, names)
        if isinstance(index, str):
            if index not in names:
                View(table, names).chosen(index)
            return ColumnView(table, index)
        if isinstance(index, tuple):
            raise IndexTypeError(
                "a dataset has one axis: use ds[[i, j]] for rows, or ds[name][row, ...] for a part"
            )
        if is_single(index):
            return read_row(table, one_row(index, table.length), names)
        return read_batch(table, row_array(index, table.length), names)

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Reads several rows at once. torch's DataLoader calls this.

        Args:
            indices: the rows' numbers.

        Returns:
            A dict for each row.
        """
        table, names = self._view
        numbers = row_array(indices, table.length)
        rows = Rows(batch_to_rows(table, read_batch(table, numbers, names), len(numbers)))
        rows.listed = [name for name in names if not traits_of(table.schema[name]).stacks]
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields every row in order, as a dict. It reads ahead, in bounded memory."""
        return each_row(view_of(self))

    def select(
        self, rows: Any = None, columns: Names | None = None, *, ids: Any = None
    ) -> "Dataset":
        """Makes a view of some rows and columns. No data is copied.

        Args:
            rows: a slice, a sequence of row numbers in any order and with any repeats, or a boolean
                mask. By default all rows.
            columns: a name, or a list of names, which may include "_id". By default all columns.
            ids: in place of `rows`, values of `ids` in any order and with any repeats. Where
                several rows of a view have one id, as windows do, it selects them all.

        Returns:
            The view.

        Raises:
            IndexError: a row is out of range, or no row has one of the ids.
            KeyError: there is no such column.

        Example:
            >>> ds.select([2, 0], columns="name")[:]
            {'name': ['Kit', 'Tom']}
            >>> ds.select(ids=ds.ids[[3]])["name"][:]
            ['Bo']
        """
        with delaying_forks:
            from chunkwell.read.ids import with_ids
            from chunkwell.read.subsets import with_rows

        view = self._view
        table, names = view.table, view.chosen(columns)
        if rows is not None and ids is not None:
            raise UsageError("select takes rows or ids=, not both")
        if rows is not None:
            table = with_rows(table, rows)
        elif ids is not None:
            table = with_ids(table, ids)
        if not names:
            raise UsageError("select at least one column")
        return Dataset(table, names)

    def filter(
        self, fn: Callable[[dict[str, Any]], Any], columns: Names | None = None
    ) -> "Dataset":
        """Makes a view of the rows for which a function returns true.

        It calls the function on every row, so `query` is far faster where SQL can say the same.

        Args:
            fn: takes a row as a dict. An exception that it raises gains the row's number.
            columns: the columns to read for `fn`. By default all, which decodes every image.

        Returns:
            A view with all the columns, in the same order of rows.

        Example:
            >>> ds.filter(lambda row: row["name"].endswith("o"), columns="name")["name"][:]
            ['Bo']
        """
        with delaying_forks:
            from chunkwell.read.subsets import filtered

        table, names = self._view
        rows = Dataset(table, names).select(columns=columns)
        return Dataset(filtered(table, rows, fn), names)

    def query(self, text: str) -> "Dataset":
        """Makes a view of the rows that meet a condition in DuckDB's SQL. Needs the `query` extra.

        Only the columns that the query names are read. Images, masks, video and events are
        described by their sizes, as in `image.width`, and are not decoded.

        Args:
            text: what would follow WHERE, with any ORDER BY and LIMIT. A label compares by name.
                `_row` is a row's number in this dataset or view, `_index` its entry in `indices`,
                `_id` its id, and `ds` the table's name.

        Returns:
            A view with all the columns, in the query's order if it has one.

        Raises:
            UsageError: the query is invalid. The message gives the cause and lists the columns.

        Example:
            >>> dogs = ds.query("label = 'dog' AND image.width > 50 ORDER BY name")
            >>> dogs["name"][:], dogs.indices.tolist()
            (['Bo', 'Rex'], [3, 1])
        """
        import_extra("duckdb", "query")
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.curation.query import queried

        table, names = self._view
        return Dataset(queried(names, text, table), names)

    def split(
        self,
        *shares: float,
        seed: int = 0,
        stratify: str | None = None,
        groups: str | Iterable[str | Iterable[int]] | None = None,
        progress: bool | None = None,
    ) -> list["Dataset"]:
        """Divides the rows at random into views that do not overlap.

        Args:
            *shares: the size of each view, as fractions that add up to 1, or as counts that add up
                to the number of rows.
            seed: the same seed gives the same split. By default 0.
            stratify: a column of labels, scalars or text. Each view gets its share of the rows of
                each class, and None is a class too. Numbers that are measures rather than classes,
                such as scores, are first put in up to 32 ranges. By default none.
            groups: the rows to keep in one view: a column of labels, scalars or text, for the rows
                that share a value; lists of row numbers, as `duplicates` returns; or a list with
                both. A row with None or NaN is in no group. The shares are then as near as the
                groups allow. By default none.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Returns:
            A view for each share. Each keeps its rows in this dataset's order.

        Raises:
            UsageError: the shares do not add up, a column is of another kind, or there are fewer
                groups than views.
            KeyError: there is no such column.

        Example:
            >>> train, test = ds.split(0.75, 0.25)
            >>> len(train), len(test)
            (3, 1)
            >>> [sorted(part["label"][:].tolist()) for part in ds.split(2, 2, stratify="label")]
            [[0, 1], [0, 1]]
        """
        with delaying_forks:
            from chunkwell.read.subsets import split

        view, seed = self._view, whole_number("seed", seed)
        if stratify is None and groups is None:
            parts = split(view.table, shares, seed)
        else:
            with delaying_forks:
                from chunkwell.analysis.splitting import fair_split

            parts = fair_split(view, shares, seed, stratify, groups, progress)
        return [Dataset(part, view.names) for part in parts]

    @overload
    def describe(
        self, column: str, *, sample: int | None = None, progress: bool | None = None
    ) -> "results.Description": ...

    @overload
    def describe(
        self,
        column: list[str] | None = None,
        *,
        sample: int | None = None,
        progress: bool | None = None,
    ) -> dict[str, "results.Description"]: ...

    def describe(
        self,
        column: Names | None = None,
        *,
        sample: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Computes a column's statistics, in one pass and in bounded memory.

        Args:
            column: a name, or a list of names. By default all columns.
            sample: read only this many rows, drawn at random but the same each time. The counts and
                figures are then those of the sample. By default all rows are read.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Returns:
            For a name, a `Description`. Otherwise a dict of them by name.

        Raises:
            UsageError: a column's pictures differ in depth, so that they have no one unit.
            KeyError: there is no such column.

        Example:
            >>> ds.describe("label").classes
            {'cat': 2, 'dog': 2}
            >>> ds.describe("image").mean.shape, ds.describe("name").sizes["bytes"].max
            ((3,), 3)
        """
        with delaying_forks:
            from chunkwell.analysis.describing import describe

        view = self._view
        found = {name: describe(view.table, name, sample, progress) for name in view.chosen(column)}
        return found[column] if isinstance(column, str) else found

    def nearest(
        self,
        column: str,
        vector: Any,
        k: int = 10,
        metric: Literal["cosine", "l2", "dot"] = "cosine",
        *,
        progress: bool | None = None,
    ) -> "Dataset":
        """Makes a view of the rows whose vectors are nearest to one. It measures every row.

        A row is left out if its vector is None or zero, or has NaN or an infinity.

        Args:
            column: a `Tensor` column with a vector of real numbers in each row.
            vector: an array, list or CPU tensor of the same length.
            k: the most rows to give. By default 10.
            metric: "cosine", the default, is 1 minus the cosine similarity. "l2" is the Euclidean
                distance, not squared. "dot" is minus the dot product.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Returns:
            A view with one more column, `distance`, of float64. The nearest row comes first, and
            equally near rows keep their order.

        Raises:
            UsageError: the vectors differ in length, `vector` has NaN or no direction, or the name
                `distance` is taken.
            KeyError: there is no such column.

        Example:
            >>> vectors = [[1, 0], [0, 1], [3, 4], [0, 2]]
            >>> ds.add_column("emb", cw.Tensor("float32", (2,)), values=vectors)
            >>> near = ds.nearest("emb", [0, 1], k=2, metric="l2")
            >>> near["name"][:], near["distance"][:].tolist()
            (['Rex', 'Bo'], [0.0, 1.0])
        """
        with delaying_forks:
            from chunkwell.analysis.nearest import nearest

        view = self._view
        return Dataset(*nearest(view, view.column(column), vector, k, metric, progress))

    def duplicates(
        self, column: str, threshold: float | None = None, *, progress: bool | None = None
    ) -> list[list[int]]:
        """Finds the groups of rows whose values are equal, or whose vectors are nearly alike.

        Args:
            column: a column of any kind. Values are equal if their shapes and stored bytes are, so
                nothing is decoded, and a photo that was saved again is another value. None is equal
                to nothing.
            threshold: for a column of vectors, link the rows whose cosine similarity is at least
                this. A group is all the rows that a chain of links connects. Every pair is
                compared, so the time grows with the square of the rows. By default none.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Returns:
            For each group of two or more, a sorted list of its row numbers in this dataset or view.
            The groups are in the order of their first rows.

        Raises:
            UsageError: `threshold` is outside -1 to 1, or the values are not vectors of one length.
            KeyError: there is no such column.

        Example:
            >>> ds.duplicates("label")
            [[0, 2], [1, 3]]
        """
        with delaying_forks:
            from chunkwell.analysis.equal import equal_leaders
            from chunkwell.analysis.links import groups_of
            from chunkwell.analysis.similar import similar_leaders

        table, name = (view := self._view).table, view.column(column)
        if threshold is None:
            return list(groups_of(table, equal_leaders(table, name, progress)))
        return list(groups_of(table, similar_leaders(table, name, threshold, progress)))

    def windows(
        self,
        column: str,
        length: Duration | None = None,
        stride: Duration | None = None,
        *,
        segments: str | None = None,
        ending_at: str | None = None,
        partial: bool = False,
    ) -> "Dataset":
        """Makes a view with a row for each window in time. Making it decodes no events.

        Events, timed `Records`, video files and audio are cut to the window, with their times
        counted from its start. Other columns repeat. Rows that give no window are counted in a
        logged warning.

        Args:
            column: the timed column whose recordings are cut.
            length: the length of each window: microseconds, a timedelta, or text with us, ms, s,
                min or h, as in "50ms". Given alone, windows run from the recording's earliest time,
                and one that would pass its last time is left out unless `partial` is set.
            stride: the time from one window's start to the next. By default the length, so that
                windows do not overlap.
            segments: a `Records` column with the fields `start` and `end`. Each segment is one
                window or, with a `length`, is filled with whole windows. Its other fields become
                columns.
            ending_at: a timed column, such as boxes. Each distinct time in it is the last
                microsecond of one window of `length`.
            partial: keep a last, shorter window where the whole ones leave the end of a recording
                or segment uncovered. Off by default.

        Returns:
            A view with three more columns: `source_row`, which is a row of this dataset or view,
            `window_start` and `window_end`. In windows of windows they replace the earlier three. A
            window holds the times with `start <= t < end`.

        Raises:
            UsageError: a duration is invalid, a column has no time, a segment ends before it
                starts, or the name of an added column is taken.
            KeyError: there is no such column.

        Example:
            >>> takes = cw.create("takes", {"events": cw.Events((8, 8, 2))})
            >>> with takes.writer() as w:
            ...     w.append({"events": {"t": np.arange(100_000), "x": np.zeros(100_000, int)}})
            >>> takes.windows("events", "50ms", stride="25ms")["window_start"][:].tolist()
            [0, 25000, 50000]
        """
        with delaying_forks:
            from chunkwell.read.windowing import windows_of

        return Dataset(
            *windows_of(self._view, column, length, stride, segments, ending_at, partial)
        )

    def pack(
        self,
        columns: Names,
        length: int,
        *,
        split: bool = True,
        separator: Any = None,
        pad: Any = 0,
        seed: int | None = None,
    ) -> "Dataset":
        """Makes a view whose rows are documents joined to one length. Making it reads no tokens.

        Args:
            columns: the `Tensor` column to join on its first axis. Several, such as tokens and a
                loss mask, must be equally long in each row.
            length: the number of elements in a packed row.
            split: join the documents and cut them every `length` elements, so that only the last
                row is padded. On by default. Otherwise they stay whole, and are placed so as to
                leave little padding.
            separator: an element to put after each document, such as the end-of-text token, or a
                dict with one for each column. By default none.
            pad: the element that fills the rest of a row, or a dict by column. By default 0.
            seed: a seed from which to draw the documents' order. By default they come in order.

        Returns:
            A view of the packed columns, `position_ids` and `segment_ids`. In each row,
            `segment_ids` counts the documents from 1, and `position_ids` starts at 0 in each. Both
            are int64, and 0 in padding. An empty document gives only its separator.

        Raises:
            UsageError: a column is not a sequence of numbers, or cannot hold the separator or pad.
                Or a row, which is named, has None, lengths that differ, or with `split=False` more
                than `length` elements.
            KeyError: there is no such column.

        Example:
            >>> texts = cw.create("texts", {"tokens": cw.Tensor("int32", (None,))})
            >>> with texts.writer() as w:
            ...     w.extend({"tokens": [[5, 6], [7, 8, 9]]})
            >>> packed = texts.pack("tokens", 4, separator=1)
            >>> packed["tokens"][:].tolist(), packed["segment_ids"][:].tolist()
            ([[5, 6, 1, 7], [8, 9, 1, 0]], [[1, 1, 1, 2], [1, 1, 1, 0]])
        """
        with delaying_forks:
            from chunkwell.read.packing import pack_of

        return Dataset(*pack_of(self._view, columns, length, bool(split), separator, pad, seed))

    def steps(self, offsets: Mapping[str, int | Iterable[int]]) -> "Dataset":
        """Makes a view with a row for each step of each episode. Making it decodes nothing.

        Each row of this dataset is an episode. A step reads only the frames and elements that it
        asks for. Columns that are not named repeat whole in each step.

        Args:
            offsets: for each column with an axis of steps, which to take, counted from the row's
                own. A list gives an axis of its length, and a number gives none. An offset past
                either end of the episode takes the nearest step. The columns may be `Tensor`,
                `Video`, `VideoFile` or `ImageList`.

        Returns:
            A view with more columns: `<name>_is_pad`, which is true for each offset past an end;
            `source_row`, the episode's row in this dataset or view; and `step`.

        Raises:
            UsageError: a column has no axis of steps, its offsets are invalid, or the name of an
                added column is taken. Or a row, which is named, has None or lengths that differ.
            KeyError: there is no such column.

        Example:
            >>> runs = cw.create("runs", {"action": cw.Tensor("int64", (None,))})
            >>> with runs.writer() as w:
            ...     w.append({"action": [10, 11, 12]})
            >>> step = runs.steps({"action": range(3)})[1]
            >>> step["action"].tolist(), step["action_is_pad"].tolist()
            ([11, 12, 12], [False, False, True])
        """
        with delaying_forks:
            from chunkwell.read.stepping import steps_of

        return Dataset(*steps_of(self._view, offsets))

    def stream(
        self, batch_size: int = 64, shuffle: Shuffle = False, **options: Unpack[StreamOptions]
    ) -> Stream:
        """Makes a stream of batches of NumPy arrays, for training or evaluation.

        Each loop over the stream is one epoch. For torch tensors or worker processes, use
        `chunkwell.torch.Loader`, which takes the same options.

        Args:
            batch_size: the number of rows in a batch, on each rank. By default 64.
            shuffle: False, the default, reads in order. "full" is a uniform shuffle, which costs a
                request a row on a remote store. "window" mixes runs of rows that fit
                `window_bytes`, and fetches each byte about once. True means "full" for local data
                and "window" for remote.
            seed: with the epoch, decides the order and the draws of crops, clips and `rng`. It must
                be the same on all ranks. By default 0.
            follow: begin each epoch on the branch's newest version, which is the same on all the
                ranks of a torch job. A `query`, `windows` or `concat` is made again from it. Off by
                default, so that the stream stays on its version.
            sampler: another order: one of `chunkwell.samplers`, or any iterable of row numbers that
                has a length, such as a torch sampler. By default none.
            columns: the columns to read. By default all. The name "_id" gives the rows' ids.
            transform: a function from a row to a row; a dict of functions of one column's value,
                which skip None; or a list of either, run in turn. A function with a parameter `rng`
                gets a NumPy generator for its row. It may run on several threads at once. By
                default none.
            decode: by column, "pil" for PIL images or "bytes" for the stored files, in place of
                arrays, or a `Resample` for sound. A sound that is decoded adds `<name>_rate`.
            clips: by column, a `Clip` or a number of consecutive frames. Only that part of each
                sample's first axis is read. By default samples are read whole.
            crop: one of `chunkwell.crops`, applied alike to a row's images, masks, boxes,
                keypoints, video and events before `transform`. Only what it needs is decoded. The
                batch gains `crop_origin` and `crop_shape`, in source pixels with y before x, and
                `crop_flipped`, and with `instances=` also `crop_kept`. A dict of crops gives
                several views of one decode, each under its own key of the batch. By default none.
            ragged: the keys to keep as lists rather than stack, or paths such as "target/boxes".
                After a transform, values of unequal shape are an error unless they are named here
                or in `pad`.
            pad: the keys whose values are padded with 0 to the batch's largest shape, or a dict
                from keys to fill values. The batch gains `<key>_lengths` and `<key>_shapes`.
            time_first: the keys to stack as (T, batch, ...) rather than (batch, T, ...).
            collate_fn: a function from a list of rows to a batch, in place of the built-in stacking
                and of `ragged`, `pad` and `time_first`. If it has a parameter `rng`, it gets a
                NumPy generator for its batch.
            drop_last: leave out a last batch that is not full on every rank. Off by default.
            uneven: what to do if the rows do not divide among the ranks. "pad" repeats up to
                `world_size - 1` rows, and "drop" leaves as many out. "exact" gives each row once,
                so a rank's last batch may be shorter or empty. The default is "exact" for an
                ordered epoch, and "pad" otherwise.
            rank: this process's number, from 0 to `world_size - 1`. By default a stream reads all
                the rows, and a `Loader` asks `torch.distributed`.
            world_size: the number of processes that share each epoch. Give it together with `rank`.
            on_error: "raise", the default, or "skip" to log and leave out a row that is damaged,
                does not fit the crop or fails in the transform. Its batch is then smaller, even
                empty. A storage error is never skipped.
            threads: the number of threads that read and transform. By default one for each of this
                process's cores for images, masks, crops, `Frames` and large rows, and 0 for small
                rows, which are quicker to read on the loop's own thread.
            prefetch_bytes: the most decoded data to prepare beyond the batch that is due: bytes, or
                text such as "1GiB". More evens out slow rows, and takes more memory. By default 32
                MiB for each thread or else two batches, within a quarter of this rank's memory.
            window_bytes: the most downloaded data that each worker holds of a remote dataset:
                bytes, or text such as the default "256MiB". More means fewer and larger requests.
            timeout: the most seconds to wait for a batch, after which the loop raises
                `TimeoutError`. By default there is no limit.

        Returns:
            The stream. It starts no threads until a loop begins.

        Raises:
            UsageError: an option is invalid, or does not suit its column's kind.
            KeyError: an option names a column that does not exist.
            TypeError: there is no option of that name.

        Example:
            >>> stream = ds.stream(2, shuffle=True, crop=cw.crops.RandomResized(32))
            >>> [batch["image"].shape for batch in stream]
            [(2, 32, 32, 3), (2, 32, 32, 3)]
        """
        check_keywords(Dataset.stream, options, StreamOptions.__annotations__, TypeError)
        return Stream(self, batch_size, shuffle, **options)

    def export(
        self,
        path: str | os.PathLike[str],
        format: Literal["files", "jsonl", "parquet", "coco"] | None = None,
        *,
        progress: bool | None = None,
    ) -> None:
        """Writes these rows and columns to local files, in bounded memory.

        The output appears whole or not at all.

        Args:
            path: a file or folder that does not exist yet.
            format: "files", "jsonl", "parquet" or "coco". By default the path's extension, or
                "files" if it has none. "coco" writes only annotations to a .json path, and to any
                other path a folder with annotations.json and images/.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Raises:
            UsageError: the path exists, the format is unknown, or the columns do not make COCO.
            ImportError: the format needs a package that is not installed.

        Example:
            >>> ds.select(columns=["name", "label"]).export("pets.jsonl")
        """
        with delaying_forks:
            from chunkwell.maintenance.export import export

        export(self._view, os.fspath(path), format, progress)

    def to_arrow(self, columns: Names | None = None) -> Any:
        """Reads these rows into an Arrow table in memory. Needs the `query` extra.

        A label becomes its name, and JSON its text. An image, mask, video or other large array
        becomes a struct of its sizes: to get the data itself, `export` to Parquet.

        Args:
            columns: the columns to read. By default all. The name "_row" gives each row's number in
                this dataset or view, "_index" gives `indices`, and "_id" gives `ids`.

        Returns:
            A `pyarrow.Table`.

        Raises:
            KeyError: there is no such column.
        """
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.interchange.arrow_scan import to_arrow

        return to_arrow(self._view, columns)

    def to_pandas(self, columns: Names | None = None) -> Any:
        """Reads these rows into a DataFrame, with the values of `to_arrow`. Needs `[pandas]`.

        Args:
            columns: the columns to read. By default all. The name "_row" gives each row's number in
                this dataset or view, "_index" gives `indices`, and "_id" gives `ids`.

        Returns:
            A `pandas.DataFrame`. Labels are categories, and nullable numbers have nullable dtypes.

        Raises:
            KeyError: there is no such column.

        Example:
            >>> ds.to_pandas(["name", "label"])["label"].tolist()
            ['cat', 'dog', 'cat', 'dog']
        """
        import_extra("pyarrow", "pandas")
        with delaying_forks:
            from chunkwell.interchange.to_pandas import to_pandas

        return to_pandas(self._view, columns)

    def arrow_dataset(self) -> Any:
        """Offers these rows to DuckDB and Polars without loading them. Needs the `query` extra.

        Returns:
            A lazy `pyarrow.dataset.Dataset` with the columns of `to_arrow` and "_row". Each scan
            reads only the columns that it needs. For "_id", first name it in `select`.

        Example:
            >>> import duckdb
            >>> pets = ds.arrow_dataset()
            >>> duckdb.from_arrow(pets).aggregate("label, count(*)").order("label").fetchall()
            [('cat', 2), ('dog', 2)]
        """
        import_extra("pyarrow", "query")
        with delaying_forks:
            from chunkwell.interchange.arrow_dataset import ArrowDataset

        return ArrowDataset(self._view)

    def browse(self, *, port: int = 0, open: bool = True) -> "results.Browser":
        """Serves a web page for looking through these rows. Needs the `browse` extra.

        It prints the page's URL. The server only reads, and listens only on 127.0.0.1. It runs in
        the background until it is closed or the process ends, so a script should call its `wait`.

        Args:
            port: the port to listen on. The default, 0, takes any free port.
            open: whether to open the page in the default web browser. On by default.

        Returns:
            The running server, whose `marked` lists the rows that were marked in the page.

        Raises:
            UsageError: the port is invalid or taken.
            ImportError: the extra is not installed.
        """
        import_extra("aiohttp", "browse")
        import_extra("cachetools", "browse")
        with delaying_forks:
            from chunkwell.browser.server import Browser

        return Browser(self, port, open)

    def verify(self) -> None:
        """Reads and decodes these columns afresh, to find any damage.

        For a view, it checks every row of the versions that the view comes from.

        Raises:
            CorruptionError: something is damaged. Its `damage` lists each file, column and range of
                rows.
        """
        with delaying_forks:
            from chunkwell.maintenance.verify import verify

        table, names = self._view
        for snapshot in dict.fromkeys(table.snapshots):
            verify(snapshot, [name for name in names if name in snapshot.schema])

    def warm(self, *, progress: bool | None = None) -> None:
        """Downloads these rows and columns into a mount's cache, and checks that they stayed.

        Args:
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Raises:
            UsageError: the dataset was not opened with `mount`, or the rows do not fit the cache.
        """
        with delaying_forks:
            from chunkwell.maintenance.warm import warm

        warm(*self._view, progress)

    def refresh(self) -> "Dataset":
        """Moves this handle to its branch's newest version.

        Views, streams and loaders that were made earlier do not move with it.

        Returns:
            This handle.

        Raises:
            UsageError: this is a view.
        """
        head = self._head()
        newest = log.read_newest(head.storage, head.manifest.version)
        self._advance(newest, replacing=head)
        return self

    def close(self) -> None:
        """Releases memory maps and cached footers, as leaving a `with` block does.

        The handle stays usable: a later read opens what it needs again.
        """
        for snapshot in self._table.snapshots:
            snapshot.release()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def writer(self, commit_every: int | None = None) -> "results.Writer":
        """Starts a transaction that appends, updates and deletes rows.

        Args:
            commit_every: also commit each time this many rows have been added or edited. That
                limits what a crash loses, but each commit starts new chunk files, so choose
                thousands to avoid many small ones. By default it commits only on `commit`, `close`
                or a clean exit from its `with` block.

        Returns:
            The writer.

        Raises:
            UsageError: this is a view.

        Example:
            >>> with ds.writer() as w:
            ...     w.append({"name": "Max", "label": "dog", "image": np.ones((9, 9, 3), np.uint8)})
            ...     w.update(0, {"name": "Thomas"})
            ...     w.delete([2])
            >>> ds["name"][:]
            ['Thomas', 'Rex', 'Bo', 'Max']
        """
        with delaying_forks:
            from chunkwell.write.writer import Writer

        if commit_every is not None:
            commit_every = whole_number("commit_every", commit_every, 1)
        return Writer(
            self._head().writable(), commit_every, self._advance, self._why_not_editable()
        )

    def write_job(self) -> "results.WriteJob":
        """Starts an append that many processes or machines write and one of them commits.

        Returns:
            The job, to be pickled and sent to the tasks.

        Raises:
            UsageError: this is a view.

        Example:
            >>> job = ds.write_job()
            >>> fragments = [job.write([ds[row]]) for row in (0, 1)]  # each may run anywhere
            >>> job.commit(fragments), len(ds)
            (2, 6)
        """
        with delaying_forks:
            from chunkwell.write.job import WriteJob

        return WriteJob(self._head().writable(), self._advance)

    def add_column(
        self,
        name: str,
        kind: Column,
        fn: Callable[[dict[str, Any]], Any] | None = None,
        columns: str | Sequence[str] | None = None,
        *,
        values: Any = None,
        batch_size: int | None = None,
        crop: Crop | Mapping[str, Crop] | None = None,
        replace: bool = False,
        resume: bool = True,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> None:
        """Adds a column, from a function, from values or empty. No other column is rewritten.

        A function is also run on the rows that other writers append or change meanwhile. Its
        results are saved as it goes, so after a kill or an error the same call goes on from there.
        Writers that are running go on if the kind is nullable, and their later rows get None.

        Args:
            name: the new column's name.
            kind: its kind, such as `cw.Tensor("float32", ())`.
            fn: a function from a row to its new value or, with `batch_size`, from a batch to a
                sequence of values. With neither this nor `values`, every row gets None.
            columns: the columns to read for `fn`. By default all.
            values: in place of `fn`, a value for each row, in order: an array, a list, a pandas,
                Polars or Arrow column, another dataset's column, or any iterable. This is the
                fastest way.
            batch_size: call `fn` on batches of this many rows, as `ds[a:b]` gives them. By default
                it is called on each row.
            crop: one of `chunkwell.crops`, or a dict of them. `fn` then gets what a `stream` with
                that crop gives, so photos of any size come as one array. By default none.
            replace: if there is a column of this name, replace it. By default that is an error.
            resume: go on from an unfinished run of the same function, if it still gives the same
                values for a sample of that run's rows. On by default.
            workers: the number of threads that run `fn`. For rows the default is one for each core,
                up to 8. For batches it is the calling thread, which suits a model on a GPU.
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Raises:
            SchemaError: the name is taken, a value is refused, or the number of values is wrong.
                Nothing is changed.
            ConflictError: meanwhile another writer dropped one of `columns`, updated the column to
                replace, or appended rows that `values` lacks and that cannot get None.

        Example:
            >>> ds.add_column("letters", cw.Tensor("int32", ()), lambda row: len(row["name"]))
            >>> ds.add_column("kg", cw.Tensor("float32", ()), values=[4.5, 21, 3, 9])
            >>> ds["letters"][:].tolist()
            [3, 3, 3, 2]
        """
        if fn is not None and (values is not None or not callable(fn)):
            raise UsageError("add_column takes either a function, or values= with one for each row")
        if fn is None and values is None and isinstance(kind, Column) and not kind.nullable:
            raise UsageError(
                "add_column takes either a function, or values= with one for each row; with "
                "neither, the kind needs nullable=True"
            )
        if fn is None and (columns, batch_size, crop) != (None, None, None):
            raise UsageError("columns=, batch_size= and crop= are for a function, not for values=")
        inputs = None if columns is None else self._view.chosen(columns)
        size = batch_size if batch_size is None else whole_number("batch_size", batch_size, 1)
        threads = workers if workers is None else whole_number("workers", workers, 1)
        with delaying_forks:
            from chunkwell.curation.column_function import ColumnFunction
            from chunkwell.curation.new_column import ComputedColumn, GivenColumn

        column = self._base_of_edit(), name, kind, replace
        if fn is None:
            self._advance(GivenColumn(*column).add(values, progress))
        else:
            function = ColumnFunction(fn, inputs, size, threads, crop)
            self._advance(ComputedColumn(*column).add(function, resume, progress))

    def drop_column(self, name: str) -> None:
        """Removes a column. Earlier versions keep it, and its space, until `gc` removes them.

        Args:
            name: the column's name.

        Raises:
            SchemaError: there is no such column, or it is the only one.
            ConflictError: another writer dropped or renamed it first.
        """
        with delaying_forks:
            from chunkwell.write.columns import drop_column

        self._advance(drop_column(self._base_of_edit(), name))

    def rename_column(self, old: str, new: str) -> None:
        """Renames a column. No data is rewritten.

        Args:
            old: the column's present name.
            new: its new name.

        Raises:
            SchemaError: there is no column `old`, or `new` is taken.
            ConflictError: another writer dropped or renamed it first.
        """
        with delaying_forks:
            from chunkwell.write.columns import rename_column

        self._advance(rename_column(self._base_of_edit(), old, new))

    def history(self) -> list["results.Version"]:
        """Lists the versions up to this one that can still be opened.

        Returns:
            A `Version` for each, oldest first.

        Example:
            >>> [(entry.version, entry.rows) for entry in ds.history()]
            [(0, 0), (1, 4)]
        """
        with delaying_forks:
            from chunkwell.versions.history import history

        head = self._head()
        return history(self._checked_storage(), head.manifest.version)

    def tag(self, name: str) -> None:
        """Names this version, so that it can be opened by name and `gc` keeps it.

        Args:
            name: the tag: up to 100 ASCII letters, digits, dots, dashes and underscores. It must
                start with a letter or a digit, and not be a number.

        Raises:
            ConflictError: another version has this tag.
            UsageError: the name is invalid.

        Example:
            >>> ds.tag("v1")
            >>> cw.open("pets", version="v1").version
            1
        """
        with delaying_forks:
            from chunkwell.versions.tagging import add_tag

        head = self._head().writable()
        add_tag(self._checked_storage(), name, head.manifest.version)

    def untag(self, name: str) -> None:
        """Removes a tag. Its version stays until `gc` removes it.

        Args:
            name: the tag.

        Raises:
            DatasetNotFoundError: there is no such tag.
        """
        with delaying_forks:
            from chunkwell.versions.tagging import remove_tag

        remove_tag(self._origin(), name)

    def restore(self, version: int | str) -> None:
        """Commits the content of an earlier version as a new version. The history stays.

        Args:
            version: a version's number, or a tag.

        Raises:
            DatasetNotFoundError: there is no such version or tag, or `gc` has removed it.
        """
        with delaying_forks:
            from chunkwell.versions.history import restore

        head = self._head().writable()
        self._advance(restore(self._checked_storage(), head.manifest, version))

    def diff(self, other: "int | str | Dataset") -> "results.Diff":
        """Compares this version with another version of the same dataset.

        Rows are followed through deletes, `compact` and merges. Only chunks that differ are read.

        Args:
            other: a version's number, a tag, a handle, or a branch's name for its newest version.

        Returns:
            What changed from `other` to this version. It is false if nothing did.

        Raises:
            DatasetNotFoundError: there is no such version, tag or branch.

        Example:
            >>> with ds.writer() as w:
            ...     w.update(2, {"label": "dog"})
            >>> ds.diff(1).updated.tolist()
            [2]
        """
        with delaying_forks:
            from chunkwell.curation.diff import diff, version_named

        head = self._head()
        self._checked_storage()
        old = other._head() if isinstance(other, Dataset) else version_named(head, other)
        return diff(old, head)

    def branch(self, name: str) -> "Dataset":
        """Starts a branch at this version. No data is copied, and its changes stay its own.

        A dataset's first branch or saved view also adds one version to main, with the same rows.

        Args:
            name: the branch's name: up to 100 ASCII letters, digits, dots, dashes and underscores.
                It must start with a letter or a digit, and not be a number.

        Returns:
            A handle on the branch, as `cw.open(path, branch=name)` gives.

        Raises:
            ConflictError: there is a branch of this name.

        Example:
            >>> mine = ds.branch("relabel")
            >>> with mine.writer() as w:
            ...     w.update(2, {"label": "dog"})
            >>> ds[2]["label"]
            0
            >>> ds.merge_branch("relabel")
            >>> ds[2]["label"]
            1
        """
        with delaying_forks:
            from chunkwell.versions.branches import create_branch

        head = self._head().writable()
        branch, start = create_branch(self._checked_storage(), head.manifest, name)
        if start is not head.manifest and self._opened_at is None:
            self._advance(start)
        return Dataset(Snapshot(Trees(on_branch(head.storage, branch)), start))

    def branches(self) -> list[str]:
        """Returns the names of the dataset's branches: "main", then the others, sorted."""
        with delaying_forks:
            from chunkwell.versions.branches import branch_names

        return branch_names(self._checked_storage())

    def merge_branch(self, name: str, message: str = "") -> None:
        """Brings another branch's changes into this branch, as one new version.

        It takes what that branch changed since the last version that the two share: appended rows,
        which go last, and edits to values, columns and attributes.

        Args:
            name: the branch to merge, which stays as it is.
            message: the new version's message in the history. By default "merge <name>".

        Raises:
            ConflictError: both branches changed the same value, so nothing was merged. Its
                `conflicts` lists them all.
            DatasetNotFoundError: there is no such branch.
        """
        with delaying_forks:
            from chunkwell.curation.merging import merge_branch

        storage = self._base_of_edit().storage.uncached()
        self._advance(merge_branch(storage, name, message))

    def delete_branch(self, name: str, *, force: bool = False) -> None:
        """Deletes a branch. `gc` then frees the files that only it needed.

        Args:
            name: the branch's name.
            force: delete it even if no other branch has merged its changes. Off by default.

        Raises:
            ConflictError: it has unmerged changes, and `force` is not set.
            DatasetNotFoundError: there is no such branch.
        """
        with delaying_forks:
            from chunkwell.curation.merging import check_merged
            from chunkwell.versions.branches import delete_branch

        storage = self._origin()
        if not force and name != MAIN.name:
            check_merged(storage, name)
        delete_branch(storage, name)

    def save(self, name: str, *, replace: bool = False) -> None:
        """Saves this view in its dataset, under a name that `view` opens.

        It keeps these rows and values whatever changes later, so `gc` keeps their version.

        Args:
            name: the view's name: up to 100 ASCII letters, digits, dots, dashes and underscores. It
                must start with a letter or a digit, and not be a number.
            replace: if a saved view has this name, replace it. By default that is an error.

        Raises:
            ConflictError: the name is taken, and `replace` is not set.
            UsageError: the view joins several datasets.

        Example:
            >>> ds.select([1, 3]).save("dogs")
            >>> cw.open("pets").view("dogs")["name"][:]
            ['Rex', 'Bo']
        """
        with delaying_forks:
            from chunkwell.curation.saved_views import save_view

        save_view(self._view, name, replace)

    def view(self, name: str) -> "Dataset":
        """Opens a view that was saved on any branch of this dataset.

        Args:
            name: the name that was given to `save`.

        Returns:
            The view, on the version that it was made from.

        Raises:
            DatasetNotFoundError: there is no saved view of this name.
        """
        with delaying_forks:
            from chunkwell.curation.saved_views import open_view

        self._checked_storage()
        return Dataset(*open_view(self._storage, name))

    def views(self) -> list[str]:
        """Returns the names of the dataset's saved views, sorted."""
        with delaying_forks:
            from chunkwell.versions.views import VIEWS

        return VIEWS.names(self._checked_storage())

    def delete_view(self, name: str) -> None:
        """Deletes a saved view. `gc` then frees the files that only it needed.

        Args:
            name: the name that was given to `save`.

        Raises:
            DatasetNotFoundError: there is no saved view of this name.
        """
        with delaying_forks:
            from chunkwell.curation.saved_views import delete_view

        delete_view(self._origin(), name)

    def compact(self, *, progress: bool | None = None) -> None:
        """Merges small chunks and drops deleted rows, so that reads are as fast as when new.

        Rows keep their order and values. The old chunks take space until `gc` removes them.

        Args:
            progress: whether to show a progress bar. By default one shows only on a terminal.

        Raises:
            ConflictError: meanwhile another writer edited rows, or added or dropped a column.
        """
        with delaying_forks:
            from chunkwell.maintenance.compact import compact

        self._head().writable()
        self._advance(compact(self._checked_storage(), progress))

    def gc(
        self, grace: float | str | timedelta = "7d", dry_run: bool = False
    ) -> "results.Collected":
        """Frees space, by removing old versions and the files that only they need.

        It keeps the newest version, and those that a tag, a branch, a saved view or an unfinished
        `add_column` needs.

        Args:
            grace: how long a version is kept after it was replaced: seconds, a timedelta, or text
                with s, m, h or d, such as the default "7d". A reader of a removed version fails, so
                keep this longer than your longest job.
            dry_run: only report what would be removed. Off by default.

        Returns:
            The versions, files and bytes that were removed, or would be.

        Example:
            >>> ds.gc(grace=0).versions
            [0]
        """
        with delaying_forks:
            from chunkwell.maintenance.gc import collect

        return collect(self._origin(), seconds("grace", grace), dry_run)

    @property
    def _storage(self) -> Storage:
        return self._table.snapshots[0].storage

    def _head(self) -> Snapshot:
        """Returns the version that this handle shows. Raises for a view."""
        table = self._table
        if self._is_view or not isinstance(table, Snapshot):
            raise UsageError(
                "this call does not apply to a view; use the dataset that it came from"
            )
        return table

    def _why_not_editable(self) -> str:
        """Returns a refusal if the handle was opened at a tag or number that is not the newest."""
        head, asked = self._head(), self._opened_at
        if asked is None:
            return ""
        if (newest := log.find_newest(head.storage, head.manifest.version)[0]) == self.version:
            return ""
        place = f"tag {asked!r}" if isinstance(asked, str) else f"version {asked}"
        return (
            f"{head.storage.name} was opened at {place}, but this change would go to the newest "
            f"version, {newest}. Call refresh() to change that one, restore({asked!r}) to go back "
            "to this one, or branch(name) to go on from it separately"
        )

    def _base_of_edit(self) -> Snapshot:
        """Returns the version to change, for a change whose meaning depends on the version."""
        head = self._head().writable()
        self._checked_storage()
        if refusal := self._why_not_editable():
            raise UsageError(refusal)
        return head

    def _checked_storage(self) -> Storage:
        """Returns the uncached storage. Raises if it now holds another dataset."""
        snapshot = self._table.snapshots[0]
        log.check_not_replaced(storage := snapshot.storage.uncached(), snapshot.manifest)
        return storage

    def _origin(self) -> Storage:
        """Returns the uncached storage, for changes that make neither a version nor a tag."""
        head = self._head()
        head.manifest.check_changeable(head.storage.name)
        head.storage.check_writable()
        return self._checked_storage()

    def _advance(self, manifest: Manifest, replacing: Snapshot | None = None) -> None:
        """Moves to a version only if it is later, since threads may report commits out of order.

        If the handle still shows `replacing`, it moves to any version: `refresh` may have found a
        dataset that was deleted and created again.
        """
        with _moving:
            head, self._opened_at = self._head(), None
            is_other = head is replacing and manifest.commit_id != head.manifest.commit_id
            if is_other or manifest.version > head.manifest.version:
                snapshot = Snapshot(head.trees, manifest)
                self._view = View(snapshot, tuple(manifest.columns))
                snapshot.remember()


share_descriptions(
    Dataset.stream, Stream, ["batch_size", "shuffle", *StreamOptions.__annotations__]
)


def whole_version(dataset: Dataset) -> Snapshot | None:
    """Returns the version that a handle shows, or None for a view."""
    return None if dataset._is_view else dataset._head()
