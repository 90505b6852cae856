"""CSV, JSON, JSON Lines and Parquet."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File, folders_above
from chunkwell.importers.formats.csv_dialect import CsvFile
from chunkwell.importers.formats.csv_types import CellTypes, cell_texts, parsers
from chunkwell.importers.formats.json_records import json_document, json_lines
from chunkwell.importers.formats.parquet import PARQUET_SUFFIXES, ParquetFiles
from chunkwell.importers.formats.partitions import partitions_of
from chunkwell.importers.formats.records import Reader, plan_records
from chunkwell.importers.formats.spool import Spool
from chunkwell.importers.formats.text import FileBatch, Record, each_record
from chunkwell.importers.plan import ImportPlan, Settings
from chunkwell.importers.report import Remarks, pass_over
from chunkwell.schema import Json

_LEAST_SPOOLED_BYTES = 256 << 10
_NO_FILE: Any = None
_SHEETS = {".csv", ".tsv", ".txt"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", *PARQUET_SUFFIXES}
_WORK_FOLDERS = {"_temporary", "_delta_log", "_spark_metadata"}
# The path of a table's log, from the table's own folder; what it is; and how to read it.
_LOGS = [
    (r"_delta_log(/.*)?", "a Delta", "deltalake.DeltaTable(path).to_pandas()"),
    (r"\.hoodie(/.*)?", "a Hudi", "Hudi's own reader as a DataFrame"),
    (r"metadata/[^/]+\.metadata\.json", "an Iceberg", "PyIceberg's table.scan().to_pandas()"),
]


class Tables:
    """Reads the records of table files, as often as is asked. Text is parsed only the first time.

    CSV files are read on construction, to find the types of their columns.
    """

    def __init__(self, files: list[File], settings: Settings) -> None:
        self._files, self._encoding = files, settings.encoding
        self._parquet, self._spool = ParquetFiles(settings), Spool()
        self.partitions = partitions_of(files, settings.context.columns)
        self.classes, settled = self._parquet.classes, settings.context.columns
        kinds = {**settled.stored, **settled.given}.items()
        self._exact = {n for n, kind in kinds if isinstance(kind, Json) and not kind.nullable}
        """The fields that mean one thing if they are null, and another if they are left out."""
        self._exact.update(*self.partitions.values())
        self._sheets = {file: CsvFile(file, settings) for file in files if file.suffix in _SHEETS}
        self._types: dict[str, CellTypes] = {}
        for file, sheet in self._sheets.items():
            for one in self._parsed(file, sheet.records):
                cells = one.batch.columns if isinstance(one, FileBatch) else one.fields
                for name, own in cells.items() if isinstance(cells, Mapping) else ():
                    if name not in self._types:
                        self._types[name] = CellTypes(name, settings)
                    if isinstance(one, FileBatch):
                        self._types[name].see_all(own, file.path)
                    else:
                        self._types[name].see(own, one.place)
        self._parse = parsers(self._types, all(s.delimiter == "," for s in self._sheets.values()))

    def __call__(self) -> Iterator[Record]:
        return each_record(self.records())

    def records(self, outlines: bool = False) -> Iterator[Record | FileBatch]:
        for file in self._files:
            values = self.partitions[file.folder]
            for one in self._own_records(file, outlines):
                if isinstance(one, FileBatch):
                    one = one._replace(batch=one.batch.with_constants(values, first=True))
                elif isinstance(one.fields, dict) and values:
                    one = one._replace(fields={**values, **one.fields})
                yield one

    def _own_records(self, file: File, outlines: bool) -> Iterator[Record | FileBatch]:
        if file in self._sheets:
            for one in self._parsed(file, self._sheets[file].records):
                yield from self._converted(one, outlines)
        elif file.suffix in PARQUET_SUFFIXES:
            yield from self._parquet.records(file, outlines)
        elif file.suffix == ".json":
            yield from json_document(file, self._encoding, self._exact)
        else:
            yield from self._parsed(file, partial(json_lines, file, self._encoding, self._exact))

    def _parsed(self, file: File, parse: Reader) -> Iterator[Record | FileBatch]:
        def unbound() -> Iterator[Record | FileBatch]:
            return (one._replace(file=_NO_FILE) for one in parse())

        kept = self._spool.items(file, unbound, lambda _: file.size >= _LEAST_SPOOLED_BYTES)
        return (one._replace(file=file) for one in kept)

    def _converted(
        self, one: Record | FileBatch, outlines: bool = False
    ) -> Iterator[Record | FileBatch]:
        """Converts the text of CSV cells. A batch in which one is bad is given record by record."""
        try:
            if isinstance(one, FileBatch):
                columns = {
                    name: self._types[name].convert_all(cells, self._parse[name], outlines)
                    for name, cells in one.batch.columns.items()
                }
                one = one._replace(batch=one.batch._replace(columns=columns))
            elif isinstance(one.fields, dict):
                one = one._replace(fields={n: self._parse[n](c) for n, c in one.fields.items()})
        except InputError as error:
            if isinstance(one, FileBatch):
                texts = {name: cell_texts(cells) for name, cells in one.batch.columns.items()}
                for record in each_record([one._replace(batch=one.batch._replace(columns=texts))]):
                    yield from self._converted(record)
                return
            one = one._replace(fields=error)
        yield one


def _is_work_file(file: File) -> bool:
    """Spark, Hive and Delta Lake keep their own files in folders that start with an underscore."""
    hidden = {name for name in file.folder.split("/") if name.startswith("_") and "=" not in name}
    return bool(hidden if file.suffix in PARQUET_SUFFIXES else hidden & _WORK_FOLDERS)


def _refuse_logged(tables: list[File], settings: Settings) -> None:
    """Raises if the files are a table's whose log says which of them, and of their rows, count."""
    homes = {above for file in tables for above in folders_above(file.folder)}
    context, paths = settings.context, settings.context.paths
    if (root := re.sub(r"(/[^/=]+=[^/]*)+/?$", "", context.place)) != context.place:
        with suppress(InputError), Remarks():  # The source is one partition of its table.
            paths = [*paths, *("_delta_log" for _ in context.sources.files(f"{root}/_delta_log"))]
    for pattern, kind, reader in _LOGS:
        for found in filter(None, map(re.compile(f"(?:(.*?)/)??{pattern}").fullmatch, paths)):
            if (found[1] or "") in homes:
                raise InputError(
                    f"{found[1] or 'the source'} is {kind} table, whose files still hold the rows "
                    f"that it has deleted or replaced; read it with {reader}, and pass that to "
                    "cw.ingest"
                )


def plan_table(files: list[File], settings: Settings) -> ImportPlan:
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES] or files
    if results := [file for file in tables if not _is_work_file(file)]:
        pass_over((f.path for f in tables if _is_work_file(f)), "a writer's own working file")
        tables = results
    _refuse_logged(tables, settings)
    reader = Tables(tables, settings)
    outline, kinds = partial(reader.records, outlines=True), reader.classes.kinds
    plan = plan_records(reader.records, tables, files, settings, kinds, True, outline)
    plan.newer_columns = {*plan.newer_columns}.union(*reader.partitions.values())
    plan.attrs |= reader.classes.attrs
    return plan
