"""NumPy, MATLAB and HDF5 files: a row per file, and a column per array or variable."""

import io
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.files import File
from chunkwell.importers.folders import plan_per_path
from chunkwell.importers.formats import hdf5, matlab
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import ImportPlan, InputBatch, Row, Settings
from chunkwell.interchange.frames import PIECE_BYTES
from chunkwell.interchange.runs import stacked
from chunkwell_encoders.base import Array
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

ARRAY_SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf"}
_NUMBERS = "biufc"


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
                yield name, partial(archive.get, name)
    else:
        with hdf5.opened(file) as root:
            yield from hdf5.variables(root)


def read_variables(file: File, wanted: Collection[str] = ()) -> dict[str, Any]:
    return _loaded(_variables(file), wanted, file.suffix != ".npy")


def _loaded(
    loaders: Iterable[tuple[str, Callable[[], Any]]],
    wanted: Collection[str],
    has_others: bool = True,
) -> dict[str, Any]:
    values = {}
    for name, load in loaders:
        if not wanted or name in wanted:
            try:
                values[name] = _strings_decoded(load())
            except (InputError, ValueError, OSError) as error:
                advice = "; choose the others with --columns" * has_others
                raise InputError(f"variable {name!r}: {error}{advice}") from None
    return values


def plan_arrays(files: list[File], settings: Settings) -> ImportPlan:
    def readable() -> Iterator[Row]:
        for file in files:
            # A bad file among several is reported when its row is made.
            with suppress(*[InputError] * (len(files) > 1)), _naming(file):
                yield read_variables(file, settings.columns)

    if settings.stacked:
        return _plan_stacked(files, settings)
    schema, _ = infer_schema(readable(), complete=True)

    def make(number: int) -> Row:
        return read_variables(files[number], settings.columns)

    paths = [file.path for file in files]
    return plan_per_path("array files", paths, lambda n: [files[n]], schema, make, settings)


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:
        raise InputError(f"{file.path}: {error}") from error


class _NpyRows:
    """The rows of a .npy file of numbers in C order, which are read in turn."""

    def __init__(self, stream: IO[bytes]) -> None:
        npy, self._stream = np.lib.format, stream
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else None
        self.shape, is_fortran, self.dtype = (read or npy.read_array_header_2_0)(stream)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self.is_plain = self.dtype.kind in _NUMBERS and not is_fortran

    def __getitem__(self, rows: slice) -> Array:
        shape = rows.stop - rows.start, *self.shape[1:]
        data = self._stream.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


@contextmanager
def _stacks(file: File, wanted: Collection[str]) -> Iterator[dict[str, Any]]:
    """Gives a file's variables. Numbers in .npy and HDF5 files are read only as they are sliced."""
    if file.suffix == ".npy" and (not wanted or "array" in wanted):
        with file.open() as stream:
            rows = _NpyRows(stream)
            is_whole = stream.tell() + rows.nbytes <= file.size
            yield {"array": rows} if rows.is_plain and is_whole else read_variables(file)
    elif file.suffix in (".npy", ".npz", ".mat"):
        yield read_variables(file, wanted)
    else:
        with hdf5.opened(file) as root:
            lazy = {
                n: one
                for n, one in hdf5.datasets(root)
                if one.dtype.kind in _NUMBERS and "@" not in n
            }
            loaders = hdf5.variables(root)
            yield _loaded(
                ((n, partial(lazy.get, n) if n in lazy else f) for n, f in loaders), wanted
            )


def _plan_stacked(files: list[File], settings: Settings) -> ImportPlan:
    """Plans a row for each index along the arrays' first axis, as `--stacked` asks."""

    def batches(is_outline: bool = False) -> Iterator[InputBatch]:
        for file in files:
            with _naming(file), _stacks(file, settings.columns) as values:
                yield from _batches(file, values, is_outline)

    schema, total = infer_schema(batches(is_outline=True), complete=True)
    found = f"{total:,} rows in {len(files):,} array files"
    return ImportPlan(found, schema, total, batches, files, parallel=False)


def _batches(file: File, values: dict[str, Any], is_outline: bool) -> Iterator[InputBatch]:
    """Cuts variables into rows. HDF5 attributes, named `path@name`, are repeated in every row.

    In an outline, one row of an array of numbers stands for all.
    """
    stacks = {name: value for name, value in values.items() if "@" not in name}
    lengths = {n: next(iter(np.shape(value) or ()), None) for n, value in stacks.items()}
    if len(set(lengths.values())) != 1 or None in lengths.values():
        raise InputError(f"--stacked needs equal first axes, found {lengths}")
    count = max(filter(None, lengths.values()), default=0)
    numeric = {n for n, v in stacks.items() if getattr(v, "dtype", np.dtype("O")).kind in _NUMBERS}
    size = sum(getattr(value, "nbytes", 0) for value in stacks.values())
    step = min(max(PIECE_BYTES * count // max(size, 1), 1), MAX_CHUNK_ROWS)
    # An HDF5 chunk is decompressed whole, so it is not read in parts.
    tall = max((getattr(stacks[name], "chunks", None) or [1])[0] for name in stacks)
    step = -(-step // tall) * tall
    for first in range(0, count, step):
        rows, columns = slice(first, min(first + step, count)), dict[str, Any]()
        for name, value in values.items():
            if name in numeric and is_outline:
                columns[name] = stacked(np.empty((1, *value.shape[1:]), value.dtype))
            elif name in stacks:
                columns[name] = stacked(value[rows]) if name in numeric else list(value[rows])
            else:
                columns[name] = [value] * (rows.stop - first)
        yield InputBatch(columns, np.arange(first, rows.stop), (f"{file.path}[", "]"), file.path)
