"""The dataset that an import goes into: new, replaced, or made ready to take more rows."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.errors import ConflictError, DatasetExistsError, DatasetNotFoundError
from chunkwell.importers.classes import Numbering, classes_of
from chunkwell.importers.ledger import digest
from chunkwell.importers.plan import Plan, Row
from chunkwell.importers.report import note
from chunkwell.read.tables import Snapshot
from chunkwell.schema import (
    Column,
    column_from_json,
    column_to_json,
    read_alike,
    traits_of,
    widened,
)
from chunkwell.versions import log
from chunkwell.versions.branches import FEATURE_MESSAGE
from chunkwell.versions.commit import create_dataset, empty_manifest, in_place_of
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees
from chunkwell_encoders.codecs.casting import dtype_named

MESSAGE = "import"
APPEND_ADVICE = 'to add what is new, use if_exists="append" (--if-exists append)'
REPLACE_ADVICE = 'To import it all afresh, use if_exists="replace" (--if-exists replace)'


class Target(NamedTuple):
    head: Snapshot
    """The newest version."""
    prepare: Callable[[Manifest], Manifest]
    """What the import's first commit changes before it adds rows."""
    base: Snapshot
    """`head` after `prepare`."""
    facts: dict[str, Any]
    """For the record of progress."""
    appends: bool = False
    replaces: bool = False
    is_first: bool = True
    """Whether all its rows will be this import's, which may then start over."""


def newest_version(trees: Trees, if_exists: str) -> Snapshot | None:
    """None if there is no dataset. Raises for one that this import may not change."""
    with suppress(DatasetNotFoundError):
        head = Snapshot(trees, log.read_newest(trees.storage)).writable()
        manifest = head.manifest
        is_new = manifest.message in ("create", "overwrite", FEATURE_MESSAGE)
        is_blank = is_new and not manifest.stored_rows
        if if_exists == "resume" and manifest.imported is None and not is_blank:
            raise DatasetExistsError(
                f"there is a dataset at {trees.storage.name} already, which no import made; "
                f"{APPEND_ADVICE}. {REPLACE_ADVICE}"
            )
        return head
    return None


def settled_columns(head: Snapshot | None, if_exists: str) -> Mapping[str, Column]:
    """The kinds that a plan must go on from: none where the import may start over."""
    if head is None or if_exists == "replace":
        return {}
    may_start_over = _is_interrupted(head) and not (if_exists == "append" and head.length)
    return {} if may_start_over else head.schema


def _is_interrupted(head: Snapshot) -> bool:
    """Whether it holds the start of one import, and nothing else."""
    progress = head.manifest.imported or {}
    is_unfinished = progress.get("unfinished") == head.length or progress.get("done") == 0
    return is_unfinished and head.manifest.message in (MESSAGE, "create")


def target_for(
    plan: Plan,
    trees: Trees,
    head: Snapshot | None,
    if_exists: str,
    given: Mapping[str, Column],
    chunk_size: int | str,
) -> Target:
    """Creates the dataset if there is none. Narrows `plan` to the columns of an older import."""
    empty = empty_manifest(plan.schema, plan.attrs, chunk_size)
    facts: dict[str, Any] = {
        "declared": list(given),
        "source": digest(plan.source),
        "function": digest(*plan.stamp),
    }
    if head is None:
        begun = replace(empty, imported={**facts, "done": 0, "names": -1, "first_release": False})
        head = Snapshot(trees, create_dataset(trees.storage, begun)).writable()
        return Target(head, _unchanged, head, facts)
    progress = head.manifest.imported or {}
    is_resumed = _is_interrupted(head) and (
        not head.length or progress["source"] == facts["source"]
    )
    # Mending a bad input can change a column's type, and then the import starts over.
    if if_exists == "replace" or (is_resumed and (head.schema != plan.schema or not head.length)):
        prepare = partial(in_place_of, empty)
        base = Snapshot(trees, prepare(head.manifest))
        return Target(head, prepare, base, facts, replaces=if_exists == "replace")

    if not settled_columns(head, if_exists) and head.schema != plan.schema:
        raise DatasetExistsError(
            f"{head.storage.name} holds the start of another source's import; {APPEND_ADVICE}. "
            f"{REPLACE_ADVICE}"
        )
    facts["declared"] = progress.get("declared", [] if progress else list(head.schema))
    has_no_ledger = bool(progress) and "ledger" not in progress
    facts["first_release"] = progress.get("first_release", has_no_ledger)
    if facts["first_release"] or not progress:
        _leave_out(plan, {*plan.newer_columns} - head.schema.keys())
    kinds = _joint_schema(plan, head, if_exists == "append", given, facts["declared"])
    prepare = partial(_extended, head.manifest, kinds, plan.attrs)
    base = Snapshot(trees, prepare(head.manifest))
    is_first = is_resumed or not (progress or head.length)
    return Target(head, prepare, base, facts, appends=if_exists == "append", is_first=is_first)


def _unchanged(head: Manifest) -> Manifest:
    return head


def _leave_out(plan: Plan, names: Collection[str]) -> None:
    def without(make: Callable[[], Row | None]) -> Row | None:
        row = make()
        return row and {name: value for name, value in row.items() if name not in names}

    if names := [name for name in plan.schema if name in names]:
        inputs = plan.inputs
        plan.schema = {name: kind for name, kind in plan.schema.items() if name not in names}
        plan.inputs = lambda: (one._replace(make=partial(without, one.make)) for one in inputs())
        note(f"the dataset has no columns {names}, so they are left out", "")


def _extended(
    seen: Manifest, kinds: Mapping[str, Column], attrs: Mapping[str, Any], head: Manifest
) -> Manifest:
    """With wider kinds, and with the attributes and COCO categories that it lacks."""
    columns, merged = dict(head.columns), {**attrs, **decode_attrs(head.attrs)}
    for name, kind in kinds.items():
        before, now = seen.columns[name], columns.get(name)
        if kind != before.kind:
            if now is None or (now.id, now.kind) != (before.id, before.kind):
                raise ConflictError(f"another writer has changed column {name!r}; import again")
            columns[name] = replace(now, kind=kind)
    with suppress(KeyError, TypeError):
        known = {str(item["id"]) for item in merged["categories"]}
        new = [item for item in attrs["categories"] if str(item["id"]) not in known]
        merged["categories"] = [*merged["categories"], *new]
    return replace(head, columns=columns, attrs=encode_attrs(merged))


def _joint_schema(
    plan: Plan,
    head: Snapshot,
    appends: bool,
    given: Mapping[str, Column],
    declared: Collection[str],
) -> dict[str, Column]:
    kinds = {}
    for name in {**plan.schema, **head.schema}:
        stored, needed = head.schema.get(name), plan.schema.get(name)
        if stored and not needed and (stored.nullable or not appends):
            continue
        kind = stored and needed and _joint_kind(stored, needed, appends, name in declared)
        if not kind or (name in given and not _is_declared_as(stored, needed)):
            raise DatasetExistsError(
                f"{head.storage.name} has {stored or 'nothing'} as column {name!r}, but "
                f"this import has {needed or 'nothing'}. {REPLACE_ADVICE}"
            )
        kinds[name] = kind
        if kind != stored and appends:
            note(f"column {name!r} becomes {kind!r}", "")
    return kinds


def _is_declared_as(stored: Any, given: Any) -> bool:
    """Apart from classes that were added since."""
    if (classes := classes_of(given)) is None:
        return read_alike(stored, given)
    return type(stored) is type(given) and classes.items() <= (classes_of(stored) or {}).items()


def _joint_kind(stored: Column, needed: Column, appends: bool, is_declared: bool) -> Column | None:
    """The stored kind, widened to hold the source too. None where that would change its values.

    Between kinds of different types, each value is stored exactly or refused.
    """
    ours, theirs = column_to_json(stored), column_to_json(needed)
    old, new = traits_of(stored).dtype, traits_of(needed).dtype
    if old and new and not (is_declared or np.can_cast(dtype_named(new), dtype_named(old))):
        return None
    if ours["kind"] == theirs["kind"]:
        meaning = {"upright", "count", "time_unit"}
        if ours["kind"] == "Boxes":
            meaning.add("format")
        if theirs.get("mode") or not (appends or is_declared):
            meaning.add("mode")
        if any(ours.get(key) != theirs.get(key) for key in meaning):
            return None
        if (known := classes_of(stored)) is not None:
            numbering = Numbering(known, dense="ids" not in ours)
            numbering.add(classes_of(needed) or {})
            ours["names"] = list(numbering.names.values())
            ours |= {"ids": list(numbering.names)} if "ids" in ours else {}
    kind = column_from_json(ours)
    return kind if is_declared or ours.get("tile") else widened(kind, needed)
