"""Turns Arrow arrays into runs, or else into Python values."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from chunkwell.interchange.runs import BYTES, TEXT, Run, run_of, stacked
from chunkwell.schema import Column, traits_of
from chunkwell_encoders.base import Array, Refused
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
    if is_list(kind) and (item := _without_views(kind.value_type)) != kind.value_type:
        return pa.large_list(item)
    if isinstance(kind, pa.DictionaryType):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if isinstance(kind, pa.StructType):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    large = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return large.get(str(kind), kind)


def plain_array(array: Any) -> Any:
    """Joins a chunked array, decodes a dictionary array, and replaces views."""
    if isinstance(array := without_views(array), pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def valid_mask(array: Any) -> Array | None:
    """Returns a mask of the values that are not null, or None if all are."""
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def arrow_run(array: Any, classes: Column | None = None) -> Run | None:
    """Returns numbers, regular lists of them, text or bytes as a run, and None for anything else.

    Text becomes class numbers if it has only names of the kind `classes`.
    """
    is_tensor, array = isinstance(array.type, pa.FixedShapeTensorType), plain_array(array)
    kind, present = array.type, valid_mask(array)
    has_classes = classes and (traits_of(classes).class_names or traits_of(classes).classes)
    if is_text(kind) and has_classes and (numbers := _class_numbers(array, classes)) is not None:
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


def _class_numbers(names: Any, kind: Any) -> Any:
    codec, coded = traits_of(kind).codec, names.dictionary_encode()
    with suppress(Refused, UnicodeError):
        distinct, dtype = coded.dictionary.to_pylist(), traits_of(kind).dtype
        data = (
            codec.encode(distinct)[0] if dtype else b"".join(codec.encode(n)[0] for n in distinct)
        )
        return pa.array(np.frombuffer(data, dtype or "<u4")).take(coded.indices)
    return None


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
    try:
        return arrow_run(array, kind) or list(array.to_pylist())
    except (ValueError, OverflowError) as error:
        raise Refused(f"Arrow cannot read this or one of the next values: {error}") from None
