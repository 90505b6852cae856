import os
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize(("ci", "outcome"), [("true", "error"), ("", "skipped")])
def test_without_the_real_files_ci_fails_and_other_runs_skip(tmp_path, ci, outcome):
    test = "tests/store/importers/formats/test_real_files.py"
    env = {**os.environ, "CI": ci, "CHUNKWELL_TEST_DATA": str(tmp_path / "absent")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert outcome in run.stdout.splitlines()[-1] and (run.returncode != 0) == bool(ci)
