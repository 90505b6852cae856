"""Finds and decodes the packets that selected frames of a video file need."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused
from chunkwell_encoders.codecs.cropping import contiguous, crop_bilinear
from chunkwell_encoders.format.parts import Cropped, Picks
from chunkwell_encoders.media.index import Index
from chunkwell_encoders.media.video_decoding import (
    CONTEXT_SETTINGS,
    ToRgb,
    bare_decoder,
    decoded,
    first_video,
    packets_of,
)
from chunkwell_encoders.recycling import recycled_array

BY_RANGES, BY_DEMUXING, FROM_START = ACCESS_MODES = "ranges", "demuxing", "start"
"""How frames are reached: by reading only their packets' bytes, by demuxing the whole file and
decoding from a key frame, or by decoding everything from the start."""


class VideoIndex(Index):
    """Packets are numbered in the file's order, and frames in the order that they are shown."""

    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        # The first three have an item for each packet. The others have one for each frame: its
        # packet, the packet at which to start decoding, and its time.
        self._offsets, self._sizes, skippable, self._packets, self._keys, self._times = sequences
        self._settings, self._access = settings, settings["access"]
        self._is_strict = bool(settings.get("strict"))
        self._is_needed, count = skippable == 0, len(self._offsets)
        self._transposes, self._flips_y, self._flips_x = settings["orientation"]
        # Find the last packet that each frame needs. A packet that gives no frame may hold the
        # second half of the frame before it.
        shown = np.append(np.unique(self._packets), count)
        self._last_packets = np.append(shown, count)[shown.searchsorted(self._packets, "right")] - 1
        return bool(
            self._access in ACCESS_MODES
            and {type(settings["codec"]), type(settings["extradata"])} == {str}
            and settings["context"].keys() <= set(CONTEXT_SETTINGS)
            and {len(self._packets), len(self._keys), len(self._times)} == {self.shape[0]}
            and (len(self._sizes), len(skippable), len(self.shape)) == (count, count, 4)
            and ((self._keys >= 0) & (self._keys <= self._packets) & (self._packets < count)).all()
            and ((self._offsets >= 0) & (self._sizes >= 0)).all()
            and (self._offsets <= self.size - self._sizes).all()
        )

    def count_before(self, time: int) -> int:
        return int(self._times.searchsorted(min(max(time, -1), self.duration + 1)))

    def times(self, picks: Picks) -> Array:
        return self._times[np.asarray(picks, np.int64)]

    def _runs(self, frames: Array) -> list[Array]:
        """Returns the packet numbers to decode for `frames`, in runs that start at key frames."""
        order = self._keys[frames].argsort(kind="stable")
        keys = self._keys[frames][order]
        lasts = np.maximum.accumulate(self._last_packets[frames][order])
        is_apart = keys[1:] > lasts[:-1] + 1
        edges = zip(keys[np.append(True, is_apart)], lasts[np.append(is_apart, True)], strict=True)
        runs, own = [], np.sort(self._packets[frames])
        for key, last in edges:
            is_needed = self._is_needed[key : last + 1].copy()
            is_needed[own[own.searchsorted(key) : own.searchsorted(last, "right")] - key] = True
            runs.append(key + np.flatnonzero(is_needed))
        return runs

    def spans(self, picks: Picks) -> Array:
        if self._access != BY_RANGES:
            return np.array([[0, self.size]])
        packets = np.concatenate(self._runs(np.asarray(picks)))
        starts, ends = self._offsets[packets], self._offsets[packets] + self._sizes[packets]
        is_apart = starts[1:] != ends[:-1]
        return np.stack([starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]], 1)

    def decode(self, library: Any, data: Buffer, picks: Picks, crop: Cropped | None) -> Array:
        shape = (len(picks), *self.shape[1:])
        video = recycled_array(crop.result_shape(shape) if crop else shape, np.dtype(np.uint8))
        for place, pixels in self.frames(library, data, np.asarray(picks)):
            pixels = pixels.swapaxes(0, 1) if self._transposes else pixels
            pixels = pixels[:: -1 if self._flips_y else 1, :: -1 if self._flips_x else 1]
            if pixels.shape != shape[1:]:
                raise Damaged(f"a frame has shape {pixels.shape}, not {shape[1:]}")
            pixels = pixels if pixels.strides[1] == pixels.shape[2] else contiguous(pixels)
            video[place] = crop_bilinear(pixels, crop._replace(axis=0)) if crop else pixels
        return video

    def frames(self, av: Any, data: Buffer, frames: Array) -> Iterator[tuple[int, Array]]:
        """Yields each frame's position in `frames`, and its RGB pixels before orientation."""
        to_rgb, is_counted = ToRgb(av), self._access == FROM_START
        wanted = frames if is_counted else self._packets[frames]
        places, latest = {key: at for at, key in enumerate(wanted.tolist())}, -1
        try:
            for number, frame in enumerate(self._decoded(av, data, frames)):
                if self._is_strict and frame.is_corrupt:
                    raise Damaged("part of a frame is missing from the video")
                if (place := places.pop(number if is_counted else frame.pts, None)) is not None:
                    if place < latest:
                        raise Damaged("its frames are not in the order of their times")
                    yield (latest := place), to_rgb(frame)
                    if not places:
                        return
        except (av.FFmpegError, Refused, ValueError, TypeError, OverflowError) as error:
            raise Damaged(f"the video cannot be decoded: {error}") from error
        raise Damaged(f"frame {frames[min(places.values())]} did not decode")

    def _decoded(self, av: Any, data: Buffer, frames: Array) -> Iterator[Any]:
        # Frames that are stored after a key frame but shown before it may fail to decode, for lack
        # of earlier frames. They are never the wanted ones, so those errors can be ignored.
        if self._access == BY_RANGES:
            rest, ignored = memoryview(data), () if self._is_strict else av.InvalidDataError
            for run in self._runs(frames):
                ends = self._sizes[run].cumsum()
                packets = _bare_packets(av, rest, run.tolist(), ends.tolist())
                yield from decoded(bare_decoder(av, self._settings), packets, ignored)
                rest = rest[ends[-1] :]
        elif self._access == BY_DEMUXING:
            with first_video(av, data) as stream:
                numbered, done = enumerate(packets_of(stream)), 0
                for run in self._runs(frames):
                    packets = islice(numbered, run[0] - done, run[-1] + 1 - done)
                    yield from decoded(stream.codec_context, packets, av.InvalidDataError)
                    stream.codec_context.flush_buffers()
                    done = run[-1] + 1
        else:
            with first_video(av, data) as stream:
                yield from decoded(stream.codec_context, enumerate(packets_of(stream)))


def _bare_packets(
    av: Any, data: memoryview, numbers: list[int], ends: list[int]
) -> Iterable[tuple[int, Any]]:
    for number, start, end in zip(numbers, [0, *ends], ends, strict=False):
        yield number, padded_packet(av, data[start:end])


def padded_packet(av: Any, data: Buffer) -> Any:
    """Copies bytes into a packet that PyAV pads, since decoders read a little past the end."""
    packet = av.Packet(len(data))
    packet.update(data)
    return packet
