"""The Parquet files of a LeRobot dataset, which have a row for each step."""

from collections.abc import Collection
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.lerobot_meta import Episode, opened_parquet
from chunkwell.importers.report import note
from chunkwell.interchange.runs import Run
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import imported


class StepFile:
    """The columns `names` of one file, read once for all its episodes."""

    def __init__(self, names: Collection[str], file: File) -> None:
        with opened_parquet(file) as parquet:
            chosen = [name for name in parquet.schema_arrow.names if name in names]
            table = parquet.read(chosen, use_threads=False)
        self._numbers = numbers_of(table, "episode_index").ravel()
        if (np.diff(self._numbers) < 0).any():
            order = self._numbers.argsort(kind="stable")
            table, self._numbers = table.take(order), self._numbers[order]
        self._table = table

    def steps_of(self, episode: Episode) -> Any:
        """Returns an episode's rows, as an Arrow table."""
        start, end = self._numbers.searchsorted([episode.number, episode.number + 1])
        if end - start != episode.length or not episode.length:
            raise InputError(
                f"it has {end - start:,} steps of this episode, whose stated length is "
                f"{episode.length:,}"
            )
        return self._table.slice(start, episode.length)


def stored_dtypes(file: File) -> dict[str, str | None]:
    """Returns the dtype of each column that holds numbers, and None for the others."""
    arrow, dtypes = import_extra("pyarrow", "parquet"), dict[str, str | None]()
    with opened_parquet(file) as parquet:
        for field in parquet.schema_arrow:
            kind = getattr(field.type, "storage_type", field.type)
            while hasattr(kind, "value_type"):
                kind = kind.value_type
            dtype = (
                arrow.nulls(0, kind).to_numpy(False).dtype
                if arrow.types.is_primitive(kind)
                else None
            )
            dtypes[field.name] = dtype.name if dtype and dtype.kind in "biuf" else None
    return dtypes


def _column(steps: Any, name: str) -> Any:
    if name not in steps.schema.names:
        raise InputError(f"it has no column {name!r}")
    array = imported("chunkwell.interchange.from_arrow").plain_array(steps[name])
    return getattr(array, "storage", array)  # Hugging Face wraps its arrays of several axes.


def numbers_of(steps: Any, name: str) -> Array:
    """Returns a column as one array, with the steps on its first axis."""
    array, shape = _column(steps, name), [len(steps)]
    while hasattr(array, "value_lengths") and not array.null_count:
        lengths = array.value_lengths().to_numpy()
        shape.append(lengths.max(initial=0))
        if (lengths != shape[-1]).any():
            raise InputError(f"the steps of {name!r} differ in shape")
        array = array.flatten()
    if array.null_count:
        raise InputError(f"a step has no value for {name!r}")
    values: Array = array.to_numpy(zero_copy_only=False)
    return values.reshape(shape)


def pictures_of(steps: Any, name: str) -> list[bytes]:
    """Returns each step's image file."""
    cells = _column(steps, name).to_pylist()
    files: list[Any] = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in cells]
    for step, file in enumerate(files):
        if not isinstance(file, bytes):
            raise InputError(f"it does not hold the picture of step {step} for {name!r}")
    return files


def values_of(steps: Any, name: str) -> list[Any]:
    """Returns each step's text, or other value, as JSON."""
    convert = imported("chunkwell.importers.formats.arrow_values").column_values
    values = convert(name, _column(steps, name), False, None)
    return list(values.values() if isinstance(values, Run) else values)


def check_count(steps: Any, name: str) -> None:
    """Notes if a column that is left out says more than each step's place in its episode."""
    if name in steps.schema.names and (numbers_of(steps, name).ravel() != range(len(steps))).any():
        note(f"{name} is not a plain count from 0; to keep it, name it in --columns")
