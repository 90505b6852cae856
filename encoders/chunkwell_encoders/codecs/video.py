"""Videos, stored as one image sample for each frame, each after its length."""

import os
import struct
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import MODE_AXES, Codec, check_size, checked_count, describe
from chunkwell_encoders.codecs.image import ImageCodec, TypedSample
from chunkwell_encoders.format.parts import Cropped, Crops, CropWindows, Elements, Part

_UNLIKE_FRAMES = "the frames of a video differ in type"
_LENGTH = struct.Struct("<Q")


class VideoCodec(Codec):
    slow = True
    divide_above = 0
    header_bytes = _LENGTH.size
    """What comes before each frame's image sample."""

    def __init__(self, mode: str | None, upright: bool, file_format: str, quality: int) -> None:
        self._frames = ImageCodec(mode, None, upright, file_format, quality)
        self.bytes_per_element = self._frames.bytes_per_element
        self._channels = (*MODE_AXES[mode], 1)[0] if mode else None

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable):
            raise Refused(
                f"expected a sequence of frames, found {describe(value)}; "
                "a video file goes in a cw.VideoFile column"
            )
        shape = tuple(getattr(value, "shape", ()))
        if len(shape) == 2 or len(shape) > 4:
            raise Refused(f"expected shape (T, H, W) or (T, H, W, C), found {shape}")
        return self._join(value, self._frames.encode_typed, shape)

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[Buffer, Shape]:
        if not isinstance(source, VideoCodec):
            return super().convert(source, data, shape)
        convert = partial(self._frames.convert_typed, source._frames, shape=shape[1:])
        return self._join(source._split(data, shape), convert, shape)

    def _join(
        self, frames: Iterable[Any], encode: Callable[[Any], TypedSample], shape: Shape
    ) -> tuple[bytes, Shape]:
        """Encodes frames as one sample. The video's `shape` is used only if it has no frames."""
        parts: list[Buffer] = []
        shapes: list[Shape] = []
        size, dtypes = 0, set()
        for number, frame in enumerate(frames):
            try:
                data, shape, dtype = encode(frame)
            except Refused as error:
                raise Refused(f"frame {number}: {error}") from error.__cause__
            shapes.append((*shape, 1)[:3])
            if shapes[-1] != shapes[0]:
                raise Refused(f"frame {number} has shape {shapes[-1]}, frame 0 has {shapes[0]}")
            dtypes.add(dtype.name)
            if len(dtypes) > 1:
                raise Refused(
                    f"frame {number} is {dtype}, frame 0 is {min(dtypes - {dtype.name})}; "
                    "convert them, or give the column a mode"
                )
            size += _LENGTH.size + len(data)
            check_size(size)
            parts.append(data)
        if not shapes:
            given = (*shape, 1) if len(shape) > 2 else (0, 0, 0, 1)
            return b"", (*given[:3], self._channels or given[3])
        return self.joined(parts), (len(shapes), *shapes[0])

    @staticmethod
    def joined(frames: Iterable[Buffer]) -> bytes:
        """Returns the sample of a video whose frames are these image samples."""
        return b"".join([part for data in frames for part in (_LENGTH.pack(len(data)), data)])

    def _split(self, data: Buffer, shape: Shape) -> list[memoryview]:
        rest, frames = memoryview(data), []
        while len(rest) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(rest)[0]
            frames.append(rest[_LENGTH.size : end])
            rest = rest[end:]
        if rest or len(shape) != 4 or len(frames) != shape[0]:
            raise Damaged(f"{len(frames)} frames do not make a video of shape {shape}")
        return frames

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        cuts, offset = [], 0
        for number, frame in enumerate(self._split(data, shape)):
            cuts.append(Cut(offset, number))
            offset += _LENGTH.size + len(frame)
        return cuts

    def decode(self, data: Buffer, shape: Shape) -> Array:
        return self._decode_frames(self._split(data, shape), shape[1:])

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not (isinstance(part, Elements) or (isinstance(part, Cropped) and part.axis == 1)):
            return super().decode_part(data, shape, part)
        if isinstance(part, Cropped) and not shape[0]:
            return np.empty(part.result_shape(shape), np.uint8)
        frames = self._split(data, shape)
        wanted = frames if part.indices is None else [frames[number] for number in part.indices]
        some = wanted or frames[:1]  # If no frames are wanted, decode one to learn the dtype.
        if isinstance(part, Elements):
            return self._decode_frames(some, shape[1:])[: len(wanted)]
        checked_count(shape[1:], 1)
        crops = Crops(CropWindows.of(part.window, len(some)), [0] * len(some), part.fill)
        (cropped,) = self._frames.crop_each(some, [shape[1:]] * len(some), [(crops, np.empty)])
        if len({frame.dtype for frame in cropped}) > 1:
            raise Damaged(_UNLIKE_FRAMES)
        return np.asarray(cropped)[: len(wanted)]

    def _decode_frames(self, frames: list[memoryview], shape: Shape) -> Array:
        checked_count(shape, 1)
        video = np.empty((0, *shape), np.uint8)
        for number, data in enumerate(frames):
            frame = self._frames.decode(data, shape)
            if number == 0:
                video = np.empty((len(frames), *frame.shape), frame.dtype)
            elif frame.dtype != video.dtype:
                raise Damaged(_UNLIKE_FRAMES)
            video[number] = frame
        return video

    def raw(self, data: Buffer, shape: Shape) -> list[bytes]:
        return [self._frames.raw(frame, shape[1:]) for frame in self._split(data, shape)]

    def pil_of(self, value: Array) -> list[Any]:
        return list(map(self._frames.pil_of, value))
