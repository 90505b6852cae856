"""Takes a batch apart, sends its arrays to a device, and puts it together there."""

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np
import torch

from chunkwell.stream.deferred import Deferred, Normalising, Photos
from chunkwell.stream.tensors import as_numpy, has_tensor_dtype, rebuild
from chunkwell.torch.device.finishing import finished
from chunkwell.torch.device.lanes import Lane
from chunkwell.torch.device.uploading import Uploader
from chunkwell_encoders.forks import imported

_PLAIN = {bool, int, float, complex, str, bytes, type(None)}
_Path = tuple[Any, ...]
_Remake = Callable[[], Any]


class _Column:
    """The arrays of one dtype that the rows have in the same place, or one `Deferred`."""

    def __init__(self) -> None:
        self.sources: list[Any] = []
        self.tensors: Iterator[torch.Tensor] = iter(())

    def take(self) -> torch.Tensor:
        return next(self.tensors)


class _Contents:
    """Finds what a batch has to send. `remake` then gives the batch, from the columns' tensors."""

    def __init__(self, device: torch.device, rows: int, converts: bool, json: Collection[str]):
        self._device, self._rows, self._converts, self._json = device, rows, converts, json
        self.columns: defaultdict[_Path, _Column] = defaultdict(_Column)

    def add(self, value: Any, path: _Path) -> _Remake:
        if type(value) is torch.Tensor and isinstance(array := as_numpy(value), np.ndarray):
            if value.is_contiguous():  # Others keep their layout, such as channels last.
                return self._add_source(array, path)
        elif isinstance(value, np.ndarray | np.generic):
            if self._converts and has_tensor_dtype(value.dtype):
                return self._add_source(np.asarray(value), path)
        elif isinstance(value, Deferred):
            return self._add_source(value, path)
        if callable(getattr(value, "to", None)):
            return partial(value.to, self._device)
        if isinstance(value, list | tuple) and not self._is_plain(value, path):
            return self._add_items(value, path)
        if isinstance(value, Mapping):
            parts = {key: self.add(item, (*path, key)) for key, item in value.items()}
            return partial(_mapping, {} if type(value) is dict else value, parts)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            parts = {name: self.add(getattr(value, name), (*path, name)) for name in names}
            return partial(_record, value, parts)
        return lambda: value

    def _add_source(self, source: Any, path: _Path) -> _Remake:
        (column := self.columns[(*path, source.dtype)]).sources.append(source)
        return column.take

    def _is_plain(self, items: Any, path: _Path) -> bool:
        """JSON may be large, so it is not searched if its first value holds no arrays."""
        if len(path) == 1 and path[0] in self._json:
            first = _Contents(self._device, 0, self._converts, ())
            first.add(next((item for item in items if item), None), ())
            return not first.columns
        return {*map(type, items)} <= _PLAIN

    def _add_items(self, items: Any, path: _Path) -> _Remake:
        are_rows = len(items) == self._rows
        parts = [self.add(one, (*path, None if are_rows else at)) for at, one in enumerate(items)]
        like = None if isinstance(items, list) else rebuild(items, [None] * len(items))
        return partial(_sequence, like, parts)


def _sequence(like: tuple[Any, ...] | None, parts: list[_Remake]) -> Any:
    items = [part() for part in parts]
    return items if like is None else rebuild(like, items)


def _mapping(like: Mapping[Any, Any], parts: Mapping[Any, _Remake]) -> Any:
    result = copy.copy(like) if isinstance(like, MutableMapping) else {}
    for key, part in parts.items():
        result[key] = part()
    return result


def _record(like: Any, parts: Mapping[str, _Remake]) -> Any:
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
        contents = _Contents(uploader.device, rows, converts, json)
        self.open, columns = contents.add(batch, ()), contents.columns.values()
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
