"""Turns what users pass into arrays of a declared type, refusing any change but float rounding."""

import math
import sys
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np

from chunkwell_encoders.base import Array, OutOfRange, Refused
from chunkwell_encoders.codecs.base import describe
from chunkwell_encoders.forks import imported

_EXACT_IN_FLOAT64 = 2**53


def dtype_named(name: str) -> np.dtype[Any]:
    """Like `np.dtype`, but imports ml_dtypes first for "bfloat16", which NumPy lacks."""
    if name == "bfloat16":
        imported("ml_dtypes")
    return np.dtype(name)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def as_array(value: Any) -> Array:
    """Converts a value to a numeric array, or to an object array if no dtype holds it exactly."""
    if is_torch_tensor(value):
        value = _from_torch(value)
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.any(value.mask):
        raise Refused("a masked array would lose its mask; store .filled() and .mask apart")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Refused(f"{describe(value)} does not make a regular array: {error}") from error
    if is_bfloat16(array.dtype):
        array = array.astype(np.float32)  # float32 holds every bfloat16 exactly.
    # NumPy infers floats for a list that mixes a large integer with a float or a negative number.
    # That may have rounded the integer, so keep the original objects instead.
    inferred_floats = array.dtype.kind in "fc" and isinstance(value, list | tuple)
    if inferred_floats and (np.abs(array) >= np.float64(_EXACT_IN_FLOAT64)).any():
        exact = np.array(value, dtype=object)
        array = exact if any(isinstance(item, int | np.integer) for item in exact.flat) else array
    if array.dtype.kind in "biufc":
        return array
    if array.dtype.kind == "O" and all(isinstance(item, Number | np.bool_) for item in array.flat):
        return array
    found = f"an array of {array.dtype}" if array.ndim else describe(value)
    raise Refused(f"expected numbers, found {found}")


def _from_torch(tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise Refused(f"the tensor is on {tensor.device}; call .cpu() on it first")
    try:
        if str(tensor.dtype).startswith(("torch.bfloat", "torch.float8")):
            tensor = tensor.float()  # NumPy has neither, and float32 holds both exactly.
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise Refused(f"the tensor has no NumPy form: {error}") from error


def cast(array: Array, dtype: np.dtype[Any]) -> Array:
    """Converts an array to `dtype`. Raises `OutOfRange` for any change but float rounding."""
    source, target = array.dtype.kind, dtype.kind
    if array.dtype == dtype:
        return array
    if is_bfloat16(dtype):
        return _to_bfloat16(array, dtype)
    if source == "O":
        return np.array([_cast_number(item, dtype) for item in array.flat], dtype).reshape(
            array.shape
        )
    if source == "b" or array.size == 0 or (target in "iu" and np.can_cast(array.dtype, dtype)):
        return array.real.astype(dtype)
    if source == "c" and target != "c":
        _refuse_where(array.imag != 0, array, dtype, "its imaginary part would be lost")
        return cast(array.real, dtype)
    if target in "biu":
        if source == "f":
            whole = np.isfinite(array) & (array == np.trunc(array))
            _refuse_where(~whole, array, dtype, "it is not a whole number")
        low, high = (0, 1) if target == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        for extreme in int(array.min()), int(array.max()):
            if not low <= extreme <= high:
                raise OutOfRange(f"{extreme} does not fit {dtype}, which holds {low} to {high}")
        return array.astype(dtype)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        overflow = np.isinf(result.real) & ~np.isinf(array.real)
        if source == "c":
            overflow |= np.isinf(result.imag) & ~np.isinf(array.imag)
        _refuse_where(overflow, array, dtype, "it would overflow")
        if source in "iu":
            # Casting back saturates on some processors, which would hide an integer that was
            # rounded up past its type's maximum. So check for that separately.
            beyond = result.real.astype(np.float64) >= float(np.iinfo(array.dtype).max + 1)
            changed = beyond | (result.real.astype(array.dtype) != array)
            _refuse_where(changed, array, dtype, "the integer would change; pass a float to round")
    return result


def _to_bfloat16(array: Array, dtype: np.dtype[Any]) -> Array:
    try:
        wide = np.asarray(cast(array, np.dtype(np.float32)))
    except OutOfRange as error:
        raise OutOfRange(str(error).replace("float32", "bfloat16")) from None
    bits = wide.view(np.uint32)
    with np.errstate(all="ignore"):
        # A value whose low 16 bits are 0 is already a bfloat16. Shifting keeps even a NaN's bits.
        rounded = np.where(bits & 0xFFFF, wide.astype(dtype).view(np.uint16), bits >> 16)
        result: Array = rounded.astype(np.uint16).view(dtype)
        back = result.astype(np.float32)
    _refuse_where(np.isinf(back) & ~np.isinf(wide), array, dtype, "it would overflow")
    if array.dtype.kind in "iuO":
        _refuse_where(back != wide, array, dtype, "the integer would change; pass a float to round")
    return result


def _plain_decimal(number: Decimal) -> int | float | None:
    """Returns the int that a decimal equals, or the float that is or prints as it, or None."""
    if number.is_snan():
        return None
    rounded = float(number)
    if math.isfinite(rounded) and number == int(number):
        return int(number)
    is_kept = number.is_nan() or number in (Decimal(rounded), Decimal(repr(rounded)))
    return rounded if is_kept else None


def _cast_number(number: Any, dtype: np.dtype[Any]) -> Array:
    if isinstance(number, Decimal) and (plain := _plain_decimal(number)) is not None:
        number = plain
    array = np.asarray(number)
    if array.dtype.kind != "O":
        return cast(array, dtype)
    if isinstance(number, int) and dtype.kind in "fc" and number.bit_length() < 1024:
        result = cast(np.asarray(float(number)), dtype)
        if int(result.real) == number:
            return result
    shown = f"an integer of {number.bit_length()} bits" if isinstance(number, int) else repr(number)
    raise OutOfRange(f"{shown} does not fit {dtype} exactly")


def _refuse_where(bad: Any, array: Array, dtype: np.dtype[Any], reason: str) -> None:
    if bad.any():
        raise OutOfRange(f"{array[bad].flat[0]} does not fit {dtype}: {reason}")
