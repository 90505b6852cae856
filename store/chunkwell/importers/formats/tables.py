"""CSV, JSON, JSON Lines and Parquet."""

import re
from collections.abc import Iterator
from contextlib import suppress

from chunkwell.errors import InputError
from chunkwell.importers.files import File, folders_above
from chunkwell.importers.formats.csv_dialect import CsvFile
from chunkwell.importers.formats.csv_types import CellTypes, parsers
from chunkwell.importers.formats.parquet import PARQUET_SUFFIXES, ParquetFiles
from chunkwell.importers.formats.partitions import partitions_of
from chunkwell.importers.formats.records import plan_records
from chunkwell.importers.formats.text import Record, json_document, json_lines
from chunkwell.importers.plan import Plan, Settings
from chunkwell.importers.report import Remarks, pass_over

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
    """Reads the records of table files, each time that it is called.

    CSV files are also read once on construction, to find the types of their columns.
    """

    def __init__(self, files: list[File], settings: Settings) -> None:
        self._files, self._encoding = files, settings.encoding
        self._parquet = ParquetFiles(settings)
        self.partitions = partitions_of(files, settings.context.columns)
        self.classes = self._parquet.classes
        self._sheets = {file: CsvFile(file, settings) for file in files if file.suffix in _SHEETS}
        types: dict[str, CellTypes] = {}
        for sheet in self._sheets.values():
            for place, cells, _ in sheet.records():
                for name, cell in cells.items() if isinstance(cells, dict) else ():
                    if name not in types:
                        types[name] = CellTypes(name, settings)
                    types[name].see(cell, place)
        self._parse = parsers(types, all(s.delimiter == "," for s in self._sheets.values()))

    def __call__(self) -> Iterator[Record]:
        for record in self._own_records():
            if isinstance(record.fields, dict) and (values := self.partitions[record.file.folder]):
                record = record._replace(fields={**values, **record.fields})
            yield record

    def _own_records(self) -> Iterator[Record]:
        for file in self._files:
            if file in self._sheets:
                for place, cells, _ in self._sheets[file].records():
                    try:
                        if isinstance(cells, dict):
                            cells = {name: self._parse[name](cell) for name, cell in cells.items()}
                    except InputError as error:
                        cells = error
                    yield Record(place, cells, file)
            elif file.suffix in PARQUET_SUFFIXES:
                yield from self._parquet.records(file)
            else:
                read = json_document if file.suffix == ".json" else json_lines
                yield from read(file, self._encoding)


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


def plan_table(files: list[File], settings: Settings) -> Plan:
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES] or files
    if results := [file for file in tables if not _is_work_file(file)]:
        pass_over((f.path for f in tables if _is_work_file(f)), "a writer's own working file")
        tables = results
    _refuse_logged(tables, settings)
    reader = Tables(tables, settings)
    plan = plan_records(reader, tables, files, settings, reader.classes.kinds, must_agree=True)
    plan.newer_columns = {*plan.newer_columns}.union(*reader.partitions.values())
    plan.attrs |= reader.classes.attrs
    return plan
