"""Prepares the dataset that an import goes into, by creating, replacing or extending it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwell.curation.new_column import GivenColumn
from chunkwell.errors import ConflictError, DatasetExistsError, DatasetNotFoundError
from chunkwell.importers.classes import Numbering, classes_of
from chunkwell.importers.conventions import CHANGED
from chunkwell.importers.ledger import digest
from chunkwell.importers.plan import ImportPlan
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
from chunkwell.versions.commit import create_dataset, empty_manifest, overwritten_with
from chunkwell.versions.manifest import Manifest, decode_attrs, encode_attrs
from chunkwell.versions.tree import Trees
from chunkwell_encoders.codecs.casting import dtype_named

MESSAGE = "import"
APPEND_ADVICE = 'to add what is new, use if_exists="append" (--if-exists append)'
REPLACE_ADVICE = 'To import it all afresh, use if_exists="replace" (--if-exists replace)'


class Target(NamedTuple):
    """The dataset that an import goes into, and how the import changes it."""

    head: Snapshot
    """The newest version."""
    prepare: Callable[[Manifest], Manifest]
    """Changes the manifest, in the import's first commit, before any rows are added."""
    base: Snapshot
    """`head` after `prepare`."""
    facts: dict[str, Any]
    """The fields of the manifest's progress record that stay the same throughout the import."""
    appends: bool = False
    replaces: bool = False
    is_first: bool = True
    """Whether all rows will be this import's, so that it may start over if it is interrupted."""

    def check_conventions(self, name: str, needed: Collection[str]) -> None:
        """Raises if the input `name` is read in a way that the stored rows were not."""
        if unknown := {*needed}.difference(self.facts["conventions"]):
            raise DatasetExistsError(
                f"{self.head.storage.name} was imported by a release that {CHANGED[min(unknown)]}, "
                f"so {name} would not match its rows. {REPLACE_ADVICE}"
            )


def newest_version(trees: Trees, if_exists: str) -> Snapshot | None:
    """Returns None if there is no dataset. Raises if this import may not change the dataset."""
    with suppress(DatasetNotFoundError):
        head = Snapshot(trees, log.read_newest(trees.storage)).writable()
        manifest = head.manifest
        is_new = manifest.message in ("create", "overwrite", FEATURE_MESSAGE)
        is_blank = is_new and not manifest.stored_rows
        progress = manifest.imported or {}
        if if_exists != "replace" and progress.get("names", -1) != -1 and not is_blank:
            raise DatasetExistsError(
                f"{trees.storage.name} holds an import by release 0.1, which kept no list of its "
                f"inputs, so it cannot go on. {REPLACE_ADVICE}"
            )
        if if_exists == "resume" and manifest.imported is None and not is_blank:
            raise DatasetExistsError(
                f"there is a dataset at {trees.storage.name} already, which no import made; "
                f"{APPEND_ADVICE}. {REPLACE_ADVICE}"
            )
        return head
    return None


def settled_columns(head: Snapshot | None, if_exists: str) -> Mapping[str, Column]:
    """Returns the stored kinds that a plan must fit, or none if the import may start over."""
    if head is None or if_exists == "replace":
        return {}
    may_start_over = _is_interrupted(head) and not (if_exists == "append" and head.length)
    return {} if may_start_over else head.schema


def _is_interrupted(head: Snapshot) -> bool:
    """Whether the dataset holds the start of one unfinished import, and nothing else."""
    progress = head.manifest.imported or {}
    is_unfinished = progress.get("unfinished") == head.length or progress.get("done") == 0
    return is_unfinished and head.manifest.message in (MESSAGE, "create")


def target_for(
    plan: ImportPlan,
    trees: Trees,
    head: Snapshot | None,
    if_exists: str,
    given: Mapping[str, Column],
    chunk_size: int | str,
) -> Target:
    """Decides how the plan goes into the dataset, and creates the dataset if there is none.

    A dataset that an earlier release imported, or that no import made, may lack some of
    `plan.newer_columns`. They are listed in `plan.unchecked`: see `with_newer_columns`.
    """
    empty = empty_manifest(plan.schema, plan.attrs, chunk_size)
    facts: dict[str, Any] = {
        "declared": list(given),
        "source": digest(plan.source),
        "function": digest(*plan.stamp),
        "conventions": sorted({*CHANGED, *plan.conventions}),
    }
    if head is None:
        begun = replace(empty, imported={**facts, "done": 0, "names": -1})
        head = Snapshot(trees, create_dataset(trees.storage, begun)).writable()
        return Target(head, _unchanged, head, facts)
    progress = head.manifest.imported or {}
    is_resumed = _is_interrupted(head) and (
        not head.length or progress["source"] == facts["source"]
    )
    # Mending a bad input can change a column's type, and then the import starts over.
    starts_over = is_resumed and (head.schema != plan.schema or not head.length)
    if if_exists == "replace" or starts_over:
        prepare = partial(overwritten_with, empty)
        base = Snapshot(trees, prepare(head.manifest))
        return Target(head, prepare, base, facts, replaces=if_exists == "replace")

    if not settled_columns(head, if_exists) and head.schema != plan.schema:
        raise DatasetExistsError(
            f"{head.storage.name} holds the start of another source's import; {APPEND_ADVICE}. "
            f"{REPLACE_ADVICE}"
        )
    facts["declared"] = progress.get("declared", [] if progress else list(head.schema))
    if progress and head.length:
        facts["conventions"] = sorted({*progress.get("conventions", ()), *plan.conventions})
    plan.unchecked = progress.get("unchecked", [])
    if "conventions" not in progress:
        lacking = plan.schema.keys() & {*plan.newer_columns} - head.schema.keys()
        plan.unchecked = sorted({*plan.unchecked, *lacking})
    facts["unchecked"] = plan.unchecked
    kinds = _joint_schema(plan, head, if_exists == "append", given, facts["declared"])
    prepare = partial(_extended, head.manifest, kinds, plan.attrs)
    base = Snapshot(trees, prepare(head.manifest))
    is_first = is_resumed or not (progress or head.length)
    return Target(head, prepare, base, facts, appends=if_exists == "append", is_first=is_first)


def _unchanged(head: Manifest) -> Manifest:
    return head


def with_newer_columns(target: Target, plan: ImportPlan, has_work: bool) -> Target:
    """Before rows are appended, adds the plan's columns that the dataset lacks, as None.

    An import that is only resumed goes on with the columns that it began with.
    """
    if not (lacking := [name for name in plan.schema if name not in target.base.schema]):
        return target
    if not (target.appends and has_work):
        note(f"the dataset has no columns {lacking}, so they are left out", "")
        return target
    head = target.head
    for name in lacking:
        kind = column_from_json(column_to_json(plan.schema[name]) | {"nullable": True})
        head = Snapshot(head.trees, GivenColumn(head, name, kind, False).add(None, False))
    note(f"the columns {lacking} are added, with None in the rows that were there", "")
    return target._replace(head=head, base=Snapshot(head.trees, target.prepare(head.manifest)))


def _extended(
    seen: Manifest, kinds: Mapping[str, Column], attrs: Mapping[str, Any], head: Manifest
) -> Manifest:
    """Returns `head` with the widened `kinds`, and any attributes and COCO categories it lacks.

    `seen` is the version from which the kinds were worked out. Raises `ConflictError` if another
    writer has since changed a column that is to be widened.
    """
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
    plan: ImportPlan,
    head: Snapshot,
    appends: bool,
    given: Mapping[str, Column],
    declared: Collection[str],
) -> dict[str, Column]:
    """Returns kinds that hold both the stored rows and the plan's, or raises if there are none.

    `given` is this import's `schema=`, and `declared` names the columns that must not be widened.
    """
    kinds = {}
    for name in {**plan.schema, **head.schema}:
        stored, needed = head.schema.get(name), plan.schema.get(name)
        if stored and not needed and (stored.nullable or not appends):
            continue
        if not stored and name in plan.unchecked:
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
    """Whether the stored kind is the one given in `schema=`, apart from classes added since."""
    if (classes := classes_of(given)) is None:
        return read_alike(stored, given)
    return type(stored) is type(given) and classes.items() <= (classes_of(stored) or {}).items()


def _joint_kind(stored: Column, needed: Column, appends: bool, is_declared: bool) -> Column | None:
    """Returns `stored`, widened to hold `needed` too, or None if that would change any values.

    Kinds of different types are accepted here, since each value is then stored exactly or refused.
    """
    stored_json, needed_json = column_to_json(stored), column_to_json(needed)
    old, new = traits_of(stored).dtype, traits_of(needed).dtype
    if old and new and not (is_declared or np.can_cast(dtype_named(new), dtype_named(old))):
        return None
    if stored_json["kind"] == needed_json["kind"]:
        # These arguments change what the values mean, so they must agree.
        must_agree = {"upright", "count", "time_unit"}
        if stored_json["kind"] == "Boxes":
            must_agree.add("format")
        if needed_json.get("mode") or not (appends or is_declared):
            must_agree.add("mode")
        if any(stored_json.get(key) != needed_json.get(key) for key in must_agree):
            return None
        pairs = [traits_of(kind).flip_pairs for kind in (stored, needed)]
        if len({frozenset(map(frozenset, one)) for one in pairs if one is not None}) > 1:
            return None
        if (known := classes_of(stored)) is not None:
            numbering = Numbering(known, dense="ids" not in stored_json)
            numbering.add(classes_of(needed) or {})
            stored_json["names"] = list(numbering.names.values())
            if "ids" in stored_json:
                stored_json["ids"] = list(numbering.names)
    kind = column_from_json(stored_json)
    return kind if is_declared or stored_json.get("tile") else widened(kind, needed)
