"""Pairs a source's inputs with the entries of a ledger.

An input matches an entry with the same origin and stamp. Failing that, its row is made, and it
matches an entry with the same fingerprint.
"""

from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.encoding import LEFT_OUT, BatchOutcome, Encoder, Outcome, in_parallel
from chunkwell.importers.ledger import BASE_NAME_BITS, CONTENT, UNKNOWN
from chunkwell.importers.plan import Input, InputBatch, Row, holds_iterator
from chunkwell.importers.report import note
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Sample

NO_MATCH = -1


class _Index:
    """Finds ledger entries by key, using sorted arrays since a dict would be far larger.

    Several indexes share `is_free`, so that each entry is taken only once.
    """

    def __init__(self, keys: Array, is_free: Array) -> None:
        self._order, self._is_free = np.argsort(keys, kind="stable"), is_free
        self._keys, self._passed = keys[self._order], np.zeros(len(keys) + 1, np.int64)
        """At the first position of each key, `_passed` counts its entries already visited."""

    def take(self, key: int) -> int:
        """Returns the first free entry with this key and marks it taken, or returns `NO_MATCH`."""
        first = int(self._keys.searchsorted(np.uint64(key)))
        place = first + int(self._passed[first])
        while place < len(self._keys) and int(self._keys[place]) == key:
            entry, place = int(self._order[place]), place + 1
            self._passed[first] += 1
            if self._is_free[entry]:
                self._is_free[entry] = False
                return entry
        return NO_MATCH

    def take_all(self, keys: Array) -> Array:
        """Does as `take` for each key in turn."""
        found, waiting = np.full(len(keys), NO_MATCH), np.argsort(keys, kind="stable")
        while len(waiting):
            own = keys[waiting]
            firsts, turns = (
                self._keys.searchsorted(own),
                np.arange(len(own)) - own.searchsorted(own),
            )
            places = firsts + self._passed[firsts] + turns
            is_there = (places < len(self._keys)) & (self._keys.take(places, mode="clip") == own)
            np.add.at(self._passed, firsts[is_there], 1)
            waiting, entries = waiting[is_there], self._order[places[is_there]]
            is_free = self._is_free[entries]
            found[waiting[is_free]], self._is_free[entries] = entries[is_free], False
            waiting = waiting[~is_free]
        return found


class Matching:
    """Pairs inputs with entries: by whole path for this source's, and by base name for others'.

    Args:
        was_skipped: a mask of the entries of bad inputs that this import may skip again.
        may_be_random: whether this is the same Python source and function as in the last import,
            so that a row which differs may just be random.
    """

    def __init__(
        self, ledger: Array, encoder: Encoder, was_skipped: Array, may_be_random: bool
    ) -> None:
        origins, sources, stamps, contents = ledger.T
        self.is_own = sources == np.uint64(encoder.source)
        self.is_free = contents != UNKNOWN
        """A mask of the entries that no input has matched yet, apart from skipped ones."""
        keys = np.where(self.is_own, origins, origins & np.uint64(BASE_NAME_BITS))
        self._encoder, self._keys = encoder, set(np.unique(keys).tolist())
        self._by_stamp = _Index(origins ^ stamps, self.is_free)
        self._by_content = _Index(keys ^ contents, self.is_free)
        self._in_order = _Index(keys, self.is_free) if may_be_random else None
        self._skips = Counter(origins[was_skipped].tolist())
        self.entries, self.origins, self.stamps = array("q"), array("Q"), array("Q")
        """For each input: its entry's index or `NO_MATCH`, and its origin's and stamp's digests."""
        self.retried: dict[int, Outcome] = {}
        """The outcomes of inputs that an earlier import skipped, by position in the source."""
        self.suspects: dict[int, str] = {}
        """For each origin, the name of the first input that had candidates but matched none."""

    def _keys_for(self, origin: int) -> list[int]:
        """Returns the keys in the ledger under which an input from `origin` may be listed."""
        return [key for key in (origin, origin & BASE_NAME_BITS, UNKNOWN) if key in self._keys]

    def run(self, inputs: Iterable[Input | InputBatch], workers: int) -> None:
        """Matches every input, and records the results in this object's attributes."""
        waiting: deque[tuple[int, int, Input | InputBatch]] = deque()

        def unmatched_by_stamp() -> Iterator[Input | InputBatch]:
            """Matches inputs by stamp, and yields the others that might match by content."""
            for one in inputs:
                first, size = len(self.entries), one.size if isinstance(one, InputBatch) else 1
                origin, stamp = self._encoder.keys_of(one)
                entry = self._by_stamp.take(origin ^ stamp) if stamp else NO_MATCH
                self.origins += array("Q", [origin]) * size
                self.stamps += array("Q", [stamp]) * size
                self.entries += array("q", [entry]) * size
                if entry == NO_MATCH and self._keys_for(origin):
                    waiting.append((first, first + size, one))
                    yield one

        work = partial(self._encoder.outcomes, self._encoder.dry_run)
        for outcome in in_parallel(unmatched_by_stamp(), work, workers):
            place, end, one = waiting.popleft()
            size = len(outcome.contents) if isinstance(outcome, BatchOutcome) else 1
            if place + size < end:
                waiting.appendleft((place + size, end, one))
            if isinstance(outcome, BatchOutcome):
                self._match_batch(place, outcome)
            elif isinstance(outcome.result, MissingExtraError):
                raise MissingExtraError(outcome.problem)
            elif (entry := self._match_by_content(one, outcome)) != NO_MATCH:
                self.entries[place] = entry
            else:
                self._record_unmatched(place, outcome)

    def _match_batch(self, first: int, outcome: BatchOutcome) -> None:
        origin, contents, _, batch = outcome
        assert batch
        entries = np.full(len(contents), NO_MATCH, np.int64)
        for key in self._keys_for(origin):
            left = entries == NO_MATCH
            entries[left] = self._by_content.take_all(contents[left] ^ np.uint64(key))
        self.entries[first : first + len(entries)] = array("q", entries.tobytes())
        # Beyond those that may have been skipped, only the first unmatched row is recorded.
        for place in np.flatnonzero(entries == NO_MATCH)[: self._skips[origin] + 1].tolist():
            entry = origin, self._encoder.source, UNKNOWN, contents.item(place)
            self._record_unmatched(first + place, Outcome(batch.name_of(place), entry, None, None))

    def _match_by_content(self, one: Input | InputBatch, outcome: Outcome) -> int:
        """Returns the entry that has this input's fingerprint, or `NO_MATCH`.

        If the row may be random, it is made a second time. If it then differs, fingerprints are
        useless, and the input takes the next free entry of its origin.
        """
        origin, _, _, content = outcome.entry
        if content == UNKNOWN:
            return NO_MATCH
        for key in self._keys_for(origin):
            if (entry := self._by_content.take(key ^ content)) != NO_MATCH:
                return entry
        was_skipped = self._skips[origin] and content == LEFT_OUT
        if self._in_order is None or was_skipped or isinstance(one, InputBatch):
            return NO_MATCH
        (again,) = self._encoder.row_outcomes(self._second_dry_run, [one])
        if again.entry[CONTENT] in (content, UNKNOWN):
            return NO_MATCH
        note("rows differ each time they are made, so earlier ones were not compared", "")
        return self._in_order.take(origin)

    def _second_dry_run(self, row: Row) -> list[Sample]:
        if holds_iterator(row):
            raise InputError("reading it again would not show whether its row is random")
        return self._encoder.dry_run(row)

    def _record_unmatched(self, place: int, outcome: Outcome) -> None:
        """Adds an input to `retried` if an earlier import skipped it, or else to `suspects`."""
        origin, _, _, content = outcome.entry
        # A ledger that is rebuilt from rows lacks the items that were left out.
        if self._skips[origin] or (content == LEFT_OUT and UNKNOWN in self._keys):
            if content != LEFT_OUT:
                self._skips[origin] -= 1
            error = outcome.result if content == UNKNOWN else None  # Samples are not kept.
            self.retried[place] = outcome._replace(result=error)
        else:
            self.suspects.setdefault(
                origin, outcome.problem if content == UNKNOWN else outcome.name
            )
