"""An importer's settings, and the plan that it returns: a schema and the inputs to import."""

import os
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.aedat import CHIPS
from chunkwell.importers.sources import Sources
from chunkwell.interchange.frames import take
from chunkwell.interchange.runs import Run, run_of
from chunkwell.schema import Column, Mode
from chunkwell.util.arguments import whole_number
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.codecs.event_fields import NANOSECONDS

_CHOICES = {
    "decimal": (".", ","),
    "dates": ("dmy", "mdy", "text"),
    "time_unit": (*NANOSECONDS,),
    "chip": (*CHIPS,),
    "first_pixel": (0, 1),
    "quotes": (True, False),
}
_LIST_SETTINGS = ("media", "labels", "columns", "missing", "text")
Row = Mapping[str, Any]


def holds_iterator(row: Row) -> bool:
    """Whether any of the row's values is an iterator, such as one of event packets.

    An iterator can be read only once, and may depend on how far its source has been read.
    """
    return isinstance(row, Mapping) and any(isinstance(value, Iterator) for value in row.values())


class Input(NamedTuple):
    """One item of a source, which becomes at most one row."""

    name: str
    """What error messages and the report call it."""
    make: Callable[[], Row | None]
    """Returns the row, or None to leave it out. It may run on any thread, and more than once."""
    origin: str = ""
    """The path of its file, by which a later import recognises it. A table's rows share one."""
    stamp: tuple[Any, ...] | None = None
    """Plain values that change whenever the row would, so that a later import need not make it.

    If the stamp is or contains None, that import makes the row and compares its content.
    """


class InputBatch(NamedTuple):
    """Consecutive items of a table, as columns. Each item becomes a row."""

    columns: Mapping[str, Any]
    """A `Run`, a list or a `ColumnView` for each name."""
    numbers: Array
    """The number of each item, such as its line."""
    name: tuple[str, str]
    """What comes before and after an item's number in its name."""
    origin: str = ""
    optional: Collection[str] = ()
    """The columns in which None may stand for a field that the item lacks."""
    make: Callable[[int], Row] | None = None
    """Makes a row from its number, if the columns' values would lose something."""

    @property
    def size(self) -> int:
        return len(self.numbers)

    def name_of(self, place: int) -> str:
        return str(self.numbers[place]).join(self.name)

    def take(self, places: Array) -> "InputBatch":
        columns = {name: take(values, places) for name, values in self.columns.items()}
        return self._replace(columns=columns, numbers=self.numbers[places])

    def with_constants(self, fields: Row, first: bool = False) -> "InputBatch":
        """Adds columns that have one value, which come `first` or last. Own columns are kept."""
        places, added = np.zeros(self.size, int), {}
        for name in (name for name in fields if name not in self.columns):
            run = run_of([fields[name]])
            is_short = run and len(run.samples.data) < 256
            added[name] = take(run, places) if is_short else [fields[name]] * self.size
        order = dict.fromkeys(fields if first else self.columns)
        return self._replace(columns={**order, **self.columns, **added})

    def rows(self) -> Iterator[dict[str, Any]]:
        columns = {n: v.values() if isinstance(v, Run) else v for n, v in self.columns.items()}
        return ({name: values[at] for name, values in columns.items()} for at in range(self.size))

    def inputs(self) -> Iterator[Input]:
        items: Any = self.numbers.tolist() if self.make else self.rows()
        make: Callable[[Any], Row] = self.make or dict
        for place, item in enumerate(items):
            yield Input(self.name_of(place), partial(make, item), self.origin)


def each_input(inputs: Iterable[Input | InputBatch]) -> Iterator[Input]:
    for one in inputs:
        yield from one.inputs() if isinstance(one, InputBatch) else [one]


def bad_input(name: str, problem: str, origin: str = "") -> Input:
    """Returns an input that raises `problem` when its row is made, to be reported in its turn."""

    def make() -> Row:
        raise InputError(problem)

    return Input(name, make, origin or name)


@dataclass(frozen=True)
class Columns:
    """The column kinds that are fixed before the source is read."""

    given: Mapping[str, Column] = field(default_factory=dict)
    """The kinds that the user passed as `schema=`."""
    stored: Mapping[str, Column] = field(default_factory=dict)
    """The kinds of the dataset that is being added to."""

    def get(self, name: str) -> Column | None:
        return self.given.get(name) or self.stored.get(name)


@dataclass(frozen=True)
class SourceContext:
    """The context of an import: where its source is, and which columns are already fixed."""

    sources: Sources
    place: str
    """The source's path or URL."""
    paths: Sequence[str]
    """All its files and folders, even those that are hidden or not chosen."""
    empty_folders: Sequence[str]
    columns: Columns
    progress: Mapping[str, Any]
    """The import record of the rows that are being added to. It is empty if there is none."""
    appends: bool

    def follows(self, convention: str) -> bool:
        """Whether the rows that are being added to follow one of `conventions`."""
        return convention in self.progress.get("conventions", ())

    def is_just(self, files: Sequence[File]) -> bool:
        """Whether the source is one file, and not a folder or an archive that has `files`."""
        return len(files) == 1 and files[0].path == os.path.basename(self.place)

    @property
    def beside(self) -> str:
        """The folder that holds the source, in which to look for files that the source names."""
        return os.path.dirname(self.place) or "."


@dataclass(frozen=True)
class Settings:
    """The options for reading files, which `ingest` describes, and the source's `context`."""

    context: SourceContext
    images: Any = None
    masks: Any = None
    mode: Mode | None = None
    upright: bool | None = None
    label_level: int | None = None
    first_pixel: int | None = None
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
    text: Sequence[str] = ()
    quotes: bool | None = None
    encoding: str = "utf-8-sig"
    header_line: int | None = None
    stacked: bool = False
    columns: Sequence[str] = ()

    @classmethod
    def of(cls, context: SourceContext, given: Mapping[str, Any]) -> "Settings":
        """Checks and normalises the options that the user has given."""
        if isinstance(chip := given.get("chip"), str):  # As in DAVIS240C or Davis346red.
            named = (name for name in CHIPS if chip.lower().startswith(name))
            given = {**given, "chip": next(named, chip)}
        for name, choices in _CHOICES.items():
            if given.get(name) not in (None, *choices):
                raise InputError(f"{name} is one of {choices}, found {given[name]!r}")
        if given.get("label_level") is not None:
            whole_number("label_level", given["label_level"], 1)
        lists: dict[str, Any] = {}
        for name in given.keys() & _LIST_SETTINGS:
            value = given[name]
            lists[name] = (value,) if isinstance(value, str) else tuple(value or ())
        return cls(context, **{**given, **lists})

    @property
    def stamp(self) -> tuple[Any, ...]:
        """The settings that differ from their defaults. Changing one might change any row."""
        pairs = ((item, getattr(self, item.name)) for item in fields(self)[1:])
        return tuple(
            (item.name, str(value)) for item, value in pairs if str(value) != str(item.default)
        )


@dataclass
class ImportPlan:
    """What an importer found in a source: the schema, and the inputs that make the rows."""

    found: str
    """A description for the report, such as "1,200 images in 3 classes"."""
    schema: dict[str, Column]
    count: int | None
    """The number of inputs, or None for a source that can be iterated only once."""
    inputs: Callable[[], Iterable[Input | InputBatch]]
    """Returns the inputs, singly or in batches, always in the same order."""
    used: Collection[File] = ()
    """The files that the rows are made from. The source's other files are reported as unused."""
    attrs: dict[str, Any] = field(default_factory=dict)
    parallel: bool = True
    """Whether rows are made on several threads by default."""
    newer_columns: Collection[str] = ()
    """The columns that an earlier release did not import from this kind of source."""
    unchecked: Collection[str] = ()
    """The columns that fingerprints ignore, since the dataset's first rows came without them."""
    conventions: Collection[str] = ()
    """Those of `conventions` that this plan has chosen, and that later appends must keep to."""
    bits: int | None = None
    """The depth, 8 or 16, to scale pictures to. By default each keeps its own."""
    has_paths: bool = False
    """Whether the column `path` holds each input's path, without the folders that all share."""
    source: str = ""
    """Distinguishes this source from others that are imported into the same dataset."""
    stamp: tuple[Any, ...] = ()
    """What every row depends on: the settings, or the code of a Python source's function."""


def stamp_of(value: Any) -> int | None:
    """Returns a checksum of a value's pickle, or None if it cannot be pickled.

    Different values get different stamps. Equal values usually get the same one, but not always.
    """
    with suppress(Exception):
        return checksum(pickle.dumps(value, 5))
    return None
