"""The commands for history and upkeep."""

import click

from chunkwell.cli.common import at_version, say, takes_dataset
from chunkwell.dataset import Dataset
from chunkwell.util.arguments import size_text


@click.command()
@takes_dataset
@at_version
def log(dataset: Dataset) -> None:
    """List the versions, newest first."""
    for version, time, message, rows, tags in reversed(dataset.history()):
        names = "".join(f" [{name}]" for name in tags)
        say(f"{version:>5}  {time:%Y-%m-%d %H:%M:%S} UTC  {rows:>9,} rows{names}  {message}")


@click.command()
@takes_dataset
@at_version
@click.argument("name")
@click.option("--delete", is_flag=True, help="Remove the tag.")
def tag(dataset: Dataset, name: str, delete: bool) -> None:
    """Name a version, which also keeps gc from removing it."""
    (dataset.untag if delete else dataset.tag)(name)
    say(f"Removed {name}" if delete else f"Version {dataset.version} is {name}")


@click.command()
@takes_dataset
@click.argument("version")
def restore(dataset: Dataset) -> None:
    """Commit the content of VERSION, a number or a tag, as the newest."""
    dataset.restore(dataset.version)
    say(dataset)


@click.command()
@takes_dataset
def compact(dataset: Dataset) -> None:
    """Merge small chunks and drop deleted rows. Run gc to free the space."""
    dataset.compact()
    say(dataset)


@click.command()
@takes_dataset
@click.option("--grace", default="7d", show_default=True, help="Keep what is newer: 30m, 12h, 7d.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def gc(dataset: Dataset, grace: str, dry_run: bool) -> None:
    """Remove old, untagged versions and the files that no other needs."""
    versions, files, size = dataset.gc(grace, dry_run)
    done = "Would remove" if dry_run else "Removed"
    say(f"{done} {len(versions):,} versions and {files:,} files of {size_text(size)}")
