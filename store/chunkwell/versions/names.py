"""The small files that give names to tags, branches and saved views."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from chunkwell.errors import CorruptionError, UsageError
from chunkwell.storage.base import Storage
from chunkwell.versions import log
from chunkwell.versions.branch import NAME
from chunkwell.versions.manifest import seal, unseal
from chunkwell_encoders.base import Damaged

_Value = TypeVar("_Value")


def is_name(name: object) -> bool:
    return isinstance(name, str) and NAME.fullmatch(name) is not None


class Names(Generic[_Value]):
    """A folder of sealed JSON files, one per name, each of which `parse` turns into a value.

    `noun` and `remedy` are for error messages.
    """

    def __init__(
        self, folder: str, noun: str, parse: Callable[[dict[str, Any]], _Value], remedy: str
    ) -> None:
        self.folder, self._noun, self._parse, self._remedy = folder, noun, parse, remedy

    def key(self, name: str) -> str:
        if not is_name(name):
            raise UsageError(
                f"a {self._noun}'s name is up to 100 ASCII letters, digits, dots, dashes and "
                "underscores, starts with a letter or digit, and is not a number; "
                f"found {name!r:.120}"
            )
        return f"{self.folder}/{name}"

    def exists(self, storage: Storage, name: str) -> bool:
        """Whether the name has a file, even a damaged one."""
        return log.read_if_present(storage, self.key(name)) is not None

    def get(self, storage: Storage, name: str) -> _Value | None:
        data = log.read_if_present(storage, self.key(name))
        return None if data is None else self._parsed(storage, name, data)

    def names(self, storage: Storage) -> list[str]:
        listed = (file.key.partition("/")[2] for file in storage.list(self.folder))
        return sorted(filter(is_name, listed))  # The others are temporary files.

    def all(self, storage: Storage) -> dict[str, _Value]:
        names = self.names(storage)
        files = zip(
            names, log.read_many_if_present(storage, list(map(self.key, names))), strict=True
        )
        return {name: self._parsed(storage, name, data) for name, data in files if data is not None}

    def _parsed(self, storage: Storage, name: str, data: bytes) -> _Value:
        try:
            return self._parse(unseal(data))
        except (Damaged, KeyError, TypeError):
            raise CorruptionError(
                f"dataset {storage.name}: {self.key(name)} is damaged; {self._remedy}"
            ) from None

    def create(self, storage: Storage, name: str, fields: dict[str, Any]) -> bool:
        """Creates the name's file unless it exists. Returns whether it now holds these fields.

        An identical file counts as success, since a retry after a lost reply finds its own file.
        """
        key, data = self.key(name), seal(fields)
        return storage.create(key, data) or log.read_if_present(storage, key) == data

    def remove(self, storage: Storage, name: str) -> None:
        storage.delete([self.key(name)])
        storage.sync(self.folder)
