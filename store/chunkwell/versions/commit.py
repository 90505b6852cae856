"""A commit is the exclusive creation of the next manifest."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from chunkwell.errors import (
    ConflictError,
    CorruptionError,
    DatasetExistsError,
    StorageError,
    UsageError,
)
from chunkwell.schema import Column, checked_schema
from chunkwell.storage.base import Storage
from chunkwell.util.arguments import byte_count
from chunkwell.versions import log
from chunkwell.versions.branch import branch_of
from chunkwell.versions.manifest import Manifest, RowIds, empty_columns, encode_attrs, new_id, now
from chunkwell.versions.turn import Turn

_MAX_RETRY_SECONDS = 300.0
# A writer asks the others to wait once it has lost this many races and spent this long on them.
_STARVED_LOSSES, _STARVED_SECONDS = 2, 0.05
_jitter = random.SystemRandom()  # Racers that share a seed must not back off in step.


def empty_manifest(
    schema: Mapping[str, Column], attrs: Mapping[str, Any], chunk_size: int | str
) -> Manifest:
    """Returns version 0 of a new dataset."""
    columns, size = empty_columns(checked_schema(schema)), byte_count("chunk_size", chunk_size)
    return Manifest(new_id(), columns, size, encode_attrs(attrs), message="create")


def overwritten_with(empty: Manifest, head: Manifest) -> Manifest:
    """Returns `head` with its columns, rows and attributes replaced by those of `empty`."""
    ids = RowIds(head.all_row_ids().root)
    place = {name: getattr(head, name) for name in ("dataset_id", "version", "commit_id", "merged")}
    return replace(empty, **place, row_ids=ids)


def create_dataset(storage: Storage, empty: Manifest, overwrite: bool = False) -> Manifest:
    """Commits an `empty_manifest` as version 0, or with `overwrite` as the next version."""
    if log.read_if_present(storage, log.HINT_KEY) is None and publish(storage, empty):
        return empty
    if not overwrite:
        raise DatasetExistsError(
            f"there is a dataset at {storage.name} already; open it with cw.open(), "
            "pass overwrite=True, or choose another place"
        )
    return commit(storage, log.read_newest(storage), partial(overwritten_with, empty), "overwrite")


def commit(
    storage: Storage,
    base: Manifest,
    change: Callable[[Manifest], Manifest],
    message: str,
    needs_seconds: float = 0,
) -> Manifest:
    """Applies `change` to the newest version and commits it, retrying if another writer wins.

    The files that the result refers to must be durable when `change` returns. `change` raises
    `ConflictError` if it cannot be applied to the version that it is given. With `needs_seconds`,
    other writers are asked to wait that long from the start.
    """
    deadline, head, pause = time.monotonic() + _MAX_RETRY_SECONDS, base, 0.002
    turn, lost, racing_seconds = Turn(storage), 0, 0.0
    try:
        while True:
            turn.wait_for_others()
            if needs_seconds and not lost:
                turn.ask_for(needs_seconds)
            started = time.monotonic()
            head = log.read_newest(storage, head.version)
            if head.dataset_id != base.dataset_id:
                raise log.replaced(storage)
            if not lost and base.commit_id not in (head.commit_id, head.parent):
                log.check_not_replaced(storage, base)  # A copy that has diverged has the same id.
            head.check_changeable(storage.name)
            head = head.continued_on(branch_of(storage).id)
            try:
                manifest = successor(head, change(head), message)
            except (CorruptionError, log.ExpiredVersion):
                if not log.has_expired(storage, head.version):
                    raise
                continue  # Another writer has won, and gc has already removed this version's files.
            if publish(storage, manifest):
                return manifest
            if started > deadline:
                raise ConflictError(
                    f"dataset {storage.name}: other writers kept committing first for "
                    f"{_MAX_RETRY_SECONDS:.0f} s; commit less often"
                )
            took = time.monotonic() - started
            lost, racing_seconds = lost + 1, racing_seconds + took
            if lost >= _STARVED_LOSSES and racing_seconds >= _STARVED_SECONDS:
                turn.ask_for(1 + 3 * took)
            else:
                pause = min(max(2 * pause, took), 1.0)
                time.sleep(_jitter.uniform(0, pause))
    finally:
        turn.end()


def check_message(message: object) -> None:
    if not isinstance(message, str):
        raise UsageError(f"a commit message is a str, found {message!r}")


def successor(head: Manifest, content: Manifest, message: str) -> Manifest:
    """Returns `content` as the version that follows `head`."""
    return replace(
        content,
        writer_features=tuple(dict.fromkeys(head.writer_features + content.writer_features)),
        branch=head.branch,
        version=head.version + 1,
        commit_id=new_id(),
        parent=head.commit_id,
        time=now(),
        message=str(message),
    )


def publish(storage: Storage, manifest: Manifest) -> bool:
    """Creates the manifest's file. Returns False if another writer took that version number."""
    manifest.check_changeable(storage.name)
    key, data = log.manifest_key(manifest.version), manifest.encode()
    # If a reply is lost, the retry finds our own file. Only its content tells who wrote it.
    try:
        won = storage.create(key, data) or storage.read(key) == data
    except StorageError:
        found = log.read_if_present(storage, key)
        if found is None:
            raise
        won = found == data
        if won:
            storage.sync("versions")
    if won:
        log.write_hint(storage, manifest.version)
    return won
