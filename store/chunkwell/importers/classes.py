"""Numbers classes so that a name keeps its number across files, splits and appends."""

from collections import Counter
from collections.abc import Collection, Mapping

from chunkwell.importers.plan import Columns
from chunkwell.importers.report import note
from chunkwell.schema import Column, traits_of


def classes_of(kind: Column | None) -> dict[int, str] | None:
    """The name of each number, for a `Label` or `Labels`."""
    if kind is None:
        return None
    traits = traits_of(kind)
    if traits.class_names is not None:
        return dict(enumerate(traits.class_names))
    return None if traits.classes is None else dict(traits.classes)


def distinct_names(names: Mapping[int, str]) -> dict[int, str]:
    """A name that repeats has its number added."""
    counts = Counter(names.values())
    return {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}


class Numbering:
    """The classes of one column, as files with their own numbers add to them."""

    def __init__(self, known: Mapping[int, str] | None = None, dense: bool = False) -> None:
        """With `dense`, numbers are indices into a list, so a new class takes the next."""
        self.names, self._dense = dict(known or {}), dense
        self._numbers = {name: number for number, name in self.names.items()}

    @classmethod
    def of(cls, column: str, settled: Columns, names: Collection[str], dense: bool) -> "Numbering":
        """Goes on from a column's classes. A given kind that lacks some of `names` renames them."""
        known = classes_of(settled.get(column)) or {}
        is_renamed = column in settled.given and not {*names} <= {*known.values()}
        return cls(None if is_renamed else known, dense)

    def add(self, names: Mapping[int, str], place: str | None = None) -> dict[int, int]:
        """The column's number for each of a file's. A new class keeps its own if that is free."""
        new = {number: name for number, name in names.items() if name not in self._numbers}
        free = {} if self._dense else {n: name for n, name in new.items() if n not in self.names}
        start = max([*self.names, *free], default=-1) + 1
        moved = enumerate((name for number, name in new.items() if number not in free), start)
        for number, name in (*free.items(), *moved):
            self.names[number], self._numbers[name] = name, number
        numbers = {number: self._numbers[name] for number, name in names.items()}
        if place is not None and any(own != ours for own, ours in numbers.items()):
            note("classes are renumbered by name, to agree with those that came first", place)
        return numbers
