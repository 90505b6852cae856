"""`chunkwell import`."""

import logging
import re
from collections.abc import Callable
from typing import Any, get_args

import click

from chunkwell.api import ingest
from chunkwell.cli.common import Command, comma_list, say, store_option
from chunkwell.importers.kinds import SourceKind


def _parse_sensor_size(_: Any, __: Any, text: str | None) -> list[int] | None:
    if text is not None and not re.fullmatch(r"\d+([x,]\d+){1,2}", text):
        raise click.BadParameter("expected WIDTHxHEIGHT, as in 34x34")
    return None if text is None else list(map(int, re.split("[x,]", text)))


def _list_option(flag: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, metavar="A,B", multiple=True, callback=comma_list, help=text)


@click.command("import")
@click.argument("source", metavar="SRC")
@click.argument("path", metavar="DEST")
@click.option(
    "--if-exists",
    type=click.Choice(["resume", "append", "replace"]),
    default="resume",
    help="What to do if DEST is already a dataset. resume finishes an interrupted import, append "
    "adds the inputs that are new, and replace imports everything again as a new version. "
    "Default: resume.",
)
@click.option(
    "--kind",
    type=click.Choice(get_args(SourceKind)),
    help="The kind of data in SRC. Default: detected from the files.",
)
@click.option(
    "--include",
    metavar="GLOB",
    multiple=True,
    help="Import only the files that match this pattern. Repeatable. Default: all.",
)
@click.option(
    "--exclude",
    metavar="GLOB",
    multiple=True,
    help="Leave out the files that match this pattern. Repeatable.",
)
@click.option(
    "--skip-bad",
    is_flag=True,
    help="Skip bad inputs and list them at the end, instead of stopping at the first.",
)
@click.option(
    "--images",
    metavar="DIR",
    help="The folder of the files that annotations or --media fields refer to. Default: in or "
    "beside SRC.",
)
@click.option(
    "--masks",
    metavar="DIR",
    help="A folder of class maps or NIfTI labels that are named like the images, or of COCO's "
    "panoptic PNGs.",
)
@click.option(
    "--mode",
    type=click.Choice(["RGB", "RGBA", "L", "LA"]),
    help="Read images in this colour mode. Default: RGB for photos with boxes, and otherwise "
    "each image's own.",
)
@click.option(
    "--upright/--no-upright",
    default=None,
    help="Whether to apply EXIF rotation. Default: apply it, unless annotations were drawn on the "
    "pixels as stored. --no-upright also ignores the affines of NIfTI masks.",
)
@click.option(
    "--label-level",
    type=click.IntRange(1),
    metavar="N",
    help="Which level of folders names the classes, where 1 is the outermost below any split. "
    "Default: detected.",
)
@click.option(
    "--first-pixel",
    type=click.IntRange(0, 1),
    metavar="0|1",
    help="Pascal VOC: what boxes count from. Default: 1 in Pascal VOC's own files, otherwise 0.",
)
@click.option(
    "--time-unit",
    type=click.Choice(["s", "ms", "us", "ns"]),
    help="Events in HDF5: the unit of their times. Needed if the times are floats. Default: us, "
    "or s for SHD and SSC.",
)
@click.option(
    "--sensor-size",
    metavar="WxH",
    callback=_parse_sensor_size,
    help="Events: the sensor's width and height in pixels. Default: the one that the files "
    "state, or else the smallest that holds their events.",
)
@click.option(
    "--drop-outside",
    is_flag=True,
    help="Events: drop and count those outside the sensor, instead of failing.",
)
@click.option(
    "--chip",
    metavar="NAME",
    help="AEDAT 2: the chip, for files whose header names no known one: dvs128, davis240, "
    "davis346 or davis640. Default: dvs128 if the header names none.",
)
@click.option(
    "--stacked",
    is_flag=True,
    help="Arrays: make a row for each index of the first axis, instead of for each file.",
)
@_list_option(
    "--columns",
    "Tables, arrays and LeRobot: import only these fields, variables or features. Default: all.",
)
@_list_option("--media", "Tables: fields that hold the names of files to load.")
@_list_option("--labels", "Tables: fields to combine into one list, in a column called labels.")
@click.option("--label", metavar="FIELD", help="Tables: the field that holds each row's class.")
@click.option(
    "--delimiter",
    metavar="CHAR",
    help="CSV: the separator between fields, or \\t for a tab. Default: detected.",
)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark. Default: detected."
)
@click.option(
    "--dates",
    type=click.Choice(["dmy", "mdy", "text"]),
    help="CSV: read dates as day first or month first, or keep them as text. Default: detected.",
)
@_list_option("--missing", "CSV: words that mean a missing value in every column, such as NA.")
@_list_option("--text", "CSV: columns to keep as text, even if most of their cells are numbers.")
@click.option(
    "--quotes/--no-quotes",
    default=None,
    help="CSV: whether quotes enclose cells, or are plain text. Default: they enclose cells, "
    "unless they do not pair up in a file of tabs.",
)
@click.option(
    "--header-line",
    type=click.IntRange(0),
    metavar="N",
    help="CSV: the line that has the column names, counted from 1, or 0 if there is none. "
    "Default: detected.",
)
@click.option(
    "--encoding",
    default="utf-8-sig",
    metavar="NAME",
    help="The encoding of text files. Default: UTF-8.",
)
@click.option(
    "--ray",
    is_flag=True,
    help="Run on the Ray cluster that is already running, and commit once at the end.",
)
@click.option(
    "--workers",
    type=click.IntRange(1),
    metavar="N",
    help="How many threads read the inputs. Default: one for each core, up to 8.",
)
@click.option(
    "--commit-every",
    type=click.IntRange(1),
    metavar="N",
    help="Commit after every N inputs. Default: every 10 seconds, or once at the end with "
    "--if-exists replace.",
)
@store_option("--storage-option", "storage_options", "DEST")
@store_option("--source-option", "source_options", "SRC")
def import_command(source: str, path: str, **options: Any) -> None:
    """Make a dataset at DEST from the files in SRC.

    SRC is a folder, a file, a zip or a tar, local or remote. After an interruption, run the same
    command again to finish. `import` and `ingest` are the same command.
    """
    # Keeps logged warnings off stderr, since the final report lists the skipped inputs.
    logging.getLogger("chunkwell").addHandler(logging.NullHandler())
    say(ingest(source, path, report=say, **options))
