"""The commands for queries, saved views and branches."""

import copy
import json
from typing import Any

import click

from chunkwell.cli.common import (
    at_version,
    at_view,
    columns_option,
    printable,
    say,
    select,
    takes_dataset,
)
from chunkwell.dataset import Dataset
from chunkwell.display.text import shortened
from chunkwell.read.views import ROW_INDEX, ROW_NUMBER

_CELL_WIDTH, _ROWS_AT_ONCE, _ROWS_SHOWN = 40, 1024, 20


@click.command()
@takes_dataset
@at_version
@at_view
@click.argument("text")
@click.option("--save", metavar="NAME", help="Save the matching rows as a view with this name.")
@click.option(
    "--replace", is_flag=True, help="With --save: replace an existing view with that name."
)
@columns_option
@click.option(
    "--count",
    type=click.IntRange(0),
    metavar="N",
    help="The most rows to print. Default: all with --json, otherwise none with --save, otherwise "
    "20.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print each row as one line of JSON, with bytes in hex."
)
def query(
    dataset: Dataset,
    text: str,
    save: str | None,
    replace: bool,
    columns: list[str],
    count: int | None,
    as_json: bool,
) -> None:
    """Print or save the rows that match a query.

    TEXT is the SQL that follows WHERE. Rows are printed with their numbers in the dataset.
    """
    if replace and save is None:
        raise click.UsageError("--replace goes with --save")
    columns = [name for name in columns if name in dataset or name not in (ROW_INDEX, ROW_NUMBER)]
    found = select(dataset.query(text), columns)
    if save is not None:
        found.save(save, replace=replace)
    if count is None and not as_json:
        count = 0 if save else _ROWS_SHOWN
    shown = found.select(slice(count))
    if as_json:
        for start in range(0, len(shown), _ROWS_AT_ONCE):
            for row in _rows(shown.select(slice(start, start + _ROWS_AT_ONCE))):
                # NaN and infinities become strings, so that strict parsers take the output.
                text = json.dumps(row, default=bytes.hex)
                click.echo(json.dumps(json.loads(text, parse_constant=str)))
    elif len(shown):
        _print_table(_rows(shown))
    summary = f"{len(found):,} of {len(dataset):,} rows"
    summary += f", saved as {save}" if save else ""
    if 0 < len(shown) < len(found):
        summary += f"; {len(shown):,} are shown"
    say(summary, err=as_json)


def _rows(view: Dataset) -> list[dict[str, Any]]:
    rows = zip(view.indices.tolist(), view.to_arrow().to_pylist(), strict=True)
    return [{ROW_INDEX: number, **row} for number, row in rows]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        text = " ".join(f"{key}={item}" for key, item in value.items() if key != "shape")
    else:
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return shortened(printable(text.replace("\n", "\\n")), _CELL_WIDTH)


def _print_table(rows: list[dict[str, Any]]) -> None:
    lines = [list(map(_cell, line)) for line in (rows[0], *(row.values() for row in rows))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(str.ljust, line, widths)).rstrip())


@click.command()
@takes_dataset
@click.option("--delete", metavar="NAME", help="Delete the saved view with this name.")
def views(dataset: Dataset, delete: str | None) -> None:
    """List the saved views, or delete one."""
    if delete is not None:
        dataset.delete_view(delete)
        say(f"Deleted {delete}")
        return
    for name in dataset.views():
        say(f"{name}: {repr(dataset.view(name)).splitlines()[0]}")


@click.command()
@takes_dataset
@at_version
@click.argument("name", required=False)
@click.option("--delete", is_flag=True, help="Delete the branch NAME instead of starting it.")
@click.option(
    "--force", is_flag=True, help="With --delete: delete it even if it has unmerged changes."
)
def branch(dataset: Dataset, name: str | None, delete: bool, force: bool) -> None:
    """Start, delete or list branches.

    With NAME, start a branch at the version that --version and --branch choose. Without NAME, list
    the branches.
    """
    if (delete and name is None) or (force and not delete):
        raise click.UsageError("--delete needs a NAME, and --force goes with --delete")
    if name is None:
        say("\n".join(dataset.branches()))
    elif delete:
        dataset.delete_branch(name, force=force)
        say(f"Deleted {name}")
    else:
        say(f"Branch {name} starts at version {dataset.branch(name).version}")


@click.command()
@takes_dataset
@click.argument("name")
@click.option("-m", "--message", default="", help='The commit message. Default: "merge NAME".')
def merge(dataset: Dataset, name: str, message: str) -> None:
    """Merge the branch NAME, and show what changed.

    It is merged into main, or into the branch given with --branch.
    """
    before = copy.copy(dataset)
    dataset.merge_branch(name, message)
    if dataset.version == before.version:
        say(f"{name} has nothing new")
    else:
        say(f"Merged {name} as version {dataset.version}\n{dataset.diff(before)}")


@click.command()
@takes_dataset
@at_version
@click.argument("other")
@click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the number of every row that differs."
)
def diff(dataset: Dataset, other: str, as_json: bool) -> None:
    """Show how one version differs from another.

    OTHER is the version to compare with: a number, a tag, or a branch for its newest version.
    """
    found = dataset.diff(int(other) if other.isdecimal() else other)
    if as_json:
        click.echo(json.dumps(vars(found), default=lambda rows: rows.tolist()))
    else:
        say(found)
