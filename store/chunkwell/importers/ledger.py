"""The ledger: the list of inputs that a dataset has imported, which lets an import resume."""

import zlib
from array import array
from typing import Any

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
_PART_ENTRIES = 1 << 20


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

    Returns None if release 0.1 made or copied the dataset, or if a part is missing or
    damaged.
    """
    if "ledger" not in (head.manifest.imported or {}):
        return None
    try:
        parts = head.storage.read_many(head.manifest.ledger_keys)
    except MissingFile:
        return None
    if any(part[:8] != checksum(part[8:]).to_bytes(8, "little") for part in parts):
        return None
    columns = [np.frombuffer(zlib.decompress(part[8:]), "<u8").reshape(4, -1) for part in parts]
    return np.concatenate([no_entries(), *(part.T for part in columns)])


class LedgerWriter:
    """Each import writes a ledger of its own, which starts with the entries that it found."""

    def __init__(self, lease: Lease, earlier: Array) -> None:
        self._lease, self._earlier = lease, earlier
        self._pending, self.has_news = array("Q"), False
        self._name, self._parts, self._done = "", 0, 0

    def add(self, entry: Entry, is_news: bool) -> None:
        """Adds an entry. `is_news` says that the entry is worth a commit even on its own."""
        self._pending.extend(entry)
        self.has_news |= is_news

    def save(self) -> dict[str, Any]:
        """Makes the entries durable. Returns what the next commit must record of them."""
        added = np.frombuffer(self._pending, np.uint64).reshape(-1, 4)
        entries = np.concatenate([self._earlier, added]).astype("<u8", copy=False)
        self._name = self._name or self._lease.new_id()
        for start in range(0, len(entries), _PART_ENTRIES):
            data = zlib.compress(entries[start : start + _PART_ENTRIES].T.tobytes(), 1)
            sealed = [checksum(data).to_bytes(8, "little"), data]
            self._lease.storage.write(f"imports/{self._name}-{self._parts}", sealed)
            self._parts += 1
        if len(entries):
            self._lease.storage.sync("imports")
        self._earlier, self._pending = no_entries(), array("Q")
        self._done += len(entries)
        self.has_news = False
        # Release 0.1 resumes only if `names` is its digest of the inputs' names. No digest
        # is -1, so that release refuses to resume this import.
        return {"done": self._done, "names": -1, "ledger": self._name, "ledger_parts": self._parts}
