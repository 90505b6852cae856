"""An import from end to end: finds the inputs, readies the dataset, fills it and reports."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from chunkwell.errors import InputError, MissingExtraError, UsageError
from chunkwell.importers import detect, ray_runner, runner
from chunkwell.importers.archives import TAR_ENDINGS
from chunkwell.importers.depths import settle_depth
from chunkwell.importers.encoding import Encoder
from chunkwell.importers.files import File
from chunkwell.importers.formats.python_sources import plan_python_source
from chunkwell.importers.plan import Columns, ImportPlan, Settings, SourceContext, each_input
from chunkwell.importers.report import Report
from chunkwell.importers.rerun import remainder_of
from chunkwell.importers.sources import Sources, identity_of
from chunkwell.importers.target import (
    newest_version,
    settled_columns,
    target_for,
    with_newer_columns,
)
from chunkwell.read.tables import Snapshot
from chunkwell.schema import Column, checked_schema
from chunkwell.storage.locate import Location, locate
from chunkwell.util.arguments import whole_number
from chunkwell.util.machine import usable_cores
from chunkwell.versions.lease import Lease
from chunkwell.versions.tree import Trees

IF_EXISTS = ("resume", "append", "replace")


def run_import(
    source: Any,
    path: Location,
    fn: Callable[[Any], Mapping[str, Any] | None] | None,
    *,
    schema: Mapping[str, Column] | None,
    if_exists: str,
    kind: str | None,
    include: Sequence[str],
    exclude: Sequence[str],
    skip_bad: bool,
    workers: int | None,
    ray: bool,
    commit_every: int | None,
    progress: bool | None,
    report: Callable[[str], None] | None,
    chunk_size: int | str,
    storage_options: Mapping[str, Any] | None,
    source_options: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
) -> Snapshot:
    if if_exists not in IF_EXISTS:
        raise UsageError(f"if_exists is one of {IF_EXISTS}, found {if_exists!r}")
    workers = None if workers is None else whole_number("workers", workers)
    every = None if commit_every is None else whole_number("commit_every", commit_every, 1)
    trees = Trees(locate(path, storage_options))
    head = newest_version(trees, if_exists)
    columns = Columns(checked_schema(schema) if schema else {}, settled_columns(head, if_exists))
    account = Report(report)
    with account, Sources(source_options, os.fspath(path)) as sources:
        if not isinstance(source, str | os.PathLike):
            _refuse_unused({"kind": kind, "include": include, "exclude": exclude, **settings})
            plan = plan_python_source(source, fn, columns)
        elif fn is None:
            place, appends = os.fspath(source), if_exists == "append"
            files, paths, empty = sources.listing(place, _listed(include), _listed(exclude))
            record = (head and columns.stored and head.length and head.manifest.imported) or {}
            context = SourceContext(sources, place, paths, empty, columns, record, appends)
            plan = _plan_files(files, kind, Settings.of(context, settings))
        else:
            raise InputError("fn= is for Python sources; to change columns, pass schema=")
        if not plan.schema:
            _raise_first_failure(plan, Lease(trees.storage))
        account.say(f"Found {plan.found}")
        account.say_remarks(file.path for file in plan.used)
        target = target_for(plan, trees, head, if_exists, columns.given, chunk_size)
        default = min(usable_cores(), 8) if plan.parallel else 1
        threads = default if workers is None else workers
        remainder = remainder_of(plan, target, threads, account)
        target = with_newer_columns(target, plan, remainder.has_work(plan))
        versions = [target.head.manifest]

        def on_commit(landed: Any) -> None:
            versions[:] = [landed]

        job = runner.Job(plan, target, remainder, account, skip_bad, progress, on_commit)
        try:
            if ray:
                ray_runner.run(job)
            else:
                runner.run(job, threads, every)
        finally:
            account.say_remarks()
    account.say_counts()
    return Snapshot(trees, versions[-1])


def _plan_files(files: list[File], kind: str | None, settings: Settings) -> ImportPlan:
    place, columns = settings.context.place, settings.context.columns
    plan = detect.plan_files(files, kind, settings, place.lower().endswith(TAR_ENDINGS))
    if plan.schema and (unknown := columns.given.keys() - plan.schema.keys()):
        raise InputError(f"schema= has {min(unknown)!r}, the source {list(plan.schema)}")
    plan.schema |= columns.given
    plan.source, plan.stamp = identity_of(place), (*settings.stamp, *plan.schema)
    settle_depth(plan, settings)
    return plan


def _refuse_unused(file_options: Mapping[str, Any]) -> None:
    defaults = {"kind": None, "include": (), "exclude": ()}
    defaults |= {field.name: field.default for field in fields(Settings)}  # type: ignore[misc]
    if given := [f"{n}=" for n, value in file_options.items() if str(value) != str(defaults[n])]:
        advice = "only sources that are files use them; use fn= or schema= instead"
        raise UsageError(f"ingest() cannot apply {', '.join(given)}: {advice}")


def _listed(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _raise_first_failure(plan: ImportPlan, lease: Lease) -> None:
    for outcome in Encoder(plan, {}, lease).row_outcomes(lambda row: [], each_input(plan.inputs())):
        if isinstance(error := outcome.result, Exception):
            kind = MissingExtraError if isinstance(error, MissingExtraError) else InputError
            raise kind(outcome.problem) from error
    raise InputError("the source has no rows to take columns from; pass schema=")
