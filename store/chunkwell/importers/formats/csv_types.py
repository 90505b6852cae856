"""Reads a CSV column's cells as the narrowest type that loses nothing in any of them."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.csv_numbers import Strays, as_number
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note
from chunkwell.interchange.runs import Run, stacked
from chunkwell.schema import Text
from chunkwell_encoders.base import Array

if TYPE_CHECKING:
    from chunkwell.importers.formats.csv_cells import Cells

_NO_VALUE = {"", "#n/a"}
_FORMULA_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#spill!", "#calc!"}
MISSING = {*_NO_VALUE, *_FORMULA_ERRORS, "na", "n/a", "null"}
"""Cells that mean None among numbers, dates or booleans. In text, "NA" is usually a word."""
_NEEDS_QUOTES = re.compile(r'[,;|"\t\r\n]')
_FIRST_CELLS = 1100
_BOOLEANS = {"true": True, "false": False}
_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DATE_FORMATS = {"ymd": ("%Y %m %d", *_MONTH_NAMES), "dmy": ("%d %m %Y",), "mdy": ("%m %d %Y",)}
_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,9}[-/., ]{1,2}\d{1,4}")


class Quoted(str):
    """A cell that stood between quotes."""


def cell_texts(cells: "Cells", mask: Array | None = None) -> list[str]:
    found = cells.each(np.ones(len(cells), bool) if mask is None else mask)
    return [Quoted(text) if quoted else text for text, quoted in found]


@lru_cache(1 << 16)
def _as_date(cell: str, order: str) -> str | None:
    words = " ".join(re.split(r"[-/., ]+", cell))
    for date_format in (*_DATE_FORMATS[order], *_DATE_FORMATS["ymd"]):
        with suppress(ValueError):
            return datetime.strptime(words, date_format).date().isoformat()
    return None


class CellTypes:
    """The types that a column may have. `see` narrows them by each cell, and `parser` chooses."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._missing = {word.strip().lower() for word in settings.missing}
        self._is_text = isinstance(settings.context.columns.get(name), Text)
        self._is_as_written = name in settings.text
        self._names_files = name in settings.media
        is_unwanted = settings.columns and name not in (*settings.columns, *settings.labels)
        self._may_mix = bool(is_unwanted) or self._names_files or name == settings.label
        """Whether numbers among words are no sign of a mistake."""
        self._has_values = self._has_unquoted = self._has_quoted_missing = False
        self._needless_quotes = 0
        """How many cells are quoted although nothing in them needs quotes."""
        self._would_lose_spelling = False
        """Whether such a cell is a number that would print differently, as "1.10" would."""
        self._missing_words_seen: dict[str, None] = {}
        self._cells = 0
        self._strays = {mark: Strays() for mark in settings.decimal or ".,"}
        """For each decimal mark with which the column may be numbers, the cells that are not."""
        self._date_orders = [o for o in ("dmy", "mdy") if settings.dates in (None, o)]
        """The orders of day and month in which every cell so far is a date."""
        self._is_bool = True
        self._marks_with_floats: set[str] = set()
        self._has_huge_integers = False
        self._ambiguous_number = self._ambiguous_date = self._comma_example = self._short_year = ""
        """For messages: the place and text of the first cell that is an example of each."""
        self._keeps_text = False
        self._number_form: tuple[str, bool] | None = None
        """Once `parser` has chosen numbers: their decimal mark, and whether all become floats."""
        self._is_mark_given, self._is_order_given = bool(settings.decimal), bool(settings.dates)

    @property
    def marks(self) -> list[str]:
        """The decimal marks with which the most cells are numbers. There are none for text."""
        counts = {
            mark: strays.count
            for mark, strays in self._strays.items()
            if not strays.count
            or not (self._may_mix or strays.make_text(self._cells, mark in self._marks_with_floats))
        }
        return [mark for mark, count in counts.items() if count == min(counts.values())]

    def see(self, cell: str, place: str) -> None:
        is_quoted, exact, cell = isinstance(cell, Quoted), cell, cell.strip()
        if (word := cell.lower()) in self._missing:
            return
        if word in MISSING:
            self._has_quoted_missing |= is_quoted and bool(word)
            if word not in _NO_VALUE:
                self._missing_words_seen[cell] = None
            return
        self._has_values, self._cells = True, self._cells + 1
        self._has_unquoted |= not is_quoted
        is_needlessly_quoted = is_quoted and not _NEEDS_QUOTES.search(exact)
        self._needless_quotes += is_needlessly_quoted
        if not (self._strays or self._date_orders or self._is_bool):
            return
        self._is_bool &= cell.lower() in _BOOLEANS
        numbers = {m: n for m in self._strays if (n := as_number(cell, m)) is not None}
        for mark in self._strays.keys() - numbers if len(numbers) < len(self._strays) else ():
            self._strays[mark].add(cell)
            if self._strays[mark].make_text_for_sure(self._cells):
                del self._strays[mark]
        if is_needlessly_quoted and numbers and exact not in map(str, numbers.values()):
            self._would_lose_spelling = True
        for mark, number in numbers.items():
            if isinstance(number, float):
                self._marks_with_floats.add(mark)
            else:
                self._has_huge_integers |= abs(number) > 2**53
        if not self._comma_example and [*numbers] == [","]:
            self._comma_example = f"{place}: {cell}"
        if not self._ambiguous_number and len(set(map(repr, numbers.values()))) > 1:
            self._ambiguous_number = f"{place}: {cell}"
        orders = self._date_orders if self._date_orders and _DATE.fullmatch(cell) else []
        dates = {order: date for order in orders if (date := _as_date(cell, order))}
        self._date_orders = list(dates)
        if dates and not self._short_year and not re.search(r"\d{4}", cell):
            self._short_year = f"{place}: {cell}"
        if not self._ambiguous_date and len(set(dates.values())) > 1:
            self._ambiguous_date = f"{place}: {cell}"

    def see_all(self, cells: "Cells", path: str) -> None:
        """Does as `see` for each cell, but looks only at those that could tell something new."""
        if self._strays and self._cells < 2 * _FIRST_CELLS < len(cells):
            # The first cells usually rule out a decimal mark, or numbers altogether.
            for part in cells.cut(0, _FIRST_CELLS), cells.cut(_FIRST_CELLS, len(cells)):
                self.see_all(part, path)
            return
        is_missing = cells.among(MISSING | self._missing)
        unseen = cells.distinct(is_missing)[0]
        if self._strays:
            is_dull = self._count_numbers(cells, ~is_missing)
            unseen |= ~(is_missing | is_dull)
        else:
            unseen |= cells.distinct(~is_missing & bool(self._date_orders or self._is_bool))[0]
            is_dull = ~(is_missing | unseen)
        self._has_values |= bool(is_dull.any())
        self._has_unquoted |= bool((is_dull & ~cells.quoted).any())
        self._cells += int(is_dull.sum())
        if self._needless_quotes < 2 and (is_quoted := is_dull & cells.quoted).any():
            self._needless_quotes += int((is_quoted & ~cells.matching(_NEEDS_QUOTES.pattern)).sum())
        for cell, line in zip(cell_texts(cells, unseen), cells.lines[unseen].tolist(), strict=True):
            self.see(cell, f"{path}, line {line}")
        unseen[is_dull.argmax()] = True
        cells.examples = unseen

    def _count_numbers(self, cells: "Cells", has_value: Array) -> Array:
        """Takes note of plain numbers. Returns a mask of those that need no closer look."""
        numbers, nothing = cells.numbers, np.zeros(len(cells), bool)
        if numbers is None or not (is_dull := numbers.found & has_value).any():
            return nothing
        values = numbers.values[has_value[numbers.found]]
        if values.dtype.kind == "i":
            self._has_huge_integers |= max(-int(values.min()), int(values.max())) > 2**53
        elif numbers.mark not in self._strays or len(values) < len(numbers.values):
            return nothing
        else:
            self._marks_with_floats.add(numbers.mark)
            if len(self._strays) > 1:  # The other mark would take these for thousands.
                is_ambiguous = cells.matching(r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$") & is_dull
                is_ambiguous[is_ambiguous.argmax()] = False
                is_dull &= is_ambiguous | cells.matching("^-?[0-9]+$")
            if not (self._has_unquoted or self._would_lose_spelling) and numbers.mark == ".":
                texts = cells.each(numbers.found) if cells.quoted[numbers.found].all() else ()
                self._would_lose_spelling = any(
                    text != repr(value) and not text.lstrip("-").isdecimal()
                    for (text, _), value in zip(texts, values.tolist(), strict=False)
                )
        self._is_bool, self._date_orders = False, []
        return is_dull

    def convert_all(
        self, cells: "Cells", parse: Callable[[str], Any], outlines: bool
    ) -> Run | list[Any]:
        """Converts cells as `parse`, which is this column's `parser`, does each.

        For an outline, the cells that `see_all` looked at and one other stand for all.
        """
        is_mixed = self._has_huge_integers or self._may_mix
        if outlines and not is_mixed and cells.examples is not None:
            return list(map(parse, cell_texts(cells, cells.examples)))
        numbers = cells.numbers if self._number_form else None
        is_plain, values = np.zeros(len(cells), bool), np.zeros(0)
        if numbers and self._number_form:
            mark, is_float = self._number_form
            if numbers.values.dtype.kind == "i" or (is_float and mark == numbers.mark):
                is_plain, values = numbers.found, numbers.values.astype(float if is_float else int)
        is_missing = cells.among(MISSING | self._missing)
        is_odd = is_missing if self._keeps_text else is_missing | ~is_plain
        firsts, alike = cells.distinct(is_odd)
        parsed = list(map(parse, cell_texts(cells, firsts)))
        present = np.ones(len(cells), bool)
        present[is_odd] = np.array([value is not None for value in parsed], bool)[alike]
        if self._keeps_text:
            return cells.text_run(present)
        if is_plain.any() and not present[is_odd].any():
            return stacked(values[present[is_plain]])._replace(is_python=True).spread(present)
        every = np.empty(len(cells), object)
        every[is_plain], every[is_odd] = values, np.array(parsed, object)[alike]
        return list(every.tolist())

    @property
    def has_unquoted_numbers(self) -> bool:
        return self._has_unquoted and bool(self.marks)

    def parser(self, usual_mark: str | None, quotes_mean_text: bool) -> Callable[[str], Any]:
        """Returns the function that converts this column's cells, once all have been seen.

        `usual_mark` is the table's decimal mark, if known. `quotes_mean_text` says that the table
        has unquoted numbers, so that a quoted one may be meant as text.
        """
        is_text = self._is_as_written
        is_text |= self._is_text and not (self._has_values and self._date_orders)
        is_text |= self._has_quoted_missing and not self._has_values
        has_words = any(20 * self._strays[mark].count > self._cells for mark in self.marks)
        if quotes_mean_text and not self._has_unquoted:
            is_text |= self._would_lose_spelling or has_words
        convert = str if is_text else self._converter(usual_mark)
        if convert is not str or self._names_files:
            nulls = MISSING | self._missing
            for word in self._missing_words_seen:
                if word.lower() in _FORMULA_ERRORS:
                    note(f"{word}, a formula's error, is None", self._name)
            return lambda cell: None if (bare := cell.strip()).lower() in nulls else convert(bare)
        if not (self._is_as_written or self._is_text or self._may_mix) and any(
            0 < 2 * strays.count <= self._cells for strays in self._strays.values()
        ):
            note("a column of both numbers and words is text", self._name)
        # R quotes every word, and so marks a missing one by an NA without quotes.
        nulls = MISSING if self._needless_quotes > 1 and not self._has_unquoted else _NO_VALUE
        for word in self._missing_words_seen:
            if word.lower() not in nulls:
                note(f"{word} is kept as a word (--missing {word} would make it None)", self._name)
        self._keeps_text = True
        return partial(self._as_text, nulls)

    def _as_text(self, nulls: set[str], cell: str) -> str | None:
        word = (bare := cell.strip()).lower()
        if word in self._missing:
            return None
        if isinstance(cell, Quoted):
            return str(cell)
        return None if word in nulls else bare

    def _converter(self, usual_mark: str | None) -> Callable[[str], Any]:
        """Returns the parser of the narrowest type, or `str`. Raises if the cells are ambiguous."""
        if self._is_bool:
            return lambda cell: _BOOLEANS[cell.lower()]
        if len(self._date_orders) > 1 and self._ambiguous_date:
            raise InputError(
                f"{self._ambiguous_date} could have the day or the month first; "
                "say with --dates dmy, mdy or text"
            )
        if self._date_orders and self._short_year and not self._is_order_given:
            raise InputError(
                f"{self._short_year} does not say its century; keep it as written with "
                "--dates text, or say --dates dmy for years from 1969 to 2068"
            )
        if self._date_orders:
            return partial(_as_date, order=self._date_orders[0])
        if len(self.marks) > 1 and self._ambiguous_number and not usual_mark:
            raise InputError(
                f"{self._ambiguous_number} could be a fraction or thousands; "
                "say with --decimal . or --decimal ,"
            )
        contradicts_table = self.marks == [","] and usual_mark == "."
        if contradicts_table and self._comma_example and not self._is_mark_given:
            raise InputError(
                f"{self._comma_example} is a number only with a decimal comma; "
                f"say with --decimal , or keep it as text with --text {self._name}"
            )
        if not self.marks:
            return str
        mark = usual_mark if usual_mark in self.marks else self.marks[0]
        if len(self.marks) > 1 and self._ambiguous_number and mark == ",":
            note("the decimal mark is a comma, as in other columns", self._ambiguous_number)
        # If a float would round one of the integers, the types stay mixed and the column is JSON.
        is_float = mark in self._marks_with_floats and not self._has_huge_integers
        self._number_form = mark, is_float
        return partial(self._as_number, mark, is_float)

    def _as_number(self, mark: str, is_float: bool, cell: str) -> int | float:
        if (number := as_number(cell, mark)) is None:
            raise InputError(
                f"{self._name} is {cell!r:.60}, among numbers; say --missing if that means no "
                f"value, or keep the column as written with --text {self._name}"
            )
        return float(number) if is_float else number


def parsers(columns: Mapping[str, CellTypes], commas: bool) -> dict[str, Callable[[str], Any]]:
    """Returns each column's parser. `commas` says that the delimiter is a comma.

    A column that fits either decimal mark takes "." if `commas` is set, and otherwise the mark
    that the other columns agree on.
    """
    shown = {types.marks[0] for types in columns.values() if len(types.marks) == 1}
    agreed = min(shown) if len(shown) == 1 else None
    usual = "." if commas else agreed
    quotes_mean_text = any(types.has_unquoted_numbers for types in columns.values())
    return {name: types.parser(usual, quotes_mean_text) for name, types in columns.items()}
