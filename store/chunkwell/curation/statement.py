"""Turns a query's text into one SELECT statement, and finds the columns that it names."""

import re
from collections import ChainMap, defaultdict
from typing import Any

import pyarrow as pa

from chunkwell.curation.expressions import Rewriter
from chunkwell.curation.json_survey import JsonSurvey
from chunkwell.curation.macros import check_size
from chunkwell.curation.meanings import Scope, meaning_of
from chunkwell.curation.selects import rewrite_select
from chunkwell.curation.syntax import (
    InvalidQuery,
    Node,
    Parser,
    moved,
    nodes,
    operands,
    overwrite,
)
from chunkwell.interchange.arrow_scan import is_arrow_name
from chunkwell.interchange.to_arrow import arrow_column
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER, View
from chunkwell.versions.manifest import new_id

TABLE = "ds"
_UNIQUE_SUFFIX = new_id()[:12]
_HIDDEN_ROW_NUMBER = f"row_{_UNIQUE_SUFFIX}"
"""An alias for the row number that no stored column can shadow."""
_FIRST_WORD = re.compile(r"(?:\s|--.*|/\*(?s:.*?)\*/)*(\w*)(\s+by\b)?", re.IGNORECASE)


class Statement:
    """A query that has been parsed, checked and rewritten to select row numbers from `TABLE`."""

    columns: dict[str, str]
    """Maps each column of `TABLE` to a column of the view, or to a name for the row number."""
    needs_sorting: bool
    """Whether the query has no ORDER BY, so the caller must sort the result by row number."""

    def __init__(self, connection: Any, text: str, view: View) -> None:
        self._parser, self._view = Parser(connection), view
        self._by_lowercase: dict[str, list[str]] = defaultdict(list)
        for name in filter(is_arrow_name, dict.fromkeys([*view.offered, ROW_NUMBER, ROW_INDEX])):
            self._by_lowercase[name.lower()].append(name)
        self.columns = {_HIDDEN_ROW_NUMBER: _HIDDEN_ROW_NUMBER}
        self._select = select = self._parser.select(_as_select(text))
        if select["group_expressions"] or select["aggregate_handling"] != "STANDARD_HANDLING":
            raise InvalidQuery("a query gives rows, not groups; run GROUP BY on ds.arrow_dataset()")
        if any(node.get("function_name") == "unnest" for node in nodes(select["modifiers"])):
            raise InvalidQuery("ORDER BY takes one value for each row, so not unnest()")
        for node in list(nodes(select)):
            self._rewrite_counts(node)
        for node in nodes(select):
            self._bind(node)
        self._make_order_deterministic(select)

    def sql(self, survey: JsonSurvey) -> str:
        """Returns the SQL to run."""
        schema = self._view.schema
        columns = [
            (alias.lower(), meaning_of(name, schema.get(name)))
            for alias, name in self.columns.items()
        ]
        scope = Scope(ChainMap(), ChainMap(), ChainMap({TABLE: columns}))
        size = sum("class" in node for node in nodes(self._select))
        rewrite_select(Rewriter(self._parser, survey), self._select, scope, as_table=False)
        check_size(self._select, size)
        return self._parser.sql(self._select)

    def _column_at(self, node: Node) -> tuple[int, str] | None:
        """If `node` refers to a column, returns that part's index and the column's name.

        The index is 1 if the reference starts with a table's name, as in `ds.label`.
        """
        for place, part in enumerate(node.get("column_names", ())[:2]):
            if found := self._by_lowercase.get(part.lower()):
                if len(found) > 1 and part not in found:
                    raise InvalidQuery(f"{part!r} could be any of {found}; spell it as one of them")
                return place, part if part in found else found[0]
        return None

    def _bind(self, node: Node) -> None:
        """Records in `columns` each column that `node` names, and rewrites it to use any alias."""
        if node.get("class") == "POSITIONAL_REFERENCE":
            raise InvalidQuery("columns go by name, not by position")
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
            if not place and len(parts) > 1 and name.lower() == TABLE:  # It may name the table.
                self._bind({"column_names": parts[1:]})

    def _alias(self, name: str) -> str:
        """Adds a column to `columns`, and returns its name in SQL.

        SQL ignores case, so columns whose names differ only in case get unique aliases.
        """
        namesakes = self._by_lowercase[name.lower()]
        alias = name if len(namesakes) == 1 else f"{name}_{_UNIQUE_SUFFIX}_{namesakes.index(name)}"
        self.columns[alias] = name
        return alias

    def _whole_column(self, node: Node) -> str | None:
        """Returns the column's name if `node` refers to a whole column, and not a field of it."""
        found = self._column_at(node)
        is_whole = found and found[0] == len(node["column_names"]) - 1
        return found[1] if found and is_whole and found[1] in self._view.names else None

    def _rewrite_counts(self, node: Node) -> None:
        """Rewrites `len(x)` on a struct as `x.count`, and `x.count` on a list as `len(x)`.

        Users then need not know which columns are lists.
        """
        parts, arguments = node.get("column_names", ()), operands(node)
        if node.get("function_name") in ("len", "length") and len(arguments) == 1:
            name = self._whole_column(arguments[0])
            if name and pa.types.is_struct(arrow_column(self._view.table, name).type):
                field = [*arguments[0]["column_names"], "count"]
                overwrite(node, arguments[0] | {"column_names": field})
        elif parts and parts[-1].lower() == "count":
            name = self._whole_column(column := node | {"column_names": parts[:-1]})
            if name and pa.types.is_list(arrow_column(self._view.table, name).type):
                overwrite(node, self._parser.call("len", moved(column)))

    def _make_order_deterministic(self, select: Node) -> None:
        """Breaks ties by row number, so that a query gives the same view on every machine."""
        self.needs_sorting = True
        if not (modifiers := select["modifiers"]):
            return
        (by_row,) = self._parser.select(f"SELECT 1 ORDER BY {_HIDDEN_ROW_NUMBER}")["modifiers"]
        orders: Any = next(
            (one["orders"] for one in modifiers if one["type"] == by_row["type"]), []
        )
        self.needs_sorting = not orders
        # A plain scan is already in row order, and without a sort it can stop at its LIMIT.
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
        raise InvalidQuery("it holds a NUL or a lone surrogate")
    start = _FIRST_WORD.match(text)
    assert start
    word = start[1].lower()
    if word == "select" or not text.strip():
        raise InvalidQuery(
            "give only what follows WHERE, as in: label = 'dog' ORDER BY score LIMIT 10"
        )
    has_clause = word in ("where", "limit", "offset", "qualify") or (word == "order" and start[2])
    return f"SELECT {_HIDDEN_ROW_NUMBER} FROM {TABLE} {'' if has_clause else 'WHERE '}{text}"
