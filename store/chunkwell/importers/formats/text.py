"""Text and JSON files."""

import io
import json
from collections.abc import Iterator
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.sources import File

Record = tuple[str, dict[str, Any] | InputError]
"""Where a record is, and its fields or what is wrong with it."""


def text_lines(file: File, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(file.open(), encoding, newline="") as text:
            yield from text
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file.path} is not {encoding.removesuffix('-sig')} text ({error}); name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)  # Unlike orjson, it keeps NaN and huge integers.
    except RecursionError:
        raise InputError("it is nested too deep") from None
    except ValueError as error:
        raise InputError(f"it is not JSON: {error}") from error


def load_json(file: File, encoding: str) -> Any:
    text = "".join(text_lines(file, encoding))
    try:
        return parse_json(text)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


def _as_record(value: Any) -> dict[str, Any]:
    return (
        {name or "unnamed": v for name, v in value.items()}
        if isinstance(value, dict)
        else {"value": value}
    )


def json_lines(file: File, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(text_lines(file, encoding), 1):
        if line.strip():
            try:
                fields: dict[str, Any] | InputError = _as_record(parse_json(line))
            except InputError as error:
                fields = error
            yield f"{file.path}, line {number}", fields


def _starts_with_a_value(text: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.lstrip(" \t\r\n"))
    except ValueError:
        return False
    return True


def json_document(file: File, encoding: str) -> Iterator[Record]:
    """A row for each item of a list of objects. Any other document is one row's `value`."""
    try:
        text = "".join(text_lines(file, encoding))
        value = parse_json(text)
    except InputError as error:
        if isinstance(error.__cause__, json.JSONDecodeError) and _starts_with_a_value(text):
            yield from json_lines(file, encoding)
        else:
            yield file.path, error
        return
    if isinstance(value, list) and value and all(isinstance(item, dict) and item for item in value):
        yield from ((f"{file.path}, item {n}", _as_record(item)) for n, item in enumerate(value))
    else:
        yield file.path, {"value": value, "path": file.path}
