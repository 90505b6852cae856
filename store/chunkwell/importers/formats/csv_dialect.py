"""CSV as people and spreadsheets save it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from chunkwell.errors import InputError
from chunkwell.importers.formats.csv_types import as_number
from chunkwell.importers.formats.text import Record, text_lines
from chunkwell.importers.plan import Settings
from chunkwell.importers.sources import File

_SAMPLE_ROWS = 200
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


class Sheet:
    """One file's header and rows of text."""

    def __init__(self, file: File, settings: Settings) -> None:
        self._file, self._encoding = file, settings.encoding
        csv.field_size_limit(max(csv.field_size_limit(), 1 << 28))
        given = settings.delimiter.replace("\\t", "\t") if settings.delimiter else None
        if given is not None and len(given) != 1:
            raise InputError(f"a delimiter is one character, found {given!r}")
        self.delimiter = given or self._find_delimiter()
        self._header_line, header = self._find_header(settings.header_line)
        self.names = [cell.strip() for cell in header]
        if repeated := [name for name, n in Counter(self.names).items() if name and n > 1]:
            raise InputError(f"{file.path}: the header has {repeated[0]!r} twice; rename one")

    def _rows(self, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with the line where it starts."""
        lines = text_lines(self._file, self._encoding)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and not (
                    line == 1 and cells[0].lower()[:4] == "sep="
                ):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self._file.path}, line {line}: bad quoting ({error})") from None

    def _find_delimiter(self) -> str:
        def fit(delimiter: str) -> tuple[bool, int, bool]:
            rows = [cells for _, cells in islice(self._rows(delimiter, False), _SAMPLE_ROWS)]
            width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
            # Commas come last: beside another separator they are decimal marks or plain text.
            return width > 1, count, delimiter != ","

        best = max(("\t", ";", "|", ","), key=fit)
        return best if fit(best)[0] else ","

    def _find_header(self, given: int | None) -> tuple[int, list[str]]:
        rows = list(islice(self._rows(self.delimiter), max(_SAMPLE_ROWS, given or 0)))
        filled = [sum(map(bool, map(str.strip, cells))) for _, cells in rows]
        if given is None:
            # A title fills a cell or two. The header fills about as many as the fullest row.
            widths = Counter(len(cells) for _, cells in rows)
            usual = max(widths, key=lambda width: (widths[width], width), default=0)
            fullest = min(max(filled, default=0), usual)
            enough = fullest - (fullest > 2)
            given = next(
                (line for (line, _), n in zip(rows, filled, strict=True) if n >= enough), 0
            )
            above = [(line, n) for (line, _), n in zip(rows, filled, strict=True) if line < given]
            header = dict(rows).get(given, [])
            doubtful = [line for line, n in above if n > max(2, len(header) // 2)]
            numbers = [cell for cell in header if as_number(cell.strip(), ".") is not None]
            if doubtful or (numbers and (above or len(numbers) == len(header))):
                raise InputError(
                    f"{self._file.path}: cannot tell which line names the columns, as line {given} "
                    f"has {header!r:.120}; say with --header-line, or 0 if there is none"
                )
        elif given == 0:
            return 0, [""] * max((len(cells) for _, cells in rows), default=0)
        if given not in dict(rows):
            raise InputError(f"{self._file.path} has no header at line {given or 1}")
        return given, dict(rows)[given]

    def records(self) -> Iterator[Record]:
        """Columns without a name are called by their number, and only where they hold something."""
        for line, cells in self._rows(self.delimiter):
            if line <= self._header_line:
                continue
            place = f"{self._file.path}, line {line}"
            if _TOTAL.fullmatch(cells[0].strip()) and not all(map(str.strip, cells)):
                yield place, InputError("it looks like a row of totals, not a record")
            elif any(map(str.strip, cells[len(self.names) :])) or 2 * len(cells) < len(self.names):
                yield place, InputError(f"it has {len(cells)} cells, the header {len(self.names)}")
            elif [cell.strip() for cell in cells] != self.names:  # A header may be repeated.
                pairs = enumerate(zip(self.names, cells, strict=False), 1)
                yield (
                    place,
                    {name or f"column {n}": c for n, (name, c) in pairs if name or c.strip()},
                )
