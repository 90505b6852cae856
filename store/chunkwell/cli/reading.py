"""The commands that read a dataset."""

import json
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import numpy as np

from chunkwell import api
from chunkwell.cli.common import (
    at_version,
    at_view,
    columns_option,
    comma_list,
    say,
    select,
    store_option,
    takes_dataset,
)
from chunkwell.dataset import Dataset
from chunkwell.display.info import column_facts
from chunkwell.errors import UsageError
from chunkwell.read.views import view_of


@click.command()
@takes_dataset
@at_version
@at_view
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
def info(dataset: Dataset, as_json: bool) -> None:
    """Show the schema, shapes, sizes and class counts."""
    columns = {name: column_facts(view_of(dataset).table, name) for name in dataset.schema}
    if as_json:
        # NaN and infinities become strings, so that strict parsers take the output.
        attrs = json.loads(json.dumps(dataset.attrs), parse_constant=str)
        whole = {
            "rows": len(dataset),
            "version": dataset.version,
            "attrs": attrs,
            "columns": columns,
        }
        click.echo(json.dumps(whole, indent=2))
        return
    say(dataset)
    for name, facts in columns.items():
        for shapes in facts.get("shapes", ()):
            axes = (
                f"{a}" if a == b else f"{a} to {b}" for a, b in zip(*shapes.values(), strict=True)
            )
            say(f"{name} has shape ({', '.join(axes)})")
        if classes := list(facts.get("classes", {}).items()):
            more = f", and {len(classes) - 20:,} more" if len(classes) > 20 else ""
            say(f"{name} counts: {', '.join(f'{n}: {count:,}' for n, count in classes[:20])}{more}")
    if dataset.attrs:
        say(f"attrs: {', '.join(dataset.attrs)}")


@click.command()
@takes_dataset
@at_version
@at_view
@columns_option
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Read only this many rows, drawn at random. Default: all.",
)
def describe(dataset: Dataset, columns: list[str], sample: int | None) -> None:
    """Show each column's statistics, sizes and classes, with small histograms."""
    names, count = select(dataset, columns).columns, len(dataset)
    say(f"{count:,} rows" if count <= (sample or count) else f"{sample:,} of {count:,} rows")
    for name in names:
        try:
            say(f"\n{dataset.describe(name, sample=sample)}")
        except UsageError as error:  # One column's mixed values need not hide the others.
            say(f"\n{error}")


@click.command()
@takes_dataset
@at_version
def verify(dataset: Dataset) -> None:
    """Check for damage by reading and decoding every row.

    If any rows are damaged, it names them and exits with status 1.
    """
    dataset.verify()
    say(f"All {len(dataset):,} rows of version {dataset.version} are intact.")


@click.command()
@takes_dataset
@at_version
@click.argument("destination", metavar="DEST")
@store_option("--dest-option", "options", "DEST")
def copy(dataset: Dataset, destination: str, options: dict[str, Any]) -> None:
    """Copy one version to DEST, a folder or a URL.

    After an interruption, run the same command again to finish.
    """
    say(api.copy(dataset, destination, storage_options=options))


@click.command()
@takes_dataset
@at_version
@at_view
@click.argument("output", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["files", "jsonl", "parquet", "coco"]),
    help="The format to write. Default: OUTPUT's extension, or files if it has none.",
)
@columns_option
def export(dataset: Dataset, output: Path, file_format: Any, columns: list[str]) -> None:
    """Write the rows out as files, JSON Lines, Parquet or COCO.

    OUTPUT is a local file or folder that does not exist yet.
    """
    select(dataset, columns).export(output, file_format)
    say(f"Wrote {len(dataset):,} rows to {output}")


@click.command()
@takes_dataset
@at_version
@at_view
@click.option(
    "-o",
    "--output",
    default="sheet.png",
    show_default=True,
    type=click.Path(path_type=Path),
    help="The file to write: .png, .jpg, .webp or .pdf.",
)
@click.option(
    "--count",
    default=16,
    show_default=True,
    type=click.IntRange(1, 400),
    metavar="N",
    help="How many rows to draw. They are spread evenly over the dataset.",
)
@click.option(
    "--rows",
    metavar="I,J",
    multiple=True,
    callback=comma_list,
    help="Draw the rows with these numbers, counted from 0. Overrides --count.",
)
@columns_option
def show(dataset: Dataset, output: Path, count: int, rows: list[str], columns: list[str]) -> None:
    """Draw some rows as a contact sheet, in an image file.

    Photos are drawn with their masks, keypoints, boxes and labels, and events are drawn as frames.
    """
    from chunkwell.display.pages import contact_sheet

    if not len(dataset) or not all(row.removeprefix("-").isdecimal() for row in rows):
        raise UsageError(
            "--rows takes row numbers" if len(dataset) else "there are no rows to show"
        )
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp", ".pdf"):
        raise UsageError(f"{output} should end in .png, .jpg, .webp or .pdf")
    spread = np.linspace(0, len(dataset) - 1, min(count, len(dataset))).astype(int).tolist()
    contact_sheet(view_of(select(dataset, columns)), list(map(int, rows)) or spread).save(output)
    say(f"Wrote {output}")


@click.command()
@takes_dataset
@at_version
@at_view
@columns_option
@click.option(
    "--port",
    default=0,
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The port to listen on, on loopback only. Default: any free port.",
)
@click.option("--no-open", is_flag=True, help="Print the URL without opening a web browser.")
def browse(dataset: Dataset, columns: list[str], port: int, no_open: bool) -> None:
    """Look through the rows in a web browser.

    It serves the page until Ctrl-C or SIGTERM, and then prints the rows that you marked there. If
    its terminal has closed, it saves them in your home folder, as chunkwell-marks-*.py.
    """
    browser = select(dataset, columns).browse(port=port, open=not no_open)
    # Imported here, after `browse` has checked that its extra is installed.
    from chunkwell.browser.server import marks_as_python

    received = []

    def stop(number: int, _: Any) -> None:
        received.append(number)
        browser.close()

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, stop)
    # Ctrl-C may come before the wait begins, or a second time while the server stops.
    with suppress(KeyboardInterrupt), browser:
        say("Press Ctrl-C to stop.", err=True)
        browser.wait()
    if marked := marks_as_python(browser):
        _hand_over(marked, signal.SIGHUP in received)


def _hand_over(marked: str, has_hung_up: bool) -> None:
    """Prints the code for the marks, and saves it if no one may be there to read it."""
    try:
        say(marked)
    except OSError:
        has_hung_up = True
    if has_hung_up:
        descriptor, path = tempfile.mkstemp(".py", "chunkwell-marks-", Path.home())
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(marked + "\n")
        with suppress(OSError):
            say(f"The marks are saved in {path}", err=True)
