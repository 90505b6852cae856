"""An import from end to end: finds the inputs, makes or resumes the dataset, and fills it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from chunkwell.errors import DatasetExistsError, InputError
from chunkwell.importers import detect, ray_runner, runner
from chunkwell.importers.formats import python_sources
from chunkwell.importers.plan import Plan, Row, Settings
from chunkwell.importers.sources import TAR_ENDINGS, Sources
from chunkwell.read.tables import Snapshot
from chunkwell.read.views import Handle
from chunkwell.schema import Column, checked_schema, plain_kind
from chunkwell.storage.base import Storage
from chunkwell.storage.locate import Location, locate
from chunkwell.util.arguments import usable_cores, whole_number
from chunkwell.versions import log
from chunkwell.versions.commit import create_dataset
from chunkwell.versions.manifest import Manifest
from chunkwell.versions.tree import Trees
from chunkwell.write.job import ImportJob
from chunkwell.write.writer import ImportWriter


def ingest(
    source: Any,
    path: Location,
    fn: Callable[[Any], Mapping[str, Any] | None] | None,
    *,
    schema: Mapping[str, Column] | None,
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
    given = checked_schema(schema) if schema else {}
    is_copy = isinstance(source, Handle) and fn is None
    with Sources(source_options) as sources:
        if isinstance(source, str | os.PathLike):
            if fn is not None:
                raise InputError("fn= is for Python sources; to change columns, pass schema=")
            name = os.fspath(source)
            told = Settings.of(sources, os.path.dirname(name) or ".", settings)
            files = sources.files(name, _listed(include), _listed(exclude), without=os.fspath(path))
            plan = detect.plan_files(files, kind, told, name.lower().endswith(TAR_ENDINGS))
            if unknown := given.keys() - plan.schema.keys():
                raise InputError(f"schema= has {min(unknown)!r}, the source {list(plan.schema)}")
            plan.schema |= given
        elif is_copy:
            plan = python_sources.plan_dataset(source, given)
        else:
            plan = python_sources.plan_objects(source, fn, given)
        if not plan.schema:
            _raise_first_failure(plan.inputs())
        if report:
            report(f"Found {plan.found}")
        trees = Trees(locate(path, storage_options))
        versions = [_create_or_open(trees.storage, plan, chunk_size)]
        if is_copy and versions[-1].schema.keys() == plan.schema.keys():
            plan.schema = versions[-1].schema | given  # The first release chose other kinds.
        _keep_plain_kinds(plan, versions[-1].schema, given)
        if versions[-1].schema != plan.schema:
            versions.append(runner.start_over(plan, Snapshot(trees, versions[-1])))
        base = Snapshot(trees, versions[-1]).writable()

        def on_commit(landed: Manifest) -> None:
            versions[:] = [landed]

        state = runner.no_progress() | copy.deepcopy(base.manifest.imported or {})
        if report and state["done"]:
            report(f"{state['done']:,} were imported before")
        default = min(usable_cores(), 8) if plan.parallel else 1
        threads = default if workers is None else whole_number("workers", workers)
        every = None if commit_every is None else whole_number("commit_every", commit_every, 1)
        if ray:
            ray_runner.run(plan, ImportJob(base, on_commit), state, skip_bad, progress)
        else:
            with ImportWriter(base, None, on_commit) as writer:
                runner.run(plan, writer, state, threads, skip_bad, every, progress)
    if report and state["skipped"]:
        report("\n  ".join([f"Skipped {state['skipped']:,}:", *state["skipped_inputs"]]))
    return Snapshot(trees, versions[-1])


def _create_or_open(storage: Storage, plan: Plan, chunk_size: int | str) -> Manifest:
    try:
        return create_dataset(storage, plan.schema, plan.attrs, chunk_size)
    except DatasetExistsError:
        manifest = log.read_newest(storage)
        if manifest.imported is None and manifest.version:
            raise
    return manifest


def _keep_plain_kinds(
    plan: Plan, stored: Mapping[str, Column], given: Mapping[str, Column]
) -> None:
    """An import that the first release began goes on with its columns, which were plain tensors."""
    plain = {name: given.get(name) or plain_kind(kind) for name, kind in plan.schema.items()}
    earlier = {name: kind for name, kind in plain.items() if name not in plan.newer_columns}
    if earlier == stored != plan.schema:
        inputs, plan.schema = plan.inputs, earlier
        plan.inputs = lambda: ((name, partial(_only, [*earlier], make)) for name, make in inputs())


def _only(names: list[str], make: Callable[[], Row | None]) -> Row | None:
    row = make()
    return row and {name: row[name] for name in names if name in row}


def _listed(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _raise_first_failure(inputs: Any) -> None:
    for name, make in inputs:
        try:
            make()
        except Exception as error:
            raise InputError(runner.problem_of(name, error)) from error
    raise InputError("the source has no rows to take columns from; pass schema=")
