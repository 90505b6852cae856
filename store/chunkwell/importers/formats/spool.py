"""Keeps what was costly to parse in a temporary file, so that a second pass need not parse it."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeVar

_Item = TypeVar("_Item")


class Spool:
    """Whatever cannot be kept, as on a full disk or in another process, is just made again."""

    def __init__(self, is_open: bool = True) -> None:
        self._is_open, self._kept = is_open, dict[Hashable, tuple[int, int]]()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, (False,)

    def items(
        self, key: Hashable, make: Callable[[], Iterable[_Item]], keeps: Callable[[_Item], bool]
    ) -> Iterator[_Item]:
        """Yields what `make` does, which is kept if `keeps` is true of it all.

        Only one key at a time may be read for the first time.
        """
        if (file := self._file) and key in self._kept:
            at, end = self._kept[key]
            while at < end:
                file.seek(at)
                item, at = pickle.load(file), file.tell()
                yield item
            return
        start, is_kept = self._end(), True
        for item in make():
            yield item
            is_kept = is_kept and self._is_open and keeps(item) and self._keep(item)
        if is_kept:
            self._kept[key] = start, self._end()

    def _end(self) -> int:
        return self._file.seek(0, os.SEEK_END) if self._file else 0

    def _keep(self, item: Any) -> bool:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._end()
            pickle.dump(item, self._file, 5)
            self._file.flush()
        except (OSError, RecursionError):
            with suppress(OSError):  # This frees the space, which the dataset may need.
                if self._file:
                    self._file.close()
            self._file, self._is_open = None, False
        return self._is_open
