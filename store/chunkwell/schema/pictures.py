"""The kinds for images, frames and masks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from chunkwell.errors import SchemaError
from chunkwell.schema.column import (
    Column,
    Mode,
    Traits,
    register,
)
from chunkwell.schema.kinds import checked_shape, checked_tile, dtype_name, tiled_traits
from chunkwell_encoders.codecs.base import MODE_AXES
from chunkwell_encoders.forks import delaying_forks


@register("Mask")
@dataclass(frozen=True, eq=False, repr=False)
class Mask(Column):
    """A column of instance masks or class maps, stored losslessly as run lengths.

    It takes arrays of any rank, and class maps as files or PIL images. A palette PNG gives its ids.
    Nothing is thresholded, so a boolean column refuses 255, and JPEG and colour images are refused.

    Args:
        dtype: "bool", the default, for stacks of instances (N, H, W), or an integer type for class
            maps.
        shape: the shape of every value, with None for an axis whose size varies. A batch stacks the
            values only if the whole shape is fixed. By default any shape.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "zstd".
        tile: a size for each axis, to store very large masks as tiles that read alone. It may leave
            out the first axis of a stack, and each instance then has its own tiles. By default
            none.

    Raises:
        SchemaError: an argument is invalid.
    """

    dtype: Any = "bool"
    shape: Sequence[int | None] | None = None
    _: KW_ONLY
    compression: str | None = "zstd"
    tile: Sequence[int] | None = None

    def _normalise(self) -> None:
        self._set("dtype", dtype_name(self.dtype, "biu", "bool or integer"))
        self._set("shape", checked_shape(self.shape))
        self._set("tile", checked_tile(self.tile))

    def _describe(self) -> Traits:
        if self.tile:
            return tiled_traits(self, "instances")
        with delaying_forks:
            from chunkwell_encoders.codecs.mask import MaskCodec  # Pillow is slow to import.

        return Traits(MaskCodec(self.dtype, checked_shape(self.shape)), "array", "mask")


@dataclass(frozen=True, eq=False, repr=False)
class _Pictures(Column):
    mode: Mode | None = None
    _: KW_ONLY
    format: Literal["png", "jpeg", "raw"] = "png"
    quality: int = 95

    _writers_settings = ("compression", "format", "quality", "upright")

    def _normalise(self) -> None:
        # Each subclass declares `upright`: it is positional in one and a keyword in the other.
        self._set("upright", bool(vars(self)["upright"]))
        if self.mode is not None and self.mode not in list(MODE_AXES):
            raise SchemaError(f"mode is None or one of {list(MODE_AXES)}, found {self.mode!r}")
        self._set("format", str(self.format).lower().replace("jpg", "jpeg"))
        if self.format not in ("png", "jpeg", "raw"):
            raise SchemaError(f'format is "png", "jpeg" or "raw", found {self.format!r}')
        if type(self.quality) is not int or not 1 <= self.quality <= 100:
            raise SchemaError(f"quality is from 1 to 100, found {self.quality!r}")


@register("Image")
@dataclass(frozen=True, eq=False, repr=False)
class Image(_Pictures):
    """A column of pictures, which read as arrays of shape (H, W) or (H, W, C).

    It takes a path, a file's bytes, a PIL image or an array. JPEG, PNG, TIFF, WebP, BMP, GIF and
    PNM files are stored byte for byte.

    Args:
        mode: "RGB", "RGBA", "L" or "LA", to read every picture as uint8 with those channels. A
            picture of over 8 bits is then refused. By default each keeps its own channels and
            depth.
        shape: the (H, W) or (H, W, C) of every picture, with None for a size that varies. It must
            include the channels that `mode` gives, as in (28, 28, 3) for "RGB". A batch stacks the
            pictures only if the whole shape is fixed. By default any shape.
        upright: apply the rotation that a file's EXIF data asks for. On by default. Masks are never
            rotated, so turn it off if yours were drawn on the pixels as stored.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, since only `format="raw"` gains from it.
        format: how arrays and PIL images are stored: "png", the default, which is lossless; "raw",
            which is the largest and the fastest to read; or "jpeg", which is lossy.
        quality: the JPEG quality, from 1 to 100, for `format="jpeg"`. By default 95.
        tile: a (height, width), to store very large pictures as tiles that read alone. Files are
            then decoded too, and each tile is stored as `format`. By default none.

    Raises:
        SchemaError: an argument is invalid.

    Example:
        >>> photos, digits = cw.Image("RGB"), cw.Image("L", (28, 28), format="raw")
    """

    shape: Sequence[int | None] | None = None
    upright: bool = True
    _: KW_ONLY
    tile: Sequence[int] | None = None

    def _normalise(self) -> None:
        super()._normalise()
        self._set("tile", checked_tile(self.tile))
        shape = checked_shape(self.shape)
        self._set("shape", shape)
        if shape is not None and len(shape) not in (2, 3):
            raise SchemaError(f"an image's shape is (H, W) or (H, W, C), found {shape}")
        if shape is not None and self.mode is not None:
            channels = MODE_AXES[self.mode]
            if shape[2:] not in (channels, (None,) * len(channels)):
                expected = (*shape[:2], *channels)
                raise SchemaError(f'mode "{self.mode}" gives shape {expected}, not {shape}')

    def _describe(self) -> Traits:
        if self.tile:
            return tiled_traits(self, "channels")
        with delaying_forks:
            from chunkwell_encoders.codecs.image import ImageCodec

        codec = ImageCodec(
            self.mode, checked_shape(self.shape), self.upright, self.format, self.quality
        )
        return Traits(codec, "image", "image")


@register("Video")
@dataclass(frozen=True, eq=False, repr=False)
class Video(_Pictures):
    """A column of frame sequences, which read as arrays of shape (T, H, W, C).

    It takes a sequence of frames of one size and depth, each as `Image` takes it. Each frame is
    stored alone, so any clip reads quickly. For MP4 and other video files, use `VideoFile`.

    Args:
        mode: "RGB", "RGBA", "L" or "LA", to read every picture as uint8 with those channels. A
            picture of over 8 bits is then refused. By default each keeps its own channels and
            depth.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, since only `format="raw"` gains from it.
        format: how arrays and PIL images are stored: "png", the default, which is lossless; "raw",
            which is the largest and the fastest to read; or "jpeg", which is lossy.
        quality: the JPEG quality, from 1 to 100, for `format="jpeg"`. By default 95.
        upright: apply the rotation that a file's EXIF data asks for. On by default. Masks are never
            rotated, so turn it off if yours were drawn on the pixels as stored.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    upright: bool = True

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.video import VideoCodec

        codec = VideoCodec(self.mode, self.upright, self.format, self.quality)
        return Traits(codec, "frames", "video")


@register("ImageList")
@dataclass(frozen=True, eq=False, repr=False)
class ImageList(_Pictures):
    """A column with any number of pictures in each row, which read as a list of arrays.

    The pictures may differ in size, and each is taken as `Image` takes it. Crops leave them alone,
    and they stay NumPy arrays in a torch batch.

    Args:
        mode: "RGB", "RGBA", "L" or "LA", to read every picture as uint8 with those channels. A
            picture of over 8 bits is then refused. By default each keeps its own channels and
            depth.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, since only `format="raw"` gains from it.
        format: how arrays and PIL images are stored: "png", the default, which is lossless; "raw",
            which is the largest and the fastest to read; or "jpeg", which is lossy.
        quality: the JPEG quality, from 1 to 100, for `format="jpeg"`. By default 95.
        upright: apply the rotation that a file's EXIF data asks for. On by default. Masks are never
            rotated, so turn it off if yours were drawn on the pixels as stored.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    upright: bool = True

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.image import ImageCodec
            from chunkwell_encoders.codecs.image_list import ImageListCodec

        pictures = ImageCodec(self.mode, None, self.upright, self.format, self.quality)
        return Traits(ImageListCodec(pictures), "frames")
