"""A stream: one object that gives a dataset's batches, epoch after epoch."""

import logging
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from chunkwell.errors import UsageError
from chunkwell.read.views import Handle, view_of
from chunkwell.schema import Traits, known_columns, traits_of
from chunkwell.stream import cursor
from chunkwell.stream.agreement import check_agreement, job_size, meeting_for
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch, Skipped
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import Collator, Names
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.cursor import Cursor
from chunkwell.stream.options import Shuffle
from chunkwell.stream.order import FullShuffle, InOrder, Leg, Order, Sampler, order_of
from chunkwell.stream.sharding import Sharding, Step
from chunkwell.stream.transform import Transform
from chunkwell.util.arguments import byte_count, usable_cores, whole_number
from chunkwell.util.permutation import derive_key
from chunkwell_encoders.forks import delaying_forks
from chunkwell_encoders.kernels import WHY_REFERENCE

if TYPE_CHECKING:
    from chunkwell.stream.sequences import Sequences

_Self = TypeVar("_Self", bound="Stream")
_log = logging.getLogger("chunkwell")
_SKIPS_KEPT = 1000
_LARGE_ROW_BYTES = 64 << 10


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


class Stream:
    """Batches of NumPy arrays. `Dataset.stream` makes one, and has the same options.

    One object serves a whole run. Looping again, after the end or a `break`, starts the next epoch.
    Leaving a loop stops its threads.

    Args:
        dataset: the dataset or view to read. The stream stays on its present version.

    Attributes:
        stats: the `Stats` of what has been delivered so far.
    """

    stats: Stats
    _meeting: str | None = None
    """The name under which the ranks compare their settings. None once they have."""

    def __init__(
        self,
        dataset: Handle,
        batch_size: int = 64,
        shuffle: Shuffle = False,
        *,
        seed: int = 0,
        sampler: Sampler | Iterable[int] | None = None,
        columns: Names | None = None,
        transform: Transform | None = None,
        decode: Mapping[str, Literal["pil", "bytes"]] | None = None,
        clips: Mapping[str, int | Clip] | None = None,
        crop: Crop | None = None,
        ragged: Names = (),
        pad: Names | Mapping[str, Any] = (),
        time_first: Names = (),
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        uneven: Literal["pad", "drop", "exact"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        prefetch_bytes: int | str = "32MiB",
        window_bytes: int | str = "256MiB",
        timeout: float | None = None,
    ) -> None:
        view = view_of(dataset)
        self._table = table = view.table
        names = view.names if columns is None else known_columns(columns, view.schema)
        collator = Collator.of(ragged, pad, time_first)
        if collate_fn is not None and collator != Collator():
            raise UsageError(
                "collate_fn= replaces ragged=, pad= and time_first=; pass one or other"
            )
        skip_errors = _choice("on_error", on_error, ("raise", "skip")) == "skip"
        self._builder = BatchBuilder(
            table,
            names,
            transform,
            decode or {},
            clips or {},
            crop,
            collator,
            collate_fn,
            skip_errors,
        )
        self._builder.seed = whole_number("seed", seed)
        self._row_bytes = table.row_bytes(names)
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._window_bytes = byte_count("window_bytes", window_bytes)
        self._order = self._pick_order(shuffle, sampler)
        default = "exact" if isinstance(self._order, InOrder) else "pad"
        self._uneven = _choice("uneven", uneven or default, ("pad", "drop", "exact"))
        self._uneven_was_given = uneven is not None
        self._drop_last = bool(drop_last)
        self._given_ranks = _ranks(rank, world_size)
        self._threads = None if threads is None else whole_number("threads", threads)
        self._prefetch_bytes = byte_count("prefetch_bytes", prefetch_bytes)
        if timeout is not None and not timeout >= 0:
            raise UsageError(f"timeout is a number of seconds or None, found {timeout!r}")
        self._timeout = timeout or None
        self._cursor = Cursor()
        world_size, is_in_order = (self._given_ranks or [None])[-1], type(self._order) is InOrder
        settings = list(names), self._batch_size, is_in_order, world_size
        self._meeting = meeting_for(type(self) is Stream, *settings)
        self._running: Callable[[], Generator[BuiltBatch, None, None] | None] = _nothing
        self.stats = Stats()
        _mention_reference()

    def _pick_order(self, shuffle: Any, sampler: Any) -> Order:
        shuffle = _choice("shuffle", shuffle or False, (False, True, "full", "window"))
        if sampler is None and (shuffle == "window" or (shuffle == 1 and self._table.remote)):
            with delaying_forks:
                from chunkwell.stream.window import WindowShuffle

            return WindowShuffle.fitting(self._table, self._builder.names, self._window_bytes)
        if sampler is None:
            return (FullShuffle if shuffle else InOrder)(self._table.length)
        if isinstance(sampler, Sampler):
            order = order_of(sampler, self._table)
            if order.follows_recordings:
                self._builder.check_can_keep_slots()
                return cast("Sequences", order).shuffled() if shuffle else order
            return order
        if shuffle:
            raise UsageError("your own sampler decides the order, so leave shuffle= out")
        with delaying_forks:
            from chunkwell.stream.sampling import UsersOrder

        return UsersOrder(sampler, self._table)

    @property
    def batch_size(self) -> int:
        """The number of rows in a full batch, on each rank."""
        return self._batch_size

    @property
    def epoch(self) -> int:
        """The number of the epoch under way, from 0. After its last batch, the next number."""
        return self._cursor.epoch

    def _sharding(self) -> Sharding:
        rank, world_size = self._given_ranks or self._find_ranks()
        order = self._order
        settings = order.length, self._batch_size, rank, world_size, self._uneven, self._drop_last
        if order.follows_recordings:
            return cast("Sequences", order).sharding(*settings)
        return Sharding(*settings)

    def _find_ranks(self) -> tuple[int, int]:
        return 0, 1

    def __len__(self) -> int:
        """Returns the number of batches in a whole epoch, which is the same on every rank."""
        return self._sharding().steps_left(0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next loop gives. Without this, epochs count up by themselves.

        Args:
            epoch: the epoch's number, from 0. It starts at its beginning, unless a loaded state is
                in the middle of this same epoch.

        Raises:
            UsageError: `epoch` is not a whole number.
        """
        self._cursor = self._cursor.for_epoch(whole_number("epoch", epoch), self._order.length)

    def state_dict(self) -> dict[str, Any]:
        """Saves the position, for a checkpoint. It counts batches delivered, not those read ahead.

        Returns:
            A small dict of plain values, which is the same on every rank.

        Example:
            >>> stream = ds.stream(1, shuffle=True)
            >>> first = next(iter(stream))
            >>> resumed = ds.stream(1, shuffle=True)
            >>> resumed.load_state_dict(stream.state_dict())
            >>> len(list(resumed))
            3
        """
        return cursor.save(self._cursor, self._table, self._order, self._builder.seed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a saved position, without reading the rows that it skips.

        Args:
            state: what `state_dict` returned. Its seed and kind of shuffle replace this stream's.
                The numbers of workers and ranks may differ.

        Raises:
            UsageError: the state is from another dataset, version, view or sampler.
        """
        cursor.check_source(state, self._table)
        order = cursor.saved_shuffle(state, self._order)
        restored = cursor.restore(state, order)
        self.close()
        self._order, (self._cursor, self._builder.seed) = order, restored

    def __iter__(self) -> Iterator[Any]:
        """Yields one epoch's batches. An error in a read or a transform is raised in its turn."""
        return self._loop()

    def _loop(self, first_step: int = 0) -> Generator[Any, None, None]:
        # A generator, so that an `iter()` that is never advanced changes nothing.
        resumed = perf_counter()
        self._stop_running()
        at = self._cursor = self._begin()
        sharding, stats = self._sharding(), self.stats
        start = max(at.position, sharding.position_after(first_step))
        left = sharding.steps_left(start)
        if not left:
            self._cursor = Cursor(at.epoch + 1)
            return
        leg = Leg(at.position, sharding.batch_size, sharding.world_size, self._consumers())
        if self._order.uses_legs and (not at.legs or at.legs[-1][1:] != leg[1:]):
            at.legs.append(leg)
        with closing(self._produce(self._steps(sharding, at, start))) as batches:
            self._running = weakref.ref(batches)
            while left:
                made = next(batches, None) if self._cursor is at else None
                if made is None:
                    raise UsageError(
                        "this loop was ended by close(), set_epoch(), load_state_dict() or a "
                        "newer loop over the same object; use two objects for two loops at once"
                    )
                left -= 1
                start, at.position = at.position, made.end
                if not left:
                    self._at_last_step(sharding.length - start, made.end > sharding.length)
                    # Advance before the yield: Lightning stops at len(), and never resumes us.
                    self._cursor = Cursor(at.epoch + 1)
                    next(batches, None)
                self._count(made)
                ready = [made.batch]
                del made  # Holding the batch while the next is made would double the memory.
                delivered = perf_counter()
                stats.wait_seconds += delivered - resumed
                yield ready.pop()
                resumed = perf_counter()
                stats.work_seconds += resumed - delivered

    def _begin(self) -> Cursor:
        at = self._cursor
        if at.begun:
            return Cursor(at.epoch + 1, begun=True)
        return Cursor(at.epoch, at.position, list(at.legs), at.digest, begun=True)

    def _steps(self, sharding: Sharding, at: Cursor, start: int) -> Iterator[Step]:
        order, seed = self._order, self._builder.seed
        order.leave_out(sharding.dropped)
        if at.position:
            rows_at = order.rest_of_epoch(seed, at.epoch, at.legs, at.digest)
        else:
            rows_at, at.digest = order.epoch(seed, at.epoch, at.legs), order.digest
        at.position = start
        self._check_other_ranks(sharding, at.epoch)
        steps = sharding.steps(rows_at, at.epoch, at.position)
        if not self._table.remote:
            return steps
        with delaying_forks:
            from chunkwell.stream.readahead import announce

        table, names, consumers = self._table, self._builder.names, self._consumers()
        return announce(steps, rows_at, table, names, sharding, consumers, self._window_bytes)

    def _peers(self, sharding: Sharding) -> tuple[int, bool]:
        """Returns how many processes run this loop, and whether all must have the same order.

        Groups of ranks that each have their own `world_size=` may each have their own rows.
        """
        return sharding.world_size, sharding.world_size == job_size()

    def _check_other_ranks(self, sharding: Sharding, epoch: int) -> None:
        """In the first loop of a torch job, raises unless the ranks are dividing the same rows."""
        if self._meeting is None or job_size() == 1:
            return
        (peers, share_order), table, order = self._peers(sharding), self._table, self._order
        if peers == 1:
            return
        manifests = [snapshot.manifest for snapshot in table.snapshots]
        versions = ", ".join(str(manifest.version) for manifest in manifests[:8])
        commits = derive_key(*(manifest.commit_id for manifest in manifests))
        # Each machine may have imported its own dataset. Then only the lengths can be compared.
        dataset = f"of dataset {derive_key(*(one.dataset_id for one in manifests)):016x}"
        facts = {f"version {dataset}": f"{versions} (digest {commits:016x})"}
        if share_order:
            facts["view"] = f"{table.length:,} rows"
            facts[f"view {dataset}"] = f"the rows with digest {table.fingerprint}"
            facts[f"order in epoch {epoch}"] = order.describe(self._builder.seed)
        check_agreement(self._meeting, peers, facts)
        self._meeting = None

    def _at_last_step(self, rows_left: int, is_padded: bool) -> None:
        """Called before an epoch's last batch is yielded. `rows_left` is over all ranks."""

    def _count(self, made: BuiltBatch) -> None:
        stats = self.stats
        stats.batches += 1
        stats.rows += made.rows
        stats.skipped += len(made.skipped)
        for skip in made.skipped[: _SKIPS_KEPT - len(stats.skipped_rows)]:
            stats.skipped_rows.append(skip)
            _log.warning("skipped row %d: %s", *skip)

    def _consumers(self) -> int:
        """Returns the number of processes that read for this rank."""
        return 1

    def _finish(self, made: BuiltBatch) -> BuiltBatch:
        """Does the last work on a batch. Where there are threads, it runs on one of them."""
        return made

    def _produce(self, steps: Iterator[Step]) -> Generator[BuiltBatch, None, None]:
        heavy = self._builder.slow or self._row_bytes > _LARGE_ROW_BYTES
        threads, played = self._threads, self._played_through()
        is_sound = played and not any(traits.spatial for traits in played)
        if threads is None and is_sound and not self._builder.runs_user_code:
            threads = 1  # More would decode the same stretches, and queue for the GIL.
        elif threads is None:
            # For small rows, handing a batch between threads costs more than reading it.
            threads = min(usable_cores(), 8) if heavy else 0
        threads = max(threads, bool(self._timeout))
        if not threads and not self._table.remote:
            return _generator(map(self._finish, map(self._builder.make, steps)))
        with delaying_forks:
            from chunkwell.stream.prefetch import Prefetcher, PrefetchLimits
            from chunkwell.stream.seeding import GlobalGenerators

        piece_rows = self._batch_size
        if threads and heavy:
            piece_rows = -(-piece_rows // threads)
            if not played:  # Otherwise neighbouring windows stay together, to share a decoder.
                piece_rows = min(piece_rows, 4 if self._row_bytes > 16 << 10 else 64)
        limits = PrefetchLimits(
            threads, 2 * threads, self._prefetch_bytes, piece_rows, self._timeout
        )
        are_shared = self._builder.runs_user_code and threads > 0
        generators = GlobalGenerators(are_shared, self._draw_seed() if are_shared else None)
        return Prefetcher(self._builder, limits, self._finish, generators).run(steps)

    def _played_through(self) -> list[Traits]:
        """Returns the slow columns, if they are all files whose windows are read in order."""
        kinds = (traits_of(self._table.schema[name]) for name in self._builder.names)
        slow = [traits for traits in kinds if traits.codec.slow]
        is_in_order = self._table.has_windows and isinstance(self._order, InOrder)
        return slow if is_in_order and all(traits.codec.is_indexed for traits in slow) else []

    def _draw_seed(self) -> int | None:
        """Returns the seed of the global generators for one loop, or None to leave them alone."""
        return None

    def _stop_running(self) -> None:
        if (running := self._running()) is not None:
            running.close()

    def close(self) -> None:
        """Stops any threads and workers, as leaving a `with` block does. It can loop again."""
        self._stop_running()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_running": _nothing}

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {len(self):,} batches of {self._batch_size}, "
            f"order {self._order.name!r}, epoch {self.epoch}>"
        )


@cache
def _mention_reference() -> None:
    if WHY_REFERENCE:
        _log.warning("Chunkwell is reading with its slow reference kernels (%s)", WHY_REFERENCE)


def _generator(batches: Iterator[BuiltBatch]) -> Generator[BuiltBatch, None, None]:
    """Makes an iterator closable. Unlike a generator expression, it holds no batch meanwhile."""
    yield from batches


def _nothing() -> None:
    return None


def _choice(name: str, value: Any, allowed: tuple[Any, ...]) -> Any:
    if value not in allowed:
        raise UsageError(f"{name} is one of {', '.join(map(repr, allowed))}; found {value!r}")
    return value


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    world_size = whole_number("world_size", world_size, 1)
    rank = whole_number("rank", 0 if rank is None and world_size == 1 else rank)
    if rank >= world_size:
        raise UsageError(f"rank {rank} does not exist in a world of size {world_size}")
    return rank, world_size
