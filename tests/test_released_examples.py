"""A program that follows a release's docs keeps working, so each release's examples still run."""

import re
import subprocess

import pytest

from releases import RELEASES
from support import DATA, ROOT, run_script


def _git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout


def _examples(commit):
    pages = _git("ls-tree", "--name-only", commit, "README.md", "docs/").split()
    for page in (page for page in pages if page.endswith(".md")):
        if found := re.findall(r"```python\n(.*?)```", _git("show", f"{commit}:{page}"), re.S):
            yield pytest.param("\n".join(found), id=f"{commit} {page}")


# Without the history there are no cases, which is a skip, and so a failure in CI.
@pytest.mark.parametrize("code", [page for commit in RELEASES for page in _examples(commit)])
def test_a_released_pages_examples_run(tmp_path, code):
    if 'ingest("coco"' in code:
        if not DATA.exists():
            pytest.skip(f"the real files are not in {DATA}")
        (tmp_path / "coco").symlink_to((DATA / "coco/tiny_coco").resolve())
    run_script(tmp_path, code)
