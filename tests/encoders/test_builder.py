import pytest

from chunkwell_encoders.builder import build_chunk, build_even_chunk
from chunkwell_encoders.compression import Compressor
from chunkwell_encoders.values.tensor import TensorCodec
from support import noise


@pytest.mark.parametrize("compressor", [None, Compressor("lz4")])
@pytest.mark.parametrize("size", [1, 7, 127, 128, 1023, 1024, 9000])
def test_the_builder_for_equal_samples_writes_the_same_bytes(compressor, size):
    samples = [row.tobytes() for row in noise(700, size) // 200]
    general = build_chunk(samples, [(size,)] * 700, TensorCodec("uint8", (size,)), compressor)
    assert build_even_chunk(b"".join(samples), 700, (size,), compressor) == general
