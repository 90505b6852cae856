"""A source's file, which may be local, remote or in an archive, and helpers for its path."""

import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO

from chunkwell.errors import InputError
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

_DOUBLE_SUFFIXES = (".nii.gz", ".h5.gz", ".h5.zip")
_DIGITS = re.compile("[0-9]+")
_CLUTTER = re.compile(r"(^|/)(\.[^/]|__macosx(/|$)|thumbs\.db$|desktop\.ini$)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class File:
    path: str
    """The path within the source, with forward slashes. It is only a name, and never written to."""
    size: int
    opener: Callable[[str], IO[bytes]] = field(compare=False)
    key: str = ""
    """The argument for `opener`. For an archive's member: the archive's key, a NUL and an index."""
    stamp: int | None = field(default=None, compare=False)
    """A number that changes whenever the content does, or None if only reading can tell."""

    @classmethod
    def named(cls, path: str) -> "File":
        """Returns a placeholder that has only a path, and reads as empty."""
        return cls(path, 0, lambda _: io.BytesIO())

    @property
    def place_in_archive(self) -> int | None:
        """The file's index among its archive's members, or None if it is not in an archive."""
        _, is_member, place = self.key.rpartition("\0")
        return int(place) if is_member else None

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    @property
    def stem(self) -> str:
        return self.path[: len(self.path) - len(self.suffix)]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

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


def suffix_of(path: str) -> str:
    """Returns the extension in lower case. Some, such as ".nii.gz", have two parts."""
    path = path.lower()
    stem, suffix = os.path.splitext(path)
    return os.path.splitext(stem)[1] + suffix if path.endswith(_DOUBLE_SUFFIXES) else suffix


def describe_suffixes(files: Iterable[File]) -> str:
    """Describes files by their five commonest extensions, as in "120 .jpg, 3 .txt"."""
    counts = Counter(file.suffix or "no extension" for file in files).most_common(5)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts)


def natural_key(text: str) -> str:
    """Returns a sort key that puts "frame2" before "frame10", and a folder's files together."""
    padded = _DIGITS.sub(lambda digits: digits[0].zfill(20), text)
    return f"{padded.replace('/', chr(1))}\0{text}"


def is_clutter(path: str) -> bool:
    """Whether a path is hidden or made by the operating system, like .DS_Store or Thumbs.db."""
    return bool(_CLUTTER.search(path.replace("../", "")))


def folders_above(folder: str) -> list[str]:
    """Returns the folder and then each of its ancestors, up to the source's root, which is ""."""
    parts = folder.split("/") if folder else []
    return ["/".join(parts[:depth]) for depth in range(len(parts), -1, -1)]
