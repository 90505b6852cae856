"""The plan for a column whose values are put together from parts of stored samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.decode import decode
from chunkwell.read.tables import Table
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Codec, Form
from chunkwell_encoders.format.parts import Cropped, Elements, Part
from chunkwell_encoders.format.samples import Sample, Samples, shape_table

Parts = Sequence[Part | None]


class Assembly(ABC):
    """Makes one column's values for some rows. Nothing is read until they are asked for."""

    def __init__(self, codec: Codec, count: int) -> None:
        self.codec, self.count = codec, count

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        """As `ColumnPlan.sources`."""
        return ()

    def shapes(self) -> Sequence[Shape | None]:
        return [self.codec.fixed_shape] * self.count

    def sizes(self) -> Sequence[int]:
        """Returns about how many bytes each value has as a sample."""
        return [math.prod(shape or ()) * self.codec.item_size for shape in self.shapes()]

    @abstractmethod
    def values(self) -> Any:
        """Returns one array if the column is plain, and otherwise a list."""

    def parts(self, parts: Parts) -> list[Any]:
        """Returns a part of each value."""
        return [part_of(self.codec, *pair) for pair in zip(self.values(), parts, strict=True)]

    def samples(self) -> list[Sample]:
        return [self.codec.sample_of(value) for value in self.values()]


def part_of(codec: Codec, value: Array, part: Any) -> Array:
    """Applies `Elements`, `Cropped` or None to a decoded value."""
    if part is not None and part.indices is not None:
        value = Elements(part.indices).of(value)
    return codec.crop(value, part) if isinstance(part, Cropped) else value


@dataclass(slots=True)
class AssembledPlan(ColumnPlan):
    """It has no chunks of its own, and its `rows` are those of `table`."""

    table: Table = field(kw_only=True)
    opened: Opened = field(kw_only=True)
    shares: Sequence[tuple[Assembly, Array | None]] = field(kw_only=True)
    """An assembly for each route, with the route's `places`."""
    replan: Callable[[Array, Opened], "AssembledPlan"] = field(kw_only=True)
    """Plans other rows of this column."""
    parts: Parts | None = field(default=None, kw_only=True)
    """The part to take of each value."""

    def take(self, places: slice | Array) -> "AssembledPlan":
        return self.replan(self.rows[places], self.opened)

    def cut(self, start: int, stop: int) -> "AssembledPlan":
        if stop - start == len(self.rows):
            return self
        some = self.take(slice(start, stop))
        some.parts = self.parts and self.parts[start:stop]
        return some

    def within(self, opened: Opened) -> "AssembledPlan":
        """Returns the same plan, which looks for its sources' chunks in `opened` first."""
        same = self.replan(self.rows, opened)
        same.parts = self.parts
        return same

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        return [source for assembly, _ in self.shares for source in assembly.sources()]

    def shapes(self) -> list[Shape | None]:
        return list(self._in_order([assembly.shapes() for assembly, _ in self.shares]))

    def measure(self, facts: int) -> Array:
        codec, found = self.columns[0].codec, np.zeros((facts, len(self.rows)), np.int64)
        if self.columns[0].is_plain:
            shapes, found[0] = shape_table([codec.fixed_shape]), codec.plain_size or 0
        else:
            shapes = shape_table(self.shapes())
            found[0] = self._in_order([assembly.sizes() for assembly, _ in self.shares])
        found[1] = np.where(np.arange(len(shapes) - 1)[:, None] < shapes[0], shapes[1:], 1).prod(0)
        found[2:][: len(shapes)] = shapes[: facts - 2]
        return found

    def most_bytes(self) -> float:
        return ColumnPlan.most_bytes(self) if self.columns[0].is_plain else np.inf

    def values(self, form: Form) -> Any:
        """As `values_of`."""
        column, parts = self.columns[0], self.parts
        if parts is not None:
            return self._in_order(
                [
                    assembly.parts(parts if places is None else [parts[at] for at in places])
                    for assembly, places in self.shares
                ]
            )
        if form in ("value", "pil") or (form == "run" and column.is_plain):
            values = self._in_order([assembly.values() for assembly, _ in self.shares])
            if form == "pil":
                return list(map(column.codec.pil_of, values))
            return Samples.stacked(values) if form == "run" else values
        samples = self._in_order([assembly.samples() for assembly, _ in self.shares])
        if form == "run":
            return Samples.of(samples)
        return decode(column.codec, form, [one for one, _ in samples], [one for _, one in samples])

    def _in_order(self, found: list[Any]) -> Any:
        """Joins what each share gave, with the rows in the order requested."""
        if len(found) == 1 and self.shares[0][1] is None:
            return found[0]
        count, first = len(self.rows), found[0]
        if isinstance(first, np.ndarray):
            array = np.empty((count, *first.shape[1:]), first.dtype)
            for values, (_, places) in zip(found, self.shares, strict=True):
                array[places] = values
            return array
        joined: list[Any] = [None] * count
        for values, (_, places) in zip(found, self.shares, strict=True):
            for place, value in zip(np.asarray(places).tolist(), values, strict=True):
                joined[place] = value
        return joined
