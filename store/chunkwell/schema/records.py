"""The kind for structured arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError
from chunkwell.schema.column import Column, Traits, register
from chunkwell_encoders.codecs.records import RecordsCodec

_MAX_FIELDS, _MAX_RECORD_BYTES = 1000, 1 << 20


class _Unstated(str):
    """A default value that can be told apart from the same text passed on purpose."""


_T_IF_THERE = _Unstated("t")
_EDGES = "start", "end"


@register("Records")
@dataclass(frozen=True, eq=False, repr=False)
class Records(Column):
    """A column with a structured array in each row, such as boxes over time or sensor readings.

    It takes structured arrays, dicts of fields, DataFrames, and lists of tuples or dicts. Fields
    are matched by name, and one that is missing, unknown or too long refuses the row. Records with
    `x`, `y`, `w` and `h` are boxes in pixels, which crops and `Augment` move.

    Args:
        dtype: a NumPy structured dtype. A field is a number or text of a fixed length, or an array
            of either. Values come back without any padding between the fields.
        time: the integer field that holds microseconds, by which `Dataset.windows` cuts the
            records, or None to leave them whole. By default "t", if there is such an integer field.
        nullable: allow None, which stays distinct from an empty value. A row may then leave the
            column out, and a batch holds it as a list. Off by default.
        compression: None, "lz4", "zstd", "blosc" or "zlib", with an optional level as in "zstd:9".
            By default None, which reads fastest.

    Raises:
        SchemaError: an argument is invalid.

    Example:
        >>> segments = cw.Records([("start", "int64"), ("end", "int64"), ("label", "U16")])
    """

    dtype: Any
    time: str | None = _T_IF_THERE

    def _normalise(self) -> None:
        self._set("dtype", dtype := _packed(self.dtype))
        integers = [name for name in dtype.names or () if dtype[name].kind in "iu"]
        if isinstance(self.time, _Unstated):
            self._set("time", "t" if "t" in integers else None)
        elif self.time is not None and self.time not in integers:
            raise SchemaError(
                f"time names an integer field of microseconds, or is None; found {self.time!r}, "
                f"and the integer fields are {integers}"
            )

    def _describe(self) -> Traits:
        numbers = {name for name in self.dtype.names if self.dtype[name].kind in "iuf"}
        spatial: Any = "box records" if numbers.issuperset("xywh") else None
        codec = RecordsCodec(self.dtype, self.time)
        traits = Traits(codec, "array", spatial, fields=self.dtype, time_field=self.time)
        is_segments = all(name in numbers and self.dtype[name].kind != "f" for name in _EDGES)
        return traits._replace(segment_fields=_EDGES if is_segments else ())

    def _settings(self) -> dict[str, Any]:
        fields = [[name, self.dtype[name]] for name in self.dtype.names]
        listed = [[name, field.base.str, list(field.shape)] for name, field in fields]
        return super()._settings() | {"dtype": listed}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> Column:
        fields = [(name, base, tuple(shape)) for name, base, shape in settings["dtype"]]
        return super()._from_settings(settings | {"dtype": fields})

    def __repr__(self) -> str:
        shown = super().__repr__().replace(repr(self.dtype), str(self.dtype), 1)
        return shown if "t" in self.dtype.names else shown.replace(", time=None", "", 1)


def _packed(given: Any) -> np.dtype[Any]:
    try:
        dtype = np.dtype(list(given.items()) if _maps_names(given) else given)
    except (TypeError, ValueError, SyntaxError, OverflowError) as error:
        raise SchemaError(f"{given!r:.200} is not a NumPy dtype: {error}") from None
    if not dtype.names:
        raise SchemaError(
            f'Records takes fields, as in [("t", "int64"), ("value", "float32")]; found {dtype}'
        )
    if len(dtype.names) > _MAX_FIELDS or dtype.itemsize > _MAX_RECORD_BYTES:
        raise SchemaError(f"a record is over the limit of {_MAX_FIELDS:,} fields or 1 MiB")
    for name in dtype.names:
        base = dtype[name].base
        if base.kind not in "biufcUS" or base.char in "gG" or not dtype[name].itemsize:
            raise SchemaError(
                f"field {name!r} is {dtype[name]}, but a field holds numbers, or text of a length "
                'as in "U16"'
            )
    return np.dtype([(n, dtype[n].base.newbyteorder("<").str, dtype[n].shape) for n in dtype.names])


def _maps_names(given: Any) -> bool:
    """Whether `given` maps field names to types, unlike NumPy's dict of "names" and "formats"."""
    return isinstance(given, dict) and not {"names", "formats"} <= given.keys()
