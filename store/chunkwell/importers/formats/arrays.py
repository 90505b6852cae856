"""NumPy, MATLAB and HDF5 files: a row per file, and a column per array or variable."""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.formats import matlab
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import Input, Plan, Row, Settings, plan_per_path
from chunkwell.importers.sources import File, unwrapped
from chunkwell.util.arguments import import_extra

ARRAY_SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"}


def load_npy(data: bytes) -> Any:
    return _plain(np.load(io.BytesIO(data), allow_pickle=False))


def _plain(value: Any) -> Any:
    """Text as str or lists of str. Anything else as it is."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "US":
        return (np.char.decode(value, "utf-8") if value.dtype.kind == "S" else value).tolist()
    return value


def _variables(file: File) -> Iterator[tuple[str, Callable[[], Any]]]:
    if file.suffix == ".npy":
        yield "array", lambda: load_npy(file.read())
    elif file.suffix == ".mat":
        yield from matlab.variables(file.read())
    elif file.suffix == ".npz":
        with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
            yield from ((name, partial(lambda key: _plain(archive[key]), name)) for name in archive)
    else:
        with file.open() as stream, import_extra("h5py", "arrays").File(stream, "r") as root:
            yield from _hdf5_variables(root, "")


def _hdf5_variables(group: Any, path: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    if path.count("/") > 100:
        raise InputError("its groups are nested over 100 deep")
    for name in group.attrs:
        yield f"{path.rstrip('/')}@{name}", partial(lambda key: _plain(group.attrs[key]), name)
    for name in group if hasattr(group, "keys") else ():
        item = matlab.member(group, name)
        if not hasattr(item, "keys"):
            yield path + name, partial(_hdf5_value, item)
        yield from _hdf5_variables(item, f"{path}{name}/")


def _hdf5_value(item: Any) -> Any:
    matlab.check_bytes(item.nbytes)
    is_text = import_extra("h5py", "arrays").check_string_dtype(item.dtype)
    return np.asarray(item.asstr()[()], object).tolist() if is_text else item[()]


def read_variables(file: File, wanted: Iterable[str] = ()) -> dict[str, Any]:
    values = {}
    for name, load in _variables(file):
        if not wanted or name in wanted:
            try:
                values[name] = load()
            except (InputError, ValueError) as error:
                advice = "; choose the others with --columns" if file.suffix != ".npy" else ""
                raise InputError(f"variable {name!r}: {error}{advice}") from None
    return values


def plan_arrays(files: list[File], settings: Settings) -> Plan:
    files = unwrapped(files)

    def readable() -> Iterator[tuple[File, dict[str, Any]]]:
        for file in files:
            try:
                yield file, read_variables(file, settings.columns)
            except MissingExtraError:
                raise
            except Exception as error:
                # Otherwise the import reports it in its turn, after those before it are safe.
                if len(files) == 1 or settings.stacked:
                    raise InputError(f"{file.path}: {error}") from error

    if settings.stacked:
        return _plan_stacked(files, readable(), settings)
    schema, _ = infer_schema((values for _, values in readable()), complete=True)

    def make(number: int) -> Row:
        return read_variables(files[number], settings.columns)

    return plan_per_path("array files", [file.path for file in files], schema, make)


def _plan_stacked(
    files: list[File], contents: Iterable[tuple[File, dict[str, Any]]], settings: Settings
) -> Plan:
    """A row for each index of the arrays' first axis."""
    counts: list[int] = []

    def rows() -> Iterator[Row]:
        for file, values in contents:
            lengths = {n: len(v) if np.ndim(v) else None for n, v in values.items() if "@" not in n}
            if len(set(lengths.values())) != 1 or None in lengths.values():
                raise InputError(f"{file.path}: --stacked needs equal first axes, found {lengths}")
            counts.append(max(filter(None, lengths.values()), default=0))
            yield from (_element(values, index) for index in range(counts[-1]))

    schema, total = infer_schema(rows(), complete=True)

    def inputs() -> Iterator[Input]:
        for number, count in enumerate(counts):
            values = read_variables(files[number], settings.columns)
            for index in range(count):
                yield f"{files[number].path}[{index}]", partial(_element, values, index)

    return Plan(
        f"{total:,} rows in {len(files):,} array files", schema, total, inputs, parallel=False
    )


def _element(values: dict[str, Any], index: int) -> Row:
    return {name: value if "@" in name else value[index] for name, value in values.items()}
