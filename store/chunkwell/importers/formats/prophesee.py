"""Prophesee's .dat files, and its .raw files in EVT 2, 2.1 and 3, read as Metavision reads them."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.event_records import (
    NOT_EVENTS,
    Clock,
    Packets,
    Recording,
    SensorSize,
    one_camera,
    read_header,
    records,
    wide_records,
)
from chunkwell.importers.report import count_left_out, note
from chunkwell_encoders.base import Array

# The sensors that older headers name in their plug-in, instead of stating a size.
_SENSORS = {
    rb"gen31?_": (640, 480),
    rb"gen41?_|imx6[34]6": (1280, 720),
    rb"genx320": (320, 320),
}
# The types of words, in their top four bits. The last two are the same in every version.
# In EVT 3, type 0 sets y, and type 4 is a vector of 12.
_EXPOSURE_Y, _X, _BASE_X, _VECTOR_8, _TIME_LOW = 1, 2, 3, 5, 6
_TIME_HIGH, _TRIGGER = 8, 10
_RIGHT = 4
"""Added to the type of an EVT 2 event, which is its polarity, for a stereo pair's right camera."""
_JITTER = 16
"""The microseconds by which an EVT 3 camera's time steps back, after its periodic time words."""
_MAX_STEP_BACK = 10 << 12
"""The microseconds by which Metavision lets time run back without a wraparound."""
_Blocks = Iterator[Array]
_TimedBlocks = Iterator[tuple[Array, int]]


def _stated_size(header: bytes) -> SensorSize | None:
    header = header.lower()
    width, height = (re.search(name + rb"[ =](\d+)", header) for name in (b"width", b"height"))
    if width and height:
        return int(width[1]), int(height[1])
    if geometry := re.search(rb"geometry (\d+)x(\d+)", header):
        return int(geometry[1]), int(geometry[2])
    if b"firmware_version 0.0.0" in header:  # expelliarmus names the same plug-in in every file.
        return None
    named = (size for n, size in _SENSORS.items() if re.search(rb"hal_plugin_(%b)" % n, header))
    return next(named, None)


def read_dat(stream: IO[bytes]) -> Recording:
    header = read_header(stream, b"%", b"% end")
    # The next two bytes are the event type (0 or 12 for contrast events) and the event size.
    if stream.read(2) not in (b"\x00\x08", b"\x0c\x08") or not header:
        raise InputError("it is not a Prophesee .dat file of contrast events")
    is_first_version = re.search(rb"^% *version +[01]\b", header, re.IGNORECASE | re.MULTILINE)

    def packets(clock: Clock) -> Packets:
        for t, word in wide_records(stream, "<u4", 2):
            if is_first_version:
                x, y, p = word & 511, word >> 9 & 255, word >> 17 & 1
            else:
                x, y, p = word & 16383, word >> 14 & 16383, word >> 28
            yield {"t": clock.unwrapped(t), "x": x, "y": y, "p": p}

    return one_camera(packets(Clock(32)), _stated_size(header))


def read_raw(stream: IO[bytes]) -> Recording:
    header = read_header(stream, b"%", b"% end")
    if not (found := re.search(rb"\bevt ?(2\.?1|[23])", header, re.IGNORECASE)):
        raise InputError("its header does not say that it is EVT 2, 2.1 or 3")
    size = _stated_size(header)
    # A block has a row of words. In EVT 2.1 it has a second row, of their masks.
    if found[1] == b"3":
        return _raw(
            records(stream, "<u2", 1, True), size, lambda words: words >> 11 == 1, _evt3_packets
        )
    blocks = records(stream, "<u4", 1 if found[1] == b"2" else 2, True)
    if not re.search(rb"endianness[ =]legacy", header):
        blocks = (block[::-1] for block in blocks)
    return _raw(blocks, size, lambda words: words >> 29 == _RIGHT >> 1, _evt2_packets)


def _raw(
    blocks: _Blocks,
    size: SensorSize | None,
    is_right: Callable[[Array], Array],
    packets: Callable[[_TimedBlocks, int], Packets],
) -> Recording:
    """`is_right` finds the words that belong to a stereo pair's right camera."""

    def cameras() -> dict[int, SensorSize | None]:
        is_stereo = any(is_right(block[0]).any() for block in blocks)
        return dict.fromkeys(range(1 + is_stereo), size)

    return Recording(cameras, partial(packets, _from_first_time(blocks)))


def _types(words: Array) -> Array:
    return np.asarray(words >> 8 * words.itemsize - 4)


def _from_first_time(blocks: _Blocks) -> _TimedBlocks:
    """Yields each block with the place of its first word whose time is known."""
    for block in blocks:
        yield block, int((_types(block[0]) == _TIME_HIGH).argmax())
        yield from ((later, 0) for later in blocks)


def _kept(fields: dict[str, Array], is_own: Array | bool, is_known: Array) -> dict[str, Array]:
    """Returns a camera's events, without those that the words before them leave unknown."""
    if unknown := int(np.count_nonzero(is_own & ~is_known)):
        count_left_out("events before a recording's first time or address", unknown)
    is_kept = is_own & is_known
    return fields if is_kept.all() else {name: values[is_kept] for name, values in fields.items()}


class _Latest:
    """Remembers the value that words of one type set, from block to block."""

    def __init__(self, value: int = 0) -> None:
        self._value = value

    def at(self, places: Array | slice, is_set: Array, values: Array) -> Array:
        """Returns the value at `places`, given which words set it, and to what `values`."""
        every = np.concatenate([[self._value], values], dtype=np.int64)
        self._value = every.item(-1)
        found: Array = every[is_set.cumsum(dtype=np.int32)[places]]
        return found


def _set_bits(masks: Array) -> tuple[Array, Array]:
    """Returns the index of the mask, and the place in it, of each bit that is set."""
    bits = np.unpackbits(np.ascontiguousarray(masks).view(np.uint8), bitorder="little")
    return np.divmod(np.flatnonzero(bits.view(bool)), 8 * masks.itemsize)


def _evt2_packets(blocks: _TimedBlocks, camera: int) -> Packets:
    """Reads EVT 2, or 2.1, in which a word stands for up to 32 events along a row."""
    clock, high = Clock(28), _Latest()
    for (words, *masks), first in blocks:
        types = _types(words)
        if (types == _TRIGGER).any():
            note(NOT_EVENTS)
        places, shifts = np.flatnonzero(types >> 1 == camera * _RIGHT >> 1), np.zeros(1, np.int64)
        if masks:
            owners, shifts = _set_bits(masks[0][places])
            places = places[owners]
        is_time, event = types == _TIME_HIGH, words[places].view(np.int32)
        highs = clock.unwrapped(words[is_time].astype(np.int64) & (1 << 28) - 1)
        t = high.at(places, is_time, highs) << 6 | event >> 22 & 63
        x, y, p = (event >> 11 & 2047) + shifts, event & 2047, event >> 28 & 1
        yield _kept({"t": t, "x": x, "y": y, "p": p}, True, places >= first)


class _Evt3Times:
    """Turns EVT 3's words of time into microseconds."""

    def __init__(self) -> None:
        self._clock, self._high, self._low = Clock(12), _Latest(), _Latest()
        self._last_high, self._last_time, self._high_words = -1, 0, 0

    def of(self, words: Array) -> Array:
        if not len(words):
            return words
        is_high, values, every = words >> 12 == _TIME_HIGH, (words & 4095).astype(int), slice(None)
        high = self._high.at(every, is_high, self._clock.unwrapped(values[is_high]))
        # A new TIME_HIGH clears the low bits. One that only repeats the last leaves them.
        sets_low = ~is_high | (np.diff(high, prepend=self._last_high) != 0)
        times = high << 12 | self._low.at(every, sets_low, (values * ~is_high)[sets_low])
        latest = np.maximum.accumulate(np.maximum(times, self._last_time))
        is_behind = latest - times >= _JITTER
        is_unannounced = is_behind & (is_high.cumsum() + self._high_words < 2)
        if is_unannounced.any() or (latest - times).max() > _MAX_STEP_BACK:
            raise InputError("its clock runs back: its TIME_HIGH words are damaged or missing")
        times = np.where(is_behind, times, latest)
        self._high_words += int(is_high.sum())
        self._last_high, self._last_time = high.item(-1), times.item(-1)
        return np.asarray(times)


def _evt3_packets(blocks: _TimedBlocks, camera: int) -> Packets:
    """Reads EVT 3, whose words set the time or the row, or give one or more events in that row."""
    times, time, row, base = _Evt3Times(), _Latest(), _Latest(-1), _Latest(-1 << 30)
    passed = 0  # The pixels that all vectors so far have covered.
    for (words,), first in blocks:
        types = _types(words)
        if ((types == _TRIGGER) | (types == _EXPOSURE_Y)).any():
            note(NOT_EVENTS)
        # Vectors follow a base, and each starts where the one before it ends.
        is_part = (types >= _BASE_X) & (types <= _VECTOR_8)
        parts, part_types = words[is_part].astype(np.int64), types[is_part]
        is_base, widths = part_types == _BASE_X, np.array([0, 12, 8])[part_types - _BASE_X]
        before = passed + widths.cumsum() - widths
        passed += int(widths.sum())
        bases = ((parts & 2047) - before << 1 | parts >> 11 & 1)[is_base]
        owners, shifts = _set_bits((parts & (1 << widths) - 1).astype("<u2"))
        origins = base.at(owners, is_base, bases)

        counts = (types == _X).astype(np.intp)
        counts[is_part] = np.bincount(owners, minlength=len(parts))
        places = np.arange(len(words)).repeat(counts)
        event, in_vector = words[places].astype(np.int32), is_part[places]
        x, p = event & 2047, event >> 11 & 1
        x[in_vector], p[in_vector] = (origins >> 1) + before[owners] + shifts, origins & 1

        is_row, is_time = types <= _EXPOSURE_Y, (types == _TIME_LOW) | (types == _TIME_HIGH)
        y = row.at(places, is_row, words[is_row])  # Above y are a bit of camera, and the type.
        t = time.at(places, is_time, times.of(words[is_time]))
        fields, is_known = {"t": t, "x": x, "y": y & 2047, "p": p}, (places >= first) & (x | y >= 0)
        yield _kept(fields, np.maximum(y, 0) >> 11 == camera, is_known)
