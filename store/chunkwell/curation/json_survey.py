"""Finds the types that a place in a JSON column holds, by scanning the column."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from chunkwell.curation.syntax import InvalidQuery, nearest
from chunkwell.read.tables import Table


class JsonPath(str):
    """A step that is written in DuckDB's own syntax for paths, and is passed on as it is."""


Step = str | int | None
"""An object's key, an array's index, or None for any member."""
_NUMBERS = {"BIGINT", "UBIGINT", "long", "DOUBLE", "huge"}
_WORDS = {"VARCHAR": "text", "BOOLEAN": "booleans", "ARRAY": "lists", "OBJECT": "objects"}
# A "long" integer is too large for a float to hold exactly, and a "huge" one for 64 bits.
_KIND = f"""CASE WHEN strlen(x) <= 15 OR NOT regexp_full_match(x, '-?[0-9]+') THEN json_type(x)
    WHEN json_type(x) = 'DOUBLE' THEN 'huge' WHEN abs(x::HUGEINT) > {2**53} THEN 'long'
    ELSE json_type(x) END"""
_MOST_KEYS = 10_000
_STEP = re.compile(r'\.(\w+)|\."([^"\\]*)"|\[(-?\d+|\*)\]')


class Json(NamedTuple):
    """Says that an expression is JSON text from this place. With no column, it is from anywhere."""

    column: str | None
    path: tuple[Step, ...] = ()

    def at(self, *steps: Step) -> "Json":
        return Json(self.column, (*self.path, *steps))

    def __str__(self) -> str:
        if self.column is None:
            return "the result of a JSON function"
        shown = ["[...]" if step is None else f"[{step!r}]" for step in self.path]
        return self.column + re.sub(r"\['(\w+)'\]", r".\1", "".join(shown))


def path_to(step: str | int) -> str:
    """Returns what `json_extract` takes for one step."""
    if isinstance(step, int):
        return f"$[{step}]"
    return str(step) if type(step) is JsonPath else "/" + step.replace("~", "~0").replace("/", "~1")


def steps_of(path: str) -> Sequence[Step] | None:
    """Returns the steps in the second operand of `->`: a key, or a path that starts with $ or /.

    The result is None for a path with wildcards other than `[*]`.
    """
    if path.startswith("/"):  # In a JSON pointer, a number may be a key or an index.
        parts = path[1:].split("/")
        return [p if re.fullmatch(r"[^\d~][^~]*", p) else JsonPath(f"/{p}") for p in parts]
    if not path.startswith("$"):
        return [path]
    if not re.fullmatch(rf"\$(?:{_STEP.pattern})*", path):
        return None if "*" in path or ".." in path else [JsonPath(path)]
    return [
        (None if index == "*" else int(index)) if index else key or quoted
        for key, quoted, index in _STEP.findall(path)
    ]


class JsonSurvey:
    """Surveys the JSON columns of `table`.

    `register` lets DuckDB read one column of a table as `x`, and returns that table's name in SQL.
    """

    def __init__(
        self, connection: Any, table: Table, register: Callable[[Table, str], str]
    ) -> None:
        self._connection, self._table, self._register = connection, table, register
        self._kinds: dict[tuple[Table, Json], set[str]] = {}

    def check_exists(self, place: Json) -> None:
        """Raises if the place is under a key that no row of the whole dataset has."""
        if place.column is not None and place.path and not self._has(self._table, place):
            self._check_keys(place)

    def sorts(self, place: Json) -> set[str]:
        """Returns which of numbers, text, booleans, lists and objects the rows have at a place."""
        if place.column is None:
            raise InvalidQuery(f"the type of {place} is unknown; cast it, as in (...)::DOUBLE")
        if not (kinds := self._kinds_in(self._table, place)):
            self._check_keys(place)
        return {_WORDS.get(kind, "numbers") for kind in kinds - {"NULL"}}

    def sort(self, place: Json) -> str | None:
        """Returns the one sort of value at a place, or None if it has none. Raises if mixed."""
        if len(sorts := self.sorts(place)) > 1:
            raise InvalidQuery(
                f"{place} holds values of several types, {' and '.join(sorted(sorts))}; say which "
                "you mean, as in TRY_CAST(... AS DOUBLE) or CAST(... AS VARCHAR)"
            )
        return min(sorts, default=None)

    def structure(self, place: Json) -> Any:
        """Returns the type that holds a place's values exactly, as `json_transform` takes it."""
        if (sort := self.sort(place)) == "lists":
            return [self.structure(place.at(None))]
        if sort == "objects":
            raise InvalidQuery(
                f"{place} holds objects, which cannot be used as a whole here; name a field of them"
            )
        if sort != "numbers":
            return {"text": "VARCHAR", "booleans": "BOOLEAN", None: "NULL"}[sort]
        kinds = self._kinds_in(self._table, place)
        if "huge" in kinds or {"long", "DOUBLE"} <= kinds:
            raise InvalidQuery(
                f"{place} holds integers that are too large for one type to hold all its numbers "
                "exactly; cast it to DOUBLE or HUGEINT"
            )
        return "DOUBLE" if "DOUBLE" in kinds else "HUGEINT"

    def _kinds_in(self, table: Table, place: Json) -> set[str]:
        if (table, place) not in self._kinds:
            self._kinds[table, place] = self._distinct(table, place, _KIND)
        return self._kinds[table, place]

    def _has(self, table: Table, place: Json) -> bool:
        if (table, place) in self._kinds:
            return bool(self._kinds[table, place])
        return bool(self._select(table, place, "SELECT true FROM {} WHERE x IS NOT NULL LIMIT 1"))

    def _distinct(self, table: Table, place: Json, expression: str) -> set[str]:
        sql = f"SELECT DISTINCT {expression} FROM {{}} LIMIT {_MOST_KEYS}"
        return self._select(table, place, sql)

    def _select(self, table: Table, place: Json, sql: str) -> set[str]:
        """Runs `sql` on a table `{}`, whose column `x` is the JSON at a place."""
        assert place.column is not None
        source, arguments = self._register(table, place.column), list[str]()
        for before, step in pairwise([None, *place.path]):
            value = "unnest(json_extract(x, '$[*]') || json_extract(x, '$.*'))"
            if type(before) is str and type(step) is str:  # One pointer parses the document once.
                arguments[-1] += path_to(step)
                continue
            if step is not None:
                arguments.append(path_to(step))
                value = f"json_extract(x, ${len(arguments)})"
            source = f"(SELECT {value} AS x FROM {source})"
        rows = self._connection.execute(sql.format(source), arguments).fetchall()
        return {value for (value,) in rows} - {None}

    def _check_keys(self, place: Json) -> None:
        versions = [one for one in dict.fromkeys(self._table.snapshots) if one.length]
        for depth, key in reversed(list(enumerate(place.path))):
            above = Json(place.column, place.path[:depth])
            if not versions or any(self._has(one, above.at(key)) for one in versions):
                return
            if type(key) is str:
                self._check_keys(above)  # An earlier key may be the one that is misspelt.
                keys = [self._distinct(one, above, "unnest(json_keys(x))") for one in versions]
                advice = nearest(key, sorted(set().union(*keys)))
                raise InvalidQuery(f"no row has a field {key!r} in {above}{advice}")
