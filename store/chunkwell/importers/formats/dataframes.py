"""Sources that describe their own columns: pandas objects and Hugging Face datasets.

Neither library is imported here. If a source comes from one, it is already in `sys.modules`.
"""

import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.hugging_face import ClassColumns, Numbers, item_of
from chunkwell.importers.formats.spool import Spool
from chunkwell.importers.inference import ImageFile
from chunkwell.importers.media import MEDIA
from chunkwell.importers.plan import Columns, InputBatch, Row
from chunkwell.importers.report import note
from chunkwell.importers.resampling import as_feature_says
from chunkwell.interchange.frames import PIECE_BYTES, holds_nan, series_values
from chunkwell.interchange.runs import Run, run_of
from chunkwell.schema import Column, Label, traits_of
from chunkwell_encoders.forks import imported
from chunkwell_encoders.limits import MAX_CHUNK_ROWS

_LEAST_SPOOLED_ROWS = 4096
_Function = Callable[[Any], Any] | None


class ItemSource:
    """A source's items, and how each becomes a row. Columns of classes keep their names."""

    def __init__(self, items: Any, fn: _Function, columns: Columns) -> None:
        self.items, self._fn, self._columns = items, fn, columns
        self._classes = ClassColumns(columns)
        self.batches: Callable[..., Iterator[InputBatch]] | None = None
        """Gives the same rows faster, if the source holds columns and there is no function. With
        `outlines`, a few values may stand for those of a column."""

    def row(self, item: Any) -> Row | None:
        row = item if self._fn is None else self._fn(item)
        if row is not None and not isinstance(row, Mapping):
            raise InputError(
                f"a row is a dict, found {type(row).__name__}; pass a function that makes one"
            )
        return row

    def _batch(self, columns: dict[str, Any], first: int, count: int) -> InputBatch:
        """Names the items as `python_sources` does, and makes their values plain."""
        for name, values in columns.items():
            if isinstance(values, list):
                columns[name] = run_of(values) or [self._plain(name, value) for value in values]
        return InputBatch(
            columns, np.arange(first, first + count), ("item ", f" of {len(self.items)}")
        )

    def _plain(self, name: str, value: Any) -> Any:
        """Converts timestamps, decimals and the like to text, since JSON has no type for them."""
        if type(value).__module__.startswith("pandas") and hasattr(value, "isoformat"):
            return value.isoformat()
        if type(value).__name__ not in ("Decimal", "Interval", "Period", "UUID", "timedelta"):
            return value
        kind = self._columns.get(name)
        return value if kind and traits_of(kind).dtype else str(value)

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
        return {name: self._plain(name, value) for name, value in row.items()}

    def kinds(self, inferred: dict[str, Column], is_partial: bool) -> dict[str, Column]:
        self._is_surveyed = True
        for name in sorted(self._changed & inferred.keys() - self._columns.given.keys()):
            note(f"the function changes {name!r}, so its class names are left out", "")
        named = self._classes.kinds(inferred)
        return {name: (inferred if name in self._changed else named)[name] for name in inferred}


def _comparable_copy(value: Any) -> Any:
    """Returns a copy that works with `!=`, since the function may change its item in place."""
    return value.tolist() if hasattr(value, "tolist") else copy(value)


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
        self._length, self._arrays, self._spool = len(frame), {}, Spool()
        self._series = {name: one for name, (_, one) in zip(names, frame.items(), strict=True)}
        self.batches = self._batches if fn in (None, dict) else None
        for name, series in self._series.items():
            series = series.iloc[:1] if self.batches else series  # One item identifies the source.
            is_numbers = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biufc"
            dtype = getattr(series.dtype, "numpy_dtype", np.dtype(object))
            self._arrays[name] = (
                series.to_numpy() if is_numbers else series.array,
                # NaN among NumPy's floats is a value. Anywhere else it marks a missing one.
                np.zeros(len(series), bool) if is_numbers else series.isna().to_numpy(),
                dtype.type if dtype.kind in "biuf" else None,
            )
            classes = list(getattr(series.dtype, "categories", ()))
            if classes and all(isinstance(one, str) for one in classes):
                self._classes.add(name, classes, is_list=False, place=None)
                self._class_columns.add(name)

    def _batches(self, outlines: bool = False) -> Iterator[InputBatch]:
        has_objects = any(series.dtype == object for series in self._series.values())
        row_bytes = sum(series.nbytes for series in self._series.values()) // max(len(self), 1)
        for series in self._series.values():  # A category takes its own size in each row.
            row_bytes += max(map(sys.getsizeof, getattr(series.dtype, "categories", ())), default=0)
        step = _batch_rows(max(row_bytes, 256 * has_objects))
        for first in range(0, len(self), step):
            columns = {}
            for name, series in self._series.items():
                part = series.iloc[first : first + step]
                if series.dtype == object and len(part) >= _LEAST_SPOOLED_ROWS:
                    make = partial(map, partial(self._values, name), [part])
                    (columns[name],) = self._spool.items(
                        (name, first), make, lambda v: outlines and isinstance(v, Run)
                    )
                else:
                    columns[name] = self._values(name, part)
            yield self._batch(columns, first, min(step, len(self) - first))

    def _values(self, name: str, series: Any) -> Run | list[Any]:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind == "M":
            seconds = (times := series.to_numpy()).astype("M8[s]")
            if (seconds == times).all():
                return list(np.datetime_as_string(seconds).tolist())
        kind = self._columns.get(name)
        keeps_nan = not kind or traits_of(kind).export == "json" or holds_nan(kind)
        if re.match("extension<|dictionary<", str(series.dtype)):  # Arrow's own, as Python values.
            series = sys.modules["pandas"].Series(series.tolist(), dtype=object)
        values = series_values(series, None, keeps_nan)
        if isinstance(values, Run) and len(values.samples.shapes) > 1 and series.dtype != object:
            # The items of an Arrow column of lists are Python's.
            return values.as_python() or values._replace(is_python=True).values()
        return values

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
            if fn in (None, dict) and all(map(_is_undecoded, splits.values())):
                self.batches = self._batches
        else:
            self.items = chain.from_iterable(
                ((part, item) for item in dataset)
                for part, (_, dataset, *_) in enumerate(self._parts)
            )

    def _batches(self, outlines: bool = False) -> Iterator[InputBatch]:
        from_arrow = imported("chunkwell.interchange.from_arrow")
        for first, (split, dataset, numbers, _) in zip(self._starts, self._parts, strict=False):
            step = _batch_rows(dataset.data.nbytes // max(len(dataset.data), 1))
            for table in dataset.with_format("arrow").iter(step):
                columns = {}
                for name in table.column_names:
                    array, is_plain = table[name], outlines and name not in numbers
                    run = from_arrow.arrow_run(from_arrow.examples_of(array) if is_plain else array)
                    columns[name] = (run and run.as_python()) or array.to_pylist()
                columns = self._classes.renumbered_columns(columns, numbers)
                batch = self._batch(columns, first, len(table))
                yield batch.with_constants({"split": split} if split else {}, first=True)
                first += len(table)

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


def _batch_rows(row_bytes: int) -> int:
    return min(max(PIECE_BYTES // max(row_bytes, 1), 1), MAX_CHUNK_ROWS)


def _is_undecoded(dataset: Any) -> bool:
    """Whether a Hugging Face dataset's items are just its Arrow table's rows."""
    types = {*re.findall(r"'_type': '(\w+)'", str(dataset.features.to_dict()))}
    is_whole = not dataset.format["type"] and dataset.format["columns"] == dataset.column_names
    return is_whole and types <= {"Value", "ClassLabel", "List", "LargeList", "Sequence"}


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
