import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chunkwell_encoders.base import Damaged
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.codecs.text import BytesCodec
from chunkwell_encoders.format.builder import build_chunk
from chunkwell_encoders.format.compression import Compressor
from chunkwell_encoders.format.samples import Samples
from chunkwell_encoders.kernels import Chunk, Footer
from support import noise


@pytest.mark.parametrize("compressor", [None, Compressor("lz4")])
@pytest.mark.parametrize("size", [1, 7, 127, 128, 1023, 1024, 9000])
def test_the_builder_for_equal_samples_writes_the_same_bytes(compressor, size):
    samples = [row.tobytes() for row in noise(700, size) // 200]
    general = build_chunk(
        Samples.of_parts(samples, [(size,)] * 700), TensorCodec("uint8", (size,)), compressor
    )
    assert (
        build_chunk(
            Samples.stacked(np.frombuffer(b"".join(samples), np.uint8).reshape(700, -1)),
            TensorCodec("uint8", (size,)),
            compressor,
        )
        == general
    )


def opened(samples, compression):
    shapes = [None if sample is None else () for sample in samples]
    samples = [sample or b"" for sample in samples]
    compressor = compression and Compressor(compression)
    body, footer, digest = build_chunk(Samples.of_parts(samples, shapes), BytesCodec(), compressor)
    return Chunk(Footer(footer, digest), 0, (file := bytearray(body)), ((0, file),))


def read(chunk, rows):
    return [chunk.sample(row, False) for row in rows]


@given(
    st.lists(st.sampled_from([None, 0, 1, 127, 128, 300, 1024, 5000]), min_size=1, max_size=70),
    st.sampled_from([None, "lz4", "zstd"]),
    st.sampled_from([1, 255]),
)
def test_samples_of_any_mix_of_sizes_come_back(sizes, compression, flatness):
    samples = [size and (noise(size, seed=n) // flatness).tobytes() for n, size in enumerate(sizes)]
    samples = [b"" if sample == 0 else sample for sample in samples]
    assert read(opened(samples, compression), range(len(sizes))) == samples


@pytest.mark.parametrize(("repeated", "direct"), [(60, True), (200, False)])
def test_many_small_samples_are_compressed_only_to_save_a_quarter(repeated, direct):
    samples = [noise(200 + n % 9, seed=n).tobytes() + bytes(repeated) for n in range(1100)]
    chunk = opened(samples, "lz4")
    assert chunk.footer.direct == direct and read(chunk, range(1100)) == samples


def test_damage_to_an_uneven_direct_chunk_costs_only_its_sample():
    samples = [b"a" * 300, b"", b"b" * 400, b"c" * 200]
    chunk = opened(samples, None)
    chunk.file[300] ^= 1
    assert chunk.footer.direct and read(chunk, (0, 1, 3)) == [*samples[:2], samples[3]]
    for attempt in lambda: read(chunk, [2]), lambda: chunk.read(0, 900):
        with pytest.raises(Damaged):
            attempt()
