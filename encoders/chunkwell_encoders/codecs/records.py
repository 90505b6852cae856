"""Structured arrays of one axis, stored as their records side by side, with no padding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Cut, Damaged, Refused, Shape
from chunkwell_encoders.codecs.base import Codec, check_size, describe
from chunkwell_encoders.codecs.casting import as_array, cast
from chunkwell_encoders.format.parts import Part, TimeRange

_STRETCH_BYTES = 16 << 10
"""The approximate distance between cuts."""


class RecordsCodec(Codec):
    divide_above = 2 * _STRETCH_BYTES
    decodes_in_place = True

    def __init__(self, dtype: np.dtype[Any], time: str | None) -> None:
        self.dtype, self.time, self._names = dtype, time, dtype.names or ()
        if time is not None:  # Even a few records get a cut, so that the footer has their times.
            self.is_timed, self.divide_above = True, 0

    def encode(self, value: Any) -> tuple[bytes, Shape]:
        if not (type(value) is np.ndarray and value.dtype == self.dtype and value.ndim == 1):
            value = self._assembled(self._fields_of(value))
        check_size(value.nbytes)
        if self.time is not None and self.dtype[self.time] == np.uint64:
            _field(self.time, value[self.time], np.dtype(np.int64))  # Refuses times beyond int64.
        return value.tobytes(), value.shape

    def _fields_of(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, list | tuple):
            return self._fields_of_list(value)
        names = getattr(getattr(value, "dtype", None), "names", None)
        if names is None and not hasattr(value, "keys"):
            raise Refused(
                "expected a structured array, a dict or a list of records with the fields "
                f"{[*self._names]}, found {describe(value)}"
            )
        self._check_names(list(names or value.keys()))
        return {name: value[name] for name in self._names}

    def _fields_of_list(self, records: Sequence[Any]) -> Mapping[str, Any]:
        fields: dict[str, list[Any]] = {name: [] for name in self._names}
        for number, record in enumerate(records):
            if isinstance(record, list | tuple) and len(record) == len(fields):
                record = dict(zip(fields, record, strict=True))
            elif isinstance(record, Mapping | np.void):
                record = self._fields_of(record)
            else:
                raise Refused(
                    f"record {number} is {record!r:.60}, not a value each for {[*fields]}"
                )
            for name, values in fields.items():
                values.append(record[name])
        return fields

    def _check_names(self, given: list[Any]) -> None:
        if extra := [name for name in given if name not in self._names]:
            raise Refused(f"the field {extra[0]!r} would be lost: the column has {[*self._names]}")
        if missing := [name for name in self._names if name not in given]:
            raise Refused(f"the field {missing[0]!r} is missing; found {given}")

    def _assembled(self, given: Mapping[str, Any]) -> Array:
        fields = {name: _field(name, given[name], self.dtype[name].base) for name in self._names}
        count = (fields[self._names[0]].shape or (1,))[0]
        check_size(count * self.dtype.itemsize)
        records = np.empty(count, self.dtype)
        for name, values in fields.items():
            if values.shape != records[name].shape and (count or values.size):
                raise Refused(
                    f"field {name!r} has shape {values.shape}, not {records[name].shape}"
                    + "; put a single record in a list" * (not values.shape)
                )
            records[name] = values.reshape(records[name].shape)
        return records

    def decode(self, data: Buffer, shape: Shape) -> Array:
        return self._viewed(data if type(data) is bytearray else bytearray(data), shape)

    def _viewed(self, data: Buffer, shape: Shape) -> Array:
        if len(shape) != 1 or shape[0] * self.dtype.itemsize != len(data):
            raise Damaged(f"{len(data)} bytes do not make records of shape {shape}")
        return np.frombuffer(data, self.dtype)

    def decode_part(self, data: Buffer, shape: Shape, part: Part) -> Array:
        if not isinstance(part, TimeRange) or self.time is None:
            return super().decode_part(data, shape, part)
        records = self._viewed(data, shape)
        times = records[self.time].astype(np.int64)
        is_inside = (times >= part.low) & (times <= part.high)
        records = records.compress(is_inside)
        records[self.time] = times[is_inside] - part.origin
        return records

    def cuts(self, data: Buffer, shape: Shape) -> list[Cut]:
        size = self.dtype.itemsize
        firsts = np.arange(0, shape[0], max(_STRETCH_BYTES // size, 1))
        if self.time is None:
            return [Cut(first * size, first) for first in firsts.tolist()]
        times = self._viewed(data, shape)[self.time]
        lows, highs = (bound.reduceat(times, firsts).tolist() for bound in (np.minimum, np.maximum))
        return list(map(Cut, (firsts * size).tolist(), firsts.tolist(), lows, highs))


def _field(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    try:
        return _text(values, dtype) if dtype.kind in "US" else cast(as_array(values), dtype)
    except Refused as error:
        raise Refused(f"field {name!r}: {error}") from None


def _text(values: Any, dtype: np.dtype[Any]) -> Array:
    """Converts to a text dtype. Refuses text that NumPy would truncate, or that ends in NUL."""
    given, wanted = np.array(values, object), str if dtype.kind == "U" else bytes
    for item in given.flat:
        if not isinstance(item, wanted):
            raise Refused(f"expected {wanted.__name__}, found {describe(item)}")
    text = given.astype(dtype)
    if (changed := text.astype(object) != given).any():
        raise Refused(f"{given[changed][0]!r:.60} does not fit {dtype}")
    return text
