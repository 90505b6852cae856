"""Finds files by the names that tables and annotations give them."""

import posixpath
import unicodedata
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from chunkwell.errors import InputError
from chunkwell.importers.files import File, folders_above, suffix_of
from chunkwell.importers.splits import split_of_path


class Finder:
    """An index of files by path. A lookup takes the same time however many files share a name.

    Args:
        files: the files to choose from.
        any_suffix: whether names match without their extensions, as masks match their images.
        homes: the folders of the tables that name files. A table never matches a file that belongs
            to another table's folder.
    """

    def __init__(
        self, files: Iterable[File], any_suffix: bool = False, homes: Collection[str] = ()
    ) -> None:
        self.files, self._any_suffix, self._homes = list(files), any_suffix, homes
        self._by_path: dict[str, list[File]] = {}
        self._by_ending: dict[str, list[File]] = {}
        """Files by each tail of their path. Two are kept, which is enough to show ambiguity."""
        self._folders: set[str] = set()
        """Every folder's path, and each tail of it."""
        for file in self.files:
            parts = self._plain(file.path).lower().split("/")
            self._by_path.setdefault("/".join(parts), []).append(file)
            for start in range(len(parts)):
                self._folders.add("/".join(parts[start:-1]))
                alike = self._by_ending.setdefault("/".join(parts[start:]), [])
                if len(alike) < 2:
                    alike.append(file)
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
        """Returns the file `name` in the folder `near`, or else the longest match of path endings.

        Raises `InputError` if no file matches, or several do. With `any_folder`, the folders in
        `name` may be from another machine, and need not match any here.
        """
        wanted = self._plain(name)
        beside = self._plain(f"{near}/{name.strip()}") if near else None
        if beside and (found := self._by_path.get(beside.lower())):
            return self._single_match(found, beside, name, what)
        parts = wanted.lower().split("/")
        for start in range(len(parts)):
            ending = "/".join(parts[start:])
            if found := self._by_path.get(ending) or self._by_ending.get(ending):
                break
        else:
            # Web labelling tools save names URL-encoded, and Label Studio puts them after "?d=".
            if (decoded := unquote(name.rpartition("?d=")[2])) != name:
                return self.find(decoded, what, near, any_folder)
            raise InputError(f"no {what} is named {name!r}")
        file = self._single_match(found, wanted, name, what)
        only_base_name_matches = len(parts) > 1 and start == len(parts) - 1 and file.folder
        ignores_folders = any_folder or self._any_folder
        # If the name's own folder exists here, a file from another folder is never a substitute.
        is_wrong_folder = only_base_name_matches and (
            not ignores_folders or parts[-2] in self._folders
        )
        wanted_split = split_of_path(wanted) or split_of_path(f"{near}/")
        found_split = split_of_path(file.path)
        is_wrong_split = wanted_split and found_split and wanted_split != found_split
        if is_wrong_folder or is_wrong_split or self._belongs_to_other_table(file, near):
            raise InputError(f"no {what} is named {name!r}; {file.path} is in another folder")
        return file

    def get(self, name: str, near: str | None = None, any_folder: bool = False) -> File | None:
        """Like `find`, but returns None instead of raising."""
        try:
            return self.find(name, near=near, any_folder=any_folder)
        except InputError:
            return None

    def _single_match(self, found: list[File], wanted: str, name: str, what: str) -> File:
        """Returns the one match, or raises. Letter case decides between otherwise equal paths."""
        if len(found) > 1:
            paths = {self._plain(file.path).lower() for file in found}
            base = wanted.rpartition("/")[2]
            exact = [file for file in found if self._plain(file.name) == base]
            found = exact if exact and len(paths) == 1 else found
        if len(found) > 1:
            raise InputError(f"{name!r} could be the {what} {found[0].path} or {found[1].path}")
        return found[0]

    def _belongs_to_other_table(self, file: File, near: str | None) -> bool:
        """Whether the file belongs to a table's folder that is neither `near` nor above it."""
        if near is None or len(self._homes) < 2:
            return False
        home = next((f for f in folders_above(file.folder) if f in self._homes), "")
        return home not in folders_above(near)
