"""Finds and decodes the bytes that selected samples of a sound file need."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any, cast

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused
from chunkwell_encoders.format.parts import Picks
from chunkwell_encoders.media import paused
from chunkwell_encoders.media.index import Index, Library
from chunkwell_encoders.media.packets import Packets
from chunkwell_encoders.media.sound_decoding import (
    CHECKPOINT_STEP,
    PROBE_SAMPLES,
    container_blocks,
    file_blocks,
    opened,
    packet_blocks,
    probe_digest,
    read,
)
from chunkwell_encoders.media.stretches import Stretch, bytes_blocks
from chunkwell_encoders.media.wav import NUMPY_TYPES, PLAIN_WIDTHS, as_floats

_KEPT_BYTES = 64 << 20
_FILE = -1
"""Stands for the whole file, where the number of a stretch is expected."""


class _Decoder:
    """Decodes a stretch as far as it is read, and keeps its latest samples for the next read."""

    def __init__(self, stretch: int, position: int, source: Iterator[Array], size: int) -> None:
        """`source` starts at the sample `position` of the sound, and holds `size` bytes."""
        self.stretch, self._source, self._size, self.weight = stretch, source, size, size
        self._blocks: list[Array] = []
        self.packets: list[bytes] = []
        """For a chained sound, the packets that `source` takes, added as they are needed."""
        self.bounds = [position]
        """The position of each block that is kept, and where the last ends."""

    def add(self, packets: list[bytes]) -> None:
        self.packets += packets
        size = sum(map(len, packets)) + 64 * len(packets)
        self._size, self.weight = self._size + size, self.weight + size

    def read(self, start: int, stop: int) -> list[Array]:
        blocks, bounds = self._blocks, self.bounds
        while bounds[-1] < stop and (block := next(self._source, None)) is not None:
            blocks.append(block)
            bounds.append(bounds[-1] + len(block))
            self.weight += block.nbytes
            while self.weight > self._size + _KEPT_BYTES and bounds[1] <= start:
                self.weight -= blocks.pop(0).nbytes
                del bounds[0]
        places = range(bisect_right(bounds, start) - 1, min(bisect_left(bounds, stop), len(blocks)))
        return [blocks[n][max(start - bounds[n], 0) : stop - bounds[n]] for n in places]


class SoundIndex(Index):
    def _load(self, settings: dict[str, Any], *sequences: Array) -> bool:
        count, channels = self.shape
        self.rate, self._subtype = settings["rate"], settings.get("subtype")
        self._offset, self._step = settings.get("offset", 0), settings.get("step", 0)
        # From each of these samples on, the sound is later by that many microseconds.
        self._shifted, self._delays = np.array([[0, 0], *settings.get("delays", ())], np.int64).T
        # The bytes in one sample of all channels for plain WAV, and otherwise 0.
        self._width = PLAIN_WIDTHS[self._subtype] * channels if self._subtype else 0
        self._is_chained, self._is_av = "chained" in settings, settings.get("library") == "av"
        is_valid = (
            {type(self.rate), type(self._offset), type(self._step)} == {int}
            and 0 < self.rate < 1 << 31
            and 0 <= self._offset <= self.size - count * self._width
        )
        is_only_wav = self._width and settings.keys() <= {"rate", "subtype", "offset"}
        return bool(is_valid and (is_only_wav or self._load_coded(settings, *sequences)))

    def _load_coded(self, settings: dict[str, Any], *sequences: Array) -> bool:
        """Does the rest of `_load`, which plain WAV has no need of."""
        (self._probes, offsets, *mark), count = sequences, self.shape[0]
        self._offsets, self._is_plain = np.append(offsets, self.size), not mark
        self._settings, self._header = settings, bytes.fromhex(settings.get("header", ""))
        self._identity = object()
        self._held: list[bytes] = []
        self._known = 0
        """How many of the first packets are in `_held`, which may grow, and need no fetching."""
        self._places = Packets.of_pieces(settings["pieces"]) if "pieces" in settings else None
        self._stretches = np.array(settings.pop("stretches", []), np.int64).reshape(5, -1).T
        lengths, starts, ends, skips, silent = self._stretches.T
        self._positions = np.append(0, lengths.cumsum())
        limit = self.size if self._places is None else len(self._places)
        return bool(
            (not self._step or len(offsets) == -(-count // self._step))
            and (np.diff(self._offsets, prepend=-1) > 0).all()
            and (np.abs(self._delays) < 1 << 60).all()
            and (np.diff(self._shifted) >= 0).all()
            and self._shifted[-1] <= count
            and self._positions[-1] <= count
            and set(settings.get("context", ())) <= {"sample_rate", "layout"}
            and ((lengths > 0) & (starts >= 0) & (starts < ends) & (ends <= limit)).all()
            and ((skips >= 0) & (silent >= 0) & (silent < 100)).all()
            and (self._places is not None) == (self._is_av and len(lengths) > 0)
            and (self._places is None or self._places.fit(self.size, limit))
        )

    def count_before(self, time: int, rate: int | None = None) -> int:
        """With a `rate`, it counts the samples that the sound has at that rate."""
        rate = rate or self.rate
        edges = [-(-edge * rate // self.rate) for edge in (*self._shifted.tolist(), self.shape[0])]
        runs = zip(edges[:-1], edges[1:], self._delays.tolist(), strict=True)
        return int(sum(min(max(-((d - time) * rate // 10**6), a), b) - a for a, b, d in runs))

    def times(self, picks: Picks) -> Array:
        numbers = np.asarray(picks, np.int64)
        delays = self._delays[self._shifted.searchsorted(numbers, "right") - 1]
        found: Array = numbers * 10**6 // self.rate + delays
        return found

    def _stretches_of(self, picks: Picks) -> range:
        """Returns the stretches to decode, or none if the file is decoded as a whole."""
        # PyAV's stretches serve whole reads too: what a container trims varies with its version.
        is_all = len(picks) == self.shape[0] and self._is_plain
        if is_all or picks[-1] >= self._positions[-1]:
            return range(0)
        first, last = self._positions.searchsorted([picks[0], picks[-1]], "right") - 1
        return range(first, last + 1)

    def _extent(self, stretches: range) -> tuple[int, int]:
        """Returns the range of bytes or packets that holds these stretches."""
        own = self._stretches[stretches.start : stretches.stop]
        start = self._known if self._is_chained else int(own[:, 1].min())
        return start, max(int(own[:, 2].max()), start)

    def for_read(self) -> "SoundIndex":
        """A chained sound needs all its earlier packets, so those that are in memory are held."""
        if not self._is_chained or not (decoders := paused.of(self._identity)):
            return self
        holder, held = copy(self), max((decoder.packets for decoder in decoders), key=len)
        vars(holder).update(_held=held, _known=len(held))
        return holder

    def spans(self, picks: Picks) -> Array:
        if self._step:
            first, end = picks[0] // self._step, picks[-1] // self._step + 1
            return self._offsets[[first, end]].reshape(1, 2)
        if self._width:
            found: Array = self._offset + self._width * np.array([[picks[0], picks[-1] + 1]])
            return found
        if not (stretches := self._stretches_of(picks)):
            return np.array([[0, self.size]])
        extent = self._extent(stretches)
        return (
            np.array([extent]) if self._places is None else self._places.spans(np.arange(*extent))
        )

    def decode(self, library: Library, data: Buffer, picks: Picks, crop: None) -> Array:
        start, count = int(picks[0]), int(picks[-1] - picks[0]) + 1
        module = library("av" if self._is_av else "soundfile")
        failure = module.FFmpegError if self._is_av else module.LibsndfileError
        try:
            if self._subtype in NUMPY_TYPES:
                samples = as_floats(data, self._subtype).reshape(-1, self.shape[1])
            elif self._width:
                layout = {"samplerate": self.rate, "channels": self.shape[1], "endian": "LITTLE"}
                with opened(module, data, format="RAW", subtype=self._subtype, **layout) as sound:
                    samples = read(sound, count)
            elif self._step:
                with opened(module, self._header + data, False) as sound:
                    read(sound, start % self._step)
                    samples = read(sound, count)
            elif stretches := self._stretches_of(picks):
                decode = self._decode_chain if self._is_chained else self._decode_stretches
                samples = decode(module, data, stretches, start, start + count)
            elif count == self.shape[0] and not self._is_av:
                with opened(module, data) as sound:
                    samples = read(sound, count)
            else:
                decoder = self._resumed(_FILE, start) or self._begin_file(module, data, start)
                samples = np.concatenate(self._read(decoder, start, start + count))
        except (failure, Refused, OverflowError, ValueError, TypeError, LookupError) as error:
            raise Damaged(f"the sound cannot be decoded: {error}") from error
        if samples.shape != (count, self.shape[1]):
            raise Damaged("the sound is not of its recorded shape")
        samples = np.ascontiguousarray(samples)
        return samples if count == len(picks) else samples[np.asarray(picks) - start]

    def _resumed(self, stretch: int, start: int) -> _Decoder | None:
        """Takes the paused decoder of a stretch that is nearest to the sample `start`, if any."""

        def cost(one: _Decoder) -> int | None:
            ahead = max(start - one.bounds[-1], 0)
            is_far = ahead > CHECKPOINT_STEP and len(self._probes) > 0  # A seek is quicker.
            return None if one.stretch != stretch or one.bounds[0] > start or is_far else ahead

        return cast("_Decoder | None", paused.resume(self._identity, cost))

    def _read(self, decoder: _Decoder, start: int, stop: int) -> list[Array]:
        """Reads samples, and pauses the decoder unless they were all that it has."""
        blocks = decoder.read(start, stop)
        whole = self.shape[0] if decoder.stretch == _FILE else self._stretches[decoder.stretch, 0]
        if stop - start < whole:
            paused.pause(self._identity, decoder)
        return blocks

    def _decode_stretches(
        self, module: Any, data: Buffer, stretches: range, start: int, stop: int
    ) -> Array:
        low, high = self._extent(stretches)

        def begin(number: int) -> _Decoder:
            one = Stretch(*self._stretches[number].tolist())
            if packet:
                packets = [bytes(packet()(n)) for n in range(one.start, one.end)]
                size, source = (
                    sum(map(len, packets)),
                    packet_blocks(module, self._settings, packets),
                )
            else:
                own = bytes(data[one.start - low : one.end - low])
                size, source = len(own), bytes_blocks(module, self._header, own, one)
            return _Decoder(number, int(self._positions[number]) - one.skip, source, size)

        places = self._places
        packet = places and cache(lambda: places.reader(data, np.arange(low, high)))
        blocks: list[Array] = []
        for number in stretches:
            first, end = self._positions[number : number + 2].tolist()
            decoder = self._resumed(number, max(start, first)) or begin(number)
            blocks += self._read(decoder, max(start, first), min(stop, end))
        return np.concatenate(blocks)

    def _decode_chain(
        self, av: Any, data: Buffer, stretches: range, start: int, stop: int
    ) -> Array:
        """Decodes a sound whose stretches each depend on all those before."""
        decoder = self._resumed(_FILE, start)
        if decoder is None:
            packets: list[bytes] = []
            source = packet_blocks(av, self._settings, packets)
            decoder = _Decoder(_FILE, -int(self._stretches[0, 3]), source, 0)
            decoder.packets = packets
        low, high = self._extent(stretches)
        decoder.add(self._held[len(decoder.packets) : low])
        if self._places and len(decoder.packets) < high:
            packet = self._places.reader(data, np.arange(low, high))
            decoder.add([bytes(packet(n)) for n in range(len(decoder.packets), high)])
        return np.concatenate(self._read(decoder, start, stop))

    def _begin_file(self, module: Any, data: Buffer, start: int) -> _Decoder:
        """Decodes from one of the three checkpoints before `start`, or else from the beginning.

        A seek is not always exact, so it is trusted only if its samples match the checkpoint's.
        """
        file = bytes(data)
        if self._is_av:
            return _Decoder(_FILE, 0, container_blocks(module, file), len(file))
        latest = max(start - PROBE_SAMPLES, 0) // CHECKPOINT_STEP
        checkpoints = np.flatnonzero(self._probes[1 : latest + 1]) + 1
        for checkpoint in checkpoints[::-1][:3].tolist():
            source = file_blocks(module, file, True, position := checkpoint * CHECKPOINT_STEP)
            with suppress(module.LibsndfileError, StopIteration):
                if probe_digest(next(source)) == self._probes[checkpoint]:
                    return _Decoder(_FILE, position + PROBE_SAMPLES, source, len(file))
        return _Decoder(_FILE, 0, file_blocks(module, file, True), len(file))
