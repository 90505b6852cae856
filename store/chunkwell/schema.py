"""The kinds of column, and a dataset's mapping from names to them."""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from chunkwell.errors import ColumnError, SchemaError
from chunkwell.frozen import LabelNames
from chunkwell_encoders.base import Refused
from chunkwell_encoders.compression import Compressor
from chunkwell_encoders.limits import MAX_COLUMNS, MAX_RANK
from chunkwell_encoders.values.base import MODE_AXES, Codec
from chunkwell_encoders.values.event_fields import NANOSECONDS, SensorSize
from chunkwell_encoders.values.events import EventsCodec
from chunkwell_encoders.values.json import JsonCodec
from chunkwell_encoders.values.label import LabelCodec
from chunkwell_encoders.values.tensor import TensorCodec
from chunkwell_encoders.values.text import BytesCodec, TextCodec


@dataclass(frozen=True, repr=False)
class Column(ABC):
    """What every kind of column has: `nullable`, and the `compression` of its blocks."""

    _: KW_ONLY
    nullable: bool = False
    compression: str | None = None

    _kinds: ClassVar[dict[str, type["Column"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__ and not cls.__name__.startswith("_"):
            Column._kinds[cls.__name__] = cls

    def __post_init__(self) -> None:
        self._set("nullable", bool(self.nullable))
        self._normalise()
        try:
            _ = self._codec, self._compressor
        except Refused as error:
            raise SchemaError(f"{type(self).__name__}: {error}") from None

    def _normalise(self) -> None:  # noqa: B027
        """Checks the arguments and gives each its one plain form."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @abstractmethod
    def _make_codec(self) -> Codec: ...

    @cached_property
    def _codec(self) -> Codec:
        return self._make_codec()

    @cached_property
    def _compressor(self) -> Compressor | None:
        if self.compression is None:
            return None
        return Compressor(self.compression, self._codec.item_size)

    @property
    def _stacks(self) -> bool:
        """Whether a batch is one array rather than a list."""
        return self._codec.fixed_shape is not None and not self.nullable

    def _settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _to_json(self) -> dict[str, Any]:
        name = next(name for name, kind in self._kinds.items() if isinstance(self, kind))
        return {"kind": name, **self._settings()}

    def _reads_like(self, other: "Column") -> bool:
        """Whether a stored sample gives the same value in both columns."""
        ignored = dict.fromkeys(["compression", "format", "quality", "upright", "time_unit"])
        return self._to_json() | ignored == other._to_json() | ignored

    def __reduce__(self) -> tuple[Any, ...]:
        return column_from_json, (self._to_json(),)

    def __repr__(self) -> str:
        shown = []
        for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only)):
            value = getattr(self, field.name)
            if field.name == "names" and len(value) > 6:
                shown.append(f"[{', '.join(map(repr, value[:4]))}, ... {len(value)} names]")
            elif field.default is dataclasses.MISSING:
                shown.append(repr(value))
            elif value != field.default:
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def column_from_json(settings: Mapping[str, Any]) -> Column:
    rest = dict(settings)
    return Column._kinds[rest.pop("kind")](**rest)


def _dtype_name(dtype: Any, kinds: str, wanted: str) -> str:
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    try:
        resolved = np.dtype(dtype if dtype is not None else "no dtype")
    except (TypeError, ValueError, SyntaxError):
        raise SchemaError(f"{dtype!r} is not a NumPy dtype") from None
    if resolved.kind not in kinds or resolved.char in "gG":
        raise SchemaError(f"expected a dtype that is {wanted}, found {resolved}")
    return str(resolved.name)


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


@dataclass(frozen=True, repr=False)
class Tensor(Column):
    """Arrays of one dtype. `shape=None` is any rank, None in it a ragged axis, `()` a scalar."""

    dtype: Any
    shape: Sequence[int | None] | None = None

    def _normalise(self) -> None:
        wanted = "bool, integer, float or complex of a standard width"
        self._set("dtype", _dtype_name(self.dtype, "biufc", wanted))
        self._set("shape", _pattern(self.shape))

    def _make_codec(self) -> Codec:
        return TensorCodec(self.dtype, _pattern(self.shape))


@dataclass(frozen=True, repr=False)
class Mask(Column):
    """Instance stacks of any rank, or class maps, stored as run lengths. Never lossy."""

    dtype: Any = "bool"
    shape: Sequence[int | None] | None = None
    _: KW_ONLY
    compression: str | None = "zstd"

    def _normalise(self) -> None:
        self._set("dtype", _dtype_name(self.dtype, "biu", "bool or integer"))
        self._set("shape", _pattern(self.shape))

    def _make_codec(self) -> Codec:
        from chunkwell_encoders.values.mask import MaskCodec  # Pillow is slow to import.

        return MaskCodec(self.dtype, _pattern(self.shape))


@dataclass(frozen=True, repr=False)
class _Pictures(Column):
    mode: str | None = None
    _: KW_ONLY
    format: str = "png"
    quality: int = 95

    def _normalise(self) -> None:
        if self.mode is not None and self.mode not in list(MODE_AXES):
            raise SchemaError(f"mode is None or one of {list(MODE_AXES)}, found {self.mode!r}")
        self._set("format", str(self.format).lower().replace("jpg", "jpeg"))
        if self.format not in ("png", "jpeg", "raw"):
            raise SchemaError(f'format is "png", "jpeg" or "raw", found {self.format!r}')
        if type(self.quality) is not int or not 1 <= self.quality <= 100:
            raise SchemaError(f"quality is from 1 to 100, found {self.quality!r}")


@dataclass(frozen=True, repr=False)
class Image(_Pictures):
    """Pictures. Files are stored byte for byte; arrays and PIL images as `format`.

    They come back as pixels in `mode`, or without one in their own channels and depth. EXIF
    rotation is applied unless `upright=False`. `quality` applies to `format="jpeg"`.
    """

    shape: Sequence[int | None] | None = None
    upright: bool = True

    def _normalise(self) -> None:
        super()._normalise()
        shape = _pattern(self.shape)
        self._set("shape", shape)
        self._set("upright", bool(self.upright))
        if shape is not None and len(shape) not in (2, 3):
            raise SchemaError(f"an image's shape is (H, W) or (H, W, C), found {shape}")
        if shape is not None and self.mode is not None:
            channels = MODE_AXES[self.mode]
            if shape[2:] not in (channels, (None,) * len(channels)):
                expected = (*shape[:2], *channels)
                raise SchemaError(f'mode "{self.mode}" gives shape {expected}, not {shape}')

    def _make_codec(self) -> Codec:
        from chunkwell_encoders.values.image import ImageCodec

        return ImageCodec(self.mode, _pattern(self.shape), self.upright, self.format, self.quality)


@dataclass(frozen=True, repr=False)
class Video(_Pictures):
    """Sequences of frames, each taken as `Image` takes it, that come back as (T, H, W, C)."""

    _: KW_ONLY
    upright: bool = True

    def _normalise(self) -> None:
        super()._normalise()
        self._set("upright", bool(self.upright))

    def _make_codec(self) -> Codec:
        from chunkwell_encoders.values.video import VideoCodec

        return VideoCodec(self.mode, self.upright, self.format, self.quality)


@dataclass(frozen=True, repr=False)
class Json(Column):
    """Any JSON value, with NaN, infinities and huge integers kept."""

    _: KW_ONLY
    compression: str | None = "lz4"

    def _make_codec(self) -> Codec:
        return JsonCodec()


@dataclass(frozen=True, repr=False)
class Text(Column):
    """A str."""

    _: KW_ONLY
    compression: str | None = "lz4"

    def _make_codec(self) -> Codec:
        return TextCodec()


@dataclass(frozen=True, repr=False)
class Bytes(Column):
    """A byte string."""

    def _make_codec(self) -> Codec:
        return BytesCodec()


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
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise SchemaError(f"label name {repeated[0]!r} is given twice")
        self._set("names", LabelNames(map(str, names)))

    def _make_codec(self) -> Codec:
        return LabelCodec(self.names)


@dataclass(frozen=True, repr=False)
class Events(Column):
    """Recordings from a sensor of (width, height, polarities), with times in exact microseconds.

    `time_unit` ("s", "ms", "us" or "ns") is that of the times passed in. Float times need one.
    """

    sensor_size: Sequence[int]
    time_unit: str | None = None
    _: KW_ONLY
    compression: str | None = "zstd:1"

    def _normalise(self) -> None:
        self._set("sensor_size", checked_sensor(self.sensor_size))
        if self.time_unit not in (None, *NANOSECONDS):
            raise SchemaError(f"time_unit is one of {list(NANOSECONDS)}, found {self.time_unit!r}")

    def _make_codec(self) -> Codec:
        return EventsCodec(checked_sensor(self.sensor_size), self.time_unit)


def checked_sensor(size: Any) -> SensorSize:
    with suppress(TypeError, ValueError):
        width, height, polarities = map(operator.index, size)
        if min(width, height, polarities) > 0 and max(width, height, polarities) <= 2**31:
            return width, height, polarities
    raise SchemaError(f"sensor_size is (width, height, polarities), as (34, 34, 2); found {size!r}")


def checked_schema(schema: Any) -> dict[str, Column]:
    if not isinstance(schema, Mapping) or not schema:
        raise SchemaError('a schema maps names to columns, as in {"x": cw.Tensor("float32")}')
    if len(schema) > MAX_COLUMNS:
        raise SchemaError(f"{len(schema):,} columns are more than the limit of {MAX_COLUMNS:,}")
    for name, kind in schema.items():
        if not isinstance(name, str) or not name:
            raise SchemaError(f"a column's name is a str that is not empty, found {name!r}")
        if not isinstance(kind, Column):
            hint = f"; call it: {kind.__name__}()" if kind in Column._kinds.values() else ""
            raise SchemaError(f"column {name!r} is {kind!r}, not a kind such as cw.Json(){hint}")
    return dict(schema)


def known_columns(names: str | Iterable[str], schema: Mapping[str, Column]) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats. Raises for one that the schema lacks."""
    result = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in result:
        if name not in schema:
            raise ColumnError(f"there is no column {name!r}; the columns are {list(schema)!r:.400}")
    return result
