"""A Ray Data sink and source. Every node must reach the dataset at the same path or URL."""

from collections.abc import Iterable, Iterator
from functools import partial, update_wrapper
from itertools import chain, pairwise
from typing import Any

import numpy as np

from chunkwell.dataset import Dataset
from chunkwell.read.scan import batches
from chunkwell.read.views import view_of
from chunkwell.schema import traits_of
from chunkwell.util.arguments import import_extra
from chunkwell.write.job import Fragment
from chunkwell_encoders.forks import imported

_data = import_extra("ray.data", "ray")
_from_arrow = imported("chunkwell.interchange.from_arrow")
_BLOCK_BYTES = 32 << 20

__all__ = ["Sink", "Source"]


class Sink(_data.Datasink):  # type: ignore[misc,name-defined]
    """Appends a Ray dataset's rows, when passed to its `write_datasink`. Needs the `ray` extra.

    Tasks write chunks, and the driver appends them in one commit, so a failed job adds nothing.
    Every node must reach the dataset at the same path or URL.

    Args:
        dataset: a handle on the dataset to append to. Its columns must be the Ray dataset's.
        message: text for the history. By default none.

    Raises:
        UsageError: `dataset` is a view.
    """

    def __init__(self, dataset: Dataset, message: str = "") -> None:
        self._job, self._message = dataset.write_job(), message
        # Ray keeps a JSON string as Arrow text, which a table's column would have parsed.
        self._has_json = any(traits_of(kind).export == "json" for kind in dataset.schema.values())

    def write(self, blocks: Iterable[Any], ctx: Any) -> tuple[int, Fragment]:
        """Writes one task's rows. Ray calls this.

        Args:
            blocks: the task's blocks of rows.
            ctx: Ray's context for the task.

        Returns:
            The task's number, and its fragment.
        """
        accessors = map(_data.block.BlockAccessor.for_block, blocks)
        return ctx.task_idx, self._job.write(chain.from_iterable(map(self._rows, accessors)))

    def _rows(self, block: Any) -> Iterable[Any]:
        """Returns a block as one table if it has only numbers, text and bytes, or else its rows."""
        table = block.to_block()
        is_arrow = hasattr(table, "to_batches") and len(table) and not self._has_json
        if is_arrow and all(map(_from_arrow.is_plain, table.schema.types)):
            return [table]
        return map(dict, block.iter_rows(public_row_format=True))

    def on_write_complete(self, write_result: Any) -> None:
        """Commits the fragments in the order of their tasks. Ray calls this.

        Args:
            write_result: what the tasks returned.
        """
        by_task = dict(write_result.write_returns)
        self._job.commit([by_task[task] for task in sorted(by_task)], self._message)

    def on_write_failed(self, error: Exception) -> None:
        """Ends the job without adding any rows. Ray calls this.

        Args:
            error: why the job failed.
        """
        self._job.abort()


class Source(_data.Datasource):  # type: ignore[misc,name-defined]
    """Gives Ray the rows of a dataset, when passed to `ray.data.read_datasource`.

    Columns that batch as lists become Python objects. Every node must reach the dataset at the same
    path or URL. Needs the `ray` extra.

    Args:
        dataset: a dataset or view. It is read at its present version.
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self._dataset = dataset.select()
        table, names = view_of(dataset)
        self._row_bytes = table.row_bytes(names)

    def estimate_inmemory_data_size(self) -> int:
        """Returns an estimate of the rows' size in bytes. Ray calls this."""
        return round(self._row_bytes * len(self._dataset))

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        """Divides the rows among tasks. Ray calls this.

        Args:
            parallelism: the most tasks to make.
            *_: further arguments from Ray, which are ignored.
            **__: further keywords from Ray, which are ignored.

        Returns:
            A task for each run of consecutive rows.
        """
        length, tasks = len(self._dataset), []
        edges = np.linspace(0, length, min(parallelism, length) + 1).astype(int).tolist()
        for start, stop in pairwise(edges):
            size = round(self._row_bytes * (stop - start))
            facts = _data.block.BlockMetadata(
                num_rows=stop - start, size_bytes=size, input_files=None, exec_stats=None
            )
            # Ray fails on a task of over 1 MiB unless its function has a name.
            read = update_wrapper(partial(_blocks, self._dataset, start, stop), _blocks)
            tasks.append(_data.ReadTask(read, facts))
        return tasks


def _blocks(dataset: Dataset, start: int, stop: int) -> Iterator[Any]:
    arrow, view = import_extra("pyarrow", "ray"), view_of(dataset.select(slice(start, stop)))
    for _, batch in batches(view, max_bytes=_BLOCK_BYTES, max_rows=stop - start):
        yield arrow.table({name: _column(arrow, values) for name, values in batch.items()})


def _column(arrow: Any, values: Any) -> Any:
    """Lists go as Python objects: Arrow would give each JSON object the keys of all the others."""
    extensions = import_extra("ray.data.extensions", "ray")
    if isinstance(values, list) or values.dtype.kind in "cV" or not values.size:
        return extensions.ArrowPythonObjectArray.from_objects(list(values))
    return (
        arrow.array(values) if values.ndim == 1 else extensions.ArrowTensorArray.from_numpy(values)
    )
