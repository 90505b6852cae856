"""Makes one SELECT of a query's text, and finds the columns that it names. DuckDB parses it."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from chunkwell.curation.arrow import is_arrow_name
from chunkwell.curation.arrow_columns import arrow_column
from chunkwell.read.views import ROW_NUMBER, View
from chunkwell.schema import class_names, traits_of

TABLE = "ds"
_log = logging.getLogger("chunkwell")
_NUMBER = "_chunkwell_row"
"""The row's number, which a column named like `ROW_NUMBER` cannot hide."""
_Node = dict[str, Any]


class Mistake(Exception):
    """Says what is wrong with a query."""


class Statement:
    sql: str
    columns: dict[str, str]
    """For each column of `TABLE`, the view's column. Any other name is the row's number."""
    needs_sorting: bool
    """Whether the rows may come in any order, and are wanted in the view's."""

    def __init__(self, connection: Any, text: str, view: View) -> None:
        self._connection, self._view = connection, view
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for name in filter(is_arrow_name, dict.fromkeys([*view.names, ROW_NUMBER])):
            self._by_spelling[name.lower()].append(name)
        self.columns = {_NUMBER: _NUMBER}
        tree = self._parsed(_as_select(text))
        select = tree["statements"][0]["node"]
        if len(tree["statements"]) > 1 or select["type"] != "SELECT_NODE":
            raise Mistake("it must be one condition, with no second statement or UNION")
        if select["group_expressions"] or select["aggregate_handling"] != "STANDARD_HANDLING":
            raise Mistake("a query gives rows, not groups; run GROUP BY on ds.arrow_dataset()")
        for node in list(_nodes(select)):
            self._warn_of_unknown_classes(node)
            self._count_either_way(node)
        for node in _nodes(select):
            self._bind(node)
        self._fix_order(select)
        self.sql = self._call("json_deserialize_sql", json.dumps(tree))

    def _call(self, function: str, argument: str) -> str:
        result: str = self._connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0]
        return result

    def _parsed(self, sql: str) -> _Node:
        if "\0" in sql or not is_arrow_name(sql):
            raise Mistake("it holds a NUL or a lone surrogate")
        tree: _Node = json.loads(self._call("json_serialize_sql", sql))
        if tree["error"] and tree["error_type"] == "parser":
            raise Mistake(f"{tree['error_message']}")
        if tree["error"]:  # Only a SELECT can be serialised.
            raise Mistake("it must be one condition, with no second statement")
        return tree

    def _clause(self, sql: str) -> _Node:
        """Nodes differ between DuckDB's versions, so new ones are parsed too."""
        select: _Node = self._parsed(f"SELECT {sql}")["statements"][0]["node"]
        return select

    def _column_at(self, node: _Node) -> tuple[int, str] | None:
        """The first part of a reference that is a column, and its name. A table may come first."""
        for place, part in enumerate(node.get("column_names", ())[:2]):
            if found := self._by_spelling.get(part.lower()):
                if len(found) > 1 and part not in found:
                    raise Mistake(f"{part!r} could be any of {found}; spell it as one of them")
                return place, part if part in found else found[0]
        return None

    def _bind(self, node: _Node) -> None:
        if node.get("class") == "POSITIONAL_REFERENCE":
            raise Mistake("columns go by name, not by position")
        if node.get("class") == "STAR":
            for name in (name for names in self._by_spelling.values() for name in names):
                self._alias(name)
        for name in node.get("using_columns", ()):
            self._bind({"column_names": [name]})
        parts = node.get("column_names", ())
        if found := self._column_at(node):
            place, name = found
            if (alias := self._alias(name)) != name:
                parts[place] = alias
            # Here the first part could also be a table's name.
            if not place and len(parts) > 1 and name.lower() == TABLE:
                self._bind({"column_names": parts[1:]})

    def _alias(self, name: str) -> str:
        """SQL ignores case, so columns that differ only in that get other names."""
        twins = self._by_spelling[name.lower()]
        alias = name if len(twins) == 1 else f"{name} ({twins.index(name) + 1})"
        self.columns[alias] = name
        return alias

    def _whole_column(self, node: _Node) -> str | None:
        found = self._column_at(node)
        is_whole = found and found[0] == len(node["column_names"]) - 1
        return found[1] if found and is_whole and found[1] in self._view.names else None

    def _count_either_way(self, node: _Node) -> None:
        """Users need not know which columns are lists: `len(masks)` and `boxes.count` work too."""
        parts, arguments = node.get("column_names", ()), _arguments(node)
        if node.get("function_name") in ("len", "length") and len(arguments) == 1:
            name = self._whole_column(arguments[0])
            if name and pa.types.is_struct(arrow_column(self._view.table, name).type):
                reference = arguments[0] | {"alias": node["alias"]}
                node.clear()
                node.update(reference, column_names=[*reference["column_names"], "count"])
        elif parts and parts[-1].lower() == "count":
            name = self._whole_column({"column_names": parts[:-1]})
            if name and pa.types.is_list(arrow_column(self._view.table, name).type):
                (call,) = self._clause("len(x)")["select_list"]
                _arguments(call)[0]["column_names"], call["alias"] = parts[:-1], node["alias"]
                node.clear()
                node.update(call)

    def _warn_of_unknown_classes(self, node: _Node) -> None:
        """A misspelt class is valid SQL, and matches nothing."""
        operands = [node["left"], node["right"]] if node.get("class") == "COMPARISON" else []
        is_test = node.get("type") in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN")
        if is_test or "contains" in node.get("function_name", "").split("_")[1:]:
            operands = operands or _arguments(node)
            for name in filter(None, map(self._whole_column, operands)):
                known = set(class_names(self._view.table.schema[name]).values())
                for text in filter(None, map(_text_constant, operands) if known else ()):
                    if text not in known:
                        _log.warning("column %r has no class %r", name, text)

    def _fix_order(self, select: _Node) -> None:
        """Ties go by row, so that a query gives the same view on every machine."""
        (by_row,) = self._clause(f"1 ORDER BY {_NUMBER}")["modifiers"]
        modifiers = select["modifiers"]
        ordered = [one for one in modifiers if one["type"] == by_row["type"]]
        self.needs_sorting = not ordered
        # A plain scan is in order already, and can then stop at its limit.
        reorders = any(node.get("class") in ("SUBQUERY", "WINDOW") for node in _nodes(select))
        if ordered and not any(
            one["expression"]["class"] == "STAR" for one in ordered[0]["orders"]
        ):
            ordered[0]["orders"] += by_row["orders"]
        elif modifiers and not ordered and (reorders or "COMPARE_IN" in json.dumps(select)):
            modifiers.insert(0, by_row)

    @staticmethod
    def described(view: View, limit: int) -> Iterator[str]:
        """Each column as a query spells it, with its type."""
        for name in view.names[:limit]:
            quoted = '"' + name.replace('"', '""') + '"'
            item = str(arrow_column(view.table, name).type).replace("item: ", "")
            traits = traits_of(view.table.schema[name])
            item = "string" if traits.class_names is not None else item
            yield f"{quoted}: {'JSON' if traits.export == 'json' else item}"
        if ROW_NUMBER not in view.names:
            yield f"{ROW_NUMBER}: int64"


def _as_select(text: str) -> str:
    start = re.match(r"\s*(\w*)(\s+by\b)?", text, re.IGNORECASE)
    assert start
    word = start[1].lower()
    if word == "select" or not text.strip():
        raise Mistake("give only what follows WHERE, as in: label = 'dog' ORDER BY score LIMIT 10")
    has_clause = word in ("where", "limit", "offset", "qualify") or (word == "order" and start[2])
    return f"SELECT {_NUMBER} FROM {TABLE} {'' if has_clause else 'WHERE '}{text}"


def _nodes(tree: Any) -> Iterator[_Node]:
    waiting = [tree]
    while waiting:
        if isinstance(found := waiting.pop(), dict):
            yield found
            waiting += found.values()
        elif isinstance(found, list):
            waiting += found


def _arguments(node: _Node) -> list[_Node]:
    """DuckDB 2 keeps those of a function apart from other children."""
    children = node.get("children") or [one["expression"] for one in node.get("arguments", ())]
    return children if "class" in node else []


def _text_constant(node: _Node) -> str | None:
    """As DuckDB 2 has it, or else as DuckDB 1 does."""
    if (literal := node.get("literal")) is not None:
        return literal["text"] if literal["kind"] == "STRING" else None
    value = node.get("value", {}).get("value")
    return value if isinstance(value, str) else None
