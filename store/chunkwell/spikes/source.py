"""Rows as (spikes, label), checked for everything that would hang Lava or make it lose data."""

import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from chunkwell.errors import DeadlineError, UsageError
from chunkwell.read.column_view import ColumnView
from chunkwell.read.indices import one_row
from chunkwell.read.views import Handle, view_of
from chunkwell.schema import known_columns, traits_of
from chunkwell.stream.transform import row_rng, takes_rng
from chunkwell.util.arguments import whole_number
from chunkwell.util.failures import error_for_row
from chunkwell.util.pool import Task
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array, cast

_Result = TypeVar("_Result")
Function = Callable[..., Any]


def on_new_thread(work: Callable[[], _Result], timeout: float | None, what: str) -> _Result:
    """Runs `work` on a new thread: after a fork, GNU OpenMP hangs on one that used it before."""
    task = Task(work)
    thread = threading.Thread(target=task.run, name="chunkwell-spikes", daemon=True)
    thread.start()
    if not task.finished.wait(timeout):
        raise past_deadline(what, timeout)
    thread.join()
    return task.result()


def past_deadline(what: str, timeout: float | None) -> DeadlineError:
    return DeadlineError(f"{what} was not ready after timeout={timeout} seconds")


class SpikeSource:
    """Makes each row's spikes. Row 0 is made at once, and every other must have its shape."""

    def __init__(
        self,
        dataset: Handle,
        column: str,
        label: str | None,
        transform: Function | None,
        encoder: Function | None,
        seed: int,
        timeout: float | None,
    ) -> None:
        view = view_of(dataset)
        known_columns([column] if label is None else [column, label], view.schema)
        self._values = ColumnView(view.table, column)
        self.seed, self.timeout = whole_number("seed", seed), timeout
        self.length = view.table.length
        if not self.length:
            raise UsageError("the dataset has no rows, so the shape of its spikes is unknown")
        if timeout is not None and not timeout > 0:
            raise UsageError(f"timeout is a number of seconds or None, found {timeout!r}")
        stages = {"the transform": transform, "the encoder": encoder}
        self._stages = [(name, call, takes_rng(call)) for name, call in stages.items() if call]
        if traits_of(self._values.kind).sensor_size and not self._stages:
            raise UsageError(f"column {column!r} holds events; pass encoder=Frames(...)")
        self.labels = np.zeros(self.length, np.int64)
        if label is not None:
            self.labels = _labels(ColumnView(view.table, label))
        self.shape = on_new_thread(lambda: self._make(0, 0), timeout, "row 0").shape
        if not self._stages:
            for row in range(self.length):
                self._check_shape(row, self._values.shape(row))

    def _make(self, row: int, epoch: int) -> Array:
        value, rng = self._values[row], row_rng(self.seed, epoch, row)
        for name, function, takes in self._stages:
            try:
                value = function(value, rng=rng) if takes else function(value)
            except Exception as error:
                raise error_for_row(error, row, name) from error
        try:
            spikes = as_array(value)
        except Refused as error:
            raise UsageError(f"row {row} does not make spikes: {error}") from None
        if spikes.dtype.kind not in "biuf" or not spikes.ndim or not spikes.size:
            raise UsageError(
                f"row {row} gives {spikes.dtype} of shape {spikes.shape}, but spikes are real "
                "numbers, with time first"
            )
        return spikes

    def _check_shape(self, row: int, shape: Any) -> None:
        if shape != self.shape:
            raise UsageError(
                f"row {row} gives spikes of shape {shape}, but row 0 gives {self.shape}; give all "
                "rows one shape and number of steps, as Frames(..., steps=) does"
            )

    def spikes(self, row: int, epoch: int) -> Array:
        spikes = self._make(row, epoch)
        self._check_shape(row, spikes.shape)
        return spikes


def _labels(column: ColumnView) -> Array:
    traits = traits_of(column.kind)
    if traits.dtype is None and traits.class_names is None:
        raise UsageError(f"Lava's labels are numbers, but {column.name!r} is {column.kind!r}")
    labels = column[:]
    if isinstance(labels, list):
        for row, label in enumerate(labels):
            if label is None or np.shape(label) != np.shape(labels[0]):
                raise UsageError(f"row {row} has a label that is None, or not shaped as row 0's")
    try:
        cast(np.asarray(labels), np.dtype(np.float64))
    except Refused as error:
        raise UsageError(f"Lava sends labels as floats, and {error}") from None
    return np.asarray(labels)


class SpikeDataset:
    """A dataset in the form that Lava's own `SpikeDataloader` and `StateDataloader` take.

    Give Lava `interval=dataset.steps`, since it crops or pads samples to any other interval.

    Args:
        dataset: the dataset or view to read.
        column: the column that becomes spikes.
        label: a column of numeric labels of one shape. By default every label is 0.
        transform: a function of the column's value. If it has a parameter `rng`, it gets a NumPy
            generator for its row. By default none.
        encoder: a function, such as `Frames`, from the transform's result to an array with time
            first. Every row must give the same shape. By default the value is such an array
            already.
        seed: seeds each row's `rng`. By default 0.
        timeout: the most seconds that one sample may take, or None for no limit. By default 60.
        state: the arrays have no time axis and are passed on as they are, for `StateDataloader`.
            Off by default.

    Raises:
        UsageError: the dataset is empty, or its labels or its first sample do not suit Lava.
    """

    def __init__(
        self,
        dataset: Handle,
        column: str,
        label: str | None = None,
        transform: Function | None = None,
        encoder: Function | None = None,
        *,
        seed: int = 0,
        timeout: float | None = 60.0,
        state: bool = False,
    ) -> None:
        self._source = SpikeSource(dataset, column, label, transform, encoder, seed, timeout)
        self._state = state

    @property
    def steps(self) -> int:
        """The number of time steps in each sample."""
        return 1 if self._state else int(self._source.shape[0])

    def __len__(self) -> int:
        """Returns the number of rows."""
        return self._source.length

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        """Makes one sample.

        Args:
            index: the row's number.

        Returns:
            The spikes, with time on the last axis, and the label.

        Raises:
            UsageError: the spikes have another shape than those of the first row.
            TimeoutError: the sample took longer than `timeout`.
        """
        source = self._source
        row = one_row(index, source.length)
        try:
            spikes = on_new_thread(lambda: source.spikes(row, 0), source.timeout, f"row {row}")
        except Exception as error:
            logging.getLogger("chunkwell").error("%s", error)  # Lava drops the message.
            raise
        if not self._state:
            spikes = np.moveaxis(spikes if spikes.ndim > 1 else spikes[:, None], 0, -1)
        label = source.labels[row]
        return spikes, label.copy() if label.ndim else label.item()
