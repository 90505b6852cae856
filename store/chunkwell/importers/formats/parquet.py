"""Parquet, Petastorm's included. Its pickled metadata is never loaded: values say what they are."""

import datetime
import decimal
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.formats.text import Record
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.sources import File
from chunkwell.util.arguments import import_extra

_IMAGE_STARTS = (b"\x89PNG\r\n", b"\xff\xd8\xff")


def parquet_records(file: File) -> Iterator[Record]:
    arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))
    # Spark keeps a partition's values in its folders' names.
    partition = dict(part.split("=", 1) for part in file.folder.split("/") if "=" in part)
    number = 0
    try:
        with file.open() as stream:
            for batch in parquet.ParquetFile(stream).iter_batches(256, use_threads=False):
                columns = [_values(arrow, column) for column in batch.columns]
                for values in zip(*columns, strict=True):
                    fields = dict(zip(batch.schema.names, values, strict=True))
                    yield f"{file.path}, row {number}", {**partition, **fields}
                    number += 1
    except (arrow.ArrowException, OSError, ValueError) as error:
        yield file.path, InputError(f"it cannot be read from row {number} on: {error}")


def _values(arrow: Any, column: Any) -> list[Any]:
    """Through Python values, never pandas, whose nullable integers become floats."""
    types, inner = arrow.types, column.type
    if types.is_temporal(inner):
        return list(column.cast(arrow.string()).to_pylist())
    while types.is_list(inner) or types.is_large_list(inner) or types.is_fixed_size_list(inner):
        inner = inner.value_type
    if types.is_integer(inner) or types.is_floating(inner) or types.is_boolean(inner):
        dtype = np.dtype(str(inner).replace("halffloat", "f2").replace("float", "f4"))
        return [_numbers(value, dtype) for value in column.to_pylist()]
    return [_decoded(value) for value in column.to_pylist()]


def _numbers(value: Any, dtype: np.dtype[Any]) -> Any:
    cells = np.array(value, object)
    regular = not any(cell is None or isinstance(cell, list) for cell in cells.flat)
    return np.array(value, dtype) if regular else value


def _decoded(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"bytes", "path"} and value["bytes"]:
        value = value["bytes"]  # As Hugging Face stores media.
    if isinstance(value, decimal.Decimal | datetime.timedelta):
        return str(value)
    if isinstance(value, bytes):
        if value.startswith(b"\x93NUMPY"):
            return load_npy(value)
        if value.startswith(b"PK\x03\x04") and value[30:37] == b"arr.npy":
            return np.load(io.BytesIO(value), allow_pickle=False)["arr"]
        if value.startswith(_IMAGE_STARTS):
            return ImageFile(value)
    return value
