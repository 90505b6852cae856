"""The `chunkwell` command group, and the entry point that turns errors into exit codes."""

import sys

import click

from chunkwell import __version__
from chunkwell.cli import curation, maintenance, reading
from chunkwell.cli.common import say
from chunkwell.cli.importing import import_command
from chunkwell.errors import ChunkwellError
from chunkwell_encoders.forks import imported

_COMMANDS = [
    import_command,
    *(reading.info, reading.describe, reading.show, reading.browse, reading.verify),
    *(reading.copy, reading.export),
    *(maintenance.log, maintenance.tag, maintenance.restore, maintenance.compact, maintenance.gc),
    *(curation.query, curation.views, curation.branch, curation.merge, curation.diff),
]


def _show_version(context: click.Context, _option: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo(f"{context.info_name}, version {__version__}")
        for name, state in imported("chunkwell_encoders.fast_paths").fast_paths().items():
            click.echo(f"{name}: {state}")
        context.exit()


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the fast paths in use, and exit.",
)
def chunkwell() -> None:
    """A chunked, columnar tensor store.

    A DATASET is a folder or a URL. Run `chunkwell COMMAND --help` for a command's options. The exit
    status is 0 on success, 1 on a failure and 2 on a wrong command line.
    """


chunkwell.add_command(import_command, "ingest")


class _WithoutPandas:
    """pyarrow imports pandas wherever it finds it, which takes a third of a small query's time."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 on a failure and 2 on a wrong command line."""
    if arguments is None and sys.argv[1:2] == ["query"]:
        sys.meta_path.insert(0, _WithoutPandas())
    try:
        chunkwell(arguments, prog_name="chunkwell")
    except (ChunkwellError, OSError) as error:
        say(f"error: {error}", err=True)
        sys.exit(1)
