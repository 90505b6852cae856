"""Finds files by the names that tables and annotations give them."""

import posixpath
import unicodedata
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from chunkwell.errors import InputError
from chunkwell.importers.files import File, folders_above, suffix_of
from chunkwell.importers.folders import split_above


class Finder:
    """A lookup takes the same time however many files share a name.

    Args:
        files: those to choose from.
        any_suffix: whether names match without their extensions, as masks match their images.
        homes: the folders of the tables that name files. One's files are never taken for another.
    """

    def __init__(
        self, files: Iterable[File], any_suffix: bool = False, homes: Collection[str] = ()
    ) -> None:
        self.files, self._any_suffix, self._homes = list(files), any_suffix, homes
        self._by_path: dict[str, list[File]] = {}
        self._by_ending: dict[str, list[File]] = {}
        self._folders: set[str] = set()
        """And their endings."""
        for file in self.files:
            parts = self._plain(file.path).lower().split("/")
            self._by_path.setdefault("/".join(parts), []).append(file)
            for start in range(len(parts)):
                self._folders.add("/".join(parts[start:-1]))
                alike = self._by_ending.setdefault("/".join(parts[start:]), [])
                alike += [file] * (len(alike) < 2)
        # Masks that all lie in one folder need not mirror their images' folders.
        self._any_folder = any_suffix and len({file.folder for file in self.files}) == 1

    def _plain(self, path: str) -> str:
        path = unicodedata.normalize("NFC", path.strip().replace("\\", "/"))
        if self._any_suffix:
            path = path[: len(path) - len(suffix_of(path))]
        return posixpath.normpath(path) if "./" in path or "//" in path else path

    def find(
        self, name: str, what: str = "file", near: str | None = None, any_folder: bool = False
    ) -> File:
        """The file of that name in the folder `near`, or else the one whose path ends most like it.

        With `any_folder` the name's folders may be another machine's, and match nothing here.
        """
        wanted = self._plain(name)
        beside = self._plain(f"{near}/{name.strip()}") if near else None
        if beside and (found := self._by_path.get(beside.lower())):
            return self._only(found, beside, name, what)
        parts = wanted.lower().split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if found := self._by_path.get(ending) or self._by_ending.get(ending):
                break
        else:
            if (decoded := unquote(name.rpartition("?d=")[2])) != name:  # As web tools save it.
                return self.find(decoded, what, near, any_folder)
            raise InputError(f"no {what} is named {name!r}")
        file = self._only(found, wanted, name, what)
        only_by_name = start == len(parts) - 1 > 0 and file.folder
        is_loose = only_by_name and not (any_folder or self._any_folder)
        # Where the name's own folder or split is here, a file of another is no stand-in.
        is_loose = is_loose or (only_by_name and parts[-2] in self._folders)
        splits = split_above(wanted) or split_above(f"{near}/"), split_above(file.path)
        if is_loose or (all(splits) and splits[0] != splits[1]) or self._is_others(file, near):
            raise InputError(f"no {what} is named {name!r}; {file.path} is in another folder")
        return file

    def get(self, name: str, near: str | None = None, any_folder: bool = False) -> File | None:
        try:
            return self.find(name, near=near, any_folder=any_folder)
        except InputError:
            return None

    def _only(self, found: list[File], wanted: str, name: str, what: str) -> File:
        """Letter case decides between files that are otherwise alike."""
        if len(found) > 1:
            paths = {self._plain(file.path).lower() for file in found}
            base = wanted.rpartition("/")[2]
            exact = [file for file in found if self._plain(file.name) == base]
            found = exact if exact and len(paths) == 1 else found
        if len(found) > 1:
            raise InputError(f"{name!r} could be the {what} {found[0].path} or {found[1].path}")
        return found[0]

    def _is_others(self, file: File, near: str | None) -> bool:
        if near is None or len(self._homes) < 2:
            return False
        home = next((f for f in folders_above(file.folder) if f in self._homes), "")
        return home not in folders_above(near)
