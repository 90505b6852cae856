"""Checks that the files of a source are parts of one table."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from chunkwell.errors import InputError
from chunkwell.importers.files import File


class _Fields(NamedTuple):
    file: File
    always: set[str]
    """Those that every record of a file has."""
    ever: set[str]
    """Those that any has."""


class TableColumns:
    """Collects the fields of each file's records."""

    def __init__(self) -> None:
        self._files: dict[str, _Fields] = {}

    def see(self, file: File, fields: Collection[str]) -> None:
        if known := self._files.get(file.path):
            known.always.intersection_update(fields)
            known.ever.update(fields)
        else:
            self._files[file.path] = _Fields(file, {*fields}, {*fields})

    def check(self, splits: Mapping[File, str | None], chosen: Collection[str]) -> None:
        """Raises `InputError` if one file never has a field that another always has.

        A split may have just some of another's fields, as one for testing has no labels. So may any
        file, if the user has `chosen` the fields.
        """
        needed: dict[tuple[str, str | None], _Fields] = {}
        for file, _, ever in self._files.values():
            if chosen and ever.isdisjoint(chosen):
                raise InputError(
                    f"{file.path} has none of the --columns; leave it out with --exclude"
                )
        for fields in () if chosen else self._files.values():
            for name in sorted(fields.always):
                needed.setdefault((name, splits.get(fields.file)), fields)
        for fields in self._files.values():
            for (name, split), other in needed.items():
                is_lesser_split = split != splits.get(fields.file) and fields.always <= other.ever
                if name in fields.ever or is_lesser_split:
                    continue
                raise InputError(
                    f"the tables have different columns: {other.file.path} has {name!r}, but "
                    f"{fields.file.path} has only {sorted(fields.ever)!r:.200}. Choose files with "
                    "--include or --exclude, or name the columns to take with --columns"
                )
