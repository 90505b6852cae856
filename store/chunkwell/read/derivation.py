"""How a view was made, so that a stream can make it again from other versions."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from chunkwell.read.tables import Snapshot, Table

_MOST_STEPS = 64


class Derivation(NamedTuple):
    """A function of some tables, and their own derivations. A version has no function."""

    make: Callable[..., Table] | None = None
    sources: tuple["Derivation", ...] = ()
    is_rule: bool = True
    """Whether it means the same on any version, as a query does and row numbers do not."""
    steps: int = 1

    def apply(self, versions: Iterator[Snapshot]) -> Table:
        """Makes the table from versions that stand in for its `snapshots`."""
        if self.make is None:
            return next(versions)
        return self.make(*[source.apply(versions) for source in self.sources])


def derivation_of(table: Table) -> Derivation | None:
    return Derivation() if isinstance(table, Snapshot) else table.derivation


def derived(
    table: Table, make: Callable[..., Table], sources: Sequence[Table], is_rule: bool
) -> Table:
    """Notes on a new table that `make`, which must pickle, gives it from `sources`."""
    known = tuple(filter(None, map(derivation_of, sources)))
    steps = 1 + sum(one.steps for one in known)
    if len(known) == len(sources) and steps <= _MOST_STEPS:
        is_rule &= all(one.is_rule for one in known)
        table.derivation = Derivation(make, known, is_rule, steps)
    return table
