"""Infers, for each column, a kind that holds every value seen without loss."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL.Image import Image as PilImage

from chunkwell.errors import InputError
from chunkwell.importers.media import MediaFile, SoundBytes
from chunkwell.importers.plan import InputBatch
from chunkwell.importers.report import note
from chunkwell.interchange.runs import Run, run_of
from chunkwell.schema import Bytes, Column, Json, Tensor, Text, traits_of, widened_shape
from chunkwell.schema.events import Events
from chunkwell.schema.pictures import Image, ImageList
from chunkwell.schema.records import Records
from chunkwell_encoders.base import Shape
from chunkwell_encoders.codecs.base import ShapePattern
from chunkwell_encoders.codecs.casting import as_array, dtype_named, is_bfloat16, is_torch_tensor
from chunkwell_encoders.codecs.event_fields import FIELD_NAMES

_NO_FIELD_NAMES = (
    "structured arrays become JSON lists without their field names, unless schema= has cw.Records "
    "for the column"
)


class ImageFile(bytes):
    """Bytes known to be an image file."""


class Survey:
    """Collects the types and shapes of one column's values, from which `column` picks a kind."""

    def __init__(self) -> None:
        self.present, self.has_none, self.loses_field_names = 0, False, False
        self._kinds: set[str] = set()
        self._dtypes: set[np.dtype[Any]] = set()
        self._shape: ShapePattern = None
        self._sensor = [1, 1, 2]
        """The width, height and polarities of a sensor that holds every event seen."""
        self._media: Counter[type[MediaFile] | None] = Counter()
        """The number of values of each media type. None counts plain bytes."""

    def add(self, value: Any) -> None:
        self.present += 1
        if value is None:
            self.has_none = True
        elif isinstance(value, MediaFile):
            self._kinds.add("bytes")
            self._media[SoundBytes if isinstance(value, SoundBytes) else type(value)] += 1
        elif type(value) in (str, bytes, bool, float):
            self._kinds.add(type(value).__name__)
            self._media[None] += type(value) is bytes
        elif type(value) is int:
            self._kinds.add("int" if -(2**63) <= value < 2**63 else "json")
        elif isinstance(value, PilImage | ImageFile):
            self._kinds.add("image")
        elif type(value) is list and (not value or isinstance(value[0], PilImage | ImageFile)):
            self._kinds.add("images" if value else "empty list")
        elif type(value) in (list, tuple) and value and _are_integers(value):
            self._kinds.add("integers")
        elif getattr(getattr(value, "dtype", None), "names", None):
            self._add_structured(value)
        elif is_torch_tensor(value):
            self.add_array(tuple(value.shape), as_array(value).dtype)
        elif isinstance(value, np.ndarray | np.generic) and (
            value.dtype.kind in "biufc" or is_bfloat16(value.dtype)
        ):
            self.add_array(value.shape, value.dtype)
        else:
            self._kinds.add("str" if isinstance(value, str) else "json")

    def add_all(self, values: Run | list[Any], count: int) -> None:
        """Adds the values of `count` rows, or a few values that stand for theirs."""
        present, run = self.present + count, values if isinstance(values, Run) else run_of(values)
        if run is None:
            for value in values:
                self.add(value)
        else:
            self._add_run(run)
        self.present = present

    def _add_run(self, run: Run) -> None:
        samples, dtype = run.samples.without_nones(), traits_of(run.kind).dtype
        self.has_none |= run.samples.present is not None
        if not len(samples):
            return
        if not dtype:
            is_bytes = traits_of(run.kind).export == "bytes"
            self._kinds.add("bytes" if is_bytes else "str")
            self._media[None] += len(samples) * is_bytes
        elif not run.is_python:
            self.add_array(samples.pattern(), dtype_named(dtype))
        else:  # The largest value has the type of all the others, which an empty list does not.
            largest = int(samples.sizes.argmax())
            self.add(run._replace(samples=samples.cut(largest, largest + 1)).values()[0])

    def _add_structured(self, value: Any) -> None:
        """Classifies a structured array.

        It is JSON if it has no field `x`, events if all its fields are event fields, and otherwise
        records, such as boxes.
        """
        if "x" not in value.dtype.names:
            self._kinds.add("json")
            self.loses_field_names = True
            return
        if not all(name.lower() in FIELD_NAMES for name in value.dtype.names):
            self._kinds.add("records")
            self._dtypes.add(value.dtype)
            return
        self._kinds.add("events")
        for place, name in enumerate("xy"):
            if name in value.dtype.names:
                self._sensor[place] = max(self._sensor[place], int(value[name].max(initial=0)) + 1)

    def add_array(self, shape: ShapePattern, dtype: np.dtype[Any]) -> None:
        self._dtypes.add(dtype)
        self._shape = widened_shape(self._shape, shape) if "array" in self._kinds else shape
        self._kinds.add("array")

    def column(self, rows: int, complete: bool) -> Column:
        """Returns the kind for these values. It is nullable if some of the `rows` rows had none.

        `complete` says that the survey saw the whole source. If not, a tensor's sides are left
        open.
        """
        nullable, kinds = self.has_none or self.present < rows, self._kinds
        scalars = {"bool": "bool", "int": "int64", "float": "float64"}
        if len(kinds) == 1 and (dtype := scalars.get(min(kinds))):
            return Tensor(dtype, (), nullable=nullable)
        if kinds - {"empty list"} == {"integers"}:
            return Tensor("int64", (None,), nullable=nullable)
        if kinds == {"array"}:
            shape = self._shape
            if shape and not complete:
                shape = (None,) * len(shape)
            dtypes = [
                np.float32 if is_bfloat16(d) and len(self._dtypes) > 1 else d for d in self._dtypes
            ]
            return Tensor(np.result_type(*dtypes), shape, nullable=nullable)
        if "records" in kinds:
            if len(kinds) > 1 or len(self._dtypes) > 1:
                shown = ", ".join(sorted(map(str, self._dtypes))[:2])
                raise InputError(
                    f"a column's records differ from its other values in type: {shown:.400}"
                )
            return Records(next(iter(self._dtypes)), nullable=nullable)
        if kinds == {"events"}:
            if not complete:
                raise InputError("the sensor's size is unknown; pass schema= with cw.Events for it")
            return Events(self._sensor, nullable=nullable)
        # The commonest media type wins. A few unrecognised values among such files may be
        # truncated ones, which the column then reports as bad inputs.
        if kinds == {"bytes"} and (media := self._media.most_common(1)[0][0]):
            return media.column(nullable)
        if kinds == {"bytes", "image"}:
            kinds = {"bytes"}
        elif kinds == {"images", "empty list"}:
            kinds = {"images"}
        simple = {"str": Text, "bytes": Bytes, "image": Image, "images": ImageList}
        # Mixed types stay JSON, where 1, 1.0 and "1" each come back as they were.
        return (simple.get(min(kinds), Json) if len(kinds) == 1 else Json)(nullable=nullable)


def _are_integers(items: Sequence[Any]) -> bool:
    """Whether int64 holds the items of a list that is not empty, as it does token ids."""
    if not isinstance(items[0], int | np.integer):
        return False
    are_whole = all(kind is int or issubclass(kind, np.integer) for kind in {*map(type, items)})
    return are_whole and min(items) >= -(2**63) and max(items) < 2**63


def joint_tensor(arrays: Iterable[tuple[Shape, np.dtype[Any]]]) -> Tensor:
    """Returns a `Tensor` kind that holds arrays of all these shapes and dtypes, at least one."""
    survey = Survey()
    for shape, dtype in arrays:
        survey.add_array(shape, dtype)
    kind = survey.column(0, complete=True)
    assert isinstance(kind, Tensor)
    return kind


def infer_schema(
    rows: Iterable[Mapping[str, Any] | InputBatch],
    complete: bool,
    given: Mapping[str, Column] | None = None,
) -> tuple[dict[str, Column], int]:
    """Returns the columns in order of first appearance, and the number of rows."""
    surveys: dict[str, Survey] = defaultdict(Survey)
    count, given = 0, given or {}
    for row in rows:
        if isinstance(row, InputBatch):
            count += row.size
            for name, values in row.columns.items():
                surveys[name].add_all(values, row.size)
        else:
            count += 1
            for name, value in row.items():
                surveys[name].add(value)
    found = {n: given.get(n) or survey.column(count, complete) for n, survey in surveys.items()}
    for name, survey in surveys.items():
        if survey.loses_field_names and name not in given:
            note(_NO_FIELD_NAMES, name)
    return {**found, **given}, count
