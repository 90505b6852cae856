"""Reads the members of zips and tars in any order."""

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

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""What reading a damaged archive raises."""
# Deflate's highest ratio is about 1,030, and real data does not come near it.
_MAX_EXPANSION = 1000
_ALWAYS_ALLOWED_BYTES = 256 << 20
"""Any archive may expand to this size, whatever the ratio."""
_BUFFER_BYTES, _MAX_LINKS = 1 << 20, 40
_TarEntry = tuple[tarfile.TarFile, tarfile.TarInfo]


def is_archive(file: File) -> bool:
    return file.path.lower().endswith((".zip", *TAR_ENDINGS))


def check_expansion(archive: File, size: int) -> None:
    """Guards against decompression bombs: raises if `size` is too large for this archive."""
    if size > max(_MAX_EXPANSION * archive.size, _ALWAYS_ALLOWED_BYTES):
        raise InputError(
            f"{archive.path} expands to over {_MAX_EXPANSION:,} times its size, the limit; "
            "if you trust it, extract it and import the folder"
        )


@contextmanager
def unpacked(file: File, blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """Writes `blocks`, the decompressed content of `file`, to a temporary file, and yields it."""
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
    """Streams a large member of a tar. `lock` guards the file position that all members share."""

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
    """A zip or tar file. After unpickling, it reopens itself when a member is first read.

    A compressed tar is unpacked once into a temporary file, since every backward seek would
    decompress it again from its start. With `copy`, a plain tar is copied there too, so that it is
    downloaded only once.
    """

    def __init__(self, file: File, copy: bool = False) -> None:
        self._file, self._copy = file, copy
        # The lock is reentrant: opening a large member seeks while the lock is already held.
        self._closing, self._lock = ExitStack(), threading.RLock()
        self._read: Callable[[int], IO[bytes]] | None = None
        self.close = self._closing.close
        self.folders: list[str] = []
        self.damage = ""
        """Why a tar could not be listed to its end. The members before that can be read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self._file, self._copy)

    def open(self) -> list[File]:
        """Opens the archive, and returns its members in stored order. A name may repeat."""
        stream = self._closing.enter_context(self._file.open())
        is_zip = self._file.suffix.endswith(".zip")
        listed = self._open_zip(stream) if is_zip else self._open_tar(stream)
        check_expansion(self._file, sum(size for _, size, _ in listed))
        return [
            File(_member_path(name), size, self._member, f"{self._file.key}\0{number}", stamp)
            for number, (name, size, stamp) in enumerate(listed)
        ]

    def _member(self, key: str) -> IO[bytes]:
        with self._lock:  # A tar's members share one file position.
            while self._read is None:
                self.open()
            return self._read(int(key.rpartition("\0")[2]))

    def _open_zip(self, stream: IO[bytes]) -> list[tuple[str, int, int | None]]:
        """Sets `_read` and `folders`, and returns each member's name, size and stamp."""
        zipped = self._closing.enter_context(zipfile.ZipFile(stream))
        self.folders = [_member_path(info.filename) for info in zipped.infolist() if info.is_dir()]
        infos = [info for info in zipped.infolist() if not info.is_dir()]
        self._read = lambda number: zipped.open(infos[number])
        return [(info.filename, info.file_size, info.file_size << 32 | info.CRC) for info in infos]

    def _open_tar(self, stream: IO[bytes]) -> list[tuple[str, int, int | None]]:
        """Like `_open_zip`. A link is listed with the size and content of its target."""
        tar_stream: Any = self._closing.enter_context(tarfile.open(fileobj=stream)).fileobj  # noqa: SIM115
        is_compressed = tar_stream is not stream
        if self._copy or is_compressed:
            tar_stream.seek(0)
            blocks = iter(partial(self._next_block, tar_stream), b"")
            stream = self._closing.enter_context(unpacked(self._file, blocks))
        found: list[_TarEntry] = []
        try:
            for tar, member in self._tar_members(stream):
                found.append((tar, member))
        except DAMAGE as error:
            self.damage = self.damage or str(error)
        self.folders = [_member_path(member.name) for _, member in found if member.isdir()]
        by_name = {posixpath.normpath(member.name): (tar, member) for tar, member in found}
        found = [
            (tar, member)
            for tar, member in found
            if member.isfile() or member.islnk() or member.issym()
        ]
        contents = [_link_target(entry, by_name) for entry in found]

        def read(number: int) -> IO[bytes]:
            tar, member = contents[number]
            if not (member.isfile() and (content := tar.extractfile(member))):
                raise InputError("it is a link to no file of the archive")
            if member.size <= _BUFFER_BYTES:
                return io.BytesIO(content.read())
            return io.BufferedReader(_SharedMember(content, self._lock), _BUFFER_BYTES)

        self._read = read
        return [
            (member.name, content.size, self._file.stamp)
            for (_, member), (_, content) in zip(found, contents, strict=True)
        ]

    def _next_block(self, tar_stream: Any) -> bytes:
        """Returns the tar's next decompressed bytes. Damage is recorded, and ends the stream."""
        try:  # Unlike read, read1 returns the bytes that precede any damage.
            return bytes(getattr(tar_stream, "read1", tar_stream.read)(_BUFFER_BYTES))
        except DAMAGE as error:
            self.damage = str(error)
            return b""

    def _tar_members(self, stream: IO[bytes]) -> Iterator[_TarEntry]:
        """Yields the members of one tar or of several concatenated ones, and raises at damage.

        tarfile alone stops silently at a damaged header, and at the end of the first tar.
        """
        start, size = 0, stream.seek(0, io.SEEK_END)
        while start < size:
            stream.seek(start)
            tar = tarfile.TarFile(fileobj=stream)
            for member in tar:
                if tar.offset > size:
                    raise EOFError(f"it is cut short inside {member.name}")
                yield tar, member
            if tar.offset == size:
                raise EOFError(
                    "it has no end mark, so it may be cut short; if it is whole, extract it and "
                    "import the folder, or pack it again"
                )
            end, start = start, _past_zeros(stream, tar.offset)
            if start == end:
                raise tarfile.ReadError(f"the header at byte {start:,} is damaged")


def _past_zeros(stream: IO[bytes], position: int) -> int:
    """Returns the offset of the tar's next block that is not all zeros, or else of its end."""
    stream.seek(position)
    while (block := stream.read(tarfile.BLOCKSIZE)) and not block.strip(b"\0"):
        position += len(block)
    return position


def _link_target(entry: _TarEntry, by_name: dict[str, _TarEntry]) -> _TarEntry:
    """Follows links to the member that they name. tarfile would scan all members for each link."""
    for _ in range(_MAX_LINKS):
        _, member = entry
        if not (member.islnk() or member.issym()):
            break
        folder = posixpath.dirname(member.name) if member.issym() else ""
        entry = by_name.get(posixpath.normpath(posixpath.join(folder, member.linkname)), entry)
    return entry


def _member_path(name: str) -> str:
    return re.sub(r"^(\./|/)+", "", name.replace("\\", "/")).rstrip("/")
