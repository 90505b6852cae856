"""The dataset: a thin front that delegates."""

from collections.abc import Callable
from typing import Any

from chunkwell import views
from chunkwell.arguments import whole_number
from chunkwell.editable import Editable
from chunkwell.errors import UsageError
from chunkwell.frozen import Attrs
from chunkwell.maintenance.warming import warm
from chunkwell.read.indices import some_rows
from chunkwell.read.table import Selected
from chunkwell.read.verify import verify
from chunkwell.schema import known_columns
from chunkwell.stream.collation import Names
from chunkwell.stream.stream import Stream
from chunkwell.summary import describe, title
from chunkwell.versions import log
from chunkwell.versions.manifest import decode_attrs


class Dataset(Editable):
    """One version of a dataset, or a view of rows and columns. Made by `create` and `open`.

    Safe to share between threads, and to fork or pickle.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._table, self._names if self._is_view else None)

    def __repr__(self) -> str:
        return describe(self._table, self._names, self._is_view)

    def _repr_html_(self) -> str:
        from chunkwell.display.pages import html_table  # Pillow is slow to import.

        return html_table(self, title(self._table, self._names, self._is_view))

    @property
    def version(self) -> int:
        """The version that this handle shows. For a `concat`, that of its first dataset."""
        return self._table.snapshots[0].manifest.version

    @property
    def attrs(self) -> dict[str, Any]:
        """The dataset's own JSON values. Change them through a writer's `attrs`."""
        return Attrs(decode_attrs(self._table.snapshots[0].manifest.attrs))

    def select(self, rows: Any = None, columns: Names | None = None) -> "Dataset":
        """A view of some rows, in the order given, and some columns."""
        table = self._table
        if rows is not None:
            table = Selected(table, some_rows(rows, table.length))
        names = self._names if columns is None else known_columns(columns, self.schema)
        if not names:
            raise UsageError("select at least one column")
        return Dataset(table, names)

    def filter(
        self, fn: Callable[[dict[str, Any]], Any], columns: Names | None = None
    ) -> "Dataset":
        """A view of the rows for which `fn` is true. Only `columns` are read and handed to it."""
        return Dataset(views.filtered(self.select(columns=columns), fn), self._names)

    def split(self, *shares: float, seed: int = 0) -> list["Dataset"]:
        """Disjoint random views, by fractions or by counts. Each keeps the dataset's order."""
        tables = views.split(self._table, shares, whole_number("seed", seed))
        return [Dataset(table, self._names) for table in tables]

    def stream(self, batch_size: int = 64, shuffle: Any = False, **options: Any) -> Stream:
        """Batches for training and evaluation. `Stream` lists the options."""
        return Stream(self, batch_size, shuffle, **options)

    def verify(self) -> None:
        """Reads and decodes every row of these columns, in the whole of each version viewed.

        Raises a `CorruptionError` whose `damage` lists the damaged files, columns and rows.
        """
        for snapshot in dict.fromkeys(self._table.snapshots):
            verify(snapshot, self._names)

    def warm(self, *, progress: bool | None = None) -> None:
        """Fetches these rows and columns into a mount's cache. A bar shows on a terminal."""
        warm(self._table, self._names, progress)

    def refresh(self) -> "Dataset":
        """Moves this handle to the newest version. Views and streams made earlier keep theirs."""
        head = self._head()
        newest = log.read_newest(head.storage, head.manifest.version)
        if newest.commit_id != head.manifest.commit_id:
            self._show(newest)
        return self

    def close(self) -> None:
        """Lets go of maps and cached footers. A later read opens what it needs again."""
        for snapshot in self._table.snapshots:
            snapshot.release()

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
