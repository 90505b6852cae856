"""HDF5 files, through h5py. Links and datasets that lead to other files are refused."""

import gzip
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from chunkwell.errors import InputError
from chunkwell.importers.archives import Archive, unpacked
from chunkwell.importers.files import File, is_clutter
from chunkwell.util.arguments import import_extra
from chunkwell_encoders.limits import MAX_SAMPLE_BYTES

SUFFIXES = (".h5", ".hdf5", ".h5.gz", ".h5.zip")
_MAX_DEPTH = 100


@contextmanager
def opened(file: File) -> Iterator[Any]:
    """Opens a file in h5py. A compressed one is unpacked first, as seeking back in it is slow."""
    h5py = import_extra("h5py", "arrays")
    with ExitStack() as closing:
        if file.suffix == ".h5.zip":
            archive = Archive(file)
            closing.callback(archive.close)
            members = [
                one for one in archive.open() if one.suffix == ".h5" and not is_clutter(one.path)
            ]
            if len(members) != 1:
                raise InputError(f"{file.path} holds {len(members)} .h5 files, not one")
            (file,) = members
        stream: Any = closing.enter_context(file.open())
        if file.suffix == ".h5.gz":
            stream = closing.enter_context(gzip.open(stream))
        if isinstance(stream, gzip.GzipFile | zipfile.ZipExtFile):
            stream = closing.enter_context(unpacked(file, iter(partial(stream.read, 1 << 20), b"")))
        yield closing.enter_context(h5py.File(stream, "r"))


def member(group: Any, name: str) -> Any:
    """Returns a group's member. Raises `InputError` if it would be read from another file."""
    if type(group.get(name, getlink=True)).__name__ != "ExternalLink":
        item = group[name]
        if not (getattr(item, "external", None) or getattr(item, "is_virtual", False)):
            if not hasattr(item, "keys") and hasattr(item, "chunks"):
                _load_filters(item)
            return item
    raise InputError(f"{name!r} is stored in another file")


def _load_filters(dataset: Any) -> None:
    """Imports hdf5plugin if a dataset needs it. That registers blosc, zstd, LZ4 and others."""
    is_available = import_extra("h5py", "arrays").h5z.filter_avail
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if is_available(number):
            continue
        import_extra("hdf5plugin", "arrays")
        if not is_available(number):
            shown = name.decode(errors="replace") or number
            raise InputError(f"{dataset.name} needs the filter {shown}, which hdf5plugin lacks")


def check_bytes(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise InputError(f"its {size:,} bytes are over the limit of a sample")


def _walk(group: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if path.count("/") > _MAX_DEPTH:
        raise InputError(f"its groups are nested over {_MAX_DEPTH} deep")
    yield path.rstrip("/"), group
    for name in group if hasattr(group, "keys") else ():
        yield from _walk(member(group, name), f"{path}{name}/")


def datasets(root: Any) -> Iterator[tuple[str, Any]]:
    return ((path, item) for path, item in _walk(root) if not hasattr(item, "keys"))


def variables(root: Any) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields each dataset, and each attribute as `path@name`, with a function that loads it."""
    for path, item in _walk(root):
        if not hasattr(item, "keys"):
            yield path, partial(value, item)
        yield from ((f"{path}@{name}", partial(item.attrs.get, name)) for name in item.attrs)


def value(dataset: Any) -> Any:
    check_bytes(dataset.nbytes)
    is_text = import_extra("h5py", "arrays").check_string_dtype(dataset.dtype)
    return np.asarray(dataset.asstr()[()], object).tolist() if is_text else dataset[()]
