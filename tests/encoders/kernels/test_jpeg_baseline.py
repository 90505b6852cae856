import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from both_kernels import agreed, exactly_sized
from chunkwell_encoders.codecs import pixels
from photo_files import photo_files

PLAIN, OTHERS = photo_files()


def size_of(file):
    return pixels.read(file, "RGB").shape[:2]


def passes(file, size):
    table = struct.pack("4q", 0, len(file), *size)
    return agreed(lambda kernels: kernels.baseline_jpegs(exactly_sized(file), table)) == b"\x01"


def test_only_plain_files_of_the_stated_size_pass():
    assert all(passes(file, size_of(file)) for file in PLAIN)
    assert [passes(file, size_of(file)) for file in OTHERS] == [False] * 4 + [True]
    assert not passes(PLAIN[0], size_of(PLAIN[0])[::-1])
    assert passes(PLAIN[0] + b"a trailer \xff\xd8", size_of(PLAIN[0]))


def test_each_file_is_judged_within_its_own_bytes():
    file, size = PLAIN[0], size_of(PLAIN[0])
    spans = [(0, 1), (1, 2), (0, 3), (-1, 1), (1, 0)]
    table = [(start * len(file), end * len(file), *size) for start, end in spans]
    files = b"".join(struct.pack("4q", *one) for one in [*table, (0, len(file) - 1, *size)])
    assert list(agreed(lambda kernels: kernels.baseline_jpegs(file * 2, files))) == [
        1,
        1,
        0,
        0,
        0,
        0,
    ]


@pytest.mark.parametrize("marker", [b"\xff\xd0", b"\xff\xc4", b"\xff\xff"])
def test_a_stray_marker_among_the_pixels_is_noticed(marker):
    assert not passes(PLAIN[0][:-99] + marker + PLAIN[0][-99:], size_of(PLAIN[0]))


def test_a_lost_restart_is_noticed():
    file = PLAIN[11]
    assert not passes(file.replace(b"\xff\xd2", b""), size_of(file))
    assert not passes(file[: file.index(b"\xff\xd2")] + b"\xff\xd9", size_of(file))


@settings(max_examples=600)
@given(
    st.sampled_from(PLAIN[8:]),
    st.dictionaries(st.integers(0, 700), st.binary(max_size=2), max_size=2),
)
def test_a_file_that_passes_is_one_that_the_cpu_reads(file, changes):
    changed, size = bytearray(file), size_of(file)
    for at, new in changes.items():
        changed[at : at + 1] = new
    if passes(bytes(changed), size):
        assert size_of(bytes(changed)) == size
