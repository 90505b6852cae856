"""Writing tiled columns, and keeping them through edits and upkeep."""

import h5py
import numpy as np
import pytest
import zarr

import chunkwell as cw
from chunkwell_encoders.codecs import tiled
from support import SOAK, assert_same, flip, noise, peak_below, write

KIND = cw.Tensor("int16", tile=(8, 8))
VALUES = [noise(30 + number, 40, dtype=np.int16, seed=number) for number in range(5)]


def files(path):
    return {file for folder in ("chunks", "index") for file in (path / folder).glob("*")}


@pytest.mark.parametrize("source", ["memmap", "h5py", "zarr", "tiled"])
def test_an_array_on_disk_goes_in_without_being_loaded(tmp_path, monkeypatch, source):
    monkeypatch.setattr(tiled, "_SLAB_BYTES", 1 << 20)
    shape, kind = (250, 500, 510), cw.Tensor("int16", tile=(32, 64, 64), compression="lz4")
    if source == "h5py":
        value = h5py.File(tmp_path / "v.h5", "w").create_dataset("v", shape, "i2", chunks=True)
    elif source == "zarr":
        value = zarr.create_array(tmp_path / "v.zarr", shape=shape, dtype="i2", chunks=(50,) * 3)
    else:
        value = np.memmap(tmp_path / "v", "i2", "w+", shape=shape)
    value[200:250, 450:500, 400:510] = corner = noise(50, 50, 110, dtype=np.int16)
    rows = [{"x": value}]
    if source == "tiled":
        rows = write(tmp_path / "other", {"x": cw.Tensor("int16", tile=(50, 50, 50))}, rows)
    with peak_below(20 << 20):
        ds = write(tmp_path / "ds", {"x": kind}, rows, chunk_size="1MiB")
    assert_same(ds["x"][0, 200:, 450:, 400:], corner)
    assert_same(ds["x"][0, ::7, ::9, ::11], np.asarray(value[::7, ::9, ::11]))


@pytest.mark.timeout(600)
def test_the_size_limit_applies_to_a_read_and_not_to_a_sample(new_path):
    line = np.arange(4100).astype(np.int64) // 2000
    value = np.broadcast_to(line[:, None, None], (4100, 1024, 512))
    assert value.nbytes > 16 << 30
    kind = cw.Tensor("int64", value.shape, tile=(4, 256, 512), compression="lz4")
    ds = write(new_path(), {"x": kind}, [{"x": value}])
    assert_same(ds["x"][0, 1990::100, -1, -1], line[1990::100])
    for read in lambda: ds[0], lambda: ds["x"][0, 1:], lambda: list(ds.stream()):
        with peak_below(20 << 20), pytest.raises(cw.UsageError, match=r"'x', row 0.*16 GiB a read"):
            read()
    assert "int64 (4100, " in ds._repr_html_()
    if SOAK:
        ds.verify()


@pytest.mark.parametrize(
    "kind",
    [
        cw.Tensor("int16", (None, None, None), tile=(8, 8)),
        cw.Tensor("int16", (), tile=(8,)),
        cw.Image(tile=(8, 8, 3)),
        cw.Mask(shape=(None, None), tile=(8, 8, 8)),
    ],
)
def test_a_tile_of_the_wrong_rank_is_refused_with_its_column(new_path, kind):
    with pytest.raises(cw.SchemaError, match=r"column 'ct': .*tile"):
        cw.create(path := new_path(), {"ct": kind})
    assert not path.exists()


@pytest.mark.parametrize("tile", [8, (), (0, 8), (8.0, 8), "88"])
def test_a_tile_is_a_size_for_each_axis(tile):
    with pytest.raises(cw.SchemaError, match="a tile is"):
        cw.Tensor("int16", tile=tile)


def test_a_refused_or_aborted_value_leaves_no_tiles(new_path):
    ds = cw.create(path := new_path(), {"x": KIND, "n": cw.Tensor("int8", ())}, chunk_size=100)
    late = np.zeros((99, 99), int)
    late[-1, -1] = 1 << 20
    writer = ds.writer()
    for row, message in [
        ({"x": np.zeros((9, 9, 9)), "n": 0}, r"'x', row 0: tile \(8, 8\) has 2 axes"),
        ({"x": np.broadcast_to(0, (1 << 17, 1 << 17)), "n": 0}, "tiles are more than the limit"),
        ({"x": h5py.Empty("i2"), "n": 0}, "'x', row 0: expected numbers"),
        ({"x": late, "n": 0}, "'x', row 0: 1048576 does not fit int16"),
        ({"x": VALUES[0], "n": 999}, "'n', row 0"),
    ]:
        with pytest.raises(cw.SchemaError, match=message):
            writer.append(row)
        assert not files(path)
    writer.append({"x": VALUES[0], "n": 0})
    writer.abort()
    with pytest.raises(cw.UsageError, match="has ended"):
        writer.append({"x": VALUES[0], "n": 0})
    assert not files(path)


@pytest.mark.parametrize("chunk_size", [100, "8MiB"])
def test_edits_and_upkeep_keep_every_tile_that_is_needed_and_no_other(new_path, chunk_size):
    ds = cw.create(path := new_path(), {"x": KIND}, chunk_size=chunk_size)
    with ds.writer(commit_every=1) as writer:
        writer.extend({"x": VALUES})
    ds.tag("before")
    with ds.writer() as writer:
        writer.update(1, {"x": -VALUES[0]})
        writer.delete([0, 3])
        ds.gc(grace=0)
    ds.add_column("y", cw.Mask(tile=(16, 16)), lambda row: row["x"] % 2, workers=3)
    ds.compact()
    ds.gc(grace=0)
    expected = [-VALUES[0], VALUES[2], VALUES[4]]
    assert_same(cw.open(path, "before")["x"][:], VALUES)
    ds.untag("before")
    ds.gc(grace=0)
    copied = cw.copy(ds, other := new_path())
    assert {file.name for file in files(other)} == {file.name for file in files(path)}
    for each in cw.open(path), copied:
        each.verify()
        assert_same(each[:], {"x": expected, "y": [value % 2 == 1 for value in expected]})
    in_chunks = sum(file.stat().st_size for file in (path / "chunks").iterdir())
    assert ds._table.stored_bytes(["x", "y"]) == in_chunks


@pytest.mark.parametrize("target", [KIND, cw.Tensor("int32", tile=(5, 99)), cw.Tensor("int16")])
@pytest.mark.parametrize("source", [KIND, cw.Tensor("int16")])
def test_copied_rows_do_not_depend_on_their_source(new_path, source, target):
    ds = write(path := new_path(), {"x": source}, {"x": VALUES}).select([4, 0])
    copies = [write(new_path(), {"x": target}, rows) for rows in (ds, {"x": ds["x"]})]
    copies.append(cw.ingest(ds, new_path(), schema={"x": target}))
    for file in files(path):
        file.unlink()
    for copied in copies:
        assert_same(copied["x"][:], [VALUES[n].astype(target.dtype) for n in (4, 0)])


def test_lossy_tiles_are_copied_as_they_are(new_path):
    ds = write(
        new_path(),
        {"x": cw.Image(format="jpeg", quality=50, tile=(9, 9))},
        {"x": [noise(30, 30, 3)]},
    )
    copied = cw.ingest(ds, new_path())
    assert copied.schema == ds.schema
    assert_same(copied[0], ds[0])


def test_verify_names_the_file_and_row_of_any_damage(new_path):
    ds = write(path := new_path(), {"x": KIND}, {"x": VALUES[:2]}, chunk_size=100)
    of_tiles = 0
    for file in files(path):
        whole = file.read_bytes()
        for harm in lambda file: flip(file, 0), lambda file: file.unlink():
            harm(file)
            with pytest.raises(cw.CorruptionError) as caught:
                ds.verify()
            (damage,) = caught.value.damage
            assert (damage.file, damage.column) == (f"{file.parent.name}/{file.name}", "x")
            with pytest.raises(cw.CorruptionError, match=file.name):
                cw.open(path)[damage.rows[0]]
            if len(damage.rows) == 1:
                of_tiles += 1
                assert_same(cw.open(path)["x"][1 - damage.rows[0]], VALUES[1 - damage.rows[0]])
            file.write_bytes(whole)
    assert of_tiles >= 2 * 40


def test_upkeep_on_a_bucket(bucket, new_path):
    ds = bucket.write({"x": KIND}, {"x": VALUES}, chunk_size=1000)
    with ds.writer() as writer:
        writer.update(0, {"x": VALUES[1]})
        writer.delete(4)
    ds.compact()
    ds.gc(grace=0)
    ds.verify()
    assert_same(cw.copy(bucket.open(), new_path())["x"][:], [VALUES[1], *VALUES[1:4]])
