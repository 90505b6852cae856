"""A storage that reads another through a disk cache."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from chunkwell.errors import UnreachableError
from chunkwell.pickles import reduced
from chunkwell.storage.base import ByteRange, FileInfo, MissingFile, Storage
from chunkwell.storage.disk_cache import DiskCache, footprint
from chunkwell_encoders.base import Buffer, checksum


class CachedStorage(Storage):
    """Serves chunks and pages from a disk cache, and downloads them from the origin on a miss.

    Those files never change and have random names, so a cached copy is never stale. Other files are
    always read from the origin, and their cached copies are used only when `offline`.
    """

    def __init__(self, origin: Storage, cache: DiskCache, offline: bool, pread: bool) -> None:
        self._origin, self._cache, self.offline, self._pread = origin, cache, offline, pread
        self.name, self.remote, self.cache_size = origin.name, origin.remote, cache.limit
        self.has_credentials = origin.has_credentials
        self.lacks_credentials = origin.lacks_credentials
        self._place = _location_hash(origin)
        self.fits = False
        """Whether the dataset fits in the cache.

        If it does not, files are not mapped, since a map keeps an evicted file's space in use.
        """

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("cached storage", self._origin, self._cache, self.offline, self._pread)

    def measure(self, size: int, chunks: int) -> None:
        self.fits = chunks * footprint(size // max(chunks, 1)) <= self._cache.limit
        self.remote = self._origin.remote or not self.fits

    def _cache_name(self, key: str) -> str:
        # The origin is part of the name, so that a dataset from elsewhere cannot plant files under
        # this one's ids.
        return f"{self._place:016x}-{checksum(key.encode()):016x}"

    def _require_origin(self, key: str) -> Storage:
        """Returns the origin and counts a miss. Raises if the mount is offline."""
        if self.offline:
            raise UnreachableError(
                f"{self.name}/{key} is not in the cache, and the mount is offline; "
                "mount it online and call warm() first"
            )
        self.misses += 1
        return self._origin

    def remember(self, key: str, data: bytes) -> None:
        if not self.offline:
            self._cache.put_whole(self._cache_name(key), data)

    def read(self, key: str) -> bytes:
        return self.read_many([key])[0]

    def read_many(self, keys: Sequence[str]) -> list[bytes]:
        found = {
            key: data
            for key in keys
            if (self.offline or key.startswith("index/"))
            and (data := self._cache.read_whole(self._cache_name(key))) is not None
        }
        if absent := [key for key in keys if key not in found]:
            if self.offline and not absent[0].startswith(("index/", "rows/")):
                raise MissingFile(f"{self.name}/{absent[0]} is not in the cache")
            try:
                fetched = self._require_origin(absent[0]).read_many(absent)
            except MissingFile:
                for key in absent:
                    # Any cached copy is from an earlier dataset at the same location.
                    self.forget(key)
                raise
            for key, data in zip(absent, fetched, strict=True):
                found[key] = data
                self._cache.put_whole(self._cache_name(key), data)
        return [found[key] for key in keys]

    def read_ranges(self, ranges: Sequence[ByteRange]) -> list[Buffer]:
        found: dict[ByteRange, Buffer] = {}
        for (key, size), wanted in _by_file(ranges).items():
            hits = self._cache.read(self._cache_name(key), size, [(r.start, r.end) for r in wanted])
            found.update((r, hit) for r, hit in zip(wanted, hits, strict=True) if hit is not None)
        if absent := [wanted for wanted in ranges if wanted not in found]:
            origin = self._require_origin(absent[0].key)
            for (key, size), wanted in _by_file(absent).items():
                spans = [(r.start, r.end) for r in wanted]
                for start, end in self._cache.bridges(self._cache_name(key), size, spans):
                    absent.append(ByteRange(key, start, end, size))
            found.update(zip(absent, origin.read_ranges(absent), strict=True))
            whole = [r for r in absent if len(found[r]) == r.end - r.start]
            for (key, size), wanted in _by_file(whole).items():
                self._cache.fill(self._cache_name(key), size, [(r.start, found[r]) for r in wanted])
        return [found[wanted] for wanted in ranges]

    def map(self, key: str, size: int) -> memoryview | None:
        return (
            self._cache.map(self._cache_name(key), size) if self.fits and not self._pread else None
        )

    def path(self, key: str, size: int) -> str | None:
        is_mappable = self.fits and not self._pread
        return self._cache.path_if_whole(self._cache_name(key), size) if is_mappable else None

    def forget(self, key: str) -> Storage:
        self._cache.forget(self._cache_name(key))
        return self._require_origin(key)

    def uncached(self) -> Storage:
        return self if self.offline else self._origin

    def check_writable(self) -> None:
        self._require_origin("versions").check_writable()

    def check_can_commit(self) -> None:
        self._require_origin("versions").check_can_commit()

    def write(self, key: str, parts: Sequence[Buffer]) -> None:
        self._require_origin(key).write(key, parts)

    def write_many(self, files: Mapping[str, bytes]) -> None:
        self._require_origin("index").write_many(files)

    def sync(self, folder: str) -> None:
        self._require_origin(folder).sync(folder)

    def create(self, key: str, data: bytes) -> bool:
        return self._require_origin(key).create(key, data)

    def replace(self, key: str, data: bytes, durable: bool = True) -> None:
        self._require_origin(key).replace(key, data, durable)

    def list(self, folder: str) -> Iterator[FileInfo]:
        return self._require_origin(folder).list(folder)

    def delete(self, keys: Iterable[str]) -> None:
        self._require_origin("chunks").delete(keys)


def _location_hash(origin: Storage) -> int:
    return checksum(os.fsencode(origin.identity))


def _by_file(ranges: Sequence[ByteRange]) -> dict[tuple[str, int], list[ByteRange]]:
    files = defaultdict(list)
    for wanted in ranges:
        files[wanted.key, wanted.file_size].append(wanted)
    return files
