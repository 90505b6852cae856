"""Makes a loop's batches in this process, with as many threads as suit the machine and the rows."""

from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from chunkwell.schema import traits_of
from chunkwell.stream.batch_builder import BatchBuilder, BuiltBatch
from chunkwell.stream.order import InOrder
from chunkwell.stream.pipeline import Pipeline
from chunkwell.stream.sharding import Step
from chunkwell.util.machine import local_ranks, memory_bytes, usable_cores
from chunkwell_encoders.forks import delaying_forks

PREFETCH_BYTES = 32 << 20
"""The default budget: for each thread, or for all of a loader's workers."""
Deliver = Callable[[BuiltBatch], BuiltBatch]


class ThreadOptions(NamedTuple):
    """A stream's options of these names, each None for its default."""

    threads: int | None
    prefetch_bytes: int | None
    timeout: float | None


def on_threads(
    pipeline: Pipeline,
    options: ThreadOptions,
    steps: Iterator[Step],
    deliver: Deliver | None = None,
    draw_seed: Callable[[], int] | None = None,
) -> Generator[BuiltBatch, None, None]:
    """Returns the steps' batches.

    `deliver` does the last work on each. `draw_seed` gives the seed of the global generators for
    this loop, and without it they are left alone.
    """
    builder, recipe = pipeline.builder, pipeline.builder.recipe
    threads, max_bytes, timeout = options
    traits = (traits_of(recipe.table.schema[name]) for name in recipe.names)
    slow = [one for one in traits if one.codec.slow]
    # Files whose windows are read in order are best left to one decoder, which plays on.
    is_played = bool(slow) and all(one.codec.is_indexed for one in slow)
    is_played &= recipe.table.has_windows and isinstance(pipeline.order, InOrder)
    if (
        threads is None
        and is_played
        and not (recipe.runs_user_code or any(t.spatial for t in slow))
    ):
        threads = 1  # More would decode the same stretches of a sound, and queue for the GIL.
    elif threads is None:
        # For small rows, handing a batch between threads costs more than reading it.
        threads = usable_cores() if recipe.is_heavy else 0
    threads = max(threads, bool(timeout))
    if not threads and not recipe.table.remote:
        return _on_demand(builder, steps, deliver)
    with delaying_forks:
        from chunkwell.stream.prefetch import Prefetcher, PrefetchLimits
        from chunkwell.stream.seeding import GlobalGenerators

    portion_rows = -(-pipeline.batch_size // max(threads, 1)) if is_played else recipe.portion_rows
    most_bytes = memory_bytes() // (4 * local_ranks()) if max_bytes is None else max_bytes
    max_bytes = min(PREFETCH_BYTES * threads, most_bytes) if max_bytes is None else max_bytes
    limits = PrefetchLimits(threads, max_bytes, most_bytes, portion_rows, timeout)
    are_shared = recipe.runs_user_code and threads > 0
    generators = GlobalGenerators(are_shared, draw_seed() if are_shared and draw_seed else None)
    return Prefetcher(builder, limits, deliver or _as_it_is, generators).run(steps)


def _on_demand(
    builder: BatchBuilder, steps: Iterator[Step], deliver: Deliver | None
) -> Generator[BuiltBatch, None, None]:
    """Unlike a generator expression, this holds no batch while the loop has it."""
    batches = builder.make_each(steps)
    yield from map(deliver, batches) if deliver else batches


def _as_it_is(built: BuiltBatch) -> BuiltBatch:
    return built
