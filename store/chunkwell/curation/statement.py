"""Makes one SELECT of a query's text, and finds the columns that it names."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from chunkwell.curation.arrow import is_arrow_name
from chunkwell.curation.arrow_columns import arrow_column
from chunkwell.curation.json_fields import JsonFields
from chunkwell.curation.syntax import (
    Mistake,
    Node,
    Parser,
    nodes,
    operands,
    overwrite,
    text_constant,
)
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER, View
from chunkwell.schema import class_names, traits_of
from chunkwell.versions.manifest import new_id

Warn = Callable[[str], None]
TABLE = "ds"
_UNIQUE = new_id()[:12]
_NUMBER = f"row_{_UNIQUE}"
"""The row's number, under a name that no column can hide."""
_START = re.compile(r"(?:\s|--.*|/\*(?s:.*?)\*/)*(\w*)(\s+by\b)?", re.IGNORECASE)
_TESTS = re.compile("COMPARE_(EQUAL|NOTEQUAL|IN|NOT_IN)|(list_|array_)?(contains|has.*)")


class Statement:
    columns: dict[str, str]
    """For each column of `TABLE`, the view's column, or a name for the row's number."""
    needs_sorting: bool
    """Whether the rows may come in any order, and are wanted in the view's."""

    def __init__(self, connection: Any, text: str, view: View, warn: Warn) -> None:
        self._warn = warn
        self._connection, self._parser, self._view = connection, Parser(connection), view
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for name in filter(is_arrow_name, dict.fromkeys([*view.names, ROW_NUMBER, ROW_INDEX])):
            self._by_spelling[name.lower()].append(name)
        self.columns = {_NUMBER: _NUMBER}
        self._select = select = self._parser.select(_as_select(text))
        if select["group_expressions"] or select["aggregate_handling"] != "STANDARD_HANDLING":
            raise Mistake("a query gives rows, not groups; run GROUP BY on ds.arrow_dataset()")
        if any(node.get("function_name") == "unnest" for node in nodes(select["modifiers"])):
            raise Mistake("ORDER BY takes one value for each row, so not unnest()")
        for node in list(nodes(select)):
            self._warn_of_unknown_classes(node)
            self._count_either_way(node)
        for node in nodes(select):
            self._bind(node)
        self._fix_order(select)

    def sql(self) -> str:
        """Call it once `TABLE` is there: it reads any JSON fields, to learn their types."""
        schema = self._view.schema
        are_json = {
            alias.lower()
            for alias, name in self.columns.items()
            if name in schema and traits_of(schema[name]).export == "json"
        }

        def place_of(node: Node) -> int | None:
            parts = [part.lower() for part in node.get("column_names", ())[:2]]
            at = next((at for at, one in enumerate(parts) if one in bound), None)
            return at if at is not None and parts[at] in are_json else None

        if are_json:
            bound = set(map(str.lower, self.columns))
            JsonFields(self._connection, TABLE, place_of).give_types(self._select)
        return self._parser.sql(self._select)

    def _column_at(self, node: Node) -> tuple[int, str] | None:
        """The first part of a reference that is a column, and its name. A table may come first."""
        for place, part in enumerate(node.get("column_names", ())[:2]):
            if found := self._by_spelling.get(part.lower()):
                if len(found) > 1 and part not in found:
                    raise Mistake(f"{part!r} could be any of {found}; spell it as one of them")
                return place, part if part in found else found[0]
        return None

    def _bind(self, node: Node) -> None:
        if node.get("class") == "POSITIONAL_REFERENCE":
            raise Mistake("columns go by name, not by position")
        parts, found = node.get("column_names", ()), self._column_at(node)
        is_whole_row = not found and [part.lower() for part in parts] == [TABLE]
        for name in self._view.names if node.get("class") == "STAR" or is_whole_row else ():
            self._bind({"column_names": [name]})
        # In `text.lower()`, the column is parsed as the function's schema.
        for name in filter(
            None, [*node.get("using_columns", ()), node.get("catalog"), node.get("schema")]
        ):
            self._bind({"column_names": [name]})
        if found:
            place, name = found
            if (alias := self._alias(name)) != name:
                parts[place] = alias
            if not place and len(parts) > 1 and name.lower() == TABLE:  # Or it is the table.
                self._bind({"column_names": parts[1:]})

    def _alias(self, name: str) -> str:
        """SQL ignores case, so columns that differ only in that get other names."""
        twins = self._by_spelling[name.lower()]
        alias = name if len(twins) == 1 else f"{name}_{_UNIQUE}_{twins.index(name)}"
        self.columns[alias] = name
        return alias

    def _whole_column(self, node: Node) -> str | None:
        found = self._column_at(node)
        is_whole = found and found[0] == len(node["column_names"]) - 1
        return found[1] if found and is_whole and found[1] in self._view.names else None

    def _count_either_way(self, node: Node) -> None:
        """Users need not know which columns are lists: `len(masks)` and `boxes.count` work too."""
        parts, arguments = node.get("column_names", ()), operands(node)
        if node.get("function_name") in ("len", "length") and len(arguments) == 1:
            name = self._whole_column(arguments[0])
            if name and pa.types.is_struct(arrow_column(self._view.table, name).type):
                field = [*arguments[0]["column_names"], "count"]
                overwrite(node, arguments[0] | {"column_names": field})
        elif parts and parts[-1].lower() == "count":
            name = self._whole_column(column := node | {"column_names": parts[:-1]})
            if name and pa.types.is_list(arrow_column(self._view.table, name).type):
                overwrite(node, self._parser.around(column, "SELECT len(x)")["select_list"][0])

    def _warn_of_unknown_classes(self, node: Node) -> None:
        """A misspelt class is valid SQL, and matches nothing."""
        if not _TESTS.fullmatch(str(node.get("function_name") or node.get("type"))):
            return
        lists = [one for one in operands(node) if one.get("function_name") == "list_value"]
        texts = [*operands(node), *(item for one in lists for item in operands(one))]
        for name in filter(None, map(self._whole_column, operands(node))):
            kind = self._view.table.schema[name]
            is_substring = "function_name" in node and not traits_of(kind).classes
            known = set(class_names(kind).values())
            for text in filter(None, map(text_constant, texts)):
                if known and text not in known and not is_substring:
                    self._warn(f"column {name!r} has no class {text!r}")

    def _fix_order(self, select: Node) -> None:
        """Ties go by row, so that a query gives the same view on every machine."""
        self.needs_sorting = True
        if not (modifiers := select["modifiers"]):
            return
        (by_row,) = self._parser.select(f"SELECT 1 ORDER BY {_NUMBER}")["modifiers"]
        orders: Any = next(
            (one["orders"] for one in modifiers if one["type"] == by_row["type"]), []
        )
        self.needs_sorting = not orders
        # A plain scan is in order already, and can then stop at its limit.
        may_reorder = any(
            node.get("class") in ("SUBQUERY", "WINDOW") or node.get("type") == "COMPARE_IN"
            for node in nodes(select)
        )
        if orders and not any(one["expression"]["class"] == "STAR" for one in orders):
            orders += by_row["orders"]
        elif not orders and may_reorder:
            modifiers.insert(0, by_row)


def _as_select(text: str) -> str:
    if not is_arrow_name(text):
        raise Mistake("it holds a NUL or a lone surrogate")
    start = _START.match(text)
    assert start
    word = start[1].lower()
    if word == "select" or not text.strip():
        raise Mistake("give only what follows WHERE, as in: label = 'dog' ORDER BY score LIMIT 10")
    has_clause = word in ("where", "limit", "offset", "qualify") or (word == "order" and start[2])
    return f"SELECT {_NUMBER} FROM {TABLE} {'' if has_clause else 'WHERE '}{text}"
