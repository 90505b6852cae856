"""Gives each JSON field in a query the type that its values have.

DuckDB alone sorts such a field as text, and rounds it to the type of a number that it is compared
with, so that `info.score > 0` misses 0.4.
"""

import copy
import logging
from collections.abc import Callable
from typing import Any

import duckdb

from chunkwell.curation.syntax import Mistake, Node, Parser, nodes, operands, overwrite

_log = logging.getLogger("chunkwell")
_STEPS = ("ARRAY_EXTRACT", "STRUCT_EXTRACT", "LAMBDA", "json_extract", "json_extract_path")
_INTEGERS = {"BIGINT", "UBIGINT"}


class JsonFields:
    """`column_place` gives the place in a reference of the JSON column that it names, if any."""

    def __init__(
        self, connection: Any, table: str, column_place: Callable[[Node], int | None]
    ) -> None:
        self._connection, self._table, self._column_place = connection, table, column_place
        self._parser, self._found = Parser(connection), dict[str, set[str]]()

    def give_types(self, select: Node) -> None:
        parents = {id(one): node for node in nodes(select) for one in operands(node)}
        for field in [node for node in nodes(select) if self._column_of(node)]:
            parent = parents.get(id(field), {})
            name = parent.get("function_name", "")
            if self._column_of(parent) or name.startswith(("json", "->", "from_json")):
                continue
            is_lenient = parent.get("class") == "CAST" or parent.get("type", "").endswith("_NULL")
            if (structure := self._structure(field, is_lenient)) is not None:
                sql = f"SELECT json_transform(x, '{structure}')"
                overwrite(field, self._parser.around(field, sql)["select_list"][0])

    def _column_of(self, node: Node) -> Node | None:
        """The reference to the JSON column of which this is a field, or the whole."""
        while (node.get("function_name") or node.get("type")) in _STEPS and operands(node):
            node = operands(node)[0]
        return node if self._column_place(node) is not None else None

    def _structure(self, field: Node, may_be_mixed: bool) -> str | None:
        """As `json_transform` takes it. None leaves the field as JSON."""
        field = copy.deepcopy(field)
        column = self._column_of(field)
        assert column
        del column["column_names"][: self._column_place(column)]  # A table's name.
        shown = self._parser.sql(self._parser.around(field, "SELECT x")).removeprefix("SELECT ")
        try:
            types = self._types(field, "x")
        except duckdb.BinderException:  # Its path depends on more than its row.
            return None
        if types == {"ARRAY"}:
            items = self._types(field, "unnest(json_transform(x, '[\"JSON\"]'))")
            return f'["{_scalar_type(items) or "JSON"}"]'
        if not types:
            _log.warning("no row has a value for %s", shown)
        elif scalar := _scalar_type(types):
            return f'"{scalar}"'
        elif len(types) > 1 and not may_be_mixed:
            raise Mistake(
                f"{shown} holds values of several types, {sorted(types)}; say which you mean, as "
                f"in TRY_CAST({shown} AS DOUBLE) or ({shown}->>'$')"
            )
        return None

    def _types(self, field: Node, values: str) -> set[str]:
        outline = f"SELECT DISTINCT json_type(v) FROM (SELECT {values} AS v FROM {self._table})"
        if (sql := self._parser.sql(self._parser.around(field, outline))) not in self._found:
            found = self._connection.execute(sql).fetchall()
            self._found[sql] = {name for (name,) in found} - {None, "NULL"}
        return self._found[sql]


def _scalar_type(types: set[str]) -> str | None:
    if types in ({"VARCHAR"}, {"BOOLEAN"}):
        return min(types)
    if types and types <= {*_INTEGERS, "DOUBLE"}:
        return "HUGEINT" if types <= _INTEGERS else "DOUBLE"
    return None
