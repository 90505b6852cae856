"""The second stage: fetches and decodes the part of each sample that its crops and clip need."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.read.assembled_plan import AssembledPlan
from chunkwell.read.batch import Forms, read_plan
from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.read.fetch import fetch
from chunkwell.read.gather import gather
from chunkwell.read.parts import of_parts, playbacks
from chunkwell.read.values import fetch_values
from chunkwell.schema import Column, traits_of
from chunkwell.stream.memory import LARGE_BYTES
from chunkwell.stream.resampling import Resample, resampled, source_range
from chunkwell.stream.stages.portion import TOP, Draws, Portion
from chunkwell_encoders.base import Damaged, Refused
from chunkwell_encoders.codecs.rated import rate_of
from chunkwell_encoders.recycling import NewArray

if TYPE_CHECKING:
    from chunkwell.stream.cropper import Cropper

_MOST_BYTES_TOGETHER = 32 << 20  # Only a portion of unusually large rows stores more.


class Read:
    """Fills a portion's `views` from its plan and its draws.

    Args:
        schema, croppers, forms, resamples: the columns, each view's crop, and the `decode=`.
        views: the views that each column is in.
        rates: for each sound that is decoded, the name under which its rate is added.
        joined: the events that the next stage takes as one `Ragged`.
        finished: the columns that no later stage changes.
        has_windows: whether the rows may be windows in time.
    """

    def __init__(
        self,
        schema: Mapping[str, Column],
        croppers: Mapping[str, "Cropper"],
        views: Mapping[str, list[str]],
        forms: Forms,
        resamples: Mapping[str, Resample],
        rates: Mapping[str, str],
        joined: Collection[str],
        finished: Collection[str],
        has_windows: bool,
    ) -> None:
        self._resamples, self._rates, self._finished = resamples, rates, finished
        self._codecs = {name: traits_of(kind).codec for name, kind in schema.items()}
        self._json = [name for name, kind in schema.items() if traits_of(kind).export == "json"]
        self._views = views
        self._grids = {
            name: own
            for name, own in views.items()
            if croppers and any(name in one.placer.grids for one in croppers.values())
        }
        # A crop's pixels become PIL images only once they are cropped.
        self._forms = {name: form for name, form in forms.items() if name not in self._grids}
        self._joined = [name for name in joined if not schema[name].nullable]
        self._plain = {n: size for n in finished if (size := self._codecs[n].plain_size)}
        self._together = {name for name in self._grids if self._codecs[name].crops_many}
        self._together |= {
            name
            for name, kind in schema.items()
            if traits_of(kind).sensor_size
            and (has_windows or name in self._joined)
            and name not in forms
            and len(self._views[name]) == 1
        }
        self._is_plain = not (croppers or rates or self._together)
        self._view_names = dict.fromkeys([TOP, *croppers])

    def __call__(self, portion: Portion) -> None:
        draws, whole = portion.draws, portion.plan
        if portion.waits.reserve:
            sizes = {name: self._decoded_size(name, plan, draws) for name, plan in whole.items()}
            portion.waits.reserve(sum(sizes.values()), sum([sizes[name] for name in self._json]))
        try:
            if self._is_plain and not draws.clips:
                portion.views[TOP] = self._read(portion, whole)
                return
            found = {name: self._read_together(portion, name, plan) for name, plan in whole.items()}
            plans = {n: [*self.narrowed(n, whole[n], draws)] for n in whole if not found[n]}
            for name, values in self._read(
                portion, {n: one[0] for n, one in plans.items()}
            ).items():
                others = [self._read(portion, {name: plan})[name] for plan in plans[name][1:]]
                found[name] = self._for_each_view(name, [values, *others], draws)
        except Refused as error:
            rows = portion.step.rows
            raise UsageError(f"decode= does not suit one of rows {rows}: {error}") from None
        portion.views = {view: {} for view in self._view_names}
        for name, of_views in found.items():
            for view, values in zip(self._views[name], of_views, strict=True):
                portion.views[view][name] = values
        for name in self._rates:
            self._finish_sounds(portion, name, plans[name][0])

    def _read(self, portion: Portion, plan: Plan) -> dict[str, Any]:
        into: dict[str, NewArray] = {}
        for name, size in self._plain.items():
            if size * portion.memory.count >= LARGE_BYTES and name not in self._grids:
                into[name] = portion.new_array(TOP, name, self._views[name] == [TOP])
        return read_plan(plan, self._forms, portion.opened, into)

    def _decoded_size(self, name: str, plan: ColumnPlan, draws: Draws) -> int:
        if name in self._grids and name not in draws.clips:
            shares = sum(draws.crops[view].shares for view in self._grids[name])
            return int((plan.decoded_sizes() * shares).sum())
        plans = self.narrowed(name, plan, draws)
        return sum([int(one.decoded_sizes().sum()) for one in plans])

    def _read_together(self, portion: Portion, name: str, plan: ColumnPlan) -> list[Any]:
        """Returns a column for each of its views, if its codec can do the rows in one call.

        Damage is left to the plain way of reading, which recovers or names the row.
        """
        codec: Any = self._codecs[name]
        if name not in self._together or plan.columns[0].tiles or name in portion.draws.clips:
            return []
        if type(plan) is AssembledPlan:  # A frame of a video file has no stored bytes of its own.
            return []
        with suppress(Damaged):
            if plan.excerpts:
                return self._windows(portion, name, plan)
            # Several views have no limit: the plain way would decode their JPEGs at another scale.
            size = plan.measure(2)[0].sum()
            if not size or (size > _MOST_BYTES_TOGETHER and len(self._views[name]) == 1):
                return []
            if name in self._joined:
                return [codec.decode_joined(fetch_values(plan, "run"), portion.memory.array)]
            if name in self._grids:
                is_last = name in self._finished
                views = [
                    (portion.draws.crops[view].grids[name], portion.new_array(view, name, is_last))
                    for view in self._grids[name]
                ]
                samples = fetch_values(plan, "bytes")
                return list(codec.crop_each(samples, plan.shapes(), views, portion.memory.array))
        return []

    def _windows(self, portion: Portion, name: str, plan: ColumnPlan) -> list[Any]:
        codec: Any = self._codecs[name]
        excerpts: Any = plan.excerpts
        if not all([one and one.part and len(one.shape) == 1 for one in excerpts]):
            return []
        samples = gather(fetch({name: plan})[name], False)
        windows = codec.decode_windows(samples, excerpts, portion.memory.array)
        return [windows if name in self._joined else list(windows)]

    def narrowed(self, name: str, plan: ColumnPlan, draws: Draws) -> Iterator[ColumnPlan]:
        """Yields the plans to read a column by: one, or for tiles one for each view."""
        views = self._grids.get(name, ())
        if len(views) == 1 or (views and plan.columns[0].tiles):
            for view in views:
                yield self._of_parts(name, plan, draws, draws.crops[view].grids[name].each())
        else:
            yield self._of_parts(name, plan, draws, [None] * len(plan.rows))

    def _of_parts(self, name: str, plan: ColumnPlan, draws: Draws, parts: list[Any]) -> ColumnPlan:
        if name not in draws.clips:
            return of_parts(plan, parts) if any(parts) else plan
        files: Any = name in self._resamples and playbacks(plan)
        plan = replace(plan, excerpts=None) if files else plan  # The filter reaches past a window.
        for at, (indices, shape) in draws.clips[name].items():
            if files:
                indices = source_range(
                    self._resamples[name], indices, shape[0], files[at].index.rate
                )
            if parts[at] is None:
                parts[at] = plan.part_for([indices], shape)
            else:
                _check_axes(name, parts[at].axis)
                parts[at] = parts[at]._replace(indices=np.array(indices, np.int64))
        return of_parts(plan, parts)

    def _for_each_view(self, name: str, read: list[Any], draws: Draws) -> list[Any]:
        """Gives each view its own values, where they were read only once."""
        if len(views := self._views[name]) == len(read):
            return read
        if name not in self._grids:
            return [deepcopy(read[0]) for _ in views]
        crop, results = self._codecs[name].crop, []
        for view in views:
            results.append(values := list(read[0]))
            for at, part in enumerate(draws.crops[view].grids[name].each()):
                if part:
                    _check_axes(name, part.axis or name not in draws.clips)
                    values[at].flags.writeable = False  # A crop copies what is read-only.
                    values[at] = crop(values[at], part)
        return results

    def _finish_sounds(self, portion: Portion, name: str, plan: ColumnPlan) -> None:
        columns = portion.views[TOP]
        sounds: Sequence[Any] = columns[name]
        rates: list[Any] = list(map(rate_of, sounds))
        if plan.excerpts is not None:
            rates = [file and file.index.rate for file in playbacks(plan)]
        clips = portion.draws.clips.get(name, {})
        if wanted := self._resamples.get(name):
            columns[name] = [
                rate and resampled(wanted, sound, rate, *clips.get(at, (None, sound.shape)))
                for at, (sound, rate) in enumerate(zip(sounds, rates, strict=True))
            ]
            rates = [rate and wanted.rate for rate in rates]
        for at, (picks, _) in clips.items():
            rates[at] = rates[at] / picks.step if picks.step > 1 else rates[at]
        is_nullable = plan.columns[0].stored.kind.nullable or None in rates
        dtype = None if rates else np.int64
        columns[self._rates[name]] = rates if is_nullable else np.array(rates, dtype)


def _check_axes(name: str, crops_another_axis: int) -> None:
    if not crops_another_axis:
        raise UsageError(f"clips= and crop= both cut the first axis of column {name!r}")
