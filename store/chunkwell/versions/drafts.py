"""The record of an unfinished `add_column`, from which another run can go on."""

import re
import time
from contextlib import suppress
from typing import Any, NamedTuple

from chunkwell.storage.base import Storage
from chunkwell.versions import lease, log
from chunkwell.versions.branch import Point, branch_of
from chunkwell.versions.manifest import seal, unseal
from chunkwell_encoders.base import Damaged, checksum
from chunkwell_encoders.format.chunk_index import ChunkIndex

FOLDER = "drafts"
KEY = re.compile(rf"{FOLDER}/[0-9a-f]{{16}}")


class DraftRecord(NamedTuple):
    lease: str
    """The prefix of the lease that keeps its files."""
    function: str
    """A digest of the column's kind, and of the function's code and columns."""
    versions: list[Point]
    """What gc must keep. `chunks` follows the stored rows of the first."""
    commit: str
    """The id of that first version."""
    chunks: ChunkIndex

    def encode(self) -> bytes:
        return seal(self._asdict() | {"chunks": self.chunks.to_json()})

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "DraftRecord":
        versions = [Point(str(branch), int(number)) for branch, number in fields["versions"]]
        if not (versions and re.fullmatch("[0-9a-f]+", fields["lease"])):
            raise Damaged("it names no version or no lease")
        chunks = ChunkIndex.from_json(fields["chunks"])
        return cls(fields["lease"], fields["function"], versions, fields["commit"], chunks)


def key_of(storage: Storage, column: str) -> str:
    return f"{FOLDER}/{checksum(ascii([branch_of(storage).id, column]).encode()):016x}"


def read_draft(storage: Storage, key: str) -> DraftRecord | None:
    """A damaged record counts as none, since it only spares work."""
    with suppress(Damaged, KeyError, TypeError, ValueError):
        return DraftRecord.from_json(unseal(log.read_if_present(storage, key) or b""))
    return None


def versions_in_use(storage: Storage) -> set[Point]:
    oldest = time.time() - lease.LIFETIME_SECONDS
    keys = [f.key for f in storage.list(FOLDER) if KEY.fullmatch(f.key) and f.modified >= oldest]
    records = filter(None, (read_draft(storage, key) for key in keys))
    return {point for record in records for point in record.versions}
