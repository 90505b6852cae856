"""Sources that describe their own columns: pandas objects and Hugging Face datasets.

Neither library is imported here. If a source comes from one, it is already in `sys.modules`.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.hugging_face import ClassColumns, Numbers, item_of
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.media import MEDIA
from chunkwell.importers.plan import Columns, Row
from chunkwell.importers.report import note
from chunkwell.importers.resampling import as_feature_says
from chunkwell.schema import Column, Label

_Function = Callable[[Any], Any] | None


class ItemSource:
    """A source's items, and how each becomes a row. Columns of classes keep their names."""

    def __init__(self, items: Any, fn: _Function, columns: Columns) -> None:
        self.items, self._fn, self._columns = items, fn, columns
        self._classes = ClassColumns(columns)

    def row(self, item: Any) -> Row | None:
        row = item if self._fn is None else self._fn(item)
        if row is not None and not isinstance(row, Mapping):
            raise InputError(
                f"a row is a dict, found {type(row).__name__}; pass a function that makes one"
            )
        return row

    def kinds(self, inferred: dict[str, Column], is_partial: bool) -> dict[str, Column]:
        """Refines the `inferred` columns. `is_partial` says that only the first rows were seen."""
        return inferred

    @property
    def attrs(self) -> dict[str, Any]:
        return self._classes.attrs


def item_source(source: Any, fn: _Function, columns: Columns) -> ItemSource:
    """Wraps a Python source in the adapter for its library."""

    def is_from(library: str, *names: str) -> bool:
        module = sys.modules.get(library)
        return any(isinstance(source, getattr(module, name, ())) for name in names)

    is_column = is_from("pandas", "Series") and fn is None and not _holds_rows(source)
    if is_column or is_from("pandas", "DataFrame"):
        return _Frame(source, fn, columns)
    if is_from("pandas", "Series"):  # A list is indexed by position, and a Series by label.
        return ItemSource(source.tolist(), fn, columns)
    if is_from("datasets", "Dataset", "IterableDataset"):
        return _HuggingFace({"": source}, fn, columns)
    if is_from("datasets", "DatasetDict", "IterableDatasetDict"):
        return _HuggingFace(source, fn, columns)
    return ItemSource(source, fn, columns)


def _holds_rows(series: Any) -> bool:
    return len(series) > 0 and isinstance(series.iloc[0], Mapping)


class _WithClasses(ItemSource):
    """A column keeps its class names only if the function leaves all its values as they are."""

    def __init__(self, items: Any, fn: _Function, columns: Columns) -> None:
        super().__init__(items, fn, columns)
        self._class_columns: set[str] = set()
        self._changed: set[str] = set()
        self._is_surveyed = False

    def row(self, item: Any) -> Row | None:
        before = {
            name: _comparable_copy(item.get(name)) for name in self._class_columns - self._changed
        }
        if (row := super().row(item)) is None:
            return None
        changed = {
            name for name, value in before.items() if _comparable_copy(row.get(name)) != value
        }
        if not self._is_surveyed:
            self._changed |= changed
        elif changed - self._columns.given.keys():
            raise InputError(f"the function changes the class in {min(changed)!r}; pass schema=")
        return {name: _text_if_not_json(value) for name, value in row.items()}

    def kinds(self, inferred: dict[str, Column], is_partial: bool) -> dict[str, Column]:
        self._is_surveyed = True
        for name in sorted(self._changed & inferred.keys() - self._columns.given.keys()):
            note(f"the function changes {name!r}, so its class names are left out", "")
        named = self._classes.kinds(inferred)
        return {name: (inferred if name in self._changed else named)[name] for name in inferred}


def _comparable_copy(value: Any) -> Any:
    """Returns a copy that works with `!=`, since the function may change its item in place."""
    return value.tolist() if hasattr(value, "tolist") else copy(value)


def _text_if_not_json(value: Any) -> Any:
    """Converts timestamps, decimals and the like to text, since JSON has no type for them."""
    if type(value).__module__.startswith("pandas") and hasattr(value, "isoformat"):
        return value.isoformat()
    is_text = type(value).__name__ in ("Decimal", "Interval", "Period", "UUID", "timedelta")
    return str(value) if is_text else value


class _Frame(_WithClasses):
    """A pandas DataFrame or Series. A categorical column of strings becomes a column of classes."""

    def __init__(self, frame: Any, fn: _Function, columns: Columns) -> None:
        super().__init__(self, fn, columns)
        pandas = sys.modules["pandas"]
        if isinstance(frame, pandas.Series):
            frame = frame.to_frame("value" if frame.name is None else frame.name)
            if not isinstance(frame.index, pandas.RangeIndex) and frame.index.names == [None]:
                frame = frame.rename_axis("index")  # Keeps keys, such as value_counts() gives.
        index = frame.index
        if any(name is not None for name in index.names) or index.dtype.kind not in "iu":
            frame = frame.reset_index(allow_duplicates=True)
        elif not index.equals(pandas.RangeIndex(len(index))):
            note("an index of integers with no name is left out; reset_index() would keep it", "")
        names = [
            "/".join(filter(None, map(str, n))) if type(n) is tuple else str(n)
            for n in frame.columns
        ]
        if len({*names}) < len(names):
            raise InputError(f"a name occurs twice among the columns and index: {names!r:.200}")
        self._length, self._arrays = len(frame), {}
        for name, (_, series) in zip(names, frame.items(), strict=True):
            is_numbers = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"
            dtype = getattr(series.dtype, "numpy_dtype", np.dtype(object))
            self._arrays[name] = (
                series.to_numpy() if is_numbers else series.array,
                # NaN among NumPy's floats is a value. Anywhere else it marks a missing one.
                np.zeros(len(frame), bool) if is_numbers else series.isna().to_numpy(),
                dtype.type if dtype.kind in "biuf" else None,
            )
            classes = list(getattr(series.dtype, "categories", ()))
            if classes and all(isinstance(one, str) for one in classes):
                self._classes.add(name, classes, is_list=False, place=None)
                self._class_columns.add(name)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, number: int) -> dict[str, Any]:
        # `cast` turns a value of a nullable dtype, such as Int32, into its NumPy scalar.
        return {
            name: None if is_missing[number] else cast(array[number]) if cast else array[number]
            for name, (array, is_missing, cast) in self._arrays.items()
        }


class _HuggingFace(_WithClasses):
    """Hugging Face splits, one after another. An item is a split's index and one of its rows."""

    def __init__(self, splits: Mapping[str, Any], fn: _Function, columns: Columns) -> None:
        super().__init__(self, fn, columns)
        self._parts: list[tuple[str, Any, Numbers, dict[str, Any]]] = []
        """For each split: its name, dataset, class numbers, and the features of its files."""
        for split, dataset in splits.items():
            features = dataset.features.to_dict() if dataset.features else {}
            numbers = self._classes.add_features(features, str(split))
            self._class_columns |= numbers.keys()
            # With no function to see them decoded, files are stored as they are.
            is_plain = fn in (None, dict) and not getattr(dataset, "format", {}).get("type")
            files = {n: item_of(f)[0] for n, f in features.items() if is_plain and _is_file(f)}
            for name, feature in files.items():
                file = getattr(sys.modules["datasets"], feature["_type"])(decode=False)
                _, is_list = item_of(features[name])
                dataset = dataset.cast_column(name, [file] if is_list else file)
            self._parts.append((str(split), dataset, numbers, files))
        if all(hasattr(dataset, "__len__") for dataset in splits.values()):
            self._starts = list(accumulate(map(len, splits.values()), initial=0))
        else:
            self.items = chain.from_iterable(
                ((part, item) for item in dataset)
                for part, (_, dataset, *_) in enumerate(self._parts)
            )

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> tuple[int, dict[str, Any]]:
        part = bisect_right(self._starts, number) - 1
        return part, self._parts[part][1][number - self._starts[part]]

    def row(self, item: Any) -> Row | None:
        part, fields = item
        split, _, numbers, files = self._parts[part]
        for name, feature in files.items():
            value, read = fields[name], partial(_read_file, feature)
            fields[name] = list(map(read, value)) if isinstance(value, list) else read(value)
        if (row := super().row(fields)) is None:
            return None
        kept = {name: own for name, own in numbers.items() if name not in self._changed}
        row = self._classes.renumbered(dict(row), kept)
        return {"split": split, **row} if split else row

    def kinds(self, inferred: dict[str, Column], is_partial: bool) -> dict[str, Column]:
        kinds = super().kinds(inferred, is_partial)
        for name, kind in kinds.items():
            if is_partial and len(self._parts) > 1 and isinstance(kind, Label):
                kinds[name] = replace(kind, nullable=True)  # A later split may have no classes.
        return kinds


def _is_file(feature: Any) -> bool:
    """Returns whether a feature holds image, video or sound files that can be stored undecoded."""
    item, is_list = item_of(feature)
    if item.get("_type") in MEDIA:
        return not is_list
    return item.get("_type") == "Image" and not item.get("mode")


def _read_file(feature: Mapping[str, Any], value: Any) -> bytes | None:
    """Returns the bytes of an undecoded file, which Hugging Face gives inline or by its path."""
    if value is None:
        return None
    if not (data := value["bytes"]):
        with sys.modules["datasets.utils.file_utils"].xopen(value["path"], "rb") as file:
            data = file.read()
    if feature["_type"] == "Audio":
        return as_feature_says(data, feature)
    bytes_type: type[bytes] = MEDIA.get(feature["_type"], ImageFile)
    return bytes_type(data)
