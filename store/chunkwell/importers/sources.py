"""Lists the files to import: in a folder, alone, or in a zip or tar, local or remote."""

import fnmatch
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import fsspec

from chunkwell.errors import InputError
from chunkwell.importers.archives import DAMAGE, TAR_ENDINGS, Archive, is_archive
from chunkwell.importers.files import (
    File,
    describe_suffixes,
    folders_above,
    is_clutter,
    natural_key,
)
from chunkwell.importers.report import note, pass_over
from chunkwell.storage.secrets import public_url, scrub
from chunkwell_encoders.base import checksum

# The fields of fsspec's file info that change with the content, on the various stores.
_VERSION_FIELDS = ("ETag", "etag", "md5Hash", "generation", "sha", "blob_id")


class Listing(NamedTuple):
    files: list[File]
    """In natural order."""
    paths: list[str]
    """Every file and folder, even if it is hidden or not chosen."""
    empty_folders: list[str]


class Sources(ExitStack):
    """Opens sources, and closes their archives at the end."""

    def __init__(self, options: Mapping[str, Any] | None, dataset: str = "") -> None:
        """The folder `dataset` is never listed, since it may lie inside a source."""
        super().__init__()
        self._options = dict(options or {})
        self._dataset = dataset and os.path.abspath(os.path.expanduser(dataset))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self._options, self._dataset)

    def files(self, place: Any) -> list[File]:
        """Lists the files at a secondary path or URL, such as `--masks`, without clutter."""
        return _ordered([file for file in self._list(place)[0] if not is_clutter(file.path)])

    def listing(self, place: Any, include: Sequence[str], exclude: Sequence[str]) -> Listing:
        """Lists the main source, applies the patterns, and reports the files that are left out."""
        all_files, folders = self._list(place)
        hidden = [path for path in folders if is_clutter(path) and not is_clutter(_parent(path))]
        pass_over((f"{path}/" for path in hidden), "hidden or made by the system")
        pass_over((f.path for f in all_files if is_clutter(f.path)), "hidden or made by the system")
        paths = [*folders, *(file.path for file in all_files)]
        all_files = [file for file in all_files if not is_clutter(file.path)]

        def is_chosen(path: str) -> bool:
            return (not include or _matches(path, include)) and not _matches(path, exclude)

        files: list[File] = []
        left_out: list[File] = []
        for file in all_files:
            (files if is_chosen(file.path) else left_out).append(file)
        if left_out:
            note(
                f"--include and --exclude leave out {len(left_out):,} files",
                describe_suffixes(left_out),
            )
        with_files = {file.folder for file in all_files}
        non_empty = {above for folder in with_files for above in folders_above(folder)}
        empty = [f for f in folders if f not in non_empty and not is_clutter(f) and is_chosen(f)]
        return Listing(_ordered(files), paths, empty)

    def _list(self, place: Any) -> tuple[list[File], list[str]]:
        """Returns all files and folders at `place`. If it is an archive, returns its members."""
        url = os.fspath(place)
        try:
            files, folders = self._list_remote(url) if "://" in url else self._list_local(url)
            if folders is not None:
                return files, folders
            if not is_archive(files[0]):
                return files, []
            archive = Archive(files[0])
            self.callback(archive.close)
            files = archive.open()
            if archive.damage:
                raise OSError(archive.damage)
            return files, archive.folders
        except DAMAGE as error:
            reason = "it does not exist" if isinstance(error, FileNotFoundError) else str(error)
            reason = scrub(reason, url, self._options)
            raise InputError(f"cannot read {public_url(url)}: {reason}") from None

    def _list_remote(self, url: str) -> tuple[list[File], list[str] | None]:
        """Returns the files and the folders. The folders are None if `url` is a single file."""
        file_system, root = fsspec.core.url_to_fs(url, **self._options)

        def file(path: str, key: str, info: Mapping[str, Any]) -> File:
            versions = [info[name] for name in _VERSION_FIELDS if info.get(name)]
            stamp = checksum(ascii(versions).encode()) if versions else None
            return File(path, info["size"], file_system.open, key, stamp)

        if not file_system.isdir(root) or url.lower().endswith((".zip", *TAR_ENDINGS)):
            return [file(os.path.basename(root), root, file_system.info(root))], None
        found = file_system.find(root, detail=True).items()
        files = [file(key[len(root) :].lstrip("/"), key, info) for key, info in found]
        # An object store represents an empty folder by a key that ends with a slash.
        folders = [f.path.rstrip("/") for f in files if f.key.endswith("/")]
        return [f for f in files if not f.key.endswith("/")], folders

    def _list_local(self, url: str) -> tuple[list[File], list[str] | None]:
        """Like `_list_remote`, for a local path."""
        root, opener = os.path.abspath(os.path.expanduser(url)), partial(open, mode="rb")
        if not os.path.isdir(root):
            return [_local_file(os.path.basename(root), root, opener, os.stat(root))], None
        found = list(self._walk(root, "", opener, frozenset()))
        folders = [item for item in found if isinstance(item, str)]
        return [item for item in found if isinstance(item, File)], folders

    def _walk(
        self, folder: str, prefix: str, opener: Any, above: frozenset[str]
    ) -> Iterator[File | str]:
        """Yields files, and folders' paths. `above` holds the ancestors, to stop symlink loops."""
        with os.scandir(folder) as found:
            entries = list(found)
        above |= {os.path.realpath(folder)}
        for entry in entries:
            path = prefix + entry.name
            if entry.is_file():
                yield _local_file(path, entry.path, opener, entry.stat())
            elif not entry.is_dir():
                if entry.is_symlink():  # A broken link is listed, to be reported as a bad input.
                    yield File(path, 0, opener, entry.path)
                else:
                    pass_over([path], "not a regular file")
            elif entry.path != self._dataset and os.path.realpath(entry.path) not in above:
                yield path
                if not entry.name.startswith("."):
                    yield from self._walk(entry.path, f"{path}/", opener, above)


def identity_of(place: str) -> str:
    """Returns the canonical path or URL by which a later import recognises this source."""
    return public_url(place).rstrip("/") if "://" in place else os.path.realpath(place)


def _local_file(path: str, key: str, opener: Callable[[str], Any], status: os.stat_result) -> File:
    # The stamp includes ctime, which unlike mtime cannot be set back. A ctime in whole seconds is
    # too coarse to show every change, so the file then has no stamp.
    changed = status.st_ctime_ns
    stamp = hash((status.st_size, status.st_mtime_ns, changed)) if changed % 10**9 else None
    return File(path, status.st_size, opener, key, stamp)


def _parent(path: str) -> str:
    return path.rpartition("/")[0]


def _ordered(files: list[File]) -> list[File]:
    return sorted(files, key=lambda file: natural_key(file.path))


def _matches(path: str, patterns: Sequence[str]) -> bool:
    """A pattern may match the whole path, its end, or a folder in it, in any letter case."""
    return any(
        fnmatch.fnmatchcase(path.lower(), form.format(pattern.lower().strip("/")))
        for pattern in patterns
        for form in ("{}", "*/{}", "{}/*", "*/{}/*")
    )
