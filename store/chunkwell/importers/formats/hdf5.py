"""HDF5 files, through h5py. Nothing is read from any other file."""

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
    """A compressed file is unpacked first, since each step backwards would unpack it again."""
    h5py = import_extra("h5py", "arrays")
    with ExitStack() as closing:
        if file.suffix == ".h5.zip":
            closing.callback((archive := Archive(file)).close)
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
    """A group's member, unless it would be read from some other file."""
    if type(group.get(name, getlink=True)).__name__ != "ExternalLink":
        item = group[name]
        if not (getattr(item, "external", None) or getattr(item, "is_virtual", False)):
            if not hasattr(item, "keys") and hasattr(item, "chunks"):
                _load_filters(item)
            return item
    raise InputError(f"{name!r} is stored in another file")


def _load_filters(dataset: Any) -> None:
    """Blosc, zstd, LZ4 and other compressors come with hdf5plugin, whose import registers them."""
    is_there = import_extra("h5py", "arrays").h5z.filter_avail
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not is_there(number) and import_extra("hdf5plugin", "arrays") and not is_there(number):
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
    """Datasets, and attributes as `path@name`, each with a function for its value."""
    for path, item in _walk(root):
        if not hasattr(item, "keys"):
            yield path, partial(value, item)
        yield from ((f"{path}@{name}", partial(item.attrs.get, name)) for name in item.attrs)


def value(dataset: Any) -> Any:
    check_bytes(dataset.nbytes)
    is_text = import_extra("h5py", "arrays").check_string_dtype(dataset.dtype)
    return np.asarray(dataset.asstr()[()], object).tolist() if is_text else dataset[()]
