import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import chunkwell as cw
from support import assert_same, encoded, imported, lay_out, noise, tar_of

KEYS = ["a", "A", "x/a", "x.y/a", "1", "01"]


@pytest.fixture(params=["shards", "shards/0.tar"])
def load(request, tmp_path, new_path):
    def ingest(members, **options):
        lay_out(tmp_path, {"shards/0.tar": tar_of(members)})
        return imported(tmp_path / request.param, new_path(), **options)

    return ingest


def test_fields_are_decoded_by_their_extensions(load):
    fields = {"cls": b"2", "json": b"[1]", "seg.png": encoded(noise(3, 3)), "txt": b"hi"}
    ds, _ = load([(f"s.{field}", data) for field, data in fields.items()])
    expected = {
        "__key__": "s",
        "cls": np.array(2),
        "json": [1],
        "seg.png": noise(3, 3),
        "txt": "hi",
    }
    assert_same(list(ds), [expected])


@given(st.permutations([(key, field) for key in KEYS for field in ("txt", "b.txt")]))
def test_any_order_gives_the_same_samples(tmp_path_factory, names):
    members = [(f"{key}.{field}", f"{key}.{field}".encode()) for key, field in names]
    root = lay_out(tmp_path_factory.mktemp("shard"), {"in/0.tgz": tar_of(members, "w:gz")})
    for number, source in enumerate(["in", "in/0.tgz"]):
        rows = {row.pop("__key__"): row for row in cw.ingest(root / source, root / str(number))}
        assert rows == {key: {"txt": f"{key}.txt", "b.txt": f"{key}.b.txt"} for key in KEYS}


def test_samples_of_one_field(load):
    assert load([(f"{n}.mp", bytes([n])) for n in range(3)])[0]["mp"][:] == [b"\0", b"\1", b"\2"]


def test_a_key_that_repeats_gives_a_row_each_time_or_is_refused(load):
    members = [("k.txt", b"a"), ("k.cls", b"1"), ("k.TXT", b"b"), ("k.cls", b"2")]
    ds, said = load(members)
    assert (ds["txt"][:], ds["cls"][:].tolist()) == (
        ["a", "b"],
        [1, 2],
    ) and "several samples" in said
    with pytest.raises(cw.InputError, match="does not pair them"):
        load([("j.txt", b"c"), ("j.cls", b"3"), *members[::2], *members[1::2]])


def test_members_that_are_no_field_are_named(load):
    ds, said = load(
        [("k.txt", b"a"), ("k.cls", b"1"), ("k.__key__", b"?"), ("k", b"?"), (".k.txt", b"?")]
    )
    assert ds["__key__"][:] == ["k"] and all(name in said for name in ("k.__key__", ".k.txt"))
    assert "Passed over 2 (it has no extension" in said


def test_a_cut_shard_gives_its_whole_samples_and_names_the_rest(tmp_path, new_path):
    whole = tar_of([(f"{n}.{field}", b"%d" % n) for n in range(3) for field in ("cls", "txt")])
    root = lay_out(tmp_path / "in", {"0.tar": whole[: 5 * 1024 + 100], "1.tar": whole})
    ds, said = imported(root, new_path(), skip_bad=True)
    assert ds["txt"][:] == list("01012") and "0.tar: it cannot be read to its end" in said


def test_a_cut_shard_in_no_order_gives_no_half_samples(tmp_path, new_path):
    whole = tar_of([(f"{n}.{field}", b"%d" % n) for field in ("txt", "cls") for n in range(3)])
    ds, said = imported(
        lay_out(tmp_path / "in", {"0.tar": whole[:4200]}), new_path(), skip_bad=True
    )
    assert ds["__key__"][:] == ["0"] and "0.tar: 2: its shard is cut short" in said


def test_keys_with_dots_in_them(load):
    keys = [f"p{n}_jpg.rf.{n * 7919:x}" for n in range(9)]
    ds, said = load([(f"{key}.{field}", b"7") for key in keys for field in ("txt", "cls")])
    assert ds["__key__"][:] == keys and ds["txt"][:] == ["7"] * 9 and "last dot" in said
