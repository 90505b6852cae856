"""Text and JSON files."""

import io
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.report import note


class Record(NamedTuple):
    place: str
    fields: dict[str, Any] | InputError
    """The record's values, or the error that says why it is bad."""
    file: File


def text_lines(file: File, encoding: str) -> Iterator[str]:
    try:
        with io.TextIOWrapper(file.open(), encoding, newline="") as text:
            yield from text
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file.path} is not {encoding.removesuffix('-sig')} text ({error}); name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from None


class _Ambiguous(Exception):
    """Signals a duplicate key or a float overflow, after which the text is parsed with notes."""


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise _Ambiguous
    return found


def _as_float(text: str) -> float:
    if math.isinf(found := float(text)):
        raise _Ambiguous
    return found


# Unlike orjson, the standard library keeps NaN and huge integers.
_UNAMBIGUOUS = json.JSONDecoder(object_pairs_hook=_as_object, parse_float=_as_float)


def parse_json(text: str, place: str | None = None) -> Any:
    """Parses JSON as Python does, with a note on `place` for duplicate keys and float overflows."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                if found[key] and isinstance(found[key], list | dict):
                    raise InputError(f"it has the key {key!r:.60} twice, with different contents")
                note(f"JSON has a duplicate key {key!r:.60}, and its last value is kept", place)
            found[key] = value
        return found

    def as_float(text: str) -> float:
        if math.isinf(found := float(text)):
            note("a JSON number is too large for a float, and becomes infinity", place)
        return found

    try:
        try:
            return _UNAMBIGUOUS.decode(text)
        except _Ambiguous:
            return json.loads(text, object_pairs_hook=as_object, parse_float=as_float)
    except RecursionError:
        raise InputError("it is nested too deep") from None
    except ValueError as error:
        raise InputError(f"it is not JSON: {error}") from error


def load_json(file: File, encoding: str) -> Any:
    text = "".join(text_lines(file, encoding))
    try:
        return parse_json(text, file.path)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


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


def json_lines(file: File, encoding: str) -> Iterator[Record]:
    for number, line in enumerate(text_lines(file, encoding), 1):
        if line.strip():
            place = f"{file.path}, line {number}"
            try:
                yield _record(parse_json(line, place), place, file)
            except InputError as error:
                yield Record(place, error, file)


def _starts_with_a_value(text: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.lstrip(" \t\r\n"))
    except ValueError:
        return False
    return True


def json_document(file: File, encoding: str) -> Iterator[Record]:
    """Yields a record for each item of a list of objects, or else the whole document as `value`.

    A file with more text after its first value is read as JSON Lines.
    """
    text = ""
    try:
        text = "".join(text_lines(file, encoding))
        value = parse_json(text, file.path)
    except InputError as error:
        if isinstance(error.__cause__, json.JSONDecodeError) and _starts_with_a_value(text):
            yield from json_lines(file, encoding)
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
