"""Works out which inputs a repeated import has left to do, or refuses to continue it."""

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
from chunkwell.importers.plan import ImportPlan, Input, InputBatch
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
    """The part of a plan that earlier imports have not done."""

    ledger: Array = field(default_factory=no_entries)
    """The earlier entries, with which this import's ledger starts."""
    done: Array = field(default_factory=lambda: np.zeros(0, bool))
    """Whether each input is already imported. Inputs beyond the end of this array are not."""
    retried: set[str] = field(default_factory=set)
    """The names of inputs that were skipped before, and so may be skipped again."""
    is_reordered: bool = False
    """Whether the rows will not be in the source's order."""

    def has_work(self, plan: ImportPlan) -> bool:
        return len(self.done) != plan.count or not self.done.all()

    def inputs(
        self, plan: ImportPlan, start: int = 0, stop: int = 1 << 62
    ) -> Iterator[Input | InputBatch]:
        """Yields the plan's inputs that are not done, or of those from `start` to `stop`."""
        number = left = 0
        for one in plan.inputs() if self.has_work(plan) else ():
            if isinstance(one, InputBatch):
                is_done = self.done[number : (number := number + one.size)]
                places = np.append(np.flatnonzero(~is_done), np.arange(len(is_done), one.size))
                if len(wanted := places[max(start - left, 0) : stop - left]):
                    yield one.take(wanted)
                left += len(places)
            elif (number := number + 1) > len(self.done) or not self.done[number - 1]:
                yield from [one] * (left >= start)
                left += 1
            if left >= stop:
                return


class _SourceChanged(Exception):
    """Continuing would leave rows that differ from the source's. The message says how."""


def remainder_of(plan: ImportPlan, target: Target, workers: int, report: Report) -> Remainder:
    """Compares the plan's inputs with the dataset's ledger, and returns what is left to import.

    Raises `DatasetExistsError` if the dataset's rows no longer agree with the source.
    """
    if not (progress := target.base.manifest.imported) or not progress.get("done"):
        return Remainder()
    schema = {name: target.base.schema[name] for name in plan.schema if name not in plan.unchecked}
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
        remainder = _remainder_from_matches(ledger, matching, encoder.source, target, was_skipped)
    except _SourceChanged as stale:
        raise DatasetExistsError(
            f"{target.head.storage.name} holds an earlier import, but {stale}. {REPLACE_ADVICE}"
        ) from None
    report.imported_before = int(remainder.done.sum())
    if plan.count is None:  # Matching consumed the iterable's first items, so none is retried.
        return Remainder(remainder.ledger)
    # Skipped inputs are tried again, and each then gets a fresh entry.
    remainder.ledger = remainder.ledger[~was_skipped]
    return remainder


def _ledger_from_rows(head: Snapshot, encoder: Encoder, plan: ImportPlan) -> Array:
    """Rebuilds a missing ledger from the stored rows. It has only fingerprints and origins.

    The rows are read from the last import's own version if that still exists, so that later edits
    do not count as changes to the source.
    """
    progress, oldest = head.manifest.imported or {}, head.manifest
    for _, manifest in history.manifests(head.storage, head.manifest.version):
        if not isinstance(manifest, Manifest) or manifest.imported != progress:
            break
        oldest = manifest
    names = [name for name in plan.schema if name in oldest.columns]
    view = View(Snapshot(head.trees, oldest), names)
    contents, origins = array("Q"), array("Q")
    for row in stored_rows(view) if view.names else ():
        path = row.get("path") if plan.has_paths else None
        origins.append(origin_digest(path[0].decode(errors="surrogatepass")) if path else UNKNOWN)
        samples = {name: value for name, value in row.items() if name not in encoder.tiled}
        contents.append(encoder.fingerprint(encoder.in_order(samples, row), row))
    ledger = np.full((len(contents), 4), UNKNOWN, np.uint64)
    ledger[:, ORIGIN], ledger[:, CONTENT] = origins, contents
    return ledger


def _changed(name: str) -> _SourceChanged:
    detail = f" ({name})" if name else ""
    return _SourceChanged(f"the source or how it is read has changed{detail}")


def _check_prefix(matching: Matching, report: Report) -> None:
    """Raises unless an iterable's first items gave the same results as in the earlier import.

    Matching has consumed those items, so one that differs could not be imported any more.
    """
    if matching.suspects:
        raise _changed(next(iter(matching.suspects.values())))
    for outcome in matching.retried.values():
        if isinstance(outcome.result, Exception):
            report.skip(outcome.problem)
        elif outcome.entry[CONTENT] == LEFT_OUT:
            report.left_out += 1
        else:
            raise _SourceChanged(f"{outcome.name} was skipped, and is no longer bad")


def _entries_of_source(ledger: Array, matching: Matching, matched: Array) -> Array:
    """Returns a mask of the entries that belong to this source. `matched` holds entry indices.

    A source that has moved or grown has another digest. It counts as this one if over half of the
    rows of any of its files matched. Fewer matches are taken for coincidence.
    """
    sources, has_row = ledger[:, SOURCE], ledger[:, CONTENT] != UNKNOWN
    _, file_of_entry = np.unique(ledger[:, ORIGIN] ^ sources, return_inverse=True)
    matches_per_file = np.bincount(file_of_entry[matched], minlength=len(ledger))
    rows_per_file = np.bincount(file_of_entry[has_row], minlength=len(ledger))
    is_mostly_matched = 2 * matches_per_file > rows_per_file
    is_evidence = is_mostly_matched[file_of_entry[matched]] | (sources[matched] == UNKNOWN)
    is_ours: Array = matching.is_own | np.isin(sources, sources[matched][is_evidence])
    # Entries that were rebuilt from rows have no source, so they are recognised by their paths.
    is_ours |= (sources == UNKNOWN) & np.isin(ledger[:, ORIGIN], matching.origins)
    return is_ours


def _lost_entries(ledger: Array, matching: Matching, is_ours: Array, done: Array) -> Array:
    """Returns a mask of this source's entries whose inputs are gone.

    Raises `_SourceChanged` if such an input is still there, but has changed or moved.
    """
    entry_origins = ledger[:, ORIGIN]
    input_origins = np.frombuffer(matching.origins, np.uint64)
    # Another source's entry is ignored if this source has an entry with the same path.
    is_shadowed = ~matching.is_own & np.isin(entry_origins, entry_origins[matching.is_own])
    is_lost: Array = matching.is_free & is_ours & ~is_shadowed
    is_changed = is_lost & np.isin(entry_origins, np.append(input_origins, np.uint64(UNKNOWN)))
    if is_changed.any():
        name = matching.suspects.get(int(entry_origins[is_changed.argmax()]))
        raise _changed(name or next(iter(matching.suspects.values()), ""))
    base_name = np.uint64(BASE_NAME_BITS)
    if np.isin(entry_origins[is_lost] & base_name, input_origins[~done] & base_name).any():
        raise _SourceChanged(
            "a file has changed, or has moved to another folder, such as another class"
        )
    no_origin = origin_digest("")
    suspects = {origin: name for origin, name in matching.suspects.items() if origin != no_origin}
    other_origins = entry_origins[~is_ours & ~is_shadowed]
    is_name_shared = np.isin(np.array(list(suspects), np.uint64), other_origins)
    for name in compress(suspects.values(), is_name_shared):
        note("another source had this name with other content; both are kept", name)
    return is_lost


def _remainder_from_matches(
    ledger: Array, matching: Matching, source: int, target: Target, was_skipped: Array
) -> Remainder:
    """Turns the matches into a `Remainder`.

    Unless the import appends, raises `_SourceChanged` for removed, inserted or reordered inputs.
    """
    entries = np.frombuffer(matching.entries, np.int64)
    origins, stamps = (np.frombuffer(a, np.uint64) for a in (matching.origins, matching.stamps))
    is_ours = _entries_of_source(ledger, matching, entries[entries != NO_MATCH])
    done = (entries != NO_MATCH) & is_ours[entries]
    lost = int(_lost_entries(ledger, matching, is_ours, done).sum())
    others = int((~is_ours & (ledger[:, CONTENT] > LEFT_OUT)).sum())

    before_last_done = slice(int(np.flatnonzero(done).max(initial=0)))
    is_new = ~done & ~np.isin(origins, ledger[was_skipped, ORIGIN])
    is_new[list(matching.retried)] = False
    # The source is shuffled if consecutive inputs of one origin match entries in reverse order.
    steps_back, is_same_origin = np.diff(entries[done]) < 0, np.diff(origins[done]) == 0
    is_shuffled = bool((steps_back & is_same_origin).any())
    was_reordered = bool((target.head.manifest.imported or {}).get("reordered"))
    if not target.appends:
        if (others or lost) and not done.any():
            raise _SourceChanged(
                f"its rows came from another source, or with other settings; {APPEND_ADVICE}"
            )
        if lost:
            raise _SourceChanged(f"{lost:,} inputs are gone from the source; {APPEND_ADVICE}")
        if count := is_new[before_last_done].sum():
            raise _SourceChanged(f"{count:,} new inputs sort before imported ones; {APPEND_ADVICE}")
        if is_shuffled and not was_reordered:
            raise _SourceChanged("the source's rows are in another order now")
    if lost:
        note(f"{lost:,} inputs are no longer in the source, and their rows are kept", "")
    if others:
        note(f"{others:,} rows from other sources are kept", "")

    # Matched entries take their inputs' present origin, source and stamp.
    ledger = ledger.copy()
    own = np.full(done.sum(), source, np.uint64)
    ledger[entries[done], :CONTENT] = np.stack([origins[done], own, stamps[done]], 1)
    retried = {outcome.name for outcome in matching.retried.values()}
    is_reordered = was_reordered or is_shuffled or not done[before_last_done].all()
    return Remainder(ledger, done, retried, is_reordered)
