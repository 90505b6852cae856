"""NumPy, MATLAB and HDF5 files: a row per file, and a column per array or variable."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats import hdf5, matlab
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import Input, Plan, Row, Settings

ARRAY_SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"}


def load_npy(data: bytes) -> Any:
    return _strings_decoded(np.load(io.BytesIO(data), allow_pickle=False))


def _strings_decoded(value: Any) -> Any:
    """Converts a NumPy string array to a str or lists of str. Other values are unchanged."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "US":
        return (np.char.decode(value, "utf-8") if value.dtype.kind == "S" else value).tolist()
    return value


def _variables(file: File) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields each variable's name, and a function that loads its value."""
    if file.suffix == ".npy":
        yield "array", lambda: load_npy(file.read())
    elif file.suffix == ".mat":
        yield from matlab.variables(file.read())
    elif file.suffix == ".npz":
        with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
            for name in archive:
                yield name, partial(lambda key: _strings_decoded(archive[key]), name)
    else:
        with hdf5.opened(file) as root:
            for name, load in hdf5.variables(root):
                yield name, partial(lambda load: _strings_decoded(load()), load)


def read_variables(file: File, wanted: Iterable[str] = ()) -> dict[str, Any]:
    values = {}
    for name, load in _variables(file):
        if not wanted or name in wanted:
            try:
                values[name] = load()
            except (InputError, ValueError, OSError) as error:
                advice = "; choose the others with --columns" if file.suffix != ".npy" else ""
                raise InputError(f"variable {name!r}: {error}{advice}") from None
    return values


def plan_arrays(files: list[File], settings: Settings) -> Plan:
    def readable() -> Iterator[tuple[File, dict[str, Any]]]:
        for file in files:
            try:
                yield file, read_variables(file, settings.columns)
            except MissingExtraError:
                raise
            except Exception as error:
                # With a row per file, a bad one among several is reported when its row is made.
                if len(files) == 1 or settings.stacked:
                    raise InputError(f"{file.path}: {error}") from error

    if settings.stacked:
        return _plan_stacked(files, readable(), settings)
    schema, _ = infer_schema((values for _, values in readable()), complete=True)

    def make(number: int) -> Row:
        return read_variables(files[number], settings.columns)

    paths = [file.path for file in files]
    return plan_per_path("array files", paths, lambda n: [files[n]], schema, make, settings)


def _plan_stacked(
    files: list[File], contents: Iterable[tuple[File, dict[str, Any]]], settings: Settings
) -> Plan:
    """Plans a row for each index along the arrays' first axis, as `--stacked` asks."""
    counts: list[int] = []

    def rows() -> Iterator[Row]:
        for file, values in contents:
            lengths = {n: len(v) if np.ndim(v) else None for n, v in values.items() if "@" not in n}
            if len(set(lengths.values())) != 1 or None in lengths.values():
                raise InputError(f"{file.path}: --stacked needs equal first axes, found {lengths}")
            counts.append(max(filter(None, lengths.values()), default=0))
            yield from (_row_at(values, index) for index in range(counts[-1]))

    schema, total = infer_schema(rows(), complete=True)

    def inputs() -> Iterator[Input]:
        for number, count in enumerate(counts):
            values = read_variables(files[number], settings.columns)
            for index in range(count):
                path = files[number].path
                yield Input(f"{path}[{index}]", partial(_row_at, values, index), path)

    return Plan(
        f"{total:,} rows in {len(files):,} array files",
        schema,
        total,
        inputs,
        files,
        parallel=False,
    )


def _row_at(values: dict[str, Any], index: int) -> Row:
    """Returns one stacked row. HDF5 attributes, named `path@name`, are repeated in every row."""
    return {name: value if "@" in name else value[index] for name, value in values.items()}
