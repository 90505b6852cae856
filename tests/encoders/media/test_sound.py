import hashlib
import struct

import numpy as np
import pytest
import soundfile

import chunkwell as cw
from chunkwell.read.parts import playbacks
from chunkwell_encoders.media import flac, paused, sound_decoding, sound_survey
from chunkwell_encoders.media.mp3 import mp3_frames
from media_files import SOUNDS, aac, heard, sound, soundtrack, video
from support import DATA, assert_same, expected_files, needs_data, run_script, write

REAL = expected_files("audio/", listing="expected-formats.json")


def assert_sounds(stored, file, samples=None):
    samples = heard(file) if samples is None else samples
    assert_same(stored[0], samples)
    assert stored.raw(0) == file
    for start in range(0, len(samples), len(samples) // 9 + 1):
        assert_same(stored[0, start : start + 70_000], samples[start : start + 70_000])
    for part in np.s_[-3:], np.s_[::-50_000, 0], np.s_[:0]:
        assert_same(stored[(0, *np.index_exp[part])], samples[part].copy())


@pytest.mark.parametrize("name", SOUNDS)
def test_every_slice_equals_that_of_the_whole(column, capfd, name):
    assert_sounds(stored := column(cw.Audio(), sound(name)), sound(name))
    assert stored.rate(0) == SOUNDS[name][2] and not capfd.readouterr().err


@needs_data
@pytest.mark.parametrize("name", REAL)
def test_real_files(column, name):
    assert_sounds(stored := column(cw.Audio(), DATA / name), (DATA / name).read_bytes())
    assert ([*stored.shape(0)], stored.rate(0)) == (REAL[name]["shape"], REAL[name]["rate"])
    if digest := REAL[name].get("int16_sha256"):
        assert hashlib.sha256((stored[0] * 32768).astype("<i2")).hexdigest() == digest


def test_with_no_stretches_a_slice_seeks_and_a_seek_that_errs_is_not_trusted(column, monkeypatch):
    monkeypatch.setattr(sound_survey, "proven", lambda *_: [])
    name = "Vorbis"
    stored, read, counts = column(cw.Audio(), sound(name)), sound_decoding.read, []
    monkeypatch.setattr(sound_decoding, "read", lambda one, n: counts.append(n) or read(one, n))
    expected = heard(sound(name))[210_000:210_100]
    assert_same(stored[0, 210_000:210_100], expected)
    assert 0 < sum(counts) < 20_000
    paused._paused.clear()
    seek = (kind := soundfile.SoundFile).seek
    monkeypatch.setattr(kind, "seek", lambda one, to, *rest: seek(one, to and to + 1, *rest))
    assert_same(stored[0, 210_000:210_100], expected)


def test_flac_is_read_by_ranges_unless_its_frames_cannot_be_found(column, monkeypatch):
    def fetched(stored):
        assert_sounds(stored, sound("FLAC"))
        return playbacks(stored._plan(0))[0].index.spans(range(99_000, 100_000)).tolist()[0]

    start, end = fetched(column(cw.Audio(), sound("FLAC")))
    assert 0 < end - start < len(sound("FLAC")) / 10
    monkeypatch.setattr(flac, "find_frame", lambda file, number, start, end: start)
    assert fetched(column(cw.Audio(), sound("FLAC"))) == [0, len(sound("FLAC"))]


def test_arrays_come_back_with_their_rates(column):
    floats, integers = (
        np.array([[0.1, -2], [np.inf, 0]], np.float32),
        np.array([-32768, 5], np.int16),
    )
    values = (floats, 16_000), (8000.0, integers), {"array": [], "sampling_rate": 1}, None
    stored = column(cw.Audio(nullable=True), *values)
    scaled = (integers / 32768).astype(np.float32)[:, None]
    assert_same(stored[:], [floats, scaled, np.zeros((0, 1), np.float32), None])
    assert list(map(stored.rate, range(4))) == [16_000, 8000, 1, None]
    assert stored.times(1).tolist() == [0, 125]


def with_data_size(size):
    return sound()[:40] + struct.pack("<I", size) + sound()[44:]


def absurd_flac():
    file = bytearray(sound("FLAC"))
    file[21] |= 0x0F
    return file


def without_length():
    """A quiet start has small frames, so a loud one makes the rest seem short."""
    file = sound("MP3")
    ends = [end for end, _ in mp3_frames(file)]
    loudest = int(np.diff(ends).argmax())
    return file[ends[loudest] :]


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        *[(lambda name=name: sound(name)[:-5000], "cut short") for name in SOUNDS],
        (lambda: sound("MP3")[: [*mp3_frames(sound("MP3"))][50][0]], "cut short"),
        (lambda: sound("MP3") + sound("slow MP3"), "joined from MP3s whose .* differ"),
        (lambda: sound("MP3") + sound("MP3")[:-5000], "cut short"),
        (lambda: aac()[:-500], "cut short"),
        (lambda: aac("adts")[:-50], "cut short"),
        (lambda: with_data_size(2**32 - 16), "cut short"),
        (absurd_flac, "past the limit"),
        (lambda: sound("Vorbis") + sound("Opus"), "joined"),
        (video, "no audio stream"),
        (lambda: b"text" * 99, "cannot be read"),
        (lambda: np.zeros(5), r"\(samples, rate\)"),
        (lambda: (np.zeros((2, 999)), 8000), "Transpose"),
        (lambda: (np.zeros(5, np.int64), 8000), "scale"),
        (lambda: (np.zeros(5), 0), "a rate"),
        (lambda: (np.zeros(5), 0.5), "whole number"),
    ],
)
def test_what_is_no_whole_sound_is_refused(column, make, cause):
    with pytest.raises(cw.SchemaError, match=cause):
        column(cw.Audio(), make())


# The sizes of the file and of its data, as each program was seen to write them to a pipe.
PIPED = {
    "FFmpeg": (0xFFFFFFFF, 0xFFFFFFFF),
    "SoX": (0x7FFFF024, 0x7FFFF000),
    "SoX in 24 bits": (0x7FFFF048, 0x7FFFEFFF),
    "GStreamer": (0x7FFF0024, 0x7FFF0000),
    "LAME": (0x80000023, 0x7FFFFFFF),
    "mpg123": (0x24, 0),
    "flac": (0, 0),
}


@pytest.mark.parametrize("program", PIPED)
@pytest.mark.parametrize("tags", [b"", b"LIST\4\0\0\0INFO"])
def test_a_wav_that_was_written_to_a_pipe_is_whole(column, program, tags):
    whole, data = PIPED[program]
    piped = b"RIFF" + struct.pack("<I", whole) + with_data_size(data)[8:] + tags
    assert_sounds(column(cw.Audio(), piped), piped, heard(sound()))


def test_other_files_that_were_written_to_a_pipe(column):
    wide = sound("floats")[:20] + bytes(24) + sound("floats")[44:]
    assert_sounds(column(cw.Audio(), wide), wide, heard(sound("floats")))
    (file := bytearray(sound("FLAC")))[22:26] = bytes(4)
    assert_sounds(column(cw.Audio(), file), file, heard(sound("FLAC")))


ID3 = b"ID3\3\0\0\0\0\0\x0a" + bytes(10)


@pytest.mark.parametrize("name", ["MP3", "slow MP3"])
@pytest.mark.parametrize("between", [b"", ID3, b"TAG" + b"\xff\xfb\x90" * 41 + b"  " + ID3])
def test_joined_mp3s_read_as_one_after_another(column, capfd, name, between):
    parts = [sound(name, count) for count in (70_000, 900, 150_000)]
    file, samples = ID3 + between.join(parts), np.concatenate(list(map(heard, parts)))
    assert_sounds(column(cw.Audio(), file), file, samples)
    assert not capfd.readouterr().err


def test_an_mp3_that_states_no_length_is_read_to_its_end(column):
    stored = column(cw.Audio(), file := without_length(), sound("MP3") + without_length())
    count = 1152 * len([*mp3_frames(file)])
    assert len(heard(file)) < count == len(stored[0]) == len(stored[1]) - 220_000
    # The last frame ends with 79 samples of padding, which the whole file's tag cuts off.
    assert_same(stored[0, -5079:-79], heard(sound("MP3"))[-5000:])
    assert_same(stored[1], np.concatenate([heard(sound("MP3")), stored[0]]))


@pytest.mark.parametrize("muxer", ["ipod", "mp4", "adts", "matroska", "mpegts"])
@pytest.mark.parametrize("has_noise_bands", [False, True])
def test_aac_reads_as_pyav_decodes_it(column, muxer, has_noise_bands):
    stored = column(cw.Audio(), file := aac(muxer, has_noise_bands=has_noise_bands))
    assert_sounds(stored, file, soundtrack(file))
    assert stored.rate(0) == 16_000


@pytest.mark.parametrize(("delay", "start"), [(0, 0), (1, 936_000)])
def test_a_videos_sound_keeps_time_with_its_frames(new_path, delay, start):
    file = aac("mpegts", 32_000, delay=delay)  # The encoder's 64 ms of priming come first.
    schema = {"video": cw.VideoFile(), "audio": cw.Audio()}
    ds = write(new_path(), schema, [{"video": file, "audio": file}])
    assert_same(ds[0]["audio"], samples := soundtrack(file))
    assert ds["audio"].times(0)[0] == start
    first, second = ds.windows("video", "1s")["audio"][:]
    before = 16_000 - start * 16 // 1000
    assert_same([first, second], [samples[:before], samples[before : before + 16_000]])


def test_a_gap_in_a_videos_sound_does_not_shift_what_follows(column):
    stored = column(cw.Audio(), file := aac("mp4", 32_000, delay=0, gap=range(6, 11)))
    assert_same(stored[0], soundtrack(file))
    assert stored.times(0)[[5119, 5120]].tolist() == [319_937, 640_000]
    index = playbacks(stored._plan(0))[0].index
    assert [index.count_before(t) for t in (320_000, 640_000, 641_000)] == [5120, 5120, 5136]


def test_a_transport_stream_may_stop_inside_a_packet_of_sound(column):
    whole = soundtrack(file := aac("mpegts"))
    for packets in range(200, 212):
        found = column(cw.Audio(), file[: 188 * packets])[0, 99:]
        assert_same(found[:-1024], whole[99 : 99 + len(found) - 1024])


@pytest.mark.parametrize("junk", [bytes(50), ID3])
def test_junk_before_or_inside_an_mp3_is_passed_over(column, junk):
    file, middle = sound("MP3"), [*mp3_frames(sound("MP3"))][60][0]
    for odd in ID3 + junk + file, bytes(9) + file, file[:middle] + junk + file[middle:]:
        assert_sounds(column(cw.Audio(), odd), odd, heard(file if odd.endswith(file) else odd))


def test_an_opus_file_that_lacks_its_end_is_refused(column):
    (file := bytearray(sound("Opus", 500_000)))[-9000] ^= 1
    with pytest.raises(cw.SchemaError, match=r"cut short|damaged"):
        column(cw.Audio(), file)


def test_a_tag_after_a_flac_is_no_damage(column):
    assert_sounds(column(cw.Audio(), file := sound("FLAC") + b"TAG" + bytes(125)), file)


def test_a_child_forked_while_a_thread_reads_can_read(tmp_path):
    code = """
        import os, signal, threading, chunkwell as cw
        from media_files import sound
        from support import write
        stored = write("ds", {"x": cw.Audio()}, [{"x": sound("MP3")}])["x"]

        def read():
            while not done:
                stored[0, 5:9]

        done = False
        (thread := threading.Thread(target=read)).start()
        for _ in range(25):
            if not (child := os.fork()):
                signal.alarm(10)
                os._exit(len(stored[0, :3]))
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        done = True
    """
    assert run_script(tmp_path, code).split() == ["3"] * 25
