"""A `metadata.csv`, `.jsonl` or `.parquet` among a folder's files, with fields for each of them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File, folders_above
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.tables import Tables
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import (
    ImportPlan,
    Input,
    Row,
    Settings,
    bad_input,
    each_input,
    stamp_of,
)
from chunkwell.importers.report import note, pass_over
from chunkwell.schema import Text

_NAMES = {f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl", "parquet")}


def is_metadata(file: File) -> bool:
    return file.name.lower() in _NAMES


def _file_name_field(fields: dict[str, Any]) -> str | None:
    return next((name for name in fields if re.fullmatch("(?i)file[-_ ]?name", name)), None)


class _Unrelated(InputError):
    """The table does not give one record for each file, so it is passed over."""


def _records_by_path(
    table: File, finder: Finder, settings: Settings, problems: list[Input]
) -> dict[str, dict[str, Any]]:
    """Returns a table's records by the path of the file that each names.

    Records that cannot be read are added to `problems`. Raises `_Unrelated` if the table has no
    `file_name` field, or has two records for one file.
    """
    context = settings.context
    columns = replace(context.columns, given={"file_name": Text(), **context.columns.given})
    reader = Tables([table], replace(settings, context=replace(context, columns=columns)))
    records = list(reader())
    if not any(isinstance(r.fields, dict) and _file_name_field(r.fields) for r in records):
        raise _Unrelated("it has no field file_name to match files by")
    found = {}
    for place, fields, _ in records:
        if isinstance(fields, InputError):
            problems.append(bad_input(place, str(fields)))
            continue
        name = str(fields.pop(_file_name_field(fields) or "", None))
        file = finder.get(name, table.folder)
        if not file or not (table.folder in folders_above(file.folder) or ".." in name):
            pass_over([f"{place}: {name}"], "a metadata record for no file that is imported")
        elif file.path in found:
            raise _Unrelated(f"it has two records for {file.path}; for a row each, use --media")
        else:
            found[file.path] = fields
    return found


def with_metadata(plan: ImportPlan, tables: list[File], settings: Settings) -> ImportPlan:
    """Adds to each row the fields of its file's record. Reports what cannot be matched."""
    if not tables or not plan.has_paths:
        return plan
    origins = list(dict.fromkeys(one.origin for one in each_input(plan.inputs())))
    finder = Finder(map(File.named, origins), homes={table.folder for table in tables})
    joined: dict[str, dict[str, Any]] = {}
    used, problems = [], list[Input]()
    for table in tables:
        try:
            records = _records_by_path(table, finder, settings, problems)
            if any(path in joined for path in records):
                raise _Unrelated("another metadata file has records for the same files")
        except _Unrelated as error:
            pass_over([table.path], str(error))
            continue
        except InputError as error:
            raise InputError(f"{error}; or leave out {table.path} with --exclude") from None
        used.append(table)
        for path, fields in records.items():
            joined[path] = {
                f"metadata_{n}" if n in plan.schema else n: v for n, v in fields.items()
            }
    for path in origins if used else ():
        if path not in joined:
            note("no metadata record names the file", path)
    schema, _ = infer_schema((joined.get(path, {}) for path in origins), complete=True)
    for name in (name for name in schema if name.removeprefix("metadata_") in plan.schema):
        note(f"a metadata field is called {name!r}, as its own name is taken", "")
    own_inputs = plan.inputs

    def row(make: Callable[[], Row | None], fields: dict[str, Any]) -> Row:
        return {**(make() or {}), **fields}

    def inputs() -> Iterator[Input]:
        yield from problems  # They come first, so that no file's row is stored without its fields.
        for one in each_input(own_inputs()):
            fields = joined.get(one.origin, {})
            stamp = one.stamp and (*one.stamp, stamp_of(fields))
            yield one._replace(make=partial(row, one.make, fields), stamp=stamp)

    return replace(
        plan,
        schema=plan.schema | schema,
        count=(plan.count or 0) + len(problems),
        inputs=inputs,
        used=[*plan.used, *used],
        newer_columns=[*plan.newer_columns, *schema],
    )
