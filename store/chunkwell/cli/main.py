"""The `chunkwell` command group, and the entry point that turns errors into exit codes."""

import sys

import click

from chunkwell.cli import curation, maintenance, reading
from chunkwell.cli.common import say
from chunkwell.cli.importing import import_command
from chunkwell.errors import ChunkwellError
from chunkwell_encoders.kernels import WHY_REFERENCE

_KERNELS = (
    f"kernels: reference ({WHY_REFERENCE.replace('%', '%%')})"
    if WHY_REFERENCE
    else "kernels: compiled"
)
_COMMANDS = [
    import_command,
    *(reading.info, reading.show, reading.browse, reading.verify, reading.copy, reading.export),
    *(maintenance.log, maintenance.tag, maintenance.restore, maintenance.compact, maintenance.gc),
    *(curation.query, curation.views, curation.branch, curation.merge, curation.diff),
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    package_name="chunkwell", message=f"%(prog)s, version %(version)s\n{_KERNELS}"
)
def chunkwell() -> None:
    """A chunked, columnar tensor store.

    A DATASET is a folder or a URL. Run `chunkwell COMMAND --help` for a command's options. The exit
    status is 0 on success, 1 on a failure and 2 on a wrong command line.
    """


chunkwell.add_command(import_command, "ingest")


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 on success, 1 on a failure and 2 on a wrong command line."""
    try:
        chunkwell(arguments, prog_name="chunkwell")
    except (ChunkwellError, OSError) as error:
        say(f"error: {error}", err=True)
        sys.exit(1)
