"""Turns rows into a batch, keeping dtypes and leaving JSON alone."""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.batch import Rows
from chunkwell.stream.memory import BatchMemory
from chunkwell.stream.padding import padded_batch
from chunkwell.stream.tensors import rebuild, to_tensors
from chunkwell_encoders.codecs.casting import as_array, is_torch_tensor
from chunkwell_encoders.codecs.rated import rate_of
from chunkwell_encoders.recycling import recycled_array

Names = str | Iterable[str]
_NUMBERS = {bool, int, float, complex}
_PLAIN = {*_NUMBERS, str, bytes, type(None)}
_SHAPE, _DTYPE, _ABSENT = attrgetter("shape"), attrgetter("dtype"), object()


class CropColumns(dict[str, Any]):
    """The columns of a named crop, as one entry among a batch's columns."""


class _Work(NamedTuple):
    """What the collation of one batch needs at every depth."""

    untouched: Collection[int]
    memory: BatchMemory | None
    seen: set[str]
    """The keys and paths that have been met."""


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


def _transposed(rows: Sequence[Any], prefix: str) -> dict[Any, list[Any]]:
    keys = rows[0].keys()
    if {*map(type, rows)} == {dict} and {*map(len, rows)} == {len(keys)}:
        with suppress(KeyError):
            return {key: list(map(itemgetter(key), rows)) for key in keys}
    for row in rows:
        if row.keys() != keys:
            raise UsageError(
                f"rows of a batch have different keys under {prefix or 'the top'}: "
                f"{list(keys)} and {list(row)}; give each the same, with None for no value"
            )
    return {key: [row[key] for row in rows] for key in keys}


def _refuse_unlike_sounds(path: str, values: Any, stated: Any, columns: Collection[str]) -> None:
    """Raises if sounds that are to share an array differ.

    `stated` is the column of their rates, and `columns` are the stream's columns of sounds.
    """
    first = next((value for value in values if value is not None), None)
    if not (is_as_read := rate_of(first)) and (stated is None or not getattr(first, "ndim", 0)):
        return
    rates = {int(n) for n in (map(rate_of, values) if stated is None else stated) if n is not None}
    channels = {value.shape[1] for value in values if is_as_read and rate_of(value)}
    if len(rates) > 1 or len(channels) > 1:
        found = f"rates {sorted(rates)}" if len(rates) > 1 else f"{sorted(channels)} channels"
        example = f"cw.Resample({max(rates)}{', mono=True' * (len(channels) > 1)})"
        column = path if path in columns else min(columns, default=path)
        advice = f" To resample in a transform, take the whole row and set {path + '_rate'!r}."
        raise UsageError(
            f"{path!r} has sounds of {found} in one batch; give a stream or Loader "
            f"decode={{{column!r}: {example}}}, or pass ragged=[{path!r}] for a list."
            + ("" if is_as_read else advice)
        )


@dataclass(frozen=True)
class Collator:
    """Stacks rows into a batch. Its options name keys of a row, or paths such as "target/boxes"."""

    ragged: frozenset[str] = frozenset()
    pad: Mapping[str, Any] = field(default_factory=dict)
    time_first: frozenset[str] = frozenset()
    json: frozenset[str] | None = None
    """The JSON columns, or None where there is no schema to tell."""
    nullable: frozenset[str] = frozenset()
    rates: Mapping[str, str] = field(default_factory=dict)
    """For each column of sounds, the key of their rates."""

    @classmethod
    def of(cls, ragged: Names, pad: Names | Mapping[str, Any], time_first: Names) -> "Collator":
        fills = dict(pad) if isinstance(pad, Mapping) else dict.fromkeys(name_set(pad), 0)
        if both := name_set(ragged) & (fills.keys() | name_set(time_first)):
            raise UsageError(f"{min(both)!r} is in ragged=, so it cannot be padded or time first")
        return cls(name_set(ragged), fills, name_set(time_first))

    def rows(
        self,
        rows: Sequence[Any],
        untouched: Collection[int] = (),
        memory: BatchMemory | None = None,
    ) -> Any:
        """`untouched` has the `id` of each JSON or nullable value that is still as it was read."""
        if not rows:
            return {}
        work = _Work(untouched, memory, set())
        if all(issubclass(kind, Mapping) for kind in {*map(type, rows)}):
            batch = self._columns(_transposed(rows, ""), "", work)
        else:
            batch = self._values(list(rows), "", "", work)
        self.check_names(work.seen)
        return batch

    def columns(
        self, columns: Mapping[str, Any], untouched: Collection[int], memory: BatchMemory
    ) -> dict[str, Any]:
        """Does the same for a batch of columns, each a list or an array that is stacked already."""
        batch = self._columns(columns, "", work := _Work(untouched, memory, set()))
        self.check_names(work.seen)
        return batch

    def check_names(self, present: Collection[str]) -> None:
        for name in (*self.ragged, *self.pad, *self.time_first):
            if name not in present:
                raise UsageError(
                    f"ragged=, pad= or time_first= names {name!r}, but rows have {sorted(present)}"
                )

    def _columns(self, columns: Mapping[Any, Any], prefix: str, work: _Work) -> dict[Any, Any]:
        batch: dict[Any, Any] = {}
        for key, values in columns.items():
            work.seen.update((path := f"{prefix}{key}", str(key)))
            is_padded = path in self.pad or key in self.pad
            is_time_first = path in self.time_first or key in self.time_first
            is_listed = path in self.ragged or key in self.ragged
            if type(values) is CropColumns:
                batch[key] = self._columns(values, f"{path}/", work)
            elif not is_padded and (is_listed or (path in self.nullable and not is_time_first)):
                batch[key] = values if type(values) is list else list(values)
            else:
                if path in self.rates or type(values) is list:
                    stated = columns.get(self.rates.get(path, _ABSENT))
                    _refuse_unlike_sounds(path, values, stated, self.rates)
                if is_padded:
                    self._add_padded(batch, key, path, list(values))
                elif is_time_first and any(value is None for value in values):
                    raise UsageError(f"{path!r} is in time_first=, but has None; add it to pad=")
                elif (type(values) is list or is_time_first) and len(values):
                    batch[key] = self._values(list(values), key, path, work)
                else:
                    batch[key] = values
        return batch

    def _values(self, values: list[Any], key: Any, path: str, work: _Work) -> Any:
        first, types, untouched = values[0], {*map(type, values)}, work.untouched
        if path in self.ragged:
            return values
        if untouched and all(value is None or id(value) in untouched for value in values):
            return values
        if types == {np.ndarray} or (is_array(first) and all(map(is_array, values))):
            return self._stack(values, key, path, work.memory)
        holds_arrays = not types <= _PLAIN and any(map(_holds_arrays, values))
        if self.json and key in self.json and not holds_arrays:
            return values
        if all(issubclass(kind, Mapping) for kind in types):
            # JSON holds no arrays. A dict of numbers under a new key is a transform's own.
            is_record = self.json is not None and all(
                _only_numbers(value) and value.keys() == first.keys() for value in values
            )
            if holds_arrays or is_record:
                return self._columns(_transposed(values, f"{path}/"), f"{path}/", work)
        elif all(isinstance(value, tuple) and len(value) == len(first) for value in values):
            paths = [f"{path}/{place}".lstrip("/") for place in range(len(first))]
            work.seen.update(paths)
            fields = zip(zip(*values, strict=True), paths, strict=True)
            return rebuild(first, [self._field(list(own), path, work) for own, path in fields])
        elif types <= _NUMBERS or all(type(one) in _NUMBERS or is_array(one) for one in values):
            return self._stack(values, key, path, None) if holds_arrays else _numbers(values)
        return values

    def _field(self, values: list[Any], path: str, work: _Work) -> Any:
        if path not in self.ragged:
            _refuse_unlike_sounds(path, values, None, self.rates)
        return self._values(values, path, path, work)

    def _stack(self, values: list[Any], key: Any, path: str, memory: BatchMemory | None) -> Any:
        are_arrays = {*map(type, values)} == {np.ndarray}
        shapes = {*map(_SHAPE, values)} if are_arrays else {tuple(np.shape(v)) for v in values}
        if len(shapes) > 1:
            some = " and ".join(map(str, sorted(shapes)[:2]))
            raise UsageError(
                f"{path!r} has shapes {some} in one batch; give it one shape in the transform, "
                f"or pass ragged=[{path!r}] for a list or pad=[{path!r}] for padding"
            )
        (shape,), count = shapes, len(values)
        axis = self._batch_axis(key, path, len(shape))
        if not are_arrays and all(map(is_torch_tensor, values)):
            return sys.modules["torch"].stack(values, axis)
        dtype = values[0].dtype if are_arrays and len({*map(_DTYPE, values)}) == 1 else None
        if dtype is None or not dtype.isnative or dtype.hasobject:
            return np.stack(values, axis)
        if memory and not axis and (whole := memory.filled(path, values, count)) is not None:
            return whole
        if not shape:
            return np.array(values, dtype)
        allocate = memory.array if memory else recycled_array
        out = allocate((*shape[:axis], count, *shape[axis:]), dtype)
        if axis:
            return np.stack(values, axis, out)
        # Unlike `stack`, this makes no Python call for each value.
        np.concatenate(values, out=out.reshape(count * shape[0], *shape[1:]))
        return out

    def _batch_axis(self, key: Any, path: str, rank: int) -> int:
        if path not in self.time_first and key not in self.time_first:
            return 0
        if not rank:
            raise UsageError(f"{path!r} is in time_first=, but it has no time axis")
        return 1

    def _add_padded(self, batch: dict[Any, Any], key: Any, path: str, values: list[Any]) -> None:
        padded, shapes = padded_batch(path, values, self.pad.get(path, self.pad.get(key)))
        is_time_first = self._batch_axis(key, path, shapes.shape[1])
        batch[key] = padded.swapaxes(0, 1).copy() if is_time_first else padded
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
    tensors: bool = True,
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
        tensors: whether arrays become torch tensors, as they do by default. False gives NumPy
            arrays, and needs no torch.

    Returns:
        The batch, with the structure of a row.

    Raises:
        UsageError: the rows have different keys, or values of unequal shape are not named in
            `ragged` or `pad`.
        MissingExtraError: `tensors` is true, and torch is not installed.

    Example:
        >>> rows = [{"tokens": np.array([5, 6])}, {"tokens": np.array([7])}]
        >>> cw.collate(rows, pad={"tokens": -1}, tensors=False)["tokens"].tolist()
        [[5, 6], [7, -1]]
    """
    listed = name_set(rows.listed if isinstance(rows, Rows) and rows else ())
    collator = Collator.of(ragged, pad, time_first)
    listed -= collator.pad.keys() | collator.time_first
    batch = Collator.of(collator.ragged | listed, collator.pad, collator.time_first).rows(rows)
    return to_tensors(batch) if tensors else batch
