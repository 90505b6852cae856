"""CSV, JSON, JSON Lines and Parquet: a row per record and a column per field.

The files are read once for their types before anything is written, so that a field which changes
type late loses nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.formats.csv_dialect import Sheet
from chunkwell.importers.formats.csv_types import CellTypes, parsers
from chunkwell.importers.formats.images import IMAGE_SUFFIXES, Finder
from chunkwell.importers.formats.parquet import parquet_records
from chunkwell.importers.formats.text import Record, json_document, json_lines
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import Input, Plan, Row, Settings
from chunkwell.importers.sources import File, natural
from chunkwell.schema import Bytes, Column, Image, Label, Tensor, traits_of
from chunkwell_encoders.base import checksum

_SHEETS = {".csv", ".tsv", ".txt"}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".pq"}


def _record_reader(files: list[File], settings: Settings) -> Callable[[], Iterator[Record]]:
    sheets = {file: Sheet(file, settings) for file in files if file.suffix in _SHEETS}
    types: dict[str, CellTypes] = {}
    for sheet in sheets.values():
        for place, cells in sheet.records():
            for name, cell in cells.items() if isinstance(cells, dict) else ():
                if name not in types:
                    types[name] = CellTypes(settings)
                types[name].see(cell, place)
    parse = parsers(types, all(sheet.delimiter == "," for sheet in sheets.values()))

    def records() -> Iterator[Record]:
        for file in files:
            if file in sheets:
                for place, cells in sheets[file].records():
                    if isinstance(cells, dict):
                        cells = {name: parse[name](cell) for name, cell in cells.items()}
                    yield place, cells
            elif file.suffix in (".parquet", ".pq"):
                yield from parquet_records(file)
            else:
                read = json_document if file.suffix == ".json" else json_lines
                yield from read(file, settings.encoding)

    return records


def plan_table(files: list[File], settings: Settings) -> Plan:
    tables = [file for file in files if file.suffix in TABLE_SUFFIXES] or files
    return plan_records(_record_reader(tables, settings), settings, files)


def plan_records(
    records: Callable[[], Iterator[Record]], settings: Settings, beside: list[File]
) -> Plan:
    finder, total = _media_finder(beside, settings), 0
    names: set[str | None] = set()
    suffixes: dict[str, set[str]] = {}

    kept = {*settings.columns, *settings.media, settings.label}

    def shaped(fields: dict[str, Any]) -> dict[str, Any]:
        row = {k: v for k, v in fields.items() if not settings.columns or k in kept}
        if settings.labels:
            values = [fields.get(name) for name in settings.labels]
            row = {name: value for name, value in row.items() if name not in settings.labels}
            numbers = all(
                isinstance(value, int | float | np.generic | np.ndarray) for value in values
            )
            row["labels"] = np.array(values) if numbers else values
        if row.get(settings.label or "") is not None:
            row[settings.label or ""] = str(row[settings.label or ""])
        return row

    def surveyed() -> Iterator[Row]:
        nonlocal total
        fields_seen: set[str] = set()
        for _, fields in records():
            total += 1
            if isinstance(fields, dict):
                fields_seen |= fields.keys()
                row = shaped(fields)
                names.add(row.get(settings.label or ""))
                for name in settings.media:
                    if row.get(name) is not None:
                        suffix = "." + str(row[name]).strip().rpartition(".")[2].lower()
                        suffixes.setdefault(name, set()).add(suffix)
                yield row
        named = [
            *settings.columns,
            *settings.media,
            *settings.labels,
            *filter(None, [settings.label]),
        ]
        if unknown := [name for name in named if name not in fields_seen]:
            raise InputError(
                f"there is no field {unknown[0]!r}; there are {sorted(fields_seen)!r:.300}"
            )
        if settings.labels and "labels" in fields_seen - set(settings.labels):
            raise InputError("there is a field named 'labels' already")

    schema, _ = infer_schema(surveyed(), complete=True)
    if not schema:
        place, problem = next(records(), ("the source", "it has no rows"))
        raise InputError(f"{place}: {problem or 'it has no fields'}")
    if settings.label:
        known = sorted((name for name in names if name is not None), key=natural)
        schema[settings.label] = Label(known, nullable=None in names)
    for name in settings.media:
        found = suffixes.get(name, set())
        schema[name] = _media_column(name, found, schema[name].nullable, records, finder, settings)

    def make(fields: dict[str, Any] | InputError) -> Row:
        if isinstance(fields, InputError):
            raise fields
        row = shaped(fields)
        for name in settings.media:
            if row.get(name) is not None:
                data = finder.find(str(row[name])).read()
                row[name] = load_npy(data) if traits_of(schema[name]).dtype else data
        return row

    def inputs() -> Iterable[Input]:
        return (
            (f"{place}\0{_digest(fields)}", partial(make, fields)) for place, fields in records()
        )

    attrs = {"labels": list(settings.labels)} if settings.labels else {}
    return Plan(
        f"{total:,} records", schema, total, inputs, attrs=attrs, parallel=bool(settings.media)
    )


def _digest(fields: dict[str, Any] | InputError) -> int:
    """A line number alone would not show that a line was put in above it."""
    digest = 0
    for value in fields.values() if isinstance(fields, dict) else ():
        if isinstance(value, np.ndarray):
            value = value.tobytes()
        elif isinstance(value, float) and value.is_integer():
            value = int(value)  # Mending a later row can widen a column's type.
        digest = checksum(value if isinstance(value, bytes) else ascii(str(value)).encode(), digest)
    return digest


def _media_finder(beside: list[File], settings: Settings) -> Finder:
    place = settings.images or (settings.beside if len(beside) == 1 else None)
    return Finder(settings.sources.files(place) if settings.media and place else beside)


def _media_column(
    name: str,
    suffixes: set[str],
    nullable: bool,
    records: Callable[[], Iterator[Record]],
    finder: Finder,
    settings: Settings,
) -> Column:
    if suffixes <= IMAGE_SUFFIXES:
        return Image(settings.mode, nullable=nullable)
    if suffixes != {".npy"}:
        return Bytes(nullable=nullable)

    def arrays() -> Iterator[Row]:
        for _, fields in records():
            try:
                value = fields.get(name) if isinstance(fields, dict) else None
                yield {name: None if value is None else load_npy(finder.find(value).read())}
            except (InputError, ValueError, OSError):
                continue  # The import reports it in its turn.

    return infer_schema(arrays(), complete=True)[0].get(name, Tensor("float32"))
