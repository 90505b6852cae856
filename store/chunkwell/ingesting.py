"""`cw.ingest`."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from chunkwell import opening
from chunkwell.arguments import usable_cores, whole_number
from chunkwell.dataset import Dataset
from chunkwell.errors import DatasetExistsError, InputError
from chunkwell.schema import Column, checked_schema
from chunkwell.storage.locate import Location


def ingest(
    source: Any,
    path: Location,
    fn: Callable[[Any], Mapping[str, Any] | None] | None = None,
    *,
    schema: Mapping[str, Column] | None = None,
    kind: str | None = None,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    skip_bad: bool = False,
    workers: int | None = None,
    ray: bool = False,
    commit_every: int | None = None,
    progress: bool | None = None,
    report: Callable[[str], None] | None = None,
    chunk_size: int | str = "8MiB",
    storage_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Dataset:
    """Makes a dataset from files, or from any iterable or indexable source with `fn` to make rows.

    After an interruption the same call finishes the job. `schema` overrides the columns that it
    names, and `report` is told what was found. `settings` are those of docs/importing.md.
    """
    # The importers load Pillow and fsspec.
    from chunkwell.importers import detect, objects, on_ray, running
    from chunkwell.importers.plan import Settings
    from chunkwell.importers.sources import TAR_ENDINGS, Sources

    given = checked_schema(schema) if schema else {}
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
        else:
            plan = objects.plan_objects(source, fn, given)
        if not plan.schema:
            _raise_first_failure(plan.inputs())
        if report:
            report(f"Found {plan.found}")
        dataset = _create_or_open(path, plan.schema, plan.attrs, chunk_size, storage_options)
        if dataset.schema != plan.schema:
            dataset._advance(running.start_over(plan, dataset._head()))
        state = running.no_progress() | copy.deepcopy(dataset._head().manifest.imported or {})
        if report and state["done"]:
            report(f"{state['done']:,} were imported before")
        default = min(usable_cores(), 8) if plan.parallel else 1
        threads = default if workers is None else whole_number("workers", workers)
        every = None if commit_every is None else whole_number("commit_every", commit_every, 1)
        if ray:
            on_ray.run(plan, dataset.write_job(), state, skip_bad, progress)
        else:
            with dataset.writer() as writer:
                running.run(plan, writer, state, threads, skip_bad, every, progress)
    if report and state["skipped"]:
        report("\n  ".join([f"Skipped {state['skipped']:,}:", *state["skipped_inputs"]]))
    return dataset


def _create_or_open(
    path: Location, schema: dict[str, Column], attrs: Any, chunk_size: int | str, options: Any
) -> Dataset:
    try:
        return opening.create(
            path, schema, attrs=attrs, chunk_size=chunk_size, storage_options=options
        )
    except DatasetExistsError:
        dataset = opening.open(path, storage_options=options)
        if dataset._head().manifest.imported is None and dataset.version:
            raise
    return dataset


def _listed(patterns: Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns


def _raise_first_failure(inputs: Any) -> None:
    for name, make in inputs:
        try:
            make()
        except Exception as error:
            raise InputError(f"{name.partition(chr(0))[0]}: {error}") from error
    raise InputError("the source has no rows to take columns from; pass schema=")
