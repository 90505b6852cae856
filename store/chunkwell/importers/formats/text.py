"""Text and JSON files."""

import io
import json
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.plan import InputBatch
from chunkwell.importers.report import note


class Record(NamedTuple):
    place: str
    fields: dict[str, Any] | InputError
    """The record's values, or the error that says why it is bad."""
    file: File


class FileBatch(NamedTuple):
    """Consecutive records of one file."""

    batch: InputBatch
    file: File


def each_record(records: Iterable[Record | FileBatch]) -> Iterator[Record]:
    for one in records:
        if isinstance(one, Record):
            yield one
        else:
            rows = enumerate(one.batch.rows())
            yield from (Record(one.batch.name_of(at), row, one.file) for at, row in rows)


def text_lines(file: File, encoding: str) -> Iterator[str]:
    with opened_text(file, encoding) as text:
        yield from text


@contextmanager
def opened_text(file: File, encoding: str) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(file.open(), encoding, newline="") as text:
            yield text
    except (UnicodeError, LookupError) as error:
        if isinstance(error, KeyError | IndexError):
            raise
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
