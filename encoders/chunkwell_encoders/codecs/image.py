"""Images. A sample is one byte that says how to read it, then a file or plain pixels."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from chunkwell_encoders.base import Array, Buffer, Damaged, Refused, Shape
from chunkwell_encoders.codecs import pixels
from chunkwell_encoders.codecs.base import (
    MODE_AXES,
    Codec,
    ShapePattern,
    check_shape,
    check_size,
    fixed,
)
from chunkwell_encoders.codecs.casting import as_array, cast
from chunkwell_encoders.codecs.cropping import crop_bilinear
from chunkwell_encoders.codecs.files import read_file, with_file_name
from chunkwell_encoders.codecs.pixels import UINT8
from chunkwell_encoders.codecs.tensor import TensorCodec
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.format.parts import Cropped, Crops, CropWindows, Part
from chunkwell_encoders.limits import MAX_IMAGE_PIXELS
from chunkwell_encoders.recycling import NewArray

# A sample's first byte is its tag. Tags 1 to 8 mean an image file with that EXIF orientation.
# Tags from 16 up mean plain pixels of these dtypes.
_INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
_PLAIN_DTYPES = dict(enumerate(["bool", *_INTEGERS, "float16", "float32", "float64"], start=16))
_PLAIN_TAGS = {name: tag for tag, name in _PLAIN_DTYPES.items()}
TypedSample = tuple[bytes, Shape, np.dtype[Any]]
"""A sample's bytes and shape, and the dtype that it decodes to."""


class ImageCodec(Codec):
    slow = crops_many = True

    def __init__(
        self, mode: str | None, pattern: ShapePattern, upright: bool, file_format: str, quality: int
    ) -> None:
        self.mode, self._pattern, self._upright = mode, pattern, upright
        self._format, self._quality = file_format, quality
        self.fixed_shape = fixed(pattern)
        self.bytes_per_element = 1 if mode else 2  # A guess: the footer has no bit depth.

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        return self.encode_typed(value)[:2]

    def encode_typed(self, value: Any) -> TypedSample:
        try:
            file = read_file(value)
            if file is None:
                return self._encode_pixels(value)
            if file.startswith(pixels.TIFF_STARTS):
                with pixels.opened(file) as image:
                    pixels.check_tiff(image, self.mode)
            upright = self._upright or isinstance(value, pixels.Upright)
            return self._encode_file(file, pixels.inspect(file, upright))
        except Refused as error:
            raise with_file_name(value, error) from error.__cause__

    def convert(self, source: Codec, data: bytes, shape: Shape) -> tuple[bytes, Shape]:
        return self.convert_typed(source, data, shape)[:2]

    def convert_typed(self, source: Codec, data: Buffer, shape: Shape) -> TypedSample:
        """Like `convert`, but also returns the dtype.

        A stored file and its orientation are kept, unless the file would decode to other pixels
        here.
        """
        if isinstance(source, ImageCodec) and data and data[0] not in _PLAIN_DTYPES:
            with suppress(Refused):
                found = pixels.inspect(file := bytes(data[1:]), True)._replace(orientation=data[0])
                is_as_in_file = (found.shape[2:], found.dtype) == (shape[2:], UINT8)
                if source.mode in (None, self.mode) or is_as_in_file:
                    if shape[2:] == (1,):  # A grey array that was given as (H, W, 1).
                        found = found._replace(shape=(*found.shape, 1)[:3])
                    return self._encode_file(file, found)
        return self.encode_typed(source.decode(data, shape))

    def _encode_file(self, file: bytes, found: pixels.FileInfo) -> TypedSample:
        shape, dtype, orientation = found
        if self.mode:
            if dtype.itemsize > 1:
                raise pixels.too_deep(self.mode)
            shape = (*shape[:2], *MODE_AXES[self.mode])
        if orientation >= 5:
            shape = (shape[1], shape[0], *shape[2:])
        check_shape(shape, self._pattern, 1)
        return bytes([orientation]) + file, shape, UINT8 if self.mode else dtype

    def _encode_pixels(self, value: Any) -> TypedSample:
        if isinstance(value, Image.Image):
            try:
                array = pixels.from_pil(value, self.mode, self._upright)
            except (OSError, ValueError) as error:
                raise Refused(f"the PIL image cannot be read: {error}") from error
        else:
            array = self._conform(as_array(value))
        check_shape(array.shape, self._pattern, array.itemsize)
        is_8_bit = array.dtype == np.uint8 and array.shape[2:] <= (4,)
        fits_png = is_8_bit or (array.dtype == np.uint16 and array.shape[2:] <= (1,))
        fits_file = array.size > 0 and array.shape[0] * array.shape[1] <= MAX_IMAGE_PIXELS
        if self._format == "raw" or (self._format == "png" and not (fits_png and fits_file)):
            tag = bytes([_PLAIN_TAGS[array.dtype.name]])
            return tag + array.tobytes(), array.shape, array.dtype
        fits_jpeg = is_8_bit and array.shape[2:] in ((), (1,), (3,))
        if self._format == "jpeg" and not (fits_jpeg and fits_file):
            raise Refused(f"JPEG holds 8-bit grey or RGB, found {array.dtype} of {array.shape}")
        return b"\x01" + pixels.write(array, self._format, self._quality), array.shape, array.dtype

    def _conform(self, array: Array) -> Array:
        """Checks an array of pixels, and converts it to the column's mode if there is one."""
        if array.ndim not in (2, 3) or array.dtype.name not in _PLAIN_TAGS:
            raise Refused(
                "expected a path, a file's bytes, a PIL image or real numbers of shape (H, W) "
                f"or (H, W, C), found {array.dtype} of shape {array.shape}"
            )
        check_size(array.nbytes)
        if not self.mode:
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.shape[2:] > (4,) or array.shape[2:] == (0,):
            raise Refused(f"expected channels last, at most 4, found shape {array.shape}")
        if array.dtype.kind == "f":
            raise pixels.too_deep(self.mode)
        array = (
            array * np.uint8(255) if array.dtype.kind == "b" else cast(array, np.dtype(np.uint8))
        )
        if array.shape[2:] == MODE_AXES[self.mode]:
            return array
        return pixels.from_pil(pixels.to_pil(array), self.mode, orient=False)

    def decode(self, data: Buffer, shape: Shape) -> Array:
        view = memoryview(data)
        tag = view[0] if view else 0
        if tag in _PLAIN_DTYPES:
            return TensorCodec(_PLAIN_DTYPES[tag], None).decode(view[1:], shape)
        if not 1 <= tag <= 8:
            raise Damaged(f"an image starts with the unknown byte {tag}")
        try:
            array = pixels.apply_orientation(pixels.read(view[1:], self.mode), tag)
        except Refused as error:
            raise Damaged(str(error)) from error
        if array.shape == shape:
            return array
        if (*array.shape, 1) != shape:
            raise Damaged(f"the image decodes to shape {array.shape}, recorded as {shape}")
        return array.reshape(shape)

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not isinstance(part, Cropped):
            return super().decode_part(data, shape, part)
        crops = Crops(CropWindows.of(part.window), [part.axis], part.fill)
        cropped: Array = self.crop_each([data], [shape], [(crops, np.empty)])[0][0]
        return cropped

    def crop_each(
        self,
        samples: list[Any],
        shapes: Sequence[Any],
        views: Sequence[tuple[Crops, NewArray]],
        new_array: NewArray = np.empty,
    ) -> list[Any]:
        photos, count = _jpeg().photos_among(samples, shapes), len(samples)
        channels = {shape and shape[2:] for shape in shapes}
        are_alike = len(channels) == 1 and None not in shapes
        results: list[Any] = []
        for crops, new_batch in views:
            if are_alike and (self.mode or len(photos) == count):
                results.append(new_batch((count, *crops.windows.size, *min(channels)), UINT8))
                continue
            results.append([None] * count)
            for at in photos:
                results[-1][at] = np.empty((*crops.windows.size, *shapes[at][2:]), UINT8)
        left = {at for at, shape in enumerate(shapes) if shape is not None}.difference(photos)
        if photos:
            every = [crops for crops, _ in views]
            left.update(_jpeg().crop_photos(samples, shapes, photos, every, results))
        parts: list[Any] = [crops.each() for crops, _ in views] if left else []
        for at in left:
            whole = self.decode(samples[at], shapes[at])
            whole.flags.writeable = len(views) == 1  # A crop copies what is read-only.
            for found, own in zip(results, parts, strict=True):
                found[at] = self.crop(whole, own[at])
        return results

    def crop(self, value: Array, part: Cropped) -> Array:
        return crop_bilinear(value, part, has_alpha=self.mode in ("LA", "RGBA"))

    def whole_array(self, value: Any) -> Array:
        if isinstance(value, list | tuple):
            return as_array(value)
        return self.decode(*ImageCodec(self.mode, None, self._upright, "raw", 1).encode(value))

    def raw_of(self, value: Array) -> bytes:
        lossless = "raw" if self._format == "raw" else "png"
        return self.raw(*ImageCodec(self.mode, None, True, lossless, 1).encode(value))

    def raw(self, data: Buffer, shape: Shape) -> bytes:
        """Returns the stored image file, or a .npy file if the pixels were stored plain."""
        if not data or data[0] not in _PLAIN_DTYPES:
            return bytes(memoryview(data)[1:])
        file = io.BytesIO()
        np.save(file, self.decode(data, shape))
        return file.getvalue()

    def pil_of(self, value: Array) -> Image.Image:
        return pixels.to_pil(value)


@cache
def _jpeg() -> Any:
    with delaying_forks:  # Importing it loads and tests libjpeg, which only crops need.
        from chunkwell_encoders.codecs import jpeg

    return jpeg
