"""Helpers for DuckDB's syntax trees, which are JSON. Their form differs between its versions."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, ClassVar

import duckdb

Node = dict[str, Any]


class InvalidQuery(Exception):
    """A mistake in a query. `query_rows` turns it into a `QueryError`."""


def nearest(name: str, known: Sequence[str]) -> str:
    """Returns the end of a message that offers the known name which is most like `name`."""
    by_lowercase = {one.lower(): one for one in known}
    close = get_close_matches(name.lower()[:200], by_lowercase, 1, cutoff=0)
    return f"; the nearest is {by_lowercase[close[0]]!r}" if close else ""


class Parser:
    _templates: ClassVar[dict[str, str]] = {}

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
        _restore_negations(select, sql)
        return select

    def expression(self, sql: str) -> Node:
        """Returns a new tree of an expression. `sql` is one of a few constants, so it is kept."""
        if sql not in self._templates:
            self._templates[sql] = json.dumps(self.select(f"SELECT {sql}")["select_list"][0])
        node: Node = json.loads(self._templates[sql])
        return node

    def call(self, function: str, *arguments: Node) -> Node:
        node: Node = self.expression("f(x)") | {"function_name": function}
        if "children" in node:
            return node | {"children": list(arguments)}
        node["qualified_name"]["path"] = [function]
        unnamed = node["arguments"][0]
        return node | {"arguments": [unnamed | {"expression": one} for one in arguments]}

    def text(self, value: str) -> Node:
        node = self.expression("''")
        (node.get("literal") or node["value"])["text" if "literal" in node else "value"] = value
        return node

    def sql(self, select: Node) -> str:
        tree = {"error": False, "statements": [{"node": select, "named_param_map": []}]}
        return self._call("json_deserialize_sql", json.dumps(tree))


_OPPOSITES = {"EQUAL": "NOTEQUAL", "LESSTHAN": "GREATERTHANOREQUALTO"}
_OPPOSITES |= {"GREATERTHAN": "LESSTHANOREQUALTO"}
_OPPOSITES |= {opposite: name for name, opposite in _OPPOSITES.items()}


def _restore_negations(select: Node, sql: str) -> None:
    """Undoes DuckDB 1's parsing of `NOT a > b` as `a <= b`, which differs for NaN.

    Such a comparison is placed at its first NOT, and so before its operands.
    """
    text, places = sql.encode(), None
    for node in [node for node in nodes(select) if node.get("class") == "COMPARISON"]:
        start, name = node["query_location"], node["type"].removeprefix("COMPARE_")
        if name in _OPPOSITES and text[start : start + 3].lower() == b"not":
            places = places or [place for place, _ in duckdb.tokenize(sql)]
            end = min(one.get("query_location", len(text)) for one in nodes(node["left"]))
            between = places[bisect_left(places, start) : bisect_left(places, end)]
            if sum(text[place : place + 3].lower() == b"not" for place in between) % 2:
                negated = node | {"type": f"COMPARE_{_OPPOSITES[name]}", "alias": ""}
                become(node, {"class": "OPERATOR", "type": "OPERATOR_NOT", "children": [negated]})


def expressions_in(tree: Any) -> list[Node]:
    """Returns the outermost expressions in a tree."""
    if isinstance(tree, dict) and "class" in tree:
        return [tree]
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    return [node for part in parts for node in expressions_in(part)]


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
    become(node, json.loads(json.dumps(other)))


def become(node: Node, other: Node) -> None:
    """Replaces `node` in place with `other`, which may hold a `moved(node)`. Its alias stays."""
    other = other | {"alias": node["alias"]}
    node.clear()
    node.update(other)


def replaced(tree: Any, replacements: dict[int, Any]) -> Any:
    """Returns a copy of a tree, with other nodes in place of those whose ids are listed."""
    if not isinstance(tree, dict | list):
        return tree
    if id(tree) not in replacements:  # A part that is shared is copied once.
        replacements[id(tree)] = (
            [replaced(part, replacements) for part in tree]
            if isinstance(tree, list)
            else {key: replaced(part, replacements) for key, part in tree.items()}
        )
    return replacements[id(tree)]


def moved(node: Node) -> Node:
    """Returns a node's content, for use as an operand."""
    return node | {"alias": ""}


def operands(node: Node) -> list[Node]:
    """Returns the operands of a function, an operator, a comparison or a cast."""
    if "class" not in node:
        return []
    named = [node[key] for key in ("left", "right", "lhs", "child") if node.get(key)]
    return named or node.get("children") or [one["expression"] for one in node.get("arguments", ())]


def qualifiers(function: Node) -> list[str]:
    """Returns the names before a function's own, as `a.b` in `a.b.lower()`."""
    found = [name for name in (function.get("catalog"), function.get("schema")) if name]
    found = function["qualified_name"]["path"][:-1] if "qualified_name" in function else found
    return [] if found == ["main"] else found


def make_first_operand(function: Node, subject: Node) -> None:
    """Turns `a.b.lower()` into `lower(a.b)`, where `subject` is `a.b`."""
    function.update(catalog="", schema="")
    if "children" in function:
        function["children"].insert(0, subject)
    else:
        del function["qualified_name"]["path"][:-1]
        function["arguments"].insert(0, {"name": "", "expression": subject})


def cast_type(cast: Node) -> str:
    """Returns the name of the type that a cast gives."""
    if "type_expr" in cast:
        return str(cast["type_expr"].get("type_name", "")).upper()
    kind = cast["cast_type"]
    return str((kind["type_info"] or {}).get("name") or kind["id"]).upper()


def constant(node: Node) -> str | int | Decimal | None:
    """Returns the value of a written string or number, or None for any other node.

    The first form is DuckDB 2's, and the second is DuckDB 1's.
    """
    if node.get("class") != "CONSTANT":
        return None
    if (literal := node.get("literal")) is not None:
        convert = {"STRING": str, "INTEGER": int, "NUMERIC": Decimal}.get(literal["kind"])
        try:
            return convert(literal["text"]) if convert else None
        except (ArithmeticError, ValueError):
            raise InvalidQuery(f"the number {literal['text']:.40} is out of range") from None
    kind, value = node["value"]["type"], node["value"].get("value")
    if isinstance(value, dict):
        value = (value["upper"] << 64) + value["lower"] if "upper" in value else None
    if kind["id"] == "DECIMAL":
        return Decimal(f"{value}e-{kind['type_info']['scale']}")
    return Decimal(repr(value)) if kind["id"] == "DOUBLE" else value


def is_double(number: Node) -> bool:
    """Whether a written number has an exponent, which makes it a DOUBLE and not a DECIMAL."""
    if "literal" in number:
        return "e" in number["literal"]["text"].lower()
    return bool(number["value"]["type"]["id"] == "DOUBLE")
