"""public_surface.txt lists every public name, so that a change shows in review: `make docs`."""

import builtins
import inspect
import re
from importlib import import_module
from pathlib import Path

import chunkwell as cw
from chunkwell.cli.main import chunkwell as commands
from reference import MODULES, NOT_MADE_BY_USERS, own_members, parse, public_objects, signature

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
    for name, command in sorted(commands.commands.items()):
        arguments = [p.human_readable_name for p in command.params if p.opts[0][0] != "-"]
        yield f"chunkwell {name} {' '.join(arguments)}"
        for option in (p for p in command.params if p.opts[0][0] == "-"):
            choices = "|".join(getattr(option.type, "choices", ()))
            yield f"chunkwell {name} {' '.join(option.opts)} {choices}".strip()


def test_every_error_that_a_docstring_names_is_exported():
    named = {
        error.type_name
        for _, value in public_objects()
        for one in (value, *own_members(value).values())
        for error in parse(one).raises
    }
    assert {name for name in named if not hasattr(builtins, name)} <= {*cw.__all__}
    errors = {
        name
        for name, value in vars(cw.errors).items()
        if inspect.isclass(value) and issubclass(value, Exception)
    }
    assert errors - {*cw.__all__} == {"IndexTypeError"}  # It is caught as RowError or TypeError.


def test_the_public_surface_is_the_recorded_one():
    assert list(surface()) == RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
