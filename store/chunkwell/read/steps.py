"""A table with a row for each step of another table's episodes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from chunkwell.read.assembled_plan import Assembly
from chunkwell.read.assemblers import Assembler, Assemblies, Computed
from chunkwell.read.column_plan import ColumnPlan, Opened
from chunkwell.read.element_ranges import ElementRanges
from chunkwell.read.plan import plan_rows
from chunkwell.read.tables import Assembled, Table
from chunkwell.schema import Column, Tensor, column_from_json, traits_of
from chunkwell_encoders.base import Array, Shape
from chunkwell_encoders.codecs.base import Codec
from chunkwell_encoders.forks import imported

SOURCE_ROW, STEP = "source_row", "step"


def pad_column(name: str) -> str:
    return f"{name}_is_pad"


class Offsets:
    """A column's offsets. A run is some of them that are consecutive, and so are read together."""

    def __init__(self, given: int | Sequence[int]) -> None:
        self.shape: Shape = np.shape(given)
        self.each = np.array(given, np.int64).reshape(-1)
        distinct = np.unique(self.each)
        is_apart = np.diff(distinct) > 1
        ends = distinct[np.append(True, is_apart)], distinct[np.append(is_apart, True)]
        self.runs = np.stack(ends, 1)
        """The first and last offset of each run."""
        self.run_of_each = ends[1].searchsorted(self.each)


class Picks(NamedTuple):
    """The steps that some rows take from one column of their episodes."""

    parent: Table
    name: str
    offsets: Offsets
    episodes: Array
    steps: Array
    lasts: Array
    """The last step of each row's episode."""
    opened: Opened

    def at(self, offsets: Array) -> Array:
        """Returns, for each row, the steps of its episode that are nearest to these offsets."""
        found: Array = np.minimum(np.maximum(self.steps[:, None] + offsets, 0), self.lasts[:, None])
        return found

    def plan(self, episodes: Array) -> ColumnPlan:
        return plan_rows(self.parent, episodes, [self.name], self.opened)[self.name]


class Steps(Assembler):
    """Its memory grows with the number of episodes, not of steps.

    Args:
        parent: the table with an episode in each row.
        settings: under `columns`, each one's `offsets`, the `kind` that it has here, and the
            `shape` of all its values, or None if they differ.
        arrays: `bounds`, each episode's first row here, and then the number of rows.
    """

    tag = "steps"

    def __init__(
        self, parent: Table, settings: Mapping[str, Any], arrays: Mapping[str, Array]
    ) -> None:
        self.settings, self.arrays, self._bounds = settings, arrays, arrays["bounds"]
        self._offsets = {n: Offsets(one["offsets"]) for n, one in settings["columns"].items()}
        self._flagged = {pad_column(name): name for name in self._offsets}
        kinds: dict[str, Column] = dict.fromkeys([SOURCE_ROW, STEP], Tensor("int64", ()))
        assembled = dict.fromkeys(kinds, Assembled(()))
        for name, one in settings["columns"].items():
            axis, shape = self._offsets[name].shape, one["shape"]
            kinds |= {name: column_from_json(one["kind"]), pad_column(name): Tensor("bool", axis)}
            assembled[name] = Assembled(shape if shape is None else tuple(shape), bool(axis))
            assembled[pad_column(name)] = Assembled(axis, bool(axis))
        super().__init__(parent, self._bounds.item(-1), kinds)
        self.assembled = {**self.assembled, **assembled}

    def added_bytes(self, name: str) -> float:
        if name not in self._offsets:
            return 0
        return self.parent.typical_row_bytes([name]) * self.parent.length / max(self.length, 1)

    def sources(self, rows: Array) -> Array:
        return self._bounds.searchsorted(rows, "right") - 1

    def assemblies(self, rows: Array, opened: Opened) -> Assemblies:
        episodes = self.sources(rows)
        firsts = self._bounds[episodes]
        steps, lasts = rows - firsts, self._bounds[episodes + 1] - firsts - 1

        def is_pad(offsets: Offsets) -> Array:
            wanted = steps[:, None] + offsets.each
            is_outside: Array = (wanted < 0) | (wanted > lasts[:, None])
            return is_outside.reshape(-1, *offsets.shape)

        def assembly(name: str) -> Assembly:
            codec = self.added[name].codec
            if name in self._flagged:
                offsets = self._offsets[self._flagged[name]]
                return Computed(codec, len(rows), lambda: is_pad(offsets))
            if name not in self._offsets:
                return Computed(codec, len(rows), (steps if name == STEP else episodes).copy)
            picks = Picks(self.parent, name, self._offsets[name], episodes, steps, lasts, opened)
            if (source := traits_of(self.parent.schema[name])).dtype:
                return _TensorSteps(codec, picks)
            frames = imported("chunkwell.read.step_frames")
            maker = frames.FileFrames if source.codec.is_indexed else frames.StoredFrames
            return cast(Assembly, maker(codec, picks))

        return assembly


class _TensorSteps(Assembly):
    def __init__(self, codec: Codec, picks: Picks) -> None:
        super().__init__(codec, len(picks.steps))
        self._picks = picks

    def shapes(self) -> Sequence[Shape | None]:
        if self.codec.fixed_shape is not None:
            return super().shapes()
        picks = self._picks
        episodes = picks.plan(picks.episodes).shapes()
        return [(*picks.offsets.shape, *(shape or ())[1:]) for shape in episodes]

    def _step_bytes(self) -> int | Array:
        """Returns the size of a step, or a column of one for each run."""
        offsets = self._picks.offsets
        if (size := self.codec.plain_size) is not None:
            return size // len(offsets.each)
        sizes: Array = np.array(self.sizes(), int) // len(offsets.each)
        return sizes.repeat(len(offsets.runs))[:, None]

    def _ranges(self) -> tuple[Array, ElementRanges]:
        """Returns the start and stop of each run of each row, and what reads them."""
        picks, runs = self._picks, self._picks.offsets.runs
        ranges = picks.at(runs.reshape(-1)).reshape(-1, 2)
        ranges[:, 1] += 1
        plan = picks.plan(picks.episodes.repeat(len(runs)))
        return ranges, ElementRanges(plan, ranges, self._step_bytes(), picks.opened)

    def sources(self) -> Iterable[tuple[ColumnPlan, bool]]:
        return self._ranges()[1].sources()

    def values(self) -> Any:
        offsets, (ranges, reader) = self._picks.offsets, self._ranges()
        runs, parts = len(offsets.runs), reader.read()
        # Where each step lies once the runs are joined.
        ends = (ranges[:, 1] - ranges[:, 0]).cumsum()
        shifts = (ends - ranges[:, 1]).reshape(-1, runs)[:, offsets.run_of_each]
        places = (self._picks.at(offsets.each) + shifts).reshape(-1, *offsets.shape)

        def taken(some: list[bytes], shape: Shape, places: Array, count: int) -> Array:
            steps = self.codec.decode(bytearray().join(some), (count, *shape[len(offsets.shape) :]))
            return np.asarray(steps.take(places, 0))

        if (fixed := self.codec.fixed_shape) is not None:
            return taken(parts, fixed, places, int(ends[-1:].sum()))
        bounds = [0, *ends[runs - 1 :: runs].tolist()]
        return [
            taken(parts[at * runs : (at + 1) * runs], shape or (), places[at] - first, end - first)
            for at, (shape, first, end) in enumerate(
                zip(self.shapes(), bounds, bounds[1:], strict=False)
            )
        ]
