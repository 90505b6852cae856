"""A column that is being made, and that follows its rows from one version to the next."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from chunkwell.curation.splicing import splice
from chunkwell.read.chunks import OpenColumn
from chunkwell.read.plan import plan_stored
from chunkwell.read.runs import fetch_run
from chunkwell.read.tables import Snapshot
from chunkwell.schema import Column
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import StoredColumn
from chunkwell.versions.row_ids import Alignment
from chunkwell.versions.tree import Trees
from chunkwell.write.column import ColumnWriter
from chunkwell.write.rows import RowWriter
from chunkwell.write.tiles import column_writer
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry
from chunkwell_encoders.format.samples import Samples, expand_spans


class Draft:
    """A sample for each of the first `stored` rows of `version`. Deleted rows have fillers."""

    def __init__(self, lease: Lease, version: Snapshot, name: str, kind: Column) -> None:
        self.lease, self.version, self._name, self._kind = lease, version, name, kind
        self.writer = RowWriter(lease, {name: kind}, version.manifest.chunk_size, 0)
        """Encodes values. The draft does not add its samples there."""
        self._trees = Trees(lease.storage, lease)
        self.restart_from([])

    @property
    def rows(self) -> int:
        """How many live rows have their samples."""
        return self.version.deletions.row_number(self.stored)

    def restart_from(self, chunks: Sequence[Entry]) -> None:
        """Makes these chunks the draft. The last is read back, to be filled up."""
        column, last = self._new_column(), ChunkIndex(chunks[-1:])
        column.entries += chunks[:-1]
        if last.rows:
            column.add_run(fetch_run(plan_stored(self._opened(last), np.arange(last.rows))))
        self._column, self.stored = column, ChunkIndex(chunks).rows
        self._listed = ChunkIndex()
        """The table of the full chunks that `table` has seen."""

    def add(self, samples: Samples) -> None:
        """Appends the samples of the next live rows, with fillers for deleted rows among them."""
        first, count = self.rows, len(samples)
        if (end := self.version.route_one(first + count - 1)[1] + 1) - self.stored == count:
            self._column.add_run(samples)
        else:
            stored = self.version.deletions.stored_range(first, first + count)
            for start in range(self.stored, end, step := self._column.fillers_at_once):
                low, high = stored.searchsorted([start, start + step]).tolist()
                fillers = self._column.fillers(min(step, end - start))
                own = samples.cut(low, high)
                self._column.add_run(fillers.replaced(stored[low:high] - start, own))
        self.stored = end

    def pad(self) -> None:
        """Gives a filler to each stored row that is left."""
        self._column.add_fillers(self.version.manifest.stored_rows - self.stored)
        self.stored = self.version.manifest.stored_rows

    def table(self) -> tuple[ChunkIndex, list[Entry]]:
        """Makes the draft durable, and returns its chunk table.

        A chunk that is not full is written as a copy, which is returned too, and goes on filling.
        """
        full, copy = self._column.entries, self._new_column()
        if self._column.buffered:
            copy.add_run(self._column.last(self._column.buffered))
            copy.flush()
        self.writer.uploads.finish()
        self._listed = self._trees.append(self._listed, full[self._listed.chunks :])
        table = self._trees.append(self._listed, copy.entries)
        self._trees.sync()
        return table, copy.entries

    def opened(self) -> OpenColumn:
        return self._opened(self.table()[0])

    def column_of(self, runs: Iterable[Samples]) -> OpenColumn:
        """Writes samples as a separate column of the same kind."""
        column = self._new_column()
        for samples in runs:
            column.add_run(samples)
        column.flush()
        return self._written(column.entries)

    def move_to(
        self,
        newer: Snapshot,
        rows: Alignment,
        changed: Array,
        compute: Callable[[Array], Iterable[Samples]],
    ) -> None:
        """Follows the rows into a later version. If this raises, the draft is as it was.

        `rows` aligns the two versions. `compute` is given the numbers of the rows in `newer` that
        need samples now: those at the `changed` positions, and any new ones amid the finished.
        """
        (old, new), chunks, stored = rows.starts, None, self.stored
        if newer.manifest.layout != self.version.manifest.layout:
            done = np.where(old < 0, 0, np.clip(stored - old, 0, rows.lengths))
            taken = np.stack([new, old, done], 1)[(new >= 0) & (done > 0)]
            stored = int((taken[:, 0] + taken[:, 2]).max(initial=0))
            chunks = (
                splice(self._new_column(), None, self.opened(), taken, stored) if stored else []
            )
            gaps = (new >= 0) & (new + done < stored) & (done < rows.lengths)
            lacking = expand_spans((new + done)[gaps], (rows.lengths - done)[gaps])
        else:
            lacking = np.arange(0)
        due = np.union1d(lacking, rows.stored(1, changed))
        if len(due := due[due < stored]):
            fresh = self.column_of(compute(newer.deletions.row_numbers(due)))
            kept = self.opened() if chunks is None else self._written(chunks)
            taken = np.stack([due, np.arange(len(due)), np.ones_like(due)], 1)
            chunks = splice(self._new_column(), kept, fresh, taken, stored)
        if chunks is not None:
            self.writer.uploads.finish()
            self.restart_from(chunks)
        self.version = newer

    def _new_column(self) -> ColumnWriter:
        return column_writer(self._kind, self.version.manifest.chunk_size, self.writer.uploads)

    def _written(self, chunks: Sequence[Entry]) -> OpenColumn:
        self.writer.uploads.finish()
        return self._opened(ChunkIndex(chunks))

    def _opened(self, table: ChunkIndex) -> OpenColumn:
        return OpenColumn(self._trees, self._name, StoredColumn("", self._kind, table))
