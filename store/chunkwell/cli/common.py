"""Options and output helpers that the commands share."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

from chunkwell import api
from chunkwell.dataset import Dataset

Command = Callable[..., Any]


def _parse_pairs(_: Any, __: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    """Parses KEY=VALUE options. Booleans, `{...}`, timeouts and attempts are read as JSON."""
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
    text = f"An fsspec option for opening {of}, such as endpoint_url=... or anon=true. Repeatable."
    return click.option(
        flag, name, metavar="KEY=VALUE", multiple=True, callback=_parse_pairs, help=text
    )


def takes_dataset(command: Command) -> Command:
    """Adds DATASET, --branch and --storage-option to a command, and passes it the opened dataset.

    If the command has a `version` or `view` parameter, that chooses what is opened, and is not
    passed on.
    """

    @functools.wraps(command)
    def opening_first(path: str, storage_options: Any, branch: str | None, **rest: Any) -> None:
        version, view = rest.pop("version", None), rest.pop("view", None)
        if view is not None and (version or branch):
            raise click.UsageError("a saved view has its own version and branch")
        if command.__name__ == "restore":
            # Otherwise, restoring a tag that is on another branch would commit to that branch.
            branch = branch or "main"
        wanted = int(version) if version and version.isdecimal() else version or None
        dataset = api.open(path, wanted, branch=branch, storage_options=storage_options)
        command(dataset if view is None else dataset.view(view), **rest)

    wrapped = store_option("--storage-option", "storage_options", "DATASET")(opening_first)
    branch_help = "The branch to work on. Default: main."
    wrapped = click.option("--branch", metavar="NAME", help=branch_help)(wrapped)
    return click.argument("path", metavar="DATASET")(wrapped)


at_version = click.option(
    "--version",
    metavar="VERSION",
    help="The version's number or tag. A tag also selects its branch. Default: the newest.",
)
at_view = click.option(
    "--view",
    metavar="NAME",
    help="Use this saved view instead of the whole dataset. Not with --version or --branch.",
)


def printable(text: object) -> str:
    """Escapes control characters, so that text from a dataset cannot control the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def say(text: object, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def comma_list(_: Any, __: Any, values: tuple[str, ...]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",")]


columns_option = click.option(
    "--columns",
    metavar="A,B",
    multiple=True,
    callback=comma_list,
    help="Use only these columns. Default: all.",
)


def select(dataset: Dataset, columns: list[str]) -> Dataset:
    return dataset.select(columns=columns) if columns else dataset
