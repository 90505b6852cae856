"""Casts each JSON field in a query to the type that its values have.

Without this, DuckDB sorts such a field as text, and rounds it to the type of any number that it is
compared with, so that `info.score > 0` misses 0.4.
"""

import copy
import logging
from collections.abc import Callable
from typing import Any

import duckdb

from chunkwell.curation.syntax import InvalidQuery, Node, Parser, nodes, operands, overwrite

_log = logging.getLogger("chunkwell")
# DuckDB parses the `->` operator as a LAMBDA.
_FIELD_ACCESSES = ("ARRAY_EXTRACT", "STRUCT_EXTRACT", "LAMBDA", "json_extract", "json_extract_path")
_INTEGERS = {"BIGINT", "UBIGINT"}


class JsonFields:
    """Rewrites the JSON fields of a query, scanning `table` to learn their types.

    `column_place` returns the index of the part of a reference that names a JSON column, or None.
    """

    def __init__(
        self, connection: Any, table: str, column_place: Callable[[Node], int | None]
    ) -> None:
        self._connection, self._table, self._column_place = connection, table, column_place
        self._parser, self._types_by_sql = Parser(connection), dict[str, set[str]]()

    def give_types(self, select: Node) -> None:
        """Wraps each field in `json_transform`, unless the query passes it to a JSON function."""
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
        """If `node` is a JSON column or a field of one, returns the reference to that column."""
        while (node.get("function_name") or node.get("type")) in _FIELD_ACCESSES and operands(node):
            node = operands(node)[0]
        return node if self._column_place(node) is not None else None

    def _structure(self, field: Node, may_be_mixed: bool) -> str | None:
        """Returns the field's type as `json_transform` takes it, or None to leave it as JSON."""
        field = copy.deepcopy(field)
        column = self._column_of(field)
        assert column
        del column["column_names"][: self._column_place(column)]  # Drops any table name.
        shown = self._parser.sql(self._parser.around(field, "SELECT x")).removeprefix("SELECT ")
        try:
            types = self._types(field, "x")
        except duckdb.BinderException:  # The path refers to something outside the row.
            return None
        if types == {"ARRAY"}:
            items = self._types(field, "unnest(json_transform(x, '[\"JSON\"]'))")
            return f'["{_scalar_type(items) or "JSON"}"]'
        if not types:
            _log.warning("no row has a value for %s", shown)
            return '"NULL"'  # Fits every operator, where JSON would fail in arithmetic.
        if scalar := _scalar_type(types):
            return f'"{scalar}"'
        if len(types) > 1 and not may_be_mixed:
            raise InvalidQuery(
                f"{shown} holds values of several types, {sorted(types)}; say which you mean, as "
                f"in TRY_CAST({shown} AS DOUBLE) or ({shown}->>'$')"
            )
        return None

    def _types(self, field: Node, values: str) -> set[str]:
        """Returns the non-null JSON types of the expression `values`, where `x` is the field."""
        outline = f"SELECT DISTINCT json_type(v) FROM (SELECT {values} AS v FROM {self._table})"
        if (sql := self._parser.sql(self._parser.around(field, outline))) not in self._types_by_sql:
            found = self._connection.execute(sql).fetchall()
            self._types_by_sql[sql] = {name for (name,) in found} - {None, "NULL"}
        return self._types_by_sql[sql]


def _scalar_type(types: set[str]) -> str | None:
    if types in ({"VARCHAR"}, {"BOOLEAN"}):
        return min(types)
    if types and types <= {*_INTEGERS, "DOUBLE"}:
        return "HUGEINT" if types <= _INTEGERS else "DOUBLE"
    return None
