"""The last stage: joins a batch's portions, and stacks or pads what is not yet stacked."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.stream.collation import Collator, CropColumns
from chunkwell.stream.memory import BatchMemory
from chunkwell.stream.stages.portion import TOP, Portion, path_of
from chunkwell.stream.transform import batch_rng, takes_rng


class NoteDepths:
    """Records the dtypes of pictures as they were read. `pictures` has a view and name for each."""

    def __init__(self, pictures: Sequence[tuple[str, str]]) -> None:
        self._pictures = pictures

    def __call__(self, portion: Portion) -> None:
        for view, name in self._pictures:
            values = portion.views[view][name]
            portion.depths[view, name] = {one.dtype for one in values if one is not None}


def _refuse_mixed_depths(batch: Any, portions: Sequence[Portion]) -> None:
    """Raises if pictures that each have another white are in one array."""
    for view, name in portions[0].depths:
        dtypes = {dtype for portion in portions for dtype in portion.depths[view, name]}
        if len(dtypes) > 1 and type((batch[view] if view else batch)[name]) is not list:
            raise UsageError(
                f"{name!r} has pictures of {' and '.join(sorted(map(str, dtypes)))} in one batch; "
                "import them with a mode, bring them to one depth in a transform, or pass "
                f"ragged=[{name!r}] for a list"
            )


class Collate:
    """Makes a batch with `collate_fn` if there is one, and otherwise with `collator`."""

    def __init__(self, collator: Collator, collate_fn: Callable[..., Any] | None) -> None:
        self.collator, self._collate_fn = collator, collate_fn
        self._takes_rng = collate_fn is not None and takes_rng(collate_fn)

    def __call__(self, portions: Sequence[Portion]) -> Any:
        first, memory = portions[0], portions[0].memory
        if self._collate_fn is not None:
            rows = [row for portion in portions for row in portion.rows or ()]
            if not self._takes_rng:
                return self._collate_fn(rows)
            rng = batch_rng(first.seed, first.step.epoch, memory.position)
            return self._collate_fn(rows, rng=rng)
        untouched = {id(value) for portion in portions for value in portion.untouched}
        if first.rows is not None:
            rows = [row for portion in portions for row in portion.rows or ()]
            return self.collator.rows(rows, untouched, memory)
        views = first.views
        if len(portions) > 1:
            views = {
                view: {
                    name: _joined(
                        [p.views[view][name] for p in portions], path_of(view, name), memory
                    )
                    for name in columns
                }
                for view, columns in views.items()
            }
        columns = views[TOP]
        if len(views) > 1:
            columns = columns | {
                view: CropColumns(own) for view, own in views.items() if view != TOP
            }
        _refuse_mixed_depths(batch := self.collator.columns(columns, untouched, memory), portions)
        return batch


def _joined(parts: list[Any], path: str, memory: BatchMemory) -> Any:
    """Joins one column of the portions: as an array if they are alike arrays, or else as a list."""
    count, first = sum(map(len, parts)), parts[0]
    layouts = {isinstance(part, np.ndarray) and (part.shape[1:], part.dtype) for part in parts}
    if len(layouts) > 1 or False in layouts:
        return list(chain.from_iterable(parts))
    if (whole := memory.filled(path, parts, count)) is not None:
        return whole
    return np.concatenate(parts, out=memory.array((count, *first.shape[1:]), first.dtype))
