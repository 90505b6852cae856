"""What release 0.2 imported goes on, and what it imported rightly is imported the same."""

import json

import pytest

import chunkwell as cw
from chunkwell_encoders.media.mp3 import mp3_frames
from media_files import aac, sound, video
from support import assert_same, encoded, label_names, lay_out, noise, write

PHOTOS = {
    f"train/{name}.png": encoded(noise(3, 3, seed=n))
    for n, name in enumerate(["ant/1", "cat/1", "cat/3"])
}
SOURCES = {
    "photos": PHOTOS,
    "events": {"0/a.bin": bytes([5, 6, 128, 1, 0] * 50), "1/a.bin": bytes([1, 2, 0, 1, 0])},
    "boxes": {"a.png": encoded(noise(3, 3)), "a.xml": "<annotation><size/></annotation>"},
    "table": {"a.csv": "n,word,day\n1,x,25.03.2024\n,y z,\n"},
    "long table": {"a.csv": "n,word\n" + "".join(f"{n or ''},w{n}\n" for n in range(9000))},
    "lists": {"a.jsonl": "".join(f'{{"a": [{n}.5], "b": "{n}"}}\n' for n in range(3000))},
    "records": {"a.jsonl": '{"a": [1, {"b": null}], "c": 0.5}\n{"a": 2}'},
}


@pytest.mark.parametrize("name", SOURCES)
def test_its_finished_imports_resume_even_after_edits(tmp_path, release_0_2, name):
    source = lay_out(tmp_path / "in", SOURCES[name])
    release_0_2('with cw.ingest("in", "old").writer() as w: w.delete(0)')
    old, new = cw.ingest(source, tmp_path / "old"), cw.ingest(source, tmp_path / "new")
    assert old.version == 2 and old.schema.keys() <= new.schema.keys()
    assert_same(old[:], new.select(columns=list(old.schema))[1:])


def test_its_imports_take_an_append_and_notice_a_change(tmp_path, release_0_2):
    source = lay_out(tmp_path / "in", PHOTOS | {"train/cat/2.png": b"?"})
    release_0_2('for name in "ab": cw.ingest("in", name, skip_bad=True)')
    lay_out(source, dict.fromkeys(["train/bee/1.png", "train/cat/2.png"], encoded(noise(2, 2))))
    for _ in range(2):
        ds = cw.ingest(source, tmp_path / "a", if_exists="append")
        assert label_names(ds) == ["ant", "cat", "cat", "bee", "cat"]
    lay_out(source, {"train/cat/3.png": encoded(noise(2, 2))})
    with pytest.raises(cw.DatasetExistsError, match="changed"):
        cw.ingest(source, tmp_path / "b", if_exists="append")


def test_release_0_1_reads_and_copies_todays_imports_but_adds_nothing(tmp_path, first_release):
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


def test_an_import_by_release_0_1_is_kept_or_replaced(tmp_path, first_release):
    source = lay_out(tmp_path / "in", PHOTOS)
    first_release('cw.ingest("in", "ds")')
    for if_exists in "resume", "append":
        with pytest.raises(cw.DatasetExistsError, match=r"release 0\.1.*replace"):
            cw.ingest(source, tmp_path / "ds", if_exists=if_exists)
    assert label_names(cw.open(tmp_path / "ds")) == ["ant", "cat", "cat"]
    assert cw.ingest(source, tmp_path / "ds", if_exists="replace")["split"][:] == ["train"] * 3


def test_release_0_2_goes_on_with_todays_import(tmp_path, release_0_2):
    """It cannot read today's ledger, so it compares the stored rows."""
    lines = [f"{n},w{n}\n" for n in range(9000)]
    cw.ingest(lay_out(tmp_path / "in", {"a.csv": "".join(["n,w\n", *lines[:-2]])}), tmp_path / "ds")
    lay_out(tmp_path / "in", {"a.csv": "".join(["n,w\n", *lines])})
    release_0_2('cw.ingest("in", "ds")')
    assert cw.ingest(tmp_path / "in", tmp_path / "ds")["n"][:].tolist() == list(range(9000))


def test_an_append_adds_the_columns_that_the_dataset_lacks(tmp_path):
    photos = {name[6:]: data for name, data in PHOTOS.items()}
    cw.ingest(lay_out(tmp_path / "first", photos), tmp_path / "imported")
    ds = write(tmp_path / "ds", (old := cw.open(tmp_path / "imported")).schema, old)
    more = {"val/cat/4.png": encoded(noise(2, 2)), "val/cat/metadata.csv": "file_name,age\n4.png,3"}
    for _ in range(2):  # The second time, the files' stamps differ, and their rows are compared.
        ds = cw.ingest(lay_out(tmp_path / "in", more), tmp_path / "ds", if_exists="append")
        assert ds["split"][:] == [None] * 3 + ["val"] and list(ds["age"]) == [None] * 3 + [3]


def dvs128(number):
    return {
        f"{number}.aedat": b"#!AER-DAT2.0\n# AEChip: DVS128\n"
        + bytes([0, 0, number, 4, 0, 0, 0, 9])
    }


def voc(number, source="PASCAL VOC2007"):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>"
    text = f"<annotation><source>{source}</source><object><name>a</name>{box}</object></annotation>"
    return {f"{number}.xml": text, f"{number}.png": encoded(noise(3, 3, seed=number))}


@pytest.mark.parametrize(("make", "cause"), [(dvs128, "transposed"), (voc, "boxes from 1")])
def test_an_append_never_mixes_conventions(tmp_path, release_0_2, make, cause):
    source = lay_out(tmp_path / "in", make(1))
    release_0_2("cw.ingest('in', 'old')")
    before = cw.open(tmp_path / "old")[:]
    assert_same(cw.ingest(source, tmp_path / "old")[:], before)
    with pytest.raises(cw.DatasetExistsError, match=f"{cause}.*replace"):
        cw.ingest(lay_out(source, make(2)), tmp_path / "old", if_exists="append", skip_bad=True)
    assert_same(cw.open(tmp_path / "old")[:], before)
    cw.ingest(source, tmp_path / "old", if_exists="replace")
    assert len(cw.ingest(lay_out(source, make(3)), tmp_path / "old", if_exists="append")) == 3


def test_what_release_0_2_read_rightly_takes_an_append(tmp_path, release_0_2):
    source = lay_out(tmp_path / "in", voc(1, "LabelImg"))
    release_0_2("cw.ingest('in', 'old')")
    ds = cw.ingest(lay_out(source, voc(2, "LabelImg")), tmp_path / "old", if_exists="append")
    assert [boxes.tolist() for boxes in ds["boxes"]] == [[[1, 1, 2, 2]]] * 2


def test_release_0_2_reads_todays_media_rightly_or_refuses_it(tmp_path, release_0_2):
    sounds = [
        sound("slow MP3"),
        sound("Vorbis"),
        sound("MP3")[next(mp3_frames(sound("MP3")))[0] :] + sound("MP3"),
        aac(),
    ]
    rows = [{"video": video("transport stream"), "audio": file} for file in sounds]
    ds = write(tmp_path / "ds", {"video": cw.VideoFile(), "audio": cw.Audio()}, rows)
    output = release_0_2("""
ds = cw.open("ds")
print(ds["video"][0, 20:30].sum())
for row in range(4):
    try:
        print(ds["audio"][row, -70_000:].tobytes().hex()[-999:])
    except cw.ChunkwellError:
        print("refused")
""")
    ends = [ds["audio"][row, -70_000:].tobytes().hex()[-999:] for row in range(2)]
    assert output.split() == [str(ds["video"][0, 20:30].sum()), *ends, "refused", "refused"]
