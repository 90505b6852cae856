"""What every kind of column has, and the registry of kinds."""

import dataclasses
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.pickles import reduced
from chunkwell.util.lazy import load
from chunkwell_encoders.base import Refused
from chunkwell_encoders.codecs.base import Codec, ShapePattern
from chunkwell_encoders.codecs.event_fields import SensorSize
from chunkwell_encoders.format.compression import Compressor

Spatial = Literal["image", "video", "events", "array", "mask", "boxes", "box records", "keypoints"]
Mode = Literal["RGB", "RGBA", "L", "LA"]
_Kind = TypeVar("_Kind", bound=type["Column"])

KINDS: dict[str, type["Column"]] = {}
"""The registered kinds, by the name that manifests use."""
KINDS_ON_USE = {
    name: f"chunkwell.schema.{module}:{name}"
    for module, names in {
        "annotations": ["Boxes", "Keypoints", "Labels"],
        "events": ["Events"],
        "media": ["Audio", "VideoFile"],
        "pictures": ["Image", "ImageList", "Mask", "Video"],
        "records": ["Records"],
    }.items()
    for name in names
}
"""Where to find each kind that is imported, and so registered, on its first use."""


class Traits(NamedTuple):
    """What the rest of Chunkwell needs to know about a kind, so that no code checks its class."""

    codec: Codec
    export: Literal["array", "image", "frames", "file", "json", "text", "bytes"]
    """What a value is in an export. Images, frames, and video and sound files go as stored."""
    spatial: Spatial | None = None
    """How a value lies in space, which decides how it is drawn and cropped."""
    dtype: str | None = None
    """For tensors of plain numbers: their dtype."""
    class_names: Sequence[str] | None = None
    """For `Label`: the names that a value is an index into."""
    classes: Mapping[int, str] | None = None
    """For `Labels`: the name of each id."""
    box_format: str = "xywh"
    flip_pairs: Sequence[Sequence[int]] | None = ()
    """For keypoints: the points that change places in a mirror, or None if that is unknown."""
    segment_fields: tuple[str, ...] = ()
    """For records that are segments of a recording: the integer fields of their start and end."""
    tile_kind: "Column | None" = None
    """For a tiled column: the kind of one tile."""
    sensor_size: SensorSize | None = None
    """For event recordings: the sensor."""
    fields: np.dtype[Any] | None = None
    """For records: their structured dtype."""
    time_field: str | None = None
    """For events and timed records: the field that holds microseconds."""
    compressor: Compressor | None = None
    stacks: bool = False
    """Whether a batch is one array rather than a list."""


@dataclass(frozen=True, eq=False, repr=False)
class Column(ABC):
    """The base of every kind of column.

    Attributes:
        nullable: whether a row may hold None.
        compression: how writers compress the column's blocks.
    """

    _: KW_ONLY
    nullable: bool = False
    compression: str | None = None

    _stored_name: ClassVar[str]
    _writers_settings: ClassVar[tuple[str, ...]] = ("compression",)
    """The settings that affect only writing, and not how a stored sample is read."""

    def __post_init__(self) -> None:
        self._set("nullable", bool(self.nullable))
        self._normalise()
        try:
            traits, compressor = self._describe(), None
            if self.compression is not None:
                compressor = Compressor(self.compression, traits.codec.item_size)
        except Refused as error:
            raise SchemaError(f"{type(self).__name__}: {error}") from None
        stacks = traits.codec.fixed_shape is not None and not self.nullable
        self._set("_traits", traits._replace(compressor=compressor, stacks=stacks))

    def _normalise(self) -> None:  # noqa: B027
        """Checks the arguments, and converts each to its canonical form."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    @abstractmethod
    def _describe(self) -> Traits:
        """Returns the kind's traits. `compressor` and `stacks` are filled in afterwards."""

    def _is_stated(self, name: str) -> bool:
        """Whether an argument that equals its default was passed, and so means something else."""
        return False

    def _settings(self) -> dict[str, Any]:
        """Returns the settings that a manifest records. `_from_settings` is the inverse."""
        settings = {field.name: getattr(self, field.name) for field in _arguments(self)}
        # Release 0.1 refuses any setting that it does not know, so `tile` is stored only if set.
        return {name: value for name, value in settings.items() if name != "tile" or value}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> "Column":
        return cls(**settings)

    # Written once here, since generating them for every kind would slow `import chunkwell`.
    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(_values(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced("kind", column_to_json(self))

    def __repr__(self) -> str:
        shown = []
        for field in sorted(_arguments(self), key=_place_in_call):
            value = getattr(self, field.name)
            if field.name == "names" and len(value) > 6:
                start = repr(
                    dict(islice(value.items(), 4)) if isinstance(value, dict) else value[:4]
                )
                shown.append(f"{start[:-1]}, ... {len(value)} names{start[-1]}")
            elif field.default is dataclasses.MISSING:
                shown.append(repr(value))
            elif value != field.default or self._is_stated(field.name):
                shown.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _values(kind: Any) -> tuple[Any, ...]:
    return tuple([getattr(kind, field.name) for field in dataclasses.fields(kind) if field.compare])


def _arguments(kind: Column) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if field.init]


def _place_in_call(field: dataclasses.Field[Any]) -> tuple[bool, bool]:
    return bool(field.kw_only), field.default is not dataclasses.MISSING


def register(name: str) -> Callable[[_Kind], _Kind]:
    """Lets a kind be stored, under a name that is then part of the format."""

    def add(kind: _Kind) -> _Kind:
        KINDS[name], kind._stored_name = kind, name
        return kind

    return add


def traits_of(kind: Column) -> Traits:
    traits: Traits = kind._traits  # type: ignore[attr-defined]
    return traits


def column_to_json(kind: Column) -> dict[str, Any]:
    """Returns a kind as a manifest stores it. A user's subclass goes as its registered base."""
    return {"kind": kind._stored_name, **kind._settings()}


def column_from_json(settings: Mapping[str, Any]) -> Column:
    rest = dict(settings)
    name = rest.pop("kind")
    # Not from `KINDS`, where an import that was interrupted may have left an abandoned class.
    kind: type[Column] = load(KINDS_ON_USE[name]) if name in KINDS_ON_USE else KINDS[name]
    return kind._from_settings(rest)


def read_alike(first: Column, second: Column) -> bool:
    """Whether a stored sample gives the same value in both columns."""
    ignored = dict.fromkeys(first._writers_settings)
    return column_to_json(first) | ignored == column_to_json(second) | ignored


def class_names(kind: Column) -> Mapping[int, str]:
    """Returns each class's name, by index or id. The result is empty for a kind with no classes."""
    traits = traits_of(kind)
    return traits.classes or dict(enumerate(traits.class_names or ()))


def numbers_alike(first: Column, second: Column) -> bool:
    """Whether one column's classes are a prefix of the other's, so that their numbers agree."""
    if first is second:
        return True
    ours, theirs = (traits_of(k).class_names or class_names(k).items() for k in (first, second))
    return all(map(operator.eq, ours, theirs))


def widened_shape(first: ShapePattern, second: ShapePattern) -> ShapePattern:
    """Returns the narrowest declared shape that allows all that these two do."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple([a if a == b else None for a, b in zip(first, second, strict=True)])


def widened(kind: Column, other: Column) -> Column:
    """Returns `kind`, widened to also take `other`'s shapes, sensor size and None values."""
    ours, theirs = column_to_json(kind), column_to_json(other)
    wider = {"nullable": ours["nullable"] or theirs["nullable"]}
    if ours.get("shape") is not None and "shape" in theirs:
        wider["shape"] = widened_shape(ours["shape"], theirs["shape"])
    if "sensor_size" in ours and "sensor_size" in theirs:
        wider["sensor_size"] = tuple(map(max, ours["sensor_size"], theirs["sensor_size"]))
    return kind if ours | wider == ours else column_from_json(ours | wider)
