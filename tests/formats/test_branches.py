"""The first release knows no branches or saved views. It must read main, and change nothing."""

import pytest

import chunkwell as cw
from support import flat, numbered


@pytest.mark.parametrize("pin", ["branch", "save"])
def test_the_first_release_reads_main_and_refuses_to_collect(tmp_path, first_release, pin):
    ds = numbered(tmp_path / "ds", 3)
    if mine := getattr(ds, pin)("mine"):
        mine.add_column("id", ds.schema["id"], values=[0, 1, 2], replace=True), mine.tag("theirs")
    ds.restore(0)
    ds.add_column("n", cw.Text(), str)
    ds = cw.create(tmp_path / "ds", ds.schema, overwrite=True)
    with ds.writer() as writer:
        writer.append({"id": 7, "n": ""})
    cw.copy(ds, tmp_path / "copy")
    output = first_release("""
ds = cw.open("ds")
print(ds[0]["id"], len(ds.history()))
for call in lambda: ds.gc(grace=0), lambda: cw.open("ds", 1).gc(grace=0), ds.compact:
    try:
        call()
    except cw.FormatVersionError as error:
        print("upgrade" in str(error))
try:
    cw.open("ds", "theirs")
except cw.DatasetNotFoundError:
    print(cw.open("copy").gc(grace=0).files)
""")
    assert output.split() == ["7", "7", "True", "True", "True", "0"]
    assert flat((mine or ds.view("mine")).stream()) == [0, 1, 2]


def test_diff_spans_the_first_releases_edits_but_not_its_renumbering(tmp_path, first_release):
    with (ds := numbered(tmp_path / "ds", 50)).writer() as writer:
        writer.delete(range(0, 50, 2))
    ds.compact()
    first_release("""
ds = cw.open("ds")
with ds.writer() as writer:
    writer.delete(0)
ds.compact()
""")
    assert cw.open(tmp_path / "ds", 4).diff(3).deleted.tolist() == [0]
    assert len(cw.open(tmp_path / "ds", 3).diff(1).deleted) == 25
    with pytest.raises(cw.UsageError, match=r"release 0\.1 compacts"):
        ds.refresh().diff(3)
