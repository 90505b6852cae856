"""What the first release stored must open, whole, in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import chunkwell as cw
from formats.version_1 import ATTRS, ROWS, SCHEMA, STREAMS, given, row
from formats.version_1_rows import newest_rows
from support import assert_same


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("pread", [False, True])
def test_every_value_reads(stored, pread):
    ds = cw.open(stored / "dataset", pread=pread)
    ds.verify()
    assert ds.schema == {**SCHEMA, "n": cw.Tensor("int16", ())}
    assert_same(dict(ds.attrs), ATTRS)
    assert_same(list(ds), newest_rows())
    assert_same([ds[n] for n in range(len(ds))], newest_rows())


def test_history_tags_and_parts_of_samples_read(stored):
    history = cw.open(stored / "dataset").history()
    assert [(v.version, v.rows, v.tags) for v in history] == [(1, 60, ("first-60",)), (5, 67, ())]
    ds = cw.open(stored / "dataset", "first-60")
    assert_same(list(ds), [{**row(n), "dropped": None} for n in range(60)])
    assert_same(ds["blosc"][5, 700:703], row(5)["blosc"][700:703])
    assert_same(ds["video"][5, 1], row(5)["video"][1])
    assert_same(
        ds["events"].window(5, 2**40 + 60_000, 2**40 + 60_009), row(5)["events"][20_000:20_003]
    )


def test_it_takes_further_changes(stored):
    ds = cw.open(stored / "dataset")
    with ds.writer() as writer:
        writer.append({**given(ROWS), "n": ROWS})
    ds.compact()
    ds.gc(grace=0)
    assert_same(list(ds), [*newest_rows(), {**row(ROWS), "n": np.array(ROWS, np.int16)}])


def test_a_copy_of_an_import_reads(stored):
    ds = cw.open(stored / "copy")
    assert ds[:]["n"].tolist() == list(range(150))


@pytest.mark.parametrize("name", STREAMS)
def test_a_saved_stream_resumes_in_the_same_order(stored, name):
    saved = json.loads((stored / "streams.json").read_text())[name]
    stream = cw.open(stored / "dataset").stream(8, columns=["n"], **STREAMS[name])
    stream.load_state_dict(saved["state"])
    assert [batch["n"].tolist() for batch in stream] == saved["rest"]
