"""A `metadata.csv`, `.jsonl` or `.parquet` among a folder's files, with fields for each of them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.finder import Finder
from chunkwell.importers.formats.records import stamp_of
from chunkwell.importers.formats.tables import Tables
from chunkwell.importers.inference import infer_schema
from chunkwell.importers.plan import Input, Plan, Row, Settings, bad_input
from chunkwell.importers.report import note, pass_over
from chunkwell.schema import Text

_NAMES = {f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl", "parquet")}


def is_metadata(file: File) -> bool:
    return file.name.lower() in _NAMES


def _key_of(fields: dict[str, Any]) -> str | None:
    return next((name for name in fields if re.fullmatch("(?i)file[-_ ]?name", name)), None)


def with_metadata(plan: Plan, tables: list[File], settings: Settings) -> Plan:
    """Adds the fields of the record that names each input's file. Other records are bad inputs."""
    if not tables or not plan.has_paths:
        return plan
    origins = list(dict.fromkeys(one.origin for one in plan.inputs()))
    finder = Finder((File(path, 0, open) for path in origins), homes={t.folder for t in tables})  # type: ignore[arg-type]
    columns = replace(
        settings.around.columns, given={"file_name": Text(), **settings.around.columns.given}
    )
    settings = replace(settings, around=replace(settings.around, columns=columns))
    joined: dict[str, dict[str, Any]] = {}
    problems: list[Input] = []
    used = []
    for table in tables:
        records = list(Tables([table], settings)())
        if not any(isinstance(r.fields, dict) and _key_of(r.fields) for r in records):
            pass_over([table.path], "it has no field file_name to match files by")
            continue
        used.append(table)
        for place, fields, _ in records:
            try:
                if isinstance(fields, InputError):
                    raise fields
                if (name := fields.pop(_key_of(fields) or "", None)) is None:
                    raise InputError("it has no file_name")
                path = finder.find(str(name), near=table.folder).path
                if path in joined:
                    raise InputError(f"{path} has a record already; for a row each, use --media")
                joined[path] = {
                    f"metadata_{n}" if n in plan.schema else n: v for n, v in fields.items()
                }
            except InputError as error:
                problems.append(bad_input(place, str(error)))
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
        for one in own_inputs():
            fields = joined.get(one.origin, {})
            stamp = one.stamp and (*one.stamp, stamp_of(fields))
            yield one._replace(make=partial(row, one.make, fields), stamp=stamp)
        yield from problems

    return replace(
        plan,
        schema=plan.schema | schema,
        count=(plan.count or 0) + len(problems),
        inputs=inputs,
        used=[*plan.used, *used],
        newer_columns=[*plan.newer_columns, *schema],
    )
