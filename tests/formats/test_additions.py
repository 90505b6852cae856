"""Tiles, new kinds and bfloat16 add to format 1. The first release must refuse them."""

import json

import numpy as np
import pytest

import chunkwell as cw
from releases import path_of_release
from support import assert_same, encoded, noise, numbered, run_script, write

ADDED = {
    "tiled tensor": (cw.Tensor("uint8", tile=(4, 4)), noise(9, 9)),
    "tiled image": (cw.Image(tile=(4, 4)), noise(9, 9)),
    "tiled mask": (cw.Mask("uint8", tile=(4, 4)), noise(9, 9)),
    "bfloat16": (cw.Tensor("bfloat16"), [1.5]),
    "boxes": (cw.Boxes(), []),
    "keypoints": (cw.Keypoints(2), []),
    "unpaired keypoints": (cw.Keypoints(2, []), []),
    "image list": (cw.ImageList(), [noise(2, 2)]),
    "labels": (cw.Labels(["a"]), [0]),
    "video file": (cw.VideoFile(nullable=True), None),
    "audio": (cw.Audio(nullable=True), None),
    "records": (cw.Records([("t", "i8")]), [(1,)]),
}


def test_the_first_release_says_to_upgrade(tmp_path, first_release):
    for name, (kind, value) in ADDED.items():
        write(tmp_path / name, {"n": cw.Json(), "x": kind}, [{"n": 1, "x": value}])
    output = first_release(f"""
import ml_dtypes
for name in {list(ADDED)}:
    try:
        cw.open(name)
    except cw.FormatVersionError as error:
        print("upgrade" in str(error))
""")
    assert output.split() == ["True"] * len(ADDED)


def test_the_first_release_reads_untiled_columns_and_collects_no_tiles(tmp_path, first_release):
    plain = {"a": cw.Tensor("uint8"), "b": cw.Image(), "c": cw.Mask("uint8")}
    schema = {**plain, "x": ADDED["tiled tensor"][0]}
    ds = write(tmp_path / "ds", schema, [dict.fromkeys(schema, noise(9, 9))])
    ds.tag("tiled")
    ds.drop_column("x")
    output = first_release("""
ds = cw.open("ds")
print([value.tolist() for value in ds[0].values()])
try:
    ds.gc(grace=0)
except cw.FormatVersionError:
    pass
""")
    assert json.loads(output) == [noise(9, 9).tolist()] * 3
    assert_same(cw.open(tmp_path / "ds", "tiled")[0]["x"], noise(9, 9))


def test_a_coco_import_of_the_first_release_crops_once_its_boxes_are_declared(
    tmp_path, first_release
):
    (source := tmp_path / "coco").mkdir()
    note = {"category_id": 1, "bbox": [10, 4, 6, 8], "keypoints": [11, 5, 2]}
    document = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(2)],
        "annotations": [{"id": n, "image_id": n, **note} for n in range(2)],
        "categories": [{"id": 1, "name": "cat", "keypoints": ["nose"]}],
    }
    (source / "instances.json").write_text(json.dumps(document))
    (source / "0.png").write_bytes(encoded(noise(20, 20, 3)))
    (source / "1.png").write_bytes(encoded(noise(20, 20, 3)))
    first_release('cw.ingest("coco", "old")')
    old, crop = (
        cw.open(tmp_path / "old"),
        cw.crops.Center(10, instances=["boxes", "labels", "masks"]),
    )
    with pytest.raises(cw.UsageError, match=r"'boxes'.*replace=True"):
        old.stream(crop=crop)
    old.add_column("boxes", cw.Boxes("xywh"), values=old["boxes"], replace=True)
    (batch,) = old.stream(crop=crop)
    assert_same(batch["boxes"], [np.array([[5, 0, 5, 7]], np.float32)] * 2)


def test_release_0_2_refuses_unpaired_keypoints_and_a_state_inside_a_dealt_epoch(tmp_path):
    if (path := path_of_release("e0e8551", tmp_path)) is None:
        pytest.skip("this copy of the source has no history")
    for name, pairs in {"unknown": None, "paired": [(0, 1)], "unpaired": []}.items():
        write(tmp_path / name, {"x": cw.Keypoints(2, pairs)}, [{"x": []}])
    stream = numbered(tmp_path / "ds", 9).stream(2, sampler=cw.samplers.Balanced("id"))
    next(iter(stream))
    code = f"""
        import chunkwell as cw
        print(cw.open("unknown").schema["x"], cw.open("paired").schema["x"].flip_pairs)
        stream = cw.open("ds").stream(2, sampler=cw.samplers.Balanced("id"))
        stream.load_state_dict({stream.state_dict()})
        for call in lambda: cw.open("unpaired"), lambda: list(stream):
            try:
                call()
            except cw.ChunkwellError as error:
                print(type(error).__name__)
    """
    output = run_script(tmp_path, code, env={"PYTHONPATH": path})
    assert output == "Keypoints(2) ((0, 1),)\nFormatVersionError\nUsageError\n"


def test_release_0_2_reads_lists_of_pictures_with_cuts_and_refuses_new_views(tmp_path, release_0_2):
    lists = [[noise(9 + at, 20, 3) for at in range(3)], []]
    schema = {"x": cw.ImageList(), "tokens": cw.Tensor("int64")}
    ds = write(tmp_path / "ds", schema, {"x": lists, "tokens": [[1, 2, 3], []]})
    ds.pack("tokens", 2).save("packed")
    ds.steps({"x": 0}).select([1]).save("steps")
    ds.nearest("tokens", [1, 1, 1]).save("near")
    output = release_0_2("""
ds = cw.open("ds")
ds.verify()
for name in "packed", "steps", "near":
    try:
        ds.view(name)
    except cw.CorruptionError as error:
        assert "later release" in str(error)
    else:
        raise SystemExit(name)
print([picture.tolist() for picture in ds[0]["x"]])
ds.gc(grace=0)
with cw.create("theirs", ds.schema).writer() as writer:
    writer.extend(ds)
""")
    assert json.loads(output) == [picture.tolist() for picture in lists[0]]
    assert_same(ds.view("steps")[0]["x"], lists[0][1])
    theirs = cw.open(tmp_path / "theirs").steps({"x": [1, 0]})
    assert_same(theirs["x"][:], [[lists[0][min(at + 1, 2)], lists[0][at]] for at in range(3)])
