"""Parquet, also as pandas, Hugging Face and Petastorm write it.

Petastorm's pickled metadata is never loaded. Its images and arrays are recognised by their bytes.
"""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.arrow_values import column_values
from chunkwell.importers.formats.hugging_face import ClassColumns, item_of
from chunkwell.importers.formats.text import Record
from chunkwell.importers.plan import Settings
from chunkwell.importers.resampling import as_feature_says
from chunkwell.util.arguments import import_extra

PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 256
_NANOSECOND_LIMIT_MS = 2**63 // 10**6 - 1
"""The furthest time from 1970, in milliseconds, that an int64 of nanoseconds can hold."""


class ParquetFiles:
    def __init__(self, settings: Settings) -> None:
        self.classes = ClassColumns(settings.context.columns)
        self._wanted = {*settings.columns, *settings.media, *settings.labels, settings.label}
        self._wanted = self._wanted if settings.columns else set()

    def records(self, file: File) -> Iterator[Record]:
        arrow, number = import_extra("pyarrow", "parquet"), 0
        try:
            with file.open() as stream:
                table = _opened(stream)
                names, features = table.schema_arrow.names, _features(table.schema_arrow)
                if len({*names}) < len(names):
                    raise ValueError(f"it has a name twice among its columns {names!r:.200}")
                names = [name for name in names if not self._wanted or name in self._wanted]
                numbers = self.classes.add_features(features, file.path)
                ranges = _pandas_ranges(table.schema_arrow)
                intervals = {c.path for c in table.schema if c.converted_type == "INTERVAL"}
                intervals &= {*names}
                items = {name: item_of(features.get(name))[0] for name in names}
                images = {name for name in names if items[name].get("_type") == "Image"}
                sounds = [name for name in names if items[name].get("_type") == "Audio"]
                for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                    columns = [column_values(name, batch[name], name in images) for name in names]
                    for values in zip(*columns, strict=True) if names else [()] * len(batch):
                        fields = dict(zip(names, values, strict=True))
                        fields |= {name: start + number * step for name, start, step in ranges}
                        fields |= {name: _interval(fields[name]) for name in intervals}
                        for name in (n for n in sounds if isinstance(fields[n], bytes)):
                            fields[name] = as_feature_says(fields[name], items[name])
                        fields = self.classes.renumbered(fields, numbers)
                        yield Record(f"{file.path}, row {number}", fields, file)
                        number += 1
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            problem = InputError(f"it cannot be read from row {number} on: {error}")
            yield Record(file.path, problem, file)


def _opened(stream: IO[bytes]) -> Any:
    """Opens a file. INT96 times are read in nanoseconds, or microseconds if any would overflow."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    table = parquet.ParquetFile(stream, coerce_int96_timestamp_unit="ms")
    paths = [column.path for column in table.schema if column.physical_type == "INT96"]
    batches = table.iter_batches(columns=paths, use_threads=False) if paths else ()
    is_far = any(_overflows_nanoseconds(column) for batch in batches for column in batch.columns)
    unit = "us" if is_far else "ns"
    return parquet.ParquetFile(
        stream, coerce_int96_timestamp_unit=unit, page_checksum_verification=True
    )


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
