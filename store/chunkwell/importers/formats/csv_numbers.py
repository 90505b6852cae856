"""Reads numbers as spreadsheets and people write them, and tells when a column holds numbers."""

import math
import re
import unicodedata

_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c", "--+.,", "\u200b\u200e\u200f\ufeff")
_IDENTIFIER = re.compile(r"0\d+|\+\d{7,}")
_CODE = re.compile(r"[A-Z]+\d+")
_FEW_SPELLINGS, _RARE, _MANY_STRAYS = 2, 20, 1000


def _number_pattern(mark: str) -> re.Pattern[str]:
    # Thousands are separated by the other mark, an apostrophe or a non-breaking space.
    group = ("," if mark == "." else r"\.") + "|['\xa0\u202f]"
    point = re.escape(mark)
    whole = rf"0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:(?:{group})[0-9]{{3}})+"
    return re.compile(
        rf"(-|\+(?![0-9]{{7,}}$))?((({whole})({point}[0-9]*)?|{point}[0-9]+)(e[-+]?[0-9]+)?"
        r"|inf(inity)?)|nan",
        re.IGNORECASE | re.ASCII,
    )


_NUMBERS = {mark: _number_pattern(mark) for mark in ".,"}


def as_number(cell: str, mark: str) -> int | float | None:
    """Parses a cell with the decimal `mark`. Returns None if it is not a number.

    A leading zero, or a plus sign before as many digits as a telephone number has, makes it none.
    """
    if len(cell) > 4000:  # Python's int() refuses more than 4,300 digits.
        return None
    if not cell.isascii():  # Such as full-width digits, or a true minus sign.
        cell = "".join(str(unicodedata.decimal(c, c)) for c in cell.translate(_SIGNS))
    if not _NUMBERS[mark].fullmatch(cell):
        return None
    if cell.isdecimal():
        return int(cell)
    plain = re.sub(rf"[^-+\w{mark}]", "", cell).replace(",", ".")
    if plain.lstrip("-+").isdecimal():
        return int(plain)
    overflows = math.isinf(float(plain)) and "inf" not in plain.lower()  # An id such as 12e345.
    return None if overflows else float(plain)


class Strays:
    """The cells of a column that are not numbers under one decimal mark."""

    def __init__(self) -> None:
        self.count = self._words = 0
        self._spellings: set[str] = set()
        self._has_identifiers = self._has_codes = False

    def add(self, cell: str) -> None:
        self.count += 1
        self._has_identifiers |= bool(_IDENTIFIER.fullmatch(cell))
        if any(map(str.isalnum, cell)):  # Other cells, such as "-" or "?", only fill a gap.
            self._words += 1
            self._has_codes |= bool(_CODE.fullmatch(cell))
            if len(self._spellings) <= _FEW_SPELLINGS:
                self._spellings.add(cell)

    def make_text(self, cells: int, has_fractions: bool) -> bool:
        """Whether a column of `cells` cells is text, and not numbers with a few slips."""
        numbers = cells - self.count
        is_varied = len(self._spellings) > _FEW_SPELLINGS
        if not has_fractions:  # Whole numbers may be names, beside 007, A1 or a recurring X.
            is_varied |= self._has_codes or self._words > _FEW_SPELLINGS
        is_common = (_RARE if is_varied else 2) * self._words > numbers
        return (self._has_identifiers and not has_fractions) or not numbers or is_common

    def make_text_for_sure(self, cells: int) -> bool:
        """Whether the column's later cells need not be looked at."""
        return self._words > _MANY_STRAYS and self.make_text(cells, has_fractions=True)
