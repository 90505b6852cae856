"""The values that Hive and Spark keep in the names of a table's folders, as in year=2024."""

import re
from urllib.parse import unquote

from chunkwell.importers.files import File
from chunkwell.importers.plan import Columns
from chunkwell.schema import Text

_INTEGER = re.compile("0|-?[1-9][0-9]{0,17}")


def _texts(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part[1:])
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}


def partitions_of(files: list[File], settled: Columns) -> dict[str, dict[str, str | int | None]]:
    """Returns each folder's partition values, by key.

    As in DuckDB, a key's values are converted to integers if each of them is an integer or NULL.
    """
    found = {folder: _texts(folder) for folder in {file.folder for file in files}}
    pairs = {pair for values in found.values() for pair in values.items() if pair[1] is not None}
    integer_keys = {key for key, value in pairs if _INTEGER.fullmatch(value or "")}
    integer_keys -= {
        key for key, value in pairs if not _INTEGER.fullmatch(value or "") and value != "NULL"
    }
    integer_keys -= {key for key in integer_keys if isinstance(settled.get(key), Text)}

    def value_of(key: str, text: str | None) -> str | int | None:
        if text is None or key not in integer_keys:
            return text
        return None if text == "NULL" else int(text)

    return {
        f: {key: value_of(key, text) for key, text in texts.items()} for f, texts in found.items()
    }
