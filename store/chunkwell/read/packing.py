"""Plans the rows that `Dataset.pack` asks for, from the lengths of the documents."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.bin_packing import place_whole, slices
from chunkwell.read.derivation import derived
from chunkwell.read.packs import POSITION_IDS, SEGMENT_IDS, Packed
from chunkwell.read.sequence_survey import (
    SequenceSurvey,
    is_tensor,
    stored_shapes,
)
from chunkwell.read.tables import Table
from chunkwell.read.views import View, check_names_are_free, view_with
from chunkwell.schema import known_columns, traits_of
from chunkwell.util.arguments import whole_number
from chunkwell.util.permutation import Permutation, derive_key
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.casting import as_array, cast, dtype_named

_MAX_DOCUMENTS, _MAX_LENGTH, _MAX_ROW_BYTES = (1 << 31) - 1, 1 << 24, 1 << 30


def pack_of(
    view: View,
    columns: str | Iterable[str],
    length: int,
    split: bool,
    separator: Any,
    pad: Any,
    seed: int | None,
) -> View:
    table, names = view.table, known_columns(columns, view.schema)
    length = whole_number("length", length, 1)
    seed = None if seed is None else whole_number("seed", seed)
    _check(View(table, names), length)
    separators, pads = _by_column("separator", separator, names), _by_column("pad", pad, names)
    if separator is not None and (lacking := [name for name in names if name not in separators]):
        raise UsageError(f"separator= has no value for column {lacking[0]!r}; give one for each")

    survey = SequenceSurvey(table, dict.fromkeys(names, stored_shapes), "pack()", are_alike=True)
    sizes = _sizes(survey, table.length, bool(separators), None if split else length, names[0])
    described = {}
    for name in names:
        inner = tuple(size or 0 for size in survey.inner_shape(name))
        dtype = str(traits_of(table.schema[name]).dtype)
        if not 0 < length * math.prod(inner) * dtype_named(dtype).itemsize <= _MAX_ROW_BYTES:
            raise UsageError(
                f"a packed row of column {name!r} would have shape {(length, *inner)}, but it must "
                f"have from 1 byte to {_MAX_ROW_BYTES >> 30} GiB"
            )
        element = partial(_element, name, dtype, inner)
        described[name] = {
            "dtype": dtype,
            "inner": inner,
            "separator": element("separator", separators[name]) if separators else "",
            "pad": element("pad", pads.get(name, 0)),
        }
    is_scattered = seed is not None or not split
    settings = {"length": length, "columns": described, "is_scattered": is_scattered}
    packed = Packed(table, settings, _laid_out(sizes, None if split else length, seed))
    again = partial(_pack_again, names, length, split, separator, pad, seed)
    return View(derived(packed, again, [table], is_rule=True), tuple(packed.schema))


def _pack_again(names: Sequence[str], *arguments: Any) -> Table:
    return pack_of(view_with(arguments[-1], names), names, *arguments[:-1]).table


def _check(view: View, length: int) -> None:
    if not view.names:
        raise UsageError("pack() needs at least one column")
    for name, kind in view.schema.items():
        if not is_tensor(kind) or traits_of(kind).codec.fixed_shape == ():
            raise UsageError(
                f"pack() joins sequences of numbers, such as cw.Tensor('int32', (None,)), but "
                f"column {name!r} is {kind!r}"
            )
    check_names_are_free(view.names, "pack()", [POSITION_IDS, SEGMENT_IDS])
    if length > _MAX_LENGTH:
        raise UsageError(f"a length of {length:,} is more than the limit of {_MAX_LENGTH:,}")
    if view.table.length > _MAX_DOCUMENTS:
        raise UsageError(f"pack() takes up to {_MAX_DOCUMENTS:,} documents; concat several packs")


def _by_column(option: str, given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        return {} if given is None and option == "separator" else dict.fromkeys(names, given)
    for name in given.keys() - {*names}:
        raise UsageError(f"{option}= names {name!r}, which is not among the columns {list(names)}")
    return given


def _element(name: str, dtype: str, inner: Shape, option: str, value: Any) -> str:
    """Returns a value as one element of a column, in hex."""
    try:
        return np.broadcast_to(cast(as_array(value), dtype_named(dtype)), inner).tobytes().hex()
    except Refused as error:
        problem = str(error)
    except ValueError:
        problem = "it is not one element"
    raise UsageError(f"{option}= cannot give column {name!r} {value!r:.80}: {problem}")


def _sizes(
    survey: SequenceSurvey, count: int, has_separator: bool, most: int | None, name: str
) -> Array:
    """Returns each document's elements, with its separator, in as few bytes as hold them."""
    sizes = np.empty(count, np.int32)
    for rows, lengths in survey.lengths():
        own = lengths + has_separator
        for at in np.flatnonzero(own > most)[:1] if most else ():
            raise UsageError(
                f"column {name!r}, row {rows.start + at} has {own[at]:,} elements"
                f"{' with its separator' * has_separator}, too many for a row of {most:,}; pass "
                "split=True, or leave such rows out first with query()"
            )
        if own.max() >> 31:
            sizes = sizes.astype(np.int64, copy=False)
        sizes[rows] = own
    return sizes


def _laid_out(sizes: Array, whole_within: int | None, seed: int | None) -> dict[str, Array]:
    """Returns the `arrays` of `Packed`. It works in slices, which keeps its memory near theirs."""
    order, arrays = _order(sizes, seed), {}
    if order is not None:
        sizes = _reordered(sizes, order)
    if whole_within:
        placed, arrays["firsts"] = place_whole(sizes, whole_within)
        sizes = _reordered(sizes, placed)
        order = placed if order is None else _reordered(order, placed)
        del placed
    bounds = np.zeros(len(sizes) + 1, np.int64)
    bounds[1:] = sizes
    bounds.cumsum(out=bounds)
    return {"bounds": bounds, **({} if order is None else {"order": order}), **arrays}


def _order(sizes: Array, seed: int | None) -> Array | None:
    """Returns the rows that are not empty, shuffled if there is a seed. None means all in order."""
    kept = np.count_nonzero(sizes)
    if seed is None and kept == len(sizes):
        return None
    shuffle = np.asarray if seed is None else Permutation(derive_key("pack", seed), len(sizes))
    order, found = np.empty(kept, np.int32), 0
    for some in slices(len(sizes)):
        rows = shuffle(np.arange(some.start, some.stop))
        rows = rows if kept == len(sizes) else rows[sizes[rows] > 0]
        order[found : (found := found + len(rows))] = rows
    return order


def _reordered(values: Array, order: Array) -> Array:
    """Returns `values[order]` in the memory of `values`, which callers may still refer to."""
    taken = np.empty(len(order), values.dtype)
    for some in slices(len(order)):
        taken[some] = values[order[some]]
    values[: len(order)] = taken
    return values[: len(order)]
