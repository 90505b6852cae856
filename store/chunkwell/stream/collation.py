"""Turns rows into a batch, keeping dtypes and leaving JSON alone."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.batch import Rows
from chunkwell.stream.slots import Slots
from chunkwell.stream.tensors import rebuild, to_tensors
from chunkwell_encoders.base import Array, Refused
from chunkwell_encoders.codecs.casting import as_array, cast, is_bfloat16, is_torch_tensor
from chunkwell_encoders.recycling import recycled_array

Names = str | Iterable[str]
_NUMBERS = {bool, int, float, complex}


def name_set(names: Names) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or is_torch_tensor(value)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, Mapping | tuple):
        return any(map(_holds_arrays, value.values() if isinstance(value, Mapping) else value))
    return is_array(value) or (type(value) is list and bool(value) and is_array(value[0]))


def _only_numbers(value: Any) -> bool:
    if isinstance(value, Mapping):
        return bool(value) and all(map(_only_numbers, value.values()))
    return type(value) in _NUMBERS


@dataclass(frozen=True)
class Collator:
    """Stacks rows into a batch. Its options name keys of a row, or paths such as "target/boxes"."""

    ragged: frozenset[str] = frozenset()
    pad: Mapping[str, Any] = field(default_factory=dict)
    time_first: frozenset[str] = frozenset()
    json: frozenset[str] | None = None
    """The JSON columns, or None where there is no schema to tell."""
    nullable: frozenset[str] = frozenset()
    slots: Slots | None = None
    """A batch array that an encoder may have filled already, which then needs no stacking."""

    @classmethod
    def of(cls, ragged: Names, pad: Names | Mapping[str, Any], time_first: Names) -> "Collator":
        fills = dict(pad) if isinstance(pad, Mapping) else dict.fromkeys(name_set(pad), 0)
        if both := name_set(ragged) & (fills.keys() | name_set(time_first)):
            raise UsageError(f"{min(both)!r} is in ragged=, so it cannot be padded or time first")
        return cls(name_set(ragged), fills, name_set(time_first))

    def rows(self, rows: Sequence[Any], untouched: Collection[int] = ()) -> Any:
        """`untouched` has the `id` of each JSON or nullable value that is still as it was read."""
        seen: set[str] = set()
        if all(isinstance(row, Mapping) for row in rows):
            batch = self._mappings(rows, "", untouched, seen) if rows else {}
        else:
            batch = self._values(list(rows), "", "", untouched, seen)
        if rows:
            self.check_names(seen)
        return batch

    def columns(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Applies the options to a batch that was read by columns."""
        batch: dict[str, Any] = {}
        for name, values in columns.items():
            if name in self.pad:
                self._add_padded(batch, name, name, list(values))
            elif name in self.time_first:
                batch[name] = self._stack(list(values), name, name) if len(values) else values
            else:
                batch[name] = list(values) if name in self.ragged else values
        return batch

    def check_names(self, present: Collection[str]) -> None:
        for name in (*self.ragged, *self.pad, *self.time_first):
            if name not in present:
                raise UsageError(
                    f"ragged=, pad= or time_first= names {name!r}, but rows have {sorted(present)}"
                )

    def _mappings(
        self, rows: Sequence[Any], prefix: str, untouched: Collection[int], seen: set[str]
    ) -> dict[Any, Any]:
        keys = rows[0].keys()
        for row in rows:
            if row.keys() != keys:
                raise UsageError(
                    f"rows of a batch have different keys under {prefix or 'the top'}: "
                    f"{list(keys)} and {list(row)}; give each the same, with None for no value"
                )
        batch: dict[Any, Any] = {}
        for key in keys:
            path, values = f"{prefix}{key}", [row[key] for row in rows]
            seen.update((path, str(key)))
            if path in self.pad or key in self.pad:
                self._add_padded(batch, key, path, values)
            else:
                batch[key] = self._values(values, key, path, untouched, seen)
        return batch

    def _values(
        self, values: list[Any], key: Any, path: str, untouched: Collection[int], seen: set[str]
    ) -> Any:
        first = values[0]
        if path in self.ragged or key in self.ragged:
            return values
        if path in self.nullable and path not in self.time_first:
            return values
        if untouched and all(value is None or id(value) in untouched for value in values):
            return values
        if is_array(first) and all(map(is_array, values)):
            return self._stack(values, key, path)
        holds_arrays = any(map(_holds_arrays, values))
        if self.json and key in self.json and not holds_arrays:
            return values
        if all(isinstance(value, Mapping) for value in values):
            # JSON holds no arrays. A dict of numbers under a new key is a transform's own.
            is_record = self.json is not None and all(
                _only_numbers(value) and value.keys() == first.keys() for value in values
            )
            if holds_arrays or is_record:
                return self._mappings(values, f"{path}/", untouched, seen)
        elif all(isinstance(value, tuple) and len(value) == len(first) for value in values):
            paths = [f"{path}/{place}".lstrip("/") for place in range(len(first))]
            seen.update(paths)
            fields = zip(zip(*values, strict=True), paths, strict=True)
            return rebuild(first, [self._values(list(v), p, p, untouched, seen) for v, p in fields])
        elif all(type(value) in _NUMBERS or is_array(value) for value in values):
            return self._stack(values, key, path) if holds_arrays else _numbers(values)
        return values

    def _stack(self, values: list[Any], key: Any, path: str) -> Any:
        shapes = {tuple(np.shape(value)) for value in values}
        if len(shapes) > 1:
            some = " and ".join(map(str, sorted(shapes)[:2]))
            raise UsageError(
                f"{path!r} has shapes {some} in one batch; give it one shape in the transform, "
                f"or pass ragged=[{path!r}] for a list or pad=[{path!r}] for padding"
            )
        axis = self._batch_axis(key, path, len(shapes.pop()))
        if self.slots and not axis and (stacked := self.slots.stacked(values)) is not None:
            return stacked
        if all(map(is_torch_tensor, values)):
            return sys.modules["torch"].stack(values, axis)
        first = values[0]
        if not all([type(v) is np.ndarray and v.dtype == first.dtype for v in values]):
            return np.stack(values, axis)
        is_plain = first.dtype.isnative and not first.dtype.hasobject
        shape = *first.shape[:axis], len(values), *first.shape[axis:]
        return np.stack(values, axis, recycled_array(shape, first.dtype) if is_plain else None)

    def _batch_axis(self, key: Any, path: str, rank: int) -> int:
        if path not in self.time_first and key not in self.time_first:
            return 0
        if not rank:
            raise UsageError(f"{path!r} is in time_first=, but it has no time axis")
        return 1

    def _add_padded(self, batch: dict[Any, Any], key: Any, path: str, values: list[Any]) -> None:
        try:
            arrays = [None if value is None else _numeric(value) for value in values]
            present = [array for array in arrays if array is not None]
            # An empty Python list has no dtype of its own.
            typed = (a for a, v in zip(arrays, values, strict=True) if is_array(v) or v)
            dtype = np.result_type(
                *{array.dtype for array in typed if array is not None} or [np.int64]
            )
            fill = self.pad.get(path, self.pad.get(key))
            fill = np.zeros((), dtype) if fill == 0 else cast(as_array(fill), dtype)
        except Refused as error:
            raise UsageError(f"cannot pad {path!r}: {error}") from None
        ranks = {array.ndim for array in present} or {1}
        if len(ranks) > 1 or 0 in ranks:
            raise UsageError(f"cannot pad {path!r}: its values have {sorted(ranks)} axes")
        (rank,) = ranks
        shapes = np.zeros((len(values), rank), np.int64)
        for place, array in enumerate(arrays):
            shapes[place] = 0 if array is None else array.shape
        padded = np.full((len(values), *shapes.max(0, initial=0)), fill, dtype)
        for place, array in enumerate(arrays):
            if array is not None:
                padded[place][tuple(map(slice, array.shape))] = array
        batch[key] = padded.swapaxes(0, 1).copy() if self._batch_axis(key, path, rank) else padded
        batch[f"{key}_lengths"], batch[f"{key}_shapes"] = shapes[:, 0].copy(), shapes

    def emptied(self, batch: Any, key: Any = None, path: str = "") -> Any:
        """Returns a batch of the same structure with no rows."""
        if isinstance(batch, Mapping):
            return {k: self.emptied(v, k, f"{path}/{k}".lstrip("/")) for k, v in batch.items()}
        if isinstance(batch, tuple):
            return rebuild(batch, list(self.emptied(dict(enumerate(batch)), key, path).values()))
        if is_array(batch) and batch.ndim:
            return batch[:, :0] if self._batch_axis(key, path, batch.ndim) else batch[:0]
        return [] if isinstance(batch, list) else batch


def _numeric(value: Any) -> Array:
    is_special = isinstance(value, np.ndarray) and (value.dtype.names or is_bfloat16(value.dtype))
    return value if is_special else as_array(value)


def _numbers(values: list[Any]) -> Any:
    """Returns Python numbers as an array, or as they are if an array would change one of them."""
    array = as_array(values)
    return values if array.dtype == object else array


def collate(
    rows: Sequence[Any],
    *,
    ragged: Names = (),
    pad: Names | Mapping[str, Any] = (),
    time_first: Names = (),
    tensors: bool | None = None,
) -> Any:
    """Turns a list of rows into a batch, as the `collate_fn` of torch's own DataLoader.

    Unlike torch's default, it keeps dtypes, and leaves JSON, None and ragged arrays as lists. Rows
    straight from a dataset are stacked as its schema says. In other rows, arrays and numbers are
    stacked, also within dicts and tuples. Bind the options with `functools.partial`.

    Args:
        rows: the rows of the batch.
        ragged: the keys to keep as lists rather than stack, or paths such as "target/boxes".
        pad: the keys whose values are padded with 0 to the batch's largest shape, or a dict from
            keys to fill values. The batch gains `<key>_lengths` and `<key>_shapes`.
        time_first: the keys to stack as (T, batch, ...) rather than (batch, T, ...).
        tensors: whether arrays become torch tensors. By default they do if torch has been imported.

    Returns:
        The batch, with the structure of a row.

    Raises:
        UsageError: the rows have different keys, or values of unequal shape are not named in
            `ragged` or `pad`.

    Example:
        >>> rows = [{"tokens": np.array([5, 6])}, {"tokens": np.array([7])}]
        >>> cw.collate(rows, pad={"tokens": -1}, tensors=False)["tokens"].tolist()
        [[5, 6], [7, -1]]
    """
    listed = name_set(rows.listed if isinstance(rows, Rows) and rows else ())
    collator = Collator.of(ragged, pad, time_first)
    listed -= collator.pad.keys() | collator.time_first
    batch = Collator.of(collator.ragged | listed, collator.pad, collator.time_first).rows(rows)
    return to_tensors(batch) if ("torch" in sys.modules if tensors is None else tensors) else batch
