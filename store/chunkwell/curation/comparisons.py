"""Rewrites comparisons: NaN, written floats, classes, and JSON beside values of other types."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from chunkwell.curation.json_survey import Json
from chunkwell.curation.meanings import (
    Class,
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
)

if TYPE_CHECKING:
    from chunkwell.curation.expressions import Rewriter

_COMPARISONS = {"LESSTHAN": "lt", "LESSTHANOREQUALTO": "le", "EQUAL": "eq", "NOTEQUAL": "ne"}
_COMPARISONS |= {"GREATERTHAN": "gt", "GREATERTHANOREQUALTO": "ge", "BETWEEN": "between"}
_NAN_PLACES = {
    "lt": [1],
    "le": [1],
    "gt": [0],
    "ge": [0],
    "eq": [0, 1],
    "ne": [0, 1],
    "between": [2],
}
"""SQL's answer differs from NumPy's only if all of these operands are NaN."""
_EQUALITIES = {"EQUAL", "NOTEQUAL", "DISTINCT_FROM", "NOT_DISTINCT_FROM"}


def rewrite_comparison(rewriter: "Rewriter", node: Node, scope: Scope) -> None:
    kind = node["type"].removeprefix("COMPARE_")
    parts = expressions_in([node.get(key) for key in ("input", "lower", "upper")])
    parts = parts or operands(node)
    meanings = [rewriter.value(part, scope) for part in parts]
    if kind in (*_EQUALITIES, "IN", "NOT_IN"):
        check_classes(meanings, parts)
    plain, is_derived = list(map(moved, parts)), any(map(is_from_json, meanings))
    written = list(map(rewriter.value_of, parts))
    for at, part in enumerate(parts):
        other = 0 if at else 1
        if isinstance(written[at], Decimal):
            rewriter.make_double(part)
            if not getattr(meanings[other], "type", None):
                rewriter.wrap(part, "as_precise_as", plain[other])
    may_be_nan = list(map(rewriter.may_be_nan, parts, meanings))
    needs_sorts = is_derived and not _are_of_one_sort(rewriter, parts, meanings)
    sorts = sorts_of(rewriter, parts) if needs_sorts else None
    if (macro := _COMPARISONS.get(kind)) and all(may_be_nan[at] for at in _NAN_PLACES[macro]):
        become(node, rewriter.macro(macro, *parts))
    is_small = any(isinstance(one, int | Decimal) and -(2**53) < one < 2**53 for one in written)
    if is_derived and len(parts) == 2 and not (is_small or str in map(type, written)):
        rewriter.wrap(node, "unless_rounded", *plain)
    if sorts:
        rewriter.wrap(node, "of_one_sort", sorts)


def rewrite_alternatives(rewriter: "Rewriter", parts: list[Node], scope: Scope) -> Meaning:
    meanings = [rewriter.value(part, scope) for part in parts]
    check_sorts(rewriter, parts, meanings)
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
    pair = [node["child"], *select.get("select_list", ())[:1]]
    meanings = [rewriter.value(pair[0], scope), result]
    if node["comparison_type"].removeprefix("COMPARE_") in _EQUALITIES:
        check_classes(meanings, pair)
    else:
        for part in (part for part in pair if part["class"] != "STAR"):
            rewriter.wrap(part, "without_nan")
    if rewriter.derived(pair[:1], meanings):
        one = rewriter.parser.expression("(SELECT 1)") | {"subquery": node["subquery"]}
        rewriter.wrap(pair[0], "of_one_sort", sorts_of(rewriter, [pair[0], one]))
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
    for found in map(innermost, meanings):
        if isinstance(found, Class):
            known = set(found.names)
            for text in map(constant, (item for part in parts for item in _written_items(part))):
                if isinstance(text, str) and text not in known:
                    advice = nearest(text, found.names)
                    raise InvalidQuery(f"column {found.column!r} has no class {text!r}{advice}")


def _written_items(node: Node) -> list[Node]:
    if node.get("function_name") in ("list_value", "unnest") or node["type"] == "ARRAY_CONSTRUCTOR":
        return [item for operand in operands(node) for item in _written_items(operand)]
    return [node]
