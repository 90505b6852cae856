"""What a stream or a loader holds: an order, a position in it, and the builder of its batches."""

import logging
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple

from chunkwell.errors import SchemaError, UsageError
from chunkwell.stream import cursor as cursors
from chunkwell.stream.agreement import check_agreement, job_size
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.blueprint import Blueprint, Reading
from chunkwell.stream.cursor import Cursor
from chunkwell.stream.order import Leg, Order
from chunkwell.stream.sharding import Sharding, Step
from chunkwell.stream.stages.portion import Skipped
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.forks import delaying_forks

_log = logging.getLogger("chunkwell")
_SKIPS_KEPT = 1000
Producer = Callable[[Iterator[Step]], Generator[BuiltBatch, None, None]]
"""Makes the batches of some steps, in order: on threads, say, or in worker processes."""


@dataclass
class Stats:
    """What a stream or loader has delivered on this rank since it was made.

    Attributes:
        batches: the number of batches.
        rows: the number of rows.
        wait_seconds: the time that the loop spent waiting for batches. If it is large beside
            `work_seconds`, reading is the bottleneck.
        work_seconds: the time that the loop spent on its own work between batches.
        skipped: the number of rows that `on_error="skip"` left out.
        skipped_rows: a `Skipped` for each of the first thousand of those.
    """

    batches: int = 0
    rows: int = 0
    wait_seconds: float = 0.0
    work_seconds: float = 0.0
    skipped: int = 0
    skipped_rows: list[Skipped] = field(default_factory=list, repr=False)


class Role(NamedTuple):
    """One process's part in a loop."""

    rank: int
    world_size: int
    peers: int
    """How many processes run this loop."""
    shares_order: bool
    """Whether they must all have the same rows in the same order."""
    consumers: int = 1
    """How many processes read for this rank."""
    batch_parts: int = 1
    """How many ranks divide one `batch_size` among them."""

    @classmethod
    def of(cls, rank: int, world_size: int) -> "Role":
        """Groups of ranks that each have their own `world_size=` may each have their own rows."""
        return cls(rank, world_size, world_size, world_size == job_size())


def _nothing() -> None:
    return None


@dataclass(eq=False)
class Pipeline:
    """Runs the epochs. For each loop, its owner gives a role and the maker of the batches."""

    blueprint: Blueprint
    reading: Reading
    batch_size: int
    uneven: str
    drop_last: bool
    follows: bool
    meeting: str
    """The name under which the ranks compare their settings, and agree on versions."""
    _has_met: bool = False
    _own: Reading | None = None
    """The stream's own reading, while it finishes a saved state's epoch on another version."""
    cursor: Cursor = field(default_factory=Cursor)
    _running: Callable[[], Generator[BuiltBatch, None, None] | None] = _nothing

    @property
    def builder(self) -> BatchBuilder:
        return self.reading.builder

    @property
    def order(self) -> Order:
        return self.reading.order

    def with_sampler(self, sampler: Any) -> "Pipeline":
        """Returns a copy that is at the start of a sampler's rows, or for None of all in order."""
        blueprint = replace(self.blueprint, shuffle=False, sampler=sampler)
        own = self._own or self.reading
        reading = own._replace(order=blueprint.order(own.builder))
        return replace(
            self, blueprint=blueprint, reading=reading, follows=False, cursor=Cursor(), _own=None
        )

    def load(self, state: Mapping[str, Any]) -> None:
        """Takes a saved state's position, seed and kind of shuffle. An error changes nothing."""
        own = self._own or self.reading
        view = cursors.view_of_state(state, own.view, self.blueprint)
        blueprint = replace(self.blueprint, saved_order=str(state.get("order")))
        if blueprint.sampler is None:
            own = own._replace(order=blueprint.order(own.builder))
        try:
            saved = own if view is own.view else blueprint.reading(view, 0)
            cursor, seed = cursors.restore(state, view.table, saved.order)
        except (SchemaError, UsageError) as error:
            if view is not own.view:
                version = view.table.snapshots[0].manifest.version
                error.args = (f"the state's epoch must be finished on version {version}: {error}",)
            raise
        self.stop()
        self.blueprint, self.reading, self._own, self.cursor = blueprint, saved, own, cursor
        saved.builder.seed = own.builder.seed = seed

    def set_epoch(self, epoch: int) -> None:
        self.cursor = self.cursor.for_epoch(epoch, self.order.length)
        self._leave_saved_version()

    def _leave_saved_version(self) -> None:
        if self._own and not self.cursor.position:
            self.reading, self._own = self._own, None

    def choose_version(self, role: Role, is_final: bool = True) -> None:
        """Moves to the version that the next loop reads, unless that choice is already final."""
        if self.cursor.begun:
            self.cursor = Cursor(self.cursor.epoch + 1)
        self._leave_saved_version()
        if not self.follows or (at := self.cursor).position or at.has_version:
            return
        with delaying_forks:
            from chunkwell.stream.following import newest_versions

        known, pinned = list(self.reading.view.table.snapshots), self.blueprint.pinned
        occasion = f"{self.meeting}/{at.epoch}/{is_final}"
        newest = newest_versions(known, pinned, occasion, role.peers, role.shares_order)
        if newest != known:
            self.reading = self.blueprint.reading(self.blueprint.view_of(newest), self.builder.seed)
        at.has_version = is_final

    def sharding(self, role: Role) -> Sharding:
        order, size = self.order, max(self.batch_size // role.batch_parts, 1)
        settings = order.length, size, role.rank, role.world_size, self.uneven, self.drop_last
        at = self.cursor
        return order.sharding(settings, self.builder.seed, at.epoch, at.legs) or Sharding(*settings)

    def rows_of_epoch(self, role: Role) -> list[int]:
        """Returns this rank's rows for the whole of the current epoch."""
        sharding, at = self.sharding(role), self.cursor
        legs = at.legs or [Leg(0, sharding.batch_size, sharding.world_size, role.consumers)]
        self.order.leave_out(sharding.dropped)
        steps = sharding.steps(self.order.epoch(self.builder.seed, at.epoch, legs), at.epoch, 0)
        return [row for step in steps for row in step.rows.tolist()]

    def loop(
        self,
        role: Role,
        produce: Producer,
        stats: Stats,
        first_step: int = 0,
        at_last_step: Callable[[int], None] | None = None,
    ) -> Generator[Any, None, None]:
        """Yields one epoch's batches.

        `at_last_step` is called before the last one. It is told how many of that step's rows, over
        all ranks, are not padding, or 0 if there is no padding.
        """
        resumed = perf_counter()
        self.stop()
        if first_step and self.follows and not (self.cursor.restored and self.cursor.position):
            raise UsageError(
                "with follow=True a count of batches does not tell which version they came from; "
                "resume by load_state_dict(), or open that version and leave follow= out"
            )
        self.choose_version(role)
        at = self.cursor = replace(
            self.cursor, legs=list(self.cursor.legs), begun=True, restored=False
        )
        sharding = self.sharding(role)
        start = max(at.position, sharding.position_after(first_step))
        left = sharding.steps_left(start)
        if not left:
            self.cursor = Cursor(at.epoch + 1)
            return
        leg = Leg(at.position, sharding.batch_size, sharding.world_size, role.consumers)
        if self.order.uses_legs and (not at.legs or at.legs[-1][1:] != leg[1:]):
            at.legs.append(leg)
        with closing(produce(self._steps(role, sharding, at, start))) as batches:
            self._running = weakref.ref(batches)
            while left:
                made = next(batches, None) if self.cursor is at else None
                if made is None:
                    raise UsageError(
                        "this loop was ended by close(), set_epoch(), load_state_dict() or a "
                        "newer loop over the same object; use two objects for two loops at once"
                    )
                left -= 1
                start, at.position = at.position, made.end
                if not left:
                    if at_last_step:
                        at_last_step(sharding.length - start if made.end > sharding.length else 0)
                    # Advance before the yield: Lightning stops at len(), and never resumes us.
                    self.cursor = Cursor(at.epoch + 1)
                    next(batches, None)
                _count(stats, made)
                ready = [made.batch]
                del made  # Holding the batch while the next is made would double the memory.
                delivered = perf_counter()
                stats.wait_seconds += delivered - resumed
                yield ready.pop()
                resumed = perf_counter()
                stats.work_seconds += resumed - delivered
        self._leave_saved_version()

    def _steps(self, role: Role, sharding: Sharding, at: Cursor, start: int) -> Iterator[Step]:
        order, seed = self.order, self.builder.seed
        order.leave_out(sharding.dropped)
        if at.position:
            rows_at = order.rest_of_epoch(seed, at.epoch, at.legs, at.digest)
        else:
            rows_at, at.digest = order.epoch(seed, at.epoch, at.legs), order.digest
        at.position = start
        self._check_other_ranks(role, at.epoch)
        steps = sharding.steps(rows_at, at.epoch, at.position)
        table, names = self.builder.recipe.table, self.builder.recipe.names
        if not table.remote:
            return steps
        with delaying_forks:
            from chunkwell.stream.readahead import announce

        budget = self.blueprint.window_bytes
        return announce(steps, rows_at, table, names, sharding, role.consumers, budget)

    def _check_other_ranks(self, role: Role, epoch: int) -> None:
        """In the first loop of a torch job, raises unless the ranks are dividing the same rows."""
        if self._has_met or job_size() == 1 or role.peers == 1:
            return
        table = self.builder.recipe.table
        manifests = [snapshot.manifest for snapshot in table.snapshots]
        versions = ", ".join(str(manifest.version) for manifest in manifests[:8])
        commits = derive_key(*(manifest.commit_id for manifest in manifests))
        # Each machine may have imported its own dataset. Then only the lengths can be compared.
        dataset = f"of dataset {derive_key(*(one.dataset_id for one in manifests)):016x}"
        facts = {f"version {dataset}": f"{versions} (digest {commits:016x})"}
        if role.shares_order:
            facts["view"] = f"{table.length:,} rows"
            facts[f"view {dataset}"] = f"the rows with digest {table.fingerprint}"
            facts[f"order in epoch {epoch}"] = self.order.describe(self.builder.seed)
        check_agreement(self.meeting, role.peers, facts)
        self._has_met = True

    def stop(self) -> None:
        """Ends the loop that is running, if there is one."""
        if (running := self._running()) is not None:
            running.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": _nothing}


def _count(stats: Stats, made: BuiltBatch) -> None:
    stats.batches += 1
    stats.rows += made.rows
    stats.skipped += len(made.skipped)
    for skip in made.skipped[: _SKIPS_KEPT - len(stats.skipped_rows)]:
        stats.skipped_rows.append(skip)
        _log.warning("skipped row %d: %s", *skip)
