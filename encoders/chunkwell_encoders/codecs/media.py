"""Video and sound files, stored unchanged after an index."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe
from chunkwell_encoders.codecs.files import read_file, with_file_name
from chunkwell_encoders.codecs.rated import rate_of, with_rate
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import (
    Cropped,
    Elements,
    Excerpt,
    FileBytes,
    IndexOf,
    Part,
    Playback,
    TimeRange,
)
from chunkwell_encoders.format.samples import joined
from chunkwell_encoders.media.index import HEAD, Index, Library
from chunkwell_encoders.media.sound_index import SoundIndex
from chunkwell_encoders.media.sound_survey import layout_of, survey_sound
from chunkwell_encoders.media.video_index import VideoIndex
from chunkwell_encoders.media.video_survey import survey_video
from chunkwell_encoders.media.wav import as_wav

_NO_SPANS = np.zeros((0, 2), np.int64)
_RATE_KEYS = {"rate", "sample_rate", "sampling_rate"}


class MediaCodec(Codec):
    """The base of both codecs."""

    slow = is_timed = is_indexed = True
    divide_above, block_bytes = 0, 16 << 10
    index_type: ClassVar[type[Index]]
    dtype: ClassVar[str]

    def __init__(self, library: Library) -> None:
        self._library = library

    @abstractmethod
    def _survey(self, file: bytes) -> tuple[bytes, Shape]:
        """Checks a file, and returns its encoded index and the shape that it decodes to."""

    @abstractmethod
    def _file_of(self, value: Any) -> bytes:
        """Returns the file to store for a value that is neither bytes nor a path, or refuses it."""

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        file = read_file(value)
        try:
            file = self._file_of(value) if file is None else file
            index, shape = self._survey(file)
            check_size(len(index) + len(file))
        except Refused as error:
            raise with_file_name(value, error) from error.__cause__
        return index + file, shape

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        return (data, shape) if type(source) is type(self) else super().convert(source, data, shape)

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        start, duration = HEAD.unpack_from(data)
        return [Cut(offset, 0, 0, duration - 1) for offset in (0, start)]

    def raw(self, data: Buffer, shape: Shape) -> bytes:
        if len(data) < HEAD.size:
            raise Damaged("the sample has no index")
        return bytes(memoryview(data)[HEAD.unpack_from(data)[0] :])

    def decode(self, data: Buffer, shape: Shape) -> Array:
        whole = self.excerpt(self.index_type(data, len(data), shape), None, None)
        needed = [memoryview(data)[start:end] for start, end in whole.spans.tolist()]
        assert whole.part
        value: Array = self.decode_part(joined(needed), shape, whole.part)
        return value

    def excerpt(self, index: Index, part: Part | None, within: Playback | None) -> Excerpt:
        """Returns the excerpt to read for a part of a file. A `part` of None means all of it.

        If `within` is given, the part is relative to that window of the file.
        """
        frames = range(index.shape[0]) if within is None else within.picks
        origin, crop, picks = 0 if within is None else within.origin, None, frames
        interval = None if within is None else within.interval
        if isinstance(part, TimeRange):
            times = origin + part.low, origin + part.high + 1
            if interval is not None:
                times = max(times[0], interval.start), min(times[1], interval.stop)
            interval, (low, end) = range(*times), map(index.count_before, times)
            origin += part.origin
            picks = range(max(low, frames[0]), min(end, frames[-1] + 1)) if len(frames) else frames
        elif isinstance(part, Elements | Cropped):
            indices = part.indices
            if isinstance(part, Cropped):
                crop = part._replace(indices=None)
            if crop and not crop.axis:  # The crop also covers the time axis.
                window, indices = crop.window.split_first_axis(len(frames))
                crop = crop._replace(window=window)
            if isinstance(indices, range):
                picks = frames[indices.start : indices.stop]
            elif indices is not None:
                picks = indices + (frames[0] if len(frames) else 0)
        index = index.for_read()
        spans = index.spans(picks) + index.start if len(picks) else _NO_SPANS
        playback = Playback(index, picks, origin, crop, interval)
        return Excerpt(spans, (len(picks), *index.shape[1:]), playback)

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Any:
        if isinstance(part, IndexOf):
            return self.index_type(data, part.size, shape)
        if isinstance(part, FileBytes):
            return bytes(data)
        assert isinstance(part, Playback)
        index, picks, _, crop, _ = part
        if not len(picks):
            empty = (0, *index.shape[1:])
            return np.zeros(crop.result_shape(empty) if crop else empty, self.dtype)
        if crop and not crop.axis:
            return self.crop(index.decode(self._library, data, picks, None), crop)
        return index.decode(self._library, data, picks, crop)


class VideoFileCodec(MediaCodec):
    index_type, dtype, bytes_per_element = VideoIndex, "uint8", 1

    def _survey(self, file: bytes) -> tuple[bytes, Shape]:
        return survey_video(self._library("av"), file)

    def excerpt(self, index: Index, part: Part | None, within: Playback | None) -> Excerpt:
        if isinstance(part, Elements):  # A range would be taken for a window, whose decoder stays.
            part = Elements(np.asarray(part.indices, np.int64))
        return super().excerpt(index, part, within)

    def _file_of(self, value: Any) -> bytes:
        raise Refused(
            f"expected a video file's path or bytes, found {describe(value)}; frames go in a "
            "cw.Video column"
        )

    def sample_of_part(self, value: Array, part: Part | None) -> tuple[Buffer, Shape]:
        raise Refused(
            "a window of a video has no file of its own; store its frames in a cw.Video column"
        )

    def pil_of(self, value: Array) -> list[Any]:
        codec = imported("chunkwell_encoders.codecs.image").ImageCodec("RGB", None, False, "raw", 1)
        return list(map(codec.pil_of, value))


class AudioCodec(MediaCodec):
    index_type, dtype, bytes_per_element = SoundIndex, "float32", 4

    def _survey(self, file: bytes) -> tuple[bytes, Shape]:
        return survey_sound(self._library, file)

    def layout_of(self, file: bytes) -> tuple[int, int]:
        """Returns a file's rate and its number of channels, without checking all of it."""
        return layout_of(self._library, file)

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Any:
        value = super().decode_part(data, shape, part)
        if not isinstance(part, Playback):
            return value
        picks = part.picks
        has_gaps = len(picks) and picks[-1] - picks[0] >= len(picks)
        return value if has_gaps else with_rate(value, part.index.rate)

    def _file_of(self, value: Any) -> bytes:
        if rate := rate_of(value):
            return as_wav(value, rate)
        if isinstance(value, Mapping):
            arrays, rates = value.keys() & {"array", "samples"}, value.keys() & _RATE_KEYS
            if len(arrays) == len(rates) == 1:
                return as_wav(value[min(arrays)], value[min(rates)])
        elif isinstance(value, tuple) and len(value) == 2 and any(map(_has_length, value)):
            return as_wav(*value if _has_length(value[0]) else value[::-1])
        found = "an array with no rate" if isinstance(value, np.ndarray) else describe(value)
        raise Refused(f"expected a sound file's path or bytes, or (samples, rate); found {found}")

    def sample_of_part(self, value: Array, part: Part | None) -> tuple[Buffer, Shape]:
        assert isinstance(part, Playback)
        return self.encode((value, part.index.rate))


def _has_length(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", None))
