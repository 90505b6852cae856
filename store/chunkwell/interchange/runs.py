"""`Run`, the form in which a column's values come in, and how arrays and lists take that form."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain, compress, repeat
from operator import attrgetter, is_not
from typing import Any, NamedTuple

import numpy as np

from chunkwell.read.decode import decoded_run
from chunkwell.schema import Bytes, Column, Tensor, Text, traits_of
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array, is_bfloat16, is_torch_tensor
from chunkwell_encoders.format.samples import NO_SAMPLE, Samples, shape_table

TEXT, BYTES = Text(), Bytes()
_MOST_ELEMENTS = 4 << 20
_PYTHON_NUMBERS: dict[type, str] = {bool: "bool", int: "int64", float: "float64"}


class Run(NamedTuple):
    """Consecutive values, as the samples that a column of `kind` would store for them."""

    kind: Column
    samples: Samples
    is_python: bool = False
    """Whether the values are Python's own numbers, or lists of them, which state no dtype."""

    def values(self) -> list[Any]:
        values = decoded_run(traits_of(self.kind).codec, self.samples)
        if self.is_python and traits_of(self.kind).dtype:
            return [None if value is None else value.tolist() for value in values]
        return values

    def as_python(self) -> "Run | None":
        """Returns the run that these values' `tolist` would give, or None if there is none."""
        if not (name := traits_of(self.kind).dtype):
            return self
        numbers = self.samples.elements(name)
        wide = np.dtype({"b": bool, "f": float}.get(numbers.dtype.kind, np.int64))
        if not np.can_cast(numbers.dtype, wide):
            return None
        samples = self.samples.with_elements(numbers.astype(wide, copy=False), numbers.itemsize)
        return Run(numbers_kind(wide), samples, True)

    def spread(self, present: Array | None) -> "Run":
        """Returns these values at the true places of a mask, and None at the others."""
        return self._replace(samples=self.samples.spread(present))

    def in_lists(self, lengths: Array) -> "Run | None":
        """Groups the values into lists. Returns None unless they are numbers of one shape."""
        items, count = self.samples, len(lengths)
        if not traits_of(self.kind).dtype or items.present is not None:
            return None
        inner: Any = items.pattern() if len(items) else () if len(items.shapes) < 2 else None
        # An empty list does not say what shape its items would have.
        if inner is None or None in inner or (inner and not lengths.all()):
            return None
        shapes = np.empty((2 + len(inner), count), np.int64)
        shapes[0], shapes[1], shapes[2:].T[:] = 1 + len(inner), lengths, inner
        return self._replace(samples=Samples(items.data, shapes[1] * items.width, shapes))


@cache
def numbers_kind(dtype: Any) -> Column:
    return Tensor(dtype)


def stacked(array: Array) -> Run:
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return Run(numbers_kind(native.dtype), Samples.stacked(native))


def run_of(values: Any) -> Run | None:
    """Returns the rows of an array of numbers, or a list of small values of one type, as a run.

    Returns None for anything else.
    """
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        run = run_of(values.compressed())
        return run and run.spread(~np.ma.getmaskarray(values))
    with suppress(Refused, OverflowError, TypeError, ValueError):
        if is_torch_tensor(values):
            return stacked(as_array(values))
        if type(values) in (np.ndarray, np.memmap) and _are_numbers(values.dtype):
            return stacked(np.asarray(values))
        if type(values) in (list, tuple, range):
            return _run_of_objects(values)
    return None


def _are_numbers(dtype: np.dtype[Any]) -> bool:
    return (dtype.kind in "biufc" and dtype.char not in "gG") or is_bfloat16(dtype)


def _run_of_objects(values: Sequence[Any]) -> Run | None:
    types, count = {*map(type, values)}, len(values)
    if types == {float, type(None)}:  # NumPy takes None for NaN, so only those need a look.
        is_number = ~np.isnan(numbers := np.fromiter(values, float, count))
        gaps = np.flatnonzero(~is_number)
        is_number[gaps] = [values[at] is not None for at in gaps.tolist()]
        return stacked(numbers[is_number])._replace(is_python=True).spread(is_number)
    if type(None) in types:
        present = bytes(map(is_not, values, repeat(None)))
        types.remove(type(None))
        if not types:
            return Run(TEXT, Samples.of([NO_SAMPLE] * count))
        run = _run_of_type(list(compress(values, present)), types)
        return run and run.spread(np.frombuffer(present, bool))
    return _run_of_type(values, types or {int})


def _run_of_type(values: Sequence[Any], types: set[type]) -> Run | None:
    (kind,), count = types, len(values)
    if kind in _PYTHON_NUMBERS:
        return stacked(np.fromiter(values, _PYTHON_NUMBERS[kind], count))._replace(is_python=True)
    if issubclass(kind, np.number | np.bool_):
        return run_of(np.fromiter(values, kind, count))
    if kind is np.ndarray:
        return _run_of_arrays(values)
    if kind not in (str, bytes, list):
        return None
    lengths = np.fromiter(map(len, values), np.int64, count)
    if lengths.sum() > _MOST_ELEMENTS:
        return None
    if kind is list:
        items = _run_of_objects(list(chain.from_iterable(values)))
        return items.in_lists(lengths) if items and items.is_python else None
    shapes = np.broadcast_to(np.int64(0), (1, count))
    if kind is bytes:
        return Run(BYTES, Samples(b"".join(values), lengths, shapes))
    data = "".join(values).encode()
    if len(data) != lengths.sum():  # Each character starts at a byte that is not 10xxxxxx.
        starts = np.flatnonzero(np.frombuffer(data + b" ", np.int8) >= -64)
        lengths = np.diff(starts[lengths.cumsum()], prepend=0)
    return Run(TEXT, Samples(data, lengths, shapes))


def _run_of_arrays(arrays: Sequence[Array]) -> Run | None:
    if not (_are_numbers(dtype := arrays[0].dtype) and dtype.isnative):
        return None
    counts = np.fromiter(map(attrgetter("size"), arrays), np.int64, len(arrays))
    if counts.sum() > _MOST_ELEMENTS:
        return None
    if {*map(attrgetter("ndim"), arrays)} == {1}:
        return stacked(np.concatenate(arrays, dtype=dtype, casting="no")).in_lists(counts)
    elements = np.concatenate(arrays, None, dtype=dtype, casting="no")
    shapes = shape_table(list(map(attrgetter("shape"), arrays)))
    return Run(numbers_kind(dtype), Samples(elements, counts * dtype.itemsize, shapes))
