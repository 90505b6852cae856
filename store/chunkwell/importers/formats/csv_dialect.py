"""Finds the delimiter, header and records of CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import chain, dropwhile, islice, pairwise
from typing import IO, TYPE_CHECKING, Literal

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.formats.csv_numbers import as_number
from chunkwell.importers.formats.csv_types import MISSING, Quoted
from chunkwell.importers.formats.text import FileBatch, Record, opened_text, text_lines
from chunkwell.importers.plan import InputBatch, Settings
from chunkwell.importers.report import note
from chunkwell_encoders.base import Array
from chunkwell_encoders.forks import imported

if TYPE_CHECKING:
    from chunkwell.importers.formats.csv_cells import Block, Cells

_SAMPLE_ROWS = 200
_BLOCK_CHARACTERS, _LEAST_FOR_ARROW, _LEAST_STRETCH, _MOST_QUOTED_LINES = 2 << 20, 32 << 10, 32, 999
_TOTALS = {f"{grand}total{end}" for grand in ("", "grand ") for end in ("", "s", ":", "s:")}
_UNIT = (
    r"(?:[kMmcnuµμdh]?(?:g|m|s|[lL]|V|A|W|Wh|Hz|Pa|N|J|mol|bar|B)|°[CF]?|deg ?[CF]?|rad|%|min|sec|h"
    r"|hrs?|days?|years?|yrs?|in|ft|lbs?|oz|mi|mph|kph|rpm|pp[mb]|px|dB|K|USD|EUR|GBP|[$€£])"
    r"(?:\^?-?[23²³])?"
)
_UNITS = re.compile(rf"\[.{{0,20}}\]|\(.{{0,20}}\)|(1/)?{_UNIT}( ?[/*·] ?{_UNIT})*")


class CsvFile:
    """One file's header and rows of text."""

    def __init__(self, file: File, settings: Settings) -> None:
        self._file, self._encoding = file, settings.encoding
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
        given = settings.delimiter.replace("\\t", "\t") if settings.delimiter else None
        if given is not None and len(given) != 1:
            raise InputError(f"a delimiter is one character, found {given!r}")
        self._quoting: Literal[0, 3] = (
            csv.QUOTE_NONE if settings.quotes is False else csv.QUOTE_MINIMAL
        )
        self.delimiter = given or self._find_delimiter()
        if self.delimiter == "\t" and settings.quotes is None and self._has_plain_quotes():
            self._quoting = csv.QUOTE_NONE
        self._header_line, header = self._find_header(settings.header_line)
        self.names = [cell.strip() for cell in header]
        if repeated := [name for name, n in Counter(self.names).items() if name and n > 1]:
            raise InputError(f"{file.path}: the header has {repeated[0]!r} twice; rename one")
        self._units_line, self._suspected_units_line = self._find_units(
            settings.header_line is None
        )

    def _rows(self, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yields the first line number and the cells of each row that is not empty.

        Without `strict`, which suits trying a delimiter, quoting is neither checked nor marked.
        """
        rows = self._rows_in(text_lines(self._file, self._encoding), 1, delimiter, strict)
        return ((line, cells) for line, _, cells in rows if cells)

    def _rows_in(
        self, texts: Iterable[str], first: int, delimiter: str, strict: bool = True
    ) -> Iterator[tuple[int, int, list[str]]]:
        """Yields each row's first line, the line after it, and its cells if any is filled."""
        raw_lines: list[str] = []

        def lines() -> Iterator[str]:
            for text in texts:
                raw_lines.append(text)
                yield text

        reader = csv.reader(
            lines(),
            delimiter=delimiter,
            quoting=self._quoting,
            skipinitialspace=True,
            strict=strict,
        )
        line = first
        try:
            for cells in reader:
                if (
                    strict
                    and self._quoting != csv.QUOTE_NONE
                    and '"' in (text := "".join(raw_lines))
                ):
                    cells = _with_quotes_marked(cells, text)
                raw_lines.clear()
                is_filled = any(cell if type(cell) is Quoted else cell.strip() for cell in cells)
                # In a table of one column, pandas writes None as "".
                is_filled |= len(cells) == 1 and type(cells[0]) is Quoted
                if strict and len(cells) > 1 and not is_filled:
                    note("a row of empty cells is not a record", f"{self._file.path}, line {line}")
                # Excel's first line may name the delimiter, as in "sep=;".
                is_filled = is_filled and not (line == 1 and cells[0].lower()[:4] == "sep=")
                yield line, (line := first + reader.line_num), cells * is_filled
        except csv.Error as error:
            raise InputError(
                f"{self._file.path}, line {line}: bad quoting ({error}); "
                "if quotes are plain text in this file, say --no-quotes"
            ) from None

    def _has_plain_quotes(self) -> bool:
        """Whether quotes in a file of tabs are plain text, since most such files never quote.

        They are if they do not pair up, while every line has all its cells. Raises `InputError` if
        they pair up around what could be whole records.
        """
        lines = partial(text_lines, self._file, self._encoding)
        with opened_text(self._file, self._encoding) as file:
            if not any('"' in text for text in iter(partial(file.read, _BLOCK_CHARACTERS), "")):
                return False
        usual = Counter(_tab_counts(lines())).most_common(1)[0][0]
        reader = csv.reader(lines(), delimiter="\t", skipinitialspace=True, strict=True)
        line, doubtful = 1, 0
        try:
            for cells in reader:
                if reader.line_num > line and not doubtful:
                    counts = [*_tab_counts("\t".join(cells).split("\n"))]
                    doubtful = line * (counts.count(usual) > 1)
                line = reader.line_num + 1
        except csv.Error:
            below_title = dropwhile(lambda count: count != usual, _tab_counts(lines()))
            return {*below_title} == {usual}
        if doubtful:
            raise InputError(
                f"{self._file.path}, line {doubtful}: a quote starts a cell that runs on over what "
                "look like whole records; say --no-quotes if it is plain text, or else --quotes"
            )
        return False

    def _find_delimiter(self) -> str:
        """Chooses the delimiter that splits the most rows into equally many cells, at least 2."""

        def fit(delimiter: str) -> tuple[bool, int, bool]:
            rows = [cells for _, cells in islice(self._rows(delimiter, strict=False), _SAMPLE_ROWS)]
            width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
            # The comma loses a tie: beside another delimiter it is a decimal mark or plain text.
            return width > 1, count, delimiter != ","

        best = max(("\t", ";", "|", ","), key=fit)
        return best if fit(best)[0] else "\t" if self._file.suffix == ".tsv" else ","

    def _find_header(self, given: int | None) -> tuple[int, list[str]]:
        """Returns the header's line and cells. `given` is its line, 0 for none, None to guess."""
        rows = list(islice(self._rows(self.delimiter), max(_SAMPLE_ROWS, given or 0)))
        filled = [sum(map(bool, map(str.strip, cells))) for _, cells in rows]
        if [cells[0] for _, cells in rows[:2]] == ["", "0"]:  # pandas' index has no name.
            filled[0] += 1
        if given is None:
            # A title fills a cell or two. The header fills about as many as the fullest row.
            widths = Counter(len(cells) for _, cells in rows)
            usual = max(widths, key=lambda width: (widths[width], width), default=0)
            fullest = min(max(filled, default=0), usual)
            enough = fullest - 1 if fullest > 2 else fullest
            filled_by_line = [(line, n) for (line, _), n in zip(rows, filled, strict=True)]
            given = next((line for line, n in filled_by_line if n >= enough), 0)
            above = [(line, n) for line, n in filled_by_line if line < given]
            header = dict(rows).get(given, [])
            doubtful = [line for line, n in above if n > max(2, len(header) // 2)]
            numbers = [cell for cell in header if as_number(cell.strip(), ".") is not None]
            is_record = numbers and (above or len(numbers) == len(header))
            if numbers and header[0] and not _are_names(numbers):  # pandas' index has no name.
                is_record = True
            if doubtful or is_record:
                raise InputError(
                    f"{self._file.path}: cannot tell which line names the columns, as line {given} "
                    f"has {header!r:.120}; say with --header-line, or 0 if there is none"
                )
        elif given == 0:
            return 0, [""] * max((len(cells) for _, cells in rows), default=0)
        if given not in dict(rows):
            raise InputError(f"{self._file.path} has no header at line {given or 1}")
        return given, dict(rows)[given]

    def _find_units(self, may_suspect: bool) -> tuple[int, int]:
        """Checks for a row of units under the header, which would turn numeric columns to text.

        Returns (line, 0) if it surely does, (0, line) if it only looks so and `may_suspect` is set,
        and otherwise (0, 0).
        """
        rows = (row for row in self._rows(self.delimiter) if row[0] > self._header_line)
        line, first = next(rows, (0, []))
        below = [cells for _, cells in islice(rows, _SAMPLE_ROWS)]
        filled = {n: c.strip() for n, c in enumerate(first) if c.strip().lower() not in MISSING}
        columns = {n: [cells[n].strip() for cells in below if n < len(cells)] for n in filled}
        above_numbers = [cell for n, cell in filled.items() if _are_numbers(columns[n])]
        if not above_numbers or any(_are_numbers([cell]) for cell in filled.values()):
            return 0, 0
        units = [cell for cell in filled.values() if cell != "-"]
        is_initial = len(units) == 1 and re.fullmatch("[A-Za-z]", units[0])  # Such as a size, L.
        if (
            all(_UNITS.fullmatch(cell) and cell in above_numbers for cell in units)
            and not is_initial
        ):
            place = f"{self._file.path}, line {line}"
            note(f"a row of units, {first!r:.100}, is not a record", place)
            return line, 0
        words = [cell for cell in above_numbers if cell != "-"]
        looks_like_units = len(words) > 1 or any(map(_UNITS.fullmatch, words))
        looks_like_units |= len(filled) == 1 < len(first) and len(below) > 1
        repeats_header = [cell.strip() for cell in first] == self.names
        return (0, line) if may_suspect and looks_like_units and not repeats_header else (0, 0)

    def records(self) -> Iterator[Record | FileBatch]:
        """Yields the records as text. A cell with no heading is kept as "column N" unless empty.

        Stretches of ordinary records come as batches of `Cells`, if pyarrow is installed.
        """
        line, is_plain = 1, self.delimiter.isascii() and self.delimiter not in ' "\r\n'
        quotes = self._quoting != csv.QUOTE_NONE
        with opened_text(self._file, self._encoding) as file:
            while text := file.read(_BLOCK_CHARACTERS) + file.readline():
                if is_plain and len(text) >= _LEAST_FOR_ARROW and find_spec("pyarrow"):
                    text += _rest_of_quote(text, file) if quotes else ""
                    cut = imported("chunkwell.importers.formats.csv_cells").cut_block
                    data = (text if text.endswith("\n") else text + "\n").encode()
                    if block := cut(data, line, self.delimiter, quotes, len(self.names)):
                        yield from self._records_of(block)
                        line = int(block.lines[-1])
                        continue
                lines = list(io.StringIO(text, newline=""))
                end = line + len(lines)  # The last record may run on past this line.
                rows = self._rows_in(chain(lines, file), line, self.delimiter)
                for first, after, cells in rows:
                    yield from self._record(first, cells)
                    if (line := after) >= end:
                        break

    def _records_of(self, block: "Block") -> Iterator[Record | FileBatch]:
        """Yields long stretches of ordinary records as batches, and has Python read the others."""
        places = (
            np.flatnonzero(self._are_ordinary(block.columns)) if block.columns else np.arange(0)
        )
        done, name = 0, (f"{self._file.path}, line ", "")
        stretches = np.split(places, np.flatnonzero(np.diff(block.regular[places]) > 1) + 1)
        for stretch in [*(one for one in stretches if len(one) >= _LEAST_STRETCH), None]:
            first = len(block.lines) - 1 if stretch is None else block.regular[stretch[0]]
            lines = io.StringIO(block.data[block.bounds[done] : block.bounds[first]].decode(), "")
            for line, _, cells in self._rows_in(lines, int(block.lines[done]), self.delimiter):
                yield from self._record(line, cells)
            if stretch is not None:
                cut = [cells.cut(stretch[0], stretch[-1] + 1) for cells in block.columns]
                columns = {
                    own or f"column {n}": cells
                    for n, (own, cells) in enumerate(zip(self.names, cut, strict=True), 1)
                    if own or not cells.among([""])[0]
                }
                yield FileBatch(
                    InputBatch(columns, cut[0].lines, name, self._file.path), self._file
                )
                done = first + len(stretch)

    def _are_ordinary(self, columns: list["Cells"]) -> Array:
        """Returns a mask of the records that `_record` would surely take as they are."""
        first, above = columns[0], (self._header_line, self._units_line, self._suspected_units_line)
        is_odd = first.among(_TOTALS) | (first.lines <= max(*above, 1))
        for words in [""] * len(columns), self.names:  # An empty row, or the header again.
            is_alike = np.ones(len(first), bool)
            for cells, word in zip(columns, words, strict=True):
                is_alike &= is_alike.any() and cells.among([word.lower()])
            is_odd |= is_alike
        for cells in (cells for name, cells in zip(self.names, columns, strict=True) if not name):
            is_odd |= gaps if not (gaps := cells.among([""])).all() else False
        return ~is_odd

    def _record(self, line: int, cells: list[str]) -> Iterator[Record]:
        place = f"{self._file.path}, line {line}"
        if not cells or line in (self._header_line, self._units_line):
            return
        if line < self._header_line:
            note("a line above the header is not a record", place)
        elif [cell.strip() for cell in cells] == self.names:
            note("a line that repeats the header is not a record", place)
        elif problem := self._problem(line, cells):
            yield Record(place, InputError(problem), self._file)
        else:
            pairs = enumerate(zip(self.names, cells, strict=False), 1)
            fields = {name or f"column {n}": c for n, (name, c) in pairs if name or c.strip()}
            yield Record(place, fields, self._file)

    def _problem(self, line: int, cells: list[str]) -> str | None:
        """Returns why a row cannot be imported as a record, or None if it can."""
        if line == self._suspected_units_line:
            return (
                f"it looks like a row of units, as it has words above numbers: {cells!r:.100}; "
                f"if it is a record, say --header-line {self._header_line}"
            )
        if cells[0].strip().lower() in _TOTALS and not all(map(str.strip, cells)):
            return "it looks like a row of totals, not a record"
        if any(map(str.strip, cells[len(self.names) :])) or 2 * len(cells) < len(self.names):
            return f"it has {len(cells)} cells, the header {len(self.names)}"
        return None


def _rest_of_quote(text: str, file: IO[str]) -> str:
    """Reads on to the line that closes a quote which `text` leaves open, unless that is far."""
    count = (
        np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord('"')) if '"' in text else 0
    )
    lines: list[str] = []
    while count % 2 and len(lines) < _MOST_QUOTED_LINES:
        lines.append(file.readline())
        count += lines[-1].count('"')
    return "".join(lines)


def _are_names(cells: list[str]) -> bool:
    """Whether numbers in a first line could name columns: as years, or by rising evenly."""
    numbers = [as_number(cell.strip(), ".") or 0 for cell in cells]
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    are_years = all(type(number) is int and 1800 <= number <= 2200 for number in numbers)
    return are_years or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)


def _tab_counts(lines: Iterable[str]) -> Iterator[int]:
    return (line.count("\t") for line in lines if line.strip())


def _are_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(filled) and any(
        all(as_number(c, mark) is not None for c in filled) for mark in ".,"
    )


def _with_quotes_marked(cells: list[str], text: str) -> list[str]:
    """Wraps in `Quoted` the cells that are quoted in the row's raw `text`.

    The csv module does not report quoting, so each cell's offset is worked out from the lengths.
    """
    marked, position = [], 0
    for cell in cells:
        while text.startswith(" ", position):
            position += 1
        is_quoted = text.startswith('"', position)
        marked.append(Quoted(cell) if is_quoted else cell)
        position += len(cell) + 1 + (cell.count('"') + 2 if is_quoted else 0)
    return marked
