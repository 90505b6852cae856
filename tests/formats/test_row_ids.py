"""Ids in what earlier releases stored, and those releases beside ids and drafts."""

import json
import shutil
from pathlib import Path

import pytest
from xxhash import xxh3_64_intdigest

import chunkwell as cw
from support import files_under, numbered


def test_what_release_0_2_stored_has_ids_with_no_rewrite(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("release_0_2.zip"), tmp_path)
    before, first = files_under(tmp_path), cw.open(tmp_path / "imported", "all")
    layout = json.loads((tmp_path / "imported/versions/0.json").read_bytes())["layout"]
    origin = xxh3_64_intdigest(f"{layout} main".encode()) >> 1
    assert first.ids.tolist() == [((origin >> 1) + n) * 1_000_003 % 2**63 for n in range(60)]
    compacted = cw.open(tmp_path / "imported")
    assert compacted.ids.tolist() == [one for n, one in enumerate(first.ids) if n % 3]
    main, branch = (cw.open(tmp_path / "dataset", branch=name) for name in ("main", "open"))
    assert main.select(ids=branch.ids[[4, 0]])["n"][:].tolist() == [4, 0]
    assert files_under(tmp_path) == before


def test_release_0_2_keeps_ids_and_drafts_and_refuses_a_view_with_ids(tmp_path, release_0_2):
    ds, seen = numbered(tmp_path / "ds", 50), []
    ids, copy = ds.ids, cw.copy(ds, tmp_path / "copy")
    ds.select(columns=["id", "_id"]).save("with-ids")

    def twice(batch):
        seen.extend(batch["id"].tolist())
        if len(seen) == 40:
            raise KeyboardInterrupt
        return 2 * batch["id"]

    with pytest.raises(KeyboardInterrupt):
        ds.add_column("twice", ds.schema["id"], twice, batch_size=5)
    output = release_0_2("""
for name in "ds", "copy":
    with (ds := cw.open(name)).writer() as writer:
        writer.delete(0), writer.append({"id": 50})
    ds.compact(), ds.gc()
try:
    cw.open("ds").view("with-ids")
except cw.ChunkwellError as error:
    print(error)
""")
    assert "from a later release" in output
    ds.refresh().add_column("twice", ds.schema["id"], twice, batch_size=5)
    assert ds["twice"][:].tolist() == list(range(2, 102, 2))
    assert seen[-16:] == list(range(35, 51)) and len(seen) <= 40 + 20 + 16
    assert ds.ids[:-1].tolist() == copy.refresh().ids[:-1].tolist() == ids[1:].tolist()
    assert ds.ids[-1] != copy.ids[-1]
