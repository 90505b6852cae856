"""The tables behind `filter`, `split` and `concat`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.read.readable import Readable
from chunkwell.read.table import Joined, Selected, Table
from chunkwell.stream.permutation import derive_key, shuffled
from chunkwell.stream.transform import blame_row
from chunkwell_encoders.base import Array


def filtered(source: Readable, keep: Callable[[dict[str, Any]], Any]) -> Table:
    kept = np.zeros(len(source), bool)
    for number, row in enumerate(source):
        try:
            kept[number] = bool(keep(row))
        except Exception as error:
            raise blame_row(error, number, "the filter") from error
    return Selected(source._table, np.flatnonzero(kept))


def split(table: Table, shares: Sequence[float], seed: int) -> list[Table]:
    try:
        sizes = np.array(shares, np.float64).reshape(-1)
    except (TypeError, ValueError):
        sizes = np.zeros(0)
    total = sizes.sum()
    is_counts = total == table.length and (sizes == sizes.round()).all()
    if not len(sizes) or not (sizes >= 0).all() or not (is_counts or abs(total - 1) < 1e-6):
        raise UsageError(
            f"split takes fractions that add up to 1, or counts that add up to {table.length}; "
            f"found {shares!r}"
        )
    ends = np.round(sizes.cumsum() / (total or 1) * table.length).astype(np.int64).tolist()
    return [
        Selected(table, partial(_split_rows, table.length, seed, start, end))
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _split_rows(length: int, seed: int, start: int, end: int) -> Array:
    return np.sort(shuffled(derive_key("split", seed), length)[start:end])


def joined(parts: Sequence[Readable]) -> Table:
    if not parts or not all(isinstance(part, Readable) for part in parts):
        raise UsageError("concat takes a list of one or more datasets or views")
    first = parts[0].schema
    for number, part in enumerate(parts):
        if part.schema.keys() != first.keys():
            raise SchemaError(
                f"dataset {number} has columns {list(part.schema)}, dataset 0 has {list(first)}; "
                "select(columns=...) those that they share"
            )
        for name, kind in part.schema.items():
            if not kind._reads_like(first[name]):
                raise SchemaError(
                    f"column {name!r} differs: it is {kind!r} in dataset {number}, "
                    f"and {first[name]!r} in dataset 0"
                )
    return Joined([part._table for part in parts], list(first))
