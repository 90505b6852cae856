"""Parquet, with the partitions of Hive and Spark, and as Hugging Face and Petastorm write it.

Petastorm's pickled metadata is never loaded: values say what they are.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from urllib.parse import unquote

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.arrow_values import column_values
from chunkwell.importers.formats.hugging_face import ClassColumns, item_of
from chunkwell.importers.formats.text import Record
from chunkwell.importers.plan import Settings
from chunkwell.schema import Text
from chunkwell.util.arguments import import_extra

PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_ROWS = 256
_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")
_LAST_NANOSECOND_MS = 2**63 // 10**6 - 1


def _partition(file: File) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in file.folder.split("/") if "=" in part[1:])
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


class ParquetFiles:
    def __init__(self, files: list[File], settings: Settings) -> None:
        self.classes = ClassColumns(settings.around.columns)
        self._wanted = {*settings.columns, *settings.media, *settings.labels, settings.label}
        self._wanted = self._wanted if settings.columns else set()
        pairs = {pair for file in files for pair in _partition(file).items()}
        # As in DuckDB, a partition is of integers if all its values are.
        self._texts = {key for key, value in pairs if value and not _INTEGER.fullmatch(value)}
        self._texts |= {
            k for k, v in pairs if v == "" or isinstance(settings.around.columns.get(k), Text)
        }

    def records(self, file: File) -> Iterator[Record]:
        arrow, number = import_extra("pyarrow", "parquet"), 0
        partition = {
            key: value if value is None or key in self._texts else int(value)
            for key, value in _partition(file).items()
        }
        try:
            with file.open() as stream:
                table = _opened(stream)
                names, features = table.schema_arrow.names, _features(table.schema_arrow)
                if len({*names}) < len(names):
                    raise ValueError(f"it has a name twice among its columns {names!r:.200}")
                names = [name for name in names if not self._wanted or name in self._wanted]
                numbers = self.classes.add_features(features, file.path)
                for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                    columns = [
                        column_values(
                            name,
                            batch[name],
                            item_of(features.get(name))[0].get("_type") == "Image",
                        )
                        for name in names
                    ]
                    for values in zip(*columns, strict=True) if names else [()] * len(batch):
                        fields: Any = {**partition, **dict(zip(names, values, strict=True))}
                        try:
                            fields = self.classes.renumbered(fields, numbers)
                        except InputError as error:
                            fields = error
                        yield Record(f"{file.path}, row {number}", fields, file)
                        number += 1
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            problem = InputError(f"it cannot be read from row {number} on: {error}")
            yield Record(file.path, problem, file)


def _opened(stream: IO[bytes]) -> Any:
    """INT96 times are read in nanoseconds, unless one lies beyond the 584 years that those span."""
    parquet = import_extra("pyarrow.parquet", "parquet")
    table = parquet.ParquetFile(stream, coerce_int96_timestamp_unit="ms")
    paths = [column.path for column in table.schema if column.physical_type == "INT96"]
    batches = table.iter_batches(columns=paths, use_threads=False) if paths else ()
    is_far = any(_has_far_times(column) for batch in batches for column in batch.columns)
    unit = "us" if is_far else "ns"
    return parquet.ParquetFile(
        stream, coerce_int96_timestamp_unit=unit, page_checksum_verification=True
    )


def _has_far_times(array: Any) -> bool:
    if str(array.type).startswith("timestamp"):
        return any(
            abs(count) > _LAST_NANOSECOND_MS
            for count in array.view("int64").drop_null().to_pylist()
        )
    if hasattr(array, "values"):
        return _has_far_times(array.values)
    return hasattr(array, "field") and any(map(_has_far_times, array.flatten()))


def _features(schema: Any) -> dict[str, Any]:
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    return {}
