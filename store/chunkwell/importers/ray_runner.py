"""Carries out a plan as Ray tasks, with one commit at the end."""

from chunkwell.errors import InputError, MissingExtraError
from chunkwell.importers.encoding import BatchOutcome, Encoder, Outcome
from chunkwell.importers.plan import ImportPlan
from chunkwell.importers.rerun import Remainder
from chunkwell.importers.runner import Job, Tally, failure, stops_import
from chunkwell.importers.target import MESSAGE
from chunkwell.util.arguments import import_extra
from chunkwell.write.job import Fragment, ImportJob
from chunkwell.write.rows import RowWriter

_TASKS_PER_CORE = 2


def run(job: Job) -> None:
    """Runs the import on the Ray cluster that this process has joined, or else on a running one.

    It never starts a cluster.
    """
    ray = import_extra("ray", "ray")
    if job.plan.count is None:
        raise InputError("an iterable cannot be shared out on Ray; use an indexable source")
    if not ray.is_initialized():
        ray.init(address="auto")
    writes = ImportJob(job.target.head, job.target.prepare, job.on_commit)
    try:
        count = job.plan.count - job.report.imported_before
        cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        step = max(-(-count // (_TASKS_PER_CORE * cores)), 1)
        shared = ray.put((job.plan, job.remainder, writes))
        remote = ray.remote(_import_range)
        tasks = [remote.remote(shared, at, at + step, job.skip_bad) for at in range(0, count, step)]
        tally, fragments = Tally(job, writes.lease), []
        with job.bar() as bar:
            for task in tasks:
                if isinstance(result := ray.get(task), Exception):
                    raise result
                fragment, outcomes = result
                fragments.append(fragment)
                shown = tally.count
                for outcome in outcomes:
                    tally.add(outcome)
                bar.update(tally.count - shown)
        if tally.ledger.has_news or job.target.replaces:
            writes.commit_with(fragments, tally.save(), MESSAGE)
    finally:
        writes.abort()  # Tasks are left to end: cancelling them can crash Ray 2.61's driver.


def _import_range(
    shared: tuple[ImportPlan, Remainder, ImportJob], start: int, stop: int, skip_bad: bool
) -> tuple[Fragment, list[Outcome | BatchOutcome]] | Exception:
    """A Ray task that writes the remaining inputs from `start` to `stop`.

    Returns its fragment and the outcomes without their samples, or else the error that stopped it.
    """
    plan, remainder, writes = shared
    outcomes: list[Outcome | BatchOutcome] = []

    def fill(writer: RowWriter) -> None:
        schema = {name: column.kind for name, column in writer.columns.items()}
        encoder = Encoder(plan, schema, writes.lease)
        inputs = remainder.inputs(plan, start, stop)
        for outcome in encoder.outcomes(writer.encode_row, inputs):
            if isinstance(outcome, BatchOutcome):
                writer.add_runs(outcome.runs)
                outcome = outcome._replace(runs=[], batch=None)
            elif stops_import(outcome, skip_bad, remainder):
                raise failure(outcome, "Nothing was added")
            elif isinstance(outcome.result, list):
                writer.add(outcome.result)
                outcome = outcome._replace(result=[])
            elif outcome.result is not None:  # Not every exception can be pickled.
                outcome = outcome._replace(result=InputError(outcome.reason))
            outcomes.append(outcome)

    try:
        return writes.write_with(fill), outcomes
    except (InputError, MissingExtraError) as error:
        return error
