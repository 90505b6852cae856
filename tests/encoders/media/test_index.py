import zlib
from contextlib import suppress

import numpy as np
import pytest

import chunkwell as cw
from chunkwell.schema import traits_of
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.media.index import HEAD
from media_files import aac, sound, video


@pytest.mark.parametrize(
    ("kind", "make", "name"),
    [(cw.VideoFile(), video, name) for name in ("B-frames", "transport stream")]
    + [(cw.Audio(), sound, name) for name in ("WAV", "FLAC", "Vorbis")]
    + [(cw.Audio(), lambda name, _: sound(name, 2000) * 2, "MP3"), (cw.Audio(), aac, "ipod")],
)
def test_any_changed_byte_of_an_index_gives_a_value_or_damage(kind, make, name):
    codec, rng = traits_of(kind).codec, np.random.default_rng(0)
    data, shape = codec.encode(make(name, 14 if make is video else 20_000))
    start, duration = HEAD.unpack_from(data)
    index, decoded = zlib.decompress(data[HEAD.size : start]), 0
    for place in range(len(index)):
        for byte in ord("9"), index[place] ^ 1, rng.integers(256):
            body = zlib.compress(index[:place] + bytes([byte]) + index[place + 1 :])
            forged = HEAD.pack(HEAD.size + len(body), duration) + body + data[start:]
            with suppress(Damaged):
                assert codec.decode(forged, shape).shape == shape
                decoded += 1
    assert decoded < 3 * len(index) // 2
