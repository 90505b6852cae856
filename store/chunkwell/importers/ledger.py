"""The ledger: the list of inputs that a dataset has imported, which lets an import resume."""

import zlib
from array import array
from contextlib import suppress
from typing import Any

import lz4.block  # type: ignore[import-untyped]
import numpy as np

from chunkwell.read.tables import Snapshot
from chunkwell.storage.base import MissingFile
from chunkwell.versions.lease import Lease
from chunkwell_encoders.base import Array, checksum

ORIGIN, SOURCE, STAMP, CONTENT = range(4)
"""The columns of a ledger. Each is a digest, or `UNKNOWN`."""
UNKNOWN = 0
"""In the `CONTENT` column, this marks an input that was skipped as bad."""
BASE_NAME_BITS = 0xFFFFFFFF << 32
Entry = tuple[int, int, int, int]
_PART_ENTRIES = 1 << 18
_LZ4_SEED = 1
"""A release that knows only zlib parts takes one with this seed for damaged, and compares rows."""


def digest(*values: Any) -> int:
    """Returns a 64-bit hash of text, numbers and tuples of them. It is never `UNKNOWN`."""
    return checksum(ascii(values).encode()) or 1


def origin_digest(path: str) -> int:
    """Returns a hash of a path, whose `BASE_NAME_BITS` depend only on the file's base name.

    Those bits stay the same when the file is reached through other folders.
    """
    return digest(path.rpartition("/")[2]) & BASE_NAME_BITS | digest(path) & ~BASE_NAME_BITS


def no_entries() -> Array:
    return np.zeros((0, 4), np.uint64)


def read_ledger(head: Snapshot) -> Array | None:
    """Returns the ledger, with a row for each entry.

    Returns None if it was not copied with the dataset, or if a part is missing or damaged.
    """
    if "ledger" not in (head.manifest.imported or {}):
        return None
    parts = [no_entries()]
    with suppress(MissingFile):
        for part in head.storage.read_many(head.manifest.ledger_keys):
            seal, packed = int.from_bytes(part[:8], "little"), part[8:]
            if seal == checksum(packed, _LZ4_SEED):
                data = lz4.block.decompress(packed)
            elif seal == checksum(packed):
                data = zlib.decompress(packed)
            else:
                return None
            parts.append(np.frombuffer(data, "<u8").reshape(4, -1).T)
        return np.concatenate(parts)
    return None


class LedgerWriter:
    """Each import writes a ledger of its own, which starts with the entries that it found."""

    def __init__(self, lease: Lease, earlier: Array) -> None:
        self._lease, self._single, self.has_news = lease, array("Q"), False
        self._pending = [earlier.T]
        """The entries that come before `_single` and are not written yet, with a column each."""
        self._name, self._parts, self._done, self._unwritten = "", 0, 0, 0

    def add(self, entry: Entry, is_news: bool) -> None:
        """Adds an entry. `is_news` says that the entry is worth a commit even on its own."""
        self._single.extend(entry)
        self.has_news |= is_news

    def add_rows(self, origin: int, source: int, contents: Array) -> None:
        """Adds an entry with no stamp for each fingerprint."""
        entries = np.empty((4, len(contents)), np.uint64)
        entries[ORIGIN], entries[SOURCE] = origin, source
        entries[STAMP], entries[CONTENT] = UNKNOWN, contents
        self._pending += [self._singles(), entries]
        self.has_news, self._unwritten = True, self._unwritten + len(contents)
        if self._unwritten >= _PART_ENTRIES:
            self._write()

    def _singles(self) -> Array:
        entries, self._single = self._single, array("Q")
        return np.frombuffer(entries, np.uint64).reshape(-1, 4).T

    def _write(self) -> None:
        entries = np.concatenate([*self._pending, self._singles()], 1)
        self._name, count = self._name or self._lease.new_id(), entries.shape[1]
        for part in np.array_split(entries, max(count // _PART_ENTRIES, 1), 1) if count else ():
            data = lz4.block.compress(np.ascontiguousarray(part, "<u8"))
            sealed = [checksum(data, _LZ4_SEED).to_bytes(8, "little"), data]
            self._lease.storage.write(f"imports/{self._name}-{self._parts}", sealed)
            self._parts += 1
        self._pending, self._done, self._unwritten = [], self._done + count, 0

    def save(self) -> dict[str, Any]:
        """Makes the entries durable. Returns what the next commit must record of them."""
        self._write()
        if self._parts:
            self._lease.storage.sync("imports")
        self.has_news = False
        # Release 0.1 resumes only if `names` is its digest of the inputs' names. No digest
        # is -1, so that release refuses to resume this import.
        return {"done": self._done, "names": -1, "ledger": self._name, "ledger_parts": self._parts}
