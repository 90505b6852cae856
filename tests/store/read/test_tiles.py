import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import chunkwell as cw
from chunkwell.read import cache
from support import assert_same, encoded, noise, write

SHAPE = (23, 17, 4)
VALUE = noise(*SHAPE)
KINDS = {
    "tensor": cw.Tensor("uint8", tile=(5, 4, 3)),
    "compressed": cw.Tensor("uint8", SHAPE, tile=(64, 1, 64), compression="zstd"),
    "image": cw.Image(tile=(7, 6)),
    "mask": cw.Mask("uint8", tile=(6, 6, 2)),
    "instances": cw.Mask("uint8", tile=(9, 3)),
    "untiled": cw.Tensor("uint8"),
    "untiled image": cw.Image(),
    "untiled mask": cw.Mask("uint8"),
}


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    rows = [dict.fromkeys(KINDS, value) for value in (~VALUE, VALUE)]
    return write(tmp_path_factory.mktemp("tiled") / "ds", KINDS, rows, chunk_size=150)


@settings(max_examples=150)
@given(arrays.basic_indices(SHAPE, allow_newaxis=True), st.booleans())
def test_any_basic_index_gives_what_numpy_would(tiled, index, is_cold):
    index = index if isinstance(index, tuple) else (index,)
    if is_cold:
        tiled.close()
    for name in KINDS:
        found = tiled[name][(1, *index)]
        assert_same(found, np.array(VALUE[index]))
        assert found.flags.writeable and found.flags.c_contiguous


@pytest.mark.parametrize(
    "index",
    [
        np.s_[[22, 0, -1], 2:9],
        np.s_[3, :, [3, 0]],
        np.s_[[[1], [20]], [16, 0, 5], -1],
        np.s_[..., np.array([True, False, False, True])],
        np.s_[VALUE[..., 0] > 200, None],
        np.s_[[], 1],
        np.s_[True, 2],
        np.s_[np.int8(3), np.array(2)],
    ],
)
def test_arrays_index_too(tiled, index):
    for name in KINDS:
        assert_same(tiled[name][(1, *index)], VALUE[index])


@pytest.mark.parametrize(
    "index",
    [
        (23,),
        (0, -18),
        (0, 0, 0, 0),
        (..., ...),
        (1.5,),
        ([0, 99],),
        ([True],),
        ("x",),
        (slice(0, 1, 0),),
    ],
)
def test_a_bad_index_names_the_column_and_shape(tiled, index):
    for name in "tensor", "untiled":
        with pytest.raises(IndexError, match=rf"column '{name}', row 1 has shape \(23, 17, 4\)"):
            tiled[name][(1, *index)]


def test_every_way_to_read_gives_whole_samples(tiled, new_path):
    other = cw.open(cw.copy(tiled, new_path())._table.storage.name, pread=True)
    rows = [dict.fromkeys(KINDS, value) for value in (~VALUE, VALUE)]
    for ds in tiled, other, pickle.loads(pickle.dumps(tiled)):
        assert_same([ds[0], ds[1], *ds, *ds.__getitems__([1])], [*rows, *rows, rows[1]])
    joined = cw.concat([tiled, other.select([1, 0])])
    for batch in joined[:], next(iter(joined.stream(4))):
        assert_same(batch["tensor"], [~VALUE, VALUE, VALUE, ~VALUE])
        assert_same(batch["compressed"], np.stack([~VALUE, VALUE, VALUE, ~VALUE]))
    assert_same(tiled["compressed"][:0], np.empty((0, *SHAPE), np.uint8))
    assert_same(tiled["compressed"][:, 3], np.stack([~VALUE[3], VALUE[3]]))
    assert tiled["tensor"].shape(0) == SHAPE and tiled["tensor"].raw(1) == VALUE.tobytes()
    assert tiled["image"].raw(1) == tiled["untiled image"].raw(1)


def test_empty_and_missing_samples(column):
    values = [
        np.zeros((0, 5), np.int16),
        None,
        np.zeros((9, 0), np.int16),
        np.ones((1, 1), np.int16),
    ]
    for kind in cw.Tensor, cw.Mask:
        stored = column(kind("int16", tile=(4, 4), nullable=True), *values)
        assert_same(stored[:], values)
        assert_same(stored[:, 1:], [None if value is None else value[1:] for value in values])


def test_a_tiled_image_takes_files_and_gives_its_mode(column):
    grey, deep = noise(20, 30), noise(20, 30, dtype=np.uint16)
    stored = column(cw.Image("RGB", tile=(8, 8)), encoded(grey), grey)
    assert_same(stored[:], [np.dstack([grey] * 3)] * 2)
    assert_same(column(cw.Image(tile=(8, 8)), encoded(deep))[0, 3:3], deep[3:3])


def test_reads_past_the_budget_of_open_chunks(tiled, monkeypatch):
    monkeypatch.setattr(cache.open_chunks, "limit", 5000)
    tiled.close()
    for _ in range(2):
        assert_same(tiled["tensor"][1, ::2], VALUE[::2])


VOLUME = noise(128, 128, 128, dtype=np.int16)
TILE_BYTES = 2 * 16**3


def test_only_the_tiles_under_an_index_are_read(new_path):
    kind = cw.Tensor("int16", tile=(16, 16, 16))
    ds = write(path := new_path(), {"ct": kind}, [{"ct": VOLUME}], chunk_size=1 << 20)
    wanted = [VOLUME[16:32, 32:48, x : x + 16].tobytes() for x in (0, 112)]
    for file in Path(path, "chunks").iterdir():
        if len(data := bytearray(file.read_bytes())) > TILE_BYTES:
            for at in range(0, len(data) - TILE_BYTES, TILE_BYTES):
                data[at] ^= data[at : at + TILE_BYTES] not in wanted
            file.write_bytes(data)
    assert_same(ds["ct"][0, 20:30, 47:33:-1, ::127], VOLUME[20:30, 47:33:-1, ::127])
    with pytest.raises(cw.CorruptionError, match="column 'ct', row 0"):
        ds["ct"][0, 20:30, 47:33:-1, ::64]


def test_a_bucket_is_asked_only_for_those_tiles(bucket):
    kind = cw.Tensor("int16", tile=(16, 16, 16))
    ds = bucket.write({"ct": kind}, [{"ct": -VOLUME}, {"ct": VOLUME}], chunk_size=200_000)
    for overhead in 20_000, 0:  # The first read also fetches tables and footers.
        with bucket.requests() as made:
            assert_same(ds["ct"][1, 10:20, 60:70, ::64], VOLUME[10:20, 60:70, ::64])
        assert sum(request.size for request in made) <= 8 * TILE_BYTES + overhead

    with bucket.requests() as made:
        stream = bucket.open().select([1] * 6).stream(2, crop=cw.crops.Patch((16, 16, 16)))
        for batch in stream:
            for patch, (z, y, x) in zip(batch["ct"], batch["crop_origin"], strict=True):
                assert_same(patch, VOLUME[z : z + 16, y : y + 16, x : x + 16])
    assert sum(request.size for request in made) <= 6 * 8 * TILE_BYTES + 40_000


def test_a_warm_mount_has_the_tiles_and_mends_them(bucket, tmp_path):
    bucket.write({"ct": cw.Tensor("int16", tile=(64, 64, 64))}, [{"ct": VOLUME}])
    options = {"cache_dir": tmp_path, "storage_options": bucket.options}
    cw.mount(bucket.url, **options).warm()
    assert_same(cw.mount(bucket.url, offline=True, **options)[0]["ct"], VOLUME)
    with max(tmp_path.rglob("*.cached"), key=lambda file: file.stat().st_size).open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(100))
    assert_same(cw.mount(bucket.url, **options)["ct"][0, 1:], VOLUME[1:])
