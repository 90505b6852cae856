"""A stream's position, and the `state_dict` of plain values that saves and restores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chunkwell.errors import UsageError
from chunkwell.read.tables import Table
from chunkwell.stream.order import FullShuffle, Leg, Order
from chunkwell_encoders.forks import delaying_forks

_STATE_FORMAT = 1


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


def check_source(state: Mapping[str, Any], table: Table) -> None:
    """Raises unless `state` was saved from the same datasets, versions and rows as `table`."""
    if not isinstance(state, Mapping) or not isinstance(state.get("format"), int):
        raise UsageError(f"this is not the state_dict() of a stream or loader: {state!r:.100}")
    if state["format"] > _STATE_FORMAT:
        raise UsageError("the state was saved by a newer release; upgrade chunkwell")
    ours = _identity(table)
    if state.get("datasets") != ours["datasets"]:
        raise UsageError("the state was saved from another dataset")
    if state.get("versions") != ours["versions"]:
        saved, found = (", ".join(map(str, side.get("versions", ()))) for side in (state, ours))
        raise UsageError(
            f"the state was saved at version {saved} of the dataset, but this is version {found}; "
            "resume on cw.open(..., version=) of the former"
        )
    if state.get("rows") != ours["rows"]:
        raise UsageError("the state was saved from other rows: another view of the dataset")


def saved_shuffle(state: Mapping[str, Any], order: Order) -> Order:
    """Returns the order to resume in: the saved one if both are shuffles, and otherwise `order`.

    `shuffle=True` picks another shuffle for remote data than for local data, and the dataset may
    have been moved since the state was saved.
    """
    with delaying_forks:
        from chunkwell.stream.window import WindowShuffle

    name = str(state.get("order"))
    if isinstance(order, FullShuffle | WindowShuffle):
        if name == "full":
            return FullShuffle(order.length)
        return WindowShuffle.named(name, order.length) or order
    return order


def restore(state: Mapping[str, Any], order: Order) -> tuple[Cursor, int]:
    """Returns the saved cursor and seed. Raises if the state is invalid or is for another order."""
    saved = state.get("order"), state.get("length")
    if saved != (order.name, order.length):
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
