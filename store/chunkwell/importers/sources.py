"""The files to import: in a folder, alone, or in a zip or tar that is read in place."""

import fnmatch
import io
import os
import re
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from typing import IO, Any

import fsspec

from chunkwell.errors import InputError
from chunkwell.storage.secrets import public_url, scrub
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# Deflate cannot pass about 1,030, and nothing real under this size comes near it.
_MAX_EXPANSION, _ALWAYS_EXPANDS_TO = 1000, 256 << 20
_DIGITS = re.compile("[0-9]+")
_CLUTTER = re.compile(r"(^|/)(\.[^/]|__macosx(/|$)|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """Within the source, with slashes. Only ever a name: nothing is written there."""
    size: int
    opener: Callable[[str], IO[bytes]] = field(compare=False)
    key: str = ""
    """What the opener knows it by."""

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def stem(self) -> str:
        return os.path.splitext(self.path)[0]

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    def open(self) -> IO[bytes]:
        return self.opener(self.key)

    def read(self, size: int = -1) -> bytes:
        if size < 0 and self.size > MAX_SAMPLE_BYTES:
            raise InputError(f"it is over the limit of {MAX_SAMPLE_BYTES >> 30} GiB")
        with self.open() as stream:
            return stream.read(size)


def natural(text: str) -> str:
    """A key that sorts "frame2" before "frame10", and a folder's files together."""
    padded = _DIGITS.sub(lambda digits: digits[0].zfill(20), text)
    return f"{padded.replace('/', chr(1))}\0{text}"


class Sources(ExitStack):
    """Opens sources, and closes their archives at the end."""

    def __init__(self, options: Mapping[str, Any] | None) -> None:
        super().__init__()
        self._options = dict(options or {})

    def files(
        self,
        place: Any,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        without: str = "",
    ) -> list[File]:
        """In natural order, leaving out clutter and the folder `without`, which may be inside."""
        url = os.fspath(place)
        try:
            files = self._list(url)
        except (OSError, zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
            reason = "it does not exist" if isinstance(error, FileNotFoundError) else str(error)
            reason = scrub(reason, url, self._options)
            raise InputError(f"cannot read {public_url(url)}: {reason}") from None
        inside = os.path.abspath(without) + "/" if without else "\0"
        files = [f for f in files if not is_clutter(f.path) and not f.key.startswith(inside)]
        files = [
            f for f in files if (not include or _matches(f, include)) and not _matches(f, exclude)
        ]
        return sorted(files, key=lambda file: natural(file.path))

    def _list(self, url: str) -> list[File]:
        opener: Callable[[str], Any] = partial(open, mode="rb")
        if "://" in url:
            file_system, root = fsspec.core.url_to_fs(url, **self._options)
            opener = file_system.open
            if file_system.isdir(root) and not url.lower().endswith((".zip", *TAR_ENDINGS)):
                found = file_system.find(root, detail=True).items()
                return [
                    File(key[len(root) :].lstrip("/"), i["size"], opener, key) for key, i in found
                ]
            size = file_system.size(root)
        elif os.path.isdir(root := os.path.abspath(os.path.expanduser(url))):
            return list(_walk(root, "", opener, frozenset()))
        else:
            size = os.path.getsize(root)
        single = File(os.path.basename(root), size, opener, root)
        return self.members(single) if is_archive(single) else [single]

    def __reduce__(self) -> tuple[Any, ...]:
        return Sources, (self._options,)

    def members(self, file: File) -> list[File]:
        archive = _Archive(file)
        self.callback(archive.close)
        sizes = archive.open()
        return [
            File(re.sub(r"^(\./|/)+", "", key.replace("\\", "/")), size, archive.member, key)
            for key, size in sizes.items()
        ]


class _Archive:
    """A zip or tar. A pickled one opens again where it is first read."""

    def __init__(self, file: File) -> None:
        self._file, self._closing, self._lock = file, ExitStack(), threading.Lock()
        self._read: Callable[[str], IO[bytes]] | None = None
        self.close = self._closing.close

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archive, (self._file,)

    def open(self) -> dict[str, int]:
        """Each member's size."""
        stream = self._closing.enter_context(self._file.open())
        if self._file.suffix == ".zip":
            zipped = self._closing.enter_context(zipfile.ZipFile(stream))
            sizes = {i.filename: i.file_size for i in zipped.infolist() if not i.is_dir()}
            check_expansion(self._file, sum(sizes.values()))
            self._read = zipped.open
            return sizes
        tar = self._closing.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
        members, total = {}, 0
        for member in tar:
            check_expansion(self._file, total := total + member.size)
            if member.isfile() or member.islnk() or member.issym():
                members[member.name] = member
        self._read = lambda key: io.BytesIO((tar.extractfile(members[key]) or io.BytesIO()).read())
        return {name: member.size for name, member in members.items()}

    def member(self, key: str) -> IO[bytes]:
        with self._lock:  # A tar's members share one file position.
            while self._read is None:
                self.open()
            return self._read(key)


def check_expansion(archive: File, size: int) -> None:
    if size > max(_MAX_EXPANSION * archive.size, _ALWAYS_EXPANDS_TO):
        raise InputError(
            f"{archive.path} expands to over {_MAX_EXPANSION:,} times its size, the limit; "
            "if you trust it, extract it and import the folder"
        )


def is_clutter(path: str) -> bool:
    return bool(_CLUTTER.search(path.replace("../", "")))


def is_archive(file: File) -> bool:
    return file.path.lower().endswith((".zip", *TAR_ENDINGS))


def _walk(folder: str, prefix: str, opener: Any, above: frozenset[str]) -> Iterator[File]:
    if (real := os.path.realpath(folder)) in above:  # A link to one of its own parents.
        return
    with os.scandir(folder) as found:
        entries = list(found)
    for entry in entries:
        if not entry.is_dir():
            # A broken link is listed, so that it is reported and not passed over.
            size = entry.stat().st_size if entry.is_file() else 0
            if entry.is_file() or entry.is_symlink():
                yield File(prefix + entry.name, size, opener, entry.path)
        elif not entry.name.startswith("."):
            yield from _walk(entry.path, f"{prefix}{entry.name}/", opener, above | {real})


def _matches(file: File, patterns: Sequence[str]) -> bool:
    """A pattern may match the whole path, its end, or a folder in it, in any letter case."""
    path = file.path.lower()
    return any(
        fnmatch.fnmatchcase(path, form.format(pattern.lower().strip("/")))
        for pattern in patterns
        for form in ("{}", "*/{}", "{}/*", "*/{}/*")
    )


def unwrapped(files: list[File], keep: int = 0) -> list[File]:
    """The files without the folders that hold them all, apart from the last `keep` of those."""
    levels = zip(*{tuple(file.path.split("/")[:-1]) for file in files}, strict=False)
    common = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    least_depth = min((file.path.count("/") for file in files), default=0)
    cut = len(
        "".join(f"{name}/" for name in common[: max(min(len(common), least_depth - keep), 0)])
    )
    return [replace(file, path=file.path[cut:]) for file in files] if cut else files
