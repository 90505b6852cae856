"""Compares a source with what a dataset has taken in, to find the inputs that are left to do.

An input counts as done if its stamp is in the ledger, or else if it gives the same row as before.
"""

from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from chunkwell.errors import DatasetExistsError, MissingExtraError
from chunkwell.importers.encoding import LEFT_OUT, Encoder, Outcome, in_parallel
from chunkwell.importers.ledger import (
    CONTENT,
    ORIGIN,
    SOURCE,
    UNKNOWN,
    digest,
    no_entries,
    read_ledger,
)
from chunkwell.importers.plan import Input, Plan, Row
from chunkwell.importers.report import Report, note
from chunkwell.importers.target import REPLACE_ADVICE, Target
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.versions import history
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest
from chunkwell.write.column import Sample
from chunkwell.write.copying import stored_rows
from chunkwell.write.rows import RowWriter
from chunkwell_encoders.base import Array

_NO_MATCH = -1


@dataclass
class Remainder:
    """What is left of a plan."""

    ledger: Array = field(default_factory=no_entries)
    done: Array = field(default_factory=lambda: np.zeros(0, bool))
    """For each of the plan's first inputs."""
    retried: set[str] = field(default_factory=set)
    """The names of inputs that were skipped before, and so may be skipped again."""
    is_reordered: bool = False
    """Whether the rows will not be in the source's order."""

    def inputs(self, plan: Plan) -> Iterator[Input]:
        if len(self.done) != plan.count or not self.done.all():
            for number, one in enumerate(plan.inputs()):
                if number >= len(self.done) or not self.done[number]:
                    yield one


class _Index:
    """Finds entries by a key, each once and equal ones in order. A dict would be far larger."""

    def __init__(self, keys: Array, is_free: Array) -> None:
        self._order, self._is_free = np.argsort(keys, kind="stable"), is_free
        self._keys, self._passed = keys[self._order], np.zeros(len(keys) + 1, np.int64)

    def __contains__(self, key: int) -> bool:
        place = self._keys.searchsorted(np.uint64(key))
        return bool(place < len(self._keys) and int(self._keys[place]) == key)

    def take(self, key: int) -> int:
        first = int(self._keys.searchsorted(np.uint64(key)))
        place = first + int(self._passed[first])
        while place < len(self._keys) and int(self._keys[place]) == key:
            entry, place = int(self._order[place]), place + 1
            self._passed[first] += 1
            if self._is_free[entry]:
                self._is_free[entry] = False
                return entry
        return _NO_MATCH


def remainder_of(plan: Plan, target: Target, workers: int, report: Report) -> Remainder:
    """Raises `DatasetExistsError` where going on would leave rows that the source no longer has."""
    if target.base.manifest.imported is None:
        return Remainder()
    schema = {name: target.base.schema[name] for name in plan.schema}
    encoder = Encoder(plan, schema, checks=False)
    ledger = read_ledger(target.head)
    if ledger is None:
        ledger = _ledger_from_rows(target.head, encoder, list(schema))
    comparison = _Comparison(plan, target, ledger, encoder)
    comparison.match(workers if plan.count is not None else 1)
    remainder = comparison.settle(report)
    report.imported_before = int(np.count_nonzero(np.array(comparison.matches) != _NO_MATCH))
    return remainder


def _ledger_from_rows(head: Snapshot, encoder: Encoder, names: list[str]) -> Array:
    """Contents alone, from the last import's own version if it is there, before later edits."""
    progress, oldest = head.manifest.imported or {}, head.manifest
    for _, manifest in history.manifests(head.storage, head.manifest.version):
        if not isinstance(manifest, Manifest) or manifest.imported != progress:
            break
        oldest = manifest
    view = View(Snapshot(head.trees, oldest), [name for name in names if name in oldest.columns])
    contents = array("Q", [UNKNOWN] * min(progress.get("skipped", 0), progress.get("done", 0)))
    for row in stored_rows(view) if view.names else ():
        values = ((name, row.get(name)) for name in names)
        samples = [
            (b"", None) if v is None else (b"", ()) if n in encoder.tiled else v for n, v in values
        ]
        contents.append(encoder.fingerprint(samples, row))
    ledger = np.full((len(contents), 4), UNKNOWN, np.uint64)
    ledger[:, CONTENT] = contents
    return ledger


class _Comparison:
    def __init__(self, plan: Plan, target: Target, ledger: Array, encoder: Encoder) -> None:
        self._plan, self._target, self._ledger, self._encoder = plan, target, ledger, encoder
        origins, sources, stamps, contents = ledger.T
        is_own = sources == np.uint64(encoder.source)
        # Another source's file of the same name counts only where this source had none.
        self._counts = is_own | ~np.isin(origins, origins[is_own])
        self._is_free = self._counts & (contents != UNKNOWN)
        self._by_origin = _Index(origins, self._is_free)
        self._by_stamp = _Index(origins ^ stamps, self._is_free)
        self._by_content = _Index(origins ^ contents, self._is_free)
        self._has_nameless = UNKNOWN in self._by_origin
        is_ours = is_own | (sources == UNKNOWN) | (not target.appends)
        self._skips = Counter(origins[self._counts & is_ours & (contents == UNKNOWN)].tolist())
        nameless = (target.head.manifest.imported or {}).get("done", 0) * (not target.appends)
        self._once_only = int(is_own.sum()) or nameless
        self.matches, self._origins, self._stamps = array("q"), array("Q"), array("Q")
        """For each input."""
        self._retried: dict[int, Outcome] = {}
        self._suspects: dict[int, str] = {}
        """By origin, the first input that might have matched and did not."""
        kinds = target.base.schema
        untiled = {name: kinds[name] for name in plan.schema if name not in encoder.tiled}
        self._rows = RowWriter(Lease(target.base.storage), untiled, 1, 0)

    def _encode(self, row: Row) -> list[Sample]:
        """Writes nothing, as tiles are left out."""
        tiled = self._encoder.tiled
        if not tiled:
            return self._rows.encode_row(row)
        rest = copy(row)
        assert isinstance(rest, dict)
        sizes = {name: None if rest.pop(name, None) is None else () for name in tiled}
        samples = dict(zip(self._rows.columns, self._rows.encode_row(rest), strict=True))
        return [samples.get(name) or (b"", sizes[name]) for name in self._plan.schema]

    def match(self, workers: int) -> None:
        waiting: deque[tuple[int, Input]] = deque()

        def doubtful(inputs: Iterable[Input]) -> Iterator[Input]:
            for one in inputs:
                origin, stamp = self._encoder.keys_of(one)
                self._origins.append(origin)
                self._stamps.append(stamp)
                self.matches.append(self._by_stamp.take(origin ^ stamp) if stamp else _NO_MATCH)
                if self.matches[-1] == _NO_MATCH and (
                    self._has_nameless or origin in self._by_origin
                ):
                    waiting.append((len(self.matches) - 1, one))
                    yield one

        most = self._once_only if self._plan.count is None else None
        work = partial(self._encoder.outcomes, self._encode)
        for outcome in in_parallel(doubtful(islice(self._plan.inputs(), most)), work, workers):
            self._match_content(*waiting.popleft(), outcome)

    def _match_content(self, number: int, one: Input, outcome: Outcome) -> None:
        if isinstance(outcome.result, MissingExtraError):
            raise MissingExtraError(outcome.problem)
        origin, _, _, content = outcome.entry
        match = self._by_content.take(origin ^ content) if content else _NO_MATCH
        if match == _NO_MATCH and content and self._has_nameless:
            match = self._by_content.take(UNKNOWN ^ content)
        if match == _NO_MATCH and content and self._is_random(one, content):
            match = self._by_origin.take(origin)
            note(
                "rows differ each time they are made, so those imported before were not compared",
                "",
            )
        self.matches[number] = match
        if match != _NO_MATCH:
            return
        skips = origin if self._skips[origin] else UNKNOWN
        if self._skips[skips] or (content == LEFT_OUT and self._has_nameless):
            self._skips[skips] -= content != LEFT_OUT
            self._retried[number] = outcome._replace(result=None if content else outcome.result)
        else:
            self._suspects.setdefault(origin, outcome.name if content else outcome.problem)

    def _is_random(self, one: Input, content: int) -> bool:
        """Whether a Python source, with its function's code unchanged, gives another row again."""
        progress = self._target.head.manifest.imported or {}
        if one.origin or progress.get("function") != digest(*self._plan.stamp):
            return False
        (again,) = self._encoder.outcomes(self._encode, [one])
        return again.entry[CONTENT] != content

    def settle(self, report: Report) -> Remainder:
        ledger, matches = self._ledger.copy(), np.frombuffer(self.matches, np.int64)
        origins, stamps = (np.frombuffer(a, np.uint64) for a in (self._origins, self._stamps))
        is_ours = self._same_source(matches)
        matches[~np.append(is_ours, True)[matches]] = _NO_MATCH  # Another source's, by chance.
        done = matches != _NO_MATCH
        is_lost = self._is_free & is_ours
        is_changed = is_lost & np.isin(ledger[:, ORIGIN], np.append(origins, np.uint64(UNKNOWN)))
        is_new = ~done
        is_new[list(self._retried)] = False
        if is_changed.any() or (self._plan.count is None and is_new.any()):
            origin = int(ledger[is_changed.argmax(), ORIGIN])
            name = self._suspects.get(origin) or next(iter(self._suspects.values()), "")
            raise self._refusal(f"the source or how it is read has changed{name and f' ({name})'}")
        last = int(np.flatnonzero(done).max(initial=-1))
        steps = (np.diff(matches[done]) < 0) & (origins[done][1:] == origins[done][:-1])
        was_reordered = bool((self._target.head.manifest.imported or {}).get("reordered"))
        if not self._target.appends:
            self._check_resumable(
                is_lost, done, is_new[: last + 1], steps.any() and not was_reordered
            )
        if is_lost.any():
            note(f"the rows of {is_lost.sum():,} inputs that the source no longer has stay", "")
        for name in self._suspects.values():
            if self._plan.has_paths and not self._has_nameless:
                note(
                    "another source had a file of this name but other content; both are kept", name
                )
        ledger[matches[done], :CONTENT] = np.stack(
            [origins[done], np.full(done.sum(), self._encoder.source, np.uint64), stamps[done]], 1
        )
        is_reordered = was_reordered or bool(steps.any()) or not done[: last + 1].all()
        if self._plan.count is not None:
            return Remainder(ledger, done, {o.name for o in self._retried.values()}, is_reordered)
        for outcome in self._retried.values():  # An iterable cannot give them again.
            if isinstance(outcome.result, Exception):
                report.skip(outcome.problem)
            elif outcome.entry[CONTENT] == LEFT_OUT:
                report.left_out += 1
            else:
                raise self._refusal(f"{outcome.name} was skipped, and is no longer bad")
        return Remainder(ledger)

    def _same_source(self, matches: Array) -> Array:
        """Which entries are this source's. One that has moved shows by a file that is all there."""
        origins, sources = self._ledger[:, ORIGIN], self._ledger[:, SOURCE]
        files, matched = origins ^ sources, matches[matches != _NO_MATCH]
        is_whole = ~np.isin(files[matched], files[self._is_free]) | (sources[matched] == UNKNOWN)
        return np.isin(
            sources, np.append(sources[matched][is_whole], np.uint64(self._encoder.source))
        )

    def _check_resumable(
        self, is_lost: Array, done: Array, is_new: Array, is_shuffled: bool
    ) -> None:
        append = 'to add what is new, use if_exists="append" (--if-exists append)'
        if self._is_free.any() and not done.any():
            raise self._refusal(f"its rows are not this source's, or not read as now; {append}")
        if is_lost.any():
            raise self._refusal(f"{is_lost.sum():,} inputs are gone from the source; {append}")
        if is_new.any():
            raise self._refusal(f"{is_new.sum():,} new inputs sort before imported ones; {append}")
        if is_shuffled:
            raise self._refusal("the source's rows are in another order now")

    def _refusal(self, reason: str) -> DatasetExistsError:
        name = self._target.head.storage.name
        return DatasetExistsError(f"{name} holds an earlier import, but {reason}. {REPLACE_ADVICE}")
