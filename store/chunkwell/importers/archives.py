"""Zips and tars, whose members are read in any order."""

import io
import lzma
import posixpath
import re
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import IO, Any

from chunkwell.errors import InputError
from chunkwell.importers.files import File
from chunkwell.importers.report import note

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What reading a damaged archive raises."""
# Deflate cannot pass about 1,030, and nothing real under this size comes near it.
_MAX_EXPANSION, _ALWAYS_EXPANDS_TO = 1000, 256 << 20
_COPIED_BYTES, _MAX_LINKS = 1 << 20, 40


def is_archive(file: File) -> bool:
    return file.path.lower().endswith((".zip", *TAR_ENDINGS))


def check_expansion(archive: File, size: int) -> None:
    if size > max(_MAX_EXPANSION * archive.size, _ALWAYS_EXPANDS_TO):
        raise InputError(
            f"{archive.path} expands to over {_MAX_EXPANSION:,} times its size, the limit; "
            "if you trust it, extract it and import the folder"
        )


@contextmanager
def unpacked(file: File, blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """A temporary file of the blocks that a compressed one gives."""
    with tempfile.TemporaryFile() as copy:
        for block in blocks:
            check_expansion(file, copy.tell() + len(block))
            try:
                copy.write(block)
            except OSError as error:
                raise InputError(
                    f"{file.path} cannot be unpacked in {tempfile.gettempdir()} ({error}); "
                    "set TMPDIR to a folder with more room"
                ) from error
        yield copy


class _SharedMember(io.RawIOBase):
    """A tar's member that is read as it is needed, while other threads read others."""

    def __init__(self, content: IO[bytes], lock: AbstractContextManager[Any]) -> None:
        self._content, self._lock = content, lock

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._lock:
            return self._content.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            data = self._content.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Archive:
    """A pickled one opens again where it is first read.

    A compressed tar is unpacked once into a temporary file, since every step backwards in it would
    unpack it again from its start. With `copy`, so is a plain one, to be fetched only once.
    """

    def __init__(self, file: File, copy: bool = False) -> None:
        self._file, self._copy = file, copy
        # Opening a large member asks for its position, with the lock already held.
        self._closing, self._lock = ExitStack(), threading.RLock()
        self._read: Callable[[int], IO[bytes]] | None = None
        self.close = self._closing.close
        self.folders: list[str] = []
        self.damage = ""
        """Why a tar could not be listed to its end. The members before that can be read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._file, self._copy)

    def open(self) -> list[File]:
        """The members in their stored order, in which a name may repeat."""
        stream = self._closing.enter_context(self._file.open())
        listed = (
            self._open_zip(stream) if self._file.suffix.endswith(".zip") else self._open_tar(stream)
        )
        check_expansion(self._file, sum(size for _, size, _ in listed))
        return [
            File(_plain(name), size, self._member, f"{self._file.key}\0{number}", stamp)
            for number, (name, size, stamp) in enumerate(listed)
        ]

    def _member(self, key: str) -> IO[bytes]:
        with self._lock:  # A tar's members share one file position.
            while self._read is None:
                self.open()
            return self._read(int(key.rpartition("\0")[2]))

    def _open_zip(self, stream: IO[bytes]) -> list[tuple[str, int, int | None]]:
        zipped = self._closing.enter_context(zipfile.ZipFile(stream))
        self.folders = [_plain(info.filename) for info in zipped.infolist() if info.is_dir()]
        infos = [info for info in zipped.infolist() if not info.is_dir()]
        self._read = lambda number: zipped.open(infos[number])
        return [(info.filename, info.file_size, info.file_size << 32 | info.CRC) for info in infos]

    def _open_tar(self, stream: IO[bytes]) -> list[tuple[str, int, int | None]]:
        unpacking: Any = self._closing.enter_context(tarfile.open(fileobj=stream)).fileobj  # noqa: SIM115
        if self._copy or unpacking is not stream:
            unpacking.seek(0)
            blocks = iter(partial(self._next_block, unpacking), b"")
            stream = self._closing.enter_context(unpacked(self._file, blocks))
        found: list[tuple[tarfile.TarFile, tarfile.TarInfo]] = []
        try:
            for tar, member in self._tar_members(stream):
                found.append((tar, member))
        except DAMAGE as error:
            self.damage = self.damage or str(error)
        self.folders = [_plain(member.name) for _, member in found if member.isdir()]
        by_name = {posixpath.normpath(pair[1].name): pair for pair in found}
        found = [pair for pair in found if pair[1].isfile() or pair[1].islnk() or pair[1].issym()]
        contents = [_followed(pair, by_name) for pair in found]

        def read(number: int) -> IO[bytes]:
            tar, member = contents[number]
            if not (member.isfile() and (content := tar.extractfile(member))):
                raise InputError("it is a link to no file of the archive")
            if member.size <= _COPIED_BYTES:
                return io.BytesIO(content.read())
            return io.BufferedReader(_SharedMember(content, self._lock), _COPIED_BYTES)

        self._read = read
        return [
            (member.name, content.size, self._file.stamp)
            for (_, member), (_, content) in zip(found, contents, strict=True)
        ]

    def _next_block(self, unpacking: Any) -> bytes:
        try:  # read1 gives what comes before any damage.
            return bytes(getattr(unpacking, "read1", unpacking.read)(_COPIED_BYTES))
        except DAMAGE as error:
            self.damage = str(error)
            return b""

    def _tar_members(self, stream: IO[bytes]) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        """tarfile stops without a word at a damaged header, and between tars that were joined."""
        start, size = 0, stream.seek(0, io.SEEK_END)
        while start < size:
            stream.seek(start)
            tar = tarfile.TarFile(fileobj=stream)
            for member in tar:
                if tar.offset > size:
                    raise EOFError(f"it is cut short inside {member.name}")
                yield tar, member
            if tar.offset == size:
                note("the tar has no end mark, so it may have been cut short", self._file.path)
            end, start = start, _past_zeros(stream, tar.offset)
            if start == end:
                raise tarfile.ReadError(f"the header at byte {start:,} is damaged")


def _past_zeros(stream: IO[bytes], position: int) -> int:
    """The start of the next block of a tar that is not all zeros, or the tar's end."""
    stream.seek(position)
    while (block := stream.read(tarfile.BLOCKSIZE)) and not block.strip(b"\0"):
        position += len(block)
    return position


def _followed(pair: tuple[Any, Any], by_name: dict[str, tuple[Any, Any]]) -> tuple[Any, Any]:
    """Where a link leads. tarfile would search all the members for each."""
    for _ in range(_MAX_LINKS):
        member = pair[1]
        if not (member.islnk() or member.issym()):
            break
        folder = posixpath.dirname(member.name) if member.issym() else ""
        pair = by_name.get(posixpath.normpath(posixpath.join(folder, member.linkname)), pair)
    return pair


def _plain(name: str) -> str:
    return re.sub(r"^(\./|/)+", "", name.replace("\\", "/")).rstrip("/")
