"""Cuts chosen frames out of a long video, as a file of their own with exactly the same pixels.

Packets are copied from the key frame before the first frame. An MP4 edit list hides those that are
there only for others to refer to. Each copy is decoded once, since key-frame flags can be wrong.
"""

import io
import struct
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from mmap import mmap
from typing import Any, NamedTuple

import numpy as np

from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.media.containers import check_whole
from chunkwell_encoders.media.ffmpeg import ToRgb, decoded, first_stream, packets_of, padded_packet
from chunkwell_encoders.media.h264 import MAX_REORDER_DEPTH, reorder_depth
from chunkwell_encoders.media.packets import offset_of

_MOST_HIDDEN, _MOST_HIDDEN_PER_FRAME = 300, 4
"""A copy may hide this many packets, or this many for each frame. More would be quadratic."""
_KEYS_BACK = (0, 1, 4)
"""How many key frames before the nearest one a decoder starts, in each attempt."""
_MOST_PAUSED = 8
_REPEATABLE = {"fflags": "+bitexact"}  # Leaves FFmpeg's version out of a file.


class _Decoding(NamedTuple):
    key: int
    """The packet at which it began."""
    next_frame: int
    frames: Iterator[Any]


class LongVideo:
    """A video file that is demuxed once, and then cut any number of times, on any thread.

    Frames are numbered in the order that they are shown, and packets in the file's order. `picks`
    are frames' numbers that never fall. A failure raises `Refused`, or one of PyAV's errors.
    """

    def __init__(self, av: Any, file: bytes | mmap) -> None:
        self._av, self._file = av, file
        self._paused, self._lock = list[_Decoding](), threading.Lock()
        check_whole(whole := bytes(file))
        with first_stream(av, whole) as stream:
            self._ticks_per_second = int(stream.time_base.denominator)
            self.has_sound = bool(stream.container.streams.audio)
            listed = [
                (one.pts, one.duration or 0, offset_of(whole, one), one.size, *_flags(one))
                for one in packets_of(stream)
            ]
            if not listed or any(packet[0] is None for packet in listed):
                raise Refused("it has no frames with times")
            self._index(np.array(listed, np.int64).T, stream.time_base.numerator)
            self._template = b""
            """An MP4 of the first packet. It has the stream's settings, and opens quickly."""
            with suppress(av.FFmpegError, ValueError):  # Not every codec can go in an MP4.
                self._template = self._muxed(stream, range(min(self._located, 1)), self._pts[0])

    def _index(self, table: Array, ticks_per_unit: int) -> None:
        self._pts, self._durations = table[:2] * ticks_per_unit
        self._offsets, self._sizes, self._is_key, is_discarded = table[2:]
        order = self._pts.argsort(kind="stable")
        self._dts = self._pts[order] - (self._pts[order] - self._pts).max()
        self._depth = min(reorder_depth(order), MAX_REORDER_DEPTH)
        self._packets = order[is_discarded[order] == 0]
        """Each frame's packet."""
        self._keys = np.union1d(np.flatnonzero(self._is_key), [0])
        self._located = int(np.append(self._offsets < 0, True).argmax())
        """How many packets come before the first that is split, or changes the codec's settings."""
        self.times: Array = self._pts[self._packets] / self._ticks_per_second
        """Each frame's time in seconds, by the file's own clock."""

    def copy(self, picks: Array) -> bytes | None:
        """Returns a file of the picks' own packets, or None if that cannot give just them."""
        if (np.diff(picks) != 1).any():
            return None
        pts = self._pts[self._packets[picks]]
        with suppress(self._av.FFmpegError):
            if len(picks) == len(self.times):
                return file if self._shows(file := bytes(self._file), pts) else None
            packets = range(self._keys[self._key_before(picks)], self._packets[picks].max() + 1)
            if len(packets) - len(picks) > max(_MOST_HIDDEN, _MOST_HIDDEN_PER_FRAME * len(picks)):
                return None
            with first_stream(self._av, self._template) as template:
                file = self._muxed(template, packets, pts[0])
            file = _ending_at(file, self._end_of(picks[-1]) - int(pts[0]))
            return file if self._shows(file, pts - pts[0]) else None
        return None

    def lossless(self, picks: Array, rate: float) -> bytes:
        """Returns a file of the picks' RGB pixels as FFV1, with `rate` frames a second."""
        av, to_rgb = self._av, ToRgb(self._av)
        with av.open(file := io.BytesIO(), "w", "mp4", container_options=_REPEATABLE) as container:
            stream = container.add_stream("ffv1", Fraction(rate).limit_denominator(1001))
            context = stream.codec_context
            context.pix_fmt, context.gop_size, context.thread_count = "bgr0", 1, 1
            for number, source in enumerate(self.frames(picks)):
                if not number:
                    context.width, context.height = source.width, source.height
                elif (context.width, context.height) != (source.width, source.height):
                    raise Refused(f"its frames change their size at frame {picks[number]:,}")
                frame = av.VideoFrame.from_ndarray(to_rgb(source), "rgb24")
                frame.pts = number
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
        return file.getvalue()

    def frames(self, picks: Array) -> Iterator[Any]:
        """Yields the picks, decoded. The decoder is kept, for later picks with the same key."""
        done, nearest = 0, self._key_before(picks)
        for key in dict.fromkeys(self._keys[max(nearest - back, 0)] for back in _KEYS_BACK):
            decoding = self._decoding_from(key, picks[done])
            for frame in decoding.frames:
                if self._pts[frame.pts] > self._pts[self._packets[picks[done]]]:
                    break
                while frame.pts == self._packets[picks[done]] and not frame.is_corrupt:
                    yield frame
                    if (done := done + 1) == len(picks):
                        self._pause(decoding._replace(next_frame=picks[-1] + 1))
                        return
        raise Refused(f"its frame at {self.times[picks[done]]:.3f} s does not decode")

    def _pause(self, decoding: _Decoding) -> None:
        if decoding.next_frame < len(self.times):
            with self._lock:
                self._paused = [*self._paused, decoding][-_MOST_PAUSED:]

    def _decoding_from(self, key: int, frame: int) -> _Decoding:
        """Takes the paused decoder that is nearest to `frame` and past `key`, or starts one."""
        with self._lock:
            key_frame = self.times.searchsorted(self._pts[key] / self._ticks_per_second)
            usable = [
                d for d in self._paused if d.key <= key and key_frame <= d.next_frame <= frame
            ]
            if usable:
                self._paused.remove(found := max(usable, key=lambda one: one.next_frame))
                return found
        return _Decoding(key, 0, self._decoded_from(key))

    def _decoded_from(self, key: int) -> Iterator[Any]:
        if not self._template:
            raise Refused("its packets cannot be cut apart; convert it to MP4")
        with first_stream(self._av, self._template) as stream:
            context = stream.codec_context
            context.reorder_depth = max(context.reorder_depth, self._depth)
            packets = ((at, self._packet(at)) for at in range(key, len(self._pts)))
            yield from decoded(context, packets, self._av.InvalidDataError)

    def _key_before(self, picks: Array) -> int:
        """Returns the place in `_keys` of the last key to be stored and shown before the picks."""
        packets = self._packets[picks]
        place = int(self._keys.searchsorted(packets.min(), "right")) - 1
        while place and self._pts[self._keys[place]] > self._pts[packets[0]]:  # An open group.
            place -= 1
        return place

    def _end_of(self, frame: int) -> int:
        packet, *later = self._packets[frame : frame + 2]
        own_end = self._pts[packet] + max(self._durations[packet], 1)
        return int(self._pts[later[0]] if later else own_end)

    def _packet(self, number: int) -> Any:
        if number >= self._located:
            raise Refused("it changes its codec's settings, or splits its packets; encode it again")
        start = self._offsets[number]
        return padded_packet(self._av, self._file[start : start + self._sizes[number]])

    def _muxed(self, template: Any, numbers: Iterable[int], zero: int) -> bytes:
        """Returns an MP4 of these packets, which starts to show them at the time `zero`."""
        scale, tick = str(self._ticks_per_second), Fraction(1, self._ticks_per_second)
        options = {**_REPEATABLE, "video_track_timescale": scale, "movie_timescale": scale}
        with self._av.open(file := io.BytesIO(), "w", "mp4", container_options=options) as output:
            stream = output.add_stream_from_template(template, opaque=True)
            for number in numbers:
                packet = self._packet(number)
                packet.stream, packet.time_base = stream, tick
                packet.pts, packet.dts = (
                    int(self._pts[number] - zero),
                    int(self._dts[number] - zero),
                )
                packet.duration = int(self._durations[number])
                packet.is_keyframe = bool(self._is_key[number])
                output.mux_one(packet)
        return file.getvalue()

    def _shows(self, file: bytes, pts: Array) -> bool:
        """Whether a file decodes to undamaged frames with just these times."""
        with first_stream(self._av, file) as stream:
            unit, context = stream.time_base.numerator, stream.codec_context
            context.reorder_depth = max(context.reorder_depth, self._depth)
            frames = stream.container.decode(stream)
            found = [
                None if one.is_corrupt or one.pts is None else one.pts * unit for one in frames
            ]
        return bool(found == pts.tolist())


def _flags(packet: Any) -> tuple[bool, bool]:
    return packet.is_keyframe, packet.is_discard


def _ending_at(file: bytes, duration: int) -> bytes:
    """Sets the length of an MP4's one edit, which FFmpeg always runs to the last packet."""
    at = 0
    while (box := struct.unpack_from(">I4sQ", file, at))[1] != b"moov":
        at += box[2] if box[0] == 1 else box[0]
    at = file.index(b"elst", at) + 4
    width = 8 if file[at] else 4  # The box's version. Its flags and its count of edits follow.
    return b"".join([file[: at + 8], duration.to_bytes(width, "big"), file[at + 8 + width :]])
