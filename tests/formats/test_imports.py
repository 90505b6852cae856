"""What the first release imported goes on, and what it imported rightly is imported the same."""

import json

import pytest

import chunkwell as cw
from media_files import sound, video
from support import assert_same, encoded, label_names, lay_out, noise, tar_of

PHOTOS = {
    f"train/{name}.png": encoded(noise(3, 3, seed=n))
    for n, name in enumerate(["ant/1", "cat/1", "cat/3"])
}
SOURCES = {
    "photos": PHOTOS,
    "events": {"0/a.bin": bytes([5, 6, 128, 1, 0] * 50), "1/a.bin": bytes([1, 2, 0, 1, 0])},
    "boxes": {"a.png": encoded(noise(3, 3)), "a.xml": "<annotation><size/></annotation>"},
    "table": {"a.csv": "n,word,day\n1,x,25.03.2024\n,y z,\n"},
    "records": {"a.jsonl": '{"a": [1, {"b": null}], "c": 0.5}\n{"a": 2}'},
}


@pytest.mark.parametrize("name", SOURCES)
def test_its_finished_imports_resume_even_after_edits(tmp_path, first_release, name):
    source = lay_out(tmp_path / "in", SOURCES[name])
    first_release('with cw.ingest("in", "old").writer() as w: w.delete(0)')
    old, new = cw.ingest(source, tmp_path / "old"), cw.ingest(source, tmp_path / "new")
    assert old.version == 2 and old.schema.keys() <= new.schema.keys()
    assert_same(old[:], new.select(columns=list(old.schema))[1:])


def test_its_imports_take_an_append_and_notice_a_change(tmp_path, first_release):
    source = lay_out(tmp_path / "in", PHOTOS | {"train/cat/2.png": b"?"})
    first_release('for name in "ab": cw.ingest("in", name, skip_bad=True)')
    lay_out(source, dict.fromkeys(["train/bee/1.png", "train/cat/2.png"], encoded(noise(2, 2))))
    for _ in range(2):
        ds = cw.ingest(source, tmp_path / "a", if_exists="append")
        assert label_names(ds) == ["ant", "cat", "cat", "bee", "cat"]
    lay_out(source, {"train/cat/3.png": encoded(noise(2, 2))})
    with pytest.raises(cw.DatasetExistsError, match="changed"):
        cw.ingest(source, tmp_path / "b", if_exists="append")


def test_it_reads_collects_and_copies_todays_imports_but_adds_nothing(tmp_path, first_release):
    source = lay_out(tmp_path / "in", {name[6:]: data for name, data in PHOTOS.items()})
    cw.create(tmp_path / "new", {"x": cw.Json()})
    cw.ingest(source, tmp_path / "new", if_exists="replace")
    lay_out(source, {"cat/4.png": encoded(noise(2, 2))})
    output = first_release("""
import json
ds = cw.open("new")
ds.gc(grace=0)
try:
    cw.ingest("in", "new")
except cw.DatasetExistsError:
    print(json.dumps(cw.copy(ds, "copy")["path"][:]))
""")
    paths = ["ant/1.png", "cat/1.png", "cat/3.png"]
    assert json.loads(output) == paths
    for name in "new", "copy":
        assert cw.ingest(source, tmp_path / name)["path"][:] == [*paths, "cat/4.png"]


def test_videos_and_sounds_that_the_first_release_imported_keep_their_columns(
    tmp_path, first_release
):
    members = [
        (f"{n}.{suffix}", data)
        for n in "ab"
        for suffix, data in (("mp4", video()), ("wav", sound()))
    ]
    files = {"shards/0.tar": tar_of(members), "mixed/a.png": encoded(noise(2, 2))}
    lay_out(tmp_path, files | {f"mixed/{n}.mp4": video() for n in "abc"})
    first_release("cw.ingest('shards', 'from shards'), cw.ingest('mixed', 'from mixed')")
    lay_out(tmp_path, {"shards/1.tar": tar_of([("c.mp4", b"cut"), ("c.wav", sound())])})
    ds = cw.ingest(tmp_path / "shards", tmp_path / "from shards", if_exists="append")
    assert ds["mp4"][:] == [video(), video(), b"cut"] and ds.schema["wav"] == cw.Bytes()
    assert cw.ingest(tmp_path / "mixed", tmp_path / "from mixed").columns == ["image", "path"]
