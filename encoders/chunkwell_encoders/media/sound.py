"""Indexes and decodes sound files, through soundfile.

Plain WAV and FLAC are read by byte ranges. In any other file, a seek does not always give the same
samples as reading from the start. So the index has checksums of the samples at regular checkpoints,
and a seek is trusted only if the samples that it reads match the checksum.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused, Shape, checksum
from chunkwell_encoders.codecs.base import check_size
from chunkwell_encoders.codecs.casting import as_array, cast
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.format.parts import Picks
from chunkwell_encoders.media import flac
from chunkwell_encoders.media.containers import check_whole, mp3_frames, wav_data
from chunkwell_encoders.media.index import Index, encode_index

_FORMATS = {"WAV", "WAVEX", "RF64", "FLAC", "OGG", "MP3"}
# The bytes in each sample, for the WAV subtypes that are read by ranges.
_PLAIN_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_PLAIN_WIDTHS |= {"FLOAT": 4, "DOUBLE": 8}
_CHECKPOINT_STEP, _PROBE_SAMPLES = 1 << 16, 1 << 13
"""The samples from one checkpoint to the next, and the samples that are checksummed at each."""
_MP3_PADDING, _MP3_SEEKABLE_FRAME_BYTES = 5 * 1152, 200
"""How many samples of an MP3 may go undecoded, and the mean frame size needed to try seeks."""
_MAX_CHANNELS, _MAX_RATE = 256, 1 << 24


@contextmanager
def _opened(soundfile: Any, file: Buffer, is_whole: bool = True, **layout: Any) -> Iterator[Any]:
    with delaying_forks:  # soundfile opens files under a lock, which a fork must not catch held.
        sound = soundfile.SoundFile(io.BytesIO(file), **layout)
    with sound:
        if is_whole and sound.seekable():
            sound.seek(0)  # As `soundfile.read` does. It changes the last bit of some MP3s.
        # Make `seekable()` return False. Otherwise soundfile seeks after every read, which
        # disturbs the decoder.
        vars(sound)["seekable"] = bool
        yield sound


def _read(sound: Any, count: int) -> Array:
    samples: Array = sound.read(count, "float32", always_2d=True)
    return samples


def _digest(probe: Array) -> int:
    """Returns the checksum of a checkpoint's samples.

    Returns 0 if they are too few or end in silence, since a match would then not confirm a seek.
    """
    is_usable = len(probe) == _PROBE_SAMPLES and probe[-_PROBE_SAMPLES // 8 :].any()
    return checksum(probe.tobytes()) >> 32 if is_usable else 0


def survey_sound(soundfile: Any, file: bytes) -> tuple[bytes, Shape]:
    """Checks a sound file, and returns its encoded index and the shape of the whole sound."""
    check_whole(file)
    try:
        with _opened(soundfile, file) as sound:
            if sound.format not in _FORMATS:
                raise Refused(f"it is {sound.format}, not WAV, FLAC, Ogg or MP3")
            rate, count, channels = sound.samplerate, sound.frames, sound.channels
            if count == (1 << 63) - 1:
                raise Refused("it does not state its length, which soundfile needs; save it again")
            if 4 * count * channels > 1 << 36:
                raise Refused(f"it claims {count:,} samples, which is past the limit of 64 GiB")
            settings, digests, offsets = {"rate": rate}, list[int](), list[int]()
            if sound.subtype in _PLAIN_WIDTHS and file.startswith((b"RIFF", b"RF64")):
                if not count and len(file) > wav_data(file)[0] + 1024:
                    raise Refused("its header gives no samples, as when a recording broke off")
                settings |= {"subtype": sound.subtype, "offset": wav_data(file)[0]}
            elif sound.format == "FLAC" and (offsets := _flac_offsets(soundfile, file)):
                settings |= {"header": flac.header_of(file).hex(), "step": _flac_step(file)}
            else:
                count, digests = _read_through(sound, file)
    except soundfile.LibsndfileError as error:
        raise Refused(
            "it cannot be read, so is damaged, cut short, or not WAV, FLAC, Ogg or MP3: "
            + error.error_string
        ) from error
    return encode_index(count * 10**6 // rate, settings, [digests, offsets]), (count, channels)


def _flac_step(file: bytes) -> int:
    """Returns the samples between indexed frames (about 16,384), or 0 if frame lengths vary."""
    length = flac.frame_length(file)
    return length and length * max(_CHECKPOINT_STEP // 4 // length, 1)


def _flac_offsets(soundfile: Any, file: bytes) -> list[int]:
    """Returns the offset of the frame at each step, having checked that it decodes from there.

    Returns an empty list if any check fails.
    """
    step, length, offsets = _flac_step(file), flac.frame_length(file), list[int]()
    header, at, count = flac.header_of(file), flac.first_frame(file), 0
    with _opened(soundfile, file) as sound:
        most = 5 * sound.channels * step + 1024  # An upper bound on the bytes in one step.
        while step and len(samples := _read(sound, min(step, sound.frames - count))):
            at = flac.find_frame(file, count // length, at, at + most)
            try:
                with _opened(soundfile, header + file[at : at + most], False) as part:
                    if at < 0 or not np.array_equal(
                        _read(part, min(length, len(samples))), samples[:length]
                    ):
                        return []
            except soundfile.LibsndfileError:
                return []
            offsets.append(at)
            count += len(samples)
        return offsets if count == sound.frames else []


def _read_through(sound: Any, file: bytes) -> tuple[int, list[int]]:
    """Decodes the whole file, and returns its sample count and the checksums of its checkpoints.

    There are no checksums if seeking is not worth trying. Refuses a file that does not decode in
    full.
    """
    count, digests = 0, []
    while len(samples := _read(sound, min(_CHECKPOINT_STEP, sound.frames - count))):
        count += len(samples)
        digests.append(_digest(samples[:_PROBE_SAMPLES]))
    frames = list(mp3_frames(file)) if sound.format == "MP3" else []
    # Without a Xing or Info header, an MP3's length is only an estimate.
    is_stated = "MPEG" not in sound.subtype or (
        bool(frames) and any(tag in file[: frames[0][0]][-1500:] for tag in (b"Xing", b"Info"))
    )
    if is_stated and count < sound.frames:
        raise Refused(f"it is cut short: it has {count:,} of {sound.frames:,} samples")
    if (whole := sum(samples for _, samples in frames)) > count + _MP3_PADDING:
        raise Refused(
            f"soundfile reads only {count:,} of its {whole:,} samples, since its header does not "
            "give its length; save it again, as with: ffmpeg -i in.mp3 -c copy out.mp3"
        )
    # With small frames a seek is seldom exact, and the decoder complains on stderr.
    is_seekable = not frames or (
        frames[0][1] > 576 and len(file) > _MP3_SEEKABLE_FRAME_BYTES * len(frames)
    )
    return count, digests if is_seekable else []


class SoundIndex(Index):
    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        (self._digests, offsets), (count, channels) = sequences, self.shape
        self._offsets, self._step = np.append(offsets, self.size), settings.get("step", 0)
        self._header = bytes.fromhex(settings.get("header", ""))
        self.rate, self._subtype = settings["rate"], settings.get("subtype")
        self._offset = settings.get("offset", 0)
        # The bytes in one sample of all channels for plain WAV, and otherwise 0.
        self._width = _PLAIN_WIDTHS[self._subtype] * channels if self._subtype else 0
        return (
            {type(self.rate), type(self._offset), type(self._step)} == {int}
            and (not self._step or len(offsets) == -(-count // self._step))
            and (np.diff(self._offsets, prepend=-1) > 0).all().item()
            and 0 < self.rate < 1 << 31
            and 0 <= self._offset <= self.size - count * self._width
        )

    def count_before(self, time: int) -> int:
        return int(min(max(-(-time * self.rate // 10**6), 0), self.shape[0]))

    def times(self, picks: Picks) -> Array:
        found: Array = np.asarray(picks, np.int64) * 10**6 // self.rate
        return found

    def spans(self, picks: Picks) -> Array:
        if self._step:
            first, end = picks[0] // self._step, picks[-1] // self._step + 1
            return self._offsets[[first, end]].reshape(1, 2)
        if not self._width:
            return np.array([[0, self.size]])
        found: Array = self._offset + self._width * np.array([[picks[0], picks[-1] + 1]])
        return found

    def decode(self, library: Any, data: Buffer, picks: Picks, crop: None) -> Array:
        start, count = int(picks[0]), int(picks[-1] - picks[0]) + 1
        try:
            if self._width:
                layout = {"samplerate": self.rate, "channels": self.shape[1], "endian": "LITTLE"}
                with _opened(library, data, format="RAW", subtype=self._subtype, **layout) as sound:
                    samples = _read(sound, count)
            elif self._step:
                with _opened(library, self._header + data, False) as sound:
                    samples = _read_after(sound, start % self._step, count)
            else:
                samples = self._decode_by_seeking(library, data, start, count)
        except (library.LibsndfileError, OverflowError) as error:
            raise Damaged(f"the sound cannot be decoded: {error}") from error
        if samples.shape != (count, self.shape[1]):
            raise Damaged("the sound is not of its recorded shape")
        return samples if count == len(picks) else samples[np.asarray(picks) - start]

    def _decode_by_seeking(self, soundfile: Any, file: Buffer, start: int, count: int) -> Array:
        """Decodes from a checkpoint before `start`, or from the beginning if no seek is exact.

        The three nearest checkpoints are tried.
        """
        latest = max(start - _PROBE_SAMPLES, 0) // _CHECKPOINT_STEP
        checkpoints = np.flatnonzero(self._digests[1 : latest + 1]) + 1
        for checkpoint in checkpoints[::-1][:3].tolist():
            with suppress(soundfile.LibsndfileError), _opened(soundfile, file) as sound:
                sound.seek(checkpoint * _CHECKPOINT_STEP)
                if _digest(_read(sound, _PROBE_SAMPLES)) == self._digests[checkpoint]:
                    position = checkpoint * _CHECKPOINT_STEP + _PROBE_SAMPLES
                    return _read_after(sound, start - position, count)
        with _opened(soundfile, file) as sound:
            return _read_after(sound, start, count)


def _read_after(sound: Any, skipped: int, count: int) -> Array:
    """Decodes and discards `skipped` samples, then returns the next `count`."""
    for done in range(0, skipped, _CHECKPOINT_STEP):
        _read(sound, min(_CHECKPOINT_STEP, skipped - done))
    return _read(sound, count)


def as_wav(samples: Any, rate: Any) -> bytes:
    """Encodes samples as a WAV file. Floats become float32; int16 and int32 are unchanged."""
    array = as_array(samples)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not 0 < array.shape[1] <= _MAX_CHANNELS:
        raise Refused(
            f"expected shape (T,) or (T, channels), with up to {_MAX_CHANNELS} channels; found "
            f"{array.shape}. Transpose one that has its channels first"
        )
    if array.dtype.kind != "f" and array.dtype.name not in ("int16", "int32"):
        raise Refused(f"the scale of {array.dtype} samples is unclear; pass floats, int16 or int32")
    hertz = as_array(rate)
    if hertz.ndim or not 0 < (hertz := cast(hertz, np.dtype(np.int64))) <= _MAX_RATE:
        raise Refused(f"a rate is a number of samples a second, found {rate!r:.60}")
    is_float = array.dtype.kind == "f"
    array = cast(array, np.dtype(np.float32 if is_float else array.dtype.name))
    check_size(array.nbytes)
    if array.nbytes >= (1 << 32) - 44:
        raise Refused("an array is stored as WAV, which holds 4 GiB; save it as FLAC first")
    width = array.itemsize * array.shape[1]
    layout = 3 if is_float else 1, array.shape[1], hertz, int(hertz) * width % (1 << 32), width
    fmt = struct.pack("<4sIHHIIHH", b"fmt ", 16, *layout, 8 * array.itemsize)
    sizes = (struct.pack("<I", array.nbytes + more) for more in (36, 0))
    return b"".join([b"RIFF", next(sizes), b"WAVE", fmt, b"data", next(sizes), array.tobytes()])
