"""Makes the tables behind `select`, `filter`, `split` and `concat`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import SchemaError, UsageError
from chunkwell.pickles import restore
from chunkwell.read.derivation import derived
from chunkwell.read.derived import concatenated, selected
from chunkwell.read.indices import some_rows
from chunkwell.read.tables import Table
from chunkwell.read.views import Handle, View, view_of, view_with
from chunkwell.schema.annotations import joint_kind
from chunkwell.util.failures import error_for_row
from chunkwell.util.permutation import derive_key, shuffled
from chunkwell_encoders.base import Array


def with_rows(table: Table, index: Any) -> Table:
    rows = some_rows(index, table.length)
    again = partial(with_rows, index=index if isinstance(index, slice) else rows)
    return derived(selected(table, rows), again, [table], is_rule=False)


def filtered(
    table: Table, rows: Iterable[dict[str, Any]], keep: Callable[[dict[str, Any]], Any]
) -> Table:
    kept = np.zeros(table.length, bool)
    for number, row in enumerate(rows):
        try:
            kept[number] = bool(keep(row))
        except Exception as error:
            raise error_for_row(error, number, "the filter") from error
    return selected(table, np.flatnonzero(kept))


def split_ends(table: Table, shares: Sequence[float]) -> list[int]:
    """Checks the shares of a split, and returns the running total of its parts' rows."""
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
    return list(np.round(sizes.cumsum() / (total or 1) * table.length).astype(np.int64).tolist())


def split(table: Table, shares: Sequence[float], seed: int) -> list[Table]:
    ends = split_ends(table, shares)
    parts = [
        selected(table, partial(restore, "split rows", table.length, seed, start, end))
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    return [
        derived(part, partial(_split_part, shares, seed, number), [table], is_rule=False)
        for number, part in enumerate(parts)
    ]


def _split_part(shares: Any, seed: int, number: int, table: Table) -> Table:
    return split(table, shares, seed)[number]


def split_rows(length: int, seed: int, start: int, end: int) -> Array:
    """Returns one split's rows: positions `start` to `end` of a seeded shuffle, sorted."""
    return np.sort(shuffled(derive_key("split", seed), length)[start:end])


def joined(datasets: Sequence[Handle]) -> Table:
    if not datasets or not all(isinstance(dataset, Handle) for dataset in datasets):
        raise UsageError("concat takes a list of one or more datasets or views")
    return _joined(list(map(view_of, datasets)))


def _joined(parts: Sequence[View]) -> Table:
    first = parts[0].schema
    for number, part in enumerate(parts):
        if part.schema.keys() != first.keys():
            raise SchemaError(
                f"dataset {number} has columns {list(part.schema)}, dataset 0 has {list(first)}; "
                "select(columns=...) those that they share"
            )
        for name, kind in part.schema.items():
            if (joint := joint_kind([first[name], kind])) is None:
                raise SchemaError(
                    f"column {name!r} differs: it is {kind!r} in dataset {number}, "
                    f"and {first[name]!r} in dataset 0"
                )
            first[name] = joint
    tables, names = [part.table for part in parts], list(first)
    return derived(concatenated(tables, names), partial(_rejoined, names), tables, is_rule=True)


def _rejoined(names: Sequence[str], *tables: Table) -> Table:
    for table in tables:
        names = view_with(table, names).names
    return _joined([View(table, names) for table in tables])
