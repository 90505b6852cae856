"""What Hugging Face's `features` say about columns, in a Parquet file or a dataset in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chunkwell.importers.classes import Numbering, distinct_names
from chunkwell.importers.plan import Columns
from chunkwell.importers.report import note
from chunkwell.interchange.runs import Run
from chunkwell.schema import Column, Label, Tensor
from chunkwell.schema.annotations import Labels

Numbers = dict[str, dict[int, int]]
"""For each column of classes, a map from a source's class numbers to the dataset's."""
_UNLABELLED, _INTEGERS = -1, Tensor("int64")


def item_of(feature: Any) -> tuple[Mapping[str, Any], bool]:
    """Returns a feature's JSON, or its items' JSON if it is a list, and whether it is a list."""
    if isinstance(feature, list) and len(feature) == 1:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict):
        return {}, False
    is_list = feature.get("_type") in ("List", "LargeList", "Sequence")
    item = feature.get("feature") if is_list else feature
    return item if isinstance(item, dict) else {}, is_list


def nested_class_names(feature: Any, path: str) -> dict[str, list[str]]:
    """Finds the class names nested in a JSON column, by paths such as objects/category."""
    item, _ = item_of(feature)
    if item.get("_type") == "ClassLabel":
        return {path: item.get("names") or []}
    inner = [] if isinstance(item.get("_type"), str) else item.items()
    return {p: names for k, v in inner for p, names in nested_class_names(v, f"{path}/{k}").items()}


class ClassColumns:
    """The columns whose numbers stand for class names. Sources may each number them differently."""

    def __init__(self, settled: Columns) -> None:
        self._settled = settled
        self._numberings: dict[str, tuple[Numbering, bool]] = {}
        """For each column, its numbering and whether a row holds a list of classes."""
        self.nested: dict[str, list[str]] = {}
        """The class names that no `Label` or `Labels` can hold, and that go into the attrs."""

    def add(self, name: str, names: list[Any], is_list: bool, place: str | None) -> dict[int, int]:
        """Adds a source's class names to a column, and maps its numbers to the dataset's."""
        own = distinct_names(dict(enumerate(map(str, names))))
        if name not in self._numberings:
            numbering = Numbering.of(name, self._settled, own.values(), dense=True)
            self._numberings[name] = numbering, is_list
        return self._numberings[name][0].add(own, place)

    def add_features(self, features: Any, place: str) -> Numbers:
        numbers = {}
        for name, feature in features.items() if isinstance(features, dict) else ():
            item, is_list = item_of(feature)
            if item.get("_type") != "ClassLabel":
                self.nested |= nested_class_names(feature, name)
            elif isinstance(item.get("names"), list):
                numbers[name] = self.add(name, item["names"], is_list, place)
        return numbers

    def renumbered(self, fields: dict[str, Any], numbers: Numbers) -> dict[str, Any]:
        """Replaces class numbers in `fields` by the dataset's, in place, and returns it.

        Hugging Face gives -1 to a row with no class, as in a test split. In a `Label` it is None.
        """
        for name in numbers.keys() & fields.keys():
            if (value := fields[name]) is None:
                continue
            own, is_list = numbers[name], self._numberings[name][1]
            if is_list and all(one in own for one in value):
                renumbered = [own[int(one)] for one in value]
                is_array = isinstance(value, np.ndarray)
                fields[name] = np.array(renumbered, value.dtype) if is_array else renumbered
            elif not is_list and int(value) in own:
                fields[name] = own[int(value)]
            elif not is_list and value == _UNLABELLED:
                fields[name] = value if self._keeps_numbers(name) else None
            elif name not in self.nested:
                note(f"{name!r} has numbers that are no class, so its names are only in attrs", "")
                self.nested[name] = list(self._numberings[name][0].names.values())
        return fields

    def renumbered_columns(self, columns: dict[str, Any], numbers: Numbers) -> dict[str, Any]:
        """Does as `renumbered` for the columns of a batch."""
        for name in numbers.keys() & columns.keys():
            values, own = columns[name], numbers[name]
            if isinstance(values, Run) and (run := values.as_python()) and run.kind == _INTEGERS:
                found, places = np.unique(run.samples.elements(np.int64), return_inverse=True)
                if own.keys() >= {*found.tolist()}:
                    ours = np.array([own[number] for number in found.tolist()], np.int64)[places]
                    columns[name] = run._replace(samples=run.samples.with_elements(ours, 8))
                    continue
            values = values.values() if isinstance(values, Run) else values
            columns[name] = [self.renumbered({name: one}, numbers)[name] for one in values]
        return columns

    def _keeps_numbers(self, name: str) -> bool:
        kind = self._settled.get(name)
        return kind is not None and not isinstance(kind, Label)

    def kinds(self, inferred: Mapping[str, Column]) -> dict[str, Column]:
        """Returns `inferred`, with `Label` or `Labels` for the columns of classes."""
        kinds = dict(inferred)
        for name in self._numberings.keys() & (kinds.keys() - {*self._settled.given, *self.nested}):
            numbering, is_list = self._numberings[name]
            names, nullable = list(numbering.names.values()), kinds[name].nullable
            kinds[name] = (Labels if is_list else Label)(names, nullable=nullable)
        return kinds

    @property
    def attrs(self) -> dict[str, Any]:
        return {"class_names": self.nested} if self.nested else {}
