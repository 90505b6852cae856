"""Follows the meanings of names through a SELECT: its tables, subqueries and aliases."""

import re
from typing import TYPE_CHECKING

from chunkwell.curation.json_survey import Json
from chunkwell.curation.meanings import Columns, FromJson, Meaning, Scope, is_from_json
from chunkwell.curation.syntax import InvalidQuery, Node, constant, expressions_in, nodes, overwrite

if TYPE_CHECKING:
    from chunkwell.curation.expressions import Rewriter

_MAY_DIFFER = re.compile(r"random|.*uuid.*|unnest")
_WALKED_APART = {"cte_map", "from_table", "select_list", "modifiers"}
_CONDITIONS = "where_clause", "having", "qualify"


def rewrite_select(rewriter: "Rewriter", select: Node, outer: Scope, as_table: bool) -> Columns:
    """Rewrites a query in place, and returns its columns.

    Those of a query that is used `as_table` may stay JSON. All others get SQL types.
    """
    scope = outer.nested()
    for entry in select.get("cte_map", {}).get("map", ()):
        query = entry["value"].get("query_node") or entry["value"]["query"]["node"]
        columns = rewrite_select(rewriter, query, scope, as_table=True)
        scope.sources[entry["key"].lower()] = _renamed(columns, entry["value"]["aliases"])
    if select["type"] != "SELECT_NODE":
        return _rewrite_union(rewriter, select, scope)
    given = _rewrite_from(rewriter, select["from_table"], scope)
    orders = [order for one in select["modifiers"] for order in one.get("orders", ())]
    keys = [key for order in orders if _resolve(key := order["expression"], select["select_list"])]
    compares_rows = (
        select["group_expressions"]
        or select["aggregate_handling"] != "STANDARD_HANDLING"
        or any(one["type"] == "DISTINCT_MODIFIER" for one in select["modifiers"])
        or len(keys) < len(orders)
    )
    columns = []
    for node in select["select_list"]:
        if node["class"] == "STAR":
            columns += _star(node, given, scope)
            continue
        node["alias"] = name = node["alias"] or node.get("column_names", [""])[-1]
        meaning = rewriter.visit(node, scope)
        if compares_rows or not as_table or _is_scalar(rewriter, meaning):
            meaning = rewriter.typed(node, meaning)
        columns.append((name.lower(), meaning))
        scope.values.maps[0].setdefault(name.lower(), meaning)
    for key in _CONDITIONS:
        if select[key]:
            rewriter.condition(select[key], scope)
    for key in keys:
        rewriter.sort_key(key, scope)
    rest = [value for key, value in select.items() if key not in (*_WALKED_APART, *_CONDITIONS)]
    for node in expressions_in([rest, [one for one in select["modifiers"] if "orders" not in one]]):
        rewriter.value(node, scope)
    return columns


def _is_scalar(rewriter: "Rewriter", meaning: Meaning) -> bool:
    if not (isinstance(meaning, Json) and meaning.column):
        return False
    return rewriter.survey.sorts(meaning) in ({"numbers"}, {"text"}, {"booleans"})


def _resolve(key: Node, results: list[Node]) -> bool:
    """Replaces a sort key that is a result's alias or number with that result's expression.

    Inside a function, it would no longer refer to the result. Returns False if it must still do so.
    """
    name, number = ".".join(key.get("column_names", ())).lower(), constant(key)
    found = [node for node in results if name and node["alias"].lower() == name]
    if isinstance(number, int):
        found = results[number - 1 : number]
        if not found or any(node["class"] == "STAR" for node in results[:number]):
            return False
    if any(_MAY_DIFFER.fullmatch(one.get("function_name", "")) for one in nodes(found)):
        return False
    if found:
        overwrite(key, found[0])
    return bool(key["class"] != "STAR" or key["expr"])


def _rewrite_union(rewriter: "Rewriter", select: Node, scope: Scope) -> Columns:
    """Rewrites the parts of a UNION or the like, or of a recursive query."""
    if not select.get("children") and "left" not in select:
        raise InvalidQuery("it may only read")
    columns: Columns = []
    for part in select.get("children") or [select["left"], select["right"]]:
        found = rewrite_select(rewriter, part, scope, as_table=False)
        columns = [
            (name, FromJson() if is_from_json(ours) or is_from_json(theirs) else None)
            for (name, ours), (_, theirs) in zip(columns or found, found, strict=False)
        ]
        if name := select.get("cte_name"):
            scope.sources[name.lower()] = _renamed(columns, select["aliases"])
    return columns


def _rewrite_from(rewriter: "Rewriter", table: Node, scope: Scope) -> Columns:
    """Adds the tables of a FROM to `scope`, and returns all their columns."""
    if table["type"] == "JOIN":
        sides = [_rewrite_from(rewriter, table[side], scope) for side in ("left", "right")]
        joined_on = {name.lower() for name in table["using_columns"]}
        if table["ref_type"] == "NATURAL":
            joined_on = dict(sides[0]).keys() & dict(sides[1]).keys()
        if any(isinstance(one, Json) for side in sides for n, one in side if n in joined_on):
            raise InvalidQuery("tables cannot be joined by the name of a JSON value; use ON")
        if table["condition"]:
            rewriter.join_condition(table["condition"], scope)
        return sides[0] + [column for column in sides[1] if column[0] not in joined_on]
    columns: Columns = []
    if table["type"] == "BASE_TABLE":
        columns = scope.sources.get(table["table_name"].lower(), [])
    elif table["type"] == "SUBQUERY":
        columns = rewrite_select(rewriter, table["subquery"]["node"], scope, as_table=True)
    elif table["type"] == "TABLE_FUNCTION":
        columns = _rewrite_function(rewriter, table, scope)
    elif table["type"] == "EXPRESSION_LIST":
        rows = [[rewriter.value(node, scope) for node in row] for row in table["values"]]
        are_derived = [any(map(is_from_json, column)) for column in zip(*rows, strict=False)]
        columns = [(f"col{n}", FromJson() if one else None) for n, one in enumerate(are_derived)]
    elif any(isinstance(one, Json) for _, one in scope.sources["ds"]) and len([*nodes(table)]) > 1:
        raise InvalidQuery(f"a query that names a JSON column takes no {table['type']}")
    columns = _renamed(columns, table.get("column_name_alias", ()))
    scope.add_table(table["alias"] or table.get("table_name", ""), columns)
    return columns


def _rewrite_function(rewriter: "Rewriter", table: Node, scope: Scope) -> Columns:
    meaning = rewriter.visit(function := table["function"], scope)
    if function["function_name"] in ("json_each", "json_tree"):
        return [("key", None), ("value", Json(None)), ("type", None), ("atom", Json(None))]
    if function["function_name"] != "unnest":
        return []
    if is_from_json(meaning) and table["alias"] and not table["column_name_alias"]:
        table["column_name_alias"] = [table["alias"]]  # Or that name would be a struct of the item.
    return [("unnest", meaning)]


def _star(star: Node, given: Columns, scope: Scope) -> Columns:
    columns = (
        scope.tables.get(star["relation_name"].lower(), []) if star["relation_name"] else given
    )
    left_out = [str(name).lower() for name in star["exclude_list"]]
    columns = [column for column in columns if column[0] not in left_out]
    changes = (star.get(key) for key in ("replace_list", "rename_list", "columns"))
    if any(changes) or star.get("qualified_exclude_list"):
        if any(isinstance(meaning, Json) for _, meaning in columns):
            raise InvalidQuery("beside JSON, * takes only EXCLUDE; list the columns by name")
        return [(name, None) for name, _ in columns]
    return columns


def _renamed(columns: Columns, names: list[str]) -> Columns:
    meanings = [meaning for _, meaning in columns] + [None] * len(names)
    return [*zip(map(str.lower, names), meanings, strict=False), *columns[len(names) :]]
