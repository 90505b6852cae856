"""Numbers classes so that a name keeps its number across files, splits and appends."""

from collections import Counter
from collections.abc import Collection, Mapping

from chunkwell.importers.plan import Columns
from chunkwell.importers.report import note
from chunkwell.schema import Column, traits_of


def classes_of(kind: Column | None) -> dict[int, str] | None:
    """Returns the class names by number of a `Label` or `Labels`, and None for other kinds."""
    if kind is None:
        return None
    traits = traits_of(kind)
    if traits.class_names is not None:
        return dict(enumerate(traits.class_names))
    return None if traits.classes is None else dict(traits.classes)


def distinct_names(names: Mapping[int, str]) -> dict[int, str]:
    """Makes class names unique by adding its number to any that repeats, as in "crane (2)"."""
    counts = Counter(names.values())
    return {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}


class Numbering:
    """The classes of one column, merged from files that each number their classes differently."""

    def __init__(self, known: Mapping[int, str] | None = None, dense: bool = False) -> None:
        """With `dense`, numbers are list indices, so an added class always takes the next one."""
        self.names, self._dense = dict(known or {}), dense
        self._numbers = {name: number for number, name in self.names.items()}

    @classmethod
    def of(cls, column: str, settled: Columns, names: Collection[str], dense: bool) -> "Numbering":
        """Starts from the classes that `column` already has.

        If the kind in `schema=` lacks some of the source's `names`, the user is renaming the
        classes. The numbering then starts empty, so that the source's own numbers are kept.
        """
        known = classes_of(settled.get(column)) or {}
        is_renamed = column in settled.given and not {*names} <= {*known.values()}
        return cls(None if is_renamed else known, dense)

    def add(self, names: Mapping[int, str], place: str | None = None) -> dict[int, int]:
        """Adds a file's classes, and returns a map from the file's numbers to the column's.

        Unless the numbering is dense, an unseen class keeps its number if that is free. Any
        renumbering is reported under the name `place`, if one is given.
        """
        unseen = {number: name for number, name in names.items() if name not in self._numbers}
        kept = {} if self._dense else {n: name for n, name in unseen.items() if n not in self.names}
        first_free = max([*self.names, *kept], default=-1) + 1
        moved = [name for number, name in unseen.items() if number not in kept]
        for number, name in (*kept.items(), *enumerate(moved, first_free)):
            self.names[number], self._numbers[name] = name, number
        numbers = {number: self._numbers[name] for number, name in names.items()}
        if place is not None and any(
            in_file != in_column for in_file, in_column in numbers.items()
        ):
            note("classes are renumbered by name, to agree with those that came first", place)
        return numbers
