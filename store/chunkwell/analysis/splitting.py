"""Splits rows so that each part has its share of every class, and no group is in two parts."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from chunkwell.analysis.balancing import deal_groups, deal_rows
from chunkwell.analysis.classes import Classes, has_classes
from chunkwell.analysis.equal import equal_leaders
from chunkwell.analysis.links import Group, Links, first_of_equal
from chunkwell.analysis.numbers import may_hold_rank, scalars
from chunkwell.errors import RowError, UsageError
from chunkwell.read.derivation import derived
from chunkwell.read.derived import selected
from chunkwell.read.ids import ids_of
from chunkwell.read.packs import Packed
from chunkwell.read.subsets import split_ends
from chunkwell.read.tables import Table
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.base import Array

_log = logging.getLogger("chunkwell")
_RANGES, _LEAST_IN_RANGE = 32, 10
_FAR_OFF = 0.05


class _Keys(NamedTuple):
    """The keys of some rows, such as their classes. A row may have none or several."""

    rows: Array
    keys: Array


class _Split(NamedTuple):
    shares: Sequence[float]
    seed: int
    stratify: str | None
    grouped_by: Sequence[str]
    groups: _Keys

    def part(self, number: int, table: Table) -> Table:
        names = [*self.grouped_by, *filter(None, [self.stratify])]
        View(table, list(table.schema)).chosen(names)
        return selected(table, np.flatnonzero(self.parts(table, False) == number))

    def parts(self, table: Table, progress: bool | None) -> Array:
        """Returns each row's part."""
        targets = np.diff(split_ends(table, self.shares), prepend=0)
        key, wanted = derive_key("fair split", self.seed), np.flatnonzero(targets)
        strata = _NO_KEYS if self.stratify is None else _strata(table, self.stratify, progress)
        leaders = self._leaders(table, progress)
        is_leader = leaders == np.arange(table.length)
        if (count := int(is_leader.sum())) < len(wanted):
            raise UsageError(
                f"the rows make only {count} group{'s' * (count > 1)}, too few for "
                f"{len(wanted)} parts; rows that share a key or are linked through others are one"
            )
        if not count:
            return leaders
        if count == table.length and np.array_equal(strata.rows, leaders):
            found: Array = wanted[deal_rows(strata.keys, targets[wanted], key)]
            return found
        owners = (is_leader.cumsum() - 1)[leaders]
        sizes = np.bincount(owners)
        found = wanted[deal_groups(sizes, owners[strata.rows], strata.keys, targets[wanted], key)]
        counts = np.bincount(found, sizes, len(targets)).astype(np.int64)
        if np.abs(counts - targets).max() > _FAR_OFF * table.length + 1:
            _log.warning(
                "the parts have %s rows in place of %s, since groups have up to %d rows",
                *(counts.tolist(), targets.tolist(), sizes.max()),
            )
        parts: Array = found[owners]
        _log_absent_classes(strata.keys, parts[strata.rows], targets)
        return parts

    def _leaders(self, table: Table, progress: bool | None) -> Array:
        if len(
            beyond := self.groups.rows[(self.groups.rows < 0) | (self.groups.rows >= table.length)]
        ):
            raise RowError(f"a group has row {beyond[0]}, but there are {table.length:,} rows")
        links = Links(table.length)
        for rows, keys in self.groups, *(_keys(table, name, progress) for name in self.grouped_by):
            links.join(rows, rows[first_of_equal(keys)])
        return links.all_leaders()


_NO_KEYS = _Keys(np.zeros(0, np.int64), np.zeros(0, np.int64))


def _log_absent_classes(classes: Array, parts: Array, targets: Array) -> None:
    totals = np.bincount(classes)
    for part, target in enumerate(targets.tolist()):
        is_absent = np.bincount(classes[parts == part], minlength=len(totals)) == 0
        if count := np.count_nonzero(is_absent & (totals * target >= targets.sum())):
            _log.warning("part %d has no row of %d of the classes that are due one", part, count)


def fair_split(
    view: View,
    shares: Sequence[float],
    seed: int,
    stratify: str | None,
    groups: Any,
    progress: bool | None,
) -> list[Table]:
    table = view.table
    if stratify is not None and not isinstance(stratify, str):
        raise UsageError(f"stratify= is the name of one column, found {stratify!r:.80}")
    is_listed = isinstance(groups, Iterable) and not isinstance(groups, str | Mapping)
    items = list(groups) if is_listed else [] if groups is None else [groups]
    items = [one for item in items for one in (item if _is_list_of_groups(item) else [item])]
    names = view.chosen([item for item in items if isinstance(item, str)])
    view.chosen(stratify)
    listed = _listed_groups(table, [item for item in items if not isinstance(item, str)])
    split = _Split(shares, seed, stratify, names, listed)
    parts = split.parts(table, progress)
    return [
        derived(
            selected(table, np.flatnonzero(parts == number)),
            partial(split.part, number),
            [table],
            is_rule=False,
        )
        for number in range(len(split_ends(table, shares)))
    ]


def _is_list_of_groups(item: Any) -> bool:
    return type(item) is list and bool(item) and isinstance(item[0], list)


def _listed_groups(table: Table, groups: list[Any]) -> _Keys:
    by_table: dict[Table, list[Any]] = {}
    for group in groups:
        by_table.setdefault(group.table if type(group) is Group else table, []).append(group)
    found, count = [_NO_KEYS], 0
    for source, own in by_table.items():
        rows = np.array([0.5])
        with suppress(TypeError, ValueError):
            sizes, rows = list(map(len, own)), np.array(list(chain.from_iterable(own)))
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise UsageError(
                "groups= is a column's name, or lists of row numbers as duplicates() returns; "
                f"found {own[:3]!r:.80}. Store a key for each row with add_column(values=)"
            )
        keys = _Keys(
            rows.astype(np.int64), np.arange(count, count := count + len(own)).repeat(sizes)
        )
        found += [keys] if source.fingerprint == table.fingerprint else _moved(keys, source, table)
    return _joined(found)


def _moved(groups: _Keys, source: Table, table: Table) -> list[_Keys]:
    """Finds groups of another view or version in a table, by the ids of their rows."""
    datasets = [{one.manifest.dataset_id for one in side.snapshots} for side in (source, table)]
    # A window or a step has the id of its whole row, but a packed row only one of its many.
    routes = table.route(np.arange(table.length)) if table.assembled else []
    is_packed = any(isinstance(layer, Packed) for route in routes for layer, _ in route.layers)
    if datasets[0].isdisjoint(datasets[1]) or source.has_layers or is_packed:
        raise UsageError("the groups are of other rows; call duplicates() on those that you split")
    ids, own = ids_of(source, groups.rows), ids_of(table)
    rows = np.flatnonzero(np.isin(own, ids))
    # A row that is left out still links its groups, and a view may have a row several times.
    links = Links(len(ids) + len(rows))
    links.join(np.arange(len(ids)), first_of_equal(groups.keys))
    links.join(np.arange(len(ids) + len(rows)), first_of_equal(np.append(ids, own[rows])))
    return [_Keys(rows, groups.keys[links.all_leaders()[len(ids) :]])]


def _joined(batches: Iterable[tuple[Array, Array]]) -> _Keys:
    rows, keys = zip(*batches, strict=True) if (batches := list(batches)) else ([], [])
    return _Keys(np.concatenate(rows), np.concatenate(keys)) if rows else _NO_KEYS


def _keys(table: Table, name: str, progress: bool | None) -> _Keys:
    """Returns a column's keys. None and NaN are no key."""
    kind = table.schema[name]
    if has_classes(kind):
        classes = Classes(kind)
        found: Iterator[tuple[Array, Array]] = classes.occurrences(table, name, progress)
        return _joined(classes.once_a_row(*batch) for batch in found)
    if may_hold_rank(kind, 0):
        return _joined(scalars(table, name, progress))
    if traits_of(kind).export not in ("text", "bytes"):
        raise UsageError(
            f"split() goes by labels, scalars or text, but column {name!r} is {kind!r}; to keep "
            f"equal values together, pass groups=ds.duplicates({name!r})"
        )
    leaders = equal_leaders(table, name, progress)
    return _Keys(rows := np.flatnonzero(leaders >= 0), leaders[rows])


def _strata(table: Table, name: str, progress: bool | None) -> _Keys:
    """Returns the rows' classes, numbered from 0 and in the rows' order. No key is a class too."""
    rows, keys = _keys(table, name, progress)
    distinct, classes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_measure = may_hold_rank(table.schema[name], 0) and len(distinct) > _RANGES
    if is_measure and (2 * len(distinct) > len(keys) or (distinct != distinct.round()).any()):
        ranges = min(_RANGES, len(keys) // _LEAST_IN_RANGE)
        places = (counts.cumsum() - counts) * ranges // len(keys)
        classes = np.unique(places, return_inverse=True)[1][classes]
    lacking = np.flatnonzero(np.bincount(rows, minlength=table.length) == 0)
    at = rows.searchsorted(lacking)
    return _Keys(np.insert(rows, at, lacking), np.insert(classes, at, classes.max(initial=-1) + 1))
