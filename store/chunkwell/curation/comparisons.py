"""Rewrites comparisons: NaN, written floats, classes, and JSON beside values of other types."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chunkwell.curation.json_survey import Json
from chunkwell.curation.meanings import (
    SPELLING,
    Class,
    FromJson,
    Meaning,
    Scope,
    innermost,
    is_from_json,
)
from chunkwell.curation.selects import rewrite_select
from chunkwell.curation.syntax import (
    InvalidQuery,
    Node,
    become,
    constant,
    expressions_in,
    moved,
    nearest,
    operands,
    replaced,
)

if TYPE_CHECKING:
    from chunkwell.curation.expressions import Rewriter

_COMPARISONS = {"LESSTHAN": "lt", "LESSTHANOREQUALTO": "le", "EQUAL": "eq", "NOTEQUAL": "ne"}
_COMPARISONS |= {"GREATERTHAN": "gt", "GREATERTHANOREQUALTO": "ge", "BETWEEN": "between"}
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NAN_PLACES = {"lt": [1], "le": [1], "gt": [0], "ge": [0], "between": [2]}
_NAN_PLACES |= {"eq": [0, 1], "ne": [0, 1]}
"""SQL's answer differs from NumPy's only if all of these operands are NaN."""
_EQUALITIES = {"EQUAL", "NOTEQUAL", "DISTINCT_FROM", "NOT_DISTINCT_FROM"}


def rewrite_comparison(rewriter: "Rewriter", node: Node, scope: Scope, joins: bool = False) -> None:
    """One that `joins` two tables stays a plain comparison, or the join would be quadratic."""
    kind = node["type"].removeprefix("COMPARE_")
    parts = expressions_in([node.get(key) for key in ("input", "lower", "upper")])
    parts = parts or operands(node)
    meanings = [rewriter.value(part, scope) for part in parts]
    if kind in (*_EQUALITIES, "IN", "NOT_IN"):
        check_classes(meanings, parts)
    written, is_derived = list(map(rewriter.value_of, parts)), any(map(is_from_json, meanings))
    if meanings[0] == SPELLING and all(isinstance(one, int | Decimal) for one in written[1:]):
        rewriter.wrap(parts[0], "double")
        meanings[0] = FromJson("DOUBLE")
    floats, plain = written_floats(rewriter, parts, meanings), list(map(moved, parts))
    needs_sorts = is_derived and not _are_of_one_sort(rewriter, parts, meanings)
    sorts = sorts_of(rewriter, parts) if needs_sorts else None
    may_be_nan, macro = list(map(rewriter.may_be_nan, parts, meanings)), _COMPARISONS.get(kind)
    differs = macro is not None and all(may_be_nan[at] for at in _NAN_PLACES[macro])
    if joins and macro != "ne":
        for part in parts if differs else ():
            rewriter.wrap(part, "without_nan")
        if sorts:
            rewriter.wrap(parts[0], "of_one_sort", sorts)
    else:
        if macro and differs:
            become(node, rewriter.macro(macro, *parts))
        is_small = any(isinstance(one, int | Decimal) and -(2**53) < one < 2**53 for one in written)
        if is_derived and len(parts) == 2 and not (is_small or str in map(type, written)):
            rewriter.wrap(node, "equal_exactly" if macro == "eq" else "unless_rounded", *plain)
        if sorts:
            rewriter.wrap(node, "of_one_sort", sorts)
    match_precision(rewriter, node, floats)


class WrittenFloats(NamedTuple):
    other: Node
    """What they are compared with."""
    texts: list[Node]


def written_floats(
    rewriter: "Rewriter", parts: Sequence[Node], meanings: Sequence[Meaning]
) -> WrittenFloats | None:
    """Makes the decimals written among `parts` exact. Returns them if float32 may matter."""
    texts, others = [], []
    for part, meaning in zip(parts, meanings, strict=True):
        items = _written_items(part)
        if all(rewriter.value_of(item) is None for item in items):
            others += [] if getattr(meaning, "type", None) else [moved(part)]
        for item in items:
            if isinstance(rewriter.value_of(item), Decimal):
                rewriter.make_double(item)
                texts += [item["child"]] if item["class"] == "CAST" else []
    return WrittenFloats(others[0], texts) if texts and others else None


def match_precision(rewriter: "Rewriter", node: Node, floats: WrittenFloats | None) -> None:
    """Has `node` round its written floats to float32 beside a float32, as NumPy does."""
    rounded = {}
    for text in floats.texts if floats else ():
        number = float(str(constant(text)))
        if abs(number) <= _FLOAT32_MAX and (single := float(np.float32(number))) != number:
            rounded[id(text)] = rewriter.parser.text(repr(single))
    if floats and rounded:
        rewriter.wrap(node, "by_precision", replaced(node, rounded), floats.other)


def rewrite_alternatives(rewriter: "Rewriter", parts: list[Node], scope: Scope) -> Meaning:
    meanings = [rewriter.value(part, scope) for part in parts]
    check_sorts(rewriter, parts, meanings)
    classes = {one for one, part in zip(meanings, parts, strict=True) if constant(part) is None}
    if len(classes) == 1 and isinstance(found := classes.pop(), Class):
        written = [text for text in map(constant, parts) if isinstance(text, str)]
        return Class(found.column, (*found.names, *written))
    return rewriter.derived(parts, meanings)


def rewrite_subquery(rewriter: "Rewriter", node: Node, scope: Scope) -> Meaning:
    select, is_exists = node["subquery"]["node"], "EXISTS" in node["subquery_type"]
    columns = rewrite_select(rewriter, select, scope, as_table=is_exists)
    if is_exists or not columns:
        return None
    if isinstance(innermost(result := columns[0][1]), Json):
        raise InvalidQuery("a subquery that gives a value must name its JSON column, and not *")
    if not node["child"]:
        return result
    subquery, child, given = node["subquery"], node["child"], rewriter.value(node["child"], scope)
    if len(columns) > 1:
        return None
    values = expressions_in(select.get("from_table", {}).get("values", []))
    parts = [child, *(values or select.get("select_list", ())[:1])]
    meanings = [given, *[result] * (len(parts) - 1)]
    floats = written_floats(rewriter, parts, meanings) if rewriter.value_of(child) is None else None
    if node["comparison_type"].removeprefix("COMPARE_") in _EQUALITIES:
        check_classes(meanings, parts)
        if rewriter.may_be_nan(child, given) and not values:  # DuckDB 2 would match NaN with NaN.
            rewriter.wrap(node, "unless_nan", child)
    else:
        for part in (part for part in parts if part["class"] != "STAR"):
            rewriter.wrap(part, "without_nan")
    if rewriter.derived([], meanings):
        one = rewriter.parser.expression("(SELECT 1)") | {"subquery": subquery}
        rewriter.wrap(node, "of_one_sort", sorts_of(rewriter, [child, one]))
    match_precision(rewriter, node, floats)
    return None


def _are_of_one_sort(
    rewriter: "Rewriter", parts: Sequence[Node], meanings: Sequence[Meaning]
) -> bool:
    """Whether the parts are known to be all text or all numbers, before the query runs."""
    are_text = set()
    for part, meaning in zip(parts, meanings, strict=True):
        if (known := getattr(meaning, "type", None)) is None and rewriter.value_of(part) is None:
            return False
        are_text.add(known == "VARCHAR" or isinstance(rewriter.value_of(part), str))
    return len(are_text) == 1


def sorts_of(rewriter: "Rewriter", parts: Sequence[Node], of_items: Node | None = None) -> Node:
    # One written value of each type stands for all, since IN may list many thousands.
    written = zip(map(rewriter.value_of, parts), parts, strict=True)
    distinct = {id(part) if value is None else type(value): part for value, part in written}
    sorts = [rewriter.macro("sort_of", part) for part in distinct.values()]
    sorts += [] if of_items is None else [rewriter.macro("sort_of_items", of_items)]
    return rewriter.parser.call("list_value", *sorts)


def check_sorts(rewriter: "Rewriter", parts: list[Node], meanings: Sequence[Meaning]) -> None:
    """Makes the query fail if JSON's text meets a number, or the reverse."""
    derived = [part for part, one in zip(parts, meanings, strict=True) if is_from_json(one)]
    if derived and len(parts) > 1 and not _are_of_one_sort(rewriter, parts, meanings):
        rewriter.wrap(derived[0], "of_one_sort", sorts_of(rewriter, parts))


def check_classes(meanings: Sequence[Meaning], parts: Sequence[Node]) -> None:
    """Raises if a class is compared with a written name that its column does not have."""
    items = [_written_items(part) for part in parts]
    texts = [text for some in items for text in map(constant, some) if isinstance(text, str)]
    others = [
        innermost(meaning)
        for meaning, some in zip(meanings, items, strict=True)
        if not any(item["class"] == "CONSTANT" for item in some)
    ]
    if others and all(one == others[0] for one in others) and isinstance(found := others[0], Class):
        known = set(found.names)
        for text in (text for text in texts if text not in known):
            advice = nearest(text, found.names)
            raise InvalidQuery(f"column {found.column!r} has no class {text!r}{advice}")


def _written_items(node: Node) -> list[Node]:
    if node.get("function_name") in ("list_value", "unnest") or node["type"] == "ARRAY_CONSTRUCTOR":
        return [item for operand in operands(node) for item in _written_items(operand)]
    return [node]
