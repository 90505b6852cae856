"""What an importer is told, and what it hands over: a schema, and the inputs that make its rows."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.event_files import CHIPS
from chunkwell.importers.sources import Sources
from chunkwell.schema import Column
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.codecs.event_fields import NANOSECONDS

_CHOICES = {
    "decimal": (".", ","),
    "dates": ("dmy", "mdy", "text"),
    "time_unit": (*NANOSECONDS,),
    "chip": (*CHIPS,),
}
_LISTS = ("media", "labels", "columns", "missing")
Row = Mapping[str, Any]


def holds_iterator(row: Row) -> bool:
    """Such as of packets. It is read once, and may depend on how far its source has been read."""
    return isinstance(row, Mapping) and any(isinstance(value, Iterator) for value in row.values())


class Input(NamedTuple):
    name: str
    """For messages."""
    make: Callable[[], Row | None]
    """It may run on any thread, and more than once."""
    origin: str = ""
    """The file that it comes from, by which a later import knows it. A table's rows share one."""
    stamp: tuple[Any, ...] | None = None
    """Plain values that change whenever the row would. With a None among them, it cannot tell."""


def bad_input(name: str, problem: str, origin: str = "") -> Input:
    def make() -> Row:
        raise InputError(problem)

    return Input(name, make, origin or name)


@dataclass(frozen=True)
class Columns:
    """Kinds that are settled before the source is read."""

    given: Mapping[str, Column] = field(default_factory=dict)
    """By `schema=`."""
    stored: Mapping[str, Column] = field(default_factory=dict)
    """By the dataset that is being added to."""

    def get(self, name: str) -> Column | None:
        return self.given.get(name) or self.stored.get(name)


@dataclass(frozen=True)
class Surroundings:
    sources: Sources
    place: str
    empty_folders: Sequence[str]
    columns: Columns

    @property
    def beside(self) -> str:
        """The folder that the source is in, for the files that it names."""
        return os.path.dirname(self.place) or "."


@dataclass(frozen=True)
class Settings:
    """What users can say about a source, which docs/cli.md lists, and what is `around` it."""

    around: Surroundings
    images: Any = None
    masks: Any = None
    mode: str | None = None
    upright: bool | None = None
    label_level: int | None = None
    sensor_size: Sequence[int] | None = None
    time_unit: str | None = None
    chip: str | None = None
    drop_outside: bool = False
    media: Sequence[str] = ()
    labels: Sequence[str] = ()
    label: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    encoding: str = "utf-8-sig"
    header_line: int | None = None
    stacked: bool = False
    columns: Sequence[str] = ()

    @classmethod
    def of(cls, around: Surroundings, given: Mapping[str, Any]) -> "Settings":
        known = [item.name for item in fields(cls)[1:]]
        if unknown := given.keys() - known:
            raise InputError(f"there is no setting {min(unknown)!r}; there are {', '.join(known)}")
        if isinstance(chip := given.get("chip"), str):  # As in DAVIS240C or Davis346red.
            named = (name for name in CHIPS if chip.lower().startswith(name))
            given = {**given, "chip": next(named, chip)}
        for name, choices in _CHOICES.items():
            if given.get(name) not in (None, *choices):
                raise InputError(f"{name} is one of {choices}, found {given[name]!r}")
        if given.get("label_level") is not None:
            whole_number("label_level", given["label_level"], 1)
        lists = {
            name: (value,) if isinstance(value := given[name], str) else tuple(value or ())
            for name in given.keys() & _LISTS
        }
        return cls(around, **{**given, **lists})

    @property
    def stamp(self) -> tuple[Any, ...]:
        """Those that differ from their defaults, and so might change any row."""
        pairs = ((item, getattr(self, item.name)) for item in fields(self)[1:])
        return tuple(
            (item.name, str(value)) for item, value in pairs if str(value) != str(item.default)
        )


@dataclass
class Plan:
    found: str
    """For people, as in "1,200 images in 3 classes"."""
    schema: dict[str, Column]
    count: int | None
    """None for a source that can be gone through only once."""
    inputs: Callable[[], Iterable[Input]]
    """Always in the same order."""
    used: Collection[File] = ()
    """The files that the rows are made from. The source's others are reported."""
    attrs: dict[str, Any] = field(default_factory=dict)
    parallel: bool = True
    newer_columns: Collection[str] = ()
    """Those that the first release did not import from this kind of source."""
    has_paths: bool = False
    """Whether the column `path` holds each input's own path, less the folders around them all."""
    source: str = ""
    """Tells this source from others that are imported into the same dataset."""
    stamp: tuple[Any, ...] = ()
    """What every row depends on: the settings, or the code of a Python source's function."""
