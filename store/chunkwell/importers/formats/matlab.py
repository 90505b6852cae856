"""MATLAB files, from v4 to v7.3, as arrays, text and JSON values in MATLAB's own axis order."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.formats.hdf5 import check_bytes, member
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.base import Array

_NUMERIC = {"double": "f8", "single": "f4", "logical": "?"}
_NUMERIC |= {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_MAX_DEPTH = 100


def variables(data: bytes) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields each variable's name and a function that loads it. Call that before advancing."""
    if data[512:516] == b"\x89HDF":  # Version 7.3 is HDF5 after a 512-byte header.
        with import_extra("h5py", "arrays").File(io.BytesIO(data), "r") as file:
            for name in file:
                if not name.startswith("#"):
                    yield name, partial(_from_hdf5, member(file, name), 0)
        return
    scipy = import_extra("scipy.io", "arrays")
    classes = {name: kind for name, _, kind in scipy.whosmat(io.BytesIO(data))}
    # mat_dtype=True would restore the dtypes too, but it drops imaginary parts.
    for name, value in scipy.loadmat(io.BytesIO(data)).items():
        if not name.startswith("__"):
            yield name, partial(_with_declared_dtype, value, classes.get(name, ""))


def _with_declared_dtype(value: Any, matlab_class: str) -> Any:
    """Converts a variable from scipy, and casts an array to the dtype of its MATLAB class.

    MATLAB saves doubles in the narrowest type that holds them, and logicals as bytes.
    """
    value = _from_scipy(value, 0)
    if isinstance(value, np.ndarray) and value.dtype.kind != "c":
        declared = "double" if matlab_class == "sparse" else matlab_class
        return value.astype(_NUMERIC.get(declared, value.dtype))
    return value


def _from_scipy(value: Any, depth: int) -> Any:
    _check_depth(depth)
    if hasattr(value, "toarray"):
        check_bytes(value.shape[0] * value.shape[1] * 8)
        return value.toarray()
    if type(value) is not np.ndarray:
        raise InputError(f"a {type(value).__name__} has no tensor or JSON form")
    if value.dtype.kind == "U":
        return str(value.flat[0]) if value.size == 1 else value.tolist() or ""
    if value.dtype.names:
        items = [
            {name: _json(_from_scipy(item[name], depth + 1)) for name in value.dtype.names}
            for item in value.flat
        ]
        return items[0] if value.size == 1 else _shaped(items, value.shape)
    if value.dtype.kind == "O":
        cells = [
            None if item is None else _json(_from_scipy(item, depth + 1)) for item in value.flat
        ]
        return _shaped(cells, value.shape)
    return value


def _from_hdf5(item: Any, depth: int) -> Any:
    _check_depth(depth)
    matlab_class = bytes(item.attrs.get("MATLAB_class", b"")).decode(errors="replace")
    if "MATLAB_sparse" in item.attrs:
        return _sparse(item, matlab_class)
    if matlab_class == "struct" and hasattr(item, "keys"):
        members = {name: member(item, name) for name in item}
        values = {name: _json(_from_hdf5(child, depth + 1)) for name, child in members.items()}
        if any("MATLAB_class" in child.attrs for child in members.values()):
            return values
        # In an array of structs, each field is a bare array of references.
        structs = zip(*values.values(), strict=True)
        return [dict(zip(values, struct, strict=True)) for struct in structs] if values else {}
    if matlab_class not in (*_NUMERIC, "char", "cell", "struct", "canonical empty", ""):
        raise InputError(f"a MATLAB {matlab_class} has no tensor or JSON form")
    check_bytes(item.nbytes)
    if item.attrs.get("MATLAB_empty"):  # An empty array stores its shape as its data.
        shape = tuple(item[()]) if 0 in item[()] else (0, 0)
        empty = np.zeros(shape, _NUMERIC.get(matlab_class, "f8"))
        return {"char": "", "cell": [], "struct": []}.get(matlab_class, empty)
    array = _complex(item[()]).T
    if array.dtype.kind == "O":
        cells = [_json(_from_hdf5(item.file[reference], depth + 1)) for reference in array.flat]
        return _shaped(cells, array.shape)
    if matlab_class == "char":
        rows = array.astype("<u2").reshape(len(array), -1)
        lines = [row.tobytes().decode("utf-16-le", "surrogatepass") for row in rows]
        return lines[0] if len(lines) == 1 else lines
    return array.astype(bool) if matlab_class == "logical" else array


def _complex(array: Array) -> Array:
    return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array


def _sparse(group: Any, matlab_class: str) -> Array:
    """Expands a sparse matrix, in which `jc` has each column's start and `ir` each value's row."""
    starts, height = member(group, "jc")[()].astype(np.int64), int(group.attrs["MATLAB_sparse"])
    check_bytes(height * len(starts) * 8)
    values = _complex(member(group, "data")[()]) if "data" in group else np.zeros(0)
    dense = np.zeros((height, len(starts) - 1), bool if matlab_class == "logical" else values.dtype)
    if len(values):
        dense[member(group, "ir")[()], np.arange(len(starts) - 1).repeat(np.diff(starts))] = values
    return dense


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise InputError(f"it is nested over {_MAX_DEPTH} deep")


def _json(value: Any) -> Any:
    """Inside cells and structs, a 1 x 1 matrix is a number and a vector is a list."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "c":
        raise InputError("a complex number inside a cell or struct has no JSON form")
    return value.item() if value.size == 1 else _shaped(value.reshape(-1).tolist(), value.shape)


def _shaped(items: list[Any], shape: tuple[int, ...]) -> list[Any]:
    """Nests items in C order into lists of `shape`. A row or a column stays one flat list."""
    if not items or sum(size != 1 for size in shape) <= 1:
        return items
    for size in shape[:0:-1]:
        items = [items[start : start + size] for start in range(0, len(items), size)]
    return items
