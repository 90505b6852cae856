"""Pairs a source's inputs with the entries of a ledger.

An input matches an entry that has its stamp, or else one that has the row which it gives now.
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
from chunkwell.write.column import Sample
from chunkwell_encoders.base import Array

NO_MATCH = -1


class _Index:
    """Finds entries by a key, each once and equal ones in order. A dict would be far larger."""

    def __init__(self, keys: Array, is_free: Array) -> None:
        self._order, self._is_free = np.argsort(keys, kind="stable"), is_free
        self._keys, self._passed = keys[self._order], np.zeros(len(keys) + 1, np.int64)

    def take(self, key: int) -> int:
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
    """Entries of this source go by their whole paths, and those of others by their base names.

    Args:
        was_skipped: the entries of bad inputs that this import may skip again.
        may_be_random: whether the source is a Python one, whose function's code is unchanged.
    """

    def __init__(
        self, ledger: Array, encoder: Encoder, was_skipped: Array, may_be_random: bool
    ) -> None:
        origins, sources, stamps, contents = ledger.T
        self.is_own = sources == np.uint64(encoder.source)
        self.is_free = contents != UNKNOWN
        """The entries with rows that no input has matched."""
        keys = np.where(self.is_own, origins, origins & np.uint64(BASE_NAME_BITS))
        self._encoder, self._keys = encoder, set(np.unique(keys).tolist())
        self._by_stamp = _Index(origins ^ stamps, self.is_free)
        self._by_content = _Index(keys ^ contents, self.is_free)
        self._in_order = _Index(keys, self.is_free) if may_be_random else None
        self._skips = Counter(origins[was_skipped].tolist())
        self.entries, self.origins, self.stamps = array("q"), array("Q"), array("Q")
        """For each input."""
        self.retried: dict[int, Outcome] = {}
        """By their places, the inputs that were skipped before."""
        self.suspects: dict[int, str] = {}
        """By origin, the first input that might have matched and did not."""

    def _keys_for(self, origin: int) -> list[int]:
        return [key for key in (origin, origin & BASE_NAME_BITS, UNKNOWN) if key in self._keys]

    def run(self, inputs: Iterable[Input], workers: int) -> None:
        waiting: deque[tuple[int, Input]] = deque()

        def doubtful() -> Iterator[Input]:
            for one in inputs:
                origin, stamp = self._encoder.keys_of(one)
                self.origins.append(origin)
                self.stamps.append(stamp)
                self.entries.append(self._by_stamp.take(origin ^ stamp) if stamp else NO_MATCH)
                if self.entries[-1] == NO_MATCH and self._keys_for(origin):
                    waiting.append((len(self.entries) - 1, one))
                    yield one

        work = partial(self._encoder.outcomes, self._encoder.dry_run)
        for outcome in in_parallel(doubtful(), work, workers):
            if isinstance(outcome.result, MissingExtraError):
                raise MissingExtraError(outcome.problem)
            place, one = waiting.popleft()
            self.entries[place] = self._by_row(one, outcome)
            if self.entries[place] == NO_MATCH:
                self._note_unmatched(place, outcome)

    def _by_row(self, one: Input, outcome: Outcome) -> int:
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

    def _note_unmatched(self, place: int, outcome: Outcome) -> None:
        origin, _, _, content = outcome.entry
        skips = origin if self._skips[origin] else UNKNOWN
        # The first release's rows have no entries for the items that its function left out.
        if self._skips[skips] or (content == LEFT_OUT and UNKNOWN in self._keys):
            self._skips[skips] -= content != LEFT_OUT
            self.retried[place] = outcome._replace(result=None if content else outcome.result)
        else:
            self.suspects.setdefault(origin, outcome.name if content else outcome.problem)
