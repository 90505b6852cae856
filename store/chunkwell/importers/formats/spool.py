"""Keeps the records that were parsed from text in a temporary file, so that it is parsed once."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

from chunkwell.importers.files import File
from chunkwell.importers.formats.text import Record, Records

_LEAST_BYTES = 256 << 10


class Spool:
    """A small file is just parsed again, and so is any whose records cannot be kept."""

    def __init__(self, is_open: bool = True) -> None:
        self._is_open, self._kept = is_open, dict[File, tuple[int, int]]()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (False,)  # Another process has no such file.

    def records(
        self, file: File, parse: Callable[[], Iterator[Record | Records]]
    ) -> Iterator[Record | Records]:
        """Yields what `parse` does. Only one file at a time may be read for the first time."""
        if self._file and file in self._kept:
            at, end = self._kept[file]
            while at < end:
                self._file.seek(at)
                one, at = pickle.load(self._file), self._file.tell()
                yield one._replace(file=file)
            return
        start = self._end()
        for one in parse():
            yield one
            if self._is_open and file.size >= _LEAST_BYTES:
                self._keep(one)
        if self._is_open and file.size >= _LEAST_BYTES:
            self._kept[file] = start, self._end()

    def _end(self) -> int:
        return self._file.seek(0, os.SEEK_END) if self._file and self._is_open else 0

    def _keep(self, one: Any) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            pickle.dump(one._replace(file=None), self._file, 5)
            self._file.flush()
        except (OSError, RecursionError):
            with suppress(OSError):  # This frees the space, which the dataset may need.
                if self._file:
                    self._file.close()
            self._file, self._is_open = None, False
