import pytest

import chunkwell as cw
from support import numbered


def test_tags_name_versions_and_do_not_move_unasked(new_path):
    ds = numbered(path := new_path(), 2)
    ds.tag("v1.0")
    with ds.writer() as writer:
        writer.append({"id": 2})
        writer.commit("one more")
    assert [(v.version, v.message, v.rows, v.tags) for v in ds.history()[1:]] == [
        (1, "", 2, ("v1.0",)),
        (2, "one more", 3, ()),
    ]
    assert cw.open(path, "v1.0")["id"][:].tolist() == [0, 1]
    for name in "v1.0", "../latest", "7":
        with pytest.raises(cw.ChunkwellError, match="tag"):
            ds.tag(name)
    ds.untag("v1.0")
    with pytest.raises(cw.DatasetNotFoundError, match="no tag"):
        cw.open(path, "v1.0")


def test_restore_gets_past_a_damaged_newest_manifest(new_path):
    with numbered(path := new_path(), 2).writer() as writer:
        writer.append({"id": 2})
    (path / "versions/2.json").write_bytes(b"")
    cw.open(path, 1).restore(1)
    with (ds := cw.open(path)).writer() as writer:
        writer.append({"id": 9})
    with pytest.raises(cw.CorruptionError, match="gc cannot tell"):
        ds.gc()
    assert ds.gc(grace=0).versions == [0, 1, 2, 3]
    assert cw.open(path)["id"][:].tolist() == [0, 1, 9]
