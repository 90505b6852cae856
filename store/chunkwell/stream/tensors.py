"""Converts batches of NumPy arrays to torch tensors. torch is imported only on first use."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from chunkwell.util.arguments import import_extra
from chunkwell_encoders.codecs.casting import dtype_named, is_bfloat16


def rebuild(like: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """Returns `items` as the same named tuple type as `like`, or else as a plain tuple."""
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


class _TensorList(list[Any]):
    """A list of tensors that is pickled as NumPy arrays.

    To send a plain list from a DataLoader's worker, torch would open a shared file for each tensor.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _convert_list, ([_as_numpy(item) for item in self],)


def _as_numpy(item: Any) -> Any:
    try:
        if str(item.dtype) == "torch.bfloat16":
            return item.view(sys.modules["torch"].int16).numpy().view(dtype_named("bfloat16"))
        return item.numpy()
    except (AttributeError, TypeError, RuntimeError):
        return item


def _convert_list(items: list[Any]) -> list[Any]:
    return [to_tensors(item) for item in items]


def to_tensors(batch: Any, as_list: Callable[[list[Any]], list[Any]] = _TensorList) -> Any:
    """Converts the arrays in a batch to tensors, which share their memory where possible.

    Arrays that torch has no dtype for, such as events, are left as they are. `as_list` wraps each
    list of converted items.
    """
    torch = import_extra("torch", "torch")
    from_numpy = torch.from_numpy

    def convert(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            if value.dtype.kind not in "biufc":
                if is_bfloat16(value.dtype):
                    return convert(value.view(np.int16)).view(torch.bfloat16)
                return value
            array = np.asarray(value)
            strides_fit = all(step >= 0 and not step % array.itemsize for step in array.strides)
            usable = array.flags.writeable and array.dtype.isnative and strides_fit
            return from_numpy(array if usable else array.astype(array.dtype.newbyteorder("="), "C"))
        if type(value) is dict:
            return {key: convert(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return rebuild(value, [convert(item) for item in value])
        if type(value) is list and _starts_with_array(value):
            return as_list([convert(item) for item in value])
        return value

    return convert(batch)


def _starts_with_array(items: list[Any]) -> bool:
    """Whether the first item that is not None is or holds an array. Long JSON lists stay cheap."""
    first = next((item for item in items if item is not None), None)
    inner = first.values() if type(first) is dict else first if type(first) is tuple else [first]
    return any(isinstance(item, np.ndarray) for item in inner)
