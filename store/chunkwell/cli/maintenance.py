"""The commands for history and upkeep."""

import click

from chunkwell.cli.common import at_version, say, takes_dataset
from chunkwell.dataset import Dataset
from chunkwell.util.arguments import size_text


@click.command()
@takes_dataset
@at_version
def log(dataset: Dataset) -> None:
    """List the versions, newest first.

    Each line has a version's number, time, row count, tags and message.
    """
    for version, time, message, rows, tags in reversed(dataset.history()):
        names = "".join(f" [{name}]" for name in tags)
        say(f"{version:>5}  {time:%Y-%m-%d %H:%M:%S} UTC  {rows:>9,} rows{names}  {message}")


@click.command()
@takes_dataset
@at_version
@click.argument("name")
@click.option("--delete", is_flag=True, help="Remove the tag NAME instead of adding it.")
def tag(dataset: Dataset, name: str, delete: bool) -> None:
    """Give a version the tag NAME, or remove that tag.

    gc never removes a tagged version.
    """
    (dataset.untag if delete else dataset.tag)(name)
    say(f"Removed {name}" if delete else f"Version {dataset.version} is {name}")


@click.command()
@takes_dataset
@click.argument("version")
def restore(dataset: Dataset) -> None:
    """Commit an earlier version's content as the newest version.

    VERSION is a number or a tag. The versions in between stay in the history.
    """
    dataset.restore(dataset.version)
    say(dataset)


@click.command()
@takes_dataset
def compact(dataset: Dataset) -> None:
    """Merge small chunks and drop deleted rows.

    Earlier versions keep the old chunks, so no space is freed until gc removes those versions.
    """
    dataset.compact()
    say(dataset)


@click.command()
@takes_dataset
@click.option(
    "--grace",
    default="7d",
    show_default=True,
    metavar="DURATION",
    help="Keep the versions that were replaced, and the files that were written, within this "
    "time. A number with s, m, h or d, such as 12h.",
)
@click.option("--dry-run", is_flag=True, help="Report what would be removed, and remove nothing.")
def gc(dataset: Dataset, grace: str, dry_run: bool) -> None:
    """Free space by removing old versions and unused files.

    Versions that are tagged, or that a branch or a saved view needs, are kept.
    """
    versions, files, size = dataset.gc(grace, dry_run)
    done = "Would remove" if dry_run else "Removed"
    say(f"{done} {len(versions):,} versions and {files:,} files of {size_text(size)}")
