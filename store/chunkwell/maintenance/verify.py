"""Checks every file of a version, and names what is damaged."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from chunkwell.errors import CorruptionError, Damage
from chunkwell.read.column import ColumnReader
from chunkwell.read.tables import Snapshot
from chunkwell.storage.base import MissingFile
from chunkwell.versions import log
from chunkwell.versions.deleted import load_deletions
from chunkwell.versions.tree import Trees
from chunkwell_encoders.base import Damaged
from chunkwell_encoders.format.chunk_index import ChunkIndex, Entry

_LISTED = 20


def verify(snapshot: Snapshot, names: Sequence[str]) -> None:
    damage = tuple(_find_damage(snapshot, names))
    if damage:
        lines = [f"dataset {snapshot.storage.name} is damaged; restore these files from a copy:"]
        lines += [f"  {item}" for item in damage[:_LISTED]]
        if len(damage) > _LISTED:
            lines.append(f"  and {len(damage) - _LISTED} more, listed in this error's .damage")
        error = CorruptionError("\n".join(lines))
        error.damage = damage
        raise error


def _find_damage(snapshot: Snapshot, names: Sequence[str]) -> Iterator[Damage]:
    """Reads and decodes everything afresh, trusting no cache."""
    storage, manifest = snapshot.storage.uncached(), snapshot.manifest
    try:
        log.read_version(storage, manifest.version)
    except CorruptionError as error:
        yield Damage(log.manifest_key(manifest.version), None, range(0), str(error))
    trees = Trees(storage)
    try:
        number = load_deletions(trees, manifest).row_number
    except CorruptionError as error:
        yield Damage("index", None, range(0), str(error))
        return
    for name in names:
        column = manifest.columns[name]
        for item in _check_node(trees, ColumnReader(trees, name, column), column.table, 0):
            yield item._replace(rows=range(number(item.rows.start), number(item.rows.stop)))


def _check_node(
    trees: Trees, reader: ColumnReader, node: ChunkIndex, first: int
) -> Iterator[Damage]:
    for offset, entry in zip(node.starts, node.entries, strict=False):
        start = first + offset
        try:
            if entry.height:
                yield from _check_node(trees, reader, trees.page(entry), start)
            else:
                yield from _check_chunk(reader, start, entry)
        except (CorruptionError, MissingFile) as error:
            yield Damage(entry.key, reader.name, range(start, start + entry.rows), _reason(error))


def _check_chunk(reader: ColumnReader, start: int, entry: Entry) -> Iterator[Damage]:
    chunk = reader.open_whole(start, entry)
    if chunk.direct and chunk.stride and reader.codec.plain_size:
        with suppress(Damaged):
            chunk.copy_runs([(0, entry.rows)], memoryview(bytearray(entry.footer)))
            return
    damage = None
    for row in range(start, chunk.end):
        try:
            reader.value(row)
        except CorruptionError as error:
            if damage and damage.rows.stop == row:
                damage = damage._replace(rows=range(damage.rows.start, row + 1))
                continue
            if damage:
                yield damage
            damage = Damage(entry.key, reader.name, range(row, row + 1), _reason(error))
    if damage:
        yield damage


def _reason(error: Exception) -> str:
    _, damaged, reason = str(error).rpartition(" is damaged: ")
    return reason.partition(". Restore")[0] if damaged else "the file is missing"
