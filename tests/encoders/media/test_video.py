import io
import struct
import sys
from functools import partial

import av
import numpy as np
import pytest

import chunkwell as cw
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.media import video_survey
from chunkwell_encoders.media.index import HEAD, encode_index
from media_files import VIDEOS, played, remuxed, sound, video
from support import DATA, assert_same, encoded, expected_files, needs_data, noise, peak_below

REAL = expected_files("video/", listing="expected-formats.json")


def assert_plays(stored, file, every=1):
    frames, seconds = played(file)
    assert_same(stored[0], frames)
    assert stored.shape(0) == frames.shape and stored.raw(0) == file
    for start in range(0, len(frames), every):
        for part in slice(start, start + 1), slice(start, start + 9, 4):
            assert_same(stored[0, part], frames[part])
    for part in slice(None, None, -13), [16, 0, 16], slice(0):
        assert_same(stored[0, part], frames[part])
    expected = np.sort(seconds) - min(seconds)
    assert np.allclose(stored.times(0) / 1e6, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", VIDEOS)
def test_every_part_equals_that_of_the_whole(column, name):
    assert_plays(column(cw.VideoFile(), video(name)), video(name))


@needs_data
@pytest.mark.parametrize("name", REAL)
def test_real_files_come_back_upright(column, name):
    stored, (height, width, rotation) = (
        column(cw.VideoFile(), DATA / name),
        REAL[name]["h_w_rotation"],
    )
    size = (width, height) if rotation else (height, width)
    assert stored.shape(0) == (REAL[name]["frames"], *size, 3)
    assert_plays(stored, (DATA / name).read_bytes(), every=67)


@pytest.mark.parametrize(
    ("matrix", "turn"),
    [
        ((0, -1, 1, 0), lambda frames: np.rot90(frames, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda frames: np.rot90(frames, 2, (1, 2))),
        ((0, 1, -1, 0), lambda frames: np.rot90(frames, 3, (1, 2))),
        ((-1, 0, 0, 1), lambda frames: frames[:, :, ::-1]),
    ],
)
def test_a_phones_rotation_and_mirror_are_applied(column, matrix, turn):
    file, (a, b, c, d) = bytearray(video()), (value << 16 for value in matrix)
    struct.pack_into(">5i", file, file.index(b"tkhd") + 44, a, b, 0, c, d)
    assert_same(column(cw.VideoFile(), file)[0, 5:9], turn(played(video())[0][5:9]).copy())


def timed_as_decoded(packets):
    for packet, time in zip(packets, sorted(one.pts for one in packets), strict=True):
        packet.pts = packet.dts = time
    return packets


def without(number):
    return remuxed(video(), lambda packets: packets[:number] + packets[number + 1 :])


LIES = {
    **{f"packet {number} was lost": partial(without, number) for number in (12, 13, 17)},
    "every frame is flagged as a key": lambda: video().replace(b"stss", b"free"),
    "times are those of decoding": lambda: remuxed(video(), timed_as_decoded),
    "it starts with an open group": lambda: remuxed(
        video("open groups"), lambda packets: packets[9:]
    ),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_container_is_not_taken_at_its_word(column, lie):
    assert_plays(column(cw.VideoFile(), file := LIES[lie]()), file)


@pytest.mark.parametrize("name", ["MPEG-2", "transport stream"])
@pytest.mark.parametrize("has_pieces", [True, False])
def test_joined_files_have_one_clock_and_are_demuxed_at_most_once(
    column, monkeypatch, name, has_pieces
):
    if not has_pieces:
        monkeypatch.setattr(video_survey, "find_pieces", lambda file, packets: None)
    stored, opened, plain = column(cw.VideoFile(), video(name) * 2), [], av.open
    expected = played(video(name) * 2)[0]
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(1) or plain(*a, **k))
    assert_same(stored[0, ::13], expected[::13])
    assert len(opened) == (not has_pieces)
    assert stored.times(0).tolist() == [*range(0, 3_200_000, 40_000)]


def test_damage_inside_plain_h264_is_never_concealed(column):
    with av.open(io.BytesIO(video())) as container:
        packet = list(container.demux())[24]
    refused = 0
    for seed in range(8):
        file = bytearray(video())
        file[packet.pos + 100 : packet.pos + 150] = noise(50, seed=seed).tobytes()
        stored, frames = column(cw.VideoFile(), file), played(file)[0]
        assert_same(stored[0, :20], frames[:20])
        try:
            assert_same(stored[0, 25], frames[25])
        except cw.CorruptionError:
            refused += 1
    assert refused


def test_a_key_frame_with_a_part_missing_is_not_filled_in(column):
    with av.open(io.BytesIO(whole := video("fragmented"))) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
    refused = 0
    for place in range(key.pos + 40, key.pos + key.size, 7):
        file = bytearray(whole)
        file[place] ^= 0xA1
        try:
            assert_same(column(cw.VideoFile(), file)[0, 9], played(file)[0][9])
        except cw.CorruptionError:
            refused += 1
    assert refused


def test_a_file_with_no_usable_key_frame_is_read_from_its_start(column, monkeypatch):
    monkeypatch.setattr(video_survey._Survey, "_matching_frames", lambda *_: [])
    assert_plays(column(cw.VideoFile(), video()), video())


@pytest.mark.parametrize("name", ["B-frames", "baseline"])
def test_plain_h264_is_indexed_without_decoding_it(column, monkeypatch, name):
    file, digests, digest = video(name, count=300), [], video_survey._Survey._digest
    monkeypatch.setattr(video_survey._Survey, "_digest", lambda *a: digests.append(1) or digest(*a))
    stored = column(cw.VideoFile(), file)
    monkeypatch.setitem(sys.modules, "av", None)
    assert len(digests) < 20 and stored.times(0).tolist() == [*range(0, 12_000_000, 40_000)]
    with pytest.raises(ImportError, match=r'pip install "chunkwell\[video\]"'):
        stored[0, 0]


@pytest.mark.parametrize("name", VIDEOS)
def test_a_file_that_is_cut_short_is_refused_by_name(new_path, tmp_path, name):
    with cw.create(new_path(), {"x": cw.VideoFile()}).writer() as writer:
        for share in 0.1, 0.55, 0.9:
            (path := tmp_path / "cut.mp4").write_bytes(video(name)[: int(len(video(name)) * share)])
            with pytest.raises(cw.SchemaError, match=r"cut\.mp4: it (is cut|cannot be read)"):
                writer.append({"x": path})


def with_size(width, height):
    file = bytearray(video("Motion JPEG"))
    struct.pack_into("<2I", file, file.index(b"strf") + 12, width, height)
    return bytes(file).replace(
        b"\xff\xc0\0\x11\x08\0\x30\0\x40", b"\xff\xc0\0\x11\x08" + struct.pack(">2H", height, width)
    )


def then_smaller(packets):
    with av.open(io.BytesIO(video("Motion JPEG", size=(32, 32)))) as other:
        return packets[:20] + list(other.demux(video=0))[20:40]


def with_frame_count(count):
    file = bytearray(video())
    struct.pack_into(">2I", file, file.index(b"stsz") + 8, 1, count)
    struct.pack_into(">I", file, file.index(b"stts") + 12, count)
    return bytes(file)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: remuxed_sound(), "no video stream"),
        (lambda: encoded(noise(8, 8)), "cannot be read"),
        (lambda: b"", "cannot be read"),
        (lambda: b"ffconcat version 1.0\nfile other.mp4\n", "cannot be read"),
        (lambda: noise(3, 8, 8, 3), "cw.Video column"),
        (lambda: with_size(30_000, 30_000), "past the limit|cannot be read"),
        (lambda: with_frame_count(2**31 - 1), "cannot be read|no frames"),
        (
            lambda: remuxed(video("Motion JPEG"), then_smaller, "avi"),
            "change from",
        ),
    ],
)
def test_what_is_no_whole_video_is_refused(column, make, cause):
    value = make()
    with pytest.raises(cw.SchemaError, match=cause), peak_below(20 << 20):
        column(cw.VideoFile(), value)


def remuxed_sound():
    with (
        av.open(io.BytesIO(sound())) as source,
        av.open(out := io.BytesIO(), "w", "matroska") as target,
    ):
        stream = target.add_stream_from_template(source.streams.audio[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    return out.getvalue()


def test_a_forged_index_is_damage():
    codec = cw.VideoFile()._traits.codec
    data, shape = codec.encode(video())
    index, start = codec.index_type(data, len(data), shape), HEAD.unpack_from(data)[0]
    sound_ones = [
        index._places._starts,
        index._places._ends - index._places._starts,
        ~index._is_needed,
        index._packets,
        index._keys,
        index._times,
    ]
    for place in 0, 1, 3, 4:
        for change in -(1 << 40), 1 << 40:
            forged = [one + change * (at == place) for at, one in enumerate(sound_ones)]
            with pytest.raises(Damaged):
                codec.decode(encode_index(1, index._settings, forged) + data[start:], shape)
    for settings in {"codec": "nonesuch"}, {"context": {"options": {}}}, {"orientation": [1, 0, 0]}:
        with pytest.raises(Damaged):
            codec.decode(
                encode_index(1, index._settings | settings, sound_ones) + data[start:], shape
            )
