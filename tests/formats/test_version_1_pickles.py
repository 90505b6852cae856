"""What the first release pickled must load, and give the same rows, in every later one."""

import pickle
import shutil
import sys
from pathlib import Path

import fsspec
import pytest

import chunkwell as cw
from chunkwell.spikes import Frames
from formats.version_1 import SCHEMA, row
from formats.version_1_rows import newest_rows
from support import assert_same

ROWS = newest_rows()
TAGGED = [{**row(n), "dropped": None} for n in range(60)]
URL = "memory://released/dataset"


@pytest.fixture(params=["as released", "pickled again"])
def load(request, tmp_path, monkeypatch):
    for name in "version_1.zip", "version_1_pickles.zip":
        shutil.unpack_archive(Path(__file__).with_name(name), tmp_path)
    monkeypatch.chdir(tmp_path)
    cw.copy("dataset", URL)

    def loaded(name):
        thing = pickle.loads((tmp_path / "pickles" / name).read_bytes())
        return thing if request.param == "as released" else pickle.loads(pickle.dumps(thing))

    yield loaded
    fsspec.filesystem("memory").rm(URL, recursive=True)


def only(rows, *names):
    return [{name: values[name] for name in names} for values in rows]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, ROWS) for name in ("handle", "pread", "remote", "mount", "offline mount")),
        ("tagged", TAGGED),
        ("slice", ROWS[50:2:-3]),
        ("listed", only([ROWS[9], ROWS[0], ROWS[9]], "json", "n")),
        ("filtered", ROWS[-10:]),
        ("concat", only(ROWS[1:3] + TAGGED, "json")),
        ("column", [values["events"] for values in ROWS]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_handles_and_views_give_their_rows(load, name, expected):
    assert_same(list(load(name)), expected)


def test_a_split_and_a_stream_give_the_same_rows(load):
    expected = load("expected")
    assert load("split")[:]["n"].tolist() == expected["split"]
    batches = [(batch["n"].tolist(), batch["video"].tolist()) for batch in load("stream")]
    assert batches == expected["stream"]


def test_schemas_and_options_are_equal_to_new_ones(load):
    assert load("schema") == {**SCHEMA, "n": cw.Tensor("int16", ())}
    assert load("history") == cw.open("dataset").history()
    clip, sampler, frames = load("options")
    assert (clip, sampler.column, frames) == (cw.Clip(4, 2), "label", Frames((640, 480, 2), 1000))


def test_a_handle_takes_changes_and_a_job_commits(load):
    with (ds := load("handle")).writer() as writer:
        writer.delete(0)
    assert_same(list(ds), ROWS[1:])
    job, fragment = load("job")
    job.commit([fragment])
    assert cw.open("copy")[:]["n"].tolist() == list(range(151))


def test_every_public_function_and_class_loads_by_its_released_name(first_release):
    """As in a pickle of `functools.partial(cw.open, path)`."""
    output = first_release("""
import inspect, pickle, chunkwell.spikes
for module in cw, cw.samplers, cw.spikes:
    for name in module.__all__:
        if not inspect.ismodule(value := getattr(module, name)):
            print(module.__name__, name, pickle.dumps(value).hex())
""")
    assert "chunkwell ingest" in output
    for module, name, pickled in map(str.split, output.splitlines()):
        assert pickle.loads(bytes.fromhex(pickled)) is getattr(sys.modules[module], name)
