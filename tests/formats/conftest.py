import pytest

from releases import FIRST_RELEASE, RELEASE_0_2, path_of_release
from support import run_script


def _release(commit, tmp_path):
    """Runs code there, in the test's folder, and gives what it prints."""
    if (path := path_of_release(commit, tmp_path)) is None:
        pytest.skip("this copy of the source has no history")
    start = f"import chunkwell as cw\nassert {commit!r} in cw.__file__\n"
    return lambda code: run_script(tmp_path, start + code, env={"PYTHONPATH": path})


@pytest.fixture
def first_release(tmp_path):
    return _release(FIRST_RELEASE, tmp_path)


@pytest.fixture
def release_0_2(tmp_path):
    return _release(RELEASE_0_2, tmp_path)
