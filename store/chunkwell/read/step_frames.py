"""Takes the frames of steps from videos and from lists of pictures."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from chunkwell.read import cache
from chunkwell.read.assembled_plan import AssembledPlan, Assembly, Parts, part_of
from chunkwell.read.column_plan import ColumnPlan
from chunkwell.read.element_ranges import of_spans, read_spans
from chunkwell.read.fetch import fetch
from chunkwell.read.parts import of_parts
from chunkwell.read.scan import FETCH_BYTES, runs_within
from chunkwell.read.steps import Picks
from chunkwell.read.values import fetch_values, values_of
from chunkwell_encoders.base import Array, Damaged, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.codecs.image import ImageCodec
from chunkwell_encoders.codecs.image_list import ImageListCodec, picture_shapes
from chunkwell_encoders.codecs.video import VideoCodec
from chunkwell_encoders.forks import imported
from chunkwell_encoders.format.parts import Elements
from chunkwell_encoders.format.samples import Sample

_DECODED_BYTES = 16 << 20


class _KeptCuts(NamedTuple):
    cuts: Array
    weight: int
    """Its bytes, for the budget of open chunks."""


def frame_cuts(plan: ColumnPlan, keeps: bool = False) -> list[Array]:
    """Returns the cuts of each `Video` or `ImageList` sample, which has one for each frame.

    A tiny sample has none in its footer, nor has a list of pictures from release 0.2. Those are
    read, and their cuts are cached with their open chunks, as all are with `keeps`.
    """
    # Other tables of a row are cached under its number, so these go under the complement.
    keys, sizes = (~plan.rows).tolist(), plan.sizes()[:, 0]
    caches = [plan.chunks[owner].file.cut_tables for owner in plan.owners.tolist()]
    found: list[Any] = [None] * len(keys)
    unlisted = []

    def note(at: int, cuts: Array, is_kept: bool) -> None:
        found[at] = cuts
        if is_kept:
            caches[at][keys[at]] = kept = _KeptCuts(cuts, 256 + cuts.nbytes)
            cache.open_chunks.grow(kept.weight)

    for at in range(len(found)):
        if (known := caches[at].get(keys[at])) is not None:
            found[at] = known.cuts
        elif (listed := plan.packed_cuts(at)) or not sizes[at]:
            note(at, np.frombuffer(listed, np.int64).reshape(4, -1), keeps)
        else:
            unlisted.append(at)
    rest = plan.take(np.array(unlisted, np.int64))
    for start, stop in runs_within(sizes[unlisted], FETCH_BYTES, len(unlisted)):
        samples = fetch_values(rest.cut(start, stop), "sample")
        for at, sample in zip(unlisted[start:stop], samples, strict=True):
            try:
                note(at, np.array(plan.columns[0].codec.cuts(*sample), np.int64).T, True)
            except Damaged as error:
                raise plan.corruption(at, error) from None
    return found


def as_stored(plan: ColumnPlan) -> ColumnPlan:
    """Reads frames that are themselves steps into memory, so that they have cuts."""
    if type(plan) is not AssembledPlan:
        return plan
    in_memory = imported("chunkwell.read.in_memory")
    stored: ColumnPlan = in_memory.plan_of_values(plan.columns[0], plan.values("value"))
    return stored


class StoredFrames(Assembly):
    """Steps of a `Video` or an `ImageList`, whose frames become a sample with no decoding."""

    def __init__(self, codec: Codec, picks: Picks) -> None:
        super().__init__(codec, len(picks.steps))
        self._picks, self._width = picks, len(picks.offsets.each)
        self._found: tuple[ColumnPlan, list[Shape]] | None = None

    def _frames(self) -> tuple[ColumnPlan, list[Shape]]:
        """Returns the plan for each frame of each row, and the shapes of the rows' first frames."""
        if self._found is None:
            picks = self._picks
            plan, steps = as_stored(picks.plan(picks.episodes)), picks.at(picks.offsets.each)
            spans = np.empty((*steps.shape, 2), np.int64)
            shapes, sizes = plan.shapes(), plan.sizes()[:, 0].tolist()
            for at, cuts in enumerate(frame_cuts(plan, keeps=True)):
                own, last = steps[at], cuts.shape[1] - 1
                if last != picks.lasts[at]:
                    raise plan.corruption(at, Damaged("a sample lacks its cuts"))
                spans[at, :, 0] = cuts[0, own]
                spans[at, :, 1] = np.where(
                    own < last, cuts[0].take(own + 1, mode="clip"), sizes[at]
                )
                shapes[at] = (shapes[at] or ())[1:] or picture_shapes(cuts[:, own[:1]])[0]
            each = plan.take(np.arange(self.count).repeat(self._width))
            self._found = of_spans(each, spans.reshape(-1, 2)), cast("list[Shape]", shapes)
        return self._found

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        return self._frames()[0].sources()

    def shapes(self) -> Sequence[Shape]:
        if isinstance(self.codec, ImageListCodec):
            return [()] * self.count
        return [(*self._picks.offsets.shape, *shape) for shape in self._frames()[1]]

    def sizes(self) -> Sequence[int]:
        spans = np.asarray(self._frames()[0].spans()[2])
        return list(np.diff(spans).reshape(-1, self._width).sum(1))

    def samples(self) -> list[Sample]:
        plan, _ = self._frames()
        frames, width = read_spans(plan), self._width
        if isinstance(self.codec, ImageListCodec):
            join: Any = b"".join
        else:
            skipped = cast("VideoCodec | ImageListCodec", plan.columns[0].codec).header_bytes
            frames = cast(Any, [memoryview(frame)[skipped:] for frame in frames])
            join = b"".join if isinstance(self.codec, ImageCodec) else VideoCodec.joined
        joined = (join(frames[at : at + width]) for at in range(0, len(frames), width))
        return list(zip(joined, self.shapes(), strict=True))

    def values(self) -> list[Any]:
        return self.parts([None] * self.count)

    def parts(self, parts: Parts) -> list[Any]:
        codec, values = self.codec, []
        for (data, shape), part in zip(self.samples(), parts, strict=True):
            own = shape or ()
            try:
                values.append(
                    codec.decode_part(data, own, part) if part else codec.decode(data, own)
                )
            except Damaged as error:
                raise self._frames()[0].corruption(len(values) * self._width, error) from None
        return values


class FileFrames(Assembly):
    """Steps of a `VideoFile`. The rows of one episode are decoded in one pass."""

    def __init__(self, codec: Codec, picks: Picks) -> None:
        super().__init__(codec, len(picks.steps))
        self._picks = picks

    def shapes(self) -> Sequence[Shape]:
        files = self._picks.plan(self._picks.episodes).shapes()
        return [(*self._picks.offsets.shape, *(shape or ())[1:]) for shape in files]

    def _passes(self) -> tuple[ColumnPlan, list[tuple[Array, Array]]]:
        """Returns a plan of frames, and for each sample the rows served and their frames in it."""
        picks = self._picks
        steps, order = picks.at(picks.offsets.each), np.lexsort((picks.steps, picks.episodes))
        most = max(_DECODED_BYTES // max(max(self.sizes(), default=1), 1), 1)
        groups = np.split(order, np.flatnonzero(np.diff(picks.episodes[order])) + 1)
        groups = [own[at : at + most] for own in groups for at in range(0, len(own), most)]
        wanted = [np.unique(steps[own]) for own in groups]
        plan = picks.plan(picks.episodes[[own[0] for own in groups]])
        pairs = zip(groups, wanted, strict=True)
        served = [(own, frames.searchsorted(steps[own])) for own, frames in pairs]
        return of_parts(plan, list(map(Elements, wanted))), served

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        return self._passes()[0].sources()

    def _each(self) -> Iterator[tuple[int, Array]]:
        """Yields each row's place and its frames, holding few other frames meanwhile."""
        (plan, served), axis = self._passes(), self._picks.offsets.shape
        plan = fetch({"": plan})[""]
        for number, (rows, places) in enumerate(served):
            (frames,) = values_of(plan.cut(number, number + 1))
            is_all = len(rows) == 1 and np.array_equal(places[0], np.arange(len(frames)))
            for row, own in zip(rows.tolist(), places, strict=True):
                yield row, (frames if is_all else frames[own]).reshape(*axis, *frames.shape[1:])

    def values(self) -> list[Any]:
        return self.parts([None] * self.count)

    def parts(self, parts: Parts) -> list[Any]:
        values: list[Any] = [None] * self.count
        for at, frames in self._each():
            values[at] = part_of(self.codec, frames, parts[at])
        return values
