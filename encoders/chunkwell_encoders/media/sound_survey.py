"""Checks a sound file, and builds its index.

Plain WAV and FLAC are read by byte ranges, and other files by their stretches (see `stretches.py`).
A file that has none is read from its start, or by a seek whose samples match a stored checksum.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.media import flac, mp3
from chunkwell_encoders.media.containers import check_whole, is_ogg_sound, ogg_pages, suffix_of
from chunkwell_encoders.media.index import Library, encode_index
from chunkwell_encoders.media.sound_decoding import (
    CHECKPOINT_STEP,
    PROBE_SAMPLES,
    blocks_of,
    opened,
    probe_digest,
    read,
)
from chunkwell_encoders.media.soundtrack import (
    Sound,
    check_length,
    soundtrack_layout,
    survey_soundtrack,
)
from chunkwell_encoders.media.stretches import (
    Stretch,
    bytes_blocks,
    digest,
    mp3_guesses,
    ogg_guess,
    proven,
)
from chunkwell_encoders.media.wav import PLAIN_WIDTHS, wav_data

_FORMATS = {"WAV", "WAVEX", "RF64", "FLAC", "OGG", "MP3"}
_MP3_PADDING = 5 * 1152
"""How many samples of an MP3's frames may go undecoded."""
_OGG_MARGINS = {"VORBIS": (1 << 13, 0), "OPUS": (1 << 16, 1)}
"""The samples after which a decoder has forgotten where it started, and the pages to add at the
end, where libsndfile stops early in a part of an Opus file."""
_MAX_OGG_HEADER = 1 << 20


def _needs_pyav(file: bytes) -> bool:
    if (suffix := suffix_of(file)) == "ogg":
        return not is_ogg_sound(file)
    if suffix == "flac":
        return not flac.states_length(file)
    return suffix not in (None, "wav", "mp3")


@contextmanager
def _refusing_errors(soundfile: Any) -> Iterator[None]:
    try:
        yield
    except soundfile.LibsndfileError as error:
        raise Refused(
            f"it cannot be read, so is damaged, cut short, or no sound file: {error.error_string}"
        ) from error


def layout_of(library: Library, file: bytes) -> tuple[int, int]:
    if _needs_pyav(file):
        return soundtrack_layout(library("av"), file)
    if parts := _mp3_parts(file):
        file = mp3.primed(file[parts[0].start :][: 1 << 14], 1)
    with _refusing_errors(soundfile := library("soundfile")), opened(soundfile, file) as sound:
        return sound.samplerate, sound.channels


def survey_sound(library: Library, file: bytes) -> tuple[bytes, Shape]:
    """Checks a sound file, and returns its encoded index and the shape of the whole sound."""
    check_whole(file)
    if _needs_pyav(file):
        found = survey_soundtrack(library("av"), file)
    else:
        with _refusing_errors(soundfile := library("soundfile")):
            parts = _mp3_parts(file)
            found = _survey_mp3(soundfile, file, parts) if parts else _survey(soundfile, file)
    settings = found.settings
    if found.stretches:
        settings["stretches"] = np.transpose(found.stretches).tolist()
    duration = found.shape[0] * 10**6 // settings["rate"] + settings.get("delays", [[0, 0]])[-1][1]
    # Release 0.2 refuses a third sequence. It would give such a file to soundfile, whole.
    sequences = [found.probes, found.offsets, *[()] * (not found.is_plain)]
    return encode_index(max(duration, 0), settings, sequences), found.shape


def _mp3_parts(file: bytes) -> list[mp3.Part]:
    """Returns an MP3's parts, also if it starts with junk, or none for any other file."""
    if (suffix := suffix_of(file)) not in (None, "mp3"):
        return []
    parts = mp3.parts_of(file)
    is_mostly_frames = 2 * sum(part.offsets[-1] - part.start for part in parts) > len(file)
    return parts if suffix or is_mostly_frames else []


def _survey(soundfile: Any, file: bytes) -> Sound:
    with opened(soundfile, file) as sound:
        if sound.format not in _FORMATS:
            raise Refused(f"it is {sound.format}, not WAV, FLAC, Ogg, MP3 or AAC")
        count, channels, settings = sound.frames, sound.channels, {"rate": sound.samplerate}
        if count == (1 << 63) - 1:
            raise Refused("it does not state its length, which soundfile needs; save it again")
        check_length(count, channels)
        if file.startswith((b"RIFF", b"RF64")):
            start, end = wav_data(file)
            if width := PLAIN_WIDTHS.get(sound.subtype):
                count = (end - start) // (width * channels)
            if not count and len(file) > start + 1024:
                raise Refused("its header gives no samples, as when a recording broke off")
            if width:
                return Sound(
                    settings | {"subtype": sound.subtype, "offset": start}, (count, channels)
                )
        if sound.format == "FLAC" and (offsets := _flac_offsets(soundfile, file)):
            settings |= {"header": flac.header_of(file).hex(), "step": _flac_step(file)}
            return Sound(settings, (count, channels), offsets=offsets)
        if count > 2 * CHECKPOINT_STEP and sound.subtype in _OGG_MARGINS:
            header, stretches = _ogg_stretches(soundfile, file)
            if stretches:
                return Sound(settings | {"header": header.hex()}, (count, channels), stretches)
        # Without a tag, the length of MPEG sound is only an estimate.
        is_mpeg = "MPEG" in sound.subtype
        count, probes = _read_through(sound, _probe, is_stated=not is_mpeg)
        return Sound(settings, (count, channels), probes=[] if is_mpeg else probes)


def _probe(block: Array) -> int:
    return probe_digest(block[:PROBE_SAMPLES])


def _read_through(
    sound: Any, digest_of: Callable[[Array], int], is_stated: bool
) -> tuple[int, list[int]]:
    """Decodes the rest of a sound, and returns its length and a digest from each checkpoint on."""
    count, digests = 0, []
    for block in blocks_of(sound, CHECKPOINT_STEP):
        count += len(block)
        digests.append(digest_of(block))
    if is_stated and count < sound.frames:
        raise Refused(f"it is cut short: it has {count:,} of {sound.frames:,} samples")
    return count, digests


def _ogg_stretches(soundfile: Any, file: bytes) -> tuple[bytes, list[Stretch]]:
    """Returns the pages of an Ogg file's header, and its stretches, if it has any."""
    pages = [(end, granule) for end, _, granule in ogg_pages(file) if granule >= 0]
    pages = pages[max(sum(granule == 0 for _, granule in pages) - 1, 0) :]
    header = file[: pages[0][0]]

    def decode(one: Stretch) -> Iterator[Array]:
        return bytes_blocks(soundfile, header, file[one.start : one.end], one)

    with suppress(soundfile.LibsndfileError), opened(soundfile, file) as sound:
        # Opus counts its granules at 48 kHz, whatever rate it decodes to.
        scale = 48_000 // sound.samplerate if sound.subtype == "OPUS" else 1
        before, after = _OGG_MARGINS[sound.subtype]
        last, count = pages[-1][1], sound.frames
        placed = [
            (end, min(max(count - (last - granule) // scale, 0), count)) for end, granule in pages
        ]
        guess = ogg_guess(placed, count, before // scale, after)
        guess = guess[: len(guess) - after]  # The last has no page to add, so it is no stretch.
        if len(header) < _MAX_OGG_HEADER and all(0 < one.samples < 1 << 22 for one in guess):
            digests = (digest(read(sound, one.samples)) for one in guess)
            stretches = proven(guess, digests, decode)
            rest = sum(map(len, blocks_of(sound))) if stretches else 0
            if sum(one.samples for one in stretches) + rest == count:
                return header, stretches
    return header, []


class _Song(NamedTuple):
    layout: tuple[int, int]
    """Its rate and channels."""
    samples: int
    digests: list[int]
    is_primed: bool
    """Whether soundfile reads it all only after an empty frame."""


def _read_song(soundfile: Any, file: bytes, part: mp3.Part, is_alone: bool) -> _Song:
    """Reads a part of an MP3 as soundfile would, but in full even if it states no length."""
    own = file[part.start : part.offsets[-1]]
    if is_alone or part.tag:
        with opened(soundfile, file if is_alone else own) as sound:
            count, digests = _read_through(sound, digest, bool(part.tag and part.tag.frames))
            if (len(part.offsets) - 1) * part.frame_samples <= count + _MP3_PADDING:
                return _Song((sound.samplerate, sound.channels), count, digests, False)
    with opened(soundfile, mp3.primed(own[part.offsets[0] - part.start :], 1), False) as sound:
        read(sound, part.frame_samples)
        return _Song((sound.samplerate, sound.channels), *_read_through(sound, digest, False), True)


def _survey_mp3(soundfile: Any, file: bytes, parts: list[mp3.Part]) -> Sound:
    def decode(one: Stretch) -> Iterator[Array]:
        return bytes_blocks(soundfile, b"", file[one.start : one.end], one)

    if not (parts := [part for part in parts if len(part.offsets) > 1]):
        raise Refused("it is cut short: it has a tag, but no frames")
    is_alone = len(parts) == 1 and parts[0].start == mp3.after_id3(file)
    songs = [_read_song(soundfile, file, part, is_alone) for part in parts]
    if len(layouts := sorted({song.layout for song in songs})) > 1:
        raise Refused(f"it is joined from MP3s whose (rate, channels) differ: {layouts}")
    is_plain, total = is_alone and not songs[0].is_primed, sum(song.samples for song in songs)
    stretches: list[Stretch] = []
    for part, song in zip(parts, songs, strict=True):
        if len(song.digests) > 2 * is_plain:
            guesses = mp3_guesses(
                file, part._replace(tag=None) if song.is_primed else part, song.samples
            )
            stretches += next(filter(None, (proven(g, song.digests, decode) for g in guesses)), [])
    if not is_plain and sum(one.samples for one in stretches) != total:
        raise Refused("its frames do not decode alike alone and together, so it is damaged")
    return Sound({"rate": layouts[0][0]}, (total, layouts[0][1]), stretches, is_plain=is_plain)


def _flac_step(file: bytes) -> int:
    """Returns the samples between indexed frames (about 16,384), or 0 if frame lengths vary."""
    length = flac.frame_length(file)
    return length and length * max(CHECKPOINT_STEP // 4 // length, 1)


def _flac_offsets(soundfile: Any, file: bytes) -> list[int]:
    """Returns the offset of the frame at each step, having checked that it decodes from there.

    Returns an empty list if any check fails.
    """
    step, length, offsets = _flac_step(file), flac.frame_length(file), list[int]()
    header, at, count = flac.header_of(file), flac.first_frame(file), 0
    with opened(soundfile, file) as sound:
        most = 5 * sound.channels * step + 1024  # An upper bound on the bytes in one step.
        while step and len(samples := read(sound, min(step, sound.frames - count))):
            at = flac.find_frame(file, count // length, at, at + most)
            try:
                with opened(soundfile, header + file[at : at + most], False) as part:
                    if at < 0 or not np.array_equal(
                        read(part, min(length, len(samples))), samples[:length]
                    ):
                        return []
            except soundfile.LibsndfileError:
                return []
            offsets.append(at)
            count += len(samples)
        return offsets if count == sound.frames else []
