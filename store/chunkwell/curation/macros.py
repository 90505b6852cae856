"""Pieces of SQL that have the meanings of Python and NumPy. Rewritten queries are made of them.

DuckDB works `typeof` out before it runs a query, so a branch for another type costs nothing. They
are expanded here, since DuckDB's own macros are slow to define and to bind.
"""

import re
from collections.abc import Callable
from inspect import signature
from typing import Any

import pyarrow as pa

from chunkwell.curation.syntax import InvalidQuery, Node, Parser, become, moved, nodes, operands

_PREFIX = "chunkwell_"
_MAX_EXPRESSIONS, _MAX_GROWTH = 200_000, 8
_NUMBER_TYPES = r"^(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|BOOLEAN|DECIMAL\(.*\))"
_ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "="}

# In these, `@name` is another of the functions and `$name` is a parameter.
_MACROS = {
    # NaN is unequal to everything, and sorts last. In SQL it would be the greatest number.
    # These avoid NOT, under which DuckDB takes no *COLUMNS().
    "is_nan($x)": """CASE WHEN typeof($x) IN ('FLOAT', 'DOUBLE')
        THEN coalesce(isnan(TRY_CAST($x AS DOUBLE)), false) ELSE false END""",
    **{
        f"{name}($x, $y)": f"$x {sign} $y AND @is_nan({'$y' if '<' in sign else '$x'}) = false"
        for name, sign in _ORDERINGS.items()
    },
    "ne($x, $y)": "$x != $y OR @is_nan($x)",
    "between($x, $low, $high)": "$x BETWEEN $low AND $high AND @is_nan($high) = false",
    "unless_nan($test, $x)": "$test AND NOT @is_nan($x)",
    "without_nan($x)": "CASE WHEN @is_nan($x) THEN NULL ELSE $x END",
    # A written number is rounded to float32 if it is compared with one.
    "double($text)": "CAST($text AS DOUBLE)",
    "by_precision($in_double, $in_single, $other)": """CASE WHEN typeof($other) LIKE 'FLOAT%'
        THEN $in_single ELSE $in_double END""",
    # SQL would turn text into a number to compare the two, or round an integer to a float.
    "sort_named($type)": f"""nullif(regexp_extract(regexp_replace(regexp_replace($type,
        '{_NUMBER_TYPES}', 'number'), '^(VARCHAR|ENUM\\(.*\\))', 'text', 's'),
        '^(number|text).*'), '')""",
    "sort_of($x)": "@sort_named(typeof($x))",
    "sort_of_items($x)": r"@sort_named(regexp_replace(typeof($x), '\[\]$', ''))",
    "of_one_sort($x, $sorts)": """CASE WHEN list_unique($sorts) > 1
        THEN error('JSON is mixed with another type, as text with numbers; cast one of them')
        ELSE $x END""",
    "is_rounded($x, $y)": """CASE WHEN typeof($x) || typeof($y) SIMILAR TO 'DOUBLE.*INT|.*INTDOUBLE'
        AND abs(TRY_CAST($x AS DOUBLE)) > 2 ** 53
        AND TRY_CAST($x AS DOUBLE) = TRY_CAST($y AS DOUBLE)
        THEN error('an integer over 2**53 cannot be compared exactly with a float; cast one')
        ELSE false END""",
    "unless_rounded($test, $x, $y)": "CASE WHEN NOT @is_rounded($x, $y) THEN $test END",
    "equal_exactly($test, $x, $y)": "$test AND NOT @is_rounded($x, $y)",  # A join can use this.
    "truth($x)": """CASE WHEN typeof($x) = 'VARCHAR' THEN $x::VARCHAR != ''
        WHEN typeof($x) LIKE '%[]' THEN $x::VARCHAR != '[]' ELSE $x::BOOLEAN END""",
    "or_if_empty($result, $list, $default)": """CASE WHEN $list IS NOT NULL
        THEN coalesce($result, $default) END""",
    "has($x, $item)": "CASE WHEN $item IS NOT NULL THEN contains($x, $item) END",
    # DuckDB 1 finds a written '' in every list, as it would in any text.
    "has_empty_text($x)": "contains($x, left($x::VARCHAR, 0))",
    "divide($x, $y)": "$x / nullif($y, 0)",
    "modulo($x, $y)": """CASE WHEN sign($x % nullif($y, 0)) = -sign($y) THEN $x % nullif($y, 0) + $y
        ELSE $x % nullif($y, 0) END""",
    "floor_divide($x, $y)": "round(($x - @modulo($x, $y)) // nullif($y, 0))",
    "shift_left($x, $bits)": "($x | 0) * (1::HUGEINT << $bits)",
    "shift_right($x, $bits)": "@floor_divide($x | 0, 1::HUGEINT << $bits)",
    "round($x, $digits)": """CASE
        WHEN NOT isfinite($x + 0) OR $digits >= 0 AND typeof($x) LIKE '%INT%' THEN $x
        ELSE cast_to_type(@python_round($x, $digits::BIGINT), $x + 0) END""",
    "truncated($x)": """CASE WHEN typeof($x) = 'DOUBLE'
        THEN cast_to_type(trunc(TRY_CAST($x AS DOUBLE)), $x) ELSE $x END""",
    "upper($x)": "CASE WHEN strlen($x) = length($x) THEN upper($x) ELSE @python_upper($x) END",
    "lower($x)": "CASE WHEN strlen($x) = length($x) THEN lower($x) ELSE @python_lower($x) END",
    "place($x, $index)": "CASE WHEN $index < 0 THEN greatest(len($x) + $index, 0) ELSE $index END",
    "slice($x, $start, $stop)": """array_slice($x, @place($x, $start)::BIGINT + 1,
        @place($x, $stop)::BIGINT)""",
    "not_json($x)": """CASE WHEN typeof($x) = 'JSON'
        THEN error('COLUMNS() takes no JSON column; name it instead') ELSE $x END""",
    # These take JSON text.
    "json_field($x, $key)": "json_extract($x, '/' || replace(replace($key, '~', '~0'), '/', '~1'))",
    "json_item($x, $index)": "json_extract($x, '$[' || ($index | 0) || ']')",
    "json_or_null($x)": """json_transform($x, '"JSON"')""",
    "json_keys($x)": "json_keys(@json_or_null($x))",
    "json_text($x)": "json_extract_string($x, '$')",
    "json_truth($x)": """CASE json_type($x) WHEN 'VARCHAR' THEN @json_text($x) != ''
        WHEN 'ARRAY' THEN json_array_length($x) > 0 WHEN 'OBJECT' THEN len(json_keys($x)) > 0
        ELSE TRY_CAST($x AS DOUBLE) != 0 END""",
    "json_whole_number($x)": """CASE
        WHEN json_type($x) IN ('DOUBLE', 'BOOLEAN') AND NOT regexp_full_match($x, '-?[0-9]+')
        THEN printf('%.0f', trunc($x::DOUBLE)) ELSE @json_text($x) END""",
}
_IN_PYTHON: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "python_round": (round, ["DOUBLE", "BIGINT"]),
    "python_upper": (str.upper, ["VARCHAR"]),
    "python_lower": (str.lower, ["VARCHAR"]),
}
"""Functions that DuckDB calls back, and their arguments' types. Each gives its first type."""


_DEFINITIONS = {
    call.partition("(")[0]: (re.findall(r"\$(\w+)", call), re.sub(r"[@$](?=\w)", _PREFIX, body))
    for call, body in _MACROS.items()
}


def define_functions(database: Any) -> None:
    for name, (function, types) in _IN_PYTHON.items():
        database.create_function(
            _PREFIX + name, _on_arrays(function), types, types[0], type="arrow"
        )


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    """DuckDB's calls for single values each try to import pandas, which is slow if it is absent."""

    def call(*columns: Any) -> Any:
        return pa.array(map(function, *(one.to_pylist() for one in columns)), columns[0].type)

    call.__signature__ = signature(function)  # type: ignore[attr-defined]  # DuckDB counts these.
    return call


def expand(parser: Parser, name: str, *arguments: Node) -> Node:
    """Returns a macro's tree. It shares the arguments' operands, which must not change later."""
    parameters, body = _DEFINITIONS[name]
    if len(arguments) != len(parameters):
        raise InvalidQuery(f"{name} takes {len(parameters)} values, and not {len(arguments)}")
    given = {_PREFIX + one: moved(node) for one, node in zip(parameters, arguments, strict=True)}
    tree = parser.expression(body)
    for node in list(nodes(tree))[::-1]:  # Operands come before their operators.
        if (reference := node.get("column_names", [""])[0]) in given:
            become(node, given[reference])
        elif (called := node.get("function_name", "").partition(_PREFIX)[2]) in _DEFINITIONS:
            become(node, expand(parser, called, *operands(node)))
    return tree


def check_size(select: Node, written_size: int) -> None:
    """Raises if a query has grown past a limit, as it can since macros repeat their arguments."""
    sizes: dict[int, int] = {}

    def size_of(tree: Any) -> int:
        if id(tree) not in sizes:
            parts = tree.values() if isinstance(tree, dict) else tree
            inside = sum(size_of(part) for part in parts if isinstance(part, dict | list))
            sizes[id(tree)] = inside + (isinstance(tree, dict) and "class" in tree)
        return sizes[id(tree)]

    if size_of(select) > _MAX_EXPRESSIONS + _MAX_GROWTH * written_size:
        raise InvalidQuery("it is nested too deeply")
