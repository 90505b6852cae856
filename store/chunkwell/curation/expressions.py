"""Rewrites a query's expressions, so that they mean what they would in Python and NumPy.

DuckDB sorts JSON as text, and rounds it to the type of any number that it is compared with. So a
JSON value stays JSON only while it is indexed, looped over or passed to a JSON function. Any other
use first gives it the SQL type that its values have, and is refused if they have none.
"""

import json
import re
from collections.abc import Sequence
from decimal import Decimal

from chunkwell.curation.calls import rewrite_call
from chunkwell.curation.comparisons import (
    rewrite_alternatives,
    rewrite_comparison,
    rewrite_subquery,
)
from chunkwell.curation.json_survey import Json, JsonSurvey, path_to
from chunkwell.curation.macros import expand
from chunkwell.curation.meanings import (
    SPELLING,
    Class,
    FromJson,
    Items,
    Meaning,
    Scope,
    as_plain_text,
    innermost,
    is_from_json,
)
from chunkwell.curation.syntax import (
    InvalidQuery,
    Node,
    Parser,
    become,
    cast_type,
    constant,
    expressions_in,
    is_double,
    moved,
    operands,
)

_EXACT_DIGITS = 15
# DuckDB 2 leaves a type's synonyms in its tree as they were written.
_INTEGER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER|EGRAL|\d*)|LONG|SHORT|SIGNED")
_READS_JSON = re.compile(r"DOUBLE|FLOAT\d?|REAL|BOOL(EAN)?|LOGICAL|LIST|ARRAY|STRUCT|MAP")


class Rewriter:
    """Each method changes the nodes that it is given in place."""

    def __init__(self, parser: Parser, survey: JsonSurvey) -> None:
        self.parser, self.survey = parser, survey
        self._written: dict[int, tuple[Node, object]] = {}
        """Each written string and number, by the id of its node, which may be rewritten."""

    def macro(self, name: str, *arguments: Node) -> Node:
        return expand(self.parser, name, *arguments)

    def wrap(self, node: Node, macro: str, *others: Node) -> None:
        become(node, self.macro(macro, node, *others))

    def _transform(self, node: Node, structure: object) -> None:
        text = self.parser.text(json.dumps(structure))
        become(node, self.parser.call("json_transform", moved(node), text))

    # The uses of an expression.

    def value(self, node: Node, scope: Scope) -> Meaning:
        """Rewrites an expression to give an SQL value, and never JSON."""
        return self.typed(node, self.visit(node, scope))

    def typed(self, node: Node, meaning: Meaning) -> Meaning:
        """Gives JSON, or lists of it, an SQL type. `node` has been visited."""
        if not isinstance(place := innermost(meaning), Json):
            return meaning
        structure = self.survey.structure(place)
        if isinstance(meaning, Items):
            become(node, self.parser.call("to_json", moved(node)))
        while isinstance(meaning, Items):
            structure, meaning = [structure], meaning.item
        self._transform(node, structure)
        return FromJson(structure if isinstance(structure, str) else None)

    def join_condition(self, node: Node, scope: Scope) -> None:
        if node["type"] == "CONJUNCTION_AND":
            for part in operands(node):
                self.join_condition(part, scope)
        elif node["type"].startswith("COMPARE_"):
            rewrite_comparison(self, node, scope, joins=True)
        else:
            self.condition(node, scope)

    def condition(self, node: Node, scope: Scope) -> None:
        """Rewrites an expression to give its truth."""
        if isinstance(meaning := self.visit(node, scope), Json):
            self.survey.check_exists(meaning)
            self.wrap(node, "json_truth")
        elif is_from_json(meaning) and meaning != SPELLING:
            self.wrap(node, "truth")

    def sort_key(self, node: Node, scope: Scope) -> None:
        if node["class"] != "CONSTANT" and (node["class"] != "STAR" or node["expr"]):
            meaning = self.value(node, scope)
            if self.may_be_nan(node, meaning):
                self.wrap(node, "without_nan")

    def as_list(self, node: Node, meaning: Meaning) -> Meaning:
        """Makes a JSON array an SQL list of JSON. Returns the meaning of any list's items."""
        if isinstance(meaning, Json):
            if (sort := self.survey.sort(meaning)) not in ("lists", None):
                raise InvalidQuery(f"{meaning} holds {sort}, where a list is needed")
            self._transform(node, ["JSON"])
            return meaning.at(None)
        if isinstance(meaning, Items):
            return meaning.item
        return meaning if is_from_json(meaning) else None

    def as_collection(self, node: Node, meaning: Meaning) -> Meaning:
        """Makes JSON what Python would count or search: a list, an object's keys, or text."""
        if isinstance(meaning, Json) and (sort := self.survey.sort(meaning)) == "objects":
            self.wrap(node, "json_keys")
            return FromJson()
        if isinstance(meaning, Json) and sort == "lists":
            return Items(self.as_list(node, meaning))
        return self.typed(node, meaning) if isinstance(meaning, Json) else meaning

    # The kinds of expression.

    def visit(self, node: Node, scope: Scope) -> Meaning:
        """Rewrites an expression, which may still give JSON."""
        match node["class"], node["type"]:
            case "CONSTANT", _:
                self._constant(node)
            case "COLUMN_REF", _:
                return self._reference(node, scope)
            case "FUNCTION" | "WINDOW", _:
                return rewrite_call(self, node, scope)
            case "LAMBDA", _:  # Outside a function of lists, this is the operator `->`.
                become(node, self.parser.call("json_extract", node["lhs"], node["expr"]))
                return rewrite_call(self, node, scope)
            case _, "ARRAY_EXTRACT" | "STRUCT_EXTRACT":
                return self._index(node, scope)
            case _, "ARRAY_SLICE":
                return self._slice(node, scope)
            case "CAST", _:
                return self._cast(node, scope)
            case "SUBQUERY", _:
                return rewrite_subquery(self, node, scope)
            case "CASE", _:
                for check in node["case_checks"]:
                    self.condition(check["when_expr"], scope)
                results = [
                    *(check["then_expr"] for check in node["case_checks"]),
                    node["else_expr"],
                ]
                return rewrite_alternatives(self, results, scope)
            case _, "OPERATOR_COALESCE" | "ARRAY_CONSTRUCTOR":
                return rewrite_alternatives(self, operands(node), scope)
            case ("CONJUNCTION", _) | (_, "OPERATOR_NOT"):
                for operand in operands(node):
                    self.condition(operand, scope)
            case _, "OPERATOR_IS_NULL" | "OPERATOR_IS_NOT_NULL":
                if isinstance(meaning := self.visit(operand := operands(node)[0], scope), Json):
                    self.survey.check_exists(meaning)
                    self.wrap(operand, "json_or_null")
            case _, kind if kind.startswith("COMPARE_"):
                rewrite_comparison(self, node, scope)
            case "STAR", _:
                if node["columns"] and any(isinstance(one, Json) for one in scope.values.values()):
                    self.wrap(node, "not_json")
            case _, "OPERATOR_UNPACK":
                pass
            case _:
                return self._other(node, scope)
        return None

    def _other(self, node: Node, scope: Scope) -> Meaning:
        parts = expressions_in([value for key, value in node.items() if key != "class"])
        return self.derived(parts, [self.value(part, scope) for part in parts])

    def derived(self, parts: Sequence[Node], meanings: Sequence[Meaning]) -> Meaning:
        """Returns `FromJson` if any part is, and then makes written decimals floats."""
        if not any(map(is_from_json, meanings)):
            return None
        for part in parts:
            self.make_double(part)
        return FromJson()

    def _constant(self, node: Node) -> None:
        self._written[id(node)] = node, (number := constant(node))
        if isinstance(number, Decimal):
            # DuckDB rounds a long DECIMAL wrongly, and its version 1 writes a DOUBLE as one.
            digits, exponent = number.as_tuple()[1:]
            if is_double(node) or max(len(digits), -int(exponent)) > _EXACT_DIGITS:
                self.make_double(node)

    def make_double(self, node: Node) -> None:
        if isinstance(number := constant(node), Decimal):
            become(node, self.macro("double", self.parser.text(repr(float(number)))))

    def _reference(self, node: Node, scope: Scope) -> Meaning:
        length, meaning = scope.resolve(parts := node["column_names"]) or (0, None)
        if not isinstance(meaning, Json):
            return meaning if length == len(parts) else None
        node["column_names"] = parts[:length]
        for key in parts[length:]:
            meaning = self._field(node, meaning, key) if isinstance(meaning, Json) else None
        return meaning

    def _field(self, node: Node, place: Json, key: str) -> Meaning:
        if key == "count" and place.column and self.survey.sorts(place) == {"lists"}:
            self.as_list(node, place)
            become(node, self.parser.call("len", moved(node)))
            return FromJson()
        whole, path = moved(node), path_to(key)
        if whole.get("function_name") == "json_extract":
            outer, above = operands(whole)
            if str(constant(above)).startswith("/"):  # One pointer parses the document once.
                whole, path = outer, f"{constant(above)}{path}"
        become(node, self.parser.call("json_extract", whole, self.parser.text(path)))
        return place.at(key)

    def _index(self, node: Node, scope: Scope) -> Meaning:
        whole, index = operands(node)
        meaning, step = as_plain_text(self.visit(whole, scope)), constant(index)
        self.value(index, scope)
        if not isinstance(meaning, Json):
            if is_from_json(meaning) and not isinstance(step, str):
                raise InvalidQuery(
                    "JSON counts from 0 and SQL from 1, so [] is unclear on a value that is worked "
                    "out from JSON; use list_extract() or substr(), which count from 1"
                )
            return meaning.item if isinstance(meaning, Items) else self.derived([], [meaning])
        if not isinstance(step, str):
            return self.member(node, meaning, step)
        become(node, whole)
        return self._field(node, meaning, step)

    def member(self, node: Node, meaning: Json, step: object) -> Json:
        """Rewrites `whole[index]` for an index that is a number, `step`, or is worked out."""
        whole, index = operands(node)
        become(node, whole)
        sorts = self.survey.sorts(meaning) if meaning.column else set()
        if "text" in sorts or {"lists", "objects"} <= sorts:
            raise InvalidQuery(
                f"{meaning} holds {' and '.join(sorted(sorts))}, so cannot be indexed by place; "
                "a slice such as [0:1] takes a letter of text"
            )
        is_key = "objects" in sorts and not isinstance(step, int)
        self.wrap(node, "json_field" if is_key else "json_item", index)
        return meaning.at(step if isinstance(step, int) else None)

    def _slice(self, node: Node, scope: Scope) -> Meaning:
        whole, *bounds = operands(node)
        meaning = as_plain_text(self.visit(whole, scope))
        are_left_out = [_is_empty_list(bound) for bound in bounds]
        for bound in bounds:
            self.value(bound, scope)
        if not is_from_json(meaning):
            return meaning if isinstance(meaning, Items) else None
        if not isinstance(meaning, Json) or len(bounds) > 2:
            raise InvalidQuery("a slice of JSON takes no step, and applies only to a field itself")
        if self.survey.sort(meaning) == "text":
            result = self.typed(whole, meaning)
        else:
            result = Items(self.as_list(whole, meaning))
        defaults = map(self.parser.expression, ["0", "2147483647"])
        picked = [d if out else b for b, d, out in zip(bounds, defaults, are_left_out, strict=True)]
        become(node, self.macro("slice", whole, *picked))
        return result

    def _cast(self, node: Node, scope: Scope) -> Meaning:
        meaning, target = self.visit(value := node["child"], scope), cast_type(node)
        is_integer = bool(_INTEGER_TYPE.fullmatch(target))
        if target == "JSON":
            return meaning if isinstance(meaning, Json) else Json(None)
        if isinstance(meaning, Json):
            self.survey.check_exists(meaning)
            macro = "json_or_null" if _READS_JSON.fullmatch(target) else "json_text"
            self.wrap(value, "json_whole_number" if is_integer else macro)
        elif is_from_json(meaning := self.typed(value, meaning)) and is_integer:
            self.wrap(value, "truncated")
        if target in ("LIST", "ARRAY"):
            return None  # It has been made SQL's own list, which counts from 1.
        if target in ("VARCHAR", "TEXT", "STRING"):
            if isinstance(meaning, Class):
                return meaning
            return SPELLING if is_from_json(meaning) else None
        return self.derived([], [meaning])

    def value_of(self, node: Node) -> object:
        return self._written.get(id(node), (node, None))[1]

    def may_be_nan(self, node: Node, meaning: Meaning) -> bool:
        is_other_type = getattr(meaning, "type", None) not in (None, "DOUBLE")
        is_number = isinstance(self.value_of(node), int | Decimal)
        is_several = node["type"] == "OPERATOR_UNPACK"
        return not (is_other_type or is_number or is_several or isinstance(meaning, Class))


def _is_empty_list(node: Node) -> bool:
    """Whether this is how DuckDB writes the bound of a slice that was left out."""
    if node["class"] == "CONSTANT":
        return bool(node.get("value", {}).get("type", {}).get("id") == "LIST")
    return node.get("function_name") == "list_value" and not operands(node)
