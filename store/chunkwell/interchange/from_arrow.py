"""Turns Arrow arrays into runs, or else into Python values."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chunkwell.interchange.runs import BYTES, TEXT, Run, run_of, stacked
from chunkwell.schema import Column, class_names, traits_of
from chunkwell_encoders.base import Array
from chunkwell_encoders.format.samples import Samples


def is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_plain(kind: Any) -> bool:
    """Whether an Arrow type is that of numbers, text or bytes, or of lists of those."""
    if is_list(kind):
        return is_plain(kind.value_type)
    return _is_number(kind) or is_text(kind) or kind in (pa.binary(), pa.large_binary())


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def without_views(array: Any) -> Any:
    """Replaces Polars' string and binary views, which few of Arrow's functions take."""
    kind = _without_views(array.type)
    return array if kind == array.type else array.cast(kind)


def _without_views(kind: Any) -> Any:
    if isinstance(kind, pa.LargeListType):
        return pa.large_list(_without_views(kind.value_type))
    if isinstance(kind, pa.DictionaryType):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    large = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return large.get(str(kind), kind)


def unwrapped(array: Any) -> Any:
    """Decodes a dictionary array, and replaces an extension array (except UUIDs) by its storage."""
    if pa.types.is_dictionary((array := without_views(array)).type):
        return unwrapped(array.dictionary_decode())
    is_uuid = getattr(array.type, "extension_name", "") == "arrow.uuid"
    return array.storage if hasattr(array, "storage") and not is_uuid else array


def valid_mask(array: Any) -> Array | None:
    """Returns a mask of the values that are not null, or None if all are."""
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def arrow_run(array: Any, classes: Column | None = None) -> Run | None:
    """Returns numbers, regular lists of them, text or bytes as a run, and None for anything else.

    Text becomes class numbers if it has only names of the kind `classes`.
    """
    is_tensor = isinstance(array.type, pa.FixedShapeTensorType)
    array = array if is_tensor else unwrapped(array)
    kind, present = array.type, valid_mask(array)
    if is_text(kind) and classes and (numbers := _class_numbers(array, classes)) is not None:
        return arrow_run(numbers)
    run = None
    if pa.types.is_null(kind):
        return run_of([None] * len(array))
    if is_text(kind) or kind in (pa.binary(), pa.large_binary()):
        run = _strings(array.drop_null())
    elif is_tensor and len(array) > array.null_count:
        run = stacked(array.drop_null().to_numpy_ndarray())
    elif _is_number(kind):
        run = stacked(array.drop_null().to_numpy(zero_copy_only=False))
    elif is_list(kind) and (items := arrow_run(array.flatten(), classes)):
        run = items.in_lists(array.value_lengths().drop_null().to_numpy())
    return run and run.spread(present)


def _class_numbers(names: Any, kind: Column) -> Any:
    classes = class_names(kind)
    known = [name.encode("utf-8", "surrogatepass") for name in classes.values()]
    places = pc.index_in(names.cast(pa.large_binary()), pa.array(known, pa.large_binary()))
    is_known = classes and places.null_count == names.null_count
    return pa.array(list(classes)).take(places) if is_known else None


def _strings(array: Any) -> Run | None:
    _, offsets, data = array.buffers()
    dtype = np.int64 if str(array.type).startswith("large") else np.int32
    bounds = np.frombuffer(offsets or bytes(8), dtype)[array.offset :][: len(array) + 1]
    joined = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    try:  # Arrow's readers do not all check that text is UTF-8.
        array.validate(full=joined.max(initial=0) > 127)
    except pa.ArrowInvalid:
        return None
    sizes = np.subtract(bounds[1:], bounds[:-1], dtype=np.int64)
    shapes = np.broadcast_to(np.int64(0), (1, len(array)))
    return Run(TEXT if is_text(array.type) else BYTES, Samples(joined, sizes, shapes))


def examples_of(array: Any) -> Any:
    """Returns an array's start if that says as much about its column's kind, and else all of it."""
    start = array[:256]
    is_flat = is_plain(array.type) and not is_list(array.type) and array.type != pa.uint64()
    is_alike = len(start) > start.null_count and bool(start.null_count) == bool(array.null_count)
    return start if is_flat and is_alike else array


def arrow_values(array: Any, kind: Column) -> Run | list[Any]:
    """Returns an array's values for a column of `kind`. A null is None."""
    traits = traits_of(kind)
    has_classes = traits.class_names is not None or traits.classes is not None
    return arrow_run(array, kind if has_classes else None) or list(array.to_pylist())
