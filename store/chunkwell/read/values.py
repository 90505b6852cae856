"""Gathers and decodes a fetched plan. On damage it retries past the cache, or names the row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.assembled_plan import AssembledPlan
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.decode import decode, decode_parts, decoded_run
from chunkwell.read.fetch import fetch
from chunkwell.read.gather import gather, gather_into, gather_run
from chunkwell_encoders.base import Damaged, Refused
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.samples import NO_SAMPLE, Samples
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES
from chunkwell_encoders.recycling import NewArray

_GATHER_BYTES = 16 << 20
_MANY_ROWS, _SMALL_BYTES = 512, 256
"""From this many rows, values that are smaller than this on average are decoded together."""


def values_of(plan: ColumnPlan, form: Form = "value", into: NewArray | None = None) -> Any:
    """Returns a fetched plan's values.

    They are one array if the schema fixes their shape and whole values are read, else a list.
    The form "run" gives `Samples`. `into` may allocate the array of a plain column.
    """
    if type(plan) is AssembledPlan:
        return plan.values(form)
    column = plan.columns[0]
    codec, count = column.codec, len(plan.rows)
    try:
        if codec.is_indexed and form in ("value", "pil"):
            _check_fits(plan)
        if plan.excerpts is not None:
            # Limit the bytes gathered at once, which may be far more than the decoded parts.
            if count > 1 and sum([found.size for found in plan.excerpts if found]) > _GATHER_BYTES:
                return _by_halves(plan, form)
            if form == "excerpt":
                return gather(plan, False)
            parts = decode_parts(codec, gather(plan, codec.decodes_in_place), plan.excerpts)
            if form in ("raw", "sample", "bytes", "run"):
                return _reencoded(plan, parts, form)
            return parts
        if form == "bytes":
            return gather(plan, False)
        if form == "run":
            return gather_run(plan)
        if form != "value":
            return decode(codec, form, gather(plan, False), plan.shapes())
        if column.is_plain:
            out = codec.empty_batch(0 if into else count)
            out = into((count, *out.shape[1:]), out.dtype) if into else out
            return codec.decode_many(gather_into(plan, out))
        if codec.is_timed and column.row_bytes > _GATHER_BYTES:
            _check_fits(plan)
        if count >= _MANY_ROWS and column.row_bytes < _SMALL_BYTES and not column.stacks:
            return decoded_run(codec, gather_run(plan))
        if not codec.gives_arrays:
            return codec.decode_each(gather(plan, False))
        values = decode(codec, form, gather(plan, codec.decodes_in_place), plan.shapes())
        return codec.stack(values) if column.stacks else values
    except Damaged as error:
        damage = error
    # Bisect down to the damaged row, or to one chunk of a mount. Then retry from the mount's
    # origin. With no origin, `past_cache` raises an error that names the row. The kernels cannot
    # tell why a path fails, so an unmapped chunk is first opened again through its storage.
    file = plan.chunks[plan.owners[0]].file
    if count > 1 and (len(plan.chunks) > 1 or not file.column().storage.cache_size):
        return _by_halves(plan, form)
    if file.path:
        return fetch_values(plan.moved_to(file.column().drop(file.entry)), form)
    origin = file.column().past_cache(file.entry, plan.rows.item(0), damage)
    return fetch_values(plan.moved_to(origin), form)


def _reencoded(plan: ColumnPlan, parts: list[Any], form: Form) -> Any:
    """Encodes decoded parts as samples again, for the forms that return stored bytes."""
    column = plan.columns[0]
    try:
        samples = [
            NO_SAMPLE if excerpt is None else column.codec.sample_of_part(value, excerpt.part)
            for value, excerpt in zip(parts, plan.excerpts or (), strict=True)
        ]
    except Refused as error:
        raise UsageError(f"column {column.name!r}: {error}") from None
    if form == "run":
        return Samples.of(samples)
    return decode(column.codec, form, [one for one, _ in samples], [one for _, one in samples])


def _check_fits(plan: ColumnPlan) -> None:
    """Raises `UsageError` if a sample is too large to decode whole.

    That can happen with a video, or with a recording that was written in packets.
    """
    # Element counts are capped at the limit, but the per-value overhead takes them past it.
    if (sizes := plan.decoded_sizes()).max(initial=0) > MAX_SAMPLE_BYTES:
        column = plan.chunks[plan.owners[sizes.argmax()]].file.column()
        raise UsageError(
            f"column {column.name!r}, row {column.row_number(plan.rows.item(sizes.argmax()))} "
            f"takes more than the limit of {MAX_SAMPLE_BYTES >> 30} GiB a read; take parts of it, "
            "as with windows()"
        )


def as_samples(plan: ColumnPlan) -> ColumnPlan:
    """Reads a plan of windows into memory, and returns a plan in which each is a whole sample.

    Each window then has a shape, and parts can be taken of it. A plan of whole samples, or of video
    or sound files, is returned unchanged.
    """
    if plan.excerpts is None or plan.columns[0].codec.is_indexed:
        return plan
    in_memory = imported("chunkwell.read.in_memory")
    encoded: ColumnPlan = in_memory.plan_of_values(plan.columns[0], fetch_values(plan))
    return encoded


def _by_halves(plan: ColumnPlan, form: Form) -> Any:
    count = len(plan.rows)
    halves = plan.cut(0, count // 2), plan.cut(count // 2, count)
    return join([values_of(half, form) for half in halves])


def fetch_values(plan: ColumnPlan, form: Form = "value") -> Any:
    return values_of(fetch({"": plan})[""], form)


def join(parts: Sequence[Any]) -> Any:
    """Concatenates one column's values from consecutive batches."""
    if type(parts[0]) is Samples:
        return Samples.join(parts)
    if type(parts[0]) is list:
        return [value for part in parts for value in part]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
