"""The kinds of column."""

import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.schema.column import (
    Column,
    Traits,
    Unstated,
    column_from_json,
    column_to_json,
    register,
    traits_of,
)
from chunkwell.util.frozen import LabelNames
from chunkwell_encoders.codecs.base import MODE_AXES
from chunkwell_encoders.codecs.casting import dtype_named, is_bfloat16
from chunkwell_encoders.codecs.event_fields import NANOSECONDS, SensorSize
from chunkwell_encoders.codecs.json import JsonCodec
from chunkwell_encoders.codecs.label import LabelCodec
from chunkwell_encoders.codecs.tensor import TensorCodec, TileCodec
from chunkwell_encoders.codecs.text import BytesCodec, TextCodec
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.limits import MAX_RANK

Mode = Literal["RGB", "RGBA", "L", "LA"]
_DTYPE_NAMES = {char: str(np.dtype(char).name) for char in np.typecodes["All"]}  # `name` is slow.


def dtype_name(dtype: Any, kinds: str, wanted: str) -> str:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        dtype = dtype_named(dtype) if isinstance(dtype, str) else dtype
        resolved = np.dtype(dtype if dtype is not None else "no dtype")
    except (TypeError, ValueError, SyntaxError):
        raise SchemaError(f"{dtype!r} is not a NumPy dtype") from None
    if is_bfloat16(resolved) and "f" in kinds:
        return "bfloat16"
    if resolved.kind not in kinds or resolved.char in "gG":
        raise SchemaError(f"expected a dtype that is {wanted}, found {resolved}")
    return _DTYPE_NAMES[resolved.char]


def _pattern(shape: Any) -> tuple[int | None, ...] | None:
    if shape is None:
        return None
    try:
        sizes = tuple(None if size is None else operator.index(size) for size in shape)
        if len(sizes) <= MAX_RANK and all(size is None or size >= 0 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise SchemaError(
        f"a shape is a tuple of up to {MAX_RANK} sizes, with None for a ragged axis; "
        f"found {shape!r}"
    )


def _tile(tile: Any) -> tuple[int, ...] | None:
    with suppress(TypeError):
        sizes = None if tile is None else tuple(map(operator.index, tile))
        if sizes is None or (0 < len(sizes) <= MAX_RANK and min(sizes) > 0):
            return sizes
    raise SchemaError(f"a tile is a size for each axis, as in (64, 64, 64); found {tile!r}")


def _tiled_traits(
    kind: "Tensor | Mask | Image", spare_axis: Literal["channels", "instances"] | None = None
) -> Traits:
    with delaying_forks:
        from chunkwell_encoders.codecs.tiled import TiledCodec

    of_tile = column_from_json(
        column_to_json(kind) | {"tile": None, "shape": None, "nullable": False}
    )
    traits = traits_of(of_tile)
    tiles = TileCodec(kind.dtype, kind.compression) if isinstance(kind, Tensor) else traits.codec
    codec = TiledCodec(tiles, tuple(kind.tile or ()), spare_axis, _pattern(kind.shape))
    return traits._replace(codec=codec, tile_kind=of_tile)


@register("Tensor")
@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Column):
    """A column of arrays of one dtype.

    It takes arrays in any memory or byte order, lists, numbers and CPU torch tensors. Floats are
    rounded to a float dtype, and any other change of a value is refused.

    Args:
        dtype: bool, or an integer, float or complex type, as NumPy or torch names it. "bfloat16"
            reads as ml_dtypes arrays, and from a `Loader` as `torch.bfloat16`.
        shape: the shape of every value, with None for an axis whose size varies, and `()` for a
            scalar. A batch stacks the values only if the whole shape is fixed. By default any
            shape.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest. "blosc" is zstd after a byte shuffle, and suits
            floats.
        tile: a size for each axis, to store each sample as tiles. Any part then reads alone, and a
            sample may be larger than memory. Each sample gets files of its own, so use it only for
            samples over about a megabyte. By default none.

    Raises:
        SchemaError: an argument is invalid.

    Example:
        >>> label, tokens = cw.Tensor("int64", ()), cw.Tensor("int32", (None,))
        >>> volume = cw.Tensor("int16", tile=(32, 32, 32), compression="lz4")
    """

    dtype: Any
    shape: Sequence[int | None] | None = None
    _: KW_ONLY
    tile: Sequence[int] | None = None

    def _normalise(self) -> None:
        wanted = "bool, integer, float or complex of a standard width"
        self._set("dtype", dtype_name(self.dtype, "biufc", wanted))
        self._set("shape", _pattern(self.shape))
        self._set("tile", _tile(self.tile))

    def _describe(self) -> Traits:
        if self.tile:
            return _tiled_traits(self)
        return Traits(TensorCodec(self.dtype, _pattern(self.shape)), "array", "array", self.dtype)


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
        self._set("shape", _pattern(self.shape))
        self._set("tile", _tile(self.tile))

    def _describe(self) -> Traits:
        if self.tile:
            return _tiled_traits(self, "instances")
        with delaying_forks:
            from chunkwell_encoders.codecs.mask import MaskCodec  # Pillow is slow to import.

        return Traits(MaskCodec(self.dtype, _pattern(self.shape)), "array", "mask")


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
        shape: the (H, W) or (H, W, C) of every picture, with None for a size that varies. A batch
            stacks the pictures only if the whole shape is fixed. By default any shape.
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
        self._set("tile", _tile(self.tile))
        shape = _pattern(self.shape)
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
            return _tiled_traits(self, "channels")
        with delaying_forks:
            from chunkwell_encoders.codecs.image import ImageCodec

        codec = ImageCodec(self.mode, _pattern(self.shape), self.upright, self.format, self.quality)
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


@register("Json")
@dataclass(frozen=True, eq=False, repr=False)
class Json(Column):
    """A column of JSON values of any structure.

    NaN, infinities and huge integers are kept, and `True`, `1` and `1.0` stay three types. Tuples
    and arrays come back as lists, and dates as ISO 8601 text. Keys must be text.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4", which takes documents one by one, so short ones stay as they are and
            read fastest. The others compress documents under 1 KiB together, which saves more space
            but slows random reads.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(JsonCodec(), "json")


@register("Text")
@dataclass(frozen=True, eq=False, repr=False)
class Text(Column):
    """A column of `str` values.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4". The others save more space on short texts, but slow random reads.

    Raises:
        SchemaError: an argument is invalid.
    """

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(TextCodec(), "text")


@register("Bytes")
@dataclass(frozen=True, eq=False, repr=False)
class Bytes(Column):
    """A column of `bytes` values.

    Args:
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid.
    """

    def _describe(self) -> Traits:
        return Traits(BytesCodec(), "bytes")


@register("Label")
@dataclass(frozen=True, eq=False, repr=False)
class Label(Column):
    """A column with one class in each row, which reads as the class's index.

    It takes a name or an index, and a `str` is always a name. A row gives an `int`, and a batch an
    int64 array.

    Args:
        names: the classes' names, in the order of their indices. `Writer.add_labels` adds more.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default "lz4".

    Raises:
        SchemaError: an argument is invalid, or a name is given twice.
    """

    names: Sequence[str]
    _: KW_ONLY
    compression: str | None = "lz4"

    def _normalise(self) -> None:
        given: Any = self.names
        if isinstance(given, str | set | frozenset | Mapping) or not isinstance(given, Iterable):
            raise SchemaError(f"label names are a list of str in index order, found {given!r:.80}")
        names = list(given)
        if others := [name for name in names if not isinstance(name, str)]:
            raise SchemaError(f"a label name is a str, found {others[0]!r}")
        if len(set(names)) < len(names):
            repeated = next(name for name, count in Counter(names).items() if count > 1)
            raise SchemaError(f"label name {repeated!r} is given twice")
        self._set("names", LabelNames(map(str, names)))

    def _describe(self) -> Traits:
        return Traits(LabelCodec(self.names), "text", class_names=self.names)


# It compares equal to release 0.1's default, so a schema stored then equals the same call today.
_PACKED = Unstated("zstd:1")


@register("Events")
@dataclass(frozen=True, eq=False, repr=False)
class Events(Column):
    """A column of event-camera recordings, which read as structured arrays of t, x, y and p.

    It takes a structured array, a dict of arrays, or any iterable of such packets. `y` and `p` are
    optional. `t` comes back as int64 microseconds, and the others as int32. Events keep their
    order.

    Args:
        sensor_size: the sensor's width, height and number of polarities, such as (34, 34, 2). An
            event outside it refuses the row.
        time_unit: the unit of the times that are written: "s", "ms", "us" or "ns". By default
            integers are microseconds, and float times are refused.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: leave it out to bit-pack the events, at 2 to 3 bytes each. Any value that
            `Tensor` takes, None included, stores byte planes instead. Those are slower to read and
            write, but release 0.1 reads them too.

    Raises:
        SchemaError: an argument is invalid.
    """

    sensor_size: Sequence[int]
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    _: KW_ONLY
    compression: str | None = _PACKED

    _writers_settings = ("compression", "time_unit", "packed")

    def _normalise(self) -> None:
        self._set("sensor_size", checked_sensor(self.sensor_size))
        if self.time_unit not in (None, *NANOSECONDS):
            raise SchemaError(f"time_unit is one of {list(NANOSECONDS)}, found {self.time_unit!r}")

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.events import EventsCodec

        sensor = checked_sensor(self.sensor_size)
        codec = EventsCodec(sensor, self.time_unit, isinstance(self.compression, Unstated))
        return Traits(codec, "array", "events", sensor_size=sensor, time_field="t")

    def _settings(self) -> dict[str, Any]:
        # Release 0.1 does not know `packed`, so it refuses the dataset and says to upgrade.
        packed = {"compression": str(_PACKED), "packed": True}
        return super()._settings() | (packed if isinstance(self.compression, Unstated) else {})

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        if settings.get("packed") is True and settings.get("compression") == _PACKED:
            del settings["packed"], settings["compression"]
        return super()._from_settings(settings)


def checked_sensor(size: Any) -> SensorSize:
    with suppress(TypeError, ValueError):
        width, height, polarities = map(operator.index, size)
        if min(width, height, polarities) > 0 and max(width, height, polarities) <= 2**31:
            return width, height, polarities
    raise SchemaError(f"sensor_size is (width, height, polarities), as (34, 34, 2); found {size!r}")
