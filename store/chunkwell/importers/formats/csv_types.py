"""Reads a CSV column's cells as the narrowest type that loses nothing in any of them."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers.plan import Settings
from chunkwell.importers.report import note
from chunkwell.schema import Text

_NO_VALUE = {"", "#n/a"}
MISSING = {*_NO_VALUE, "na", "n/a", "null"}
"""Among numbers, dates or booleans. Among words, the last three are words."""
_NEEDS_QUOTES = re.compile(r'[,;|"\t\r\n]')
_BOOLEANS = {"true": True, "false": False}
_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DATE_FORMATS = {"ymd": ("%Y %m %d", *_MONTH_NAMES), "dmy": ("%d %m %Y",), "mdy": ("%m %d %Y",)}
_DATE = re.compile(r"\w{1,9}[-/. ]\w{1,9}[-/., ]{1,2}\d{1,4}")


class Quoted(str):
    """A cell that stood between quotes."""


def _number_pattern(mark: str) -> re.Pattern[str]:
    # A leading zero or a plus sign makes an identifier, not a number.
    group, point = ("," if mark == "." else r"\.") + "|['\xa0\u202f]", re.escape(mark)
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:(?:{group})[0-9]{{3}})+"
    return re.compile(
        rf"-?(({whole})({point}[0-9]*)?|{point}[0-9]+)(e[-+]?[0-9]+)?|-?inf|nan", re.I
    )


_NUMBERS = {mark: _number_pattern(mark) for mark in ".,"}


def as_number(cell: str, mark: str) -> int | float | None:
    if len(cell) > 4000 or not _NUMBERS[mark].fullmatch(cell):
        return None
    if cell.isdecimal():
        return int(cell)
    plain = re.sub(rf"[^-+\w{mark}]", "", cell).replace(",", ".")
    if plain.lstrip("-").isdecimal():
        return int(plain)
    overflows = math.isinf(float(plain)) and "inf" not in plain.lower()  # An id such as 12e345.
    return None if overflows else float(plain)


@lru_cache(1 << 16)
def _as_date(cell: str, order: str) -> str | None:
    words = " ".join(re.split(r"[-/., ]+", cell))
    for date_format in (*_DATE_FORMATS[order], *_DATE_FORMATS["ymd"]):
        with suppress(ValueError):
            return datetime.strptime(words, date_format).date().isoformat()
    return None


class CellTypes:
    def __init__(self, name: str, settings: Settings) -> None:
        self._name, self._missing = name, {word.strip().lower() for word in settings.missing}
        self._is_text = isinstance(settings.around.columns.get(name), Text)
        self._names_files = name in settings.media
        self._has_values = self._has_bare_values = self._has_quoted_gaps = False
        self._idle_quotes, self._has_spelling = 0, False
        self._gap_words: dict[str, None] = {}
        self.marks = [settings.decimal] if settings.decimal else [".", ","]
        self._orders = [o for o in ("dmy", "mdy") if settings.dates in (None, o)]
        self._is_bool = True
        self._fractional: set[str] = set()
        self._huge = False
        self._doubtful_number = self._doubtful_date = self._example = ""
        self._told = settings.decimal is not None

    def see(self, cell: str, place: str) -> None:
        is_quoted, exact, cell = isinstance(cell, Quoted), cell, cell.strip()
        if (word := cell.lower()) in self._missing:
            return
        if word in MISSING:
            self._has_quoted_gaps |= is_quoted and bool(word)
            self._gap_words |= {} if word in _NO_VALUE else {cell: None}
            return
        had_numbers, self._has_values = self._has_values and bool(self.marks), True
        self._has_bare_values |= not is_quoted
        is_idle = is_quoted and not _NEEDS_QUOTES.search(exact)
        self._idle_quotes += is_idle
        if not (self.marks or self._orders or self._is_bool):
            return
        self._is_bool &= cell.lower() in _BOOLEANS
        numbers = {m: n for m in self.marks if (n := as_number(cell, m)) is not None}
        self.marks = list(numbers)
        if had_numbers and not numbers:
            note(f"{self._name!r} is text, since among its numbers is {cell!r:.60}", place)
        if is_idle and numbers and exact not in map(str, numbers.values()):
            self._has_spelling = True
        for mark, number in numbers.items():
            if isinstance(number, float):
                self._fractional.add(mark)
            else:
                self._huge |= abs(number) > 2**53
        self._example = self._example or (f"{place}: {cell}" if self.marks == [","] else "")
        if not self._doubtful_number and len(set(map(repr, numbers.values()))) > 1:
            self._doubtful_number = f"{place}: {cell}"
        orders = self._orders if self._orders and _DATE.fullmatch(cell) else []
        dates = {order: date for order in orders if (date := _as_date(cell, order))}
        self._orders = list(dates)
        if dates and not re.search(r"\d{4}", cell):
            note("a year of two digits is taken to be from 1969 to 2068", self._name)
        if not self._doubtful_date and len(set(dates.values())) > 1:
            self._doubtful_date = f"{place}: {cell}"

    @property
    def has_bare_numbers(self) -> bool:
        return self._has_bare_values and bool(self.marks)

    def parser(self, usual_mark: str | None, quotes_mean_text: bool) -> Callable[[str], Any]:
        is_text = self._is_text and not (self._has_values and self._orders)
        is_text |= self._has_quoted_gaps and not self._has_values
        # As a number, "1.10" would lose its spelling.
        is_text |= quotes_mean_text and self._has_spelling and not self._has_bare_values
        convert = str if is_text else self._converter(usual_mark)
        if convert is not str or self._names_files:
            gaps = MISSING | self._missing
            return lambda cell: None if (bare := cell.strip()).lower() in gaps else convert(bare)
        # R quotes every word, and so marks a missing one by an NA without quotes.
        gaps = MISSING if self._idle_quotes > 1 and not self._has_bare_values else _NO_VALUE
        for word in (word for word in self._gap_words if word.lower() not in gaps):
            note(f"{word} is kept as a word (--missing {word} would make it None)", self._name)
        return partial(self._as_text, gaps)

    def _as_text(self, gaps: set[str], cell: str) -> str | None:
        word = (bare := cell.strip()).lower()
        if word in self._missing:
            return None
        return str(cell) if isinstance(cell, Quoted) else None if word in gaps else bare

    def _converter(self, usual_mark: str | None) -> Callable[[str], Any]:
        if self._is_bool:
            return lambda cell: _BOOLEANS[cell.lower()]
        if len(self._orders) > 1 and self._doubtful_date:
            raise InputError(
                f"{self._doubtful_date} could have the day or the month first; "
                "say with --dates dmy, mdy or text"
            )
        if self._orders:
            return partial(_as_date, order=self._orders[0])
        if len(self.marks) > 1 and self._doubtful_number and not usual_mark:
            raise InputError(
                f"{self._doubtful_number} could be a fraction or thousands; "
                "say with --decimal . or --decimal ,"
            )
        if self.marks == [","] and usual_mark == "." and self._example and not self._told:
            raise InputError(
                f"{self._example} is a number only with a decimal comma; say with --decimal , "
                "or keep it as text with --decimal ."
            )
        if not self.marks:
            return str
        mark = usual_mark if usual_mark in self.marks else self.marks[0]
        if len(self.marks) > 1 and self._doubtful_number and mark == ",":
            note("the decimal mark is a comma, as in other columns", self._doubtful_number)
        # Beside an integer that a float would change, each number keeps its own type, in JSON.
        if mark in self._fractional and not self._huge:
            return lambda cell: float(as_number(cell, mark))  # type: ignore[arg-type]
        return partial(as_number, mark=mark)


def parsers(columns: Mapping[str, CellTypes], commas: bool) -> dict[str, Callable[[str], Any]]:
    """A column that could have either decimal mark takes the separator's, or else the others'."""
    shown = {types.marks[0] for types in columns.values() if len(types.marks) == 1}
    usual = "." if commas else min(shown) if len(shown) == 1 else None
    quotes_mean_text = any(types.has_bare_numbers for types in columns.values())
    return {name: types.parser(usual, quotes_mean_text) for name, types in columns.items()}
