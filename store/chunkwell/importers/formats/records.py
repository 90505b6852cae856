"""Records of any table or shard, as a row each and a column per field.

They are read once for their types before anything is written, so that a field which changes type
late loses nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File, natural_key, suffix_of
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.arrays import load_npy
from chunkwell.importers.formats.table_columns import TableColumns
from chunkwell.importers.formats.text import FileBatch, Record, each_record
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.media import media_by_suffix
from chunkwell.importers.pictures import IMAGE_SUFFIXES
from chunkwell.importers.plan import ImportPlan, Input, InputBatch, Row, Settings, stamp_of
from chunkwell.importers.report import note
from chunkwell.importers.splits import split_column, split_of_name, splits_of
from chunkwell.interchange.runs import TEXT, Run
from chunkwell.schema import Bytes, Column, Label, Tensor, traits_of
from chunkwell.schema.pictures import Image

_TAKE_ARRAYS = ("array", "json", "text")
"""A kind with one of these `export` traits is given a .npy file's array, not its bytes."""
Reader = Callable[[], Iterator[Record | FileBatch]]


def _splits(files: list[File], settings: Settings) -> dict[File, str | None]:
    """Returns each file's split, from the folders or else from names such as train-000.parquet."""
    if by_folder := splits_of(file.folder for file in files):
        return {file: by_folder[file.folder] for file in files}
    by_name = {file: split_of_name(file.name) for file in files}
    is_enough = len({*by_name.values()}) > 1 or "split" in settings.context.columns.stored
    return by_name if is_enough and None not in by_name.values() else {}


class _Media:
    """The files that the fields of `--media` name."""

    def __init__(self, tables: list[File], beside: list[File], settings: Settings) -> None:
        place = settings.images or (settings.context.beside if len(beside) == 1 else None)
        listed = settings.context.sources.files(place) if settings.media and place else beside
        homes = {table.folder for table in tables}
        self._finder = Finder(listed if settings.media else (), homes=homes)
        self._is_elsewhere = bool(place)
        self.suffixes: dict[str, set[str]] = {name: set() for name in settings.media}
        self.used: set[File] = set()

    def find(self, name: Any, table: File) -> File:
        return self._finder.find(str(name), near=None if self._is_elsewhere else table.folder)

    def files(self, row: Row, table: File) -> list[File | None]:
        near = None if self._is_elsewhere else table.folder
        return [
            self._finder.get(str(row[n]), near) for n in self.suffixes if row.get(n) is not None
        ]

    def see(self, row: Row, table: File) -> None:
        self.used.update(filter(None, self.files(row, table)))
        for name, suffixes in self.suffixes.items():
            if row.get(name) is not None:
                suffixes.add(suffix_of(str(row[name]).strip()))

    def column(self, name: str, nullable: bool, records: Reader, settings: Settings) -> Column:
        """Chooses a media field's kind from the suffixes of the files that it names."""
        if self.suffixes[name] <= IMAGE_SUFFIXES:
            return Image(settings.mode, upright=settings.upright is not False, nullable=nullable)
        if media := media_by_suffix(*self.suffixes[name]):
            return media.column(nullable)
        if self.suffixes[name] != {".npy"}:
            return Bytes(nullable=nullable)

        def arrays() -> Iterator[Row]:
            for _, fields, table in each_record(records()):
                with suppress(InputError, ValueError, OSError):  # It is reported with its row.
                    value = fields.get(name) if isinstance(fields, dict) else None
                    array = None if value is None else load_npy(self.find(value, table).read())
                    yield {name: array}

        return infer_schema(arrays(), complete=True)[0].get(name, Tensor("float32"))


def plan_records(
    records: Reader,
    tables: list[File],
    beside: list[File],
    settings: Settings,
    kinds: Callable[[Mapping[str, Column]], Mapping[str, Column]] = dict,
    must_agree: bool = False,
    outline: Reader | None = None,
) -> ImportPlan:
    """Plans a row for each record of `tables`.

    `beside` is all the source's files, which `--media` fields may name. `kinds` may refine the
    columns that are inferred from the values. With `must_agree`, tables whose columns differ raise.
    `outline` is a cheaper `records`, whose batches may have only a few values that stand for all.
    """
    media, splits = _Media(tables, beside, settings), _splits(tables, settings)
    total, classes, names, by_table = 0, set[str | None](), set[str](), TableColumns()
    kept, label = {*settings.columns, *settings.media, settings.label}, settings.label or ""

    def to_row(fields: dict[str, Any]) -> dict[str, Any]:
        """Applies `--columns`, `--labels` and `--label` to a record's fields."""
        row = {k: v for k, v in fields.items() if k in kept} if settings.columns else dict(fields)
        if settings.labels:
            values = [fields.get(name) for name in settings.labels]
            row = {name: value for name, value in row.items() if name not in settings.labels}
            numbers = all(isinstance(v, int | float | np.generic | np.ndarray) for v in values)
            row["labels"] = np.array(values) if numbers else values
        if row.get(label) is not None:
            row[label] = str(row[label])
        return row

    def to_batch(batch: InputBatch) -> InputBatch:
        """Applies `--columns` and `--label` to a batch."""
        columns = {k: v for k, v in batch.columns.items() if k in kept or not settings.columns}
        if label in columns and getattr(values := columns[label], "kind", None) != TEXT:
            values = values.values() if isinstance(values, Run) else values
            columns[label] = [None if value is None else str(value) for value in values]
        return batch._replace(columns=columns)

    def read(reader: Reader) -> Iterator[Record | FileBatch]:
        return each_record(records()) if settings.media or settings.labels else reader()

    def surveyed() -> Iterator[Row | InputBatch]:
        nonlocal total
        for one in read(outline or records):
            if isinstance(one, FileBatch):
                total += one.batch.size
                names.update(one.batch.columns)
                by_table.see(one.file, one.batch.columns, one.batch.optional)
                values = (batch := to_batch(one.batch)).columns.get(label, [None])
                classes.update(values.values() if isinstance(values, Run) else values)
                yield batch
                continue
            total, (_, fields, table) = total + 1, one
            if isinstance(fields, dict):
                names.update(fields)
                by_table.see(table, fields)
                row = to_row(fields)
                classes.add(row.get(label))
                if settings.media:
                    media.see(row, table)
                yield row

    schema = dict(kinds(infer_schema(surveyed(), complete=True)[0]))
    if not names:
        place, problem, _ = next(each_record(records()), ("the source", "it has no rows", None))
        raise InputError(f"{place}: {problem or 'it has no fields'}")
    _check_named(settings, names)
    if must_agree:
        by_table.check(splits, settings.columns)
    if label and traits_of(schema[label]).class_names:
        label = ""  # The files' own metadata has already named its classes.
    if label:
        known = sorted((name for name in classes if name is not None), key=natural_key)
        schema[label] = Label(known, nullable=None in classes)
    for name in settings.media:
        schema[name] = media.column(name, schema[name].nullable, records, settings)
    if splits and "split" in names:
        note("`split` comes from the records' own field, not from the files' names", "")
    if "split" in names or settings.columns:
        splits = {}
    if splits:
        schema |= split_column(splits.values())

    def make(fields: dict[str, Any] | InputError, table: File) -> Row:
        if isinstance(fields, InputError):
            raise fields
        row = to_row(fields)
        for name in settings.media:
            if row.get(name) is not None:
                data = media.find(row[name], table).read()
                row[name] = (
                    load_npy(data) if traits_of(schema[name]).export in _TAKE_ARRAYS else data
                )
        return {**row, "split": splits[table]} if splits else row

    def inputs() -> Iterable[Input | InputBatch]:
        for one in read(records):
            if isinstance(one, FileBatch):
                yield to_batch(one.batch).with_constants(
                    {"split": splits[one.file]} if splits else {}
                )
                continue
            (place, fields, table), stamp = one, None
            # With a stamp, a rerun need not read the media files again.
            if settings.media and isinstance(fields, dict):
                stamp = (stamp_of(fields), *(f and f.stamp for f in media.files(fields, table)))
            yield Input(place, partial(make, fields, table), table.path, stamp)

    return ImportPlan(
        f"{total:,} records",
        schema,
        total,
        inputs,
        [*tables, *media.used],
        {"labels": list(settings.labels)} if settings.labels else {},
        parallel=bool(settings.media),
        newer_columns=["split"] if splits else [],
    )


def _check_named(settings: Settings, names: set[str]) -> None:
    named = [*settings.columns, *settings.media, *settings.labels, *settings.text]
    named += filter(None, [settings.label])
    if unknown := [name for name in named if name not in names]:
        raise InputError(f"there is no field {unknown[0]!r}; there are {sorted(names)!r:.300}")
    if settings.labels and "labels" in names - set(settings.labels):
        raise InputError("there is a field named 'labels' already")
