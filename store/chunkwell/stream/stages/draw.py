"""The first stage: plans the rows, and draws their crops and clips."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from chunkwell.errors import RowError
from chunkwell.read.column_plan import Plan
from chunkwell.read.parts import playbacks
from chunkwell.read.plan import NONE_OPENED, plan_rows
from chunkwell.read.tables import Table
from chunkwell.read.values import as_samples
from chunkwell.stream.clips import Clip, clipped
from chunkwell.stream.resampling import Resample, new_samples
from chunkwell.stream.stages.portion import Draws, Portion, path_of
from chunkwell.util.permutation import derive_key, uniform
from chunkwell_encoders.base import Array, Shape

if TYPE_CHECKING:
    from chunkwell.stream.cropper import Cropper

_NO_DRAWS = Draws({}, {})


class Draw:
    """Sets a portion's `plan` and `draws`. They depend only on the seed and the rows' positions."""

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        croppers: Mapping[str, "Cropper"],
        clips: Mapping[str, Clip],
        resamples: Mapping[str, Resample],
    ) -> None:
        self._table, self._names, self._croppers = table, names, croppers
        self._clips, self._resamples = clips, resamples

    def __call__(self, portion: Portion) -> None:
        step = portion.step
        portion.opened = step.ticket.wait() if step.ticket else NONE_OPENED
        portion.plan = plan = plan_rows(self._table, step.rows, self._names, portion.opened)
        portion.draws = _NO_DRAWS
        if self._clips or self._croppers:
            to_clip = {name: as_samples(plan[name]) for name in self._clips}
            where = portion.seed, step.epoch, step.draw_positions
            portion.draws = self.draws(plan, to_clip, step.rows, *where)
            plan |= to_clip

    def draws(
        self, plan: Plan, to_clip: Plan, rows: Array, seed: int, epoch: int, positions: Array
    ) -> Draws:
        """`plan` must have the columns that the crops measure."""
        crops = {}
        for view, cropper in self._croppers.items():
            key = derive_key(path_of(view, "crop"), seed, epoch)
            crops[view] = cropper.placer.place(plan, rows, key, positions)
        clips: dict[str, dict[int, tuple[range, Shape]]] = {name: {} for name in to_clip}
        if not to_clip:
            return Draws(crops, clips)
        draws = uniform(derive_key("clip", seed, epoch), positions).tolist()
        sounds = {name: playbacks(to_clip[name]) for name in to_clip.keys() & self._resamples}
        for at, of_row in enumerate(zip(*[one.shapes() for one in to_clip.values()], strict=True)):
            shapes = {name: s for name, s in zip(to_clip, of_row, strict=True) if s is not None}
            for name, shape in shapes.items():
                if not shape:
                    raise RowError(
                        f"column {name!r}, row {rows[at]} has shape (), with no axis to clip"
                    )
            counts = {name: shape[0] for name, shape in shapes.items()}
            resampled = {}
            for name, files in sounds.items():
                if file := files[at]:
                    resampled[name] = new_samples(self._resamples[name], file)
                    counts[name], shapes[name] = len(resampled[name]), file.index.shape
            for name, picks in clipped(self._clips, counts, draws[at]).items():
                if name in resampled:
                    picks = resampled[name][picks.start : picks.stop : picks.step]
                clips[name][at] = picks, shapes[name]
        return Draws(crops, clips)
