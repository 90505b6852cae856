"""Checks and indexes the sounds that PyAV decodes: AAC, and the sound in a video's container."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.media.ffmpeg import (
    bare_decoder,
    decoder_settings,
    first_of,
    first_stream,
    padded_packet,
)
from chunkwell_encoders.media.packets import find_pieces
from chunkwell_encoders.media.sound_decoding import (
    CHECKPOINT_STEP,
    demuxed_frames,
    packet_blocks,
    samples_of,
)
from chunkwell_encoders.media.stretches import Stretch, digest, proven

_LEAD_INS = 2, 64
"""The numbers of earlier packets to try decoding a stretch with."""
_PRIMING_SAMPLES, _IN_SYNC = 2112, 100_000
"""A sound keeps time with its video if it is only this far off, in samples or in microseconds."""
_CLOCK_RESET = 10**6


class Sound(NamedTuple):
    """What a survey found: an index's settings and sequences, and the shape of the sound."""

    settings: dict[str, Any]
    shape: Shape
    stretches: Sequence[Stretch] = ()
    probes: Sequence[int] = ()
    offsets: Sequence[int] = ()
    is_plain: bool = True
    """Whether soundfile reads the whole file as it is."""


def check_length(count: int, channels: int) -> None:
    if 4 * count * channels > 1 << 36:
        raise Refused(f"it claims {count:,} samples, which is past the limit of 64 GiB")


@contextmanager
def _opened(av: Any, file: bytes) -> Iterator[Any]:
    try:
        with first_stream(av, file, "audio") as stream:
            yield stream
    except av.FFmpegError as error:
        raise Refused(f"it cannot be read as a sound: {error.strerror}") from error


def soundtrack_layout(av: Any, file: bytes) -> tuple[int, int]:
    with _opened(av, file) as stream:
        for frame in chain.from_iterable(frames for _, frames in demuxed_frames(av, stream)):
            return frame.sample_rate, len(frame.layout.channels)
    raise Refused("its sound has no samples")


class _Decoded(NamedTuple):
    """What decoding a stream from its start showed."""

    sound: Sound
    packets: list[Any]
    stretches: list[Stretch]
    """They have no lead-in, and are not yet known to decode without the container."""
    digests: list[int]


def survey_soundtrack(av: Any, file: bytes) -> Sound:
    with _opened(av, file) as stream:
        context = stream.codec_context
        stated = {"sample_rate": context.sample_rate, "layout": context.layout.name}
        decoder = decoder_settings(context, stated)
        has_video = first_of(av, stream.container, "video") is not None
        found = _decode_through(av, stream, _first_frame_time(av, file) if has_video else None)
    sound = found.sound
    if pieces := find_pieces(file, found.packets):
        with suppress(av.FFmpegError, ValueError):
            settings = sound.settings | decoder | {"pieces": pieces}
            if stretches := _independent(av, decoder, found):
                return sound._replace(settings=settings, stretches=stretches)
            if stretches := _chained(av, decoder, found):
                return sound._replace(settings=settings | {"chained": True}, stretches=stretches)
    return sound


def _independent(av: Any, decoder: dict[str, Any], found: _Decoded) -> list[Stretch]:
    """Returns the stretches with a lead-in after which each decodes alone, if there is one."""

    def decode(one: Stretch) -> Iterator[Array]:
        return packet_blocks(av, decoder, map(bytes, found.packets[one.start : one.end]))

    for lead_in in _LEAD_INS:
        guess = [one._replace(start=max(one.start - lead_in, 0)) for one in found.stretches]
        # Only the last stretch may end before its packets do, so only its skip must be known.
        early = guess[-1]._replace(end=found.stretches[-1].start)
        guess[-1] = guess[-1]._replace(skip=sum(map(len, decode(early))))
        if stretches := proven(guess, found.digests, decode):
            return stretches
    return []


def _chained(av: Any, decoder: dict[str, Any], found: _Decoded) -> list[Stretch]:
    """Returns the stretches if one decoder gives them in turn, from only their own packets."""
    context = bare_decoder(av, decoder)

    def decode(one: Stretch) -> Iterator[Array]:
        for packet in found.packets[one.start : one.end]:
            with suppress(av.InvalidDataError):
                yield from map(samples_of, context.decode(padded_packet(av, bytes(packet))))

    stretches = proven(found.stretches, found.digests, decode)
    return [] if any(one.skip for one in stretches[1:]) else stretches


def _first_frame_time(av: Any, file: bytes) -> float | None:
    """Returns the seconds at which a `VideoFile` starts: at the first frame that decodes."""
    with suppress(av.FFmpegError, Refused), first_stream(av, file) as stream:
        for frame in stream.container.decode(stream):
            return cast("float | None", frame.time)
    return None


class _Delays:
    """Notes where a sound starts, or goes on after a gap, out of time with its video."""

    def __init__(self, origin: float | None) -> None:
        self._origin = origin
        self.found: list[list[int]] = []
        """From which sample on, by how many microseconds, it is later than its count says."""

    def see(self, frame: Any, position: int) -> None:
        if self._origin is None or frame.time is None:
            return
        delay = round((frame.time - self._origin - position / frame.sample_rate) * 10**6)
        change = delay - (self.found[-1][1] if self.found else 0)
        if position and change < -_CLOCK_RESET:  # As in joined files, whose video plays on too.
            self._origin += change / 10**6
        elif abs(change) > max(_IN_SYNC, _PRIMING_SAMPLES * 10**6 // frame.sample_rate):
            self.found += [[position, delay]] * (change > 0 or not position)


def _decode_through(av: Any, stream: Any, origin: float | None) -> _Decoded:
    stretches, digests, blocks = list[Stretch](), list[int](), list[Array]()
    layout, delays, packets, count, pending = None, _Delays(origin), list[Any](), 0, 0

    def end_stretch() -> None:
        stretches.append(Stretch(pending, stretches[-1].end if stretches else 0, len(packets), 0))
        digests.append(digest(np.concatenate(blocks)))
        blocks.clear()

    for packet, frames in demuxed_frames(av, stream):
        # The first stretch is short, so that no stretch is trimmed at both ends.
        if pending >= (CHECKPOINT_STEP if stretches else 1) and packet.size and frames:
            end_stretch()
            pending = 0
        if packet.size:
            packets.append(packet)
        for frame in frames:
            blocks.append(block := samples_of(frame))
            layout = layout or (frame.sample_rate, block.shape[1])
            if (frame.sample_rate, block.shape[1]) != layout:
                raise Refused(f"its rate or channels change after {count:,} samples")
            delays.see(frame, count)
            count, pending = count + len(block), pending + len(block)
            check_length(count, layout[1])
    if layout is None:
        raise Refused("its sound has no samples")
    end_stretch()
    settings = {
        "rate": layout[0],
        "library": "av",
        **({"delays": delays.found} if delays.found else {}),
    }
    sound = Sound(settings, (count, layout[1]), is_plain=False)
    return _Decoded(sound, packets, stretches, digests)
