"""Carries out a plan as Ray tasks, with one commit at the end."""

from itertools import islice
from typing import Any

from chunkwell.errors import InputError
from chunkwell.importers import runner
from chunkwell.importers.plan import Plan
from chunkwell.util.arguments import import_extra
from chunkwell.util.progress import progress_bar
from chunkwell.write.job import Fragment, ImportJob
from chunkwell.write.rows import RowWriter

_TASKS_PER_CORE = 2


def run(
    plan: Plan, job: ImportJob, state: dict[str, Any], skip_bad: bool, progress: bool | None
) -> None:
    """Uses the cluster that this process has joined, or else one that is running. Starts none."""
    try:
        ray = import_extra("ray", "ray")
        if plan.count is None:
            raise InputError("an iterable cannot be shared out on Ray; use an indexable source")
        if not ray.is_initialized():
            ray.init(address="auto")
        first = state["done"]
        for name, _ in runner.after(plan, state):
            runner.count_input(state, name)
        cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        step = max(-(-(state["done"] - first) // (_TASKS_PER_CORE * cores)), 1)
        shared, remote = ray.put((plan, job)), ray.remote(_import_some)
        tasks = [
            remote.remote(shared, at, at + step, skip_bad)
            for at in range(first, state["done"], step)
        ]
        fragments = []
        with progress_bar(progress, "import", plan.count, "row", first) as bar:
            for task in tasks:
                result = ray.get(task)
                if isinstance(result, str):
                    raise InputError(f"{result}. Nothing was added. Mend it, or add --skip-bad")
                fragments.append(result[0])
                for problem in result[1]:
                    runner.count_skip(state, problem)
                bar.update(result[0].rows + len(result[1]))
        job.commit_with(fragments, state)
    except BaseException:
        job.abort()  # Tasks are left to end: cancelling them can crash Ray 2.61's driver.
        raise


def _import_some(
    shared: tuple[Plan, ImportJob], start: int, stop: int, skip_bad: bool
) -> tuple[Fragment, list[str]] | str:
    """The fragment and what was skipped, or else the problem that stopped it."""
    plan, job = shared
    problems: list[str] = []

    def fill(writer: RowWriter) -> None:
        for one in islice(plan.inputs(), start, stop):
            ((name, outcome),) = runner.encode_inputs(writer.encode_row, [one])
            if isinstance(outcome, Exception):
                problems.append(runner.problem_of(name, outcome))
                if not (skip_bad and runner.can_skip(outcome)):
                    raise InputError(problems[-1])
            elif outcome is not None:
                writer.add(outcome)

    try:
        return job.write_with(fill), problems
    except InputError as error:
        return str(error)
