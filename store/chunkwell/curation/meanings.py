"""What the rewriting of a query knows about an expression, and about the names in scope."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from chunkwell.curation.json_survey import Json
from chunkwell.curation.syntax import InvalidQuery
from chunkwell.schema import Column, class_names, traits_of


@dataclass(frozen=True)
class FromJson:
    """An SQL value that was worked out from JSON, so that operators on it follow Python."""

    type: str | None = field(default=None, compare=False)
    """Its SQL type, where that is known and is not a list."""


@dataclass(frozen=True)
class _Spelling(FromJson):
    pass


SPELLING = _Spelling("VARCHAR")
"""The text that `->>` or a cast gives for a value of any type, such as "3" or "false"."""


@dataclass(frozen=True)
class Class:
    """The name of one of a column's classes."""

    column: str
    names: tuple[str, ...] = field(compare=False)


@dataclass(frozen=True)
class Items:
    """An SQL list whose items have this meaning."""

    item: "Meaning"


@dataclass(frozen=True)
class Candidate:
    """The struct in which a list comprehension holds an item's condition and result."""

    result: "Meaning"


@dataclass(frozen=True)
class Ambiguous:
    """A name that two tables of one FROM give different meanings."""


Meaning = Json | FromJson | Class | Items | Candidate | Ambiguous | None
"""None is any other SQL value."""
Columns = list[tuple[str, Meaning]]
"""The columns of a table in order, with their names in lower case."""


def meaning_of(name: str, kind: Column | None) -> Meaning:
    if kind is None:
        return None
    if traits_of(kind).export == "json":
        return Json(name)
    if not (names := tuple(class_names(kind).values())):
        return None
    return Items(Class(name, names)) if traits_of(kind).classes else Class(name, names)


def as_plain_text(meaning: Meaning) -> Meaning:
    """Returns an operand's meaning to a function or an index. A spelling follows SQL there."""
    return None if meaning == SPELLING else meaning


def innermost(meaning: Meaning) -> Meaning:
    return innermost(meaning.item) if isinstance(meaning, Items) else meaning


def is_from_json(meaning: Meaning) -> bool:
    return isinstance(innermost(meaning), Json | FromJson)


class Scope(NamedTuple):
    """The names that an expression can use, in lower case."""

    values: ChainMap[str, Meaning]
    tables: ChainMap[str, Columns]
    """The tables that a FROM has named."""
    sources: ChainMap[str, Columns]
    """The tables that a FROM can name."""

    def nested(self) -> "Scope":
        return Scope(*(names.new_child() for names in self))  # type: ignore[arg-type]

    def with_parameters(self, parameters: Mapping[str, Meaning]) -> "Scope":
        """Returns the scope of a lambda's body, in which its parameters hide tables too."""
        hidden: dict[str, Columns] = {name: [] for name in parameters}
        values, tables = self.values.new_child(dict(parameters)), self.tables.new_child(hidden)
        return Scope(values, tables, self.sources)

    def add_table(self, name: str, columns: Columns) -> None:
        self.tables[name.lower()], own = columns, self.values.maps[0]
        for column, meaning in columns:
            both = own.get(column, meaning), meaning
            is_json = any(isinstance(innermost(one), Json | Ambiguous) for one in both)
            own[column] = meaning if both[0] == meaning else Ambiguous() if is_json else None

    def resolve(self, parts: list[str]) -> tuple[int, Meaning] | None:
        """Returns how many of a reference's parts name a value, and its meaning, if it is known."""
        first, second = [*map(str.lower, parts), ""][:2]
        if second in (columns := dict(self.tables.get(first, ()))):
            return 2, columns[second]
        if first not in self.values:
            return None
        if isinstance(meaning := self.values[first], Ambiguous):
            raise InvalidQuery(f"several tables have {parts[0]!r}; put its table's name before it")
        return 1, meaning
