import io
import random

import pytest

import chunkwell as cw
from chunkwell.importers.archives import Archive
from chunkwell.importers.files import File
from support import assert_same, encoded, imported, lay_out, noise, tar_of

MEMBERS = [(f"{n}.png", encoded(noise(30, 30, seed=n))) for n in range(40)]


@pytest.mark.parametrize("mode", ["w:gz", "w:bz2", "w:xz"])
def test_a_compressed_tar_is_unpacked_once_in_whatever_order_it_is_read(mode):
    class Counted(io.BytesIO):
        total = 0

        def read(self, size=-1):
            Counted.total += len(data := super().read(size))
            return data

    data = tar_of(MEMBERS, mode)
    archive = Archive(File("a.tar.gz", len(data), lambda _: Counted(data)))
    files = random.Random(0).sample(archive.open(), len(MEMBERS))
    assert {file.path: file.read() for file in files} == dict(MEMBERS)
    assert Counted.total < 5 * len(data)
    archive.close()


def test_tars_that_were_joined_give_all_their_files(tmp_path, new_path):
    lay_out(
        tmp_path, {"a.tar": tar_of(MEMBERS[:2]) + tar_of([*MEMBERS[2:4], ("0.png", MEMBERS[9][1])])}
    )
    ds, said = imported(tmp_path / "a.tar", new_path())
    assert_same(ds["image"][:], [noise(30, 30, seed=n) for n in (9, 1, 2, 3)])
    assert "later member of that name): 0.png" in said


@pytest.mark.parametrize("damage", ["header", "cut", "no end mark", "cut gzip", "checksum"])
def test_a_damaged_tar_is_not_taken_for_a_shorter_one(tmp_path, new_path, damage):
    plain, packed = tar_of(MEMBERS), tar_of(MEMBERS, "w:gz")
    data = {
        "header": plain.replace(b"20.png", b"XX.png"),
        "cut": plain[: plain.index(b"20.png") + 700],
        "no end mark": plain[: plain.index(b"20.png")],
        "cut gzip": packed[: len(packed) // 2],
        "checksum": packed[:-8] + bytes(8),
    }[damage]
    with pytest.raises(cw.InputError, match=r"cannot read .*a\.tar"):
        cw.ingest(lay_out(tmp_path, {"a.tar": data}) / "a.tar", new_path())
