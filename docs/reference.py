"""Writes api.md from the docstrings, and cli.md from the commands' help. `make docs` runs it."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import click
import docstring_parser

import chunkwell as cw
from chunkwell.cli.main import chunkwell as commands
from chunkwell.schema import Column

MODULES = ["", ".crops", ".transforms", ".samplers", ".spikes", ".torch", ".lava", ".ray"]
RETURNED = [cw.ColumnView, cw.Description, cw.Stats, cw.Skipped, cw.Version, cw.Collected]
RETURNED += [cw.Damage, cw.Conflict, cw.Diff, cw.Merged, cw.Browser]
NOT_MADE_BY_USERS = [cw.Dataset, cw.Writer, cw.WriteJob, *RETURNED]
PROTOCOLS = re.compile("__(call|contains|getitems?|iter|len)__")

API_INTRODUCTION = """# API reference

What this page names is public, and later releases will keep it working. Every other module and name
is private. `make docs` generates the page from the docstrings, so `help()` shows the same text.
The examples use the names `cw`, `np` and `ds` as the example of [`create`](#create) leaves them.
"""
CLI_INTRODUCTION = """# Command line

`chunkwell` (or `python -m chunkwell`) exits with 0 on success, 1 on a failure and 2 on a wrong
command line. A `DATASET` is a folder or a URL. `chunkwell --version` also says which
[fast paths](architecture.md#kernels) are in use. `make docs` generates this page from `--help`.
"""


def public_objects():
    """Yields each public function and class, with its module."""
    for module in (import_module(f"chunkwell{name}") for name in MODULES):
        for value in (getattr(module, name) for name in module.__all__):
            if not inspect.ismodule(value):
                yield module.__name__, value


def own_members(value):
    """The public methods and properties that a class defines, and does not just override."""
    parents = [base for base in getattr(value, "__mro__", ())[1:] if base is cw.Stream]
    return {
        name: member
        for name, member in (vars(value).items() if inspect.isclass(value) else ())
        if (name[0] != "_" or PROTOCOLS.fullmatch(name))
        and (inspect.isfunction(member) or isinstance(member, property))
        and not any(hasattr(parent, name) for parent in parents)
    }


def signature(function):
    """A call's parameters as text, without `self` and the annotations."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def function_of(value):
    """The function whose arguments a user passes to `value`, or None if there are none."""
    if not inspect.isclass(value):
        return value if inspect.isfunction(value) else None
    return None if value in NOT_MADE_BY_USERS or issubclass(value, Exception) else value.__init__


def parse(value):
    return docstring_parser.parse(value.__doc__, docstring_parser.DocstringStyle.GOOGLE)


def _section_of(module, value):
    if module != "chunkwell":
        return f"`{module}`"
    if value in RETURNED:
        return "Returned objects"
    if inspect.isfunction(value):
        return "Functions"
    if issubclass(value, Column):
        return "Column kinds"
    return "Errors" if issubclass(value, Exception) else "Classes"


def _link(name):
    return f"[`{name}`](#{name.lower().replace('.', '').replace(' ', '-')})"


def _table(heading, descriptions, owner, first_owners):
    """A description that an earlier table has is replaced by a link to that table."""
    rows, repeated = [], {}
    for name, text in descriptions:
        text = " ".join(text.split()).replace("|", "\\|").replace(" <name>", " &lt;name>")
        first = first_owners.setdefault((name, text), owner) if len(text) > 40 else owner
        if first == owner:
            rows.append(f"| `{name}` | {text} |")
        else:
            repeated.setdefault(first, []).append(f"`{name}`")
    rows += [f"| {', '.join(names)} | as for {_link(first)} |" for first, names in repeated.items()]
    return ["\n".join([f"| {heading} | Meaning |", "|---|---|", *rows])] if rows else []


def _describe(name, value, first_owners):
    """Yields the paragraphs about one function, class, method or property."""
    doc = parse(value)
    if function := function_of(value):
        yield f"`{name}{signature(function)}`"
    yield from filter(None, [doc.short_description, doc.long_description])
    if inspect.isclass(value) and issubclass(value, Exception) and value is not cw.ChunkwellError:
        yield f"A subclass of {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
    for section, heading in ("param", "Argument"), ("attribute", "Attribute"):
        described = [(p.arg_name, p.description) for p in doc.params if p.args[0] == section]
        yield from _table(heading, described, name, first_owners)
    if returns := re.search(r"^Returns:\n((?: .*\n?)+)", inspect.getdoc(value), re.M):
        yield f"**Returns:** {' '.join(returns[1].split())}"
    for error in doc.raises:
        yield f"**Raises `{error.type_name}`:** {' '.join(error.description.split())}"
    for example in doc.examples:
        yield f"```pycon\n{example.description}\n```"


def api_page():
    first = "Functions", "Classes", "Column kinds", "Returned objects", "Errors"
    sections = {name: [] for name in first}
    for module, value in public_objects():
        sections.setdefault(_section_of(module, value), []).append(value)
    sections["Functions"].sort(key=lambda one: (one.__module__, inspect.getsourcelines(one)[1]))
    contents = [
        f"| {title} | {', '.join(_link(value.__name__) for value in values)} |"
        for title, values in sections.items()
    ]
    parts, first_owners = (
        ["\n".join([API_INTRODUCTION, "| Part | Names |\n|---|---|", *contents])],
        {},
    )
    for title, values in sections.items():
        parts.append(f"## {title}")
        for value in values:
            parts += [f"### `{value.__name__}`", *_describe(value.__name__, value, first_owners)]
            for member_name, member in own_members(value).items():
                name = f"{value.__name__}.{member_name}"
                parts += [f"#### `{name}`", *_describe(name, member, first_owners)]
    return "\n\n".join(parts) + "\n"


def cli_page():
    parts, first_owners = [CLI_INTRODUCTION.rstrip()], {}
    for command in dict.fromkeys(commands.commands.values()):
        context = click.Context(command, info_name=command.name)
        options = [p for p in command.params if isinstance(p, click.Option)]
        usage = " ".join(["chunkwell", command.name, *command.collect_usage_pieces(context)])
        parts += [f"## `{command.name}`", f"`{usage}`", inspect.cleandoc(command.help)]
        records = [option.get_help_record(context) for option in options]
        flags = [(flag.replace("|", "\\|"), text) for flag, text in records]
        parts += _table("Flag", flags, command.name, first_owners)
    return "\n\n".join(parts) + "\n"


PAGES = {"api.md": api_page, "cli.md": cli_page}

if __name__ == "__main__":
    for name, make in PAGES.items():
        Path(__file__).with_name(name).write_text(make())
