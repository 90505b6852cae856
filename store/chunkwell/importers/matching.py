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
from chunkwell.importers.encoding import LEFT_OUT, Encoder, Outcome, in_parallel
from chunkwell.importers.ledger import BASE_NAME_BITS, CONTENT, UNKNOWN
from chunkwell.importers.plan import Input, Row, holds_iterator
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

    def run(self, inputs: Iterable[Input], workers: int) -> None:
        """Matches every input, and records the results in this object's attributes."""
        waiting: deque[tuple[int, Input]] = deque()

        def unmatched_by_stamp() -> Iterator[Input]:
            """Matches inputs by stamp, and yields the others that might match by content."""
            for one in inputs:
                origin, stamp = self._encoder.keys_of(one)
                self.origins.append(origin)
                self.stamps.append(stamp)
                self.entries.append(self._by_stamp.take(origin ^ stamp) if stamp else NO_MATCH)
                if self.entries[-1] == NO_MATCH and self._keys_for(origin):
                    waiting.append((len(self.entries) - 1, one))
                    yield one

        work = partial(self._encoder.outcomes, self._encoder.dry_run)
        for outcome in in_parallel(unmatched_by_stamp(), work, workers):
            if isinstance(outcome.result, MissingExtraError):
                raise MissingExtraError(outcome.problem)
            place, one = waiting.popleft()
            self.entries[place] = self._match_by_content(one, outcome)
            if self.entries[place] == NO_MATCH:
                self._record_unmatched(place, outcome)

    def _match_by_content(self, one: Input, outcome: Outcome) -> int:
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
        if self._in_order is None or (self._skips[origin] and content == LEFT_OUT):
            return NO_MATCH
        (again,) = self._encoder.outcomes(self._second_dry_run, [one])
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
        skip_key = origin if self._skips[origin] else UNKNOWN
        # A ledger rebuilt from release 0.1's rows lacks the items that were left out.
        if self._skips[skip_key] or (content == LEFT_OUT and UNKNOWN in self._keys):
            if content != LEFT_OUT:
                self._skips[skip_key] -= 1
            error = outcome.result if content == UNKNOWN else None  # Samples are not kept.
            self.retried[place] = outcome._replace(result=error)
        else:
            self.suspects.setdefault(
                origin, outcome.problem if content == UNKNOWN else outcome.name
            )
