"""The records of JSON and JSON Lines files."""

import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, groupby
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.text import FileBatch, Record, opened_text, parse_json, text_lines
from chunkwell.importers.plan import InputBatch
from chunkwell.importers.report import note
from chunkwell.interchange.runs import Run, run_of
from chunkwell.schema import traits_of
from chunkwell_encoders.forks import imported

_BLOCK_CHARACTERS, _LEAST_FOR_ARROW, _BLOCKS_TO_PAUSE = 2 << 20, 32 << 10, 8
_MOST_CELLS_A_FIELD, _LEAST_ROWS = 8, 8


def _record(value: Any, place: str, file: File) -> Record:
    if not isinstance(value, dict):
        note("JSON that is not an object becomes the field `value`", file.path)
        return Record(place, {"value": value}, file)
    if "" in value:
        if "unnamed" in value:
            return Record(place, InputError('it has both the keys "" and "unnamed"'), file)
        note("a JSON key that is empty becomes the field `unnamed`", file.path)
        value = {name or "unnamed": item for name, item in value.items()}
    return Record(place, value, file)


def json_lines(file: File, encoding: str, exact: Collection[str]) -> Iterator[Record | FileBatch]:
    """Reads blocks of lines: by Arrow if that gives what Python would, and else by Python.

    A batch has None for a field that a record lacks, so none is made where an `exact` field would.
    """
    arrow, first, pause = _ArrowParser() if find_spec("pyarrow") else None, 1, 0
    with opened_text(file, encoding) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            if arrow and len(block) >= _LEAST_FOR_ARROW and (pause := pause - 1) < 0:
                columns = arrow.columns(data := block.encode()) or {}
                gappy = {name for name, run in columns.items() if run.samples.present is not None}
                if columns and gappy.isdisjoint(exact):
                    count = len(next(iter(columns.values())).samples)
                    optional = [name for name in gappy if data.count(_key_of(name)) != count]
                    yield _records(
                        columns, np.arange(first, first := first + count), optional, file
                    )
                    continue
                pause = _BLOCKS_TO_PAUSE
            lines = list(io.StringIO(block, newline=""))
            yield from _parsed_by_python(lines, first, file, exact)
            first += len(lines)


def _records(columns: dict[str, Any], lines: Any, optional: list[str], file: File) -> FileBatch:
    return FileBatch(
        InputBatch(columns, lines, (f"{file.path}, line ", ""), file.path, optional), file
    )


def _parsed_by_python(
    lines: list[str], first: int, file: File, exact: Collection[str]
) -> Iterator[Record | FileBatch]:
    def parsed(number: int, line: str) -> Record:
        try:
            return _record(parse_json(line, place := f"{file.path}, line {number}"), place, file)
        except InputError as error:
            return Record(place, error, file)

    numbered = [(n, parsed(n, line)) for n, line in enumerate(lines, first) if not line.isspace()]
    for is_good, group in groupby(numbered, lambda pair: isinstance(pair[1].fields, dict)):
        numbers, records = zip(*group, strict=True)
        rows = [record.fields for record in records if is_good]
        counts = Counter(chain.from_iterable(rows))
        # Columns would waste memory if most records had keys of their own.
        is_sparse = len(counts) * len(rows) > _MOST_CELLS_A_FIELD * counts.total()
        optional = [name for name, count in counts.items() if count < len(rows)]
        if len(rows) < _LEAST_ROWS or is_sparse or {*optional} & {*exact}:
            yield from records
            continue
        lists = {name: [row.get(name) for row in rows] for name in counts}
        columns = {name: run_of(values) or values for name, values in lists.items()}
        yield _records(columns, np.array(numbers), optional, file)


class _ArrowParser:
    """Parses blocks whose lines each hold one object of numbers, text and lists of numbers."""

    def __init__(self) -> None:
        self._schema: Any = None
        """Stated only where Arrow would take some text for times."""

    def columns(self, data: bytes) -> dict[str, Run] | None:
        """Returns None for any other block, or if Arrow's values might not be Python's."""
        arrow, convert = imported("pyarrow"), imported("chunkwell.interchange.from_arrow").arrow_run
        with suppress(arrow.ArrowException, UnicodeError):
            table = self._read(data := data.removesuffix(b"\n") + b"\n")
            if any(map(arrow.types.is_timestamp, types := table.schema.types)):
                types = [arrow.string() if arrow.types.is_timestamp(one) else one for one in types]
                self._schema = arrow.schema(zip(table.column_names, types, strict=True))
                table = self._read(data)
            table.validate(full=True)
            if "" in table.column_names or _count_objects(data) != len(table):
                return None
            runs = {}
            for name, column in zip(table.column_names, table.columns, strict=True):
                run = convert(column)
                if not (run and _has_floats_as_written(run, name, data)):
                    return None
                runs[name] = run._replace(is_python=True)
            return runs
        self._schema = None
        return None

    def _read(self, data: bytes) -> Any:
        arrow, reader = imported("pyarrow"), imported("pyarrow.json")
        options = reader.ReadOptions(use_threads=False, block_size=min(len(data), 1 << 30))
        parsing = reader.ParseOptions(explicit_schema=self._schema)
        return reader.read_json(arrow.BufferReader(data), options, parsing)


def _count_objects(data: bytes) -> int:
    """Returns the number of lines if each starts and ends with a brace, and else -1."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    has_return = codes[ends - 1] == ord("\r")
    if b"\r" in data and data.count(b"\r") != has_return.sum():
        return -1
    firsts, lasts = codes[np.append(0, ends[:-1] + 1)], codes[ends - 1 - has_return]
    return len(ends) if (firsts == ord("{")).all() and (lasts == ord("}")).all() else -1


def _key_of(name: str) -> bytes:
    return json.dumps(name, ensure_ascii=False).encode()


def _has_floats_as_written(run: Run, name: str, data: bytes) -> bool:
    """Whether Arrow has made no float of an integer, as it does where a field has both."""
    if traits_of(run.kind).dtype != "float64":
        return True
    if not np.isfinite(numbers := run.samples.elements(float)).all():
        return False
    if (numbers != np.trunc(numbers)).all():
        return True
    written = re.findall(re.escape(key := _key_of(name)) + rb" ?: ?-?[0-9]+[.eE]", data)
    return run.samples.pattern() == () and b"\\" + key not in data and len(written) == len(numbers)


def _starts_with_a_value(text: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.lstrip(" \t\r\n"))
    except ValueError:
        return False
    return True


def json_document(
    file: File, encoding: str, exact: Collection[str]
) -> Iterator[Record | FileBatch]:
    """Yields a record for each item of a list of objects, or else the whole document as `value`.

    A file with more text after its first value is read as JSON Lines.
    """
    text = ""
    try:
        text = "".join(text_lines(file, encoding))
        value = parse_json(text, file.path)
    except InputError as error:
        if isinstance(error.__cause__, json.JSONDecodeError) and _starts_with_a_value(text):
            yield from json_lines(file, encoding, exact)
        else:
            yield Record(file.path, error, file)
        return
    if isinstance(value, list) and value and all(isinstance(item, dict) and item for item in value):
        yield from (_record(item, f"{file.path}, item {n}", file) for n, item in enumerate(value))
        return
    inner = value.values() if isinstance(value, dict) else [value]
    if any(isinstance(items, list | dict) and len(items) > 1 for items in inner):
        note(
            "a JSON file is not a plain list of objects, so all of it is one row's `value`",
            file.path,
        )
    yield Record(file.path, {"value": value, "path": file.path}, file)
