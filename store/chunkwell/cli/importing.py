"""`chunkwell import`."""

import logging
import re
from collections.abc import Callable
from typing import Any

import click

from chunkwell.api import ingest
from chunkwell.cli.common import Command, comma_list, say, store_option

_KINDS = [
    "images",
    "frames",
    "videos",
    "audio",
    "coco",
    "yolo",
    "voc",
    "events",
    "arrays",
    "nifti",
    "table",
    "webdataset",
]


def _sensor(_: Any, __: Any, text: str | None) -> list[int] | None:
    if text is not None and not re.fullmatch(r"\d+([x,]\d+){1,2}", text):
        raise click.BadParameter("expected WIDTHxHEIGHT, as in 34x34")
    return None if text is None else list(map(int, re.split("[x,]", text)))


def _names(flag: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, metavar="A,B", multiple=True, callback=comma_list, help=text)


@click.command("import")
@click.argument("source", metavar="SRC")
@click.argument("path", metavar="DEST")
@click.option(
    "--if-exists",
    type=click.Choice(["resume", "append", "replace"]),
    default="resume",
    help="With a dataset at DEST: finish this import (default), add what is new, or start anew.",
)
@click.option("--kind", type=click.Choice(_KINDS), help="What SRC is. Default: worked out.")
@click.option("--include", metavar="GLOB", multiple=True, help="Only these files. Repeatable.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Not these files. Repeatable.")
@click.option("--skip-bad", is_flag=True, help="Go on past bad inputs, and list them.")
@click.option(
    "--images", metavar="DIR", help="Where the files are that annotations or --media name."
)
@click.option("--masks", metavar="DIR", help="Class maps named like the images, or panoptic PNGs.")
@click.option("--mode", type=click.Choice(["RGB", "RGBA", "L", "LA"]), help="Read images as this.")
@click.option("--upright/--no-upright", default=None, help="Whether to apply EXIF rotation.")
@click.option("--label-level", type=click.IntRange(1), help="The level of the class folders.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="Of events in HDF5.")
@click.option("--sensor-size", metavar="WxH", callback=_sensor, help="Default: the largest found.")
@click.option("--drop-outside", is_flag=True, help="Drop and count events outside the sensor.")
@click.option("--chip", help="For AEDAT 2 files that name none: dvs128, davis346 and so on.")
@click.option("--stacked", is_flag=True, help="Arrays: a row per index of the first axis.")
@_names("--columns", "Only these fields or variables.")
@_names("--media", "Tables: fields that name files, to be loaded.")
@_names("--labels", "Tables: fields to join into one `labels` list.")
@click.option("--label", metavar="FIELD", help="Tables: the field that holds a class.")
@click.option("--delimiter", help="CSV: the separator. Default: worked out.")
@click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark.")
@click.option("--dates", type=click.Choice(["dmy", "mdy", "text"]), help="CSV: how to read dates.")
@_names("--missing", "CSV: words that stand for no value, such as NA.")
@click.option("--header-line", type=click.IntRange(0), help="CSV: its number, or 0 for none.")
@click.option("--encoding", default="utf-8-sig", help="Of text files. Default: UTF-8.")
@click.option("--ray", is_flag=True, help="Run on the Ray cluster that is up, as one commit.")
@click.option("--workers", type=click.IntRange(1), help="Threads. Default: the cores, up to 8.")
@click.option("--commit-every", type=click.IntRange(1), help="Inputs. Default: every 10 seconds.")
@store_option("--storage-option", "storage_options", "DEST")
@store_option("--source-option", "source_options", "SRC")
def import_command(source: str, path: str, **options: Any) -> None:
    """Make a dataset from a folder, a file, a zip or a tar, local or remote.

    After an interruption, run the same command again to finish. `ingest` is the same command.
    """
    logging.getLogger("chunkwell").addHandler(logging.NullHandler())  # Skips are listed at the end.
    say(ingest(source, path, report=say, **options))
