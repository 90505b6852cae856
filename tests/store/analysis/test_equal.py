import pickle

import numpy as np
import pytest

import chunkwell as cw
from analysis_oracles import equal_groups, stored
from chunkwell.analysis import blocks, equal
from chunkwell_encoders.codecs.image import ImageCodec
from chunkwell_encoders.format.samples import Samples
from support import noise, write

PICKS = np.random.default_rng(0).integers(0, 25, 40).tolist()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 7)
    monkeypatch.setattr(equal, "_COMPARED_AT_ONCE", 3)


def test_every_kind_with_no_decoding(mixed, rows, new_path, monkeypatch):
    ds = write(new_path(), mixed.schema, [rows[pick] for pick in PICKS])
    with np.printoptions(threshold=10**9):
        keys = {n: [None if v is None else repr(v) for v in ds[n]] for n in ds.columns}
    monkeypatch.delattr(ImageCodec, "decode")
    for name in ds.columns:
        assert ds.duplicates(name) == equal_groups(keys[name]), name


def test_shapes_count_and_none_is_equal_to_nothing(new_path):
    values = [
        None,
        np.zeros((2, 3)),
        np.zeros((3, 2)),
        [],
        None,
        np.zeros((0, 2)),
        [],
        np.zeros((2, 3)),
    ]
    ds = stored(new_path(), x=(cw.Tensor("int8", nullable=True), values))
    assert ds.duplicates("x") == [[1, 7], [3, 6]]
    assert ds.select([7, 2, 1, 7]).duplicates("x") == [[0, 2, 3]]
    assert ds.select([]).duplicates("x") == ds.select([0, 4]).duplicates("x") == []
    numbers = stored(new_path(), x=(cw.Tensor("int16", (), nullable=True), [0, None, 5, None, 0]))
    assert pickle.loads(pickle.dumps(numbers.duplicates("x"))) == [[0, 4]]


def test_tiles_are_compared_and_not_their_files(new_path):
    values = [noise(9, 9), noise(9, 9), None, noise(9, 9)]
    values[1][8, 8] += 1
    ds = stored(new_path(), x=(cw.Tensor("uint8", tile=(4, 4), nullable=True), values))
    assert ds.duplicates("x") == [[0, 3]]


def test_equal_digests_alone_make_no_group(new_path, monkeypatch):
    ds = stored(new_path(), x=(cw.Text(), list(map(str, PICKS))))
    monkeypatch.setattr(Samples, "digests", lambda samples: samples.sizes.astype(np.uint64))
    assert ds.duplicates("x") == equal_groups(PICKS)
