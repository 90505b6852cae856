"""What an importer hands over: a schema, and the inputs that make its rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.sources import Sources, natural
from chunkwell.schema import Column, Label, Text

_DATES = (None, "dmy", "mdy", "text")
Row = Mapping[str, Any]
Input = tuple[str, Callable[[], Row | None]]
"""A name for messages, and a function that makes the row. Functions may run on several threads.

What follows a NUL in the name is not shown: it tells a resumed import if the input has changed.
"""


@dataclass(frozen=True)
class Settings:
    """What users can say about a source. docs/importing.md has each."""

    sources: Sources
    images: Any = None
    masks: Any = None
    mode: str | None = None
    sensor_size: Sequence[int] | None = None
    media: Sequence[str] = ()
    labels: Sequence[str] = ()
    label: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    dates: str | None = None
    encoding: str = "utf-8-sig"
    header_line: int | None = None
    stacked: bool = False
    columns: Sequence[str] = ()
    beside: Any = None
    """The folder that the source is in, for the files that it names."""

    @classmethod
    def of(cls, sources: Sources, beside: str, given: Mapping[str, Any]) -> "Settings":
        known = [item.name for item in fields(cls) if item.name not in ("sources", "beside")]
        if unknown := given.keys() - known:
            raise InputError(f"there is no setting {min(unknown)!r}; there are {', '.join(known)}")
        if given.get("decimal") not in (None, ".", ",") or given.get("dates") not in _DATES:
            raise InputError('decimal is "." or ",", and dates is "dmy", "mdy" or "text"')
        lists = {n: [given[n]] for n in ("media", "labels", "columns") if type(given.get(n)) is str}
        return cls(sources, beside=beside, **{**given, **lists})


@dataclass
class Plan:
    found: str
    """For people, as in "1,200 images in 3 classes"."""
    schema: dict[str, Column]
    count: int | None
    inputs: Callable[[], Iterable[Input]]
    """Always in the same order."""
    attrs: dict[str, Any] = field(default_factory=dict)
    parallel: bool = True
    newer_columns: Sequence[str] = ()
    """Those that the first release did not import from this kind of source."""


def plan_per_path(
    what: str, paths: Sequence[str], schema: dict[str, Column], make: Callable[[int], Row]
) -> Plan:
    """A row for each path, with `path`, and `label` from the folder that it is in, if any."""

    def class_of(path: str) -> str | None:
        return path.rpartition("/")[0].rpartition("/")[2] or None

    classes = set(map(class_of, paths))
    names = sorted(filter(None, classes), key=natural)
    ours: dict[str, Column] = {"label": Label(names, nullable=None in classes)} if names else {}
    ours = {name: kind for name, kind in {**ours, "path": Text()}.items() if name not in schema}

    def row(number: int) -> Row:
        facts = {"label": class_of(paths[number]), "path": paths[number]}
        return {**{name: facts[name] for name in ours}, **make(number)}

    def inputs() -> Iterable[Input]:
        return ((paths[n], partial(row, n)) for n in range(len(paths)))

    found = f"{len(paths):,} {what}" + (f" in {len(names):,} classes" if "label" in ours else "")
    return Plan(found, {**schema, **ours}, len(paths), inputs)
