"""Programs written against a release must keep working, so the public surface may only grow.

Each release's surface is frozen in formats/. public_surface.txt is today's, so that additions show
in review: `make docs` rewrites it.
"""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from chunkwell.cli.main import chunkwell as commands
from reference import MODULES, NOT_MADE_BY_USERS, RETURNED, signature

RECORD = Path(__file__).with_name("public_surface.txt")
PROTOCOLS = re.compile("__(call|contains|enter|getitems?|iter|len)__")


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("chunkwell")]
    names = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base)]}
    for name in sorted(name for name in names if PROTOCOLS.match(name) or name[0] != "_"):
        value = getattr(kind, name, None)
        yield name + (signature(value) if inspect.isfunction(value) else "")


def describe(name, value):
    if inspect.isfunction(value):
        yield name + signature(value)
    elif inspect.isclass(value):
        if issubclass(value, Exception):
            bases = [b.__name__ for b in value.__mro__[1:] if b not in Exception.__mro__]
            yield f"{name} < {', '.join(bases) or 'Exception'}"
        elif issubclass(value, tuple):
            yield f"{name} = ({', '.join(value._fields)})"
            return
        else:
            yield name + ("" if value in NOT_MADE_BY_USERS else signature(value.__init__))
        yield from (f"{name}.{member}" for member in members(value))


def surface():
    for module in (import_module(f"chunkwell{name}") for name in MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for kind in RETURNED:
        yield from describe(kind.__name__, kind)
    for name, command in sorted(commands.commands.items()):
        arguments = [p.human_readable_name for p in command.params if p.opts[0][0] != "-"]
        yield f"chunkwell {name} {' '.join(arguments)}"
        for option in (p for p in command.params if p.opts[0][0] == "-"):
            choices = "|".join(getattr(option.type, "choices", ()))
            yield f"chunkwell {name} {' '.join(option.opts)} {choices}".strip()


def test_the_public_surface_is_the_recorded_one():
    assert list(surface()) == RECORD.read_text().splitlines()


def parameters(text):
    """Those that can be passed by position, in order, and all of them with their defaults."""
    found = ast.parse(f"def _({text}: ...").body[0].args
    names = [argument.arg for argument in found.args]
    defaults = [None] * (len(names) - len(found.defaults)) + found.defaults + found.kw_defaults
    every = zip([*names, *(argument.arg for argument in found.kwonlyargs)], defaults, strict=True)
    rest = {stars: "" for stars, it in {"*": found.vararg, "**": found.kwarg}.items() if it}
    return names, {name: default and ast.unparse(default) for name, default in every} | rest


def still_offers(today, released):
    """Whether every use of one line of a released surface works on a line of today's."""
    if today == released:
        return True
    if call := re.fullmatch(r"([\w.]+)\((.*)", released):
        if not today.startswith(f"{call[1]}("):
            return False
        (order, old), (new_order, new) = map(parameters, (call[2], today.partition("(")[2]))
        if call[1] == "chunkwell.ingest" and len(old) == 1:  # 0.1 lists each setting on a line.
            return old.items() <= new.items()
        optional = all(new[name] is not None for name in new.keys() - old.keys())
        kept = all(name in new and default in (None, new[name]) for name, default in old.items())
        return new_order[: len(order)] == order and kept and optional
    if " < " in released or "|" in released:  # More base classes, or more choices for a flag.
        old, new = (re.split(r", | < |[ |]", line) for line in (released, today))
        return old[0] == new[0] and {*old} <= {*new}
    return False


@pytest.mark.parametrize(
    "frozen", sorted(RECORD.parent.glob("formats/*_surface.txt")), ids=lambda p: p.name
)
def test_todays_surface_contains_each_released_one(frozen):
    today, released = list(surface()), frozen.read_text().splitlines()
    assert [old for old in released if not any(still_offers(new, old) for new in today)] == []


@pytest.mark.parametrize(
    ("today", "offers"),
    [
        ("f(a, b=1, d=0, *, c=2, e=3)", True),
        ("f(a, b=1, c=2)", True),
        ("f(a, b=1)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, d=0, b=1, *, c=2)", False),
        ("f(a, b=5, *, c=2)", False),
        ("f(a, b=1, *, c=2, e)", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_only_optional_additions_pass_for_a_released_call(today, offers):
    assert still_offers(today, "f(a, b=1, *, c=2)") == offers


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
