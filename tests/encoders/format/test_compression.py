import numpy as np
import pytest

import chunkwell as cw
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.format.compression import Compressor, decompress
from support import assert_same, chunk_files, noise, write

CODECS = ["lz4", "lz4:9", "zstd", "zstd:15", "blosc", "zlib"]


@pytest.mark.parametrize("codec", CODECS)
def test_empty_tiny_and_divided_samples_come_back_smaller(new_path, codec):
    values = [np.arange(size, dtype=np.float32) // 50 for size in (0, 1, 100, 3000, 400_000, 0)]
    ds = write(new_path(), {"x": cw.Tensor("float32", compression=codec)}, {"x": values})
    assert_same(ds["x"][:], values)
    assert chunk_files(ds, "x")[0].stat().st_size < values[4].nbytes / 4


@pytest.mark.parametrize("codec", CODECS)
def test_noise_is_left_as_it_is(codec):
    data = noise(5000).tobytes()
    assert Compressor(codec).compress(data) == (0, data)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("size", [4999, 5001])
def test_a_block_of_another_size_is_damage(codec, size):
    with pytest.raises(Damaged):
        decompress(*Compressor(codec).compress(bytes(5000)), size)


@pytest.mark.parametrize("codec", ["pickle", "zstd:99", "lz4:x", {"id": "pickle"}])
def test_only_listed_codecs_are_taken(codec):
    with pytest.raises(cw.SchemaError, match=r"unknown compression|takes levels"):
        cw.Tensor("uint8", compression=codec)
