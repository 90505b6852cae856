"""The source of an earlier release, from git, for running beside today's."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

FIRST_RELEASE, RELEASE_0_2 = RELEASES = "b445e96", "e0e8551"


def path_of_release(commit, folder):
    """A PYTHONPATH that gives that release. None where this copy of the source has no history."""
    command = ["git", "archive", commit, "store", "encoders"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if archive.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / commit, filter="data")
    return os.pathsep.join(str(folder / commit / name) for name in ("store", "encoders"))
