"""Converts between a version's rows and the int64 ids that users see.

A row's *key* is half its origin plus its number there, so a run of ids is a range of keys. Its id
is the key times `_STEP`, modulo 2**63. Ids therefore lie far apart, and one that a float has
rounded names no row.
"""

import numpy as np

from chunkwell.storage.base import Storage
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.row_ids import live_runs, load_ids
from chunkwell_encoders.base import Array, checksum
from chunkwell_encoders.format.deletions import Deletions

_STEP, _MASK = 1_000_003, (1 << 63) - 1
_INVERSE = pow(_STEP, -1, 1 << 63)
_IDS_AT_ONCE = 1 << 15  # They stay in the processor's cache.
_SLOTS_FOR_AN_ID = 128
"""A direct table is built only for a lookup with at least one id for this many of its slots."""
_FAR = 1 << 40
"""Keys this far apart have different origins. It is more than a direct table has rows."""
_LOW_BITS, _BLOCK_BITS, _NOT_FOUND = 47, 7, -128


class IdMap:
    """The ids of one version."""

    def __init__(self, storage: Storage, manifest: Manifest, deletions: Deletions) -> None:
        self._runs = runs = load_ids(storage, manifest)
        self._deletions, self._length = deletions, manifest.rows
        self._ends = runs[:, 2].cumsum()
        self._to_key = _first_keys(runs) - (self._ends - runs[:, 2])
        self._sorted: tuple[Array, Array, Array] | None = None
        self._direct: _DirectTable | None = None

    def of_stored(self, stored: Array) -> Array:
        run = 0 if len(self._ends) == 1 else self._ends.searchsorted(stored, "right")
        ids: Array = stored + self._to_key[run]
        ids *= _STEP
        ids &= _MASK
        return ids

    @property
    def _live(self) -> tuple[Array, Array, Array]:
        """For the runs of live rows in the order of their keys: first keys, counts, first rows."""
        if self._sorted is None:
            runs, _ = live_runs(self._runs, self._deletions)
            keys, counts = _first_keys(runs), runs[:, 2]
            order = keys.argsort(kind="stable")
            self._sorted = keys[order], counts[order], (counts.cumsum() - counts)[order]
        return self._sorted

    def rows_of(self, ids: Array) -> Array:
        """Returns the number of the row that has each int64 id, or -1 if there is none."""
        if not (self._length and len(ids)):
            return np.full(len(ids), -1)
        lows, counts, firsts = self._live
        if len(lows) > 1 and not self._direct and len(ids) > _IDS_AT_ONCE:
            self._direct = _DirectTable.within(_SLOTS_FOR_AN_ID * len(ids), lows, counts, firsts)
        if not (direct := self._direct) and len(lows) > 1:
            return self._search(ids)
        rows = np.empty(len(ids), np.int64)
        for start in range(0, len(ids), _IDS_AT_ONCE):
            some, found = ids[start : start + _IDS_AT_ONCE], rows[start : start + _IDS_AT_ONCE]
            _keys(some, found)
            if direct:
                direct.find(found)
            else:
                found -= lows[0]
            if found.view(np.uint64).max() >= self._length or some.min() < 0:
                doubts = (found.view(np.uint64) >= self._length) | (some < 0)
                found[doubts] = self._search(some[doubts])
        return rows

    def _search(self, ids: Array) -> Array:
        (lows, counts, firsts), keys = self._live, _keys(ids)
        run = lows.searchsorted(keys, "right") - 1
        offsets = keys - lows[run]
        is_found = (run >= 0) & (offsets < counts[run]) & (ids >= 0)
        return np.where(is_found, firsts[run] + offsets, -1)

    def digest(self, rows: int) -> str:
        """Equal for two versions whose first `rows` rows are the same rows, in the same order."""
        lows, _, firsts = self._live
        order = firsts.argsort()[: np.count_nonzero(firsts < rows)]
        to_key, starts = (lows - firsts)[order], firsts[order]
        is_new = np.diff(to_key, prepend=-_MASK) != 0
        facts = np.concatenate([[min(rows, self._length)], to_key[is_new], starts[is_new]])
        return f"{checksum(facts.tobytes()):016x}"


def _first_keys(runs: Array) -> Array:
    keys: Array = (runs[:, 0] >> 1) + runs[:, 1]
    return keys


def _keys(ids: Array, out: Array | None = None) -> Array:
    keys: Array = np.multiply(ids, _INVERSE, out=out)
    keys &= _MASK
    return keys


class _DirectTable:
    """A slot for each key from an origin's lowest to its highest, with the origins side by side.

    A key's row is the key, plus a number for its block of slots, plus a byte for its slot.
    Another origin's key gives no valid row with those, since it is `_FAR` away. Some rows are
    not found: where a byte is too small, or two origins share their top bits.
    """

    def __init__(self, lows: Array, counts: Array, firsts: Array, slots: Array) -> None:
        to_row, to_slot, ends = firsts - lows, slots - lows, slots + counts
        blocks = np.arange(0, ends[-1] + 1, 1 << _BLOCK_BITS)
        self._of_block = to_row[ends[:-1].searchsorted(blocks, "right")]
        cuts = np.sort(np.concatenate([blocks, slots, ends]), kind="stable")
        runs = ends[:-1].searchsorted(cuts, "right")
        rest = to_row[runs] - self._of_block[cuts >> _BLOCK_BITS]
        is_found = (slots[runs] <= cuts) & (cuts < ends[runs]) & (np.abs(rest) < -_NOT_FOUND)
        pieces = np.where(is_found, rest, _NOT_FOUND).astype(np.int8)
        self._of_slot = pieces.repeat(np.diff(cuts, append=cuts[-1] + 1))
        self._to_slot = to_slot[:1]
        if (to_slot != to_slot[0]).any():
            self._to_slot = np.zeros((_MASK >> _LOW_BITS) + 1, np.int64)
            self._to_slot[lows >> _LOW_BITS] = to_slot

    @classmethod
    def within(cls, most: int, lows: Array, counts: Array, firsts: Array) -> "_DirectTable | None":
        """Returns None if the table would have over `most` slots."""
        gaps = np.append(1, lows[1:] - (lows + counts)[:-1])
        gaps[gaps > _FAR] = 1
        ends = (gaps + counts).cumsum()
        is_small = gaps.min() >= 0 and ends[-1] <= most
        return cls(lows, counts, firsts, ends - counts) if is_small else None

    def find(self, keys: Array) -> None:
        """Turns keys into rows in place. Those that it does not find become invalid numbers."""
        slots = keys + self._to_slot.take(keys >> _LOW_BITS if len(self._to_slot) > 1 else 0)
        keys += (own := self._of_slot.take(slots, mode="clip"))
        slots >>= _BLOCK_BITS
        keys += self._of_block.take(slots, mode="clip")
        if own.min() == _NOT_FOUND:
            keys[own == _NOT_FOUND] = -1
