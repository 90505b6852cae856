"""Finds and decodes the packets that selected frames of a video file need."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused
from chunkwell_encoders.codecs.cropping import contiguous, crop_bilinear
from chunkwell_encoders.format.parts import Cropped, Picks
from chunkwell_encoders.media import paused
from chunkwell_encoders.media.ffmpeg import (
    CONTEXT_SETTINGS,
    ToRgb,
    bare_decoder,
    decoded,
    first_stream,
    packets_of,
    padded_packet,
    show_all_frames,
)
from chunkwell_encoders.media.h264 import MAX_REORDER_DEPTH, reorder_depth
from chunkwell_encoders.media.index import Index, Library
from chunkwell_encoders.media.packets import Packets
from chunkwell_encoders.recycling import recycled_array

BY_RANGES, BY_DEMUXING, FROM_START = ACCESS_MODES = "ranges", "demuxing", "start"
"""How frames are reached: by reading only their packets' bytes, by demuxing the whole file and
decoding from a key frame, or by decoding everything from the start. With the setting `pieces`,
a file that would be demuxed is read by ranges too."""
_HELD_FRAMES = 20
"""About the most frames that a decoder holds, each in half the bytes of its RGB pixels."""


class _Decoder:
    """A decoder with no container, which can be given more packets after it has been paused."""

    def __init__(self, av: Any, settings: dict[str, Any], start: int, frame_bytes: int) -> None:
        self._av, self._context, self._ready = av, bare_decoder(av, settings), deque[Any]()
        # Frames that are stored after a key frame but shown before it may fail to decode, for lack
        # of earlier frames. They are never the wanted ones, so those errors can be ignored.
        self._ignored = () if settings.get("strict") else (av.InvalidDataError,)
        self.packets, self.weight = range(start, start), _HELD_FRAMES * frame_bytes // 2
        """The packets that it has passed."""
        self.next_frame: int | None = 0
        """The first frame that it can still give, or None once it is flushed."""

    def frames(self, run: Array, read: Callable[[int], Buffer]) -> Iterator[Any]:
        """Decodes those of the packets `run` that it has not passed, and then flushes."""
        for number in run[run >= self.packets.stop].tolist():
            while self._ready:
                yield self._ready.popleft()
            packet = padded_packet(self._av, read(number))
            packet.pts, self.packets = number, range(self.packets.start, number + 1)
            with suppress(*self._ignored):
                self._ready += self._context.decode(packet)
        while self._ready:
            yield self._ready.popleft()
        self.next_frame = None
        yield from decoded(self._context, (), self._ignored)


class VideoIndex(Index):
    """Packets are numbered in the file's order, and frames in the order that they are shown."""

    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        # The first three have an item for each packet. The others have one for each frame: its
        # packet, the packet at which to start decoding, and its time.
        offsets, sizes, skippable, self._packets, self._keys, self._times = sequences
        self._settings, self._access = settings, settings["access"]
        self._is_strict = bool(settings.get("strict"))
        self._is_needed, count = skippable == 0, len(offsets)
        self._places = Packets(offsets, sizes) if self._access == BY_RANGES else None
        if "pieces" in settings:
            self._places = Packets.of_pieces(settings["pieces"])
        self._depth = settings["context"].get("reorder_depth", 0)
        if settings["codec"] == "h264" and self._access != FROM_START:
            # Release 0.2 stored the depth of the first frames, which later ones can exceed.
            self._depth = max(self._depth, min(reorder_depth(self._packets), MAX_REORDER_DEPTH))
            settings["context"]["reorder_depth"] = self._depth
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
            and (len(skippable), len(self.shape), type(self._depth)) == (count, 4, int)
            and ((self._keys >= 0) & (self._keys <= self._packets) & (self._packets < count)).all()
            and (self._places is None or self._places.fit(self.size, count))
        )

    def count_before(self, time: int) -> int:
        return int(self._times.searchsorted(min(max(time, -1), self.duration + 1)))

    def times(self, picks: Picks) -> Array:
        return self._times[np.asarray(picks, np.int64)]

    def _may_pause(self, picks: Picks) -> bool:
        """Whether the picks are a window, and the next frame would be decoded from the same key."""
        if not isinstance(picks, range) or self._places is None or picks.stop >= self.shape[0]:
            return False
        return bool(self._keys[picks.stop] == self._keys[picks[-1]])

    def _keeps_to_keys(self, picks: Picks) -> bool:
        """Whether each frame must come from its own key, as when the survey tried it.

        Decoding on through a key gives other pixels if the video is damaged. It is sound in plain
        H.264, and for all the frames, which the survey also decoded that way.
        """
        return self._places is not None and not self._is_strict and len(picks) < self.shape[0]

    def _runs(self, picks: Picks) -> list[Array]:
        """Returns the packet numbers to decode for `picks`, in runs that start at key frames."""
        frames, may_pause = np.asarray(picks), self._may_pause(picks)
        order = self._keys[frames].argsort(kind="stable")
        keys = self._keys[frames][order]
        lasts = np.maximum.accumulate(self._last_packets[frames][order])
        if may_pause:  # Further packets push the last frames out, where a flush would end it.
            lasts[-1] = min(lasts[-1] + max(self._depth, 0) + 1, len(self._is_needed) - 1)
            # The frames after the window must not be skipped.
            frames = np.arange(picks[0], min(len(self._packets), picks[-1] + 4 * MAX_REORDER_DEPTH))
        is_apart = keys[1:] > lasts[:-1] + 1
        if self._keeps_to_keys(picks):
            is_apart = keys[1:] != keys[:-1]
        edges = zip(keys[np.append(True, is_apart)], lasts[np.append(is_apart, True)], strict=True)
        runs, own = [], np.sort(self._packets[frames])
        for key, last in edges:
            is_needed = self._is_needed[key : last + 1].copy()
            is_needed[own[own.searchsorted(key) : own.searchsorted(last, "right")] - key] = True
            runs.append(key + np.flatnonzero(is_needed))
        return runs

    def spans(self, picks: Picks) -> Array:
        if self._places is None:
            return np.array([[0, self.size]])
        return self._places.spans(np.unique(np.concatenate(self._runs(picks))))

    def decode(self, library: Library, data: Buffer, picks: Picks, crop: Cropped | None) -> Array:
        shape = (len(picks), *self.shape[1:])
        video = recycled_array(crop.result_shape(shape) if crop else shape, np.dtype(np.uint8))
        for place, pixels in self.frames(library("av"), data, picks):
            pixels = pixels.swapaxes(0, 1) if self._transposes else pixels
            pixels = pixels[:: -1 if self._flips_y else 1, :: -1 if self._flips_x else 1]
            if pixels.shape != shape[1:]:
                raise Damaged(f"a frame has shape {pixels.shape}, not {shape[1:]}")
            pixels = pixels if pixels.strides[1] == pixels.shape[2] else contiguous(pixels)
            video[place] = crop_bilinear(pixels, crop._replace(axis=0)) if crop else pixels
        return video

    def frames(self, av: Any, data: Buffer, picks: Picks) -> Iterator[tuple[int, Array]]:
        """Yields each frame's position in `picks`, and its RGB pixels before orientation."""
        to_rgb, is_counted, frames = ToRgb(av), self._access == FROM_START, np.asarray(picks)
        used: list[_Decoder] = []
        wanted = frames if is_counted else self._packets[frames]
        places, latest = {key: at for at, key in enumerate(wanted.tolist())}, -1
        try:
            for number, frame in enumerate(self._decoded(av, data, picks, used)):
                if self._is_strict and frame.is_corrupt:
                    raise Damaged("part of a frame is missing from the video")
                if (place := places.pop(number if is_counted else frame.pts, None)) is not None:
                    if place < latest and not self._keeps_to_keys(picks):
                        raise Damaged("its frames are not in the order of their times")
                    yield (latest := place), to_rgb(frame)
                    if not places:
                        if self._may_pause(picks) and used[-1].next_frame is not None:
                            used[-1].next_frame = int(frames[-1]) + 1
                            paused.pause(self, used[-1])
                        return
        except (av.FFmpegError, Refused, ValueError, TypeError, OverflowError) as error:
            raise Damaged(f"the video cannot be decoded: {error}") from error
        raise Damaged(f"frame {frames[min(places.values())]} did not decode")

    def _decoder_for(self, av: Any, key: int, picks: Picks) -> _Decoder:
        """Returns a paused decoder that has passed `key` but not the picks, or else a new one."""

        def cost(one: _Decoder) -> int | None:
            is_usable = one.next_frame is not None and one.next_frame <= picks[0]
            has_key = key in one.packets if self._is_strict else key == one.packets.start
            return -one.packets.stop if is_usable and has_key else None

        found: _Decoder | None = paused.resume(self, cost) if isinstance(picks, range) else None
        return found or _Decoder(av, self._settings, key, math.prod(self.shape[1:]))

    def _decoded(self, av: Any, data: Buffer, picks: Picks, used: list[_Decoder]) -> Iterator[Any]:
        """Yields decoded frames, among them the picks. `used` is left with the last decoder."""
        if self._places is not None:
            runs = self._runs(picks)
            read = self._places.reader(data, np.unique(np.concatenate(runs)))
            for run in runs:
                used[:] = [self._decoder_for(av, int(run[0]), picks)]
                frames = used[0].frames(run, read)
                if self._keeps_to_keys(picks):
                    own = {*self._packets[picks][self._keys[picks] == run[0]].tolist()}
                    frames = (frame for frame in frames if frame.pts in own)
                yield from frames
            return
        with first_stream(av, data) as stream:
            context, numbered, done = stream.codec_context, enumerate(packets_of(stream)), 0
            if self._access == FROM_START:
                yield from decoded(context, numbered)
                return
            context.reorder_depth = max(context.reorder_depth, self._depth)
            show_all_frames(av, context)
            for run in self._runs(picks):
                packets = islice(numbered, run[0] - done, run[-1] + 1 - done)
                yield from decoded(context, packets, av.InvalidDataError)
                context.flush_buffers()
                done = run[-1] + 1
