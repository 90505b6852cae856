"""Helpers for DuckDB's syntax trees, which are JSON. Their form differs between its versions."""

import json
from collections.abc import Iterator
from typing import Any

Node = dict[str, Any]


class InvalidQuery(Exception):
    """A mistake in a query. `query_rows` turns it into a `QueryError`."""


class Parser:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def _call(self, function: str, argument: str) -> str:
        result: str = self._connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0]
        return result

    def select(self, sql: str) -> Node:
        """Parses one plain SELECT, and returns its tree."""
        tree = json.loads(self._call("json_serialize_sql", sql))
        if tree["error"] and tree["error_type"] == "parser":
            raise InvalidQuery(tree["error_message"])
        found = [one["node"] for one in tree.get("statements", ())]  # Only a SELECT is serialised.
        if [node["type"] for node in found] != ["SELECT_NODE"]:
            raise InvalidQuery("it must be one condition, with no second statement or UNION")
        select: Node = found[0]
        return select

    def around(self, inner: Node, sql: str) -> Node:
        """Parses the SELECT `sql`, and substitutes `inner` for each reference to column `x`."""
        select = self.select(sql)
        for node in [node for node in nodes(select) if node.get("column_names") == ["x"]]:
            overwrite(node, inner)
        return select

    def sql(self, select: Node) -> str:
        tree = {"error": False, "statements": [{"node": select, "named_param_map": []}]}
        return self._call("json_deserialize_sql", json.dumps(tree))


def nodes(tree: Any) -> Iterator[Node]:
    """Yields every node of a tree, each before its children."""
    waiting = [tree]
    while waiting:
        if isinstance(found := waiting.pop(), dict):
            yield found
            waiting += found.values()
        elif isinstance(found, list):
            waiting += found


def overwrite(node: Node, other: Node) -> None:
    """Replaces `node` in place with a copy of `other`, keeping the alias of `node`."""
    other = json.loads(json.dumps(other)) | {"alias": node["alias"]}
    node.clear()
    node.update(other)


def operands(node: Node) -> list[Node]:
    """Returns the operands of a function, an operator, a comparison or a cast."""
    if "class" not in node:
        return []
    named = [node[key] for key in ("left", "right", "lhs", "child") if node.get(key)]
    return named or node.get("children") or [one["expression"] for one in node.get("arguments", ())]


def text_constant(node: Node) -> str | None:
    """Returns the value of a string literal, or None for any other node.

    The first form is DuckDB 2's, and the second is DuckDB 1's.
    """
    if (literal := node.get("literal")) is not None:
        return literal["text"] if literal["kind"] == "STRING" else None
    value = node.get("value", {}).get("value")
    return value if isinstance(value, str) else None
