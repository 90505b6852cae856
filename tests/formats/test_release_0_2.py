"""What release 0.2 stored or pickled must open, whole, in every later release."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

import chunkwell as cw
from formats import release_0_2 as release
from formats.release_0_2 import MEDIA, SCHEMA, main_rows, row, start_of
from media_files import heard, played
from support import assert_same

ROWS = main_rows()
ON_BRANCH = [*map(row, range(5)), {**row(5), "n": row(50)["n"]}]
PICKED = [{name: row(n)[name] for name in ("n", "volume")} for n in (5, 2)]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("release_0_2.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def load(name):
    return pickle.loads(Path("pickles", name).read_bytes())


def expected(name):
    return json.loads(Path("expected.json").read_text())[name]


@pytest.mark.parametrize("pread", [False, True])
def test_every_value_reads(pread):
    ds = cw.open("dataset", pread=pread)
    ds.verify()
    assert ds.schema == SCHEMA
    assert_same(list(ds), ROWS)
    assert_same(ds["volume"][2, 3:, 1:5, ::2], row(3)["volume"][3:, 1:5, ::2])
    assert_same(ds["events"].window(1, 2**40 + 450_000, None), row(1)["events"][18_000:])


def test_video_and_sound_read_whole_and_in_part():
    ds = cw.open("media")
    for number, (video, sound) in enumerate(pickle.loads(Path("media-files").read_bytes())):
        frames, samples = played(video)[0], heard(sound)
        assert (ds["video"].raw(number), ds["audio"].raw(number)) == (video, sound)
        assert_same(ds[number], {"video": frames, "audio": samples})
        assert_same(ds["video"][number, 12:], frames[12:])
        assert_same(ds["audio"][number, -400:], samples[-400:])


def check_windows(view):
    assert view["n"][:].tolist() == [n for n in release.MAIN for _ in range(2)]
    for window in view:
        events, start = row(int(window["n"]))["events"], window["window_start"]
        events["t"] -= start
        assert_same(window["events"], events[(events["t"] >= 0) & (events["t"] < 100_000)])
        assert window["pair"].tolist() == [window["n"], 7]


def test_branches_tags_and_saved_views_read():
    ds = cw.open("dataset")
    assert ds.branches() == ["main", "nested", "open"]
    assert ds.views() == ["joined", "picked", "some-windows", "windows"]
    assert_same(list(cw.open("dataset", branch="nested")), ON_BRANCH[1:])
    assert_same(list(cw.open("dataset", "first")), list(map(row, range(6))))
    assert_same(list(cw.open("dataset", "on-branch")), ON_BRANCH)
    assert_same(list(ds.view("picked")), PICKED)
    assert ds.view("joined")["n"][:].tolist() == [0, 50]
    check_windows(windows := ds.view("windows"))
    assert_same(list(ds.view("some-windows")), [windows[3], windows[0]])


def test_rows_are_followed_through_what_was_compacted_and_merged():
    for changes in cw.open("dataset").diff("first"), load("diff"):
        found = changes.added, changes.deleted, changes.updated, changes.updated_from
        assert [numbers.tolist() for numbers in found] == [[5], [2], [3], [4]]
    assert cw.open("imported").diff("all").deleted.tolist() == list(range(0, 60, 3))


def test_it_takes_further_changes():
    ds = cw.open("dataset")
    ds.merge_branch("open")
    with ds.writer() as writer:
        writer.append(row(8))
    ds.compact()
    ds.gc(grace=0)
    assert_same(list(ds), [*ROWS[:4], ON_BRANCH[5], ROWS[5], row(8)])
    assert_same(list(ds.view("picked")), PICKED)


def test_an_import_knows_what_it_has_taken_in():
    ds = cw.ingest(range(61), "imported", lambda n: {"n": n}, if_exists="append")
    assert ds["n"][:].tolist() == [*(n for n in range(60) if n % 3), 60]
    Path("mended").touch()
    for name, order in ("unfinished", [*range(9)]), ("skipping", [0, 1, 2, 3, 4, 6, 7, 8, 5]):
        assert 4 <= len(cw.open(name)) < 9
        assert (
            cw.ingest(range(9), name, release.item, schema=release.ITEM)["n"][:].tolist() == order
        )


@pytest.mark.parametrize("name", ["crop", "patch", "sequential", "window", "long"])
def test_a_stream_resumes_with_the_same_rows_and_draws(name):
    stream, key = release.streams(cw.open("dataset"))[name]
    stream.load_state_dict(expected(name)["state"])
    assert start_of(stream, key) == expected(name)["batches"][1:]


def test_pickled_handles_and_views_give_their_rows():
    for name in "handle", "offline mount":
        assert_same(list(load(name)), ROWS)
    assert_same(list(load("branch")), ON_BRANCH)
    assert_same(list(load("query")), [values for values in ROWS if values["label"]][::-1])
    assert_same(list(load("saved view")), PICKED)
    assert_same(list(load("column")), [values["volume"] for values in ROWS])
    assert load("split")["n"][:].tolist() == expected("split")
    check_windows(load("windows"))


def test_pickled_kinds_and_options_equal_new_ones():
    assert load("schema") == {**SCHEMA, **MEDIA}
    assert load("options") == release.options()
    assert {cw.open, cw.Boxes, cw.crops.Patch, cw.samplers.Sequential} < {*load("public names")}


def test_a_pickled_job_commits():
    job, fragment = load("job")
    job.commit([fragment])
    assert_same(list(cw.open("dataset")), [*ROWS, row(7)])
