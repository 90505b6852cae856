"""Builds the index of a video file, and refuses a file that would not read back in full.

Key-frame flags and packet times are often wrong, and some packets give no frame. So the file is
decoded from its start, and again from each key frame. The index assigns a frame to a key frame only
if both passes gave the same pixels. Plain H.264 (see `h264.py`) is indexed from its packet headers
instead, and only its first few frames are decoded.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Refused, Shape, checksum
from chunkwell_encoders.limits import MAX_FRAME_PIXELS
from chunkwell_encoders.media.containers import check_whole
from chunkwell_encoders.media.ffmpeg import (
    CONTEXT_SETTINGS,
    ToRgb,
    bare_decoder,
    decoded,
    decoder_settings,
    first_stream,
    packets_of,
    padded_packet,
)
from chunkwell_encoders.media.h264 import MAX_REORDER_DEPTH, plain_pictures, reorder_depth
from chunkwell_encoders.media.index import encode_index
from chunkwell_encoders.media.packets import find_pieces, offset_of
from chunkwell_encoders.media.video_index import BY_DEMUXING, BY_RANGES, FROM_START

_PROBED_FRAMES, _KEYS_TRIED = 6, 3


class _Packet(NamedTuple):
    offset: int
    """The offset of its bytes in the file, or -1 if it cannot be read as one range of the file."""
    size: int
    pts: int | None
    dts: int | None
    duration: int
    is_key: bool
    is_discarded: bool
    """Whether the container says to decode it but discard its frame."""
    is_partial: bool


class _Frames(NamedTuple):
    """Each frame's packet number and checksum, as found by decoding from the start of the file."""

    packets: list[Any]
    digests: list[int]
    size: tuple[int, int]
    orientation: list[bool]
    depths: tuple[int, int]
    """How many frames the decoder held back to reorder them, at first and in the end."""


def survey_video(av: Any, file: bytes) -> tuple[bytes, Shape]:
    """Checks a video file, and returns its encoded index and the shape of the whole video."""
    check_whole(file)
    try:
        return _Survey(av, file).result()
    except av.FFmpegError as error:
        raise Refused(f"it cannot be read as a video: {error.strerror}") from error


class _Survey:
    def __init__(self, av: Any, file: bytes) -> None:
        self._av, self._file, self._to_rgb = av, file, ToRgb(av)
        with first_stream(av, file) as stream:
            context = stream.codec_context
            if context.width * context.height > MAX_FRAME_PIXELS:
                raise Refused(
                    f"its frames of {context.width}x{context.height} are past the limit of "
                    f"{MAX_FRAME_PIXELS:,} pixels"
                )
            self._microseconds_per_tick = _fraction(stream.time_base) * 10**6
            self._frame_time = 10**6 / (_fraction(stream.guessed_rate) or Fraction(25))
            self._settings = decoder_settings(context, dict(_context_settings(context)))
            packets = [self._describe_packet(packet) for packet in packets_of(stream)]
        frame_ticks = max(round(self._frame_time / (self._microseconds_per_tick or 1)), 1)
        self._packets = _with_continuous_times(packets, frame_ticks)
        if self._packets and self._packets[-1].is_partial:
            raise Refused("it is cut short, inside a frame")

    def _describe_packet(self, packet: Any) -> _Packet:
        """Describes a demuxed packet, and locates its bytes in the file."""
        times = packet.pts, packet.dts, packet.duration or 0
        flags = packet.is_keyframe, packet.is_discard, packet.is_corrupt
        return _Packet(offset_of(self._file, packet), packet.size, *times, *flags)

    def result(self) -> tuple[bytes, Shape]:
        access, skippable = BY_RANGES, None
        if plain := self._index_plain_h264():
            frames, shown, keys, skippable = plain
        else:
            frames = first = self._decode_from_start(None, 0)
            # H.264 need not state how far it reorders frames, and FFmpeg drops some as it learns.
            while self._settings["codec"] == "h264" and frames.depths[0] < frames.depths[1]:
                frames = self._decode_from_start(None, frames.depths[1])
            access, keys = self._keys_by_trial(frames)
            shown = frames.packets
            if access == FROM_START:  # Readers count the frames that a plain decoder gives.
                shown = keys = [0] * len(first.packets)
        times, duration = self._times(shown if access != FROM_START else None, len(shown))
        is_located = access == BY_RANGES
        places = [(one.offset, one.size) if is_located else (0, 0) for one in self._packets]
        settings = self._settings | {"access": access, "orientation": frames.orientation}
        flags = skippable or [False] * len(places)
        index = encode_index(duration, settings, [*np.transpose(places), flags, shown, keys, times])
        return index, (len(shown), *frames.size[:: -1 if frames.orientation[0] else 1], 3)

    def _decode_from_start(self, most: int | None, depth: int) -> _Frames:
        """Decodes the first `most` frames, or all if it is None, reordering at least `depth`."""
        packets, digests = list[Any](), []
        with first_stream(self._av, self._file) as stream:
            context = stream.codec_context
            context.reorder_depth = depth = max(context.reorder_depth, depth)
            for frame in islice(decoded(context, enumerate(packets_of(stream))), most):
                if not packets:
                    size, orientation = (frame.height, frame.width), _orientation(frame)
                if (frame.height, frame.width) != size:
                    raise Refused(
                        f"its frames change from {size[1]}x{size[0]} to {frame.width}x"
                        f"{frame.height} at frame {len(packets)}; encode it again at one size"
                    )
                packets.append(frame.pts)
                digests.append(self._digest(frame))
            if not packets:
                raise Refused("its video stream has no frames")
            # Without this, a decoder that starts mid-file drops frames until it learns the depth.
            self._settings["context"]["reorder_depth"] = context.reorder_depth
            return _Frames(packets, digests, size, orientation, (depth, context.reorder_depth))

    def _digest(self, frame: Any) -> int:
        return checksum(self._to_rgb(frame).tobytes())

    def _index_plain_h264(
        self,
    ) -> tuple[_Frames, list[int], list[int], list[bool]] | None:
        """Indexes plain H.264 from its headers. Returns None for any other stream.

        The result is the first few frames, against which the rest is checked; each frame's packet;
        each frame's key packet; and whether each packet can be skipped.
        """
        packets, settings, view = self._packets, self._settings, memoryview(self._file)
        times: list[Any] = [one.pts for one in packets]
        is_located = min((one.offset for one in packets), default=-1) >= 0
        if settings["codec"] != "h264" or None in times or not is_located:
            return None
        contents = [(view[one.offset : one.offset + one.size], one.is_key) for one in packets]
        if not (pictures := plain_pictures(bytes.fromhex(settings["extradata"]), contents)):
            return None
        order = sorted(range(len(pictures)), key=pictures.__getitem__)
        if not all(times[a] < times[b] for a, b in pairwise(order)):
            return None
        keys = np.maximum.accumulate([at * one.is_key for at, one in enumerate(packets)])
        shown = [at for at in order if not packets[at].is_discarded]
        if (depth := reorder_depth(np.array(order))) > MAX_REORDER_DEPTH:
            return None
        probed = self._decode_from_start(_PROBED_FRAMES, depth)
        start = dict(zip(probed.packets, probed.digests, strict=True))
        # Most frames were never decoded, so a reader must report damage instead of concealing it.
        settings["strict"] = True
        if shown[:_PROBED_FRAMES] == probed.packets and (
            self._matching_frames(self._by_ranges, keys[shown[0]], start) == probed.packets
        ):
            return (
                probed,
                shown,
                keys[shown].tolist(),
                [picture.is_skippable for picture in pictures],
            )
        del settings["strict"]
        return None

    def _keys_by_trial(self, frames: _Frames) -> tuple[str, list[int]]:
        """Returns the cheapest access mode that reproduces `frames`, and each one's key packet."""
        digests = dict(zip(frames.packets, frames.digests, strict=True))
        if None not in digests and len(digests) == len(frames.packets):
            are_located = all(one.offset >= 0 for one in self._packets)
            if are_located and (keys := self._find_keys(self._by_ranges, digests)):
                return BY_RANGES, keys
            with first_stream(self._av, self._file) as stream:
                packets = list(packets_of(stream))
            pieces = find_pieces(self._file, packets)
            if pieces and (keys := self._find_keys(partial(self._by_bytes, packets), digests)):
                self._settings["pieces"] = pieces
                return BY_DEMUXING, keys
            if keys := self._find_keys(partial(self._by_demuxing, packets), digests):
                return BY_DEMUXING, keys
        return FROM_START, []

    def _find_keys(self, decode: Callable[..., Any], digests: dict[int, int]) -> list[int] | None:
        """For each frame, finds the latest key packet from which it decodes to the same checksum.

        `digests` maps each frame's packet to its checksum. A frame is tried from up to
        `_KEYS_TRIED` key packets, and then from the start. Returns None if even that fails for any
        frame.
        """
        found, waiting, given_up = dict[int, int](), list[dict[int, int]](), dict[int, int]()
        keys = sorted({0, *(at for at, one in enumerate(self._packets) if one.is_key)})
        for key, end in reversed(list(zip(keys, [*keys[1:], len(self._packets)], strict=True))):
            waiting.append({at: digests[at] for at in range(key, end) if at in digests})
            if key and len(waiting) > _KEYS_TRIED:
                given_up |= waiting.pop(0)
            wanted = {at: digest for some in waiting for at, digest in some.items()}
            matching = self._matching_frames(decode, key, wanted if key else wanted | given_up)
            found |= dict.fromkeys(matching, key)
            waiting = [{at: one for at, one in some.items() if at not in found} for some in waiting]
        return list(map(found.__getitem__, digests)) if len(found) == len(digests) else None

    def _matching_frames(
        self, decode: Callable[..., Any], key: int, digests: dict[int, int]
    ) -> list[int]:
        """Decodes from packet `key`, and returns the packets whose frames match `digests`."""
        same, left = [], dict(digests)
        with suppress(self._av.FFmpegError, ValueError):
            # Decode one extra packet, since a frame may take two.
            for frame in decode(range(key, max(left) + 2)) if left else ():
                if frame.pts in left and left.pop(frame.pts) == self._digest(frame):
                    same.append(frame.pts)
        return same

    def _by_ranges(self, numbers: range) -> Iterator[Any]:
        view, own = memoryview(self._file), self._packets[numbers.start : numbers.stop]
        return self._bare(numbers, (view[one.offset : one.offset + one.size] for one in own))

    def _by_bytes(self, packets: list[Any], numbers: range) -> Iterator[Any]:
        return self._bare(numbers, map(bytes, packets[numbers.start : numbers.stop]))

    def _bare(self, numbers: range, contents: Iterable[Buffer]) -> Iterator[Any]:
        av = self._av
        packets = zip(numbers, (padded_packet(av, data) for data in contents), strict=False)
        return decoded(bare_decoder(av, self._settings), packets, av.InvalidDataError)

    def _by_demuxing(self, packets: list[Any], numbers: range) -> Iterator[Any]:
        with first_stream(self._av, self._file) as stream:
            stream.codec_context.reorder_depth = self._settings["context"]["reorder_depth"]
            listed = zip(numbers, packets[numbers.start : numbers.stop], strict=False)
            yield from decoded(stream.codec_context, listed, self._av.InvalidDataError)

    def _times(self, shown: list[int] | None, count: int) -> tuple[Array, int]:
        """Returns the frames' times in microseconds from the first frame, and the duration.

        `shown` is each frame's packet, if known. Without timestamps, the frame rate gives the
        times.
        """
        packets = self._packets if shown is None else [self._packets[at] for at in shown]
        clocks: list[list[Any]] = [[one.pts for one in packets], [one.dts for one in packets]]
        if ticks := next((sorted(c) for c in clocks if len(c) == count and None not in c), None):
            times = [round((tick - ticks[0]) * self._microseconds_per_tick) for tick in ticks]
            last = packets[-1].duration * self._microseconds_per_tick or self._frame_time
            end = (ticks[-1] - ticks[0]) * self._microseconds_per_tick + last
        else:
            times = [round(number * self._frame_time) for number in range(count)]
            end = count * self._frame_time
        if not 0 <= end < 1 << 60:
            raise Refused(f"it claims to last {float(end) / 1e6:.3g} seconds")
        return np.array(times), max(round(end), times[-1] + 1)


def _with_continuous_times(packets: list[_Packet], frame_ticks: int) -> list[_Packet]:
    """Shifts timestamps to keep rising where they jump back at a key frame, as in joined files."""
    shift, end, latest = 0, 0, None
    for at, one in enumerate(packets):
        if one.pts is not None:
            if one.is_key and latest is not None and one.pts + shift < latest:
                shift = end - one.pts
            packets[at] = one._replace(pts=one.pts + shift)
            if latest is None or one.pts + shift > latest:
                latest, end = one.pts + shift, one.pts + shift + (one.duration or frame_ticks)
    return packets


def _fraction(ratio: Any) -> Fraction:
    """Converts a ratio from PyAV, which has its own rational type from version 19. Unknown is 0."""
    return (
        Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else Fraction()
    )


def _context_settings(context: Any) -> Iterable[tuple[str, Any]]:
    for name in CONTEXT_SETTINGS:
        if name == "pix_fmt" and context.format is None:  # Reading it would crash PyAV 17.1.
            continue
        with suppress(UnicodeError):
            value = getattr(context, name)
            if isinstance(value, int) or (value and len(value) >= 4):
                yield name, int(value) if isinstance(value, int) else value


def _orientation(frame: Any) -> list[bool]:
    """Returns whether to transpose a frame, then to flip it top to bottom, and left to right."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return [False] * 3
    x_to_x, x_to_y, _, y_to_x, y_to_y = struct.unpack_from("=5i", bytes(matrix))
    if abs(x_to_y) > abs(x_to_x):
        return [True, x_to_y < 0, y_to_x < 0]
    return [False, y_to_y < 0, x_to_x < 0]
