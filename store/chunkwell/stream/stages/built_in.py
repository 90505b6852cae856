"""The stages that run the built-in transforms on whole columns."""

from contextlib import suppress

from chunkwell.stream.stages.portion import TOP, Portion
from chunkwell.stream.transform import Call, on_many


class TransformColumn:
    """Replaces a column with what a `BatchTransform` makes of it."""

    def __init__(self, call: Call, is_last: bool) -> None:
        self._call, self._is_last = call, is_last

    def __call__(self, portion: Portion) -> None:
        view, name, function = self._call.view, self._call.name or "", self._call.function
        columns = portion.views[view]
        values = columns[name]
        if len(values) and (type(values) is not list or not any([v is None for v in values])):
            with suppress(Exception):  # The rows go one by one, to find which of them fails.
                columns[name] = on_many(
                    function, values, portion.new_array(view, name, self._is_last)
                )
                return
        columns[name] = results = list(values)
        for place, value in enumerate(results):
            try:
                results[place] = None if value is None else function(value)
            except Exception as error:
                results[place] = None
                portion.fail(place, error)


class AugmentColumns:
    """Applies an `Augmentation` to the columns that it changes."""

    def __init__(self, call: Call) -> None:
        self._change, self._salt = call.function, call.salt or 0

    def __call__(self, portion: Portion) -> None:
        columns = portion.views[TOP]
        columns |= {name: list(columns[name]) for name in self._change.columns}
        for place in range(len(portion.step.rows)):
            try:
                self._change.apply(columns, place, *portion.random_keys(self._salt, place))
            except Exception as error:
                portion.fail(place, error)
