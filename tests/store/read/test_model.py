"""Runs the histories of `read_model`, in processes whose fresh memory is poisoned."""

import os
import shutil
import subprocess
import sys

import pytest

from read_model import branches
from support import ROOT, SOAK, build_kernels, finish

# The environment of each block of histories. Torch takes seconds to import, so only some have it.
BLOCKS = {
    "compiled": {},
    "compiled, with torch": {"WITH_TORCH": "1"},
    "compiled, with S3": {"WITH_S3": "1"},
    "compiled, not linked": {"UNLINKED_KERNELS": "1"},
    "reference": {"CHUNKWELL_KERNELS": "0"},
    "reference, with torch and S3": {"CHUNKWELL_KERNELS": "0", "WITH_TORCH": "1", "WITH_S3": "1"},
}
SEEDS_A_BLOCK, ROUNDS = (30, 4) if SOAK else (10, 1)


def start(folder, seeds, env, prefix=()):
    path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT / "tests")]))
    settings = {"CHUNKWELL_KERNELS": "", "PYTHONMALLOC": "debug", "TMPDIR": str(folder)}
    return subprocess.Popen(
        [sys.executable, *prefix, "-m", "read_model", f"{seeds.start}:{seeds.stop}"],
        cwd=folder,
        env={**os.environ, **settings, **env, "PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.timeout(600)
@pytest.mark.parametrize("turn", range(ROUNDS))
@pytest.mark.parametrize("block", BLOCKS)
def test_every_way_to_read_agrees_with_the_model(tmp_path, request, record_property, block, turn):
    first, env = (turn * len(BLOCKS) + list(BLOCKS).index(block)) * SEEDS_A_BLOCK, BLOCKS[block]
    if "WITH_S3" in env:
        env = {**env, "S3_PORT": str(request.getfixturevalue("s3_port"))}
    output = finish(start(tmp_path, range(first, first + SEEDS_A_BLOCK), env), 590)
    assert output == f"{SEEDS_A_BLOCK} histories agreed with the model\n"
    record_property("histories of reading", SEEDS_A_BLOCK)


def copy_of_source(folder):
    """Returns the environment that runs the copy."""
    for package in "store", "encoders":
        shutil.copytree(ROOT / package, folder / package)
    return {"PYTHONPATH": os.pathsep.join(str(folder / name) for name in ("store", "encoders"))}


def test_the_model_finds_a_fault_that_depends_on_earlier_reads(tmp_path):
    """That of release 0.2.0: a row of a chunk that is cached decoded is left out of the reads."""
    env, kernel = copy_of_source(tmp_path), next(tmp_path.rglob("gather.c"))
    line = "done += read->end - read->start;"
    fault = "if (read->chunk->decoded.obj && !run_reads(read, 1)) continue;"
    kernel.write_text(kernel.read_text().replace(line, line + fault))
    build_kernels(tmp_path, ("-O1",))
    with pytest.raises(AssertionError, match=r"(?s)history \d+: .*Error"):
        finish(start(tmp_path, range(2 * SEEDS_A_BLOCK), env), 170)


@pytest.mark.may_skip
@pytest.mark.skipif(not SOAK, reason="only `make soak` runs enough histories")
@pytest.mark.timeout(1200)
def test_the_histories_take_every_branch_that_is_not_an_error(tmp_path, monkeypatch):
    env = copy_of_source(tmp_path)
    monkeypatch.setenv("LDFLAGS", "--coverage")
    build_kernels(tmp_path, branches.FLAGS)
    (settings := tmp_path / "settings").write_text(branches.SETTINGS)
    finish(start(tmp_path, range(350), env, ["-m", "coverage", "run", "--rcfile=settings"]), 1100)
    assert branches.missed(settings, tmp_path / "build") == []
