"""Parquet, also as pandas, Hugging Face and Petastorm write it.

Petastorm's pickled metadata is never loaded. Its images and arrays are recognised by their bytes.
"""

import json
import math
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import IO, Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.hugging_face import ClassColumns, item_of
from chunkwell.importers.formats.text import FileBatch, Record
from chunkwell.importers.plan import InputBatch, Settings
from chunkwell.importers.resampling import as_feature_says
from chunkwell.interchange.frames import PIECE_BYTES
from chunkwell.interchange.runs import Run, stacked
from chunkwell.schema import Column
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.forks import imported
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

PARQUET_SUFFIXES = (".parquet", ".pq")
_MOST_ROWS, _FEW_ROWS = MAX_CHUNK_ROWS, 256
_NANOSECOND_LIMIT_MS = 2**63 // 10**6 - 1
"""The furthest time from 1970, in milliseconds, that an int64 of nanoseconds can hold."""


class ParquetFiles:
    def __init__(self, settings: Settings) -> None:
        self.classes = ClassColumns(settings.context.columns)
        self._settled, self._label = settings.context.columns, settings.label
        self._wanted = {*settings.columns, *settings.media, *settings.labels, settings.label}
        self._wanted = self._wanted if settings.columns else set()

    def records(self, file: File, outlines: bool = False) -> Iterator[Record | FileBatch]:
        """Reads a file. For an outline, a column whose kind the footer settles is not read."""
        arrow, done = import_extra("pyarrow", "parquet"), 0
        # After a fault, small batches save the rows just before it.
        for most_rows, is_outline in (_MOST_ROWS, outlines), (_FEW_ROWS, False):
            try:
                with file.open() as stream:
                    for batch in self._batches(_opened(stream), file, most_rows, is_outline):
                        if (new := int(batch.numbers[-1]) + 1 - done) > 0:
                            if new < batch.size:
                                batch = batch.take(np.arange(batch.size - new, batch.size))
                            yield FileBatch(batch, file)
                            done += new
                return
            except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
                problem = InputError(f"it cannot be read from row {done} on: {error}")
        yield Record(file.path, problem, file)

    def _batches(
        self, table: Any, file: File, most_rows: int, is_outline: bool
    ) -> Iterator[InputBatch]:
        names, features = table.schema_arrow.names, _features(table.schema_arrow)
        if len({*names}) < len(names):
            raise ValueError(f"it has a name twice among its columns {names!r:.200}")
        names = [name for name in names if not self._wanted or name in self._wanted]
        numbers = self.classes.add_features(features, file.path)
        intervals = {c.path for c in table.schema if c.converted_type == "INTERVAL"}
        examples = _examples(table, {*names} - {*numbers, self._label}) if is_outline else {}
        read, first = [name for name in names if name not in examples], 0
        for arrays in _read(table, most_rows, read):
            places, columns = np.arange(first, first := first + len(arrays)), dict[str, Any]()
            for name in names:
                if name in examples:
                    columns[name] = examples[name]
                elif name in intervals:
                    columns[name] = list(map(_interval, arrays[name].to_pylist()))
                else:
                    feature, kind = item_of(features.get(name))[0], self._settled.get(name)
                    columns[name] = _values(name, arrays[name], feature, kind)
            for name, start, step in _pandas_ranges(table.schema_arrow):
                columns[name] = stacked(start + places * step)._replace(is_python=True)
            columns = self.classes.renumbered_columns(columns, numbers)
            if len(places):
                yield InputBatch(columns, places, (f"{file.path}, row ", ""), file.path)


def _read(table: Any, most_rows: int, names: list[str]) -> Iterator[Any]:
    """Yields record batches of about `PIECE_BYTES`, by the footer's sizes and by the last batch.

    The footer alone would not do, since a long value may be stored once for many rows.
    """
    groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
    ends, sizes = np.cumsum([(0, 0), *((g.num_rows, g.total_byte_size) for g in groups)], 0).T
    # Arrow takes a name with a dot for a path, so then all are read.
    chosen = None if any("." in name for name in table.schema_arrow.names) else names
    done = 0
    for batch in table.iter_batches(_FEW_ROWS, columns=chosen, use_threads=False):
        done += len(batch)
        by_footer = np.interp(np.interp(done, ends, sizes) + PIECE_BYTES, sizes, ends) - done
        by_batch = PIECE_BYTES * len(batch) // max(batch.nbytes, 1)
        rows = min(by_footer, by_batch, most_rows - done % most_rows)  # Batches end with chunks.
        table.reader.set_batch_size(max(math.ceil(rows), 1))
        yield batch


def _values(name: str, array: Any, feature: Mapping[str, Any], kind: Column | None) -> Any:
    convert = imported("chunkwell.importers.formats.arrow_values").column_values
    values = convert(name, array, feature.get("_type") == "Image", kind)
    if feature.get("_type") != "Audio":
        return values
    files = values.values() if isinstance(values, Run) else values
    return [as_feature_says(file, feature) if isinstance(file, bytes) else file for file in files]


def _chunks(metadata: Any) -> Iterator[Any]:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        yield from map(group.column, range(metadata.num_columns))


def _examples(table: Any, names: set[str]) -> dict[str, list[Any]]:
    """Returns values that stand for a column's, where the footer says enough about them."""
    arrow, rows = import_extra("pyarrow", "parquet"), table.metadata.num_rows
    nulls, counts = Counter[str](), Counter[str]()
    if any("." in name for name in table.schema_arrow.names):  # Their paths would be ambiguous.
        return {}
    for chunk in _chunks(table.metadata):
        counts[name := chunk.path_in_schema.partition(".")[0]] += chunk.num_values
        if chunk.statistics and chunk.statistics.has_null_count:
            nulls[name] += chunk.statistics.null_count
        else:
            names -= {name}
    examples: dict[str, list[Any]] = {}
    for name in names:
        kind = table.schema_arrow.field(name).type
        item = getattr(kind, "value_type", kind)
        is_flat = item == kind or arrow.types.is_dictionary(kind)
        if str(item).endswith("string") or arrow.types.is_temporal(item):
            value: Any = ""
        elif arrow.types.is_primitive(item) and item != arrow.null():
            value = arrow.nulls(0, item).to_numpy(zero_copy_only=False).dtype.type(0)
        else:
            continue
        if is_flat:
            examples[name] = [None] * (nulls[name] > 0) + [value] * (nulls[name] < rows)
        # An empty list counts as a null too. Lists that do not share the items evenly are ragged.
        elif isinstance(value, np.generic) and rows and not nulls[name]:
            if arrow.types.is_fixed_size_list(kind):
                examples[name] = [np.full(kind.list_size, value)]
            elif counts[name] % rows:
                examples[name] = [np.full(length, value) for length in (1, 2)]
    return examples


def _opened(stream: IO[bytes]) -> Any:
    """Opens a file. INT96 times are read in nanoseconds, or microseconds if any would overflow."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    # Arrow would otherwise keep every byte that it has read.
    open_with = partial(parquet.ParquetFile, stream, pre_buffer=False)
    table = open_with(coerce_int96_timestamp_unit="ms")
    paths = [column.path for column in table.schema if column.physical_type == "INT96"]
    batches = table.iter_batches(columns=paths, use_threads=False) if paths else ()
    is_far = any(_overflows_nanoseconds(column) for batch in batches for column in batch.columns)
    unit = "us" if is_far else "ns"
    return open_with(coerce_int96_timestamp_unit=unit, page_checksum_verification=True)


def _overflows_nanoseconds(array: Any) -> bool:
    if str(array.type).startswith("timestamp"):
        return any(
            abs(count) > _NANOSECOND_LIMIT_MS
            for count in array.view("int64").drop_null().to_pylist()
        )
    if hasattr(array, "values"):
        return _overflows_nanoseconds(array.values)
    return hasattr(array, "field") and any(map(_overflows_nanoseconds, array.flatten()))


def _features(schema: Any) -> dict[str, Any]:
    """Returns the Hugging Face features in a file's metadata, if it has any."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}


def _pandas_ranges(schema: Any) -> list[tuple[str, int, int]]:
    """Returns (name, start, step) for a named RangeIndex, which pandas stores only as metadata."""
    with suppress(KeyError, TypeError, ValueError):
        ranges = [one for one in schema.pandas_metadata["index_columns"] if isinstance(one, dict)]
        named = [one for one in ranges if one["name"] and one["name"] not in schema.names]
        return [(str(one["name"]), int(one["start"]), int(one["step"])) for one in named]
    return []


def _interval(data: bytes | None) -> dict[str, int] | None:
    parts = ("months", "days", "milliseconds")
    return None if data is None else dict(zip(parts, struct.unpack("<3I", data), strict=True))
