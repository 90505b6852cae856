"""Packed events are an addition to format 1. The first release must refuse them, and only them."""

import copy
import dataclasses
import json
import pickle

import pytest

import chunkwell as cw
from recordings import sliding
from support import assert_same, event_digest, events, in_planes, write

SENSOR = (34, 34, 2)
PACKED, PLANES = cw.Events(SENSOR), in_planes(cw.Events(SENSOR))
RECORDINGS = [events(count, seed=count) for count in (0, 50, 40_000)]
DIGESTS = list(map(event_digest, RECORDINGS))


@pytest.fixture
def first_release(first_release):
    """With `show`, which prints each recording's digest."""
    start = """
import hashlib, numpy as np
def show(ds):
    for row in ds["x"]:
        print(hashlib.sha256(np.stack([row[n] for n in "txyp"], 1).astype("<i8")).hexdigest())
"""
    return lambda code: first_release(start + code)


def newest_manifest(path):
    return json.dumps(json.loads(max((path / "versions").glob("*.json")).read_bytes()))


def test_every_new_column_is_marked_as_packed(new_path):
    copies = pickle.loads(pickle.dumps(PACKED)), copy.deepcopy(PACKED), eval(f"cw.{PACKED!r}")
    stated = (cw.Events(SENSOR, compression=one) for one in ("zstd:1", "lz4", None))
    for kind in PACKED, *copies, *stated, dataclasses.replace(PACKED, nullable=True), PLANES:
        ds = write(path := new_path(), {"x": kind}, {"x": RECORDINGS})
        assert ('"packed": true' in newest_manifest(path)) == (kind is not PLANES)
        assert_same(ds["x"][:], RECORDINGS)
        assert ds.schema == {"x": kind}


def test_the_first_release_says_to_upgrade(tmp_path, first_release):
    write(tmp_path / "new", {"x": PACKED}, {"x": RECORDINGS})
    added = write(tmp_path / "added", {"n": cw.Json()}, {"n": [1, 2, 3]})
    added.add_column("x", PACKED, lambda row: RECORDINGS[row["n"] - 1])
    code = """
for name in "new", "added":
    try:
        show(cw.open(name))
    except cw.FormatVersionError as error:
        print(error)
"""
    assert ["upgrade" in line.lower() for line in first_release(code).splitlines()] == [True] * 2


def test_its_columns_stay_readable_to_it_whatever_is_put_in(tmp_path, first_release):
    first_release('cw.create("old", {"x": cw.Events((34, 34, 2))})')
    packed = write(tmp_path / "new", {"x": PACKED}, {"x": RECORDINGS})
    old = cw.open(tmp_path / "old")
    with old.writer() as writer:
        writer.extend({"x": RECORDINGS})
        writer.extend(packed)
    with old.writer() as writer:
        writer.update(0, {"x": RECORDINGS[0]})
    old.compact()
    write(tmp_path / "joined", old.schema, cw.concat([packed, old]))
    assert first_release('show(cw.open("old")), show(cw.open("joined"))').split() == DIGESTS * 5
    with packed.writer() as writer:
        writer.extend(old)
    assert list(map(event_digest, packed["x"])) == DIGESTS * 3


def test_each_release_cuts_what_the_other_wrote(tmp_path, first_release):
    write(tmp_path / "new", {"x": PLANES}, {"x": RECORDINGS * 2})
    output = first_release("""
new = cw.open("new")
new.verify()
show({"x": [new["x"].window(row, 1000, 90_000) for row in range(3)] + [new["x"][1, 5:9]]})
with cw.create("old", {"x": cw.Events((34, 34, 2))}).writer() as writer:
    writer.extend({"x": new["x"][:3]})
""")
    parts = [one[(one["t"] >= 1000) & (one["t"] < 90_000)] for one in RECORDINGS]
    assert output.split() == list(map(event_digest, [*parts, RECORDINGS[1][5:9]]))
    expected = sliding([{"events": one} for one in RECORDINGS], 70_000, 70_000)
    found = cw.open(tmp_path / "old").windows("x", "70ms")["x"][:]
    assert_same(found, [row["events"] for row in expected])
