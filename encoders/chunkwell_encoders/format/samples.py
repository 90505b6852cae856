"""Many samples of one column as a few arrays, so that moving them takes no Python for each."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, Buffer, Shape, checksum
from chunkwell_encoders.kernels import checksum_blocks

Sample = tuple[Buffer, Shape | None]
"""A sample's bytes and shape. None is stored as `NO_SAMPLE`."""
NO_SAMPLE: Sample = b"", None


def expand_spans(starts: Array, lengths: Array) -> Array:
    """Lists every number in the spans: starts [5, 0] and lengths [2, 1] give [5, 6, 0]."""
    numbers: Array = (starts - lengths.cumsum() + lengths).repeat(lengths)
    return numbers + np.arange(len(numbers))


def shape_table(shapes: Sequence[Shape | None]) -> Array:
    """Returns shapes in the form of `Samples.shapes`."""
    is_one = shapes and shapes[0] == shapes[-1] and shapes.count(shapes[0]) == len(shapes)
    distinct = shapes[:1] if is_one else dict.fromkeys(shapes)
    places = {shape: place for place, shape in enumerate(distinct)}
    listed = ((-1,) if shape is None else (len(shape), *shape) for shape in places)
    table = np.array([*zip_longest(*listed, fillvalue=0)] or [()], np.int64)
    if len(places) < 2:
        return np.broadcast_to(table, (len(table), len(shapes)))
    return table[:, np.fromiter(map(places.__getitem__, shapes), np.intp, len(shapes))]


class Samples:
    """Consecutive samples. They are never changed, and may share memory with their source.

    Attributes:
        data: their bytes, joined.
        sizes: the bytes of each, as int64.
        shapes: a column for each: its rank, or -1 for None, and then its axes, padded with 0.
        present: a mask of those that are not None, or None if all are.

    Where `sizes` or `shapes` is one value that is broadcast, work on it is skipped.
    """

    def __init__(self, data: Buffer | Array, sizes: Array, shapes: Array) -> None:
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        self.data, self.sizes, self.shapes = memoryview(data), sizes, shapes
        self._bounds: Array | None = None
        self.present = None if _distinct(shapes[0]).min(initial=0) >= 0 else shapes[0] >= 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.elements(np.uint8), self.sizes, self.shapes)

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Samples":
        return cls.of_parts([data for data, _ in samples], [shape for _, shape in samples])

    @classmethod
    def of_parts(cls, parts: Sequence[Buffer], shapes: Sequence[Shape | None]) -> "Samples":
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        return cls(joined(parts), sizes, shape_table(shapes))

    @classmethod
    def stacked(cls, array: Array) -> "Samples":
        """Returns a sample for each index of an array's first axis."""
        count, shape = len(array), np.array([array.ndim - 1, *array.shape[1:]])
        sizes = np.broadcast_to(np.int64(array[:1].nbytes), count)
        return cls(array, sizes, np.broadcast_to(shape[:, None], (len(shape), count)))

    @classmethod
    def join(cls, runs: Sequence["Samples"]) -> "Samples":
        if len(runs) < 2:
            return runs[0] if runs else cls.of([])
        sizes, at = np.concatenate([run.sizes for run in runs]), 0
        shapes = np.zeros((max(len(run.shapes) for run in runs), len(sizes)), np.int64)
        for run in runs:
            shapes[: len(run.shapes), at : (at := at + len(run))] = run.shapes
        return cls(joined([run.data for run in runs]), sizes, shapes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[tuple[bytes, Shape | None]]:
        return zip(self.split(), map(_shape_of, self.shapes.T.tolist()), strict=True)

    def split(self) -> list[bytes]:
        """Returns each sample's bytes."""
        bounds, whole = self.bounds.tolist(), self.data.obj
        data = whole if type(whole) is bytes and len(whole) == bounds[-1] else bytes(self.data)
        return list(map(data.__getitem__, map(slice, bounds, bounds[1:])))

    @property
    def bounds(self) -> Array:
        """Where each sample starts in `data`, and then where the last ends."""
        if (bounds := self._bounds) is None:
            bounds = np.zeros(len(self) + 1, np.int64)
            np.cumsum(self.sizes, out=bounds[1:])
            self._bounds = bounds
        return bounds

    @property
    def width(self) -> int:
        """The size of every sample that is not empty, or 0 if they differ."""
        sizes = _distinct(self.sizes)
        largest = int(sizes.max(initial=0))
        return largest if largest * np.count_nonzero(sizes) == sizes.sum() else 0

    def pattern(self) -> tuple[int | None, ...] | None:
        """Returns the narrowest declared shape that fits those present, at least one."""
        if len(self.shapes) == 1:
            return ()
        shapes = _distinct(self.without_nones().shapes)
        least, most = shapes.min(1).tolist(), shapes.max(1).tolist()
        rank, *axes = (a if a == b else None for a, b in zip(least, most, strict=True))
        return None if rank is None else tuple(axes[:rank])

    def owned(self) -> "Samples":
        """Returns these samples with data that nothing else can change."""
        if type(self.data.obj) is bytes:
            return self
        # NumPy copies without the GIL, so earlier chunks are written meanwhile.
        return Samples(self.elements(np.uint8).copy(), self.sizes, self.shapes)

    def count_within(self, size: int) -> int:
        """Returns how many of the first samples fit in `size` bytes. All must take more."""
        if not self.sizes.strides[0]:
            return size // max(self.sizes.item(0), 1)
        return int(self.bounds.searchsorted(size, "right")) - 1

    def elements(self, dtype: Any) -> Array:
        return np.frombuffer(self.data, dtype)

    def with_elements(self, elements: Array, old_size: int) -> "Samples":
        """Returns samples of the same shapes, in which each `old_size` bytes became an element."""
        sizes = self.sizes
        if elements.itemsize != old_size:
            sizes = np.broadcast_to(_distinct(sizes) // old_size * elements.itemsize, sizes.shape)
        return Samples(elements, sizes, self.shapes)

    def without_nones(self) -> "Samples":
        present = self.present
        if present is None:
            return self
        return Samples(self.data, self.sizes[present], self.shapes.compress(present, 1))

    def spread(self, present: Array | None) -> "Samples":
        """Returns these samples at the true places of a mask, and None at the others."""
        if present is None or len(present) == len(self):
            return self
        sizes, shapes = _distinct(self.sizes), _distinct(self.shapes)
        if shapes.shape == (1, 1) and len(sizes) == 1:
            return Samples(self.data, present * sizes, (present.view(np.int8) - 1)[None])
        table = np.zeros((len(shapes) + 1, len(present)), np.int64)
        table[1] = -1
        table[0, present], table[1:, present] = sizes, shapes
        return Samples(self.data, table[0], table[1:])

    def cut(self, start: int, stop: int) -> "Samples":
        if (stop := min(stop, len(self))) - start == len(self):
            return self
        is_even = not self.sizes.strides[0]
        low, high = (at * self.sizes[0] if is_even else self.bounds[at] for at in (start, stop))
        return Samples(self.data[low:high], self.sizes[start:stop], self.shapes[:, start:stop])

    def take(self, places: Array) -> "Samples":
        if not len(places):
            return self.cut(0, 0)
        sizes, shapes = _taken(self.sizes, places), _taken(self.shapes, places)
        if width := self.width:
            if len(self.data) < width * len(self):
                places = self.bounds[places[sizes > 0]] // width
            return Samples(self.elements(f"V{width}").take(places), sizes, shapes)
        breaks = np.flatnonzero(np.diff(places) != 1)
        starts = self.bounds[places[np.append(0, breaks + 1)]].tolist()
        ends = self.bounds[places[np.append(breaks, -1)] + 1].tolist()
        return Samples(
            b"".join(map(self.data.__getitem__, map(slice, starts, ends))), sizes, shapes
        )

    def replaced(self, places: Array, others: "Samples") -> "Samples":
        order = np.arange(len(self))
        order[places] = np.arange(len(self), len(self) + len(others))
        return Samples.join([self, others]).take(order)

    def differ(self, others: "Samples") -> Array:
        """Returns a mask of the places whose bytes or shapes differ in as many `others`."""
        rows = min(len(self.shapes), len(others.shapes))
        differs: Array = (self.shapes[:rows] != others.shapes[:rows]).any(0)
        differs |= self.sizes != others.sizes
        alike = np.flatnonzero(~differs & (self.sizes > 0))
        ours, theirs = (one.take(alike) if differs.any() else one for one in (self, others))
        if (unequal := ours.elements(np.uint8) != theirs.elements(np.uint8)).any():
            sizes = self.sizes[alike]
            differs[alike] = np.logical_or.reduceat(unequal, sizes.cumsum() - sizes)
        return differs

    def digests(self, seed: int = 0) -> Array:
        """Returns a uint64 hash of each sample's bytes and shape, which is 0 for None."""
        shapes = _distinct(self.shapes)
        places: Any = slice(None)
        if len(shapes) == 1 or shapes[0].max(initial=0) < 1:
            shapes = np.zeros((1, 1), int)
        elif shapes.size > 2 == len(shapes) and (most := shapes[1].max()) < len(self):
            places = np.where(shapes[0] > 0, shapes[1] + 1, 0)  # Vectors have few lengths.
            shapes = np.array([[0, *[1] * (most + 1)], [0, *range(most + 1)]])
        seeds = np.array([seed_for(_shape_of(one), seed) for one in shapes.T.tolist()], np.uint64)
        every = (np.broadcast_to(one, len(self)).copy() for one in (self.sizes, seeds[places]))
        digests = np.frombuffer(checksum_blocks(self.data, *every), np.uint64)
        return digests if self.present is None else digests * self.present


class Ragged:
    """Arrays that are joined on their first axis. `ends` has where each one ends."""

    def __init__(self, joined: Array, ends: Array) -> None:
        self.joined, self.ends = joined, ends

    def __len__(self) -> int:
        return len(self.ends)

    def __iter__(self) -> Iterator[Array]:
        ends = self.ends.tolist()
        return map(self.joined.__getitem__, map(slice, [0, *ends], ends))


def _shape_of(column: list[int]) -> Shape | None:
    return None if column[0] < 0 else tuple(column[1 : column[0] + 1])


def seed_for(shape: Shape | None, seed: int) -> int:
    """Returns the seed that makes the checksum of a sample's bytes depend on its shape too."""
    return checksum(str(shape).encode(), seed) if shape else seed


def joined(parts: Sequence[Buffer]) -> Buffer:
    """Joins buffers. A single one is not copied, which would hold a long recording twice."""
    return parts[0] if len(parts) == 1 else b"".join(parts)


def _distinct(values: Array) -> Array:
    """Cuts the last axis to its first item if that is broadcast."""
    return values if values.strides[-1] else values[..., :1]


def _taken(values: Array, places: Array) -> Array:
    if values.strides[-1]:
        return values.take(places, -1)
    return np.broadcast_to(values[..., :1], (*values.shape[:-1], len(places)))
