"""A view as a `pyarrow.dataset.Dataset`, into which DuckDB and Polars push columns and filters."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.dataset as arrow_datasets
from pyarrow.fs import LocalFileSystem

from chunkwell.interchange.arrow_scan import Scan, chosen_columns
from chunkwell.interchange.arrow_scanner import BatchScanner
from chunkwell.read.views import ROW_NUMBER, View

_NO_FILE = "/dev/null/Arrow's own code cannot read this dataset; pass its scanner().to_reader()"


class ArrowDataset(arrow_datasets.FileSystemDataset):  # type: ignore[misc]
    """A dataset whose reading methods all go through the Python `scanner` below.

    Arrow's C++ code bypasses these overrides. It would crash if there were no underlying dataset,
    and silently find no rows in an empty one. So the underlying dataset has one file that cannot be
    opened, and whose name explains the problem in the resulting error.
    """

    def __init__(self, view: View, condition: Any = None) -> None:
        self._view, self._condition = view, condition
        names = list(dict.fromkeys([*chosen_columns(view, None), ROW_NUMBER]))
        file_format, files = arrow_datasets.IpcFileFormat(), LocalFileSystem()
        fragment = file_format.make_fragment(_NO_FILE, files)
        super().__init__([fragment], Scan(view.table, names, view.names).schema, file_format, files)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowDataset, (self._view, self._condition)

    def scanner(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        """Reads only the columns that `columns` and `filter` name."""
        condition = self._combined_filter(filter)
        columns = self.schema.names if columns is None else columns
        computed = list(columns.values()) if isinstance(columns, Mapping) else []
        named = [] if computed else [name for name in columns if name in self.schema.names]
        used = self._columns_used_by([one for one in (condition, *computed) if one is not None])
        scan = Scan(
            self._view.table, [*dict.fromkeys([*named, *used, ROW_NUMBER])], self._view.names
        )
        return BatchScanner(scan.schema, scan.batches, columns=columns, filter=condition, **options)

    def _combined_filter(self, condition: Any) -> Any:
        if self._condition is None or condition is None:
            return condition if self._condition is None else self._condition
        return self._condition & condition

    def _columns_used_by(self, expressions: list[Any]) -> list[str]:
        """Returns the columns that the expressions refer to.

        An expression does not list its columns, so this finds those without which it fails to bind.
        """
        projection = {str(number): one for number, one in enumerate(expressions)}

        def binds(names: list[str]) -> bool:
            empty = pa.schema(map(self.schema.field, names))
            try:
                arrow_datasets.InMemoryDataset([], empty).scanner(columns=projection)
            except pa.ArrowException:
                return False
            return True

        text = " ".join(map(str, expressions))
        used = [name for name in self.schema.names if name in text]
        used = used if binds(used) else self.schema.names
        for name in list(used):
            if binds(others := [other for other in used if other != name]):
                used = others
        return list(used)

    def filter(self, expression: Any) -> "ArrowDataset":
        return ArrowDataset(self._view, self._combined_filter(expression))

    def to_table(self, *arguments: Any, **options: Any) -> Any:
        return self.scanner(*arguments, **options).to_table()

    def to_batches(self, *arguments: Any, **options: Any) -> Any:
        return self.scanner(*arguments, **options).to_batches()

    def head(self, num_rows: int, *arguments: Any, **options: Any) -> Any:
        return self.scanner(*arguments, **options).head(num_rows)

    def take(self, indices: Any, *arguments: Any, **options: Any) -> Any:
        return self.scanner(*arguments, **options).take(indices)

    def count_rows(self, filter: Any = None, **options: Any) -> int:
        if self._combined_filter(filter) is None:
            return self._view.table.length
        return int(self.scanner([ROW_NUMBER], filter, **options).count_rows())
