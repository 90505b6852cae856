"""What the commands share."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

from chunkwell import api
from chunkwell.dataset import Dataset

Command = Callable[..., Any]


def _pairs(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter("expected KEY=VALUE")
        is_json = (
            value in ("true", "false")
            or value.startswith("{")
            or key.endswith(("timeout", "attempts"))
        )
        try:
            options[key] = json.loads(value) if is_json else value
        except ValueError:
            raise click.BadParameter(f"the value of {key} is not valid JSON") from None
    return options


def store_option(flag: str, name: str, of: str) -> Callable[[Command], Command]:
    text = f"A storage option for {of}, such as endpoint_url=... or anon=true. Repeatable."
    return click.option(flag, name, metavar="KEY=VALUE", multiple=True, callback=_pairs, help=text)


def takes_dataset(command: Command) -> Command:
    """Gives a command its first argument as a dataset, at any `version` or `view` that it takes."""

    @functools.wraps(command)
    def opening_first(path: str, storage_options: Any, branch: str | None, **rest: Any) -> None:
        version, view = rest.pop("version", None), rest.pop("view", None)
        if view is not None and (version or branch):
            raise click.UsageError("a saved view has its own version and branch")
        if command.__name__ == "restore":  # Or a tag would choose the branch that is changed.
            branch = branch or "main"
        wanted = int(version) if version and version.isdecimal() else version or None
        dataset = api.open(path, wanted, branch=branch, storage_options=storage_options)
        command(dataset if view is None else dataset.view(view), **rest)

    wrapped = store_option("--storage-option", "storage_options", "DATASET")(opening_first)
    wrapped = click.option("--branch", metavar="NAME", help="Default: main.")(wrapped)
    return click.argument("path", metavar="DATASET")(wrapped)


at_version = click.option("--version", help="A version's number or tag. Default: the newest.")
at_view = click.option("--view", metavar="NAME", help="A saved view, in place of all the rows.")


def printable(text: object) -> str:
    """Users' text must not drive the terminal, so control characters are shown as escapes."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def say(text: object, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def comma_list(_: Any, __: Any, values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


columns_option = click.option(
    "--columns", metavar="A,B", multiple=True, callback=comma_list, help="Only these."
)


def select(dataset: Dataset, columns: list[str]) -> Dataset:
    return dataset.select(columns=columns) if columns else dataset
