"""A stream: one object that gives a dataset's batches, epoch after epoch."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, Literal, TypeVar

from chunkwell.errors import UsageError
from chunkwell.read.derivation import derivation_of
from chunkwell.read.views import Handle, is_view, view_of
from chunkwell.stream import cursor
from chunkwell.stream.agreement import meeting_for
from chunkwell.stream.blueprint import Blueprint
from chunkwell.stream.clips import Clip
from chunkwell.stream.collation import Collator, Names
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.options import Shuffle
from chunkwell.stream.order import InOrder, Sampler
from chunkwell.stream.pipeline import Pipeline, Role, Stats
from chunkwell.stream.resampling import Resample
from chunkwell.stream.threads import ThreadOptions, on_threads
from chunkwell.stream.transform import Transform
from chunkwell.util.arguments import byte_count, whole_number
from chunkwell_encoders.kernels import WHY_REFERENCE

_Self = TypeVar("_Self", bound="Stream")
_log = logging.getLogger("chunkwell")


class Stream:
    """Batches of NumPy arrays. `Dataset.stream` makes one, and has the same options.

    One object serves a whole run. Looping again, after the end or a `break`, starts the next epoch.
    Leaving a loop stops its threads.

    Args:
        dataset: the dataset or view to read. The stream does not move with its handle.

    Attributes:
        stats: the `Stats` of what has been delivered so far.
    """

    stats: Stats

    def __init__(
        self,
        dataset: Handle,
        batch_size: int = 64,
        shuffle: Shuffle = False,
        *,
        seed: int = 0,
        follow: bool = False,
        sampler: Sampler | Iterable[int] | None = None,
        columns: Names | None = None,
        transform: Transform | None = None,
        decode: Mapping[str, Literal["pil", "bytes"] | Resample] | None = None,
        clips: Mapping[str, int | Clip] | None = None,
        crop: Crop | Mapping[str, Crop] | None = None,
        ragged: Names = (),
        pad: Names | Mapping[str, Any] = (),
        time_first: Names = (),
        collate_fn: Callable[..., Any] | None = None,
        drop_last: bool = False,
        uneven: Literal["pad", "drop", "exact"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        threads: int | None = None,
        prefetch_bytes: int | str | None = None,
        window_bytes: int | str = "256MiB",
        timeout: float | None = None,
    ) -> None:
        view = view_of(dataset)
        names = view.chosen(columns)
        collator = Collator.of(ragged, pad, time_first)
        if collate_fn is not None and collator != Collator():
            raise UsageError(
                "collate_fn= replaces ragged=, pad= and time_first=; pass one or other"
            )
        blueprint = Blueprint(
            derivation_of(view.table),
            [one.is_pinned for one in view.table.snapshots] if follow else (),
            view.names if is_view(dataset) else None,
            None if columns is None else names,
            (transform, decode or {}, clips or {}, crop, collator, collate_fn),
            _choice("on_error", on_error, ("raise", "skip")) == "skip",
            _choice("shuffle", shuffle or False, (False, True, "full", "window")),
            sampler,
            byte_count("window_bytes", window_bytes),
        )
        if follow:
            blueprint.check_can_follow()
        reading = blueprint.reading(view, whole_number("seed", seed))
        batch_size, order = whole_number("batch_size", batch_size, 1), reading.order
        if batch_size == 1 and getattr(sampler, "max_elements", None):
            _log.warning("batch_size is 1, so max_elements= has no effect; it is the most rows")
        default = "exact" if isinstance(order, InOrder) else "pad"
        uneven = _choice("uneven", uneven or default, ("pad", "drop", "exact"))
        self._given_ranks = _ranks(rank, world_size)
        if timeout is not None and not timeout >= 0:
            raise UsageError(f"timeout is a number of seconds or None, found {timeout!r}")
        self._thread_options = ThreadOptions(
            None if threads is None else whole_number("threads", threads),
            None if prefetch_bytes is None else byte_count("prefetch_bytes", prefetch_bytes),
            timeout or None,
        )
        settings = (
            None if follow and columns is None else list(names),
            batch_size,
            type(order) is InOrder,
            (self._given_ranks or [None])[-1],
        )
        meeting = meeting_for(type(self) is Stream, *settings)
        self._pipeline = Pipeline(
            blueprint,
            reading,
            batch_size,
            uneven,
            bool(drop_last),
            bool(follow),
            meeting,
        )
        self.stats = Stats()
        _mention_reference()

    @property
    def batch_size(self) -> int:
        """The number of rows in a full batch, on each rank."""
        return self._pipeline.batch_size

    @property
    def epoch(self) -> int:
        """The number of the epoch under way, from 0. After its last batch, the next number."""
        return self._pipeline.cursor.epoch

    def __len__(self) -> int:
        """Returns the number of batches in a whole epoch, which is the same on every rank.

        With `follow`, it counts those of the latest epoch that has begun.
        """
        return self._pipeline.sharding(Role.of(*self._given_ranks or (0, 1))).steps_left(0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next loop gives. Without this, epochs count up by themselves.

        Args:
            epoch: the epoch's number, from 0. It starts at its beginning, unless a loaded state is
                in the middle of this same epoch.

        Raises:
            UsageError: `epoch` is not a whole number.
        """
        self._pipeline.set_epoch(whole_number("epoch", epoch))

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
        own = self._pipeline
        return cursor.save(own.cursor, own.builder.recipe.table, own.order, own.builder.seed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a saved position, without reading the rows that it skips.

        If the dataset has changed since, the rest of the saved epoch is read from the state's
        version, and later epochs from this stream's.

        Args:
            state: what `state_dict` returned. Its seed and kind of shuffle replace this stream's.
                The numbers of workers and ranks may differ.

        Raises:
            UsageError: the state is from another dataset, branch, view or sampler.
            DatasetNotFoundError: `gc` has removed the version that the rest of the epoch needs.
        """
        self._pipeline.load(state)
        self.close()

    def __iter__(self) -> Iterator[Any]:
        """Yields one epoch's batches. An error in a read or a transform is raised in its turn."""
        # A generator, so that an `iter()` that is never advanced changes nothing.
        produce = partial(on_threads, self._pipeline, self._thread_options)
        yield from self._pipeline.loop(Role.of(*self._given_ranks or (0, 1)), produce, self.stats)

    def close(self) -> None:
        """Stops any threads and workers, as leaving a `with` block does. It can loop again."""
        self._pipeline.stop()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {len(self):,} batches of {self.batch_size}, "
            f"order {self._pipeline.order.name!r}, epoch {self.epoch}>"
        )


@cache
def _mention_reference() -> None:
    if WHY_REFERENCE:
        _log.warning("Chunkwell is reading with its slow reference kernels (%s)", WHY_REFERENCE)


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
