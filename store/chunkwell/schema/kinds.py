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
from chunkwell_encoders.codecs.events import EventsCodec
from chunkwell_encoders.codecs.json import JsonCodec
from chunkwell_encoders.codecs.label import LabelCodec
from chunkwell_encoders.codecs.tensor import TensorCodec, TileCodec
from chunkwell_encoders.codecs.text import BytesCodec, TextCodec
from chunkwell_encoders.codecs.tiled import TiledCodec
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.limits import MAX_RANK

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
    of_tile = column_from_json(
        column_to_json(kind) | {"tile": None, "shape": None, "nullable": False}
    )
    traits = traits_of(of_tile)
    tiles = TileCodec(kind.dtype, kind.compression) if isinstance(kind, Tensor) else traits.codec
    codec = TiledCodec(tiles, tuple(kind.tile or ()), spare_axis, _pattern(kind.shape))
    return traits._replace(codec=codec, tile_kind=of_tile)


@register("Tensor")
@dataclass(frozen=True, repr=False)
class Tensor(Column):
    """Arrays of one dtype.

    Args:
        dtype: bool, or an integer, float or complex type. "bfloat16" reads as ml_dtypes arrays.
        shape: None is any rank, None in it a ragged axis, and `()` a scalar.
        tile: a size for each axis. Samples are then stored as tiles of this shape, so that a part
            is read alone, and a sample may be larger than memory.
        nullable: whether a row may hold None.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with any level as in "zstd:9".

    Raises:
        SchemaError: an argument is invalid.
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
@dataclass(frozen=True, repr=False)
class Mask(Column):
    """Instance stacks of any rank, or class maps, stored as run lengths. Never lossy.

    The arguments are those of `Tensor`, with bool or an integer as `dtype`. A `tile` may leave out
    the first axis of a stack: each instance then has its own tiles.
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


@dataclass(frozen=True, repr=False)
class _Pictures(Column):
    mode: str | None = None
    _: KW_ONLY
    format: str = "png"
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
@dataclass(frozen=True, repr=False)
class Image(_Pictures):
    """Pictures. Files are stored byte for byte; arrays and PIL images as `format`.

    They come back as pixels in `mode`, or without one in their own channels and depth. EXIF
    rotation is applied unless `upright=False`. `quality` applies to `format="jpeg"`.

    With a `tile` of (height, width), files too are decoded, and each tile is stored as `format`.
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
@dataclass(frozen=True, repr=False)
class Video(_Pictures):
    """Sequences of frames, each taken as `Image` takes it, that come back as (T, H, W, C)."""

    _: KW_ONLY
    upright: bool = True

    def _describe(self) -> Traits:
        with delaying_forks:
            from chunkwell_encoders.codecs.video import VideoCodec

        codec = VideoCodec(self.mode, self.upright, self.format, self.quality)
        return Traits(codec, "frames", "video")


@register("ImageList")
@dataclass(frozen=True, repr=False)
class ImageList(_Pictures):
    """Any number of pictures a row, of any sizes, that come back as a list of arrays.

    Each is taken as `Image` takes it, and the arguments are those of `Image`. Crops leave it alone.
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
@dataclass(frozen=True, repr=False)
class Json(Column):
    """Any JSON value, with NaN, infinities and huge integers kept."""

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(JsonCodec(), "json")


@register("Text")
@dataclass(frozen=True, repr=False)
class Text(Column):
    """A str."""

    _: KW_ONLY
    compression: str | None = "lz4"

    def _describe(self) -> Traits:
        return Traits(TextCodec(), "text")


@register("Bytes")
@dataclass(frozen=True, repr=False)
class Bytes(Column):
    """A byte string."""

    def _describe(self) -> Traits:
        return Traits(BytesCodec(), "bytes")


@register("Label")
@dataclass(frozen=True, repr=False)
class Label(Column):
    """A class, given by name or index and read as its index into `names`."""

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


# Equal to the first release's default, so that schemas stored by it equal the same call's today.
_PACKED = Unstated("zstd:1")


@register("Events")
@dataclass(frozen=True, repr=False)
class Events(Column):
    """Recordings from a sensor of (width, height, polarities), with times in exact microseconds.

    A value is a structured array or a dict of t, x, y and p, or any iterable of such packets.

    Args:
        sensor_size: the sensor's width, height and number of polarities.
        time_unit: "s", "ms", "us" or "ns": that of the times passed in. Float times need one.
        nullable: whether a row may hold None.
        compression: left out, events are bit-packed, and also compressed in the rare chunk where
            that saves a quarter. Given, they are stored as byte planes with this compression,
            which is slower to read and to write, and which the first release also reads.

    Raises:
        SchemaError: an argument is invalid.
    """

    sensor_size: Sequence[int]
    time_unit: str | None = None
    _: KW_ONLY
    compression: str | None = _PACKED

    _writers_settings = ("compression", "time_unit", "packed")

    def _normalise(self) -> None:
        self._set("sensor_size", checked_sensor(self.sensor_size))
        if self.time_unit not in (None, *NANOSECONDS):
            raise SchemaError(f"time_unit is one of {list(NANOSECONDS)}, found {self.time_unit!r}")

    def _describe(self) -> Traits:
        sensor = checked_sensor(self.sensor_size)
        codec = EventsCodec(sensor, self.time_unit, isinstance(self.compression, Unstated))
        return Traits(codec, "array", "events", sensor_size=sensor, time_field="t")

    def _settings(self) -> dict[str, Any]:
        # The first release refuses a setting that it lacks, and says to upgrade.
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
