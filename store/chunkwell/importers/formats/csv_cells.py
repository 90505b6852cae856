"""Cuts a block of plain CSV text into columns of cells, with no Python for each cell.

Arrow's own reader does not tell which cells were quoted, or on which line a record starts.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunkwell.interchange.from_arrow import arrow_run
from chunkwell.interchange.runs import Run
from chunkwell_encoders.base import Array

_NEWLINE, _RETURN, _QUOTE, _ZERO, _MINUS = b'\n\r"0-'
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Numbers(NamedTuple):
    """The cells of a column that are numbers in their plainest spelling."""

    found: Array
    """A mask of those cells."""
    values: Array
    """Their values: as int64, or as float64 if any is not written as an integer."""
    mark: str


class Cells:
    """One column of consecutive records. Quoted cells are exact, and the others are stripped."""

    def __init__(self, texts: Any, quoted: Array, lines: Array) -> None:
        self.texts, self.quoted, self.lines = texts, quoted, lines
        self.examples: Array | None = None
        """A mask of cells that stand for all, once these have been surveyed."""
        self._among: dict[frozenset[str], Array] = {}
        self._numbers: list[Numbers | None] = []

    def __len__(self) -> int:
        return len(self.lines)

    def cut(self, start: int, stop: int) -> "Cells":
        if start == 0 and stop >= len(self):
            return self
        return Cells(self.texts[start:stop], self.quoted[start:stop], self.lines[start:stop])

    def each(self, mask: Array) -> Iterator[tuple[str, bool]]:
        """Yields the text of some cells, and whether each is quoted."""
        return zip(self.texts.filter(mask).to_pylist(), self.quoted[mask].tolist(), strict=True)

    def distinct(self, mask: Array) -> tuple[Array, Array]:
        """Returns a mask of the distinct cells in `mask`, and which of those each one equals."""
        places, firsts = np.flatnonzero(mask), np.zeros(len(self), bool)
        if not len(places):
            return firsts, places
        codes = (
            2 * self.texts.take(places).dictionary_encode().indices.to_numpy() + self.quoted[mask]
        )
        first_of = np.empty(codes.max(initial=0) + 1, np.int64)
        first_of[codes[::-1]] = places[::-1]
        firsts[own := first_of[codes]] = True
        return firsts, np.flatnonzero(firsts).searchsorted(own)

    def text_run(self, present: Array) -> Run:
        run = arrow_run(self.texts if present.all() else self.texts.filter(present))
        assert run
        return run.spread(present)

    def matching(self, pattern: str) -> Array:
        return _mask(pc.match_substring_regex(self.texts, pattern))

    def _heads(self) -> tuple[Array, Array, Array]:
        """Returns each cell's start and size, and the bytes."""
        _, offsets, data = self.texts.buffers()
        bounds = np.frombuffer(offsets, np.int32)[self.texts.offset :][: len(self) + 1]
        return bounds[:-1], np.diff(bounds), np.frombuffer(data or b" ", np.uint8)

    def among(self, words: Collection[str]) -> Array:
        """Returns a mask of the cells that are one of some lower-case words, in any case."""
        if (key := frozenset(words)) not in self._among:
            self._among[key] = self._find_among(words)
        return self._among[key]

    def _find_among(self, words: Collection[str]) -> Array:
        starts, sizes, data = self._heads()
        if not any(words):
            return np.equal(sizes, 0)
        initials = np.ones(256, bool)
        initials[33:128] = False
        initials[
            [case(word[:1]).encode()[0] for word in words if word for case in (str, str.upper)]
        ] = True
        found: Array = (sizes == 0) & ("" in words)
        places = np.flatnonzero(initials[data.take(starts, mode="clip")] & (sizes > 0))
        if not len(places):
            return found
        if not all(map(str.isascii, words)):  # Arrow and Python differ on some letters' cases.
            texts = self.texts.take(places).to_pylist()
            found[places] = [text.strip().lower() in words for text in texts]
            return found
        bare = pc.utf8_lower(pc.utf8_trim(self.texts.take(places), _SPACES))
        found[places] = _mask(pc.is_in(bare, pa.array(list(words), pa.string())))
        return found

    @property
    def numbers(self) -> Numbers | None:
        """None if some cell starts as a number does, but is no plain one."""
        if not self._numbers:
            self._numbers.append(self._find_numbers())
        return self._numbers[0]

    def _find_numbers(self) -> Numbers | None:
        starts, sizes, data = self._heads()
        signs = data.take(starts, mode="clip") == _MINUS
        first, second = (data.take(starts + signs + at, mode="clip") for at in (0, 1))
        has_mark = (sizes > signs + 1) & ((second == ord(".")) | (second == ord(",")))
        found = (sizes > signs) & (first - _ZERO < 10) & ((first > _ZERO) | (sizes == 1) | has_mark)
        texts = self.texts if found.all() else self.texts.filter(found)
        with suppress(pa.ArrowInvalid):
            texts[:16].cast(pa.int64())  # A cast that fails still goes through every cell.
            return Numbers(found, texts.cast(pa.int64()).to_numpy(), ".")
        for mark in ".,":
            with suppress(pa.ArrowInvalid):
                if mark == "," and _mask(pc.match_substring(texts, ".")).any():
                    return None
                pointed = pc.replace_substring(texts, ",", ".") if mark == "," else texts
                pointed[:16].cast(pa.float64())
                values = pointed.cast(pa.float64()).to_numpy()
                return Numbers(found, values, mark) if (np.abs(values) < 2**53).all() else None
        return None


def _mask(array: Any) -> Array:
    mask: Array = array.to_numpy(zero_copy_only=False)
    return mask


class Block(NamedTuple):
    """The records in some lines of text. One is *regular* if it has a cell for each column."""

    data: bytes
    bounds: Array
    """Where each record starts in `data`, and then where the last ends."""
    lines: Array
    """The line on which each record starts, and then the line after the last."""
    regular: Array
    """The indices of the regular records."""
    columns: list[Cells]
    """Their cells."""


def cut_block(
    data: bytes, first_line: int, delimiter: str, quotes: bool, width: int
) -> Block | None:
    """Cuts whole lines. Returns None if a quote or a carriage return stands in an unusual place."""
    codes, separator = np.frombuffer(data, np.uint8), ord(delimiter)
    if len(data) >= 1 << 31:
        return None
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        return None
    is_mark, quotes = (codes == separator) | (codes == _NEWLINE), quotes and b'"' in data
    marks = np.flatnonzero(is_mark | (codes == _QUOTE) if quotes else is_mark)
    newlines, has_escapes = marks[(kinds := codes[marks]) == _NEWLINE], False
    if quotes:
        found = marks[is_quote := kinds == _QUOTE]
        before, after = codes[found[::2] - 1], codes[found[1::2] + 1]
        may_border = np.zeros(256, bool)
        may_border[[separator, _NEWLINE, _RETURN, _QUOTE]] = True
        if len(found) % 2 or not (may_border[before].all() and may_border[after].all()):
            return None
        is_outside = ~(np.logical_xor.accumulate(is_quote) | is_quote)
        marks, kinds, has_escapes = marks[is_outside], kinds[is_outside], _QUOTE in before
    lasts = np.flatnonzero(kinds == _NEWLINE)
    bounds, marks = np.append(0, marks[lasts] + 1), np.append(-1, marks)
    regular = np.flatnonzero(np.diff(lasts, prepend=-1) == width)
    lines = first_line + (
        np.arange(len(bounds)) if len(lasts) == len(newlines) else newlines.searchsorted(bounds)
    )
    columns, own_lines, text = [], lines[regular], pa.py_buffer(data)
    edges = marks[lasts[regular] + np.arange(1 - width, 2)[:, None]]
    edges[-1] -= codes[edges[-1] - 1] == _RETURN
    for starts, ends in zip(edges[:-1] + 1, edges[1:], strict=True) if len(regular) else ():
        heads = codes.take(starts)
        quoted = (heads == _QUOTE) & quotes
        offsets = np.stack([starts + quoted, ends - quoted], 1, dtype=np.int32).ravel()
        spans = pa.Array.from_buffers(
            pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), text]
        )
        texts = spans.take(np.arange(0, len(offsets), 2))
        if has_escapes and quoted.any():
            texts = pc.replace_substring(texts, '""', '"')
        outer = np.minimum(heads.view(np.int8), codes.take(ends - 1).view(np.int8))
        if ((outer <= ord(" ")) & (ends > starts)).any():
            texts = pc.if_else(quoted, texts, pc.utf8_trim(texts, _SPACES))
        columns.append(Cells(texts, quoted, own_lines))
    return Block(data, bounds, lines, regular, columns)
