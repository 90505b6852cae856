"""Carries out a plan on threads, keeping the inputs' order. Each commit records the progress."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.encoding import BatchOutcome, Encoder, Outcome, in_parallel
from chunkwell.importers.ledger import LedgerWriter, digest
from chunkwell.importers.plan import ImportPlan, Input, InputBatch
from chunkwell.importers.report import Report
from chunkwell.importers.rerun import Remainder
from chunkwell.importers.target import MESSAGE, Target
from chunkwell.util.progress import progress_bar
from chunkwell.versions.lease import Lease
from chunkwell.versions.manifest import Manifest
from chunkwell.write.writer import ImportWriter

_COMMIT_SECONDS = 10.0


class Job(NamedTuple):
    plan: ImportPlan
    target: Target
    remainder: Remainder
    report: Report
    skip_bad: bool
    progress: bool | None
    on_commit: Callable[[Manifest], None]

    def bar(self) -> Any:
        done = self.report.imported_before
        return progress_bar(self.progress, "import", self.plan.count, "row", done)


def stops_import(outcome: Outcome, skip_bad: bool, remainder: Remainder) -> bool:
    """Whether the outcome is an error that may not be skipped."""
    is_about_input = not isinstance(outcome.result, MissingExtraError | MemoryError)
    may_skip = is_about_input and (skip_bad or outcome.name in remainder.retried)
    return isinstance(outcome.result, Exception) and not may_skip


def failure(outcome: Outcome, saved: str) -> Exception:
    """Returns the error that ends the import. `saved` tells the user what was committed."""
    if isinstance(outcome.result, MissingExtraError):
        return MissingExtraError(f"{outcome.problem}. {saved}")
    advice = "Mend it and run the same import again, or add --skip-bad"
    return InputError(f"{outcome.problem}. {saved}. {advice}")


class Tally:
    """Counts outcomes into the report and the ledger."""

    def __init__(self, job: Job, lease: Lease) -> None:
        self._job, self.count = job, job.report.imported_before
        self.ledger = LedgerWriter(lease, job.remainder.ledger)

    def add(self, outcome: Outcome | BatchOutcome) -> None:
        if isinstance(outcome, BatchOutcome):
            self.count += len(outcome.contents)
            self._job.report.imported += len(outcome.contents)
            self.ledger.add_rows(outcome.origin, digest(self._job.plan.source), outcome.contents)
            return
        report, self.count = self._job.report, self.count + 1
        if outcome.remarks:
            self._job.target.check_conventions(outcome.name, outcome.remarks.conventions)
            report.update(outcome.remarks)
        if isinstance(outcome.result, Exception):
            report.skip(outcome.problem)
        elif outcome.result is None:
            report.left_out += 1
        else:
            report.imported += 1
        is_bad = isinstance(outcome.result, Exception)
        is_skipped_again = is_bad and outcome.name in self._job.remainder.retried
        self.ledger.add(outcome.entry, is_news=not is_skipped_again)

    def save(self, is_last: bool = True) -> dict[str, Any]:
        """Writes the ledger, and returns the progress record for a commit of all inputs counted."""
        plan, target, remainder, report = self._job[:4]
        is_unfinished = target.is_first and not is_last and self.count < (plan.count or 0)
        rows = target.base.length + report.imported
        state = {"reordered": remainder.is_reordered, "unfinished": rows if is_unfinished else None}
        return {**target.facts, **state, **self.ledger.save()}


def _cut_for_commits(
    inputs: Iterable[Input | InputBatch], done: int, every: int
) -> Iterator[Input | InputBatch]:
    """Cuts batches wherever the count of inputs, from `done`, reaches a multiple of `every`."""
    for one in inputs:
        if isinstance(one, InputBatch):
            cuts = range(every - done % every, one.size, every)
            yield from map(one.take, np.split(np.arange(one.size), cuts))
            done += one.size
        else:
            done += 1
            yield one


def run(job: Job, workers: int, commit_every: int | None) -> None:
    """Imports the remaining inputs, committing every `commit_every` inputs or `_COMMIT_SECONDS`.

    Without `commit_every`, replacing a dataset takes a single commit, so it is all or nothing.
    """
    plan, target = job.plan, job.target
    is_atomic = target.replaces and not commit_every
    with ImportWriter(target.base, target.prepare, job.on_commit) as writer, job.bar() as bar:
        tally, encoder = Tally(job, writer.lease), Encoder(plan, target.base.schema, writer.lease)

        def commit() -> float:
            if tally.ledger.has_news:
                writer.commit_with(tally.save(is_last=False), MESSAGE)
            return time.monotonic()

        committed_at, work = time.monotonic(), partial(encoder.outcomes, writer.encode)
        inputs, shown = job.remainder.inputs(plan), tally.count
        inputs = _cut_for_commits(inputs, tally.count, commit_every) if commit_every else inputs
        for outcome in in_parallel(inputs, work, workers):
            if isinstance(outcome, BatchOutcome):
                writer.append_runs(outcome.runs)
            elif stops_import(outcome, job.skip_bad, job.remainder):
                saved = "The dataset is unchanged"
                if not is_atomic:
                    commit()
                    saved = f"The {tally.count:,} inputs before it are saved"
                assert isinstance(outcome.result, Exception)
                raise failure(outcome, saved) from outcome.result
            elif isinstance(outcome.result, list):
                writer.append_encoded(outcome.result)
            tally.add(outcome)
            del outcome  # Frees a long recording before the next one is read.
            bar.update(tally.count - shown)
            shown = tally.count
            if commit_every:
                is_due = tally.count % commit_every == 0
            else:
                is_due = not is_atomic and time.monotonic() - committed_at > _COMMIT_SECONDS
            if is_due:
                committed_at = commit()
        if tally.ledger.has_news or (target.replaces and not tally.count):
            writer.commit_with(tally.save(), MESSAGE)
