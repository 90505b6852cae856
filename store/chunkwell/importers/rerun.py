"""Decides what an import that runs again has left to do, or that it must not go on."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress, islice

import numpy as np

from chunkwell.errors import DatasetExistsError
from chunkwell.importers.encoding import LEFT_OUT, Encoder
from chunkwell.importers.ledger import (
    BASE_NAME_BITS,
    CONTENT,
    ORIGIN,
    SOURCE,
    UNKNOWN,
    no_entries,
    origin_digest,
    read_ledger,
)
from chunkwell.importers.matching import NO_MATCH, Matching
from chunkwell.importers.plan import Input, Plan
from chunkwell.importers.report import Report, note
from chunkwell.importers.target import APPEND_ADVICE, REPLACE_ADVICE, Target
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import View
from chunkwell.versions import history
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest
from chunkwell.write.copying import stored_rows
from chunkwell_encoders.base import Array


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


class _Stale(Exception):
    """Going on would leave rows that differ from the source's. The message says how."""


def remainder_of(plan: Plan, target: Target, workers: int, report: Report) -> Remainder:
    """Raises `DatasetExistsError` where the dataset's rows are no longer the source's."""
    if not (progress := target.base.manifest.imported) or not progress.get("done"):
        return Remainder()
    schema = {name: target.base.schema[name] for name in plan.schema}
    encoder = Encoder(plan, schema, Lease(target.base.storage), checks=False)
    ledger = read_ledger(target.head)
    if ledger is None:
        ledger = _ledger_from_rows(target.head, encoder, plan)
    is_own = ledger[:, SOURCE] == np.uint64(encoder.source)
    may_be_own = is_own | (ledger[:, SOURCE] == UNKNOWN) | (not target.appends)
    was_skipped = may_be_own & (ledger[:, CONTENT] == UNKNOWN)
    is_same_call = all(progress.get(key) == target.facts[key] for key in ("source", "function"))
    matching = Matching(ledger, encoder, was_skipped, is_same_call and not plan.used)
    try:
        if plan.count is None:
            count = int(is_own.sum()) or (0 if target.appends else progress["done"])
            matching.run(islice(plan.inputs(), count), 1)
            _check_prefix(matching, report)
        else:
            matching.run(plan.inputs(), workers)
        remainder = _settle(ledger, matching, encoder.source, target, was_skipped)
    except _Stale as stale:
        raise DatasetExistsError(
            f"{target.head.storage.name} holds an earlier import, but {stale}. {REPLACE_ADVICE}"
        ) from None
    report.imported_before = int(remainder.done.sum())
    if plan.count is None:  # Its first items are used up, and cannot be tried again.
        return Remainder(remainder.ledger)
    remainder.ledger = remainder.ledger[~was_skipped]  # Each gets an entry again in its turn.
    return remainder


def _ledger_from_rows(head: Snapshot, encoder: Encoder, plan: Plan) -> Array:
    """Contents and paths, from the last import's own version if it is there, before later edits."""
    progress, oldest = head.manifest.imported or {}, head.manifest
    for _, manifest in history.manifests(head.storage, head.manifest.version):
        if not isinstance(manifest, Manifest) or manifest.imported != progress:
            break
        oldest = manifest
    view = View(
        Snapshot(head.trees, oldest), [name for name in plan.schema if name in oldest.columns]
    )
    contents = array("Q", [UNKNOWN] * min(progress.get("skipped", 0), progress["done"]))
    origins = array("Q", contents)
    for row in stored_rows(view) if view.names else ():
        path = row.get("path") if plan.has_paths else None
        origins.append(origin_digest(path[0].decode(errors="surrogatepass")) if path else UNKNOWN)
        samples = {name: value for name, value in row.items() if name not in encoder.tiled}
        contents.append(encoder.fingerprint(encoder.in_order(samples, row), row))
    ledger = np.full((len(contents), 4), UNKNOWN, np.uint64)
    ledger[:, ORIGIN], ledger[:, CONTENT] = origins, contents
    return ledger


def _changed(name: str) -> _Stale:
    return _Stale(f"the source or how it is read has changed{name and f' ({name})'}")


def _check_prefix(matching: Matching, report: Report) -> None:
    """An iterable's first items must be just those that were taken, since they come only once."""
    if matching.suspects:
        raise _changed(next(iter(matching.suspects.values())))
    for outcome in matching.retried.values():
        if isinstance(outcome.result, Exception):
            report.skip(outcome.problem)
        elif outcome.entry[CONTENT] == LEFT_OUT:
            report.left_out += 1
        else:
            raise _Stale(f"{outcome.name} was skipped, and is no longer bad")


def _same_source(ledger: Array, matching: Matching, matched: Array) -> Array:
    """Which entries are this source's: also those of one that has most of a file in common with it.

    That is a source that has moved or grown. Fewer rows in common are chance.
    """
    sources, has_row = ledger[:, SOURCE], ledger[:, CONTENT] != UNKNOWN
    _, files = np.unique(ledger[:, ORIGIN] ^ sources, return_inverse=True)
    shared, rows = (np.bincount(files[some], minlength=len(ledger)) for some in (matched, has_row))
    is_shared = (2 * shared > rows)[files[matched]] | (sources[matched] == UNKNOWN)
    is_ours: Array = matching.is_own | np.isin(sources, sources[matched][is_shared])
    # Rows that the ledger was made from have no source, so their paths must do.
    is_ours |= (sources == UNKNOWN) & np.isin(ledger[:, ORIGIN], matching.origins)
    return is_ours


def _lost_entries(ledger: Array, matching: Matching, is_ours: Array, done: Array) -> Array:
    """Those of inputs that are gone. Raises for one whose input is still there, in another form."""
    theirs, origins = ledger[:, ORIGIN], np.frombuffer(matching.origins, np.uint64)
    # Another source's file of the same name has nothing to say where this source had its own.
    is_shadowed = ~matching.is_own & np.isin(theirs, theirs[matching.is_own])
    is_lost: Array = matching.is_free & is_ours & ~is_shadowed
    if (is_changed := is_lost & np.isin(theirs, np.append(origins, np.uint64(UNKNOWN)))).any():
        name = matching.suspects.get(int(theirs[is_changed.argmax()]))
        raise _changed(name or next(iter(matching.suspects.values()), ""))
    base_name = np.uint64(BASE_NAME_BITS)
    if np.isin(theirs[is_lost] & base_name, origins[~done] & base_name).any():
        raise _Stale("a file has changed, or has moved to another folder, such as another class")
    suspects = {n: name for n, name in matching.suspects.items() if n != origin_digest("")}
    is_twin = np.isin(np.array(list(suspects), np.uint64), theirs[~is_ours & ~is_shadowed])
    for name in compress(suspects.values(), is_twin):
        note("another source had this name with other content; both are kept", name)
    return is_lost


def _settle(
    ledger: Array, matching: Matching, source: int, target: Target, was_skipped: Array
) -> Remainder:
    entries = np.frombuffer(matching.entries, np.int64)
    origins, stamps = (np.frombuffer(a, np.uint64) for a in (matching.origins, matching.stamps))
    is_ours = _same_source(ledger, matching, entries[entries != NO_MATCH])
    done = (entries != NO_MATCH) & is_ours[entries]
    lost = int(_lost_entries(ledger, matching, is_ours, done).sum())
    others = int((~is_ours & (ledger[:, CONTENT] > LEFT_OUT)).sum())

    before_last_done = slice(int(np.flatnonzero(done).max(initial=0)))
    is_new = ~done & ~np.isin(origins, ledger[was_skipped, ORIGIN])
    is_new[list(matching.retried)] = False
    is_shuffled = bool(((np.diff(entries[done]) < 0) & (np.diff(origins[done]) == 0)).any())
    was_reordered = bool((target.head.manifest.imported or {}).get("reordered"))
    if not target.appends:
        if (others or lost) and not done.any():
            raise _Stale(f"its rows are not this source's, or not read as now; {APPEND_ADVICE}")
        if lost:
            raise _Stale(f"{lost:,} inputs are gone from the source; {APPEND_ADVICE}")
        if count := is_new[before_last_done].sum():
            raise _Stale(f"{count:,} new inputs sort before imported ones; {APPEND_ADVICE}")
        if is_shuffled and not was_reordered:
            raise _Stale("the source's rows are in another order now")
    if lost:
        note(f"the rows of {lost:,} inputs that the source no longer has stay", "")
    if others:
        note(f"the {others:,} rows that other sources gave stay", "")

    ledger = ledger.copy()
    own = np.full(done.sum(), source, np.uint64)
    ledger[entries[done], :CONTENT] = np.stack([origins[done], own, stamps[done]], 1)
    retried = {outcome.name for outcome in matching.retried.values()}
    is_reordered = was_reordered or is_shuffled or not done[before_last_done].all()
    return Remainder(ledger, done, retried, is_reordered)
