"""Reads, transforms and collates the rows of one step. Threads and worker processes both use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from chunkwell.errors import CorruptionError, CropError, RowError, UsageError
from chunkwell.read.batch import Batch, batch_to_rows, read_plan
from chunkwell.read.column_plan import ColumnPlan, Plan
from chunkwell.read.fetch import Download
from chunkwell.read.parts import of_parts
from chunkwell.read.plan import NONE_OPENED, open_rows, plan_rows
from chunkwell.read.tables import Table
from chunkwell.read.values import as_samples, join
from chunkwell.schema import known_columns, traits_of
from chunkwell.stream.clips import Clip, clipped, depend_on_each_other
from chunkwell.stream.collation import Collator
from chunkwell.stream.crop_base import Crop
from chunkwell.stream.sharding import Step, Stretch
from chunkwell.stream.slots import Slots, SpareBatches
from chunkwell.stream.transform import RowTransform, Transform
from chunkwell.util.failures import error_for_row
from chunkwell.util.permutation import derive_key, uniform
from chunkwell_encoders.base import Array, Refused, Shape
from chunkwell_encoders.codecs.base import Form
from chunkwell_encoders.forks import delaying_forks, imported

if TYPE_CHECKING:
    from chunkwell.stream.cropper import Cropper, Placement

_TEMPLATE_TRIES = 64  # Rows to try as a template for an empty batch.
_IS_FIRST = "is_first"
_Picks = dict[str, dict[int, tuple[range, Shape]]]
"""By clipped column, and by place among the rows: a clip's indices, and its sample's shape."""
Reserve = Callable[[int, int], None]
"""Called before rows are decoded, and may block until the memory budget has room for them. Its
arguments are their decoded size in bytes, and how much of that is in JSON columns."""


class Skipped(NamedTuple):
    """A row that a stream left out under `on_error="skip"`, as listed in `stats.skipped_rows`.

    Attributes:
        row: the row's number in the dataset or view that is being streamed.
        reason: the message of the error that reading, cropping or transforming the row raised.
    """

    row: int
    reason: str


class Part(NamedTuple):
    """Some consecutive rows of a batch, read and transformed but not yet collated."""

    data: Batch | list[Any]
    """A list of rows if the builder works `by_row`, and otherwise a dict of columns."""
    skipped: list[Skipped]
    untouched: list[Any]
    """The values of JSON and nullable columns as they were read, before any transform. Collation
    recognises them by identity, and does not stack them."""


class BuiltBatch(NamedTuple):
    batch: Any
    rows: int
    """How many rows the batch holds, not counting the skipped ones."""
    skipped: list[Skipped]
    end: int
    """The step's `end`: the epoch's position once every rank has taken its batch."""


class BatchBuilder:
    """Turns a step into a batch: `read` its rows, in one part or several, then `assemble` them."""

    _cropper: "Cropper | None" = None

    def __init__(
        self,
        table: Table,
        names: Sequence[str],
        transform: Transform | None,
        decode: Mapping[str, str],
        clips: Mapping[str, int | Clip],
        crop: Crop | None,
        collator: Collator,
        collate_fn: Callable[[list[Any]], Any] | None,
        skip_errors: bool,
    ) -> None:
        self.table, self.seed = table, 0
        self._names, self._collate_fn, self._skip_errors = names, collate_fn, skip_errors
        schema = {name: table.schema[name] for name in names}
        self._transform = None if transform is None else RowTransform(transform, table, schema)
        self._forms = {
            name: _form(name, decode[name], table) for name in known_columns(decode, schema)
        }
        self._clips = {
            name: _clip(name, clips[name], table) for name in known_columns(clips, schema)
        }
        if both := self._forms.keys() & self._clips.keys():
            raise UsageError(f"column {min(both)!r} cannot be in both decode= and clips=")
        self._spare = SpareBatches()
        self.by_row = bool(self._transform or self._clips or collate_fn or crop)
        """Whether rows are handled one at a time and then collated, instead of as whole columns."""
        self.slow = crop is not None or any(
            traits_of(kind).codec.slow and self._forms.get(name) != "raw"
            for name, kind in schema.items()
        )
        """Whether decoding is slow enough to be worth doing on threads."""
        json = frozenset(name for name, kind in schema.items() if traits_of(kind).export == "json")
        self._kept_as_lists = [name for name in names if name in json or schema[name].nullable]
        unchanged = self._transform.other_columns if self._transform else frozenset(names)
        # The columns that a batch holds as lists, even if the user did not name them in ragged=.
        listed = {
            name for name in unchanged if not traits_of(schema[name]).stacks or name in self._forms
        }
        nullable = frozenset(name for name in names if schema[name].nullable)
        listed -= self._clips.keys()
        if crop is not None:
            with delaying_forks:
                from chunkwell.stream.cropper import KEPT, Cropper, added_columns

            self._cropper = cropper = Cropper(
                crop,
                table,
                names,
                forms=self._forms,
                clipped=self._clips,
                unchanged=() if collate_fn else unchanged.difference(collator.ragged, collator.pad),
                is_strict=not skip_errors,
            )
            listed = (listed - cropper.stacked) | unchanged.intersection(cropper.instances)
            names = [*names, *added_columns(crop)]
            # Like a nullable column, it is a list unless a transform has taken it out of the row.
            nullable |= {KEPT} if crop.instances else set()
            is_padded = crop.instances and collator.pad.keys() >= {*crop.instances}
            if is_padded and not self._transform and KEPT not in collator.ragged:
                collator = replace(collator, pad={KEPT: -1, **collator.pad})
        listed -= {*collator.pad, *collator.time_first}
        self._collator = replace(
            collator, json=json, nullable=nullable, ragged=collator.ragged | listed
        )
        if not self._transform:
            collator.check_names(names)

    @property
    def names(self) -> Sequence[str]:
        return self._names

    @property
    def transforms(self) -> bool:
        return self._transform is not None

    @property
    def runs_user_code(self) -> bool:
        return self._transform is not None or self._collate_fn is not None

    def slots_for(self, step: Step) -> Slots:
        return Slots(step, self._spare)

    def check_can_keep_slots(self) -> None:
        """Raises if the stream's columns or options rule out the `Sequential` sampler."""
        if _IS_FIRST in self._names:
            raise UsageError(f"Sequential adds {_IS_FIRST!r}, but there is a column of that name")
        if self._skip_errors:
            raise UsageError(
                'with on_error="skip" a bad row would move the others to other slots, so '
                "Sequential cannot take it; leave such rows out with select() or filter()"
            )

    def make(self, step: Step, reserve: Reserve | None = None) -> BuiltBatch:
        """Builds a whole batch on the calling thread, and releases the step's downloaded bytes."""
        try:
            slots = self.slots_for(step)
            return self.assemble(step, [self.read(step, slots, reserve)], slots)
        finally:
            if step.ticket:
                step.ticket.done()

    def read(
        self,
        step: Step,
        slots: Slots,
        reserve: Reserve | None = None,
        before_user_code: Callable[[], None] | None = None,
    ) -> Part:
        """Reads, crops and transforms the rows of a step, or of a slice of one."""
        if not self.by_row:
            try:
                return Part(self._read_columns(step, reserve)[0], [], [])
            except CorruptionError:
                if not self._skip_errors:
                    raise
        rows, skipped = self._read_rows(step, reserve if self.by_row else None)
        if not self.by_row:  # Some rows are damaged. Read the others again, as columns.
            good = step._replace(rows=step.rows[list(rows)])
            return Part(self._read_columns(good)[0], skipped, [])
        if before_user_code:
            before_user_code()
        outputs, untouched = [], []
        for place, row in rows.items():
            # Python may share one object among equal scalars, so only containers are recorded.
            originals = [row[name] for name in self._kept_as_lists]
            untouched += [v for v in originals if isinstance(v, dict | list | np.ndarray)]
            anchor = position = step.position + place
            if step.anchors is not None:
                anchor = step.anchors.item(place)
                row[_IS_FIRST] = anchor == position
            try:
                where = self.seed, step.epoch, position, anchor
                outputs.append(self._transform(row, slots, *where) if self._transform else row)
            except Exception as error:
                failure = error_for_row(error, int(step.rows[place]))
                if not self._skip_errors:
                    raise failure from error
                skipped.append(Skipped(int(step.rows[place]), str(failure)))
        return Part(outputs, skipped, untouched)

    def _read_columns(
        self, step: Step, reserve: Reserve | None = None
    ) -> tuple[Batch, list["Placement"]]:
        """Returns the step's rows as columns, and each row's crop window if there is a crop."""
        opened = step.ticket.wait() if step.ticket else NONE_OPENED
        plan = plan_rows(self.table, step.rows, self._names, opened)
        placed: list[Placement] = []
        if self._clips or self._cropper:
            where = step.rows, step.epoch, step.draw_positions
            if self._cropper:
                placed = self._cropper.place(plan, self.seed, *where)
            plan |= {name: as_samples(plan[name]) for name in self._clips}
            picks = self._picks({name: plan[name] for name in self._clips}, *where)
            plan = {name: _narrowed(one, name, placed, picks) for name, one in plan.items()}
        if reserve:
            sizes = {name: int(one.decoded_sizes().sum()) for name, one in plan.items()}
            reserve(sum(sizes.values()), sum(sizes[name] for name in self._collator.json or ()))
        try:
            return read_plan(plan, self._forms, opened), placed
        except Refused as error:
            raise UsageError(f"decode= does not suit one of rows {step.rows}: {error}") from None

    def _read_rows(
        self, step: Step, reserve: Reserve | None = None
    ) -> tuple[dict[int, dict[str, Any]], list[Skipped]]:
        """Returns the readable rows, keyed by their index in the step, and the skipped ones."""
        try:
            batch, placed = self._read_columns(step, reserve)
            rows = batch_to_rows(self.table, batch, len(step.rows))
            if self._cropper:
                for row, number, (window, _) in zip(rows, step.rows.tolist(), placed, strict=True):
                    self._cropper.finish(row, number, window)
            return dict(enumerate(rows)), []
        except (CorruptionError, CropError) as error:
            if not self._skip_errors:
                raise
            if len(step.rows) == 1:
                return {}, [Skipped(int(step.rows[0]), str(error))]
        # Read the rows one at a time, to find out which ones fail.
        singles = [self._read_rows(step.cut(place, place + 1)) for place in range(len(step.rows))]
        good = {place: found[0] for place, (found, _) in enumerate(singles) if found}
        return good, [skip for _, skipped in singles for skip in skipped]

    def _picks(self, plan: Plan, rows: Array, epoch: int, positions: Array) -> _Picks:
        """Draws the clips of the plan's columns. A sample that is None has no clip."""
        picks: _Picks = {name: {} for name in plan}
        if not plan:
            return picks
        draws = uniform(derive_key("clip", self.seed, epoch), positions).tolist()
        of_rows = zip(*[one.shapes() for one in plan.values()], strict=True)
        for at, of_row in enumerate(of_rows):
            shapes = {name: s for name, s in zip(plan, of_row, strict=True) if s is not None}
            for name, shape in shapes.items():
                if not shape:
                    raise RowError(
                        f"column {name!r}, row {rows[at]} has shape (), with no axis to clip"
                    )
            counts = {name: shape[0] for name, shape in shapes.items()}
            for name, indices in clipped(self._clips, counts, draws[at]).items():
                picks[name][at] = indices, shapes[name]
        return picks

    def download_for(self, stretch: Stretch, start: int, stop: int) -> Download:
        """Plans the download for steps `start` to `stop` of a stretch, without running it."""
        rows, positions = stretch.rows_and_positions(start, stop)
        order = rows.argsort()  # Sorted, so that the byte ranges of adjacent rows are merged.
        rows, gap = rows[order], stretch.fetching.gap
        opened = open_rows(self.table, rows, self.names)
        where, placed = (rows, stretch.epoch, positions[order]), []
        if self._cropper:
            measured = plan_rows(self.table, rows, self._cropper.measured, opened)
            placed = self._cropper.place(measured, self.seed, *where)
        to_clip = plan_rows(self.table, rows, list(self._clips), opened)
        measurable = {name: plan for name, plan in to_clip.items() if _is_measurable(plan)}
        if len(measurable) < len(to_clip) and depend_on_each_other(self._clips):
            measurable = {}
        picks = self._picks(measurable, *where)

        def plan_of(name: str) -> ColumnPlan:
            plans = to_clip if name in to_clip else plan_rows(self.table, rows, [name], opened)
            plan = plans[name]
            if _is_measurable(plan):
                plan = _narrowed(plan, name, placed, picks)
            if not plan.columns[0].tiles:
                return plan
            of_tiles: ColumnPlan = imported("chunkwell.read.tiles").plan_tiles(plan)
            return of_tiles

        is_whole_stretch = stop - start == len(stretch.positions)
        # Plan one column at a time. For tiny values, the plans of all the columns together would
        # take more memory than the rows do.
        return Download(map(plan_of, self.names), gap if is_whole_stretch else 0)

    def assemble(self, step: Step, parts: Sequence[Part], slots: Slots) -> BuiltBatch:
        """Joins or collates the parts that `read` returned for a step into its batch."""
        skipped = [skip for part in parts for skip in part.skipped]
        count = len(step.rows) - len(skipped)
        if self.by_row:
            batch = self._collate(parts, slots) if count else self._empty_batch(step, skipped)
            slots.release()
        else:
            columns: list[Any] = [part.data for part in parts]
            batch = columns[0]
            if len(columns) > 1:
                batch = {name: join([part[name] for part in columns]) for name in self._names}
            batch = self._collator.columns(batch)
        if step.anchors is not None and type(batch) is dict:
            batch.setdefault(_IS_FIRST, step.is_first)
        return BuiltBatch(batch, count, skipped, step.end)

    def _collate(self, parts: Sequence[Part], slots: Slots | None = None) -> Any:
        rows = [row for part in parts for row in part.data]
        if self._collate_fn is not None:
            return self._collate_fn(rows)
        untouched = {id(value) for part in parts for value in part.untouched}
        return replace(self._collator, slots=slots).rows(rows, untouched)

    def _empty_batch(self, step: Step, skipped: list[Skipped]) -> Any:
        """Returns a batch of no rows, for a step whose rows were all skipped.

        The structure of a batch depends on the user's code, so this looks through the table for a
        row that works, collates that row, and empties the result.
        """
        tries = np.linspace(0, self.table.length - 1, min(self.table.length, _TEMPLATE_TRIES))
        for row in tries.astype(np.int64):
            anchors = None if step.anchors is None else np.array([step.position])
            trial = step._replace(rows=np.array([row]), ticket=None, anchors=anchors)
            part = self.read(trial, self.slots_for(trial))
            if part.data:
                return self._collator.emptied(self._collate([part]))
            skipped = skipped or part.skipped
        raise UsageError(f"every row that was tried failed, the first with: {skipped[0].reason}")


def _is_measurable(plan: ColumnPlan) -> bool:
    """Whether shapes are known with no read. A time window of an array has to be read first."""
    return plan.excerpts is None or plan.columns[0].codec.is_indexed


def _narrowed(plan: ColumnPlan, name: str, placed: list["Placement"], picks: _Picks) -> ColumnPlan:
    """Narrows a column's plan to the part of each sample that its clip and crop need."""
    parts: list[Any] = [found.get(name) for _, found in placed] or [None] * len(plan.rows)
    if name not in picks:
        return of_parts(plan, parts) if any(parts) else plan
    for at, (indices, shape) in picks[name].items():
        if parts[at] is None:
            parts[at] = plan.part_for([indices], shape)
        elif parts[at].axis:
            parts[at] = parts[at]._replace(indices=np.array(indices, np.int64))
        else:
            raise UsageError(f"clips= and crop= both cut the first axis of column {name!r}")
    return of_parts(plan, parts)


def _form(name: str, form: str, table: Table) -> Form:
    if form == "bytes":
        return "raw"
    traits = traits_of(table.schema[name])
    if form != "pil" or not (traits.export == "frames" or traits.spatial in ("image", "video")):
        raise UsageError(
            f'decode= takes "bytes", or "pil" for images and video; found {form!r} for column '
            f"{name!r}, which is {table.schema[name]!r}"
        )
    return "pil"


def _clip(name: str, clip: int | Clip, table: Table) -> Clip:
    if (
        not traits_of(table.schema[name]).codec.gives_arrays
        or traits_of(table.schema[name]).codec.fixed_shape == ()
    ):
        raise UsageError(f"column {name!r} is {table.schema[name]!r}, which has no axis to clip")
    return clip if isinstance(clip, Clip) else Clip(clip)
