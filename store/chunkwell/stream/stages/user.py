"""The stage that calls the user's transforms, row by row."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from chunkwell.errors import UsageError
from chunkwell.stream.stages.portion import Portion
from chunkwell.stream.transform import Call, on_many, row_rng, runs_on_batches

IS_FIRST = "is_first"


class TransformRows:
    """Makes the calls for one row after another, so that random draws keep their order.

    Args:
        calls: the user's functions, and any built-in transforms that come after them.
        python_scalars: the columns whose values are Python's numbers in a row.
        kept_as_lists: the JSON and nullable columns, each with its view.
        keeps_rows: whether the rows are needed even if no function takes a whole one.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        python_scalars: Collection[str],
        kept_as_lists: Sequence[tuple[str, str]],
        keeps_rows: bool,
    ) -> None:
        self._calls = [(call, call.takes_rows) for call in calls]
        self._python_scalars, self._kept = python_scalars, kept_as_lists
        self._needs_rng = any(call.takes_rng for call in calls)
        self._keeps_rows = keeps_rows or any(call.takes_rows for call in calls)
        is_stacked = calls and not keeps_rows and runs_on_batches(calls[-1].function)
        self._filling = calls[-1] if is_stacked else None
        """The call whose results go straight into the batch's array."""

    def __call__(self, portion: Portion) -> None:
        step, calls, outputs = portion.step, self._calls, []
        rows = portion.as_rows(self._python_scalars)
        for view, name in self._kept:
            # Python may share one object among equal scalars, so only containers are recorded.
            values = [(row[view] if view else row)[name] for row in rows]
            portion.untouched += [v for v in values if isinstance(v, dict | list | np.ndarray)]
        if step.anchors is not None:
            for row, is_first in zip(rows, step.is_first.tolist(), strict=True):
                row[IS_FIRST] = is_first
        if portion.waits.before_user_code:
            portion.waits.before_user_code()
        skipped, needs_rng, rng = portion.skipped, self._needs_rng, None
        for place, row in enumerate(rows):
            if place in skipped:
                continue
            try:
                if needs_rng:
                    rng = row_rng(portion.seed, step.epoch, step.position + place)
                for call, takes_rows in calls:
                    if not takes_rows:
                        self._change(row, call, rng, portion, place)
                        continue
                    row = call.function(row, rng=rng) if call.takes_rng else call.function(row)
                    if row is None:
                        raise UsageError("it returned None, but must return the row")
                outputs.append(row)
            except Exception as error:
                portion.fail(place, error)
        if self._keeps_rows:
            portion.rows, portion.views = outputs, {}
            return
        for call, _ in calls:
            for name in call.columns:
                holders = [row[call.view] for row in rows] if call.view else rows
                portion.views[call.view][name] = [holder[name] for holder in holders]

    def _change(self, row: Any, call: Call, rng: Any, portion: Portion, place: int) -> None:
        """Makes a call that changes some of a row's values in place."""
        view, name, function, takes_rng, salt = call
        if salt is not None:
            columns = {n: [row[n]] for n in function.columns if n in row}
            function.apply(columns, 0, *portion.random_keys(salt, place))
            row.update({name: value for name, (value,) in columns.items()})
            return
        holder = row[view] if view else row
        if (value := holder[name]) is None:
            return
        if call is self._filling:
            (holder[name],) = on_many(
                function, [value], portion.new_array(view, name or "", True, place)
            )
        else:
            holder[name] = function(value, rng=rng) if takes_rng else function(value)
