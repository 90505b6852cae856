"""Rewrites calls of functions and operators, so that on JSON they do what Python does."""

import re
from typing import TYPE_CHECKING

from chunkwell.curation.comparisons import (
    check_classes,
    check_sorts,
    match_precision,
    rewrite_alternatives,
    sorts_of,
    written_floats,
)
from chunkwell.curation.json_survey import Json, steps_of
from chunkwell.curation.meanings import (
    SPELLING,
    Candidate,
    Class,
    FromJson,
    Items,
    Meaning,
    Scope,
    as_plain_text,
    is_from_json,
)
from chunkwell.curation.syntax import (
    InvalidQuery,
    Node,
    become,
    constant,
    expressions_in,
    make_first_operand,
    operands,
    qualifiers,
)

if TYPE_CHECKING:
    from chunkwell.curation.expressions import Rewriter

# Names of functions. DuckDB's synonyms that begin with "array_" are looked up as "list_".
_EXTRACT = {"json_extract", "json_extract_path"}
_EXTRACT_TEXT = {"->>", "json_extract_string", "json_extract_path_text"}
_GIVE_JSON = {"json", "json_array", "json_object", "json_value", "json_quote", "json_structure"}
_GIVE_JSON |= {"json_group_array", "json_group_object", "json_merge_patch", "json_pretty"}
_GIVE_JSON |= {"to_json", "row_to_json", "list_to_json"}
_MAP, _FILTER = {"list_apply", "list_transform", "apply"}, {"list_filter", "filter"}
_REDUCE = {"list_reduce", "reduce"}
_LENGTH = {"len", "length", "list_length"}
_SEARCH = {"contains", "list_contains", "list_has", "list_position", "list_indexof"}
_PICK = {"list_first", "list_last", "list_any_value"}
_COMPARE_LISTS = {"list_has_any", "list_has_all", "list_intersect", "&&", "@>", "<@"}
_COMBINE = {"least", "greatest", "nullif", "ifnull", "list_value", "list_concat", "list_cat"}
_OF_EMPTY_LIST = {"list_sum": "0", "list_product": "1"}
_OF_EMPTY_LIST |= {"list_bool_and": "true", "list_bool_or": "false"}
_AS_IN_PYTHON = {"%": "modulo", "mod": "modulo", "//": "floor_divide", "/": "divide"}
_AS_IN_PYTHON |= {"<<": "shift_left", ">>": "shift_right"}
_AS_IN_PYTHON |= {"upper": "upper", "ucase": "upper", "lower": "lower", "lcase": "lower"}
_NOT_AS_IN_PYTHON = {"^": "** or xor()", "log": "ln(), log2() or log10()", "-x ** y": "pow()"}
_READ_AT_PATH = {"json_array_length", "json_keys", "json_value"}
_READ_TEXT = {"~~", "!~~", "~~*", "!~~*", "regexp_matches", "hash", "md5"}
_KEEP_CLASS = {"any_value", "first", "first_value", "lag", "last", "last_value", "lead", "max"}
_KEEP_CLASS |= {"min", "mode", "nullif"}
_SKIP_NAN = {"min", "max", "sum", "avg", "mean", "product", "median", "mad", "mode", "quantile"}
_SKIP_NAN |= {"quantile_cont", "quantile_disc", "approx_quantile", "stddev", "stddev_pop"}
_SKIP_NAN |= {"stddev_samp", "variance", "var_pop", "var_samp"}
_BY_EXTREME = {"arg_min", "arg_max", "argmin", "argmax", "min_by", "max_by"}


def rewrite_call(rewriter: "Rewriter", node: Node, scope: Scope) -> Meaning:
    if (owner := qualifiers(node)) and scope.resolve(owner):  # As in `name.lower()`.
        subject = rewriter.parser.expression("x") | {"column_names": owner}
        make_first_operand(node, subject)
    name, arguments = re.sub("^array_", "list_", node["function_name"].lower()), operands(node)
    _function_clauses(rewriter, node, scope)
    if name in _EXTRACT | _EXTRACT_TEXT and len(arguments) == 2:
        return _extract(rewriter, node, scope, gives_text=name in _EXTRACT_TEXT)
    if name.startswith(("json", "from_json")) or name in _GIVE_JSON:
        for argument in arguments:
            if isinstance(meaning := rewriter.visit(argument, scope), Json):
                path = constant(arguments[-1]) if name in _READ_AT_PATH else None
                steps = steps_of(path) if isinstance(path, str) else None
                rewriter.survey.check_exists(meaning.at(*steps or ()))
        return Json(None) if name in _GIVE_JSON else None
    if name in _MAP | _FILTER | _REDUCE and arguments[1:] and "lhs" in arguments[1]:
        return _loop(rewriter, name, arguments, scope)
    if name == "struct_pack" and _argument_names(node) == ["filter", "result"]:
        rewriter.condition(arguments[0], scope)
        return Candidate(rewriter.visit(arguments[1], scope))
    if name == "**" and arguments[0].get("function_name") == "-" and not operands(arguments[0])[1:]:
        name = "-x ** y"
    if name == "if" and len(arguments) == 3:
        rewriter.condition(arguments[0], scope)
        return rewrite_alternatives(rewriter, arguments[1:], scope)
    meanings = [as_plain_text(rewriter.visit(argument, scope)) for argument in arguments]
    if not arguments:
        return None
    if isinstance(first := meanings[0], Candidate):
        return first.result if constant(arguments[-1]) == "result" else None
    if name in ("unnest", "unlist", "list_extract", "list_element", *_PICK):
        for argument, meaning in zip(arguments[1:], meanings[1:], strict=True):
            rewriter.typed(argument, meaning)
        if name.startswith("un") and arguments[1:]:  # It may unnest to any depth.
            return rewriter.derived([], [rewriter.typed(arguments[0], first)])
        return rewriter.as_list(arguments[0], first)
    if name == "count" and isinstance(first, Json):
        rewriter.survey.check_exists(first)
        rewriter.wrap(arguments[0], "json_or_null")
        return None
    if isinstance(first, Json) and name in _READ_TEXT:
        rewriter.survey.check_exists(first)
        rewriter.wrap(arguments[0], "json_text")
        meanings[0] = FromJson("VARCHAR")
    if name in _LENGTH | _SEARCH:
        meanings[0] = rewriter.as_collection(arguments[0], first)
        if name in _LENGTH and len(arguments) == 1:
            return FromJson("BIGINT") if is_from_json(meanings[0]) else None
    meanings = [rewriter.typed(*pair) for pair in zip(arguments, meanings, strict=True)]
    return _typed_function(rewriter, node, name, meanings)


def _function_clauses(rewriter: "Rewriter", node: Node, scope: Scope) -> None:
    """Rewrites what an aggregate or a window has beside its arguments."""
    for key, clause in node.items():
        if key in ("filter", "filter_expr") and clause:
            rewriter.condition(clause, scope)
        elif key not in ("children", "arguments"):
            rewrite = rewriter.sort_key if "order" in key else rewriter.value
            for part in expressions_in(clause):
                rewrite(part, scope)


def _typed_function(
    rewriter: "Rewriter", node: Node, name: str, meanings: list[Meaning]
) -> Meaning:
    """Finishes a call whose arguments are SQL values."""
    arguments = operands(node)
    floats = None
    if name in _SEARCH | _COMPARE_LISTS | {"nullif"} and arguments[1:]:
        if name != "contains" or not isinstance(meanings[0], Class):  # That finds part of a name.
            check_classes(meanings, arguments)
        floats = written_floats(rewriter, arguments, meanings)
    at = min(int(name in _BY_EXTREME), len(arguments) - 1)
    if name in _SKIP_NAN | _BY_EXTREME and rewriter.may_be_nan(arguments[at], meanings[at]):
        rewriter.wrap(arguments[at], "without_nan")
    # Some functions insist on a written DECIMAL, as `approx_quantile` does.
    calculates = node.get("is_operator") or name in _COMBINE | _AS_IN_PYTHON.keys()
    result = rewriter.derived(arguments if calculates else [], meanings)
    if result:
        _follow_python(rewriter, node, name, meanings)
    match_precision(rewriter, node, floats)
    return meanings[0] if name in _KEEP_CLASS and isinstance(meanings[0], Class) else result


def _follow_python(rewriter: "Rewriter", node: Node, name: str, meanings: list[Meaning]) -> None:
    arguments = operands(node)
    if name in _NOT_AS_IN_PYTHON:
        raise InvalidQuery(
            f"{name} means one thing in SQL and another in Python; on JSON, use "
            f"{_NOT_AS_IN_PYTHON[name]}"
        )
    if name in _SEARCH and len(arguments) == 2:
        sorts = sorts_of(rewriter, arguments[1:], of_items=arguments[0])
        if name == "contains" and rewriter.value_of(arguments[1]) == "":
            become(node, rewriter.macro("has_empty_text", arguments[0]))
        elif name == "contains":
            become(node, rewriter.macro("has", *arguments))
        rewriter.wrap(node, "of_one_sort", sorts)
    elif name in _COMBINE | _COMPARE_LISTS:
        check_sorts(rewriter, arguments, meanings)
    elif name in _AS_IN_PYTHON:
        become(node, rewriter.macro(_AS_IN_PYTHON[name], *arguments))
    elif name == "round":
        become(node, rewriter.macro(name, *[*arguments, rewriter.parser.expression("0")][:2]))
    elif name in _OF_EMPTY_LIST:
        default = rewriter.parser.expression(_OF_EMPTY_LIST[name])
        rewriter.wrap(node, "or_if_empty", arguments[0], default)


def _extract(rewriter: "Rewriter", node: Node, scope: Scope, gives_text: bool) -> Meaning:
    whole, path = operands(node)
    meaning, given = rewriter.visit(whole, scope), constant(path)
    rewriter.value(path, scope)
    is_several = path.get("function_name") == "list_value"
    is_several |= isinstance(given, str) and steps_of(given) is None
    if is_several or not isinstance(meaning, Json):
        return None if gives_text else Json(None)
    if isinstance(given, str):
        steps = steps_of(given) or ()
        place = meaning.at(*steps)
        found: Meaning = Items(place) if None in steps else place
    else:
        found = place = rewriter.member(node, meaning, given)
        if gives_text:
            rewriter.wrap(node, "json_text")
    if not gives_text:
        return found
    rewriter.survey.check_exists(place)
    return FromJson() if isinstance(found, Items) else SPELLING


def _loop(rewriter: "Rewriter", name: str, arguments: list[Node], scope: Scope) -> Meaning:
    whole, function, *rest = arguments
    meaning = rewriter.visit(whole, scope)
    item = rewriter.as_list(whole, rewriter.typed(whole, meaning) if name in _REDUCE else meaning)
    given = operands(function["lhs"]) or [function["lhs"]]
    first, *others = (parameter.get("column_names", [""])[-1].lower() for parameter in given)
    parameters = dict.fromkeys(others, item if name in _REDUCE else None)
    inner = scope.with_parameters(parameters | {first: item})
    for argument in rest:
        rewriter.value(argument, scope)
    if name in _FILTER:
        rewriter.condition(function["expr"], inner)
        return Items(item)
    if name in _REDUCE:
        return rewriter.derived([], [item, rewriter.value(function["expr"], inner)])
    result = rewriter.visit(function["expr"], inner)
    if is_from_json(item) and result in (None, Candidate(None)):
        result = Candidate(FromJson()) if result else FromJson()
    return Items(result)


def _argument_names(function: Node) -> list[str]:
    arguments = function.get("arguments") or function.get("children", ())
    return [argument.get("name") or argument.get("alias") for argument in arguments]
