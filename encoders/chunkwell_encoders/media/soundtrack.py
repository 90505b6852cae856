"""Checks and indexes the sounds that PyAV decodes: AAC, and the sound in a video's container."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.media.ffmpeg import first_of, first_stream, fraction, packets_of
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
"""A sound starts with its video if they are only this far apart, in samples or in microseconds."""


class Sound(NamedTuple):
    """What a survey found: an index's settings and sequences, and the shape of the sound."""

    settings: dict[str, Any]
    shape: Shape
    stretches: Sequence[Stretch] = ()
    digests: Sequence[int] = ()
    offsets: Sequence[int] = ()


def check_length(count: int, channels: int) -> None:
    if 4 * count * channels > 1 << 36:
        raise Refused(f"it claims {count:,} samples, which is past the limit of 64 GiB")


def survey_soundtrack(av: Any, file: bytes) -> Sound:
    try:
        with first_stream(av, file, "audio") as stream:
            context = stream.codec_context
            decoder = {"codec": context.name, "extradata": bytes(context.extradata or b"").hex()}
            decoder["context"] = {"sample_rate": context.sample_rate, "layout": context.layout.name}
            found = _decode_through(av, stream)
        if len(found.stretches) < 3:
            return found._replace(stretches=(), digests=())
        with first_stream(av, file, "audio") as stream:
            packets = list(packets_of(stream))
    except av.FFmpegError as error:
        raise Refused(f"it cannot be read as a sound: {error.strerror}") from error

    def decode(one: Stretch) -> Any:
        return packet_blocks(av, decoder, map(bytes, packets[one.start : one.end]))

    for lead_in in _LEAD_INS:
        guess = [one._replace(start=max(one.start - lead_in, 0)) for one in found.stretches]
        with suppress(av.FFmpegError, ValueError):
            # Only the last stretch may end before its packets do, so only its skip must be known.
            early = guess[-1]._replace(end=found.stretches[-1].start)
            guess[-1] = guess[-1]._replace(skip=sum(map(len, decode(early))))
            stretches = proven(guess, found.digests, decode)
            if stretches and (pieces := find_pieces(file, packets)):
                return Sound(found.settings | decoder | {"pieces": pieces}, found.shape, stretches)
    return found._replace(stretches=(), digests=())


def _decode_through(av: Any, stream: Any) -> Sound:
    """Decodes all of a stream. The result's stretches have no lead-in, and each has a digest."""
    stretches, digests, blocks = list[Stretch](), list[int](), list[Array]()
    layout, start_time, count, pending, number = None, None, 0, 0, 0

    def end_stretch() -> None:
        stretches.append(Stretch(pending, stretches[-1].end if stretches else 0, number, 0))
        digests.append(digest(np.concatenate(blocks)))
        blocks.clear()

    for packet, frames in demuxed_frames(av, stream):
        if pending >= CHECKPOINT_STEP and packet.size and frames:
            end_stretch()
            pending = 0
        number += bool(packet.size)
        for frame in frames:
            blocks.append(block := samples_of(frame))
            if layout is None:
                layout, start_time = (frame.sample_rate, block.shape[1]), frame.time
            if (frame.sample_rate, block.shape[1]) != layout:
                raise Refused(f"its rate or channels change after {count:,} samples")
            count, pending = count + len(block), pending + len(block)
            check_length(count, layout[1])
    if layout is None:
        raise Refused("its sound has no samples")
    end_stretch()
    settings = {"rate": layout[0], "library": "av"}
    video = first_of(av, stream.container, "video")
    if video is not None and None not in (video.start_time, start_time):
        delay = round((start_time - video.start_time * fraction(video.time_base)) * 10**6)
        if abs(delay) > max(_IN_SYNC, _PRIMING_SAMPLES * 10**6 // layout[0]):
            settings["delay"] = delay
    return Sound(settings, (count, layout[1]), stretches, digests)
