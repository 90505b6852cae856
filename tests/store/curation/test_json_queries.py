"""Generated queries on generated documents, against plain Python.

None is SQL's NULL. So what Python cannot work out for None, a missing key or a zero divisor is
unknown, and a row is picked only if its condition is true.
"""

import math
import operator
import random
from contextlib import suppress

import pytest

import chunkwell as cw
from support import SOAK, write

INTEGERS = [-7, -1, 0, 1, 2, 3, 9, 10, 1200]
FLOATS = [-2.5, -0.4, 0.0, 0.1, 0.3, 0.30000000000000004, 0.5, 1.5, 2.675, 1e-7, 1e15]
TEXTS = ["", "a", "B", "ab", "10", "9", "0.5", "true", "null", "straße", 'q"\\']
FIELDS = {"i": "number", "x": "number", "s": "text", "b": "bool", "ns": "numbers", "ss": "texts"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"=": operator.eq, "!=": operator.ne}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
ARITHMETIC |= {"%": operator.mod, "//": operator.floordiv}
BITWISE = {"&": operator.and_, "|": operator.or_, "<<": operator.lshift, ">>": operator.rshift}
BITWISE |= {"**": operator.pow}


def document(rng, depth=0, is_whole=False):
    def some(draw):
        return [draw() for _ in range(2 if is_whole else rng.choice([0, 1, 2, 3]))]

    fields = {
        "i": rng.choice(INTEGERS),
        "x": rng.choice(INTEGERS + FLOATS),
        "s": rng.choice(TEXTS),
        "b": rng.random() < 0.5,
        "ns": some(lambda: rng.choice(INTEGERS + FLOATS)),
        "ss": some(lambda: rng.choice(TEXTS)),
    }
    if depth < 2:
        fields["o"] = document(rng, depth + 1, is_whole)
        fields["os"] = some(lambda: document(rng, depth + 1, is_whole))
    for key in () if is_whole else list(fields):
        if (chance := rng.random()) < 0.08:
            fields[key] = None
        elif chance < 0.16:
            del fields[key]
    return fields


def strict(function, *parts):
    """Evaluates a function of some expressions, or gives None where Python cannot."""

    def evaluate(names):
        if None not in (values := [part(names) for part in parts]):
            with suppress(KeyError, IndexError, ZeroDivisionError, ValueError):
                return function(*values)
        return None

    return evaluate


class Queries:
    """Each method gives SQL, and a function from the names in scope to its value in Python.

    With `mistakes`, an operand is now and then of another type than its operator needs.
    """

    def __init__(self, rng, mistakes):
        self.rng, self.mistakes, self.has_mistake, self.objects = rng, mistakes, False, [("j", 0)]

    def field(self, key):
        name, depth = self.rng.choice([one for one in self.objects if key in FIELDS or one[1] < 2])
        sql, value = name, operator.itemgetter(name)
        steps = [key]
        if depth < 1 + (key in FIELDS) and self.rng.random() < 0.3:
            steps, depth = [*self.rng.choice([["o"], ["os", 0], ["os", -1]]), key], depth + 1
        for step in steps:
            forms = [f"{sql}[{step!r}]", f"({sql} -> {step!r})"]
            sql = self.rng.choice(forms + [f"{sql}.{step}"] * 4 * isinstance(step, str))
            value = strict(operator.itemgetter(step), value)
        self.depth = depth + 1
        return sql, value

    def literal(self, sort):
        if sort in ("numbers", "texts"):
            items = [self.literal(sort[:-1]) for _ in range(self.rng.choice([1, 2]))]
            return f"[{', '.join(sql for sql, _ in items)}]", lambda _: [v(0) for _, v in items]
        choices = {"number": INTEGERS + FLOATS, "text": TEXTS, "bool": [True, False]}
        value = self.rng.choice(choices[sort])
        return f"'{value}'" if sort == "text" else f"({value})", lambda _: value

    def operand(self, sort, size):
        """A second operand, which need not come from JSON."""
        if self.mistakes and self.rng.random() < 0.3:
            sort, self.has_mistake = self.rng.choice([*FIELDS.values()]), True
        return self.literal(sort) if self.rng.random() < 0.6 else self.of(sort, size)

    def of(self, sort, size):
        if size <= 0 or self.rng.random() < 0.25:
            return self.field(self.rng.choice([key for key in FIELDS if FIELDS[key] == sort]))
        if sort in ("numbers", "texts"):
            return self.list(sort, size - 1)
        if sort != "bool" and self.rng.random() < 0.3:
            return self.either(sort, size - 1)
        return getattr(self, sort)(size - 1)

    def call(self, form, function, *parts):
        return form.format(*(sql for sql, _ in parts)), strict(function, *(v for _, v in parts))

    def either(self, sort, size):
        (a, first), (b, second) = self.of(sort, size), self.operand(sort, size)
        if (way := self.rng.randrange(3)) == 0:
            return f"coalesce({a}, {b})", lambda n: second(n) if first(n) is None else first(n)
        if way == 1:
            test, passes = self.condition(size)
            sql = f"(CASE WHEN {test} THEN {a} ELSE {b} END)"
            return sql, lambda n: first(n) if passes(n) else second(n)
        index = self.rng.choice([0, 1, -1, 5])
        return self.call(f"{{}}[{index}]", operator.itemgetter(index), self.of(f"{sort}s", 0))

    def number(self, size):
        rng = self.rng
        if rng.random() < 0.1:
            sign, function = rng.choice(list(BITWISE.items()))
            return self.call(f"({{}} {sign} 3)", lambda x: function(x, 3), self.field("i"))
        if (way := rng.randrange(4)) < 2:
            sign, function = rng.choice(list(ARITHMETIC.items()))
            parts = self.of("number", size), self.operand("number", size)
            return self.call(f"({{}} {sign} {{}})", function, *parts)
        if way == 2:
            forms = {"abs({})": abs, "(-({}))": operator.neg, "round({})": round}
            forms |= {"floor({})": math.floor, "ceil({})": math.ceil}
            forms |= {"round({}, 2)": lambda x: round(x, 2), "({})::HUGEINT": int}
            return self.call(*rng.choice(list(forms.items())), self.of("number", size))
        if rng.random() < 0.5:
            whole = self.rng.choice(["text", "numbers", "texts", "o", "os"])
            return self.call(
                "len({})", len, self.field(whole) if "o" in whole else self.of(whole, size)
            )
        name, function = rng.choice([("list_max", max), ("list_min", min), ("list_sum", total)])
        return self.call(f"{name}({{}})", lambda v: function(known(v)), self.of("numbers", size))

    def text(self, size):
        if (way := self.rng.randrange(3)) == 0:
            name = self.rng.choice(["upper", "lower"])
            return self.call(f"{name}({{}})", getattr(str, name), self.of("text", size))
        if way == 1:
            return self.call(
                "({} || {})", operator.add, self.of("text", size), self.literal("text")
            )
        return self.sliced("text")

    def sliced(self, sort):
        bounds = [self.rng.choice([None, 0, 1, 2, -1, -9]) for _ in range(2)]
        form = ":".join("" if bound is None else str(bound) for bound in bounds)
        return self.call(f"{{}}[{form}]", lambda value: value[slice(*bounds)], self.of(sort, 0))

    def list(self, sort, size):
        if self.rng.random() < 0.3 or all(depth > 1 for _, depth in self.objects):
            return self.sliced(sort)
        (whole, items), name = self.field("os"), f"v{len(self.objects)}"
        self.objects.append((name, self.depth))
        (result, value), (test, passes) = self.of(sort[:-1], size), self.condition(size)
        self.objects.pop()
        if self.rng.random() < 0.4:
            test, passes = "", lambda _: True

        def evaluate(names):
            scopes = [names | {name: item} for item in items(names) or ()]
            return None if items(names) is None else [value(one) for one in scopes if passes(one)]

        return f"[{result} FOR {name} IN {whole}{test and ' IF ' + test}]", evaluate

    def condition(self, size):
        if self.rng.random() < 0.85:
            return self.of("bool", size)
        sql, value = self.of(self.rng.choice(["number", "text", "texts"]), size)
        return sql, strict(bool, value)

    def bool(self, size):
        rng, sort = self.rng, self.rng.choice(["number", "number", "text"])
        if (way := rng.randrange(10)) < 4:
            sign, function = rng.choice(list(COMPARISONS.items()))
            parts = self.of(sort, size), self.operand(sort, size)
            return self.call(f"({{}} {sign} {{}})", function, *parts[:: rng.choice([1, 1, -1])])
        if way == 4:
            whole = rng.choice(["numbers", "texts", "bool"])
            return self.call("({} = {})", operator.eq, self.of(whole, 0), self.operand(whole, 0))
        if way == 5:
            whole = self.of(rng.choice([f"{sort}s", "text" if sort == "text" else "numbers"]), size)
            item = self.operand(sort, size)
            return self.call("({1} IN {0})", operator.contains, self.unbracketed(whole), item)
        if way == 6:
            parts = self.of(sort, size), self.literal(sort), self.literal(sort)
            if rng.random() < 0.5:
                return self.call("({} BETWEEN {} AND {})", lambda x, a, b: a <= x <= b, *parts)
            return self.call("({} NOT IN ({}, {}))", lambda x, *others: x not in others, *parts)
        if way == 7:
            sql, value = rng.choice(
                [self.field("o"), self.of(rng.choice([*FIELDS.values()]), size)]
            )
            return f"({sql} IS NULL)", lambda names: value(names) is None
        if way == 8:
            return self.call("(NOT {})", operator.not_, self.condition(size))
        word, decides = rng.choice([("AND", False), ("OR", True)])
        (a, first), (b, second) = self.condition(size), self.condition(size)

        def evaluate(names):
            both = [first(names), second(names)]
            return decides if decides in both else None if None in both else not decides

        return f"({a} {word} {b})", evaluate

    def unbracketed(self, whole):
        """After IN, brackets would make a list of one value."""
        return f"coalesce({whole[0]})" if whole[0][0] == "(" else whole[0], whole[1]


def known(values):
    return [value for value in values if value is not None]


def total(values):
    result = 0
    for value in values:  # `sum` rounds otherwise from Python 3.12.
        result += value
    return result


@pytest.mark.parametrize("seed", range(40 if SOAK else 4))
def test_a_query_picks_the_rows_that_python_does(new_path, seed):
    rng = random.Random(seed)
    values = [document(rng, is_whole=True), None, *(document(rng) for _ in range(40))]
    ds, telling = write(new_path(), {"j": cw.Json()}, {"j": values}), 0
    for _ in range(60):
        queries = Queries(rng, mistakes=rng.random() < 0.4)
        text, passes = queries.bool(rng.choice([0, 1, 2, 3]))
        key, key_of = queries.of(rng.choice(["number", "text"]), 1)
        try:
            found = ds.query(f"{text} ORDER BY {key}").indices.tolist()
        except cw.UsageError as error:
            assert queries.has_mistake or "2**53" in str(error), str(error)
            continue
        try:
            picked = [row for row, value in enumerate(values) if passes({"j": value})]
            keys = {row: key_of({"j": values[row]}) for row in picked}
            expected = sorted(picked, key=lambda row: (keys[row] is None, keys[row]))
        except (TypeError, AttributeError):
            continue  # Python has no meaning for it.
        assert found == expected, f"{text} ORDER BY {key}"
        telling += 0 < len(found) < len(values)
    assert telling > 20
