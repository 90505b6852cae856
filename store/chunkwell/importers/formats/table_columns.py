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

    def see(self, file: File, fields: Collection[str], optional: Collection[str] = ()) -> None:
        known = self._files.setdefault(file.path, _Fields(file, {*fields}, set()))
        known.always.intersection_update({*fields}.difference(optional))
        known.ever.update(fields)

    def check(self, splits: Mapping[File, str | None], chosen: Collection[str]) -> None:
        """Raises `InputError` if one file never has a field that another always has.

        A split may have just some of another's fields, as one for testing has no labels. So may any
        file, if the user has `chosen` the fields.
        """
        every = list(self._files.values())
        if chosen:
            if empty := [one.file.path for one in every if one.ever.isdisjoint(chosen)]:
                raise InputError(
                    f"{empty[0]} has none of the --columns; leave it out with --exclude"
                )
            return
        # For each field that some file of a split always has, one such file.
        needed = {
            (name, splits.get(f.file)): f for f in reversed(every) for name in sorted(f.always)
        }
        for fields in every:
            if fields.ever and every[0].ever and fields.ever.isdisjoint(every[0].ever):
                raise _differing(every[0], fields)
            for (name, split), other in needed.items():
                is_lesser_split = split != splits.get(fields.file) and fields.always <= other.ever
                if name not in fields.ever and not is_lesser_split:
                    raise _differing(other, fields)


def _differing(*tables: _Fields) -> InputError:
    shown = ", but ".join(f"{one.file.path} has {sorted(one.ever)!r:.200}" for one in tables)
    return InputError(
        f"the tables have different columns: {shown}. Choose files with --include or --exclude, "
        "or if they are parts of one table, name its columns with --columns"
    )
