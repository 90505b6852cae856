"""Carries out a plan: in parallel, in order, and with its progress inside each commit."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from chunkwell.errors import (
    ConflictError,
    DatasetExistsError,
    InputError,
    MissingExtraError,
    SchemaError,
)
from chunkwell.importers.plan import Input, Plan, Row
from chunkwell.read.tables import Snapshot
from chunkwell.util.pool import Pool
from chunkwell.util.progress import progress_bar
from chunkwell.versions.commit import publish, successor
from chunkwell.versions.manifest import Manifest, empty_columns, new_id
from chunkwell.write.column import Sample
from chunkwell.write.writer import ImportWriter
from chunkwell_encoders.base import Refused, checksum
from chunkwell_encoders.format.chunk_index import ChunkIndex

MESSAGE = "import"
_COMMIT_SECONDS = 10.0
_TASK_BYTES, _TASK_INPUTS, _SKIPS_KEPT = 4 << 20, 64, 1000
_log = logging.getLogger("chunkwell")

Outcome = tuple[str, list[Sample] | Exception | None]


def no_progress() -> dict[str, Any]:
    return {"done": 0, "names": 0, "skipped": 0, "skipped_inputs": []}


def _with_name(digest: int, name: str) -> int:
    return checksum(name.encode(errors="surrogatepass"), digest) >> 11  # Exact in any JSON reader.


def after(plan: Plan, state: dict[str, Any]) -> Iterator[Input]:
    """The inputs still to do. Those that are done must have the names that they had."""
    inputs, digest = iter(plan.inputs()), 0
    for name, _ in islice(inputs, state["done"]):
        digest = _with_name(digest, name)
    if digest != state["names"]:
        raise DatasetExistsError(
            f"the dataset holds {state['done']:,} inputs that are not this source's first; "
            "import to a new place"
        )
    return inputs


def start_over(plan: Plan, base: Snapshot) -> Manifest:
    """Empties an unfinished import whose columns no longer fit, now that an input is mended."""
    manifest, state = base.manifest, base.manifest.imported or no_progress()
    unfinished = plan.count is not None and state["done"] < plan.count
    if not (unfinished and manifest.message == MESSAGE):
        names = {*plan.schema, *base.schema}
        name = min(name for name in names if plan.schema.get(name) != base.schema.get(name))
        raise DatasetExistsError(
            f"the dataset there has {base.schema.get(name)!r} as column {name!r}, but this import "
            f"needs {plan.schema.get(name)!r}; import to a new place"
        )
    after(plan, state)
    columns = empty_columns(plan.schema)
    emptied = replace(manifest, columns=columns, imported=no_progress(), layout=new_id())
    emptied = successor(manifest, replace(emptied, deleted=ChunkIndex()), MESSAGE)
    if not publish(base.storage, emptied):
        raise ConflictError(f"dataset {base.storage.name} is being changed by another process")
    return emptied


def run(
    plan: Plan,
    writer: ImportWriter,
    state: dict[str, Any],
    workers: int,
    skip_bad: bool,
    commit_every: int | None,
    progress: bool | None,
) -> None:
    def commit() -> float:
        writer.commit(MESSAGE if writer.record_progress(state) else "")
        return time.monotonic()

    committed_at = time.monotonic()
    outcomes = _encoded(after(plan, state), partial(encode_inputs, writer.encode), workers)
    with progress_bar(progress, "import", plan.count, "row", state["done"]) as bar:
        for name, outcome in outcomes:
            if isinstance(outcome, Exception):
                problem = problem_of(name, outcome)
                if not (skip_bad and can_skip(outcome)):
                    commit()
                    raise InputError(
                        f"{problem}. The {state['done']:,} inputs before it are saved. Mend it and "
                        "run the same import again, or add --skip-bad"
                    ) from outcome
                count_skip(state, problem)
            elif outcome is not None:
                writer.append_encoded(outcome)
            count_input(state, name)
            bar.update()
            due = commit_every and state["done"] % commit_every == 0
            if due or (not commit_every and time.monotonic() - committed_at > _COMMIT_SECONDS):
                committed_at = commit()
    commit()


def count_input(state: dict[str, Any], name: str) -> None:
    state["done"] += 1
    state["names"] = _with_name(state["names"], name)


def count_skip(state: dict[str, Any], problem: str) -> None:
    _log.warning("skipped %s", problem)
    state["skipped"] += 1
    state["skipped_inputs"] += [problem] * (state["skipped"] <= _SKIPS_KEPT)


def can_skip(error: Exception) -> bool:
    return not isinstance(error, MissingExtraError | MemoryError)


def problem_of(name: str, error: Exception) -> str:
    return f"{name.partition(chr(0))[0]}: {_reason(error)}"


def _reason(error: Exception) -> str:
    if isinstance(error, SchemaError):  # Its place is a row of the dataset, not the input.
        return (
            f"column {error.column!r}: {error.reason}"
            if error.column
            else error.reason or str(error)
        )
    return (
        str(error)
        if isinstance(error, InputError | Refused)
        else f"{type(error).__name__}: {error}"
    )


def encode_inputs(encode: Callable[[Row], list[Sample]], inputs: Iterable[Input]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for name, make in inputs:
        try:
            row = make()
            outcomes.append((name, None if row is None else encode(row)))
        except Exception as error:
            outcomes.append((name, error))
    return outcomes


def _encoded(
    inputs: Iterable[Input], encode: Callable[[Iterable[Input]], list[Outcome]], workers: int
) -> Iterator[Outcome]:
    remaining = iter(inputs)
    if workers < 2:
        yield from (encode([one])[0] for one in remaining)
        return
    size = 1
    tasks = iter(lambda: list(islice(remaining, size)), [])  # Each has the latest size.
    pool: Pool[list[Outcome]] = Pool("import", workers, 2 * workers)
    with pool:
        for outcomes in pool.map(encode, tasks):
            made = sum(len(data) for _, row in outcomes if isinstance(row, list) for data, _ in row)
            size = min(max(len(outcomes) * _TASK_BYTES // max(made, 1), 1), 2 * size, _TASK_INPUTS)
            yield from outcomes
