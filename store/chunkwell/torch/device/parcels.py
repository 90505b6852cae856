"""Takes a batch apart, sends its arrays to a device, and puts it together there."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np
import torch

from chunkwell.stream.collation import PLAIN_TYPES
from chunkwell.stream.deferred import Deferred, Normalising, Photos
from chunkwell.stream.tensors import as_numpy, has_tensor_dtype, rebuild, starts_with_array
from chunkwell.torch.device.finishing import finished
from chunkwell.torch.device.lanes import Lane
from chunkwell.torch.device.uploading import Uploader
from chunkwell_encoders.forks import imported

_Path = tuple[Any, ...]
_Remake = Callable[[], Any]
_Parts = dict[Any, _Remake]


class _Column:
    """The arrays of one dtype that the rows have in the same place, or one `Deferred`."""

    def __init__(self) -> None:
        self.sources: list[Any] = []
        self.tensors: Iterator[torch.Tensor] = iter(())

    def take(self) -> torch.Tensor:
        return next(self.tensors)


class _Contents:
    """Finds what a batch has to send."""

    def __init__(self, device: torch.device, rows: int, json: Collection[str]) -> None:
        self._device, self._rows, self._json = device, rows, json
        self.columns: defaultdict[_Path, _Column] = defaultdict(_Column)

    def add(self, value: Any, path: _Path, converts: bool) -> _Remake | None:
        """Returns what makes a value again from the columns' tensors, or None if it stays as it is.

        If it `converts`, the arrays that `to_tensors` would convert are sent too.
        """
        if isinstance(value, np.ndarray | np.generic):
            is_sent = converts and has_tensor_dtype(value.dtype)
            return self._add_source(np.asarray(value), path) if is_sent else None
        if isinstance(value, Deferred):
            return self._add_source(value, path)
        array = as_numpy(value) if type(value) is torch.Tensor else None
        # Other tensors go by their own `to`, which keeps a layout such as channels last.
        if isinstance(array, np.ndarray) and array.flags.c_contiguous:
            return self._add_source(array, path)
        if hasattr(type(value), "to"):
            return partial(value.to, self._device)
        if isinstance(value, list | tuple):
            return self._add_items(value, path, converts)
        if isinstance(value, Mapping):
            parts = self._add_each(value.items(), path, converts and type(value) is dict)
            return partial(_mapping, _without(value, parts), parts) if parts else None
        if dataclasses.is_dataclass(type(value)):
            fields = [(one.name, getattr(value, one.name)) for one in dataclasses.fields(value)]
            parts = self._add_each(fields, path, False)
            return partial(_record, value, parts) if parts else None
        return None

    def _add_source(self, source: Any, path: _Path) -> _Remake:
        (column := self.columns[(*path, source.dtype)]).sources.append(source)
        return column.take

    def _add_each(self, items: Iterable[tuple[Any, Any]], path: _Path, converts: bool) -> _Parts:
        found = {key: self.add(item, (*path, key), converts) for key, item in items}
        return {key: remake for key, remake in found.items() if remake}

    def _add_items(self, items: Any, path: _Path, converts: bool) -> _Remake | None:
        if {*map(type, items)} <= PLAIN_TYPES or self._is_json(items, path):
            return None
        converts &= isinstance(items, tuple) or (type(items) is list and starts_with_array(items))
        are_rows, parts = len(items) == self._rows, {}
        for at, item in enumerate(items):
            if remake := self.add(item, (*path, None if are_rows else at), converts):
                parts[at] = remake
        rest = [None if at in parts else item for at, item in enumerate(items)]
        like = rebuild(items, rest) if isinstance(items, tuple) else rest
        return partial(_sequence, like, parts) if parts else None

    def _is_json(self, items: Any, path: _Path) -> bool:
        """A JSON column may be large, so it is not searched if its first value holds no arrays."""
        if len(path) != 1 or path[0] not in self._json:
            return False
        full = (one for one in items if one is not None and (type(one) not in (list, dict) or one))
        return not _Contents(self._device, 0, ()).add(next(full, None), (), True)


def _without(mapping: Mapping[Any, Any], parts: _Parts) -> Any:
    """Returns a copy that no longer keeps the host's arrays alive."""
    result = copy.copy(mapping) if isinstance(mapping, MutableMapping) else dict(mapping)
    result.update(dict.fromkeys(parts))
    return result


def _mapping(result: Any, parts: _Parts) -> Any:
    for key, part in parts.items():
        result[key] = part()
    return result


def _sequence(like: Any, parts: _Parts) -> Any:
    items = _mapping(list(like), parts)
    return rebuild(like, items) if isinstance(like, tuple) else items


def _record(like: Any, parts: _Parts) -> Any:
    result = copy.copy(like)
    for name, part in parts.items():
        object.__setattr__(result, name, part())
    return result


class Parcel:
    """A batch that is on its way, on the current stream.

    Args:
        batch, rows: the batch, and the number of its rows.
        converts: whether NumPy arrays become tensors.
        json: the names of the JSON columns.
        uploader, lane: the way to the device. Only photos need a lane.

    Attributes:
        open: returns the batch, once. Objects that have their own `to` are moved only then.
        blocks: a tensor for each piece of the device's memory that the batch uses.
    """

    def __init__(
        self,
        batch: Any,
        rows: int,
        converts: bool,
        json: Collection[str],
        uploader: Uploader,
        lane: Lane | None,
    ) -> None:
        contents = _Contents(uploader.device, rows, json)
        self.open = contents.add(batch, (), converts) or (lambda: batch)
        columns = contents.columns.values()
        crops = _crops([column.sources[0] for column in columns], uploader, lane)
        self.blocks: list[torch.Tensor] = []
        for column in columns:
            sources, column.sources = column.sources, []
            if isinstance(sources[0], Deferred):
                tensors = [block := finished(sources[0], uploader, crops.pop)]
            else:
                block, tensors = uploader.upload_together(sources)
            column.tensors = iter(tensors)
            self.blocks.append(block)


def _crops(sources: list[Any], uploader: Uploader, lane: Lane | None) -> dict[Photos, torch.Tensor]:
    views, crops = defaultdict[str, list[Photos]](list), dict[Photos, torch.Tensor]()
    for source in sources:
        if isinstance(photos := source.values if type(source) is Normalising else source, Photos):
            views[photos.column].append(photos)
    for own in views.values():
        tensors = imported("chunkwell.torch.device.photos").cropped(own, lane, uploader)
        crops.update(zip(own, tensors, strict=True))
    return crops
