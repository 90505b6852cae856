"""The calls that the page makes. Each takes a JSON object, and runs on a thread of its own."""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from chunkwell.analysis.classes import has_classes
from chunkwell.browser import counts, detail, overview
from chunkwell.browser.marks import Marks, check_count
from chunkwell.browser.selections import Filters, Selection, Selections, has_histogram
from chunkwell.browser.sources import Browsable, Choice, Sources
from chunkwell.display.colours import PALETTE
from chunkwell.display.listings import json_tree, listing_of
from chunkwell.display.rows import Row
from chunkwell.display.scenes import THUMBNAIL_SIDE, Framing
from chunkwell.errors import ChunkwellError, UsageError
from chunkwell.read.indices import one_row
from chunkwell.read.views import View
from chunkwell.schema import traits_of
from chunkwell.util.haste import in_haste

_Value = TypeVar("_Value")
_MOST_TILES, _MOST_LINES, _MOST_FRAMES, _MOST_STEP = 64, 200, 16, 1 << 40
_MOST_CAPTIONS, _MOST_CLASSES = 8, 32
NAMES = {
    "select",
    "history",
    "classes",
    "histogram",
    "tiles",
    "lines",
    "row",
    "thumbnail",
    "frames",
    "tree",
    "listing",
    "mark",
    "marked",
    "marks",
}


class SelectionEvicted(ChunkwellError):
    """A selection is no longer in the cache. The page responds by making it again."""


class Arguments:
    """A request's JSON values, each validated when it is read."""

    def __init__(self, values: Any) -> None:
        if not isinstance(values, Mapping):
            raise UsageError("a request is a JSON object")
        self._values = values

    def optional(self, name: str, kind: type[_Value]) -> _Value | None:
        if (value := self._values.get(name)) is not None and type(value) is not kind:
            raise UsageError(f"{name} should be of type {kind.__name__}, found {value!r:.80}")
        return value

    def required(self, name: str, kind: type[_Value]) -> _Value:
        if (value := self.optional(name, kind)) is None:
            raise UsageError(f"{name} is missing")
        return value

    def number(self, name: str, least: int, most: float) -> int:
        if not least <= (value := self.required(name, int)) <= most:
            raise UsageError(f"{name} should be from {least:,} to {most:,}, found {value:,}")
        return value

    def items(self, name: str, *kinds: type) -> list[Any] | None:
        values = self.optional(name, list)
        if any(type(value) not in kinds for value in values or ()):
            raise UsageError(f"{name} should hold only {kinds[0].__name__}")
        return values


class Calls:
    """Answers the page's calls. Each name in `NAMES` is a method."""

    def __init__(self, view: View) -> None:
        self.sources, self.marking = Sources(view), Marks()
        self._selections, self._tiles = Selections(), overview.Tiles()
        self._histograms = counts.Histograms()

    def answer(self, name: str, arguments: Arguments) -> str:
        with in_haste():
            result = getattr(self, name)(arguments)
        return result if isinstance(result, str) else json.dumps(result, allow_nan=False)

    def selection(self, arguments: Arguments) -> Selection:
        if (found := self._selections.find(arguments.required("selection", str))) is None:
            raise SelectionEvicted("the selection has to be made again")
        return found

    def sample(self, arguments: Arguments) -> tuple[Browsable, int, str]:
        """Returns the source, row number and column name that a request refers to.

        The column is sent as an index, since not every name survives in a URL.
        """
        source = self.selection(arguments).source
        return source, _row(source, arguments), _column(source, arguments, "column")

    def select(self, arguments: Arguments) -> Any:
        branch, tag, view = (arguments.optional(name, str) for name in ("branch", "tag", "view"))
        source = self.sources.open(Choice(branch, arguments.optional("version", int), tag, view))
        marked = self.marking.json(source.fingerprint)
        classes = arguments.optional("classes", dict) or {}
        if len(classes) > _MOST_CLASSES:
            raise UsageError(f"at most {_MOST_CLASSES} columns can be filtered by class")
        only = tuple(marked["rows"]) if arguments.optional("only_marked", bool) else None
        query = (arguments.optional("query", str) or "").strip()
        named = {column: str(name) for column, name in classes.items()}
        filters = Filters(query, _similar(arguments), only, named, _ranges(arguments))
        selection = self._selections.make(source, filters)
        return {
            "id": selection.id,
            "digest": selection.digest,
            "count": selection.length,
            "similarity": selection.similarity,
            "problems": selection.problems,
            "marked": marked,
            "source": {
                "path": self.sources.name,
                "name": os.path.basename(self.sources.name.rstrip("/")),
                "label": source.label,
                "origin": source.origin,
                "fingerprint": source.fingerprint,
                **source.place,
                "has_history": self.sources.has_history,
                "rows": source.view.table.length,
                **overview.columns_json(source),
            },
            "palette": [f"#{bytes(colour).hex()}" for colour in PALETTE],
        }

    def history(self, arguments: Arguments) -> Any:
        return self.sources.listing(arguments.optional("branch", str))

    def classes(self, arguments: Arguments) -> Any:
        """Counts a column's classes without its own filter, so the others can still be chosen."""
        _, source, filters, *_ = self.selection(arguments)
        name = _column(source, arguments, "column")
        if not has_classes(source.view.table.schema[name]):
            raise UsageError(f"column {name!r} has no classes")
        return counts.classes_json(self._selections.make(source, filters.without(name)), name)

    def histogram(self, arguments: Arguments) -> Any:
        """Counts the rows in each range of a column of numbers, without its own filter."""
        _, source, filters, *_ = self.selection(arguments)
        name = _column(source, arguments, "column")
        if not has_histogram(source.view.table.schema[name]):
            raise UsageError(f"column {name!r} does not have one real number in each row")
        return self._histograms.json(self._selections.make(source, filters.without(name)), name)

    def tiles(self, arguments: Arguments) -> Any:
        source, numbers = self._page(arguments, _MOST_TILES)
        is_chosen = arguments.optional("picture", int) is not None
        picture = _column(source, arguments, "picture") if is_chosen else None
        places = (arguments.items("captions", int) or ())[:_MOST_CAPTIONS]
        captions = [_column(source, Arguments({"caption": place}), "caption") for place in places]
        side = arguments.number("side", 1, THUMBNAIL_SIDE)
        return self._tiles.json(source, numbers, picture, side, captions)

    def lines(self, arguments: Arguments) -> Any:
        return overview.lines_json(*self._page(arguments, _MOST_LINES))

    def _page(self, arguments: Arguments, most: int) -> tuple[Browsable, list[int]]:
        selection = self.selection(arguments)
        start = arguments.number("start", 0, selection.length)
        count = arguments.number("count", 0, most)
        return selection.source, selection.numbers(start, start + count)

    def row(self, arguments: Arguments) -> Any:
        """Returns one row in detail, chosen by its number or by its position in the selection."""
        selection = self.selection(arguments)
        position: int | None
        if arguments.optional("position", int) is None:
            number = _row(selection.source, arguments)
            position = selection.position_of(number)
        else:
            position = arguments.number("position", 0, selection.length - 1)
            (number,) = selection.numbers(position, position + 1)
        return {"position": position, **detail.row_json(selection.source, number)}

    def thumbnail(self, arguments: Arguments) -> Any:
        source, number, name = self.sample(arguments)
        side = arguments.number("side", 1, THUMBNAIL_SIDE)
        return detail.thumbnail_json(Row(source.view, number), name, side)

    def frames(self, arguments: Arguments) -> Any:
        source, number, name = self.sample(arguments)
        levels = arguments.items("levels", float, int)
        framing = Framing(
            0,
            arguments.items("at", int) or None,
            arguments.optional("depth", int),
            arguments.number("count", 1, _MOST_FRAMES),
            (min(levels), max(levels)) if levels else None,
        )
        step = arguments.optional("step", int) and arguments.number("step", 1, _MOST_STEP)
        row = Row(source.view, number)
        if arguments.optional("time", int):
            framing = detail.at_time(row, name, framing, arguments.number("time", 0, 2**62))
        return detail.frames_json(row, name, framing, step)

    def tree(self, arguments: Arguments) -> Any:
        source, number, name = self.sample(arguments)
        if traits_of(source.view.schema[name]).export != "json":
            raise UsageError(f"column {name!r} holds no JSON")
        value, path = Row(source.view, number).value(name), arguments.items("path", int) or ()
        return json_tree(value, path, arguments.number("start", 0, 2**40))

    def listing(self, arguments: Arguments) -> Any:
        source, number, name = self.sample(arguments)
        return listing_of(Row(source.view, number), name, arguments.number("start", 0, 2**62))

    def mark(self, arguments: Arguments) -> Any:
        """Marks or unmarks `rows`, or else the selection's positions from `start` to `stop`."""
        selection, is_marked = self.selection(arguments), arguments.required("marked", bool)
        if (rows := arguments.items("rows", int)) is None:
            start, stop = (arguments.number(end, 0, selection.length) for end in ("start", "stop"))
            check_count(stop - start)
            rows = selection.numbers(start, stop)
        elif not all(0 <= row < selection.source.view.table.length for row in rows):
            raise UsageError("only rows that exist can be marked")
        self.marking.change(selection.source, rows, is_marked)
        return self.marking.json(selection.source.fingerprint)

    def marked(self, arguments: Arguments) -> Any:
        """Returns a source's marks, or None if no mark has changed since `revision`."""
        if arguments.required("revision", int) == self.marking.revision:
            return None
        return self.marking.json(arguments.required("fingerprint", str))

    def marks(self, arguments: Arguments) -> Any:
        source = self.selection(arguments).source
        return {"python": self.marking.as_python(source)}


def _similar(arguments: Arguments) -> tuple[str, int] | None:
    if (given := arguments.optional("similar", dict)) is None:
        return None
    return Arguments(given).required("column", str), Arguments(given).number("row", 0, 2**63 - 1)


def _ranges(arguments: Arguments) -> dict[str, tuple[str, str]]:
    given = arguments.optional("ranges", dict) or {}
    if len(given) > _MOST_CLASSES:
        raise UsageError(f"at most {_MOST_CLASSES} columns can be filtered by range")
    ranges = {column: Arguments(given).items(column, str) or [] for column in given}
    if any(len(edges) != 2 for edges in ranges.values()):
        raise UsageError("a range is its two edges")
    return {column: (low, high) for column, (low, high) in ranges.items()}


def _row(source: Browsable, arguments: Arguments) -> int:
    return one_row(arguments.number("row", 0, 2**63 - 1), source.view.table.length)


def _column(source: Browsable, arguments: Arguments, name: str) -> str:
    return source.view.names[arguments.number(name, 0, len(source.view.names) - 1)]
