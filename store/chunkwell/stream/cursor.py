"""A stream's position, and the `state_dict` of plain values that saves and restores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chunkwell.errors import DatasetNotFoundError, RowError, SchemaError, UsageError
from chunkwell.read.tables import Snapshot, Table
from chunkwell.read.views import View
from chunkwell.stream.blueprint import Blueprint
from chunkwell.stream.order import Leg, Order
from chunkwell.versions import log

_STATE_FORMAT = 1
_OTHER_ROWS = "the state was saved from other rows: another view or branch of the dataset"


@dataclass
class Cursor:
    epoch: int = 0
    position: int = 0
    """How many of the epoch's rows have been delivered, over all ranks."""
    legs: list[Leg] = field(default_factory=list)
    """How the epoch has been sharded so far. Empty unless the order `uses_legs`."""
    digest: str = ""
    """The order's `digest` for this epoch, which is checked on resuming."""
    begun: bool = False
    """Whether a loop has started on this cursor. If so, the next loop starts the next epoch."""
    restored: bool = False
    """Whether it came from `load_state_dict`, and no loop has started on it yet."""
    has_version: bool = False
    """Whether the version for the epoch has been chosen ahead of its loop."""

    def for_epoch(self, epoch: int, length: int) -> "Cursor":
        """Returns the cursor that `set_epoch(epoch)` moves to.

        A resumed training loop calls `set_epoch` too, so a restored cursor is never rewound.
        """
        if self.restored and epoch == self.epoch - 1 and not self.position:
            # The state was saved after that epoch's last batch, so nothing of it is left.
            return Cursor(epoch, length, restored=True)
        if self.restored and epoch <= self.epoch:
            return self
        return Cursor(epoch)


def _identity(table: Table) -> dict[str, Any]:
    """Identifies the rows being streamed. At most 8 datasets are named, to keep the state small."""
    manifests = [snapshot.manifest for snapshot in table.snapshots][:8]
    return {
        "datasets": [manifest.dataset_id for manifest in manifests],
        "versions": [manifest.version for manifest in manifests],
        "rows": table.fingerprint,
    }


def save(cursor: Cursor, table: Table, order: Order, seed: int) -> dict[str, Any]:
    return {
        "format": _STATE_FORMAT,
        **_identity(table),
        "order": order.name,
        "length": order.length,
        "seed": seed,
        "epoch": cursor.epoch,
        "position": cursor.position,
        "digest": cursor.digest,
        "legs": [list(leg) for leg in cursor.legs],
    }


def view_of_state(state: Mapping[str, Any], view: View, blueprint: Blueprint) -> View:
    """Returns the view to resume on: `view` as it was in the state's version, if rows are left.

    Raises unless the state was saved from the same datasets and the same view of them.
    """
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise UsageError(f"this is not the state_dict() of a stream or loader: {state!r:.100}")
    if state["format"] > _STATE_FORMAT:
        raise UsageError("the state was saved by a newer release; upgrade chunkwell")
    ours, snapshots = _identity(view.table), view.table.snapshots
    if state.get("datasets") != ours["datasets"]:
        raise UsageError("the state was saved from another dataset")
    if state.get("rows") == ours["rows"]:
        return view
    numbers = state.get("versions")
    if not isinstance(numbers, list) or [*map(type, numbers)] != [int] * len(ours["versions"]):
        raise UsageError("the state is incomplete: it does not list its versions")
    if numbers == ours["versions"]:
        raise UsageError(_OTHER_ROWS)
    if state.get("position") in (0, state.get("length")):
        return view  # Between two epochs, nothing of the earlier version is needed.
    saved, found = (", ".join(map(str, side)) for side in (numbers, ours["versions"]))
    problem = f"the state is in the middle of an epoch of version {saved}"
    advice = "make the view from cw.open(..., version=) of that one"
    if not blueprint.derivation or len(numbers) < len(snapshots):
        raise UsageError(f"{problem}, and this view exists only in version {found}; {advice}")
    try:
        earlier = blueprint.view_of(list(map(_version_of, snapshots, numbers)))
    except log.ExpiredVersion as error:
        raise DatasetNotFoundError(
            f"{problem}, but {error}. To go on without the rest of that epoch, call "
            "set_epoch(state['epoch'] + 1) in place of loading it, or use a checkpoint from "
            "between two epochs"
        ) from None
    except (RowError, SchemaError, UsageError) as error:
        raise UsageError(f"{problem}, where this view cannot be made ({error}); {advice}") from None
    if earlier.table.fingerprint != state.get("rows"):
        raise UsageError(f"{_OTHER_ROWS}. It is of version {saved}, and this is version {found}")
    return earlier


def _version_of(snapshot: Snapshot, number: int) -> Snapshot:
    if number == snapshot.manifest.version:
        return snapshot
    return Snapshot(snapshot.trees, log.read_version(snapshot.storage, number))


def restore(state: Mapping[str, Any], table: Table, order: Order) -> tuple[Cursor, int]:
    """Returns the saved cursor and seed. Raises if the state is invalid or is for another order."""
    saved = state.get("order"), state.get("length")
    is_same = saved == (order.name, order.length)
    if (
        state.get("rows") != table.fingerprint
    ):  # Between epochs: the rows and weights may have changed.
        is_same = len({str(name).partition(", weights")[0] for name in (saved[0], order.name)}) == 1
        state = {**state, "position": state.get("position") and order.length}
    if not is_same:
        raise UsageError(
            f"the state was saved under the order {saved[0]!r} of {saved[1]} rows, but this is "
            f"{order.name!r} of {order.length}; pass the same shuffle= and sampler="
        )
    try:
        seed, epoch, position = (int(state[key]) for key in ("seed", "epoch", "position"))
        legs = [Leg(*map(int, leg)) for leg in state["legs"]]
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"the state is incomplete: {error!r}") from None
    if min(seed, epoch, position) < 0 or position > order.length:
        raise UsageError("the state holds an impossible seed, epoch or position")
    return Cursor(epoch, position, legs, str(state.get("digest", "")), restored=True), seed
