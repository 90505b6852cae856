import hashlib
import struct

import numpy as np
import pytest
import soundfile

import chunkwell as cw
from chunkwell.read.parts import playbacks
from chunkwell_encoders.media import flac
from chunkwell_encoders.media import sound as sounds
from chunkwell_encoders.media.containers import mp3_frames
from media_files import SOUNDS, heard, sound, video
from support import DATA, assert_same, expected_files, needs_data, run_script

REAL = expected_files("audio/", listing="expected-formats.json")


def assert_sounds(stored, file):
    samples = heard(file)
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


@pytest.mark.parametrize("name", ["Vorbis", "MP3"])
def test_a_late_slice_seeks_and_a_seek_that_errs_is_not_trusted(column, monkeypatch, name):
    stored, read, counts = column(cw.Audio(), sound(name)), sounds._read, []
    monkeypatch.setattr(
        sounds, "_read", lambda one, count: counts.append(count) or read(one, count)
    )
    expected = heard(sound(name))[210_000:210_100]
    assert_same(stored[0, 210_000:210_100], expected)
    assert sum(counts) < 20_000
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
        (without_length, "save it again"),
        (lambda: with_data_size(2**32 - 16), "cut short"),
        (absurd_flac, "past the limit"),
        (lambda: sound("Vorbis") + sound("Opus"), "joined"),
        (video, "cannot be read"),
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


def test_a_wav_that_was_written_to_a_pipe_is_whole(column):
    piped = b"RIFF\xff\xff\xff\xff" + with_data_size(2**32 - 1)[8:]
    assert_same(column(cw.Audio(), piped)[0, -9:], heard(sound())[-9:])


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
